"""The session behind `train`, `cv`, `Booster.update`, `boost` and `eval`, on one rank."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.training.custom import CustomObjective
from gpuhist_dist.training.evaluation import queue_scores
from gpuhist_dist.training.learner import Learner, ModelSpec
from gpuhist_dist.training.progress import Scores
from gpuhist_dist.training.timing import PhaseTimer


class QueuedRound(NamedTuple):
    """For each model, functions that wait for the back end and return its results."""

    trees: list[list[Callable[[], Tree]]]
    scores: list[Callable[[], Scores]]


class Session:
    """Prepares the data of a list of models, and steps them together, a round at a time.

    All ranks make the same calls, inside `with backend:`. Any number of rounds may be queued.
    They finish in that order, and one that never finishes leaves no trace in the models.
    A `resumable` run may be restarted from its first arguments and its trees, so it refuses
    changes that those would not restore.
    """

    def __init__(
        self, specs: Sequence[ModelSpec], backend: Backend, group: Group, resumable: bool = False
    ) -> None:
        self.backend, self.group, self.resumable = backend, group, resumable
        self.timer = PhaseTimer(backend, group, specs[0].params.verbosity >= 2)
        self.queued: collections.deque[QueuedRound] = collections.deque()
        self.learners = [Learner(spec, backend, group, self.timer) for spec in specs]

    def queue_round(self, obj: CustomObjective | None) -> None:
        """Each phase covers all models before the next begins: their trees are independent."""
        with self.timer("gradients"):
            for learner in self.learners:
                learner.queue_gradients(obj)
        trees = [list(map(learner.queue_tree, learner.outputs)) for learner in self.learners]
        with self.timer("evaluation"):
            self.queued.append(QueuedRound(trees, self.queue_scores()))

    def queue_scores(self) -> list[Callable[[], Scores]]:
        return [queue_scores(learner.sets) for learner in self.learners]

    def finish_round(self) -> tuple[list[list[Tree]], list[Scores]]:
        """Add the oldest queued round to the models, and return each one's trees and scores."""
        queued = self.queued.popleft()
        with self.timer("collecting results"):
            # Trees first: the host converts them while the GPU is still scoring.
            trees = [[read() for read in readers] for readers in queued.trees]
            scores = [read() for read in queued.scores]
        for learner, grown in zip(self.learners, trees, strict=True):
            learner.add_round(grown)
        return trees, scores

    def apply_changes(self) -> None:
        """Call after user code has run, with no round queued."""
        for learner in self.learners:
            learner.apply_changes(self.resumable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for learner in self.learners:
            learner.close()
