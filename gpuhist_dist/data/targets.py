"""Errors for bad labels that version 0.1 pickled name their class as being in this module."""

from gpuhist_dist.data.convert.targets import TargetError

__all__ = ["TargetError"]
