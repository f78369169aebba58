"""The jobs and their events. A change is on the disk before its method returns."""

import contextlib
import hashlib
import itertools
import json
import secrets
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.monitor import Update, last_scores
from gpuhist_dist.service.database import Database
from gpuhist_dist.service.errors import Conflict, NoSuchJob, QueueFull
from gpuhist_dist.service.queue_order import QueuedJob
from gpuhist_dist.service.reading import UNFINISHED, StoreReader
from gpuhist_dist.service.records import ADMIN, FINISHED, JobDetail, Result, State
from gpuhist_dist.service.search_keys import folded, score_key
from gpuhist_dist.service.updates import storable_trials


class Submission(NamedTuple):
    fields: dict[str, Any]
    owner: str = ADMIN
    key: str | None = None
    out: str | None = None  # as an absolute path or URL
    needs: tuple[str, str] | None = None  # the field that names another job's model, and that job


class Store(StoreReader):
    """Safe in any thread."""

    def __init__(self, path: Path) -> None:
        super().__init__(Database(path))
        self._write = self._database.write
        self.close, self.is_writable = self._database.close, self._database.is_writable
        self._versions = itertools.count(1)
        self.version = 0  # changes when a job is added, changes its state or is deleted
        self._queue: tuple[int | None, tuple[QueuedJob, ...]] = (None, ())

    def queued(self) -> tuple[QueuedJob, ...]:
        """Oldest first. It is the same object for as long as `version` stays."""
        version, (cached_version, jobs) = self.version, self._queue
        if version != cached_version:
            self._queue = (version, jobs := self._read_queue())
        return jobs

    @contextlib.contextmanager
    def _changing_states(self) -> Iterator[None]:
        with self._database.transaction():
            yield
        self.version = next(self._versions)

    def _set(self, job: str, **columns: Any) -> None:
        settings = ", ".join(f"{name} = ?" for name in columns)
        self._write(f"UPDATE jobs SET {settings} WHERE id = ?", *columns.values(), job)
        if columns.keys() & {"state", "metrics"}:
            query = "SELECT state, result IS NOT NULL, metrics FROM jobs WHERE id = ?"
            for state, has_result, metrics in self._read(query, job):
                group, order = score_key(state, has_result, json.loads(metrics))
                self._set(job, score_group=group, score_order=order)

    def _add_event(self, job: str, kind: str, **data: Any) -> None:
        line = json.dumps({"time": timestamp(), **data}, allow_nan=False)
        self._write("INSERT INTO events VALUES (NULL, ?, ?, ?)", job, kind, line)

    def _set_state(self, job: str, state: State, error: str | None = None, **columns: Any) -> None:
        finished_at = timestamp() if state in FINISHED else None
        columns = {"requeued": None, **columns}
        self._set(job, state=state, error=error, finished_at=finished_at, **columns)
        self._add_event(job, "state", state=state, error=error)

    # Jobs that need another job's model

    def _no_model_reason(self, job: str) -> str | None:
        """Why this job has no model and will have none."""
        try:
            source = self.get(job)
        except NoSuchJob as error:
            return str(error)
        if source.kind == "predict":
            return f"job {job} is not a training job"
        if source.state not in FINISHED or source.model_rounds is not None:
            return None
        return f"job {job} {'failed' if source.error else 'was cancelled'}, and left no model"

    def _stranded(self) -> list[Any]:
        return self._read(
            "SELECT waiting.id, waiting.needs, source.error FROM jobs AS waiting "
            "INDEXED BY jobs_by_state LEFT JOIN jobs AS source ON source.id = waiting.needs "
            "WHERE waiting.state = 'queued' AND waiting.needs IS NOT NULL AND (source.id IS NULL "
            f"OR source.state NOT IN {UNFINISHED} AND source.result IS NULL)"
        )

    def _fail_stranded(self) -> None:
        """Fail the jobs that wait for a model that will not come, and those that wait for them."""
        causes: dict[str, str | None] = {}  # so that a long chain repeats only the first error
        while rows := self._stranded():
            for job, source, error in rows:
                cause = causes[job] = causes.get(source, error)
                reason = f"the model that it needs cannot be had: {self._no_model_reason(source)}"
                self._set_state(job, "failed", f"{reason} ({cause})" if cause else reason)

    # Changes that users ask for

    def find_by_key(self, submitted: Submission) -> JobDetail | None:
        """The job that this user's earlier request with this idempotency key made."""
        query = "SELECT id, digest FROM jobs WHERE owner = ? AND idempotency_key = ?"
        rows = self._read(query, submitted.owner, submitted.key)
        if rows and rows[0]["digest"] != _digest(submitted.fields):
            raise Conflict(f"this Idempotency-Key was used for a different job, {rows[0]['id']}")
        return self.get(rows[0]["id"]) if rows else None

    def add(self, submitted: Submission, max_queued: int) -> tuple[JobDetail, bool]:
        """The job, and whether it is new."""
        job, fields = secrets.token_hex(8), submitted.fields
        field, source = submitted.needs or (None, None)
        with self._changing_states():
            if earlier := self.find_by_key(submitted):
                return earlier, False
            if source is not None and (reason := self._no_model_reason(source)):
                raise ParameterError(f"{field}: {reason}")
            self._check_room(max_queued)
            warnings = self._shared_out_warnings(submitted)
            columns = {
                "id": job,
                "owner": submitted.owner,
                "idempotency_key": submitted.key,
                "digest": _digest(fields),
                "submitted_at": timestamp(),
                "job": json.dumps(fields),
                "name": fields.get("name"),
                "folded_name": folded(fields.get("name", "").strip() or job),
                "kind": fields["kind"],
                "total": fields.get("rounds", fields.get("trials")),
                "priority": fields.get("priority", 0),
                "needs": source,
                "out": submitted.out,
                "warnings": json.dumps(warnings),
            }
            marks = ", ".join("?" * len(columns))
            self._write(
                f"INSERT INTO jobs ({', '.join(columns)}) VALUES ({marks})", *columns.values()
            )
            self._set_state(job, "queued")
            for text in warnings:
                self._add_event(job, "log", level="warning", text=text)
            return self.get(job), True

    def _check_room(self, max_queued: int) -> None:
        if self._read("SELECT count(*) FROM jobs WHERE state = 'queued'")[0][0] >= max_queued:
            raise QueueFull(f"the queue is full, at {max_queued:,} jobs; try again later")

    def _shared_out_warnings(self, submitted: Submission) -> list[str]:
        rows = self._read(
            # A waiting job of format 1 has its `out` as it was written.
            "SELECT id, owner, state FROM jobs INDEXED BY jobs_by_out WHERE out IN (?, ?) "
            "AND state NOT IN ('failed', 'cancelled') ORDER BY number DESC LIMIT 1",
            submitted.out,
            submitted.fields.get("out"),
        )
        return [
            f"out: {submitted.out!r} was written by job {job} of {owner}, and will be replaced"
            if state == "succeeded"
            else f"out: job {job} of {owner} also writes {submitted.out!r}; "
            "the one that finishes later replaces the other's file"
            for job, owner, state in rows
        ]

    def cancel(self, job: str, user: str = ADMIN) -> JobDetail:
        """A running job is only marked: it is cancelled once its process has stopped."""
        with self._changing_states():
            found = self.get(job)
            if found.state in ("succeeded", "failed"):
                raise Conflict(f"job {job} has already {found.state}")
            if not found.cancel_requested:
                self._add_event(job, "log", level="info", text=f"{user} asked to cancel the job")
                self._set(job, cancel_requested=True)
            if found.state == "queued":
                self._set_state(job, "cancelled")
                self._fail_stranded()
            return self.get(job)

    def check_retry(self, job: str, max_queued: int) -> None:
        found = self.get(job)
        if found.state not in ("failed", "cancelled"):
            state = "has succeeded" if found.state == "succeeded" else f"is {found.state}"
            raise Conflict(f"job {job} {state}; only a failed or cancelled job can be retried")
        if found.needs and (reason := self._no_model_reason(found.needs)):
            raise Conflict(f"job {job} needs another's model, but {reason}")
        self._check_room(max_queued)

    def retry(self, job: str, user: str, max_queued: int, from_start: bool = False) -> JobDetail:
        with self._changing_states():
            self.check_retry(job, max_queued)
            if from_start:
                self._set(job, done=0, metrics="{}", result=None)
            text = f"{user} retried the job{' from its start' * from_start}"
            self._add_event(job, "log", level="info", text=text)
            retries = self.get(job).retries + 1
            self._set_state(job, "queued", cancel_requested=False, started_at=None, retries=retries)
            return self.get(job)

    def check_deletable(self, job: str) -> None:
        if (state := self.get(job).state) not in FINISHED:
            raise Conflict(f"job {job} is {state}; cancel it first")
        query = f"SELECT id, owner, state FROM jobs WHERE needs = ? AND state IN {UNFINISHED}"
        for other, owner, other_state in self._read(f"{query} LIMIT 1", job):
            raise Conflict(
                f"job {other} of {owner} is {other_state}, and needs the model of job {job}; "
                "wait for it, or have it cancelled"
            )

    def delete(self, job: str) -> None:
        with self._changing_states():
            self.check_deletable(job)
            self._write("DELETE FROM jobs WHERE id = ?", job)

    def delete_finished_before(self, time: str, limit: int) -> list[str]:
        if not self.finished_before(time, 1):
            return []
        with self._changing_states():
            for job in (jobs := self.finished_before(time, limit)):
                self._write("DELETE FROM jobs WHERE id = ?", job)
        return jobs

    # Changes that the dispatcher makes

    def start(self, job: str, workers: int) -> bool:
        """False if the job has left the queue meanwhile."""
        with self._changing_states():
            rows = self._read("SELECT * FROM jobs WHERE id = ? AND state = 'queued'", job)
            for row in rows:
                restarts = row["restarts"] + (row["requeued"] == "interrupted")
                began = row["started_at"] or timestamp()
                self._set_state(
                    job, "running", workers=workers, restarts=restarts, started_at=began
                )
        return bool(rows)

    def log(self, job: str, level: str, text: str) -> None:
        with self._database.transaction():
            self._add_event(job, "log", level=level, text=text)

    def advance(self, job: str, update: Update, restarted: bool = False) -> None:
        """The event's `history` has the scores from round `first` on, and replaces any before."""
        counts, history = {"done": update.done, "total": update.total}, update.history
        lengths = [len(scores) for metrics in history.values() for scores in metrics.values()]
        first = update.done - max(lengths) if lengths else 0
        of_search = {}
        if update.unit == "trial":
            trials = [json.loads(one.model_dump_json()) for one in storable_trials(update.trials)]
            of_search = {"trials": trials, "replaces_trials": update.kind == "start"}
        with self._database.transaction():
            if restarted:
                self._write("UPDATE jobs SET restarts = restarts + 1 WHERE id = ?", job)
            if update.kind == "start" and update.done:
                text = f"Resuming after {update.unit} {update.done:,}"
                self._add_event(job, "log", level="info", text=text)
            self._set(job, **counts, metrics=json.dumps(last_scores(history)))
            self._add_event(
                job,
                "progress",
                **counts,
                first=first,
                history=history,
                best_round=update.best_round,
                **of_search,
            )

    def finish(
        self, job: str, state: State, error: str | None, result: Result | None, metrics: Any
    ) -> None:
        with self._changing_states():
            if result:
                self._set(job, result=result.model_dump_json(), metrics=json.dumps(metrics))
            self._set_state(job, state, error)
            self._fail_stranded()

    def interrupt(self, job: str, reason: str, suspended: bool = False) -> State:
        """Requeue a job, or cancel it if that was asked for."""
        with self._changing_states():
            found = self.get(job)
            if found.cancel_requested:
                self._set_state(job, "cancelled")
                self._fail_stranded()
                return "cancelled"
            level, requeued = ("info", "suspended") if suspended else ("warning", "interrupted")
            self._add_event(job, "log", level=level, text=f"{reason}; the job will resume")
            suspensions = found.suspensions + suspended
            self._set_state(job, "queued", requeued=requeued, suspensions=suspensions)
        return "queued"

    def recover(self, active: Collection[str]) -> None:
        """Interrupt the jobs that are marked as running, but are not among the `active`."""
        for job in self.ids("running"):
            if job not in active:
                self.interrupt(job, "the service was interrupted")
        if self._stranded():  # format 1 let a model be deleted while a job waited to use it
            with self._changing_states():
                self._fail_stranded()


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def timestamp(time: datetime | None = None) -> str:
    """These sort as the times do."""
    return (time or datetime.now(UTC)).isoformat(timespec="milliseconds")
