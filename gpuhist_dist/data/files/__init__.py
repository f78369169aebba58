"""Parquet, CSV and LIBSVM files, read in pieces as Arrow tables."""
