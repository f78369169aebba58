"""What a finished job tells its caller."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Outcome:
    out: str
    rows: int
    objective: str
    rounds: int
    # By evaluation set and metric: the scores of the model as it was saved, and of every round.
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    base_rounds: int = 0  # of `rounds`, those that came with the job's base model
    trials: list[dict[str, Any]] = field(default_factory=list)  # as in `monitor.Update`
