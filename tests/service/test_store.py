import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gpuhist_dist.errors import StorageError
from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.service.admission import read_fields
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import FORMAT, Store

FIELDS = {"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        return connection.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()


def test_a_store_of_format_1_is_read_and_goes_on(tmp_path):
    tables = run_sql(tmp_path / "old", (Path(__file__).parent / "store-format-1.sql").read_text())
    with closing(Store(tmp_path / "old")) as store:
        waiting, running, done = store.page(10).jobs
        assert (done.name, done.state) == ("done", "succeeded")
        assert done.metrics == {"train": {"rmse": 0.5}}
        assert [job.model_rounds for job in (waiting, running, done)] == [None, None, 2]
        assert json.loads(store.events(done.id, 0)[-1].data)["model_rounds"] == 2
        assert store.get(done.id).result.importances[0].feature == "a"
        again = read_fields(b"{name: done, data: rows.csv, label: y, rounds: 2}")
        assert store.add(again, "key", 10) == (store.get(done.id), False)
        assert parse_job(store.get(waiting.id).job).rounds == 2
        assert [event.kind for event in store.events(done.id, 0)][2] == "progress"
        store.recover(())
        assert store.ids("queued") == [running.id, waiting.id]
    with closing(Store(tmp_path / "new")):
        assert (run_sql(tmp_path / "new", "") == tables) == (FORMAT == 1), "raise FORMAT"


def test_a_later_format_or_another_file_is_refused_and_left_alone(tmp_path):
    run_sql(tmp_path / "later", "PRAGMA user_version = 99")
    (tmp_path / "other").write_text("not a database, but somebody's notes")
    for name, words in (("later", "has format 99, but this"), ("other", "cannot be used")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StorageError, match=words):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_a_request_to_cancel_outlives_the_service(tmp_path):
    with closing(Store(tmp_path / "jobs")) as store:
        job, _ = store.add(FIELDS, None, 10)
        assert store.start(job.id, 1)
        assert store.cancel(job.id).state == "running"
    with closing(Store(tmp_path / "jobs")) as store:
        store.recover(())
        assert store.get(job.id).state == "cancelled"
        assert not store.start(job.id, 1)
        store.delete(job.id)
        assert store.events(job.id, 0) == []


def test_the_token_lasts_and_must_stay_private(tmp_path):
    folder = StateFolder(tmp_path)
    assert folder.token() == folder.token()
    folder.token_file.chmod(0o644)
    with pytest.raises(StorageError, match="chmod 600"):
        folder.token()
