import itertools
import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gpuhist_dist.errors import StorageError
from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.service import database
from gpuhist_dist.service.admission import read_fields
from gpuhist_dist.service.reading import JobFilter
from gpuhist_dist.service.schema import FORMAT
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Store, Submission

FIELDS = {"kind": "train", "data": "rows.csv", "label": "y", "rounds": 2}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        return connection.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()


def fixture(path, version):
    return run_sql(path, (Path(__file__).parent / f"store-format-{version}.sql").read_text())


def contents(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        tables = ("jobs", "events", "sqlite_sequence", "pragma_user_version")
        rows = {name: connection.execute(f"SELECT * FROM {name} ORDER BY 1") for name in tables}
        return {name: list(map(dict, found)) for name, found in rows.items()}


def test_a_store_of_format_1_is_read_and_goes_on(tmp_path):
    fixture(tmp_path / "old", 1)
    with closing(Store(tmp_path / "old")) as store:
        waiting, running, done = jobs = store.page(10).jobs
        assert {job.owner for job in jobs} == {"admin"}
        assert (done.name, done.state) == ("done", "succeeded")
        assert done.metrics == {"train": {"rmse": 0.5}}
        assert [job.model_rounds for job in (waiting, running, done)] == [None, None, 2]
        assert json.loads(store.events(done.id, 0)[-1].data)["model_rounds"] == 2
        assert store.get(done.id).result.importances[0].feature == "a"
        again = read_fields(b"{name: done, data: rows.csv, label: y, rounds: 2}")
        assert store.add(Submission(again, key="key"), 10) == (store.get(done.id), False)
        assert parse_job(store.get(waiting.id).job).rounds == 2
        assert [event.kind for event in store.events(done.id, 0)][2] == "progress"
        assert store.page(10, None, JobFilter(name="DON", metric="rmse")).jobs == [done]
        store.recover(())
        assert store.ids("queued") == [running.id, waiting.id]
        store.delete(done.id)
        assert store.events(done.id, 0) == []


def test_a_migration_keeps_every_value_and_reuses_no_number(tmp_path):
    fixture(path := tmp_path / "old", 1)
    run_sql(path, "UPDATE sqlite_sequence SET seq = 50")  # as when the latest jobs were deleted
    before = contents(path)
    Store(path).close()
    after = contents(path)
    for table in ("jobs", "events", "sqlite_sequence"):
        assert [{name: row[name] for name in before[table][0]} for row in after[table]] == before[
            table
        ]


def test_format_1s_jobs_that_use_a_model_are_known_to_need_it(tmp_path):
    fixture(path := tmp_path / "old", 1)
    done, kept, stranded = (job["id"] for job in contents(path)["jobs"])
    for job, source in ((kept, done), (stranded, "deleted")):
        fields = json.dumps({"kind": "predict", "data": "rows.csv", "model": f"job://{source}"})
        run_sql(path, f"UPDATE jobs SET kind = 'predict', job = '{fields}' WHERE id = '{job}'")
    with closing(Store(path)) as store:
        store.recover(())
        assert (store.get(kept).state, store.get(kept).needs) == ("queued", done)
        assert store.get(stranded).error.endswith("there is no job 'deleted'")


def open_and_die(path, steps):
    """SIGKILL after so many of SQLite's instructions. True if the store opened before that."""
    if not (child := os.fork()):
        left, connect = iter(range(steps, -1, -1)), database.Database._connect

        def counting(self):
            connection = connect(self)
            connection.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
            connection.set_progress_handler(
                lambda: not next(left) and os.kill(os.getpid(), signal.SIGKILL), 1
            )
            return connection

        try:
            database.Database._connect = counting
            Store(path)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_point_of_the_migration_loses_nothing(tmp_path):
    fixture(tmp_path / "undisturbed", 1)
    old = contents(tmp_path / "undisturbed")
    Store(tmp_path / "undisturbed").close()
    new = contents(tmp_path / "undisturbed")
    for steps in itertools.count(0, 97):
        fixture(path := tmp_path / str(steps), 1)
        opened = open_and_die(path, steps)
        assert contents(path) in (old, new)
        Store(path).close()
        assert contents(path) == new
        if opened:
            break
    assert steps > 1000


def test_a_store_of_format_2_is_read_and_goes_on(tmp_path):
    tables = fixture(tmp_path / "old", 2)
    with closing(Store(tmp_path / "old")) as store:
        scoring, suspended, done = store.page(10).jobs
        assert [job.owner for job in (scoring, suspended, done)] == ["ben", "ana", "ana"]
        assert (done.score.value, done.model_rounds, done.retries) == (0.5, 2, 1)
        assert (suspended.priority, suspended.suspensions) == (-1, 1)
        assert "will be replaced" in store.get(suspended.id).warnings[0]
        queue = [(job.requeued, job.waits_for) for job in store.queued()]
        assert queue == [("suspended", None), (None, suspended.id)]
        assert store.start(suspended.id, 1) and store.get(suspended.id).restarts == 0
    Store(tmp_path / "new").close()
    assert (run_sql(tmp_path / "new", "") == tables) == (FORMAT == 2), "add a migration"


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
        job, _ = store.add(Submission(FIELDS), 10)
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
