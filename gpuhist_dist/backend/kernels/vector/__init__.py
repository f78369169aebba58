"""Trees with vector leaves: their gradients, splits and leaf values."""
