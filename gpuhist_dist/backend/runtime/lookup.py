"""Finds a back end's kernels by file and name, importing each file on first use."""

import functools
import importlib
import inspect
from pathlib import Path
from types import SimpleNamespace


class Kernels:
    """`kernels.scan.scan_bins(...)` calls `scan_bins(backend, ...)` in the package's scan.py."""

    def __init__(self, side: str, backend: object) -> None:
        self._side = side
        self._backend = backend

    def __getattr__(self, file: str) -> SimpleNamespace:
        if file.startswith("_"):
            raise AttributeError(file)
        (path,) = Path(__file__).parents[1].glob(f"kernels/*/{file}.cu")
        module = importlib.import_module(
            f"gpuhist_dist.backend.kernels.{path.parent.name}.{file}_{self._side}"
        )
        bound = SimpleNamespace(**{
            name: functools.partial(function, self._backend)
            for name, function in inspect.getmembers(module, inspect.isfunction)
            if function.__module__ == module.__name__ and not name.startswith("_")
        })  # fmt: skip
        setattr(self, file, bound)
        return bound
