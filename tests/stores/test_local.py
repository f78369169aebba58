import dataclasses
import os
import time
from pathlib import Path

import pytest

import gpuhist_dist as gh
from gpuhist_dist.data.files.listing import list_files
from tests.stores.rows import listed


def write(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text("rows")


def test_a_linked_partition_is_read_and_no_folder_twice(tmp_path):
    write("store/0.csv", "t/month=2/0.csv", "t/_kept/0.csv", "t/lost+found/0.csv")
    links = {"month=1": "../store", "month=3": "_kept", "latest": "month=2", "up": ".."}
    for name, target in (links | {"month=2/loop": ".", ".broken": "absent"}).items():
        Path("t", name).symlink_to(target)
    expected = [f"{tmp_path}/t/month={n}/0.csv" for n in (1, 2, 3)]
    for way in "t", "t/month=*", "t/month=*/*.csv", "t/**/*.csv", "t/**":
        files = list_files(way)
        assert [file.path for file in files] == expected
        assert [file.keys for file in files] == [(("month", n),) for n in "123"]
    Path("t/month=4").symlink_to("absent")
    with pytest.raises(gh.DataError, match="t/month=4: No such file"):
        listed("t")
    Path("t/month=4").rename("store/private")
    with pytest.raises(gh.DataError, match="cannot read t: No such file"):
        listed("t")


def test_the_folders_above_a_location_give_outer_keys():
    write("run=old/t/year=1/month=2/0.csv")
    year, month, run = ("year", "1"), ("month", "2"), ("run", "old")
    for way, keys, outer in (
        ("", (year, month), {run}),
        ("/year=1", (month,), {run, year}),
        ("/year=1/m*", (month,), {run, year}),
        ("/year=1/month=2/0.csv", (), {run, year, month}),
    ):
        [file] = list_files(f"run=old/t{way}")
        assert (file.keys, set(file.outer_keys)) == (keys, outer)


@pytest.mark.parametrize("content", ["ROWS", "more rows"])
def test_a_file_that_changes_while_it_is_read(content):
    write("a.csv")
    os.utime("a.csv", (0, 0))
    [file] = list_files("a.csv")
    with pytest.raises(gh.DataError, match=r"a\.csv: it changed"), file.open_stored():
        Path("a.csv").write_text(content)
    with pytest.raises(gh.DataError, match=r"a\.csv: it changed"), file.open_stored():
        pytest.fail("it was opened")


def test_another_hosts_copy_may_have_another_time():
    write("a.csv")
    [file] = list_files("a.csv")
    with dataclasses.replace(file, version=1, listed_at=time.time() + 60).open_stored() as stream:
        assert stream.read() == b"rows"
