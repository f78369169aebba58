import os

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.service.data_roots import DataRoots


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("roots").resolve()
    for name in ("data/inner", "data/state", "data-2", "other"):
        (base / name).mkdir(parents=True)
    (base / "alias").symlink_to("data")
    (base / "data" / "out").symlink_to(base / "other")
    (base / "data" / "in").symlink_to("inner")
    (base / "data" / "dangling").symlink_to(base / "other" / "new")
    return base


@pytest.fixture(scope="module")
def roots(base):
    return DataRoots.from_options(
        [str(base / "alias"), "memory://bucket/team/"], base / "data" / "state"
    )


@pytest.mark.parametrize(
    ("location", "used"),
    [
        ("a.csv", "{}/data/a.csv"),
        ("~/a.csv", "{}/data/~/a.csv"),
        ("in/../*.csv", "{}/data/*.csv"),
        ("out/../a.csv", "{}/data/a.csv"),
        ("file://{}/alias/in/a.csv", "{}/alias/in/a.csv"),
        ("memory://bucket/team/x/../part-*", "memory://bucket/team/part-*"),
    ],
)
def test_inside(roots, base, location, used):
    assert roots.confine(location.format(base), "data") == used.format(base)


@pytest.mark.parametrize(
    "location",
    [
        "..",
        "../data-2/a.csv",
        "../data*/a.csv",
        "*/../../other",
        "out/a.csv",
        "dangling",
        "state/token",
        "file://{}/other",
        "a.zip::{}/other",
        "zip://a.csv::memory://bucket/team/a.zip",
        "{}/data/memory://a",
        "memory://bucket/team-2/a",
        "memory://bucket/team*",
        "memory://bucket/team/../a",
        "memory://bucket/team/%2E%2E/a",
        "memory://other/team/a",
    ],
)
def test_outside(roots, base, location):
    with pytest.raises(ParameterError, match=r"^out: .* is outside the data roots"):
        roots.confine(location.format(base), "out")


@given(st.lists(st.sampled_from(["..", ".", "", "in", "out", "state", "data", "~", "file:", "::"])))
def test_what_is_allowed_is_where_fsspec_would_go(roots, base, parts):
    try:
        location = roots.confine("/".join(parts), "data")
    except ParameterError:
        return
    real = os.path.realpath(fsspec.url_to_fs(location)[1]) + "/"
    assert real.startswith(f"{base}/data/") and not real.startswith(f"{base}/data/state/")


def test_a_folder_that_holds_the_state_is_not_read(roots, base):
    roots.check_files(f"{base}/data", [f"{base}/data/in/a.csv"])
    with pytest.raises(ParameterError, match="state' leads outside"):
        roots.check_files(f"{base}/data", [f"{base}/data/state/token"])
