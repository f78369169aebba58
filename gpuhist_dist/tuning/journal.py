"""The caller's side of a search: it keeps the trials, reports them and saves checkpoints."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

from gpuhist_dist.backend import Backend
from gpuhist_dist.data.files.training_files import TrainingFiles
from gpuhist_dist.data.shard import Batch
from gpuhist_dist.errors import GPUHistWarning
from gpuhist_dist.monitor import Update
from gpuhist_dist.tracking import tracked
from gpuhist_dist.training.folds import Order
from gpuhist_dist.training.journal import BaseJournal
from gpuhist_dist.tuning.diagnosis import doubts
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.problem import SearchProblem
from gpuhist_dist.tuning.result import ResultMaker, TuneResult, trial_rows
from gpuhist_dist.tuning.search import Event
from gpuhist_dist.tuning.state import SearchCheckpoints, SearchState
from gpuhist_dist.tuning.trial import Trial, count_settled, order, with_reports

MAX_SILENT_SECONDS = 15.0


class SearchJournal(BaseJournal[SearchState]):
    """An exception that leaves its block carries the best so far, as `.result` and `.booster`.

    `batches` are the rows' features, and `backend` is where the result is worked out.
    """

    _problem: SearchProblem

    def __init__(
        self,
        plan: SearchPlan,
        batches: Callable[[], Iterable[Batch]],
        order: Order,
        backend: Backend,
        files: TrainingFiles | None,
    ) -> None:
        folder = plan.params.checkpoint_dir
        super().__init__(SearchCheckpoints(folder) if folder else None)
        self._plan, self._rows, self._files = plan, (batches, order, backend), files
        self._began = self._last_line = time.monotonic()
        # It is only ever replaced, so Ctrl-C cannot leave half a report in it.
        self._state = (self._store and self._store.load(plan.params)) or SearchState({}, {})

    @property
    def progress(self) -> SearchState:
        return self._state

    def seconds_left(self) -> float:
        return self._plan.time_budget - (time.monotonic() - self._began)

    def record(self, event: Event | str) -> None:
        if isinstance(event, str):
            self._monitor.note(event)
        elif isinstance(event, SearchProblem):
            self._start(event)
        else:
            trials, hashes, epochs = self._state
            self._state = SearchState(with_reports(trials, event.trials), hashes, epochs + 1)
            self._check_writable()
            self._describe(event.trials)
            self._report("advance")
            self._save_if_due()
        self.check()

    def _start(self, problem: SearchProblem) -> None:
        self._problem, count = problem, len(problem.settings)
        self._state = self._state._replace(fingerprint=problem.fingerprint)
        if not self._state.trials:  # so that a checkpoint_dir that cannot be written fails at once
            self.save()
            self._writable = True
        if not self._started:
            if count < self._plan.n_trials:
                self._say(f"the space has only {count} distinct setting{'s' * (count > 1)}")
            if self._state.trials:
                self._say(f"resuming with {self._n_settled()} of {count} trials done")
        self._started = True
        self._report("start")

    def _n_settled(self) -> int:
        return count_settled(self._state.trials)

    def _report(self, kind: Literal["start", "advance"]) -> None:
        rows = trial_rows(self._problem, self._state.trials, {})
        count = self._n_settled(), len(self._problem.settings)
        self._monitor.report(Update(kind, "", "trial", *count, trials=rows))

    def _describe(self, reports: list[Trial]) -> None:
        for trial in reports:
            if trial.status != "running":
                self._say(self._line(trial))
        running = [trial for trial in reports if trial.status == "running" and trial.losses]
        if running and time.monotonic() - self._last_line > MAX_SILENT_SECONDS:
            self._say(self._line(min(running, key=order)))

    def _line(self, trial: Trial) -> str:
        problem = self._problem
        settings = " ".join(f"{k}={value}" for k, value in problem.settings[trial.number].items())
        start = f"[trial {trial.number}]\t{trial.status}"
        if not trial.best_rounds:
            return f"{start}\t{settings}\t{trial.error}".rstrip()
        best = min(self._state.trials.values(), key=order)
        score, best_score = (problem.score_of(each.loss) for each in (trial, best))
        scores = f"{problem.metric}:{score:.5f}\tbest:{best_score:.5f}"
        return f"{start}\t{scores}\trounds:{trial.best_rounds}\t{settings}"

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._plan.verbose:
            self._monitor.note(line)

    def finish(self) -> TuneResult:
        """The result, once the ranks have returned."""
        result = self._result()
        weights = result.trials["weight"]
        members, n_trees = (weights > 0).sum(), len(result.booster._ensemble.trees)
        self._say(
            f"[result]\t{result.metric}:{result.score:.5f} out of fold, from {members} "
            f"trial{'s' * int(members > 1)} with {n_trees:,} trees"
        )
        for message in doubts(self._problem, self._state.trials, result):
            warnings.warn(message, GPUHistWarning, stacklevel=3)
        with tracked() as fit:
            fit.begin(result.params | {"num_boost_round": result.rounds, "trials": len(weights)})
            fit.add_scores(len(weights), {"trials": {result.metric: list(result.trials["score"])}})
            fit.model = result.booster
        return result

    def _result(self) -> TuneResult:
        result = ResultMaker(self._plan, self._problem, *self._rows).result(self._state.trials)
        if self._files:
            self._files.describe_in(result.booster._ensemble)
        return result

    def _attach(self, error: Any, saved: bool) -> None:
        if error is None or not any(trial.parts for trial in self._state.trials.values()):
            return
        # Whatever ended the search, such as a fault of the GPU, may also prevent its result.
        with contextlib.suppress(Exception):
            error.result = self._result()
            error.booster, error.history = error.result.booster, {}
            error.add_note(
                "The best so far is this exception's .result, and its "
                "model is .booster"
                + (". The same call again resumes from there." if saved else ".")
            )
