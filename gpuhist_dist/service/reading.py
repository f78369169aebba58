"""The store's queries. `store.py` adds the changes."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Any, Literal

from gpuhist_dist.service.database import MAX_ROW_ID, Database
from gpuhist_dist.service.errors import NoSuchJob
from gpuhist_dist.service.queue_order import QueuedJob
from gpuhist_dist.service.records import STATES, JobDetail, JobPage, JobSummary, State, StoredEvent
from gpuhist_dist.service.search_keys import folded, main_score, score_groups

SUMMARY = ", ".join(
    [
        *JobSummary.model_fields.keys()
        - {"progress", "model_rounds", "base_rounds", "score", "waiting"},
        *("number", "done", "total", "result IS NOT NULL AS has_result"),
        "CASE WHEN kind != 'predict' THEN json_extract(result, '$.rounds') END AS model_rounds",
        "coalesce(json_extract(result, '$.base_rounds'), 0) AS base_rounds",
    ]
)
UNFINISHED = "('queued', 'running')"
MAX_EVENTS_PER_READ = 500
JOBS_THAT_DECIDE_TURNS = 2000


@dataclass(frozen=True)
class JobFilter:
    state: State | None = None
    owner: str | None = None
    name: str | None = None  # a part of it, or a whole id
    metric: str | None = None
    sort: Literal["newest", "score"] = "newest"


class StoreReader:
    def __init__(self, database: Database) -> None:
        self._database, self._read = database, database.read

    def get(self, job: str) -> JobDetail:
        query = f"SELECT {SUMMARY}, job, result, warnings FROM jobs WHERE id = ?"
        if not (rows := self._read(query, job)):
            raise NoSuchJob(f"there is no job {job[:80]!r}")
        more = {name: json.loads(rows[0][name] or "null") for name in ("job", "result", "warnings")}
        return JobDetail(**_summary(rows[0]) | more)

    def summaries(self, jobs: list[str]) -> list[JobSummary]:
        query = f"SELECT {SUMMARY} FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
        return [JobSummary(**_summary(row)) for row in self._read(query, json.dumps(jobs))]

    def page(
        self, limit: int, cursor: int | None = None, wanted: JobFilter | None = None
    ) -> JobPage:
        """By age, a cursor is a position in the order of submission, so new jobs do not shift the
        pages. By score it is the number of jobs to skip."""
        wanted = wanted or JobFilter()
        conditions: dict[str, tuple[Any, ...]] = {}
        if wanted.state:
            conditions["state = ?"] = (wanted.state,)
        if wanted.owner:
            conditions["owner = ?"] = (wanted.owner,)
        if wanted.metric:
            conditions["score_group IN (?, ?)"] = score_groups(wanted.metric)
        if wanted.name:
            named = "(instr(folded_name, ?) OR number = (SELECT number FROM jobs WHERE id = ?))"
            conditions[named] = (folded(wanted.name), wanted.name)
        if by_score := wanted.sort == "score":
            index, order = "jobs_by_score", "score_group DESC, score_order, number DESC"
        else:
            few = wanted.state in ("queued", "running") or list(conditions) == ["state = ?"]
            index, order = "jobs_by_state" if few else "jobs_by_age", "number DESC"
            conditions["number < ?"] = (cursor or MAX_ROW_ID,)
        skipped = (cursor or 0) if by_score else 0
        rows = self._read(
            f"SELECT {SUMMARY} FROM jobs WHERE number IN ("
            f"SELECT number FROM jobs INDEXED BY {index} WHERE {' AND '.join(conditions) or 1} "
            f"ORDER BY {order} LIMIT ? OFFSET ?) ORDER BY {order}",
            *(value for values in conditions.values() for value in values),
            limit + 1,
            skipped,
        )
        following = None
        if len(rows) > limit:
            following = skipped + limit if by_score else rows[limit - 1]["number"]
        return JobPage(jobs=[JobSummary(**_summary(row)) for row in rows[:limit]], next=following)

    def events(self, job: str, after: int) -> list[StoredEvent]:
        events = self._events("job = ? AND number > ?", job, after)
        if events and (data := json.loads(events[-1].data)).get("state") == "succeeded":
            # Added on reading, so that jobs stored by any release end with their model's figures.
            data |= self.get(job).model_dump(include={"model_rounds", "metrics"})
            events[-1] = events[-1]._replace(data=json.dumps(data))
        return events

    def events_of_all_jobs(self, after: int) -> list[StoredEvent]:
        return self._events("number > ?", after)

    def _events(self, condition: str, *values: Any) -> list[StoredEvent]:
        query = f"SELECT number, job, kind, data FROM events WHERE {condition} ORDER BY number"
        rows = self._read(f"{query} LIMIT {MAX_EVENTS_PER_READ}", *values)
        return [StoredEvent(*row) for row in rows]

    def last_event(self) -> int:
        return self._read("SELECT max(number) FROM events")[0][0] or 0

    def ids(self, state: State) -> list[str]:
        """Oldest first."""
        query = "SELECT id FROM jobs WHERE state = ? ORDER BY number"
        return [row["id"] for row in self._read(query, state)]

    def counts(self) -> dict[State, int]:
        found = self._read("SELECT state, count(*) FROM jobs GROUP BY state")
        return dict.fromkeys(STATES, 0) | {row[0]: row[1] for row in found}

    def _read_queue(self) -> tuple[QueuedJob, ...]:
        rows = self._read(
            "SELECT id, owner, priority, requeued, "
            # A prediction has no checkpoint, and a time budget would start again.
            "kind != 'predict' AND json_extract(job, '$.time_budget') IS NULL AS suspendable, "
            "json_extract(job, '$.workers') AS workers, "
            f"(SELECT id FROM jobs WHERE id = waiting.needs AND state IN {UNFINISHED}) AS needs "
            "FROM jobs AS waiting WHERE state = 'queued' ORDER BY number"
        )
        return tuple(
            QueuedJob(
                row["id"],
                row["workers"] if isinstance(row["workers"], int) else None,
                row["owner"],
                row["priority"],
                suspendable=bool(row["suspendable"]),
                requeued=row["requeued"],
                waits_for=row["needs"],
            )
            for row in rows
        )

    def users_by_last_start(self) -> tuple[str, ...]:
        rows = self._read(
            "SELECT owner FROM (SELECT owner, started_at FROM jobs ORDER BY number DESC LIMIT ?) "
            "WHERE started_at IS NOT NULL GROUP BY owner ORDER BY max(started_at)",
            JOBS_THAT_DECIDE_TURNS,
        )
        return tuple(row["owner"] for row in rows)

    def finished_before(self, time: str, limit: int) -> list[str]:
        """Leaves out those whose model an unfinished job needs."""
        rows = self._read(
            "SELECT id FROM jobs WHERE finished_at < ? AND id NOT IN (SELECT needs FROM jobs "
            f"INDEXED BY jobs_by_state WHERE state IN {UNFINISHED} AND needs IS NOT NULL) "
            "ORDER BY finished_at LIMIT ?",
            time,
            limit,
        )
        return [row["id"] for row in rows]


def _summary(row: sqlite3.Row) -> dict[str, Any]:
    metrics = json.loads(row["metrics"])
    return dict(row) | {
        "progress": {"done": row["done"], "total": row["total"]},
        "metrics": metrics,
        "score": main_score(row["state"], row["has_result"], metrics),
    }
