// Sorts each query's rows by falling score; ties keep their order.
#include "common/common.cuh"

// Each row counts those ahead of it. For queries of the usual sizes that beats any sort.
KERNEL(256) count_places(const float* scores, const i64* starts, i64 queries, i64 rows, i64* order) {
  FOR_EACH(row, rows) {
    int query = last_at_most(starts, queries, row), size = starts[query + 1] - starts[query];
    int index = row - starts[query], place = 0;
    const float* own = scores + starts[query];
    u32 key = float_rank(scores[row]);
    for (int other = 0; other < size; other++) place += float_rank(own[other]) + (u64)(other < index) > key;
    order[starts[query] + place] = row;
  }
}

KERNEL(256) sort_keys(const float* scores, const i64* starts, i64 queries, i64 rows, i64* keys) {
  FOR_EACH(row, rows) keys[row] = (i64)last_at_most(starts, queries, row) << 32 | ~float_rank(scores[row]);
}
