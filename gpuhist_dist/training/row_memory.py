"""Refuses models whose margins and gradients would get the process killed.

It must come before they are allocated. A GPU needs no such check: there an allocation fails.
"""

import math

from gpuhist_dist.backend import Backend
from gpuhist_dist.data.binning.paging import OUTPUT_BYTES, count_outputs
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.host_memory import require_host_bytes
from gpuhist_dist.params import Params

MARGIN_BYTES = LABEL_BYTES = 4


def require_row_bytes(
    params: Params, shard: Shard, trained: int, scored: int, backend: Backend, n_folds: int = 0
) -> None:
    """`trained` and `scored` count the rows of all models, which have labels like the shard's.

    Folds are yet to take their copies of the labels.
    """
    if backend.name != "cpu":
        return
    label = shard.targets.label
    columns = 1 if label is None else math.prod(label.shape[1:])
    needed = count_outputs(params, columns) * (OUTPUT_BYTES * trained + MARGIN_BYTES * scored)
    purpose, advice = f"training on {shard.n_rows:,} rows", "use more workers or fewer rows"
    if n_folds:
        needed += LABEL_BYTES * columns * (trained + scored)
        purpose, advice = f"{purpose} in {n_folds} folds", f"lower nfold, or {advice}"
    require_host_bytes(needed, purpose, advice)
