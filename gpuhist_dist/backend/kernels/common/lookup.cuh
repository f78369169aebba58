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

#ifndef COARSE
#define COARSE 0  // the page's coarseness
#endif
constexpr int CODE_BITS = 8 >> COARSE, MISSING_CODE = (1 << CODE_BITS) - 1, COARSE_STEP = NARROW_MISSING / MISSING_CODE;

// The bytes that a lane takes in the copy by column, and a row's code within its byte.
DEVICE u32 copied_bytes(const Page& page) { return (((int)page.n_rows - 1) >> COARSE) + 1; }
DEVICE u32 code_in_byte(u32 byte, int row) { return byte >> (row & ((1 << COARSE) - 1)) * CODE_BITS & MISSING_CODE; }

DEVICE int bin_in_byte(const Place& place, int byte) {
  const int bin = byte >> place.shift & place.mask;
  return bin == place.missing ? WIDE_MISSING : bin;
}

// WIDE_MISSING for a missing value of any column.
DEVICE int bin_at(const Page& page, i64 row, int feature) {
  if (page.sparse) {
    i64 at = find_entry(page.row_start, page.features, row, feature);
    return at < 0 ? WIDE_MISSING : page.wide[at];
  }
  const Place place = page.places[feature];
  if (place.column >= page.n_lanes) return page.wide[row * page.n_wide + place.column - page.n_lanes];
  return bin_in_byte(place, page.narrow[narrow_index(page.n_rows, page.n_lanes, row, place.column)]);
}

// A threshold on a lane, as one word: wrap << 24 | limit << 16 | shift. Bits 5 to 15 are free for the
// caller. `shift` moves the feature's bits to the top of a word, where lower features do not matter.
// Adding `wrap` then turns the missing bin, which is all ones, into zero if it is to go left.
//
// Take a feature in bits 2 to 4, whose missing values (7) and bins below 3 go left. The shift is
// 27, a bin counts 32 in the top byte, wrap is 32 and limit 128. Missing becomes 0, bin 2 becomes 96
// and bin 3 becomes 128, which reaches the limit and goes right.
DEVICE u32 threshold_test(const Place& place, const Node& split) {
  const u32 bits = __popc(place.mask), unit = 256 >> bits, wraps = split.missing_left && place.missing >= 0;
  return wraps * unit << 24 | (split.bin + wraps) * unit << 16 | (32 - bits - place.shift);
}
DEVICE bool goes_right(u32 test, u32 byte) { return (byte << test % 32) + test >= __byte_perm(test, 0, 0x2444); }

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
