"""Finding cuts, and writing pages of bins."""
