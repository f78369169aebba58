"""Packages that only some features need."""

import importlib
from typing import Any


def import_extra(name: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: pip install '.[{extra}]' in a clone", name=error.name
        ) from error
