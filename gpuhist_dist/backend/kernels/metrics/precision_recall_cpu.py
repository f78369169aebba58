"""The area under one step of a precision-recall curve: see precision_recall.cuh."""

from gpuhist_dist.backend.kernels.common.elementary_cpu import log1p64
from gpuhist_dist.backend.runtime.cpu.jit import helper


@helper
def step_area(
    positives_before: float, negatives_before: float, positives: float, negatives: float
) -> float:
    if positives == 0.0:
        return 0.0
    before, precision = positives_before + negatives_before, positives / (positives + negatives)
    if before == 0.0:
        return precision * positives
    surplus = positives_before - precision * before
    return precision * (positives + surplus * log1p64((positives + negatives) / before))
