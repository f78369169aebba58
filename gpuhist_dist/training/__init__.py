"""The one boosting loop, which every rank runs, and the record that the caller keeps of it."""

import importlib
from typing import Any

# The names of `xgboost.training`. They are imported at first use, since they import this package.
_MODULE_OF = {"cv": "cross_validation", "train": "local"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
