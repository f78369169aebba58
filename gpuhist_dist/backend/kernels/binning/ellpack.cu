// Turning raw rows into pages of bins, and back.
#include "common/lookup.cuh"

DEVICE int bin_of(const Edges& edges, int feature, float value) {
  if (value != value) return WIDE_MISSING;
  return last_at_most(edges.values + edges.start[feature], edges.count[feature], value);
}

// blockIdx.y steps through the page's lanes, 32 at a time. A thread's binary search stays in its
// own column of the shared table, and so in its own bank. A launch writes one feature of each lane,
// or none where `feature_at` is -1. The first sets the bytes, and later ones add their bits.
KERNEL(256) fill_narrow(RawRows rows, Edges edges, const int* feature_at, Page page, i64 first_row, i64 is_first) {
  __shared__ float table[256][32];
  for (int first_lane = blockIdx.y * 32; first_lane < page.n_lanes; first_lane += gridDim.y * 32) {
    int stride = group_width(page.n_lanes, first_lane), width = min(stride, 32), column_index = first_lane + lane() % width;
    int feature = feature_at[column_index], bins = feature < 0 ? 0 : edges.count[feature];
    if (!__syncthreads_or(is_first || bins)) continue;
    for (int bin = threadIdx.x / 32; bin < 256; bin += 8)
      table[bin][lane()] = bin < bins ? edges.values[edges.start[feature] + bin] : infinity();
    __syncthreads();
    const Place place = bins ? page.places[feature] : Place{0, 0, NARROW_MISSING};
    const float* column = rows.values + max(feature, 0) * rows.column_stride;
    u8* out = page.narrow + narrow_index(page.n_rows, page.n_lanes, first_row, column_index);
    int rows_at_once = 256 / width;
    for (i64 row = (i64)blockIdx.x * 4 * rows_at_once + threadIdx.x / width; row < rows.n_rows && (is_first || bins);
         row += (i64)gridDim.x * 4 * rows_at_once) {
      float values[4];
      u8 earlier[4];
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const i64 own = min(row + k * rows_at_once, rows.n_rows - 1);
        values[k] = column[own * rows.row_stride];
        earlier[k] = is_first || row + k * rows_at_once != own ? 0 : out[own * stride];
      }
#pragma unroll
      for (int k = 0; k < 4; k++) {
        int bin = 0;
#pragma unroll
        for (int step = 128; step; step /= 2)
          if (table[bin + step][lane()] <= values[k]) bin += step;
        if (row + k * rows_at_once < rows.n_rows)
          out[(row + k * rows_at_once) * stride] = earlier[k] | (values[k] == values[k] && bins ? bin : place.mask) << place.shift;
      }
    }
  }
}

KERNEL(256) fill_wide(RawRows rows, Edges edges, const int* feature_at, Page page, i64 first_row) {
  FOR_EACH(cell, rows.n_rows * page.n_wide) {
    int feature = feature_at[page.n_lanes + cell % page.n_wide];
    page.wide[first_row * page.n_wide + cell] = bin_of(edges, feature, value_at(rows, cell / page.n_wide, feature));
  }
}

// The rows' entries go to the page from `first_value` on.
KERNEL(256) fill_sparse(RawRows rows, i64 n_values, Edges edges, Page page, i64 first_row, i64 first_value) {
  FOR_EACH(row, rows.n_rows + 1) page.row_start[first_row + row] = first_value + rows.row_start[row];
  FOR_EACH(at, n_values) {
    page.features[first_value + at] = rows.features[at];
    page.wide[first_value + at] = bin_of(edges, rows.features[at], rows.values[at]);
  }
}

KERNEL(256) copy_by_column(Page page) {
  FOR_EACH(row, page.n_rows)
  for (int first = 0; first < page.n_copied; first += 16) {
    uint4 bins = *(const uint4*)(page.narrow + narrow_index(page.n_rows, page.n_lanes, row, first));
    u32 words[4] = {bins.x, bins.y, bins.z, bins.w};
#pragma unroll
    for (int k = 0; k < 16; k++)
      if (first + k < page.n_copied) page.by_column[(first + k) * page.n_rows + row] = words[k / 4] >> 8 * (k % 4);
  }
}

// Four threads share the rows of a byte, and each takes 16 lanes of every group.
KERNEL(256) copy_coarsely(Page page) {
  const i64 n_bytes = copied_bytes(page);
  FOR_EACH(i, 4 * n_bytes)
  for (int first = i % 4 * 16; first < page.n_copied; first += GROUP_LANES) {
    u32 codes[16] = {};
#pragma unroll
    for (int nth = 0; nth < 1 << COARSE; nth++) {
      const i64 row = min((i / 4 << COARSE) + nth, page.n_rows - 1);
      const uint4 bins = *(const uint4*)(page.narrow + narrow_index(page.n_rows, page.n_lanes, row, first));
      const u32 words[4] = {bins.x, bins.y, bins.z, bins.w};
#pragma unroll
      for (int k = 0; k < 16; k++) codes[k] |= (words[k / 4] >> 8 * (k % 4) & 255) / COARSE_STEP << nth * CODE_BITS;
    }
#pragma unroll
    for (int k = 0; k < 16; k++)
      if (first + k < page.n_copied) page.by_column[(first + k) * n_bytes + i / 4] = codes[k];
  }
}

// Copies the lanes that a tree has sampled into fewer groups, through which blockIdx.y steps. A
// thread writes the same four lanes of many rows, so a warp reads only a few rows at once.
KERNEL(256) pack_lanes(Page page, const Column* columns, u8* packed, i64 n_lanes) {
  for (int group = blockIdx.y * GROUP_LANES; group < n_lanes; group += gridDim.y * GROUP_LANES) {
    const int words = group_width(n_lanes, group) / 4, first = group + threadIdx.x % words * 4;
    const u8* sources[4];
    u32 strides[4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
      int source = columns[first + k].source;
      sources[k] = page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, source);
      strides[k] = group_width(page.n_lanes, source);
    }
    u32* out = (u32*)(packed + narrow_index(page.n_rows, n_lanes, 0, first));
    const u32 step = gridDim.x * 256 / words, last = page.n_rows - 1;
    for (u32 row = (blockIdx.x * 256 + threadIdx.x) / words; row <= last; row += 4 * step) {
      u32 word[4] = {};
#pragma unroll
      for (int i = 0; i < 16; i++) word[i / 4] |= sources[i % 4][(u64)min(row + i / 4 * step, last) * strides[i % 4]] << i % 4 * 8;
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (row + i * step <= last) out[(u64)(row + i * step) * words] = word[i];
    }
  }
}

// Each bin's lowest value, which every split made from these bins treats like the original.
// `first` and `count` are in cells of the row-major matrix, or in entries of a sparse page.
KERNEL(256) decode(Page page, Edges edges, i64 n_features, i64 first, i64 count, float* values) {
  FOR_EACH(i, count) {
    i64 at = first + i;
    int feature = page.sparse ? page.features[at] : at % n_features;
    int bin = page.sparse ? page.wide[at] : bin_at(page, at / n_features, feature);
    values[i] = bin == WIDE_MISSING ? not_a_number() : edges.values[edges.start[feature] + bin];
  }
}
