"""The bodies of the service's responses. The classes' names are public, through OpenAPI."""

from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
STATES: tuple[State, ...] = get_args(State)
FINISHED = STATES[2:]
StorageProblem = Literal["full", "read-only", "missing", "failing"]
WaitReason = Literal["workers", "turn", "priority", "model", "cluster", "storage"]
Role = Literal["administrator", "user", "read-only"]
ADMIN = "admin"  # the user of the service's own token
MAX_PAGE_SIZE = 500
IDEMPOTENCY_KEY = r"^[!-~]([ -~]{0,198}[!-~])?$"


class _Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class User(_Record):
    name: str
    role: Role


class Progress(_Record):
    """Rounds that a job has trained, trials that it has ended, or rows that it has scored."""

    done: int
    total: int | None


class Importance(_Record):
    feature: str
    share: float
    """Of the total gain of all splits."""


class TrialSummary(_Record):
    trial: int
    status: str
    """running, stopped, finished, pruned or failed."""
    score: float | None
    rounds: int
    best: bool
    weight: float
    """In the job's model, once that is made."""
    params: dict[str, Any]
    error: str


class Result(_Record):
    file: str | None
    """The name of the model or the predictions, if the service holds them for download."""
    out: str | None
    """Where the result was written at the job's request."""
    rows: int
    rounds: int
    base_rounds: int = 0
    """Of those, the rounds that came with `base_model`."""
    objective: str
    importances: list[Importance]
    """The columns that matter most, in falling order."""
    trials: list[TrialSummary] = []
    """Of a tuning job."""


class Score(_Record):
    data: str
    metric: str
    value: float | None


class Waiting(_Record):
    place: int
    """1 for the job that starts next, unless others are submitted."""
    reason: WaitReason
    text: str


class JobSummary(_Record):
    id: str
    name: str | None
    kind: Literal["train", "tune", "predict"]
    owner: str
    priority: int
    needs: str | None
    """The job whose model this one uses."""
    state: State
    waiting: Waiting | None = None
    """Of a queued job."""
    cancel_requested: bool
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: Progress
    metrics: dict[str, dict[str, float | None]]
    """By data set and metric, the model's scores or, without a model, the latest round's.

    A score that is not finite is null.
    """
    score: Score | None
    """The last of those, which early stopping follows. Null for a job that left no model."""
    model_rounds: int | None
    """The rounds of the model that can be downloaded, and null while there is none.

    With early stopping the model ends at the best round, so this can be below `progress.done`.
    """
    base_rounds: int
    """Of those, the rounds that came with `base_model`. `progress` and curves leave them out."""
    workers: int | None
    """How many workers the job was last given."""
    restarts: int
    """How often it resumed after losing a worker, the scheduler or the service."""
    suspensions: int
    """How often it gave way to a higher priority."""
    retries: int
    error: str | None


class JobDetail(JobSummary):
    job: dict[str, Any]
    """The job as it was accepted."""
    warnings: list[str]
    """From its submission."""
    result: Result | None


class JobPage(_Record):
    jobs: list[JobSummary]
    next: int | None
    """The `cursor` of the next page, if there is one."""


class LearningCurve(_Record):
    job: str
    data: str
    metric: str
    rounds: list[int]
    """Counted from 1. Of a long curve, about 1,000 evenly spaced, with the last and the best."""
    scores: list[float | None]


class Comparison(_Record):
    jobs: list[JobDetail]
    curves: list[LearningCurve]
    differences: dict[str, list[Any]]
    """For each field and parameter in which the jobs differ, each job's value."""


class Health(_Record):
    status: Literal["ok", "degraded"] = "ok"
    cluster: Literal["ready", "waiting"]
    """Whether a worker can take tasks. Jobs are accepted in both cases."""
    storage: StorageProblem | None = None
    """What is wrong with the state folder, if the status is degraded. No job starts meanwhile."""


class Problem(_Record):
    detail: str
    field: str | None = None
    """The job's field, or the request's parameter, that is at fault."""


class StoredEvent(NamedTuple):
    number: int
    job: str
    kind: str
    data: str  # one line of JSON
