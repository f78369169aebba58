"""How ranks talk to each other. The names here are those of `xgboost.collective`."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuhist_dist.collective.context import (
    communicator_print,
    get_processor_name,
    get_rank,
    get_world_size,
    is_distributed,
)
from gpuhist_dist.collective.user_calls import Op, allreduce, broadcast

__all__ = [
    "Config",
    "Op",
    "allreduce",
    "broadcast",
    "communicator_print",
    "get_processor_name",
    "get_rank",
    "get_world_size",
    "is_distributed",
]


@dataclass
class Config:
    """For `coll_cfg`. Dask's scheduler replaces the tracker, so its fields have no effect."""

    retry: int | None = None
    timeout: int | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: int | None = None
    worker_port: Callable[[], int] | int | None = None
