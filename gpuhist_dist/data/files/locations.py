"""Paths and fsspec URLs."""

import fsspec


def locate(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """In a plain path "::" is part of a name, where fsspec would cut it into a chain of stores."""
    if "://" in location:
        return fsspec.url_to_fs(location)
    local = fsspec.filesystem("file")
    return local, local._strip_protocol(location)
