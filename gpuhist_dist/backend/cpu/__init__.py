"""Numba twins of the CUDA kernels, in files of the same names."""
