"""From the rows that users hold to pages of bins."""
