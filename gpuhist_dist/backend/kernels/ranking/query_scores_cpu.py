"""A score for each query, from its rows in `order`."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.kernels.common.elementary_cpu import log32
from gpuhist_dist.backend.kernels.metrics.precision_recall_cpu import step_area
from gpuhist_dist.backend.runtime.cpu.jit import bare, f32, f64, i64
from gpuhist_dist.backend.runtime.cpu.launcher import CpuLauncher


def fill_discounts(cpu: CpuLauncher, discounts: Array) -> None:
    _discounts(discounts)


def discounted_gains(
    cpu: CpuLauncher,
    gains: Array,
    order: Array,
    starts: Array,
    discounts: Array,
    cutoff: int,
    ideal_dcgs: Array | None,
    if_empty: float,
    terms: Array,
) -> None:
    ideal_dcgs = terms[:0] if ideal_dcgs is None else ideal_dcgs
    _discounted_gains(gains, order, starts, discounts, cutoff, ideal_dcgs, f32(if_empty), terms)


def precisions(
    cpu: CpuLauncher,
    labels: Array,
    order: Array,
    starts: Array,
    cutoff: int,
    averaged: bool,
    if_empty: float,
    terms: Array,
) -> None:
    _precisions(labels, order, starts, cutoff, averaged, f32(if_empty), terms)


def cumulative_relevance(
    cpu: CpuLauncher, labels: Array, order: Array, starts: Array, running: Array
) -> None:
    _cumulative_relevance(labels, order, starts, running)


def concordances(
    cpu: CpuLauncher, scores: Array, by_label: Array, starts: Array, terms: Array, counted: Array
) -> None:
    size = len(scores) // max(len(terms), 1)
    cpu.parallel_for(
        _concordances, len(terms), scores, by_label, starts, terms, counted, cost=size**2
    )


def precision_recall_areas(
    cpu: CpuLauncher,
    scores: Array,
    labels: Array,
    order: Array,
    starts: Array,
    terms: Array,
    counted: Array,
) -> None:
    _areas(scores, labels, order, starts, terms, counted)


@bare
def _discounts(discounts: Array) -> None:
    for position in range(len(discounts)):
        discounts[position] = f32(0.693147181) / log32(f32(position + 2))


@bare
def _discounted_gains(
    gains: Array,
    order: Array,
    starts: Array,
    discounts: Array,
    cutoff: int,
    ideal_dcgs: Array,
    if_empty: float,
    terms: Array,
) -> None:
    for query in range(len(terms)):
        begin, total = starts[query], 0.0
        for position in range(min(starts[query + 1] - begin, cutoff)):
            total += f64(gains[order[begin + position]]) * discounts[position]
        terms[query] = total
        if len(ideal_dcgs):
            terms[query] = terms[query] / ideal_dcgs[query] if ideal_dcgs[query] > 0 else if_empty


@bare
def _precisions(
    labels: Array,
    order: Array,
    starts: Array,
    cutoff: int,
    averaged: bool,
    if_empty: float,
    terms: Array,
) -> None:
    for query in range(len(terms)):
        begin, size = starts[query], starts[query + 1] - starts[query]
        relevant, top_relevant, total = 0, 0, 0.0
        for position in range(size):
            if labels[order[begin + position]]:
                relevant += 1
                if position < cutoff:
                    top_relevant += 1
                    total += relevant / (position + 1)
        if averaged:
            terms[query] = total / min(relevant, cutoff) if relevant else if_empty
        else:
            terms[query] = top_relevant / min(size, cutoff)


@bare
def _cumulative_relevance(labels: Array, order: Array, starts: Array, running: Array) -> None:
    for query in range(len(starts) - 1):
        relevant = total = 0.0
        for i in range(starts[query], starts[query + 1]):
            if labels[order[i]]:
                relevant += 1.0
                total += 1.0 / (i - starts[query] + 1)
            running[i, 0], running[i, 1] = relevant, total


@bare
def _concordances(
    first: int,
    last: int,
    scores: Array,
    by_label: Array,
    starts: Array,
    terms: Array,
    counted: Array,
) -> None:
    for query in range(first, last):
        begin, end = starts[query], starts[query + 1]
        size, halves = end - begin, 0
        for i in range(begin, end):
            own = scores[by_label[i]]
            for j in range(i + 1, end):
                halves += i64(own > scores[by_label[j]]) + i64(own >= scores[by_label[j]])
        terms[query] = halves / (size * (size - 1)) if size > 2 else 0.0
        counted[query] = size > 2


@bare
def _areas(
    scores: Array, labels: Array, order: Array, starts: Array, terms: Array, counted: Array
) -> None:
    for query in range(len(terms)):
        end = starts[query + 1]
        area = positives = negatives = tied_positives = tied_negatives = 0.0
        for i in range(starts[query], end):
            tied_positives += labels[order[i]]
            tied_negatives += 1.0 - labels[order[i]]
            if i + 1 == end or scores[order[i + 1]] != scores[order[i]]:
                area += step_area(positives, negatives, tied_positives, tied_negatives)
                positives += tied_positives
                negatives += tied_negatives
                tied_positives = tied_negatives = 0.0
        mixed = positives > 0.0 and negatives > 0.0
        terms[query] = area / positives if mixed else 0.0
        counted[query] = mixed
