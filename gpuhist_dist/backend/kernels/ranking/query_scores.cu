// A score for each query, from its rows in `order`. One thread adds up a query, so the order of
// its additions is fixed.
#include "metrics/precision_recall.cuh"

KERNEL(256) fill_discounts(i64 places, float* discounts) {
  FOR_EACH(place, places) discounts[place] = .693147181f / log32((float)(place + 2));
}

KERNEL(64) discounted_gains(const float* gains, const i64* order, const i64* starts, i64 queries,
                            const float* discounts, i64 cut, const float* ideals, float if_empty,
                            float* terms) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], size = min(starts[query + 1] - begin, cut);
    double sum = 0.;
    for (i64 place = 0; place < size; place++) sum += (double)gains[order[begin + place]] * discounts[place];
    terms[query] = !ideals ? (float)sum : ideals[query] > 0.f ? (float)sum / ideals[query] : if_empty;
  }
}

KERNEL(64) precisions(const float* labels, const i64* order, const i64* starts, i64 queries,
                      i64 cut, i64 averaged, float if_empty, float* terms) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], size = starts[query + 1] - begin, hits = 0, early_hits = 0;
    double sum = 0.;
    for (i64 place = 0; place < size; place++) {
      if (labels[order[begin + place]] == 0.f) continue;
      hits++;
      if (place < cut) early_hits++, sum += (double)hits / (place + 1);
    }
    terms[query] = !averaged ? (float)((double)early_hits / min(size, cut))
                   : hits    ? (float)(sum / min(hits, cut))
                             : if_empty;
  }
}

KERNEL(64) running_hits(const float* labels, const i64* order, const i64* starts, i64 queries, float2* running) {
  FOR_EACH(query, queries) {
    i64 begin = starts[query], end = starts[query + 1];
    double hits = 0., sum = 0.;
    for (i64 i = begin; i < end; i++) {
      if (labels[order[i]] != 0.f) hits += 1., sum += 1. / (i - begin + 1);
      running[i] = make_float2((float)hits, (float)sum);
    }
  }
}

// A warp to each query, since this one visits all pairs.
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
