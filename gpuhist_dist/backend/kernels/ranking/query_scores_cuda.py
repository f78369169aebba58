"""Launches query_scores.cu."""

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def fill_discounts(gpu: CudaLauncher, discounts: Array) -> None:
    positions = len(discounts)
    gpu.launch("query_scores.fill_discounts", gpu.grid(positions), 256, positions, discounts)


def discounted_gains(
    gpu: CudaLauncher,
    gains: Array,
    order: Array,
    starts: Array,
    discounts: Array,
    cutoff: int,
    ideal_dcgs: Array | None,
    if_empty: float,
    terms: Array,
) -> None:
    args = (
        gains,
        order,
        starts,
        len(terms),
        discounts,
        cutoff,
        ideal_dcgs,
        np.float32(if_empty),
        terms,
    )
    gpu.launch("query_scores.discounted_gains", gpu.grid(len(terms), 64), 64, *args)


def precisions(
    gpu: CudaLauncher,
    labels: Array,
    order: Array,
    starts: Array,
    cutoff: int,
    averaged: bool,
    if_empty: float,
    terms: Array,
) -> None:
    args = (labels, order, starts, len(terms), cutoff, averaged, np.float32(if_empty), terms)
    gpu.launch("query_scores.precisions", gpu.grid(len(terms), 64), 64, *args)


def cumulative_relevance(
    gpu: CudaLauncher, labels: Array, order: Array, starts: Array, running: Array
) -> None:
    args = (labels, order, starts, len(starts) - 1, running)
    gpu.launch("query_scores.cumulative_relevance", gpu.grid(len(starts) - 1, 64), 64, *args)


def concordances(
    gpu: CudaLauncher, scores: Array, by_label: Array, starts: Array, terms: Array, counted: Array
) -> None:
    args = (scores, by_label, starts, len(terms), terms, counted)
    gpu.launch("query_scores.concordances", gpu.grid(32 * len(terms), 128), 128, *args)


def precision_recall_areas(
    gpu: CudaLauncher,
    scores: Array,
    labels: Array,
    order: Array,
    starts: Array,
    terms: Array,
    counted: Array,
) -> None:
    args = (scores, labels, order, starts, len(terms), terms, counted)
    gpu.launch("query_scores.precision_recall_areas", gpu.grid(len(terms), 64), 64, *args)
