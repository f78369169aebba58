"""Trees, their files and their descriptions. NumPy only."""
