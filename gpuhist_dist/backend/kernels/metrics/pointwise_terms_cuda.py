"""Launches pointwise_terms.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def pointwise_terms(
    gpu: CudaLauncher, term: str, parameter: float, scores: Array, labels: Array, terms: Array
) -> None:
    args = (scores, labels, np.float32(parameter), len(terms), terms)
    gpu.launch("pointwise_terms.pointwise_terms", gpu.grid(len(terms)), 256, *args, TERM=term)
