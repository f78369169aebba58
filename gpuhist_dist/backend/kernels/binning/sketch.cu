// Finding cuts: summarise the columns, sample their values, and choose edges from the sorted
// sample. A value's key is feature << 32 | the value as an ordered integer, so one sort serves all
// columns.
#include "common/lookup.cuh"
#include "common/random.cuh"

DEVICE i64 integer_weight(const float* weights, i64 row, double scale) {
  return weights ? __double2ll_rn(weights[row] * scale) : 0;
}

DEVICE bool has_zero_weight(const float* weights, i64 row) { return weights && weights[row] == 0.f; }

struct ColumnStats {
  i64 count = 0, weight = 0, top_code = 0, first_bad = 0x7fffffffffffffffll;

  DEVICE void add(float value, bool categorical, i64 row_weight, i64 row) {
    if (value != value) return;
    count++, weight += row_weight;
    bool good = categorical ? value >= 0.f && value < WIDE_MISSING && value == (int)value
                            : fabsf(value) <= FLOAT_MAX;
    if (!good) first_bad = min(first_bad, row);
    else if (categorical) top_code = max(top_code, (i64)value);
  }

  DEVICE void add_to(i64* totals, i64 n_features, int feature) {
    if (!count) return;
    atomic_add(totals + feature, count);
    if (weight) atomic_add(totals + n_features + feature, weight);
    if (top_code) atomicMax(totals + 2 * n_features + feature, top_code);
    if (first_bad != 0x7fffffffffffffffll) atomicMin(totals + 3 * n_features + feature, first_bad);
  }
};

// totals: [count | weight | highest code | first bad row][feature]
KERNEL(256) summarise_columns(RawRows rows, i64 first_row, const float* weights, double weight_scale,
                   const u8* categorical, i64* totals) {
  if (rows.sparse) {
    FOR_EACH_WARP(row, rows.n_rows) {
      i64 weight = integer_weight(weights, row, weight_scale);
      for (i64 at = rows.row_start[row] + lane(); at < rows.row_start[row + 1]; at += 32) {
        ColumnStats cell;
        cell.add(rows.values[at], categorical[rows.features[at]], weight, first_row + row);
        cell.add_to(totals, rows.n_features, rows.features[at]);
      }
    }
    return;
  }
  // A thread stays in one column, so that its totals stay in registers.
  i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  i64 rows_at_once = (i64)gridDim.x * blockDim.x / rows.n_features;
  if (thread >= rows_at_once * rows.n_features) return;
  int feature = thread % rows.n_features;
  bool is_categorical = categorical[feature];
  const float* column = rows.values + feature * rows.column_stride;
  ColumnStats totals_here;
#pragma unroll 4
  for (i64 row = thread / rows.n_features; row < rows.n_rows; row += rows_at_once)
    totals_here.add(column[row * rows.row_stride], is_categorical,
                    integer_weight(weights, row, weight_scale), first_row + row);
  totals_here.add_to(totals, rows.n_features, feature);
}

// The warp appends `copies(feature, value)` keys for each cell of a row. `count` may pass the
// capacity, which tells the host to retry with more.
template <class Copies>
DEVICE void emit_row(const RawRows& rows, i64 row, int row_number, i64* keys, int* key_rows,
                     i64 capacity, i64* count, Copies copies) {
  i64 begin = rows.sparse ? rows.row_start[row] : 0;
  int length = rows.sparse ? rows.row_start[row + 1] - begin : rows.n_features;
  for (int first = 0; first < length; first += 32) {
    int i = first + lane(), feature = 0, mine = 0;
    float value = 0.f;
    if (i < length) {
      feature = rows.sparse ? rows.features[begin + i] : i;
      value = rows.values[rows.sparse ? begin + i : row * rows.row_stride + i * rows.column_stride];
      if (value == value) mine = copies(feature, value);
    }
    if (!__any_sync(ALL_LANES, mine)) continue;
    int through_lane = warp_prefix(mine);
    i64 at = lane() == 31 ? atomic_add(count, through_lane) : 0;
    at = __shfl_sync(ALL_LANES, at, 31) + through_lane - mine;
    for (i64 end = min(at + mine, capacity); at < end; at++) {
      keys[at] = (i64)feature << 32 | float_to_key(value);
      if (key_rows) key_rows[at] = row_number;
    }
  }
}

// A value is copied floor(weight * rates[feature][0] + rates[feature][1] + u) times, where u in [0,
// 1) is its row's random number: 0.25 gives one copy in four rows, and 2.5 gives two or three. The
// last pair of rates is the maximum over the features, which lets most rows be skipped unread.
KERNEL(256) sample_values(RawRows rows, i64 first_row, const float* weights, double weight_scale,
                       const double* rates, i64 key, i64 max_copies, i64* keys, int* key_rows,
                       i64 capacity, i64* count, i64 rows_per_warp) {
  FOR_EACH_WARP(block, (rows.n_rows + rows_per_warp - 1) / rows_per_warp) {
    i64 first = block * rows_per_warp, mine = min(first + lane(), rows.n_rows - 1);
    double my_weight = integer_weight(weights, mine, weight_scale), my_draw = uniform(key, first_row + mine);
    const double* top = rates + 2 * rows.n_features;
    bool drawn = lane() < rows_per_warp && first + lane() == mine && !has_zero_weight(weights, mine) &&
                 my_weight * top[0] + top[1] + my_draw >= 1;
    for (u32 pending = __ballot_sync(ALL_LANES, drawn); pending; pending &= pending - 1) {
      int owner = __ffs(pending) - 1;
      double weight = __shfl_sync(ALL_LANES, my_weight, owner), uniform_draw = __shfl_sync(ALL_LANES, my_draw, owner);
      emit_row(rows, first + owner, first_row + first + owner, keys, key_rows, capacity, count,
               [&](int feature, float) {
                 double copies = weight * rates[2 * feature] + rates[2 * feature + 1] + uniform_draw;
                 return (int)min(copies, (double)max_copies);
               });
    }
  }
}

// Emits the cells of the `checked` features whose values are not among their edges.
KERNEL(256) find_unseen_values(RawRows rows, const float* weights, Edges edges, const u8* checked, i64* keys,
                        i64 capacity, i64* count) {
  FOR_EACH_WARP(row, rows.n_rows)
  emit_row(rows, row, 0, keys, nullptr, capacity, count, [&](int feature, float value) {
    if (!checked[feature] || has_zero_weight(weights, row)) return 0;
    const float* known = edges.values + edges.start[feature];
    int n_known = edges.count[feature];
    return int(!n_known || known[last_at_most(known, n_known, value)] != value);
  });
}

DEVICE i64 first_at_least(const i64* keys, i64 low, i64 high, i64 key) {
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

DEVICE i64 run_end(const i64* keys, i64 at, i64 end) {
  return at + 1 == end || keys[at + 1] != keys[at] ? at + 1 : first_at_least(keys, at, end, keys[at] + 1);
}

// A feature with at most `max_values` distinct values gets an edge at each. Any other gets up to
// `max_bins`, each taking an equal share of the keys that are left, without dividing equal keys: of
// 100 keys in 4 bins, if the first 40 are equal, the bins take 40, 20, 20 and 20.
KERNEL(32) choose_edges(const i64* keys, i64 n_keys, i64 first_feature, i64 n_features,
                       i64 max_values, i64 max_bins, Edges edges, u8* all_distinct_fit) {
  FOR_EACH(i, n_features) {
    i64 feature = first_feature + i, begin = first_at_least(keys, 0, n_keys, feature << 32);
    i64 end = first_at_least(keys, begin, n_keys, (feature + 1) << 32), at = begin;
    float* out = edges.values + edges.start[feature];
    int count = 0;
    for (; at < end && count < max_values; at = run_end(keys, at, end)) out[count++] = key_to_float(keys[at]);
    all_distinct_fit[feature] = at == end;
    if (at < end)
      for (at = begin, count = 0; at < end; count++) {
        out[count] = key_to_float(keys[at]);
        i64 bins_left = max_bins - count, ideal = at + (end - at + bins_left - 1) / bins_left;
        i64 after = run_end(keys, ideal - 1, end);
        i64 before = after == ideal ? at : first_at_least(keys, at, ideal, keys[ideal - 1]);
        at = before > at && ideal - before < after - ideal ? before : after;
      }
    edges.count[feature] = count;
  }
}
