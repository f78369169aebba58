"""The store's tables. A new store goes through the same migrations as an old one.

Each migration is one transaction, so after a kill the store has the old format or the new, whole.
"""

import json
import sqlite3

from gpuhist_dist.service.records import ADMIN
from gpuhist_dist.service.search_keys import folded, score_key

TO_FORMAT_1 = """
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
    metrics TEXT NOT NULL DEFAULT '{}',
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
"""

_KEPT = """number, id, idempotency_key, digest, name, kind, state, cancel_requested, submitted_at,
    started_at, finished_at, done, total, metrics, workers, restarts, error, result, job"""

# The table is made anew, since SQLite cannot drop the constraint that keys are unique.
TO_FORMAT_2 = f"""
CREATE TABLE new_jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    idempotency_key TEXT,
    digest TEXT NOT NULL,
    name TEXT,
    kind TEXT NOT NULL,
    priority INTEGER NOT NULL DEFAULT 0,
    needs TEXT,  -- the job whose model it uses
    out TEXT,  -- as an absolute path or URL
    state TEXT NOT NULL DEFAULT 'queued',
    requeued TEXT,  -- 'interrupted' or 'suspended', while it waits to resume
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    submitted_at TEXT NOT NULL,
    started_at TEXT,
    finished_at TEXT,
    done INTEGER NOT NULL DEFAULT 0,
    total INTEGER,
    workers INTEGER,
    restarts INTEGER NOT NULL DEFAULT 0,
    suspensions INTEGER NOT NULL DEFAULT 0,
    retries INTEGER NOT NULL DEFAULT 0,
    folded_name TEXT NOT NULL,  -- this and the next two are made by search_keys.py
    score_group TEXT,
    score_order REAL,
    metrics TEXT NOT NULL DEFAULT '{{}}',
    error TEXT,
    warnings TEXT NOT NULL DEFAULT '[]',
    result TEXT,
    job TEXT NOT NULL,
    UNIQUE (owner, idempotency_key)
);
INSERT INTO new_jobs ({_KEPT}, owner, needs, out, requeued, folded_name, score_group, score_order)
SELECT {_KEPT},
    '{ADMIN}',
    CASE WHEN json_extract(job, '$.model') GLOB 'job://*'
        THEN substr(json_extract(job, '$.model'), 7) END,
    coalesce(json_extract(result, '$.out'), json_extract(job, '$.out')),
    CASE WHEN state = 'queued' AND started_at IS NOT NULL THEN 'interrupted' END,
    folded(coalesce(name, ''), id),
    score_key(0, state, result IS NOT NULL, metrics),
    score_key(1, state, result IS NOT NULL, metrics)
FROM jobs;
DELETE FROM sqlite_sequence WHERE name = 'new_jobs';
UPDATE sqlite_sequence SET name = 'new_jobs' WHERE name = 'jobs';
DROP TABLE jobs;
ALTER TABLE new_jobs RENAME TO jobs;
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_by_needs ON jobs (needs) WHERE needs IS NOT NULL;
CREATE INDEX jobs_by_out ON jobs (out, number) WHERE out IS NOT NULL;
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at IS NOT NULL;
-- A search scans one of these two, and reads only the rows that it returns.
CREATE INDEX jobs_by_age ON jobs (number, owner, state, folded_name, score_group);
CREATE INDEX jobs_by_score ON jobs (
    score_group DESC, score_order, number DESC, owner, state, folded_name
);
"""

MIGRATIONS = (TO_FORMAT_1, TO_FORMAT_2)
FORMAT = len(MIGRATIONS)


def migrate(connection: sqlite3.Connection, version: int) -> None:
    # With foreign keys on, dropping the old table would delete every event.
    connection.execute("PRAGMA foreign_keys = OFF")
    connection.create_function("folded", 2, lambda name, job: folded(name.strip() or job))
    connection.create_function(
        "score_key",
        4,
        lambda part, state, result, metrics: score_key(state, result, json.loads(metrics))[part],
    )
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
