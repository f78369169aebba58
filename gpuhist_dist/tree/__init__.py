"""Growing one tree: the grower, and the objects that factory.py picks for each mode."""
