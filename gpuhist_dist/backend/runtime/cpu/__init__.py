"""Compiles the CPU twins with Numba, and runs them on threads."""
