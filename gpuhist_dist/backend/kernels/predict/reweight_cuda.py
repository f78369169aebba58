"""Launches reweight.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.predict.predict_cuda import launch_walk
from gpuhist_dist.backend.packed import FixedPointMargins, PackedForest
from gpuhist_dist.backend.records import RawRows
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def reweight_trees(
    gpu: CudaLauncher,
    rows: RawRows,
    forest: PackedForest,
    weights: Array,
    scale: float,
    margins: FixedPointMargins,
    first_row: int,
) -> None:
    scales = np.float32(scale), np.float32(1 / scale)
    args = weights, *scales, margins, first_row
    launch_walk(gpu, "reweight.reweight_trees", rows, forest, *args)
