"""What passes between the service and a job's process, beside the job's updates."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpuhist_dist.service.cluster import ClusterStatus
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.records import Result
from gpuhist_dist.service.state_folder import StateFolder


@dataclass(frozen=True)
class JobLaunch:
    """The arguments of a job's process."""

    job: str
    fields: dict[str, Any]
    workers: tuple[str, ...]
    cluster: ClusterStatus
    roots: DataRoots
    folder: StateFolder


class WorkersTaken(NamedTuple):
    """The job needs no more than this many of the workers that it was given."""

    number: int


class AttemptResult(NamedTuple):
    """The process's last message. An interrupted or suspended job returns to the queue."""

    kind: Literal["succeeded", "failed", "interrupted", "suspended"]
    reason: str = ""
    # Of finished work. A job that could not write its `out` has failed, and still has these.
    result: Result | None = None
    scores: dict[str, Any] | None = None
    model: bytes | None = None
