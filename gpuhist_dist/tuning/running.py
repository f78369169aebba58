"""One trial in training on a rank: a session whose models are its folds."""

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.errors import CollectiveError, DataError, DeviceError, StorageError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.model.tree_arrays import TreeArrays
from gpuhist_dist.predict.margins import add_tree_margins
from gpuhist_dist.training.encodings import Encodings
from gpuhist_dist.training.evaluation import model_margins
from gpuhist_dist.training.fold_matrices import FoldMatrices
from gpuhist_dist.training.learner import ModelSpec
from gpuhist_dist.training.session import Session
from gpuhist_dist.tuning import recipe
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.problem import SearchProblem
from gpuhist_dist.tuning.pruning import loss_to_beat, pruned_after
from gpuhist_dist.tuning.trial import Status, Trial, Trials, is_candidate

WINDOW_SECONDS = 0.25  # of all the trials that run side by side
# These say nothing of a trial's settings. To go on without it would make the result depend on luck.
FAULTS_OF_THE_SYSTEM = (CollectiveError, DeviceError, StorageError, MemoryError)


class Shared(NamedTuple):
    """What a rank's trials share. `group` has the ranks that hold other rows of the same trials."""

    plan: SearchPlan
    problem: SearchProblem
    folds: FoldMatrices
    encodings: Encodings
    backend: Backend
    group: Group


class RunningTrial:
    """It goes on from `earlier`. All ranks of the group make the same calls."""

    def __init__(self, shared: Shared, earlier: Trial) -> None:
        self._shared, self.number = shared, earlier.number
        self._trees: list[Tree] = earlier.trees()
        self._n_reported = len(self._trees)
        self._losses = list(earlier.losses[: len(self._trees) // shared.problem.trees_in_round])
        self._best = int(np.argmin(self._losses)) if self._losses else -1
        self._base_scores, self._error, self._patience = earlier.base_scores, "", 1
        self._windows: collections.deque[int] = collections.deque()
        self._window_rounds = 1
        # By rounds, the held-out rows' margins after the last window before the best round, and
        # after later ones. Those of the best round then need only a few trees.
        self._saved_margins: dict[int, list[Array]] = {}
        self._session: Session | None = None
        with self._recording_failure():
            self._start()

    def _start(self) -> None:
        plan, problem, folds, encodings, backend, group = self._shared
        params = plan.trial_params(problem.settings[self.number])
        self._patience = recipe.patience(params.eta)
        models: list[Ensemble | None] = [None] * len(folds)
        if self._trees:
            models[:] = problem.fold_models(self._base_scores, self._trees)
        specs = []
        for fold, ((train, test), model) in enumerate(zip(folds, models, strict=True)):
            # Folds that sample other rows and columns make a better average.
            own = params.model_copy(update={"seed": (params.seed + fold) % 2**63})
            specs.append(ModelSpec(own, train, [(test, "test")], model, False, plan.custom_metric))
        self._session = Session(specs, backend, group, encodings=encodings)
        self._base_scores = [learner.ensemble.base_score for learner in self._session.learners]
        self._encodings = [learner.encoding for learner in self._session.learners]

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except FAULTS_OF_THE_SYSTEM:
            raise
        except Exception as error:
            self._shared.group.check()
            # A custom metric may raise anything, and our own errors about values are ValueErrors.
            if not (isinstance(error, ValueError) or self._shared.plan.custom_metric):
                raise
            message = str(error) if isinstance(error, ValueError) else repr(error)
            self._error = self._error or message  # of the first fold, if several fail

    @property
    def _certain_rounds(self) -> int:
        """Early stopping will need this many rounds, whatever their scores."""
        return min(self._best + 1 + self._patience, self._shared.problem.shape.max_rounds)

    @property
    def growing(self) -> bool:
        return bool(self._session) and not self._error and len(self._losses) < self._certain_rounds

    def next_window(self, runs_ahead: bool) -> list[Iterator[None]]:
        """The works that queue a window of rounds, if one is due. Then call `save_margins`.

        With `runs_ahead` two may be queued, with as many rounds as the patience that early stopping
        may discard. That keeps a GPU busy, and spares the host many short windows.
        """
        assert self._session
        if self._shared.plan.custom_metric:  # it runs now, and may fail only in its round's turn
            runs_ahead, self._window_rounds = False, 1
        queued = len(self._losses) + sum(self._windows)
        wanted = self._certain_rounds + runs_ahead * min(self._patience, queued)
        wanted = min(wanted, self._shared.problem.shape.max_rounds)
        count = min(self._window_rounds, self._patience, wanted - queued)
        if len(self._windows) > runs_ahead or count <= 0:
            return []
        self._queued_at = time.perf_counter()
        self._windows.append(count)
        return list(map(self._guarded, self._session.window_works(None, [None] * count)))

    def _guarded(self, work: Iterator[None]) -> Iterator[None]:
        with self._recording_failure():
            yield from work

    def save_margins(self) -> None:
        queued = len(self._losses) + sum(self._windows)
        if self._session and self._windows and self.growing and queued not in self._saved_margins:
            learners = self._session.learners
            self._saved_margins[queued] = [each.sets[0].margins.copy() for each in learners]

    def finish_window(self) -> None:
        if not (self._windows and self.growing):
            return
        assert self._session
        count = self._windows.popleft()
        with self._recording_failure():
            for _ in range(count):
                if self.growing:
                    self._finish_round()
        for rounds in [each for each in self._saved_margins if each <= self._best + 1][:-1]:
            del self._saved_margins[rounds]
        affordable = int(count * WINDOW_SECONDS / (time.perf_counter() - self._queued_at))
        own = min(affordable, 8 * self._window_rounds, self._session.max_window_rounds)
        self._window_rounds = max(1, min(self._shared.group.gather_json(own)))

    def _finish_round(self) -> None:
        assert self._session
        trees, scores = self._session.finish_round()
        problem, by_fold = self._shared.problem, [own[-1][2] for own in scores]
        if math.isnan(loss := problem.loss_of(by_fold)):
            fold = int(np.argmin(np.isfinite(by_fold)))
            raise DataError(
                f"{problem.metric} is {by_fold[fold]} on the held-out rows of fold {fold}"
            )
        if not self._losses or loss < self._losses[self._best]:
            self._best = len(self._losses)
        self._losses.append(loss)
        for own in trees:
            self._trees += own

    def report(self, trials: Trials, with_trees: bool, out_of_time: bool) -> Trial:
        """How it stands among these trials. It stops growing if they leave it no hope."""
        to_beat, may_fall = loss_to_beat(self.number, trials)
        cut = pruned_after(self._losses, to_beat, self._patience)
        status: Status = "stopped" if out_of_time else "running"
        if not may_fall and (cut or not self.growing):
            status = "pruned" if cut else "failed" if self._error else "finished"
        if cut or out_of_time or not self.growing:
            self.close()
        losses = self._losses[: cut if status == "pruned" else None]
        error = self._error if status == "failed" else ""
        trial = Trial(self.number, status, losses, error, self._base_scores)
        if trial.settled and not is_candidate(trial, trials):
            return trial
        first, best = self._n_reported, trial.best_rounds * self._shared.problem.trees_in_round
        last = best if trial.settled else len(self._trees) if with_trees or out_of_time else 0
        self._n_reported = max(first, last)
        return dataclasses.replace(
            trial,
            earlier_trees=first,
            parts=(TreeArrays(self._trees[first:last]),) if last > first else (),
            margins=self._held_out_margins(trial.best_rounds)
            if status != "running" and best
            else (),
        )

    def _held_out_margins(self, rounds: int) -> tuple[NDArray[np.float32], ...]:
        _, problem, folds, _, backend, group = self._shared
        saved = max((each for each in self._saved_margins if each <= rounds), default=0)
        trees = self._trees[saved * problem.trees_in_round : rounds * problem.trees_in_round]
        margins = []
        for fold, model in enumerate(problem.fold_models(self._base_scores, trees)):
            evaluated = self._encodings[fold].as_evaluated(model, folds[fold][1]._shard)
            if saved:
                margins.append(self._saved_margins[saved][fold].copy())
                add_tree_margins(*evaluated, backend, margins[-1])
            else:
                margins.append(model_margins(*evaluated, backend))
        by_row = (backend.read(group.concatenate(backend, own.T), group.check) for own in margins)
        return tuple(np.ascontiguousarray(own.T) for own in by_row)

    def close(self) -> None:
        if self._session:
            session, self._session = self._session, None
            with session:  # its queued rounds still use its memory
                self._shared.backend.wait(self._shared.group.check)
