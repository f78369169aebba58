"""The records of the kernels that refit leaves. The CUDA structs are generated from these."""

import numpy as np
from numpy import float64, int64

# One leaf's search for two neighbouring order statistics of its residuals. It starts as zeros.
LeafSearch = np.dtype([
    ("low", int64), ("high", int64),  # the digits of their keys that are known so far
    ("low_rank", int64), ("high_rank", int64),  # the weight to pass among keys that begin so
    ("total", int64),  # the leaf's weight
    ("step", float64),  # at the end: the quantile, which is the leaf's step before eta
])  # fmt: skip

# One output of the absolute or the pseudo-Huber loss.
RobustState = np.dtype([
    ("width", float64),  # over which the residual's sign is softened; 0 during Newton steps
    ("lowest_loss", float64),
])  # fmt: skip
