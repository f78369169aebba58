"""CUDA kernels (.cu) and, in files of the same names, the functions that launch them."""
