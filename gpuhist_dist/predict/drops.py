"""Which trees a round of DART leaves out, and how it changes the weights."""

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend.random_keys import derive_keys, random_key
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.params import Params


def draw_dropped(params: Params, round: int, weights: NDArray[np.float32]) -> NDArray[np.intp]:
    """The numbers of the trees to leave out, given each tree's weight."""
    key, count = random_key(params.seed, "dropout", round), len(weights)
    uniform = (derive_keys(np.array([key]), np.arange(count + 2)) >> 11) * 2.0**-53
    skip, fallback, by_tree = uniform[0], uniform[1], uniform[2:]
    if not count or skip < params.skip_drop:
        return np.empty(0, np.intp)
    weighted = params.sample_type == "weighted" and weights.any()
    shares = weights.astype(np.float64) if weighted else np.ones(count)
    running = shares.cumsum()  # unlike a sum, it adds in the same order on every machine
    dropped = np.flatnonzero(by_tree < params.rate_drop * count * shares / running[-1])
    if params.one_drop and not len(dropped):
        return np.searchsorted(running, [fallback * running[-1]], side="right")
    return dropped


def normalisation(params: Params, n_dropped: int) -> tuple[np.float32, np.float32]:
    """The factor on the dropped trees' weights, and the weight of each new tree."""
    if not n_dropped:
        return np.float32(1), np.float32(1)
    count = n_dropped if params.normalize_type == "tree" else 1
    return np.float32(count / (count + params.eta)), np.float32(1 / (count + params.eta))


def after_dropping(ensemble: Ensemble, params: Params) -> Ensemble:
    """The model whose gradients the next round follows."""
    dropped = draw_dropped(params, ensemble.n_rounds, ensemble.all_weights())
    thinned = ensemble.copy()
    thinned.tree_weights |= dict.fromkeys(dropped.tolist(), 0.0)
    return thinned
