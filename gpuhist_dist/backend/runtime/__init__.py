"""What runs the kernels: memory, threads or streams, and compilers."""
