"""Timings and soak runs. Start each from the repository root: python -m benchmarks.NAME."""
