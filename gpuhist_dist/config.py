"""XGBoost's global configuration: here, defaults for parameters that a call leaves out."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from gpuhist_dist.errors import ParameterError

DEFAULTS = {"verbosity": 1, "nthread": 0, "use_rmm": False, "use_cuda_async_pool": False}
LIMITS = {"verbosity": range(4), "nthread": range(-1, 4097)}

_chosen: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("config", default=())


def chosen_defaults() -> dict[str, Any]:
    return dict(_chosen.get())


def get_config() -> dict[str, Any]:
    """The global settings of this thread."""
    return DEFAULTS | chosen_defaults()


def set_config(**settings: Any) -> None:
    """Set the default `verbosity` or `nthread` of this thread."""
    chosen = chosen_defaults()
    for name, value in settings.items():
        if name not in DEFAULTS:
            raise ParameterError(f"there is no global setting {name!r}, only {', '.join(LIMITS)}")
        if name not in LIMITS and value:
            raise ParameterError(
                f"{name} is not supported, and not needed: a pool of RMM's is used if there is "
                "one, and otherwise the allocator of cupy.cuda.set_allocator"
            )
        if name in LIMITS and value is not None:
            if value not in LIMITS[name]:
                raise ParameterError(f"{name}={value!r} is not in {LIMITS[name]}")
            chosen[name] = value
    _chosen.set(tuple(item for item in chosen.items() if item[1] != DEFAULTS[item[0]]))


@contextlib.contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = _chosen.get()
    try:
        set_config(**settings)
        yield
    finally:
        _chosen.set(before)
