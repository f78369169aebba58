"""What is known of the trials of a search, and its stored form."""

import dataclasses
import io
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.model.tree import Tree
from gpuhist_dist.model.tree_arrays import TreeArrays

# Only so many of the best trials keep their trees, and may join the blend.
MAX_CANDIDATES = 12

# A trial that is "stopped", by the time budget, goes on if the search is resumed.
Status = Literal["running", "stopped", "finished", "pruned", "failed"]


@dataclasses.dataclass(frozen=True)
class Trial:
    """A trial so far. A report of one has only the trees after the first `earlier_trees`."""

    number: int
    status: Status = "running"
    losses: Sequence[float] = ()  # by round: the folds' mean score, negated if higher is better
    error: str = ""
    base_scores: Sequence[Sequence[float]] = ()  # by fold
    earlier_trees: int = 0
    parts: tuple[TreeArrays, ...] = ()  # by round, and then by fold. They may lag behind `losses`
    # By fold, the held-out rows' margins [outputs, rows] after the best round, once it is known.
    margins: tuple[NDArray[np.float32], ...] = ()

    @property
    def settled(self) -> bool:
        return self.status not in ("running", "stopped")

    @property
    def loss(self) -> float:
        return math.inf if self.status == "failed" else min(self.losses, default=math.inf)

    @property
    def best_rounds(self) -> int:
        return int(np.argmin(self.losses)) + 1 if self.loss < math.inf else 0

    @property
    def n_trees(self) -> int:
        return self.earlier_trees + sum(map(len, self.parts))

    def trees(self) -> list[Tree]:
        return [tree for part in self.parts for tree in part.trees()]

    def without_trees(self) -> "Trial":
        return dataclasses.replace(self, parts=(), earlier_trees=0, margins=())


Trials = dict[int, Trial]


class Reports(NamedTuple):
    """What the ranks tell the caller, a few times a second."""

    trials: list[Trial]
    n_settled: int  # of all trials so far


def count_settled(trials: Trials) -> int:
    return sum(trial.settled for trial in trials.values())


def with_reports(trials: Trials, reports: Iterable[Trial]) -> Trials:
    """The trials after these reports. The result does not depend on the order in which they end."""
    trials = dict(trials)
    for report in reports:
        earlier = trials[report.number].parts if report.earlier_trees else ()
        parts = earlier + report.parts
        trials[report.number] = dataclasses.replace(report, parts=parts, earlier_trees=0)
    for weak in _ranked(trials)[MAX_CANDIDATES:]:
        trials[weak.number] = weak.without_trees()
    return trials


def is_candidate(trial: Trial, trials: Trials) -> bool:
    better = [each for each in _ranked(trials) if order(each) < order(trial)]
    return trial.loss < math.inf and len(better) < MAX_CANDIDATES


def order(trial: Trial) -> tuple[float, int]:
    return trial.loss, trial.number


def _ranked(trials: Mapping[int, Trial]) -> list[Trial]:
    return sorted((trial for trial in trials.values() if trial.settled), key=order)


def encode(trials: Iterable[Trial], about: Any) -> bytes:
    """A NumPy archive, with `about` and all but the arrays as JSON."""
    described = []
    arrays: dict[str, Any] = {}
    for trial in trials:
        own = {"parts": bool(trial.parts), "margins": len(trial.margins)}
        described.append(vars(trial) | own)
        named = TreeArrays.joined(trial.parts).arrays() if trial.parts else {}
        named = named | {f"margins {fold}": each for fold, each in enumerate(trial.margins)}
        arrays |= {f"{trial.number}/{name}": values for name, values in named.items()}
    text = json.dumps({"about": about, "trials": described})
    buffer = io.BytesIO()
    np.savez(buffer, search=np.frombuffer(text.encode(), np.uint8), allow_pickle=False, **arrays)
    return buffer.getvalue()


def decode(content: bytes) -> tuple[list[Trial], Any]:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        stored, trials = json.loads(archive["search"].tobytes()), []
        names = (name.partition("/") for name in archive.files)
        by_trial = {
            number: {name: archive[f"{number}/{name}"] for _, _, name in own}
            for number, own in itertools.groupby(names, lambda name: name[0])
            if number != "search"
        }
    for fields in stored["trials"]:
        arrays = by_trial.get(str(fields["number"]), {})
        fields["margins"] = tuple(arrays.pop(f"margins {k}") for k in range(fields["margins"]))
        fields["parts"] = (TreeArrays(arrays=arrays),) if fields["parts"] else ()
        trials.append(Trial(**fields))
    return trials, stored["about"]
