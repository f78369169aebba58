"""Compiles the CUDA kernels with NVRTC, and launches them through CuPy."""
