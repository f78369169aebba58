import subprocess
import sys
import tempfile
import uuid

import numpy as np
import pytest

import gpuhist_dist as gh
from gpuhist_dist import storage
from gpuhist_dist.jobs.output import Destination
from tests.disks import fill, on_small_disk


@pytest.fixture(params=["path", "file URL", "memory"])
def folder(request, tmp_path):
    remote = f"memory://{uuid.uuid4().hex}"
    return {"path": str(tmp_path), "file URL": f"file://{tmp_path}", "memory": remote}[
        request.param
    ]


def contents(folder):
    system, path = storage.locate(folder)
    return {name.rpartition("/")[2]: system.cat_file(name) for name in system.find(path)}


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    storage.write_atomically(f"{folder}/a", b"old")
    storage.check_writable(f"{folder}/a")
    storage.check_writable(f"{folder}/b")
    with pytest.raises(KeyboardInterrupt), storage.atomic_writer(f"{folder}/a") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents(folder) == {"a": b"old"}
    storage.write_atomically(f"{folder}/a", b"new")
    assert contents(folder) == {"a": b"new"}
    for location, message in (folder, "not a regular file"), ("nowhere://a", "Protocol not known"):
        with pytest.raises(gh.StorageError, match=message):
            storage.check_writable(location)


def test_permissions_links_and_stale_drafts(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    storage.write_atomically(target, b"private", mode=0o600)
    link.symlink_to(target)
    storage.write_atomically(link, b"through")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    (tmp_path / "draft").symlink_to(target)
    with storage.atomic_writer(link, follow_links=False, draft_name="draft") as file:
        file.write(b"instead")
    assert contents(tmp_path) == {"target": b"through", "link": b"instead"}


def test_a_name_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    storage.write_atomically("~$draft", b"kept")
    assert contents(tmp_path) == {"~$draft": b"kept"}


def test_models_and_matrices_are_saved_and_loaded_anywhere(folder):
    matrix = gh.DMatrix(np.eye(3), [1, 2, 3])
    booster = gh.train({}, matrix, 1)
    booster.save_model(f"{folder}/model.json")
    matrix.save_binary(f"{folder}/rows")
    assert gh.Booster(model_file=f"{folder}/model.json").save_raw() == booster.save_raw()
    assert gh.DMatrix(f"{folder}/rows").get_label().tolist() == [1, 2, 3]
    with pytest.raises(gh.ModelError, match=r"cannot load .*absent\.json"):
        gh.Booster(model_file=f"{folder}/absent.json")


def test_a_local_save_does_not_import_fsspec(tmp_path):
    script = (
        "import sys, gpuhist_dist as gh\n"
        "gh.Booster(model_file=sys.argv[1]).save_model(sys.argv[1])\n"
        "assert 'fsspec' not in sys.modules"
    )
    gh.train({}, gh.DMatrix(np.eye(3), [1, 2, 3]), 1).save_model(tmp_path / "model.json")
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.json"], check=True)


def test_a_finished_model_that_finds_the_disk_full_is_saved_elsewhere(tmp_path, monkeypatch):
    def work():
        out.write_bytes(b"the old model")
        destination = Destination(str(out))
        fill(out.parent)
        with pytest.raises(gh.StorageError, match=r"No space left.*the model is in .*model.json"):
            destination.write_model(b"the new model")
        assert out.read_bytes() == b"the old model"

    out = tmp_path / "disk" / "m.json"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    on_small_disk(out.parent, "64k", work)
    assert [path.read_bytes() for path in tmp_path.glob("*/model.json")] == [b"the new model"]
