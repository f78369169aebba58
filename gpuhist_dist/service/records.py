"""The bodies of the service's responses. The classes' names are public, through OpenAPI."""

from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)
FINISHED = STATES[2:]
StorageProblem = Literal["full", "read-only", "missing", "failing"]
MAX_PAGE_SIZE = 500
IDEMPOTENCY_KEY = r"^[!-~]([ -~]{0,198}[!-~])?$"


class _Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Progress(_Record):
    """Rounds that a training job has trained, or rows that a prediction job has scored."""

    done: int
    total: int | None


class Importance(_Record):
    feature: str
    share: float
    """Of the total gain of all splits."""


class Result(_Record):
    file: str | None
    """The name of the model or the predictions, if the service holds them for download."""
    out: str | None
    """Where the result was written at the job's request."""
    rows: int
    rounds: int
    objective: str
    importances: list[Importance]
    """The columns that matter most, in falling order."""


class JobSummary(_Record):
    id: str
    name: str | None
    kind: Literal["train", "predict"]
    state: State
    cancel_requested: bool
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: Progress
    metrics: dict[str, dict[str, float | None]]
    """By data set and metric, the model's scores or, without a model, the latest round's.

    A score that is not finite is null.
    """
    model_rounds: int | None
    """The rounds of the model that can be downloaded, and null while there is none.

    With early stopping the model ends at the best round, so this can be below `progress.done`.
    """
    workers: int | None
    """How many workers the job was last given."""
    restarts: int
    """How often it resumed after losing a worker, the scheduler or the service."""
    error: str | None


class JobDetail(JobSummary):
    job: dict[str, Any]
    """The job as it was accepted."""
    result: Result | None


class JobPage(_Record):
    jobs: list[JobSummary]
    """Newest first."""
    next: int | None
    """The `cursor` of the next page, if there is one."""


class Health(_Record):
    status: Literal["ok", "degraded"] = "ok"
    cluster: Literal["ready", "waiting"]
    """Whether a worker can take tasks. Jobs are accepted in both cases."""
    storage: StorageProblem | None = None
    """What is wrong with the state folder, if the status is degraded. No job starts meanwhile."""


class Problem(_Record):
    detail: str


class StoredEvent(NamedTuple):
    number: int
    kind: str
    data: str  # one line of JSON
