// Copies between a few arrays and the next row of a table: see backend/tables.py.
#include "common/common.cuh"

constexpr int MAX_ARRAYS = 4;

struct Arrays { i64 *words[MAX_ARRAYS], length[MAX_ARRAYS]; };

// table[0] counts the blocks that have run. Launches follow one another and all have the same grid,
// so with 3 blocks the first launch draws 0, 1 and 2, which is row 0, and the next 3, 4 and 5.
KERNEL(256) copy_next_row(i64* table, Arrays arrays, i64 row_words, i64 to_table) {
  __shared__ i64 row;
  if (!threadIdx.x) row = atomic_add(table, 1) / gridDim.x;
  __syncthreads();
  i64* cells = table + 1 + row * row_words;
#pragma unroll
  for (int k = 0; k < MAX_ARRAYS; cells += arrays.length[k++])
    FOR_EACH(i, arrays.length[k]) {
      if (to_table) cells[i] = arrays.words[k][i];
      else arrays.words[k][i] = cells[i];
    }
}
