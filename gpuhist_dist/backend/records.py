"""The records that the tree kernels share. The CUDA structs are generated from these."""
