"""The session behind `train`, `cv`, `Booster.update`, `boost` and `eval`, on one rank."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.graphs import Graphs
from gpuhist_dist.backend.scratch import Scratch
from gpuhist_dist.collective.group import Group
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.training.custom import CustomObjective
from gpuhist_dist.training.encodings import Encodings
from gpuhist_dist.training.learner import Learner, ModelSpec
from gpuhist_dist.training.pacing import MAX_WINDOW_ROUNDS
from gpuhist_dist.training.progress import Scores
from gpuhist_dist.training.round_grower import even_groups
from gpuhist_dist.training.row_memory import require_row_bytes
from gpuhist_dist.training.timing import PhaseTimer

# Recording a tree takes a millisecond or two, so a larger round replays each grower's graph
# instead. So does a round in which a grower has several trees.
MAX_TREES_IN_ONE_GRAPH = 8
# For the models that work beside the first. Those that need more nearly fill a GPU alone.
MAX_EXTRA_SCRATCH_BYTES = 96 << 20


class Session:
    """Prepares the data of a list of models, and steps them together, a window of rounds at a time.

    All ranks make the same calls, inside `with backend:`. Any number of windows may be queued.
    Their rounds finish in order, and one that never finishes leaves no trace in the models.
    A `resumable` run may be restarted from its first arguments and its trees, so it refuses
    changes that those would not restore. Sessions on one back end and the same rows may share
    `encodings`.
    """

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        backend: Backend,
        group: Group,
        resumable: bool = False,
        encodings: Encodings | None = None,
    ) -> None:
        self.backend, self.group, self.resumable = backend, group, resumable
        self.timer = PhaseTimer(backend, group, specs[0].params.verbosity >= 2)
        self._graphs = Graphs(backend)
        if first := specs[0].dtrain:
            trained = sum(spec.dtrain.num_row() for spec in specs if spec.dtrain)
            evals = {each._shard for spec in specs for each, _ in spec.evals}
            evals -= {spec.dtrain._shard for spec in specs if spec.dtrain}
            scored = sum(shard.n_rows for shard in evals)
            require_row_bytes(specs[0].params, first._shard, trained, scored, backend)
        # Collectives on several streams could start in another order on another rank.
        streams = backend.max_streams if group.size == 1 else 1
        each = streams // len(even_groups(specs, streams)[0])
        shared = backend, group, self.timer, each, Encodings() if encodings is None else encodings

        def learner(spec: ModelSpec, scratch: Scratch) -> Learner:
            with backend.sharing(scratch if len(specs) > 1 else None):
                return Learner(spec, *shared)

        # Models work a few at a time, and those in the same place of their groups share memory.
        scratch = [Scratch(backend.xp)]
        self.learners = [learner(specs[0], scratch[0])]
        fitting = 1 + MAX_EXTRA_SCRATCH_BYTES // max(scratch[0].nbytes, 1)
        self._at_once = len(even_groups(specs, min(streams, fitting))[0])
        scratch += [Scratch(backend.xp) for _ in range(1, self._at_once)]
        for place, spec in enumerate(specs[1:], 1):
            self.learners.append(learner(spec, scratch[place % self._at_once]))

    @property
    def max_window_rounds(self) -> int:
        return min(MAX_WINDOW_ROUNDS, *(learner.trees.max_rounds for learner in self.learners))

    def queue_rounds(
        self, obj: CustomObjective | None, etas: Sequence[float | None] = (None,)
    ) -> None:
        """Queue a window: a round for each learning rate, where None is that of the parameters."""
        self.backend.in_turns(self.window_works(obj, etas))

    def window_works(
        self, obj: CustomObjective | None, etas: Sequence[float | None]
    ) -> list[Iterator[None]]:
        """`queue_rounds` as independent works, each of which pauses after each round."""
        learners, on_gpu = tuple(self.learners), self.backend.name == "cuda"
        # Whether a CUDA graph can hold all models' gradients, their trees, and their scores.
        by_phase = (
            on_gpu and not obj and all(learner.loss.capturable for learner in learners),
            all(learner.trees.never_waits for learner in learners),
            on_gpu and all(learner.scorer.capturable for learner in learners),
        )
        # Graphs without branches overlap on several streams, and those with branches do not. So
        # models get a work and a graph each, or one for all that share their memory.
        count = self._at_once if all(by_phase) and not self.timer.enabled else 1
        at_once = self._at_once // count
        return [
            self._queue_window(learners[place::count], at_once, obj, etas, by_phase)
            for place in range(count)
        ]

    def _queue_window(
        self,
        learners: tuple[Learner, ...],
        at_once: int,
        obj: CustomObjective | None,
        etas: Sequence[float | None],
        by_phase: tuple[bool, bool, bool],
    ) -> Iterator[None]:
        one_graph = (
            all(by_phase)
            and all(learner.trees.in_one_wave for learner in learners)
            and sum(len(learner.outputs) for learner in learners) <= MAX_TREES_IN_ONE_GRAPH
            and not self.timer.enabled
        )
        for learner in learners:
            learner.begin_window(etas)
        for _ in etas:
            for learner in learners:
                learner.begin_round()
            args = learners, at_once, obj, by_phase
            self._graphs.run(self._queue_round, *args, capturable=one_graph)
            yield
        for learner in learners:
            learner.trees.end_window()
            learner.scorer.start_download(len(etas))

    def _queue_round(
        self,
        learners: tuple[Learner, ...],
        at_once: int,
        obj: CustomObjective | None,
        by_phase: tuple[bool, bool, bool],
    ) -> None:
        """Each phase covers all models before the next begins: their trees are independent."""
        gradients, trees, scores = by_phase

        def for_all(queue: Callable[[Learner], None], capturable: bool) -> None:
            works = [functools.partial(queue, learner) for learner in learners]
            width = at_once if capturable and not self.timer.enabled else 1
            for together in even_groups(works, width):
                self.backend.side_by_side(together)

        with self.timer("gradients"):
            for_all(lambda learner: learner.queue_gradients(obj, gradients), gradients)
        for_all(lambda learner: learner.trees.queue_round(), trees)
        with self.timer("evaluation"):
            for_all(lambda learner: learner.queue_scores(scores), scores)

    def finish_round(self) -> tuple[list[list[Tree]], list[Scores]]:
        """Add the oldest queued round to the models, and return each one's trees and scores."""
        with self.timer("collecting results"):
            # Trees first: the host converts them while the GPU is still scoring.
            trees = [learner.take_round() for learner in self.learners]
            scores = [learner.scorer.take_scores() for learner in self.learners]
        for learner, grown in zip(self.learners, trees, strict=True):
            learner.add_round(grown)
        return trees, scores

    def score(self) -> list[Scores]:
        """Each model's scores as it stands. Call with no round queued."""
        for learner in self.learners:
            learner.queue_scores(capturable=False)
            learner.scorer.start_download(1)
        return [learner.scorer.take_scores() for learner in self.learners]

    def apply_changes(self) -> None:
        """Call after user code has run, with no round queued."""
        for learner in self.learners:
            if learner.apply_changes(self.resumable):
                self._graphs.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._graphs.clear()
        for learner in self.learners:
            learner.close()
