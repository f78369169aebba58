// Sorts each query's rows by falling score; ties keep their order.
#include "common/common.cuh"

// A row's position is the number of rows that sort before it. For queries of the usual sizes, counting
// them beats any sort. Adding 1 to the keys of earlier rows breaks ties.
KERNEL(256) order_by_counting(const float* scores, const i64* starts, i64 queries, i64 rows, i64* order) {
  FOR_EACH(row, rows) {
    int query = last_at_most(starts, queries, row), size = starts[query + 1] - starts[query];
    int index = row - starts[query], position = 0;
    const float* own = scores + starts[query];
    u32 key = float_to_key(scores[row]);
    for (int other = 0; other < size; other++) position += float_to_key(own[other]) + (u64)(other < index) > key;
    order[starts[query] + position] = row;
  }
}

KERNEL(256) sort_keys(const float* scores, const i64* starts, i64 queries, i64 rows, i64* keys) {
  FOR_EACH(row, rows) keys[row] = (i64)last_at_most(starts, queries, row) << 32 | ~float_to_key(scores[row]);
}
