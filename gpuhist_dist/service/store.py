"""The jobs and their events, in SQLite. A change is on the disk before its method returns."""

import contextlib
import hashlib
import json
import secrets
import sqlite3
import threading
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuhist_dist.errors import GPUHistError, StorageError
from gpuhist_dist.monitor import Update, last_scores
from gpuhist_dist.service.records import (
    FINISHED,
    STATES,
    JobDetail,
    JobPage,
    JobSummary,
    Result,
    State,
    StoredEvent,
)

FORMAT = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    idempotency_key TEXT UNIQUE,
    digest TEXT NOT NULL,
    name TEXT,
    kind TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    submitted_at TEXT NOT NULL,
    started_at TEXT,
    finished_at TEXT,
    done INTEGER NOT NULL DEFAULT 0,
    total INTEGER,
    metrics TEXT NOT NULL DEFAULT '{{}}',
    workers INTEGER,
    restarts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    result TEXT,
    job TEXT NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX events_by_job ON events (job, number);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
SUMMARY = ", ".join(
    [
        *JobSummary.model_fields.keys() - {"progress", "model_rounds"},
        *("number", "done", "total"),
        "CASE kind WHEN 'train' THEN json_extract(result, '$.rounds') END AS model_rounds",
    ]
)
MAX_EVENTS_PER_READ = 500
MAX_ROW_ID = 2**63 - 1


class NoSuchJob(GPUHistError):
    pass


class Conflict(GPUHistError):
    """The request does not suit the job's state, or an earlier request."""


class QueueFull(GPUHistError):
    pass


class Store:
    """Safe in any thread. Readers never wait for a writer, since the journal is write-ahead."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._write_lock = threading.Lock()
        self._thread_local = threading.local()
        self._write_failed = False
        try:
            self._writer = self._connect()
            version = self._writer.execute("PRAGMA user_version").fetchone()[0]
            if version not in (0, FORMAT):
                raise StorageError(
                    f"{path} has format {version}, but this release reads format {FORMAT}"
                )
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
                + ("" if version else SCHEMA)
            )
        except sqlite3.Error as error:
            raise StorageError(f"{path} cannot be used as a job store: {error}") from None

    def close(self) -> None:
        with self._write_lock:
            self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    def _read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        try:
            if not hasattr(self._thread_local, "reader"):
                self._thread_local.reader = self._connect()
            return self._thread_local.reader.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise StorageError(f"the job store cannot be used: {error}") from None

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._write_lock:  # held for one transaction, and SQLite waits 5 s for its own locks
            if not self._path.exists():  # SQLite would write on, to a file that nobody can open
                raise StorageError("the job store cannot be used: its file is gone")
            try:
                with self._writer:
                    yield
            except sqlite3.DatabaseError as error:
                self._write_failed = True
                raise StorageError(f"the job store cannot be used: {error}") from None
            self._write_failed = False

    def is_writable(self) -> bool:
        """Tries a write, but only after one has failed."""
        if self._write_failed:
            with contextlib.suppress(StorageError), self._transaction():
                self._writer.execute(f"PRAGMA user_version = {FORMAT}")
        return not self._write_failed

    def _set(self, job: str, **columns: Any) -> None:
        settings = ", ".join(f"{name} = :{name}" for name in columns)
        self._writer.execute(f"UPDATE jobs SET {settings} WHERE id = :id", {"id": job, **columns})

    def _add_event(self, job: str, kind: str, **data: Any) -> None:
        line = json.dumps({"time": _now(), **data}, allow_nan=False)
        self._writer.execute("INSERT INTO events VALUES (NULL, ?, ?, ?)", (job, kind, line))

    def _set_state(self, job: str, state: State, error: str | None = None, **columns: Any) -> None:
        finished_at = _now() if state in FINISHED else None
        self._set(job, state=state, error=error, finished_at=finished_at, **columns)
        self._add_event(job, "state", state=state, error=error)

    # Reading

    def get(self, job: str) -> JobDetail:
        if not (rows := self._read(f"SELECT {SUMMARY}, job, result FROM jobs WHERE id = ?", job)):
            raise NoSuchJob(f"there is no job {job[:80]!r}")
        row = rows[0]
        more = {"job": json.loads(row["job"]), "result": json.loads(row["result"] or "null")}
        return JobDetail(**_summary(row) | more)

    def page(self, limit: int, cursor: int | None = None, state: State | None = None) -> JobPage:
        """A cursor is a position in the order of submission, so new jobs do not shift the pages."""
        rows = self._read(
            f"SELECT {SUMMARY} FROM jobs WHERE number < ? {'AND state = ?' if state else ''} "
            "ORDER BY number DESC LIMIT ?",
            cursor or MAX_ROW_ID,
            *([state] if state else []),
            limit + 1,
        )
        jobs = [JobSummary(**_summary(row)) for row in rows[:limit]]
        return JobPage(jobs=jobs, next=rows[limit - 1]["number"] if len(rows) > limit else None)

    def events(self, job: str, after: int) -> list[StoredEvent]:
        query = "SELECT number, kind, data FROM events WHERE job = ? AND number > ? ORDER BY number"
        rows = self._read(f"{query} LIMIT {MAX_EVENTS_PER_READ}", job, after)
        events = [StoredEvent(*row) for row in rows]
        if events and (data := json.loads(events[-1].data)).get("state") == "succeeded":
            # Added on reading, so that jobs stored by any release end with their model's figures.
            data |= self.get(job).model_dump(include={"model_rounds", "metrics"})
            events[-1] = events[-1]._replace(data=json.dumps(data))
        return events

    def ids(self, state: State, limit: int = -1) -> list[str]:
        """Oldest first."""
        query = "SELECT id FROM jobs WHERE state = ? ORDER BY number LIMIT ?"
        return [row["id"] for row in self._read(query, state, limit)]

    def counts(self) -> dict[State, int]:
        found = self._read("SELECT state, count(*) FROM jobs GROUP BY state")
        return dict.fromkeys(STATES, 0) | {row[0]: row[1] for row in found}

    def find_by_key(self, key: str | None, fields: dict[str, Any]) -> JobDetail | None:
        """The job that an earlier request with this idempotency key made."""
        rows = self._read("SELECT id, digest FROM jobs WHERE idempotency_key = ?", key)
        if rows and rows[0]["digest"] != _digest(fields):
            raise Conflict(f"this Idempotency-Key was used for a different job, {rows[0]['id']}")
        return self.get(rows[0]["id"]) if rows else None

    # Changes that users ask for

    def add(
        self, fields: dict[str, Any], key: str | None, max_queued: int
    ) -> tuple[JobDetail, bool]:
        """The job, and whether it is new."""
        job = secrets.token_hex(8)
        with self._transaction():
            if earlier := self.find_by_key(key, fields):
                return earlier, False
            if self._read("SELECT count(*) FROM jobs WHERE state = 'queued'")[0][0] >= max_queued:
                raise QueueFull(f"the queue is full, at {max_queued:,} jobs; try again later")
            named = (fields.get("name"), fields["kind"], fields.get("rounds"))
            self._writer.execute(
                "INSERT INTO jobs (id, idempotency_key, digest, submitted_at, job, name, kind, "
                "total) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (job, key, _digest(fields), _now(), json.dumps(fields), *named),
            )
            self._set_state(job, "queued")
        return self.get(job), True

    def cancel(self, job: str) -> JobDetail:
        """A running job is only marked: it is cancelled once its process has stopped."""
        with self._transaction():
            state = self.get(job).state
            if state == "queued":
                self._set_state(job, "cancelled", cancel_requested=True)
            elif state == "running":
                self._set(job, cancel_requested=True)
            elif state != "cancelled":
                raise Conflict(f"job {job} has already {state}")
        return self.get(job)

    def check_finished(self, job: str) -> None:
        if (state := self.get(job).state) not in FINISHED:
            raise Conflict(f"job {job} is {state}; cancel it first")

    def delete(self, job: str) -> None:
        with self._transaction():
            self.check_finished(job)
            self._writer.execute("DELETE FROM jobs WHERE id = ?", (job,))

    # Changes that the dispatcher makes

    def start(self, job: str, workers: int) -> bool:
        """False if the job has left the queue meanwhile."""
        with self._transaction():
            rows = self._read("SELECT * FROM jobs WHERE id = ? AND state = 'queued'", job)
            for row in rows:
                restarts = row["restarts"] + bool(row["started_at"])
                began = row["started_at"] or _now()
                self._set_state(
                    job, "running", workers=workers, restarts=restarts, started_at=began
                )
        return bool(rows)

    def log(self, job: str, level: str, text: str) -> None:
        with self._transaction():
            self._add_event(job, "log", level=level, text=text)

    def advance(self, job: str, update: Update, restarted: bool = False) -> None:
        """The event's `history` has the scores from round `first` on, and replaces any before."""
        counts, history = {"done": update.done, "total": update.total}, update.history
        lengths = [len(scores) for metrics in history.values() for scores in metrics.values()]
        first = update.done - max(lengths) if lengths else 0
        with self._transaction():
            if restarted:
                self._writer.execute("UPDATE jobs SET restarts = restarts + 1 WHERE id = ?", (job,))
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
            )

    def finish(
        self, job: str, state: State, error: str | None, result: Result | None, metrics: Any
    ) -> None:
        with self._transaction():
            if result:
                self._set(job, result=result.model_dump_json(), metrics=json.dumps(metrics))
            self._set_state(job, state, error)

    def interrupt(self, job: str, reason: str) -> State:
        """Requeue a job at its old position, or cancel it if that was asked for."""
        with self._transaction():
            state: State = "cancelled" if self.get(job).cancel_requested else "queued"
            if state == "queued":
                self._add_event(job, "log", level="warning", text=f"{reason}; the job will resume")
            self._set_state(job, state)
        return state

    def recover(self, active: Collection[str]) -> None:
        """Interrupt the jobs that are marked as running, but are not among the `active`."""
        for job in self.ids("running"):
            if job not in active:
                self.interrupt(job, "the service was interrupted")


def _summary(row: sqlite3.Row) -> dict[str, Any]:
    progress = {"done": row["done"], "total": row["total"]}
    return dict(row) | {"progress": progress, "metrics": json.loads(row["metrics"])}


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
