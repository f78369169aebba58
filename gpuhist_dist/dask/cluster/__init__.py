"""Leasing workers, and running a group of ranks on them."""
