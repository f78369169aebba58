"""Pages of bins in memory, on the host and on disk, through the public matrices."""

import contextlib
import gc
import resource
import tempfile
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse

import gpuhist_dist as gh
from gpuhist_dist.data.binning import binned
from gpuhist_dist.errors import DataError, DeviceError, StorageError
from tests.conftest import make_backend
from tests.tree.growing import as_sparse, make_data
from tests.tree.models import figures_of, fit, raw

DATA = make_data(rows=3000, columns=7, missing=0.1, categories=(9,))
VALID = make_data(seed=1, rows=700, columns=7, missing=0.2, categories=(12,))
WEIGHT = np.float32(np.arange(3000) % 4)
TYPES = ["q"] * 6 + ["c"]

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="finds nameless files in /proc")


def csr(x):
    cells = as_sparse(x)
    return scipy.sparse.csr_matrix((cells.values, cells.features, cells.row_start), x.shape)


class Batches(gh.DataIter):
    def __init__(self, data, form=np.copy, **options):
        super().__init__(**options)
        self.data, self.form, self.given, self.passes = data, form, [], 0

    def reset(self):
        self.starts = iter(range(0, len(self.data.y), 650))
        self.passes += 1

    def next(self, input_data):
        if (start := next(self.starts, None)) is None:
            return False
        rows = slice(start, start + 650)
        x, y = self.form(self.data.x[rows]), self.data.y[rows]
        self.given.append(weakref.ref(x))
        input_data(data=x, label=y, weight=WEIGHT[rows][: len(y)], feature_types=TYPES)
        return True


def matrix(data=DATA, kind=gh.DMatrix, **options):
    return kind(data.x, data.y, weight=WEIGHT[: len(data.y)], feature_types=TYPES, **options)


def files_in(folder):
    """Those with a name, and those that are only held open."""
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(descriptor.readlink())
    return [*folder.iterdir(), *(link for link in links if folder in link.parents)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The temporary folder. Files must go at once, not when the garbage collector next runs."""
    fit({}, matrix(), 1)  # compilers have temporary files too
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.disable()
    yield tmp_path
    gc.enable()


@contextlib.contextmanager
def full_disk(n_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("form", [np.copy, csr])
@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize(
    "more",
    [
        {"subsample": 0.4, "colsample_bytree": 0.6},
        {"subsample": 0.3, "sampling_method": "gradient_based", "page_rows": 400},
    ],
)
def test_batches_give_the_model_and_scores_of_one_matrix(device, form, on_host, more):
    params, expected, scores = {"device": device} | more, {}, {}
    whole = fit(params, matrix(), 3, evals=[(matrix(VALID), "valid")], evals_result=expected)
    train = gh.ExtMemQuantileDMatrix(Batches(DATA, form, on_host=on_host))
    valid = gh.ExtMemQuantileDMatrix(Batches(VALID, form, on_host=on_host), ref=train)
    paged = fit(params, train, 3, evals=[(valid, "valid")], evals_result=scores)
    assert raw(paged) == raw(whole) and scores == expected
    np.testing.assert_array_equal(paged.predict(valid), whole.predict(matrix(VALID)))


@pytest.mark.parametrize("more", [{}, {"page_rows": 400}])
def test_an_external_matrix_stays_external_in_training(device, more, capsys):
    train = gh.ExtMemQuantileDMatrix(Batches(DATA, on_host=False))
    assert figures_of({"device": device} | more, train, capsys)["external memory"] == "disk"


def test_an_evaluation_set_with_other_bins_is_refused(device):
    train, valid = matrix(kind=gh.QuantileDMatrix), matrix(VALID, gh.QuantileDMatrix)
    with pytest.raises(DataError, match="ref=dtrain"):
        fit({"device": device}, train, evals=[(valid, "valid")])


@pytest.mark.parametrize("kind", [gh.QuantileDMatrix, gh.ExtMemQuantileDMatrix])
def test_raw_batches_are_let_go_once_binned(device, kind):
    batches = Batches(DATA)
    train, given, iterator = kind(batches), batches.given, weakref.ref(batches)
    del batches
    assert iterator() is None and not any(batch() is not None for batch in given)
    assert raw(fit({"device": device}, train)) == raw(fit({"device": device}, matrix()))


def test_bins_are_kept_for_the_next_fit_until_they_do_not_serve(device):
    train = gh.DMatrix(batches := Batches(DATA))
    steps = [({}, True), ({"max_depth": 2}, False), ({"max_bin": 9}, True), ({"max_bin": 9}, False)]
    for more, bins_again in steps:
        params, before = {"device": device} | more, batches.passes
        assert raw(fit(params, train)) == raw(fit(params, matrix()))
        assert (batches.passes > before) == bins_again


@pytest.mark.parametrize("on_host", [True, False])
def test_threads_share_one_matrix(device, on_host):
    train = gh.ExtMemQuantileDMatrix(Batches(DATA, on_host=on_host))
    fits = [{"device": device, "page_rows": 300, "max_depth": depth} for depth in (2, 3, 4, 5)]
    with ThreadPoolExecutor(len(fits)) as threads:
        models = list(threads.map(lambda params: raw(fit(params, train)), fits))
    assert models == [raw(fit(params, matrix())) for params in fits]


def test_a_fit_that_starts_while_another_moves_the_pages(device, monkeypatch):
    train, bin_rows, models = matrix(kind=gh.QuantileDMatrix), binned.bin_rows, []
    params = {"device": device}
    expected = raw(fit(params, train))

    def interrupted(*args):
        assert not models, "the second fit did not find the bins"
        models.append(None)
        with ThreadPoolExecutor(1) as thread:
            models[0] = raw(thread.submit(fit, params, train).result())
        return bin_rows(*args)

    monkeypatch.setattr(binned, "bin_rows", interrupted)
    assert [raw(fit(params | {"page_rows": 500}, train)), *models] == [expected] * 2


def test_auto_pages_only_when_memory_is_short(device, monkeypatch, capsys):
    data = make_data(rows=40_000, columns=64, levels=5)
    params = {"device": device, "max_depth": 2}
    roomy, short = gh.DMatrix(data.x, data.y), gh.DMatrix(data.x, data.y)
    assert figures_of(params, roomy, capsys)["external memory"] == "off"
    monkeypatch.setattr(type(make_backend(device)), "free_bytes", lambda self: 3 << 20)
    figures = figures_of(params, short, capsys)
    assert figures["external memory"] == {"cpu": "disk", "cuda": "host"}[device]
    assert int(figures["pages"]) > 1 and raw(fit(params, short)) == raw(fit(params, roomy))
    if device == "cuda":
        with pytest.raises(DeviceError, match=r"needs at least [\d,]+ bytes.*'host'"):
            fit(params | {"external_memory": "off"}, short)


def test_auto_keeps_within_a_limit_on_the_process(device, monkeypatch, capsys):
    data = make_data(rows=40_000, columns=64, levels=5)
    monkeypatch.setattr("gpuhist_dist.host_memory.MIN_BYTES", 2 << 20)
    if device == "cuda":
        monkeypatch.setattr(type(make_backend(device)), "free_bytes", lambda self: 3 << 20)

    def place():
        params = {"device": device, "max_depth": 2}
        return figures_of(params, gh.DMatrix(data.x, data.y), capsys)["external memory"]

    assert place() == {"cpu": "off", "cuda": "host"}[device]
    monkeypatch.setattr("resource.getrlimit", lambda kind: (1 << 20, 1 << 20))
    assert place() == "disk"


@pytest.mark.parametrize("method", ["hist", "approx"])
def test_page_files_go_with_their_matrix(device, folder, method):
    train, during = matrix(), []

    def objective(margins, _):
        during.append(len(files_in(folder)))
        return margins - DATA.y, np.ones_like(margins)

    params = {"device": device, "tree_method": method, "external_memory": "disk", "page_rows": 700}
    fit(params, train, obj=objective)
    del train
    assert during == [1, 1] and files_in(folder) == []


@pytest.mark.parametrize("kind", [gh.DMatrix, gh.QuantileDMatrix])
def test_a_full_disk_is_named_and_costs_nothing(device, folder, kind):
    train, params = matrix(kind=kind), {"device": device}
    expected, cuts = raw(fit(params, train)), train.get_quantile_cut()
    with full_disk(20_000), pytest.raises(StorageError, match="File too large") as raised:
        fit(params | {"external_memory": "disk", "page_rows": 500}, train)
    assert str(folder) in str(raised.value) and files_in(folder) == []
    assert "48,128 bytes" in str(raised.value)  # 16 for each row
    if kind is gh.QuantileDMatrix:
        np.testing.assert_array_equal(train.get_quantile_cut()[1], cuts[1])
    assert raw(fit(params, train)) == expected


def test_a_missing_folder_is_named_with_the_setting_that_chose_it(tmp_path):
    batches = Batches(DATA, cache_prefix=str(tmp_path / "absent" / "cache"), on_host=False)
    with pytest.raises(StorageError, match=r"absent: No such file.*cache_prefix"):
        gh.ExtMemQuantileDMatrix(batches)


def test_sparse_memory_follows_the_stored_values():
    rows, columns = 20_000, 20_000
    rng = np.random.default_rng(0)
    lengths = np.where(np.arange(rows) % 5000, 5, columns)
    features = [np.arange(n) if n > 5 else [0, *(1 + np.arange(4) * 4000 + row % 4000)]
                for row, n in enumerate(lengths)]  # fmt: skip
    starts, values = np.cumsum([0, *lengths]), np.float32(rng.integers(1, 9, lengths.sum()))
    x = scipy.sparse.csr_matrix((values, np.concatenate(features), starts), (rows, columns))
    y = values[starts[:-1]]
    fit({"device": "cpu"}, gh.DMatrix(x[:9], y[:9]))  # compiling takes memory too
    tracemalloc.start()
    booster = fit({"device": "cpu", "eta": 1, "max_depth": 4}, gh.DMatrix(x, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * columns / 8
    np.testing.assert_allclose(booster.inplace_predict(x), y, atol=0.01)
