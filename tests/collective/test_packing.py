"""Packed sums are the plain ones, in fewer bytes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuhist_dist as gh
from gpuhist_dist.collective.packing import SEGMENT_WORDS, PackingGroup
from gpuhist_dist.training.loop import run
from tests.conftest import CUDA, make_backend
from tests.ranks import ThreadGroup, on_ranks
from tests.tree.growing import make_data


class OwnPartOnly(ThreadGroup):
    def reduce_scatter(self, buffer):
        self.allreduce(buffer)
        parts = buffer.reshape(self.size, -1)
        parts[: self.rank], parts[self.rank + 1 :] = np.int64(-1), np.int64(-1)


def packed_sums(kinds, terms, scatter=False):
    """Each rank's result, and the bytes that it was spared."""

    def work(group):
        with make_backend(kinds[group.rank % len(kinds)]) as backend:
            packing = PackingGroup(group, backend, 0)
            words = backend.asarray(terms[group.rank].copy())
            (packing.reduce_scatter if scatter else packing.allreduce)(words)
            return backend.read(words), packing.spared_bytes

    return on_ranks(len(terms), work, OwnPartOnly)


@pytest.mark.parametrize(
    "kinds", [["cpu"], ["emulated", "cpu"], pytest.param(["cuda", "cpu"], marks=CUDA.marks)]
)
@settings(max_examples=40)
@given(
    size=st.integers(2, 5),
    pairs=st.sampled_from([1, 7, SEGMENT_WORDS // 2, 1100]),
    bits=st.tuples(st.integers(0, 63), st.integers(0, 50)),
    shift=st.integers(0, 30),
    extremes=st.booleans(),
    scatter=st.booleans(),
)
def test_any_integers_get_their_exact_sums(kinds, size, pairs, bits, shift, extremes, scatter):
    rng, limits = np.random.default_rng(pairs), np.array([2**each - 1 for each in bits])
    terms = rng.integers(-limits, limits, (size, size * pairs, 2), endpoint=True)
    if extremes:  # every rank at its bounds in the same cells, so that the sums fill their fields
        terms[:] = np.where(terms[0] > 0, limits, 0)
    terms[..., 1] = terms[..., 1] >> shift << shift
    terms = terms.reshape(size, -1)
    for rank, (found, _) in enumerate(packed_sums(kinds, terms, scatter)):
        own = slice(2 * pairs * rank, 2 * pairs * (rank + 1)) if scatter else slice(None)
        np.testing.assert_array_equal(found[own], terms.sum(axis=0)[own])


def test_each_run_takes_the_bits_that_its_sums_need():
    """Sums of up to 2^21 - 2 take 21 bits, counts of up to 14 take 4, and zeros take none."""
    terms = np.zeros((2, 2 * SEGMENT_WORDS), np.int64)
    terms[:, :2] = 2**20 - 1, 7 << 20
    (_, spared), _ = packed_sums(["cpu"], terms)
    fields, bounds = sum(-(-1024 * width // 63) for width in (21, 4)), 2 * (4 + 2)
    assert terms[0].nbytes - spared == 8 * (fields + bounds)


@pytest.mark.parametrize(
    "params",
    [{}, {"objective": "multi:softprob", "num_class": 3}, {"tree_method": "approx"}],
)
def test_a_fit_sends_less_for_the_same_model(params, device):
    data = make_data(rows=900, columns=12)
    params = {"max_depth": 4, "verbosity": 2, "device": device} | params
    y = np.digitize(data.y, [-1, 1])

    def fit(group, packs):
        own, backend, lines = (
            slice(group.rank * 300, (group.rank + 1) * 300),
            make_backend(device),
            [],
        )
        group = PackingGroup(group, backend, 8192) if packs else group
        matrix = gh.DMatrix(data.x[own], y[own])
        booster = run(params, matrix, 2, group=group, backend=backend, emit=lines.append)
        (sent,) = (line for line in lines if "bytes all-reduced" in str(line)[:30])
        return booster.save_raw(), int(sent.split()[-1].replace(",", ""))

    (plain, all_bits), *_ = on_ranks(3, lambda group: fit(group, False))
    (packed, fewest_bits), *_ = on_ranks(3, lambda group: fit(group, True))
    assert packed == plain and fewest_bits < 0.45 * all_bits
