"""XGBoost's global configuration: here, defaults for parameters that a call leaves out."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from gpuhist_dist.errors import ParameterError

__all__ = ["config_context", "get_config", "set_config"]

DEFAULTS = {"verbosity": 1, "nthread": 0, "use_rmm": False, "use_cuda_async_pool": False}
LIMITS = {"verbosity": range(4), "nthread": range(-1, 4097)}  # the others are flags

_chosen: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("config", default=())


def chosen_defaults() -> dict[str, Any]:
    return {name: value for name, value in _chosen.get() if name in LIMITS}


def get_config() -> dict[str, Any]:
    """The global settings of this thread. During a fit on Dask, the workers have the client's."""
    return DEFAULTS | dict(_chosen.get())


def set_config(**settings: Any) -> None:
    """Set the default `verbosity` or `nthread` of this thread.

    `use_rmm` and `use_cuda_async_pool` have no effect: a pool of RMM's is used if there is one,
    and otherwise CuPy's allocator.
    """
    chosen = get_config()
    for name, value in settings.items():
        if name not in DEFAULTS:
            raise ParameterError(f"there is no global setting {name!r}, only {', '.join(DEFAULTS)}")
        if value is not None:
            chosen[name] = _checked(name, value)
    _chosen.set(tuple(item for item in chosen.items() if item[1] != DEFAULTS[item[0]]))


def _checked(name: str, value: Any) -> int:
    if name not in LIMITS:
        if value not in (False, True):
            raise ParameterError(f"{name}={value!r} should be True or False")
        return bool(value)
    number = int(value) if isinstance(value, str) and value.isdecimal() else value
    if number not in LIMITS[name]:
        raise ParameterError(f"{name}={value!r} is not in {LIMITS[name]}")
    return int(number)


@contextlib.contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = _chosen.get()
    try:
        set_config(**settings)
        yield
    finally:
        _chosen.set(before)
