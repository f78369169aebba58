"""Logs each fit to MLflow from a thread of its own, so that no server can hold up or fail a fit."""

import contextlib
import functools
import queue
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import mlflow
from mlflow.entities import Metric, Param, RunTag

from gpuhist_dist import tracking
from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.mlflow.flavor import FLAVOR_NAME, log_model
from gpuhist_dist.model.importance import IMPORTANCE_TYPES

BATCH_SECONDS = 5.0
# MLflow itself tries a dead server for minutes. A finished fit waits this long for one answer.
ANSWER_SECONDS = 20.0


class AutologSettings(NamedTuple):
    importance_types: Sequence[str]
    model_options: dict[str, Any] | None  # None logs no model
    silent: bool
    tags: dict[str, str]


def autolog(
    importance_types: Sequence[str] | None = None,
    log_input_examples: bool = False,
    log_model_signatures: bool = True,
    log_models: bool = True,
    log_datasets: bool = False,
    disable: bool = False,
    exclusive: bool = False,
    disable_for_unsupported_versions: bool = False,
    silent: bool = False,
    registered_model_name: str | None = None,
    model_format: str = "ubj",
    extra_tags: dict[str, str] | None = None,
) -> None:
    """Log the parameters, scores, importances and model of every later fit of this process.

    The arguments are those of `mlflow.xgboost.autolog`. A fit goes to the active run, or else to
    a new one; with `exclusive`, only fits outside a run are logged. No rows are ever logged.
    """
    kinds = ["weight"] if importance_types is None else list(importance_types)
    if unknown := [kind for kind in kinds if kind not in IMPORTANCE_TYPES]:
        raise ParameterError(
            f"importance_types has {unknown[0]!r}; use {', '.join(IMPORTANCE_TYPES)}"
        )
    if model_format not in ("json", "ubj"):
        raise ParameterError(f"model_format={model_format!r} should be 'json' or 'ubj'")
    if (log_input_examples or log_datasets) and not silent:
        text = "autolog logs no rows and no data sets; log_model takes an input_example"
        warnings.warn(text, GPUHistWarning, stacklevel=2)
    options = {
        "signature": None if log_model_signatures else False,
        "registered_model_name": registered_model_name,
        "model_format": model_format,
    }
    tags = {"mlflow.autologging": FLAVOR_NAME} | (extra_tags or {})
    settings = AutologSettings(kinds, options if log_models else None, silent, tags)

    def new_tracker() -> tracking.TrackedFit:
        active = mlflow.active_run()
        if disable or (exclusive and active):
            return tracking.TrackedFit()
        return MlflowFit(settings, active.info.run_id if active else None)

    tracking.new_tracker = new_tracker


class MlflowFit(tracking.TrackedFit):
    def __init__(self, settings: AutologSettings, run_id: str | None) -> None:
        self._settings, self._run_id, self._owns_run = settings, run_id, run_id is None
        self._model_id: str | None = None
        self._calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._unsent: list[Metric] = []
        self._rounds, self._next_batch = 0, time.monotonic() + BATCH_SECONDS
        self._deadline = float("inf")  # of the call in progress
        self._errors: list[Exception] = []

    def begin(self, params: dict[str, Any]) -> None:
        if self._thread:
            return
        if self._owns_run:
            self._calls.put(self._start_run)
        tags = [RunTag(key, str(value)) for key, value in self._settings.tags.items()]
        self._send(params=[Param(key, str(value)) for key, value in params.items()], tags=tags)
        self._thread = threading.Thread(target=self._work, name="gpuhist-mlflow", daemon=True)
        self._thread.start()

    def add_scores(self, done: int, history: dict[str, dict[str, list[Any]]]) -> None:
        for name, metrics in history.items():
            for metric, scores in metrics.items():
                key = re.sub(r"[^\w./ -]", "_", f"{name}-{metric}".replace("@", "_at_"))
                for step, score in enumerate(scores, done - len(scores)):
                    if step >= self._rounds:
                        self._add_metric(key, score, step)
        self._rounds = max(self._rounds, done)
        if time.monotonic() >= self._next_batch:
            self._flush()

    def end(self, error: BaseException | None) -> None:
        if self._thread is None:
            return
        if error is None:
            with self._noting_errors():
                self._log_model()
        self._flush()
        if self._owns_run:
            status = "FINISHED" if error is None else "FAILED"
            self._calls.put(functools.partial(mlflow.end_run, status))
        self._calls.put(None)
        try:
            while self._thread.is_alive() and time.monotonic() < self._deadline:
                self._thread.join(0.1)
        except KeyboardInterrupt as interrupt:
            interrupt.booster = self.model and _booster_of(self.model)  # type: ignore[attr-defined]
            raise
        _set_last_id("_last_active_run_id", self._run_id if self._owns_run else None)
        _set_last_id("_last_logged_model_id", self._model_id)
        late = [f"no answer in {ANSWER_SECONDS:g} s"] * self._thread.is_alive()
        if (faults := [*self._errors, *late]) and not self._settings.silent:
            text = f"MLflow has not got all of this fit, whose model is whole: {faults[0]}"
            warnings.warn(text, GPUHistWarning, stacklevel=1)

    def _log_model(self) -> None:
        booster = _booster_of(self.model)
        if (best := booster._ensemble.best_round) is not None:
            self._add_metric("best_iteration", best, 0)
            self._add_metric("stopped_iteration", booster.num_boosted_rounds() - 1, 0)
            if (score := booster.attr("best_score")) is not None:
                self._add_metric("best_score", score, 0)
        self._flush()
        for kind in self._settings.importance_types:
            scores = booster.get_score(importance_type=kind)
            name = f"feature_importance_{kind}.json"
            self._calls.put(functools.partial(self._call_client, "log_dict", scores, name))
        if self._settings.model_options is not None:
            self._calls.put(functools.partial(self._upload_model, self.model))

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._errors.append(error)

    def _add_metric(self, key: str, score: Any, step: int) -> None:
        self._unsent.append(Metric(key, float(score), int(time.time() * 1000), step))

    def _flush(self) -> None:
        if self._unsent:
            self._send(metrics=self._unsent)
        self._unsent, self._next_batch = [], time.monotonic() + BATCH_SECONDS

    def _send(self, **batch: Any) -> None:
        self._calls.put(functools.partial(self._call_client, "log_batch", **batch))

    # The rest runs in the thread, which has an active run of its own.

    def _work(self) -> None:
        while call := self._calls.get():
            self._deadline = time.monotonic() + ANSWER_SECONDS
            with self._noting_errors():
                call()
            self._deadline = float("inf")

    def _start_run(self) -> None:
        self._run_id = mlflow.start_run().info.run_id

    def _call_client(self, method: str, *arguments: Any, **options: Any) -> None:
        if self._run_id:
            getattr(mlflow.MlflowClient(), method)(self._run_id, *arguments, **options)

    def _upload_model(self, model: Any) -> None:
        if self._run_id:
            run = mlflow.MlflowClient().get_run(self._run_id)
            # Left to itself, MLflow would use the current experiment, which need not be the run's.
            model_id = mlflow.initialize_logged_model(
                "model", self._run_id, params=run.data.params, experiment_id=run.info.experiment_id
            ).model_id
            # The server answers, so a large model may take as long as MLflow's own limits allow.
            self._deadline = float("inf")
            options = self._settings.model_options or {}
            log_model(model, name="model", run_id=self._run_id, model_id=model_id, **options)
            self._model_id = model_id


def _set_last_id(variable: str, value: str | None) -> None:
    """For `mlflow.last_active_run` and `last_logged_model`, which are kept for each thread.

    MLflow has no public setter. In a release without this private one, only those two go without.
    """
    if value:
        with contextlib.suppress(Exception):
            getattr(mlflow.tracking.fluent, variable).set(value)


def _booster_of(model: Any) -> Booster:
    return model if isinstance(model, Booster) else model.get_booster()
