"""What kernels of several subjects share: random numbers, exp and log, exact sums, cell access."""
