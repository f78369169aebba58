"""Growing one tree: the grower, and the objects that its plan picks for each mode."""
