PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'684628b46c08ec8c','state','{"time": "2026-12-25T13:47:20.781+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(2,'684628b46c08ec8c','state','{"time": "2026-12-25T13:47:20.787+00:00", "state": "running", "error": null}');
INSERT INTO "events" VALUES(3,'684628b46c08ec8c','progress','{"time": "2026-12-25T13:47:20.793+00:00", "done": 2, "total": 2, "first": 0, "history": {"train": {"rmse": [1.0, 0.5]}}}');
INSERT INTO "events" VALUES(4,'684628b46c08ec8c','state','{"time": "2026-12-25T13:47:20.794+00:00", "state": "succeeded", "error": null}');
INSERT INTO "events" VALUES(5,'3ff74d4750efb368','state','{"time": "2026-12-25T13:47:20.801+00:00", "state": "queued", "error": null}');
INSERT INTO "events" VALUES(6,'3ff74d4750efb368','state','{"time": "2026-12-25T13:47:20.808+00:00", "state": "running", "error": null}');
INSERT INTO "events" VALUES(7,'3ff74d4750efb368','log','{"time": "2026-12-25T13:47:20.814+00:00", "level": "info", "text": "Read 9 rows with 1 features"}');
INSERT INTO "events" VALUES(8,'e38759ee88ea8cb1','state','{"time": "2026-12-25T13:47:20.816+00:00", "state": "queued", "error": null}');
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
INSERT INTO "jobs" VALUES(1,'684628b46c08ec8c','key','19439a3793bb450950d015039c27a0803a4f4425941299e127958fdc7b052478','done','train','succeeded',0,'2026-12-25T13:47:20.781+00:00','2026-12-25T13:47:20.787+00:00','2026-12-25T13:47:20.794+00:00',2,2,'{"train": {"rmse": 0.5}}',2,0,NULL,'{"file":"model.json","out":null,"rows":9,"rounds":2,"objective":"reg:squarederror","importances":[{"feature":"a","share":1.0}]}','{"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2, "name": "done"}');
INSERT INTO "jobs" VALUES(2,'3ff74d4750efb368',NULL,'ed44942ceba79896c1662057ff05993b1ebd8981b9e926282620719cda843fd2',NULL,'train','running',0,'2026-12-25T13:47:20.801+00:00','2026-12-25T13:47:20.807+00:00',NULL,0,2,'{}',1,0,NULL,NULL,'{"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2}');
INSERT INTO "jobs" VALUES(3,'e38759ee88ea8cb1',NULL,'ed44942ceba79896c1662057ff05993b1ebd8981b9e926282620719cda843fd2',NULL,'train','queued',0,'2026-12-25T13:47:20.816+00:00',NULL,NULL,0,2,'{}',NULL,0,NULL,NULL,'{"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2}');
CREATE INDEX jobs_by_state ON jobs (state, number);
CREATE INDEX events_by_job ON events (job, number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('events',8);
COMMIT;
