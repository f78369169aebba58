PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'f7d9bb01aa239d2b','state','{"time": "2026-12-30T23:43:56.791+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(2,'f7d9bb01aa239d2b','log','{"time": "2026-12-30T23:43:56.798+00:00", "level": "info", "text": "ana asked to cancel the job"}');
INSERT INTO "events" VALUES(3,'f7d9bb01aa239d2b','state','{"time": "2026-12-30T23:43:56.799+00:00", "state": "cancelled", "error": null}');
INSERT INTO "events" VALUES(4,'f7d9bb01aa239d2b','log','{"time": "2026-12-30T23:43:56.804+00:00", "level": "info", "text": "ana retried the job"}');
INSERT INTO "events" VALUES(5,'f7d9bb01aa239d2b','state','{"time": "2026-12-30T23:43:56.805+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(6,'f7d9bb01aa239d2b','state','{"time": "2026-12-30T23:43:56.810+00:00", "state": "running", "error": null}');
INSERT INTO "events" VALUES(7,'f7d9bb01aa239d2b','progress','{"time": "2026-12-30T23:43:56.812+00:00", "done": 2, "total": 2, "first": 0, "history": {"valid": {"rmse": [1.0, 0.5]}}, "best_round": null}');
INSERT INTO "events" VALUES(8,'f7d9bb01aa239d2b','state','{"time": "2026-12-30T23:43:56.819+00:00", "state": "succeeded", "error": null}');
INSERT INTO "events" VALUES(9,'d557cc05d14ea704','state','{"time": "2026-12-30T23:43:56.823+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(10,'d557cc05d14ea704','log','{"time": "2026-12-30T23:43:56.823+00:00", "level": "warning", "text": "out: ''/data/m.json'' was written by job f7d9bb01aa239d2b of ana, and will be replaced"}');
INSERT INTO "events" VALUES(11,'d557cc05d14ea704','state','{"time": "2026-12-30T23:43:56.827+00:00", "state": "running", "error": null}');
INSERT INTO "events" VALUES(12,'d557cc05d14ea704','log','{"time": "2026-12-30T23:43:56.830+00:00", "level": "info", "text": "suspended; the job will resume"}');
INSERT INTO "events" VALUES(13,'d557cc05d14ea704','state','{"time": "2026-12-30T23:43:56.831+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(14,'38b54a59676a4c57','state','{"time": "2026-12-30T23:43:56.837+00:00", "state": "queued", "error": null}');
CREATE TABLE "jobs" (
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
    metrics TEXT NOT NULL DEFAULT '{}',
    error TEXT,
    warnings TEXT NOT NULL DEFAULT '[]',
    result TEXT,
    job TEXT NOT NULL,
    UNIQUE (owner, idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'f7d9bb01aa239d2b','ana','key','f8146fc4f9242744a5df1653445056f1a186efde6b031f7527e8f8ed614019b7','Prévision','train',0,NULL,'/data/m.json','succeeded',NULL,0,'2026-12-30T23:43:56.791+00:00','2026-12-30T23:43:56.810+00:00','2026-12-30T23:43:56.819+00:00',2,2,2,0,0,1,'prévision','valid rmse',0.5,'{"valid": {"rmse": 0.5}}',NULL,'[]','{"file":"model.json","out":"/data/m.json","rows":9,"rounds":2,"base_rounds":0,"objective":"reg:squarederror","importances":[{"feature":"a","share":1.0}]}','{"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2, "out": "m.json", "name": "Pr\u00e9vision"}');
INSERT INTO "jobs" VALUES(2,'d557cc05d14ea704','ana',NULL,'6a447c0e5c867b05e69e854670aeaa14d18d2282d42ab689e776590db0776825',NULL,'train',-1,NULL,'/data/m.json','queued','suspended',0,'2026-12-30T23:43:56.823+00:00','2026-12-30T23:43:56.827+00:00',NULL,0,2,1,0,1,0,'d557cc05d14ea704',NULL,NULL,'{}',NULL,'["out: ''/data/m.json'' was written by job f7d9bb01aa239d2b of ana, and will be replaced"]',NULL,'{"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2, "out": "m.json", "priority": -1}');
INSERT INTO "jobs" VALUES(3,'38b54a59676a4c57','ben','key','2120b99c88ce51f33acae467c9d79b0d4dac5f33ec966cd10ba1081d909f1057',NULL,'predict',0,'d557cc05d14ea704',NULL,'queued',NULL,0,'2026-12-30T23:43:56.837+00:00',NULL,NULL,0,NULL,NULL,0,0,0,'38b54a59676a4c57',NULL,NULL,'{}',NULL,'[]',NULL,'{"kind": "predict", "data": "rows.csv", "model": "job://d557cc05d14ea704"}');
CREATE INDEX events_by_job ON events (job, number);
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX jobs_by_needs ON jobs (needs) WHERE needs IS NOT NULL;
CREATE INDEX jobs_by_out ON jobs (out, number) WHERE out IS NOT NULL;
CREATE INDEX jobs_by_end ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_age ON jobs (number, owner, state, folded_name, score_group);
CREATE INDEX jobs_by_score ON jobs (
    score_group DESC, score_order, number DESC, owner, state, folded_name
);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('events',14);
COMMIT;
