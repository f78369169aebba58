// Reading raw rows and pages of bins.
#include "records.cuh"

// Where a sparse row holds `feature`, or -1.
DEVICE i64 find_entry(const i64* row_start, const int* features, i64 row, int feature) {
  i64 begin = row_start[row];
  int count = row_start[row + 1] - begin;
  if (!count) return -1;
  i64 at = begin + last_at_most(features + begin, count, feature);
  return features[at] == feature ? at : -1;
}

DEVICE float not_a_number() { return __uint_as_float(0x7fc00000u); }

DEVICE float value_at(const RawRows& rows, i64 row, int feature) {
  if (!rows.sparse) return rows.values[row * rows.row_stride + feature * rows.column_stride];
  i64 at = find_entry(rows.row_start, rows.features, row, feature);
  return at < 0 ? not_a_number() : rows.values[at];
}

DEVICE int group_width(i64 n_lanes, int lane) {
  return min((int)n_lanes - (lane & -GROUP_LANES), GROUP_LANES);
}

DEVICE i64 narrow_index(i64 n_rows, i64 n_lanes, i64 row, int lane) {
  return (lane & -GROUP_LANES) * n_rows + row * group_width(n_lanes, lane) + (lane & (GROUP_LANES - 1));
}

// WIDE_MISSING for a missing value of any column.
DEVICE int bin_at(const Page& page, i64 row, int feature) {
  if (page.sparse) {
    i64 at = find_entry(page.row_start, page.features, row, feature);
    return at < 0 ? WIDE_MISSING : page.wide[at];
  }
  int column_index = page.column_of[feature];
  if (column_index >= page.n_lanes) return page.wide[row * page.n_wide + column_index - page.n_lanes];
  int bin = page.narrow[narrow_index(page.n_rows, page.n_lanes, row, column_index)];
  return bin == NARROW_MISSING ? WIDE_MISSING : bin;
}

// `bin_at` for several rows of a dense page, with all loads under way together. A negative row
// gets any bin.
template <int COUNT>
DEVICE void load_bins(const Page& page, int feature, const int (&rows)[COUNT], int (&bins)[COUNT]) {
  const int column_index = page.column_of[feature];
  if (column_index >= page.n_lanes) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) bins[k] = page.wide[max(rows[k], 0) * page.n_wide + column_index - page.n_lanes];
    return;
  }
  const bool copied = column_index < page.n_copied;
  const u8* column = copied ? page.by_column + column_index * page.n_rows : page.narrow + narrow_index(page.n_rows, page.n_lanes, 0, column_index);
  const u32 stride = copied ? 1 : group_width(page.n_lanes, column_index);
#pragma unroll
  for (int k = 0; k < COUNT; k++) bins[k] = column[(u64)(u32)max(rows[k], 0) * stride];
#pragma unroll
  for (int k = 0; k < COUNT; k++) bins[k] = bins[k] == NARROW_MISSING ? WIDE_MISSING : bins[k];
}

DEVICE bool is_listed(const TreeState& tree, int node, int category) {
  return category < 32 * tree.category_words &&
         tree.categories[node * tree.category_words + category / 32] >> category % 32 & 1;
}

DEVICE bool bin_goes_left(const TreeState& tree, int node, int bin) {
  const Node& split = tree.nodes[node];
  if (bin == WIDE_MISSING) return split.missing_left;
  return split.bin < 0 ? !is_listed(tree, node, bin) : bin < split.bin;
}

// `feature` is the node's, as this page or these rows number it.
DEVICE bool goes_left(const Page& page, const TreeState& tree, int node, i64 row, int feature) {
  return bin_goes_left(tree, node, bin_at(page, row, feature));
}

DEVICE bool goes_left(const RawRows& rows, const TreeState& tree, int node, i64 row, int feature) {
  const Node& split = tree.nodes[node];
  float value = value_at(rows, row, feature);
  if (value != value) return split.missing_left;
  if (split.bin >= 0) return value < split.threshold;
  return !(value >= 0.f && value < WIDE_MISSING && is_listed(tree, node, (int)value));
}
