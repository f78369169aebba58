"""Kernels by subject. X.cu is the CUDA source, X_cuda.py launches it, and X_cpu.py is its twin."""
