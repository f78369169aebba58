"""From raw rows to pages of bins: column statistics, cuts, and where the pages are kept."""
