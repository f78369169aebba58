"""The layout of a fit: how many workers train, and whether rows or columns are split."""
