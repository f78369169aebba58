"""Dask collections as a matrix: which rows go to which rank, and the shards cached there."""
