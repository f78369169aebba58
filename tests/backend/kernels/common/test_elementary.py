"""Our exp and log: their accuracy, and the same bits from both back ends."""

import numpy as np
import pytest

from gpuhist_dist.objectives import portable

SPECIAL = np.float32([0, -0.0, 1, -1, 1e-45, 1.1e-38, 3.4e38, 88.7, 88.8, -103.9, np.inf, -np.inf])


@pytest.fixture(scope="module")
def floats():
    """Every exponent, and densely where exp is neither 0 nor infinite."""
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    usual = np.float32([rng.uniform(-105, 90, 100_000), rng.normal(size=100_000)]).ravel()
    return np.concatenate([anything[np.isfinite(anything)], usual, SPECIAL])


def linked(backend, link, values):
    out = backend.empty(values.shape, np.float32)
    backend.kernels.apply_link(link, backend.asarray(values), out)
    return backend.read(out)


def termed(backend, term, values):
    values = backend.asarray(values)
    out = backend.empty(values.shape, np.float32)
    backend.kernels.pointwise_terms(term, 1.3, values, values[::-1].copy(), out)
    return backend.read(out)


def units_off(ours, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(ours.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(ours[~finite], rounded[~finite])
        return (np.abs(ours - exact) / np.spacing(np.abs(rounded)))[finite].max()


@pytest.mark.parametrize("name", ["exp32", "log32", "log1p32", "exp64", "log64", "log1p64"])
def test_accuracy(name, floats):
    import numba

    from gpuhist_dist.backend.kernels.common import elementary_cpu

    function, values = getattr(elementary_cpu, name), floats[floats != np.inf]
    if name.endswith("64"):
        values = np.concatenate([values * np.float64(scale) for scale in (1.1, 8.1, 1e-280, 1e250)])
    with np.errstate(all="ignore"):
        ours = numba.vectorize(lambda value: function(value))(values)
        exact = getattr(np, name[:-2])(values.astype(np.longdouble))
    assert ours.dtype == values.dtype
    assert units_off(ours, exact) < (3 if "1p" in name else 2)


@pytest.mark.parametrize("link", ["exp32", "sigmoid32", "step"])
def test_links_give_the_same_bits(link, floats, cpu, gpu):
    assert linked(cpu, link, floats).tobytes() == linked(gpu, link, floats).tobytes()


@pytest.mark.parametrize("term", ["negative_log", "squared_log", "tweedie", "poisson"])
def test_logs_give_the_same_bits(term, floats, cpu, gpu):
    # Only the payload of a NaN may differ.
    np.testing.assert_array_equal(termed(cpu, term, floats), termed(gpu, term, floats))


def test_nan_stays_nan(backend):
    nan = np.float32([np.nan])
    assert np.isnan([linked(backend, "exp32", nan), termed(backend, "negative_log", nan)]).all()


def test_the_hosts_functions_round_correctly_and_never_raise():
    assert (portable.exp(1), portable.log(2)) == (2.718281828459045, 0.6931471805599453)
    assert (portable.exp(1e30), portable.exp(-1e30), portable.log(0)) == (np.inf, 0, -np.inf)
    assert np.isnan(portable.log(-1))
