// LambdaRank. Each pair of a query's rows with different labels adds a logistic gradient (its lambda) to
// both rows, weighted by how much swapping them would change the metric. The sums are fixed-point
// integers, so the order of additions does not matter.
#include "common/random.cuh"
#include "pairing.cuh"
#include "common/elementary.cuh"

#ifndef SWAP_WEIGHT
#define SWAP_WEIGHT ndcg
#endif

struct Query {
  i64 begin;
  int size;
  float ideal_dcg;
  bool by_distance;  // off while all scores are equal, as in the first round
  DEVICE Query(const Pairing& p, const float* scores, i64 row) {
    int number = last_at_most(p.starts, p.n_queries, row);
    begin = p.starts[number], size = p.starts[number + 1] - begin, ideal_dcg = p.ideal_dcgs[number];
    by_distance = p.by_distance && scores[p.order[begin]] != scores[p.order[begin + size - 1]];
  }
};

// How much the metric changes when two positions, `early` before `late`, swap their rows.
DEVICE float pairwise(const Pairing&, const Query&, int, int, float, float) { return 1.f; }

DEVICE float ndcg(const Pairing& p, const Query& q, int early, int late, float early_gain, float late_gain) {
  return fabsf((early_gain - late_gain) * (p.discounts[early] - p.discounts[late])) / q.ideal_dcg;
}

DEVICE float average_precision(const Pairing& p, const Query& q, int early, int late, float, float late_gain) {
  const float2* running = p.cumulative_relevance + q.begin;
  float ends = (running[early].x + late_gain) / (float)(early + 1) - running[late].x / (float)(late + 1);
  return fabsf(ends + (running[late - 1].y - running[early].y)) / running[q.size - 1].x;
}

// To fixed point. The limit keeps sums from overflowing, and also catches NaN.
DEVICE i64 fixed(float value, float unit) { return __float2ll_rn((value < 0x1p20f ? value : 0x1p20f) * unit); }

// The sums over one row's pairs. `total` adds the lambdas without their signs. The costs are the pairs'
// losses, from which unbiased LambdaMART estimates the position bias.
struct PairSums {
  i64 gradient = 0, hessian = 0, total = 0, cost_as_better = 0, cost_as_worse = 0;

  DEVICE void add(const Pairing& p, const Query& q, const float* scores, int position, int other_position) {
    i64 row = p.order[q.begin + position], other = p.order[q.begin + other_position];
    float gain = p.gains[row], other_gain = p.gains[other];
    if (gain == other_gain) return;
    bool better = gain > other_gain, early = position < other_position;
    float score_gap = better ? scores[row] - scores[other] : scores[other] - scores[row];
    float weight = SWAP_WEIGHT(p, q, min(position, other_position), max(position, other_position),
                               early ? gain : other_gain, early ? other_gain : gain);
    if (q.by_distance) weight /= fabsf(score_gap) + .01f;
    if (max(row, other) - q.begin < p.n_biases) {
      float high = p.bias[(better ? row : other) - q.begin];
      float low = p.bias[p.n_biases + (better ? other : row) - q.begin];
      float cost = softplus32(score_gap) * weight;
      if (better && low >= 1e-16f) cost_as_better += fixed(cost / low, 0x1p24f);
      if (!better && high >= 1e-16f) cost_as_worse += fixed(cost / high, 0x1p24f);
      if (low >= 1e-16f && high >= 1e-16f) weight /= high * low;
    }
    float p_misordered = sigmoid32(-score_gap);
    i64 magnitude = fixed(p_misordered * weight, 0x1p32f);
    gradient += better ? -magnitude : magnitude, total += magnitude;
    hessian += fixed(2.f * p_misordered * (1.f - p_misordered) * weight, 0x1p32f);
  }

  DEVICE void add_costs(const Pairing& p, const Query& q, int position) const {
    i64 shown_at = p.order[q.begin + position] - q.begin;
    if (cost_as_better) atomic_add(p.costs + shown_at, cost_as_better);
    if (cost_as_worse) atomic_add(p.costs + p.n_biases + shown_at, cost_as_worse);
  }
};

// A pair is computed twice, once by each of its rows, which is cheaper than atomics on the top rows.
KERNEL(128) sum_top_pairs(Pairing p, const float* scores) {
  FOR_EACH(i, p.n_rows) {
    Query q(p, scores, i);
    int position = i - q.begin, partners = position < p.pairs ? q.size : (int)p.pairs;
    PairSums own;
    for (int other = 0; other < partners; other++) own.add(p, q, scores, position, other);
    p.sums[3 * i] = own.gradient, p.sums[3 * i + 1] = own.hessian, p.sums[3 * i + 2] = own.total;
    own.add_costs(p, q, position);
  }
}

KERNEL(256) invert_order(const i64* order, i64 rows, i64* inverse) { FOR_EACH(i, rows) inverse[order[i]] = i; }

// How many of the query's rows have a higher gain, or with `or_equal` one at least as high.
DEVICE int rows_above(const Pairing& p, const Query& q, float gain, bool or_equal) {
  int low = 0, high = q.size;
  while (low < high) {
    int middle = low + (high - low) / 2;
    float other = p.gains[p.by_gain[q.begin + middle]];
    if (other > gain || (or_equal && other == gain)) low = middle + 1;
    else high = middle;
  }
  return low;
}

DEVICE void add_one_side(const Pairing& p, const Query& q, const float* scores, int position, int other_position) {
  PairSums own;
  own.add(p, q, scores, position, other_position);
  i64* sums = p.sums + 3 * (q.begin + position);
  atomic_add(sums, own.gradient), atomic_add(sums + 1, own.hessian), atomic_add(sums + 2, own.total);
  own.add_costs(p, q, position);
}

KERNEL(128) sum_sampled_pairs(Pairing p, const float* scores, const i64* inverse, i64 key, i64 first_row) {
  FOR_EACH(row, p.n_rows) {
    Query q(p, scores, row);
    int above = rows_above(p, q, p.gains[row], false), equal = rows_above(p, q, p.gains[row], true) - above;
    if (equal == q.size) continue;
    u64 row_key = derive(key, first_row + row);
    for (int draw = 0; draw < p.pairs; draw++) {
      int pick = (derive(row_key, draw) >> 33) * (q.size - equal) >> 31;
      i64 other = p.by_gain[q.begin + (pick < above ? pick : pick + equal)];
      int position = inverse[row] - q.begin, other_position = inverse[other] - q.begin;
      add_one_side(p, q, scores, position, other_position);
      add_one_side(p, q, scores, other_position, position);
    }
  }
}

KERNEL(128) scale_pair_sums(Pairing p, const float* query_weights, double scale, i64 normalised, float2* gradients) {
  FOR_EACH_WARP(query, p.n_queries) {
    i64 begin = p.starts[query], end = p.starts[query + 1], total = 0;
    for (i64 i = begin + lane(); i < end; i += 32) total += p.sums[3 * i + 2];
    double magnitude = warp_sum(total) * 0x1p-32;
    double factor = scale * 0x1p-32 * (query_weights ? query_weights[query] : 1.f);
    if (normalised && magnitude > 0.) factor *= log1p64(magnitude) * 1.4426950408889634 / magnitude;
    for (i64 i = begin + lane(); i < end; i += 32)
      gradients[p.order[i]] = make_float2((float)(p.sums[3 * i] * factor), (float)(p.sums[3 * i + 1] * factor));
  }
}

KERNEL(64) update_bias(Pairing p, float power) {
  FOR_EACH(i, 2 * p.n_biases) {
    i64 first = p.costs[i - i % p.n_biases];
    if (first > 0) p.bias[i] = p.costs[i] > 0 ? exp32(power * log32((float)((double)p.costs[i] / first))) : 0.f;
  }
}
