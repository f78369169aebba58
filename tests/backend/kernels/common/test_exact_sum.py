import math

import numpy as np
import pytest

from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.collective.sums import exact_sums
from tests.ranks import on_ranks


def wild_terms():
    rng = np.random.default_rng(0)
    return (rng.normal(size=5000) * 10.0 ** rng.integers(-44, 30, 5000)).astype(np.float32)


def test_sums_are_correctly_rounded(backend):
    terms = wild_terms()
    weights = np.random.default_rng(1).random(len(terms), np.float32)
    tiny = terms[np.abs(terms) < 1e-38]
    on = backend.asarray
    sums = exact_sums(
        backend, SingleRank(), [(on(terms), None), (on(terms), on(weights)), (on(tiny), None)]
    )
    assert sums == [math.fsum(part.tolist()) for part in (terms, terms * weights, tiny)]


@pytest.mark.parametrize("terms", [[], [1, np.inf], [-np.inf], [np.inf, -np.inf], [np.nan, 1]])
def test_special_sums(backend, terms):
    (total,) = exact_sums(backend, SingleRank(), [(backend.asarray(np.float32(terms)), None)])
    np.testing.assert_equal(total, sum(terms))


def test_sums_do_not_depend_on_sharding(cpu):
    parts = np.split(wild_terms(), [0, 17])
    totals = on_ranks(3, lambda group: exact_sums(cpu, group, [(parts[group.rank], None)]))
    assert totals == [[math.fsum(wild_terms().tolist())]] * 3
