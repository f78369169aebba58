// A score for each query, from its rows in `order`. One thread adds up a query, so the order of
// its additions is fixed.
#include "metrics/precision_recall.cuh"

KERNEL(256) fill_discounts(i64 positions, float* discounts) {
  FOR_EACH(position, positions) discounts[position] = .693147181f / log32((float)(position + 2));
}

KERNEL(64) discounted_gains(const float* gains, const i64* order, const i64* starts, i64 queries,
                            const float* discounts, i64 cutoff, const float* ideal_dcgs, float if_empty,
                            float* terms) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], size = min(starts[query + 1] - begin, cutoff);
    double sum = 0.;
    for (i64 position = 0; position < size; position++) sum += (double)gains[order[begin + position]] * discounts[position];
    terms[query] = !ideal_dcgs ? (float)sum : ideal_dcgs[query] > 0.f ? (float)sum / ideal_dcgs[query] : if_empty;
  }
}

KERNEL(64) precisions(const float* labels, const i64* order, const i64* starts, i64 queries,
                      i64 cutoff, i64 averaged, float if_empty, float* terms) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], size = starts[query + 1] - begin, relevant = 0, top_relevant = 0;
    double sum = 0.;
    for (i64 position = 0; position < size; position++) {
      if (labels[order[begin + position]] == 0.f) continue;
      relevant++;
      if (position < cutoff) top_relevant++, sum += (double)relevant / (position + 1);
    }
    terms[query] = !averaged ? (float)((double)top_relevant / min(size, cutoff))
                   : relevant ? (float)(sum / min(relevant, cutoff))
                              : if_empty;
  }
}

KERNEL(64) cumulative_relevance(const float* labels, const i64* order, const i64* starts, i64 queries, float2* running) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], end = starts[query + 1];
    double relevant = 0., sum = 0.;
    for (i64 i = begin; i < end; i++) {
      if (labels[order[i]] != 0.f) relevant += 1., sum += 1. / (i - begin + 1);
      running[i] = make_float2((float)relevant, (float)sum);
    }
  }
}

// One warp for each query, since all pairs are visited. A concordant pair counts 2 halves, and a tie 1.
KERNEL(128) concordances(const float* scores, const i64* by_label, const i64* starts, i64 queries,
                         float* terms, float* counted) {
  FOR_EACH_WARP(query, queries) {
    i64 begin = starts[query], end = starts[query + 1], size = end - begin, halves = 0;
    for (i64 i = begin + lane(); i < end; i += 32) {
      float own = scores[by_label[i]];
      for (i64 j = i + 1; j < end; j++) halves += (own > scores[by_label[j]]) + (own >= scores[by_label[j]]);
    }
    halves = warp_sum(halves);
    if (lane()) continue;
    terms[query] = size > 2 ? (float)((double)halves / (size * (size - 1))) : 0.f;
    counted[query] = size > 2 ? 1.f : 0.f;
  }
}

KERNEL(64) precision_recall_areas(const float* scores, const float* labels, const i64* order,
                                  const i64* starts, i64 queries, float* terms, float* counted) {
  FOR_EACH(query, queries) {
    i64 end = starts[query + 1];
    double area = 0., positives = 0., negatives = 0., tied_positives = 0., tied_negatives = 0.;
    for (i64 i = starts[query]; i < end; i++) {
      tied_positives += labels[order[i]], tied_negatives += 1. - labels[order[i]];
      if (i + 1 < end && scores[order[i + 1]] == scores[order[i]]) continue;
      area += step_area(positives, negatives, tied_positives, tied_negatives);
      positives += tied_positives, negatives += tied_negatives, tied_positives = tied_negatives = 0.;
    }
    bool mixed = positives > 0. && negatives > 0.;
    terms[query] = mixed ? (float)(area / positives) : 0.f, counted[query] = mixed ? 1.f : 0.f;
  }
}
