"""Feature importances: the count, gain or cover of the splits on each feature."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.nodes import Nodes

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def importances(ensemble: Ensemble, importance_type: str) -> dict[int, float]:
    """By feature, for those that some tree splits on."""
    if importance_type not in IMPORTANCE_TYPES:
        raise ParameterError(
            f"importance_type={importance_type!r} should be one of {', '.join(IMPORTANCE_TYPES)}"
        )
    nodes = Nodes(ensemble.trees)
    tested = nodes.joined("feature", np.int64)[nodes.is_split]
    features, positions, counts = np.unique(tested, return_inverse=True, return_counts=True)
    scores: NDArray[Any] = counts.astype(np.float64)
    if importance_type != "weight":
        field = importance_type.removeprefix("total_")
        totals = np.bincount(positions, nodes.joined(field, np.float64)[nodes.is_split])
        scores = totals / counts if field == importance_type else totals
    return dict(zip(features.tolist(), scores.tolist(), strict=True))
