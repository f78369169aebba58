"""The records of the kernels for vector leaves. The CUDA structs are generated from these.

Such a tree grows in an ordinary `TreeState`, whose sums of hessians and gains are those of all
outputs together. Each output has its own histograms: where a step has B builds, output k's build b
is number k * B + b of a single stage, and with K outputs its slot s is number s * K + k.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy import float32, int64

from gpuhist_dist.backend.arrays import Array

SCAN_BINS = 256  # of a column, that are evaluated at once
SCAN_WARPS = 8  # a gain is summed by output number modulo this, and then over those sums

# One output of one node: its fixed-point sums, and the bounds on its weight.
OutputSums = np.dtype([("g", int64), ("h", int64), ("lower", float32), ("upper", float32)])


class VectorState(NamedTuple):
    """What finding splits needs to know of each output."""

    root: Annotated[Array, int64]  # [output][g | h], during the root's step
    children: Annotated[Array, OutputSums]  # [node][left | right][output], of its best split
    left: Annotated[Array, int64]  # [item][output][g | h]: what its best split sends left
    # For columns of more than SCAN_BINS: [item][first bin // SCAN_BINS][output][so far | missing]
    carries: Annotated[Array, int64]
    n_outputs: int
