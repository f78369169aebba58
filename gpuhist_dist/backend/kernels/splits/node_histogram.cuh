// One column of a node's histogram: built from rows, or its parent's minus its sibling's.
#include "splits/gain.cuh"

struct NodeHistogram {
  const longlong2 *built, *parent;
  longlong2* kept;  // may be `parent`, so a bin is never read after it is stored

  DEVICE NodeHistogram(const Histograms& hist, const NodeToEvaluate& item, const Column& column) {
    longlong2* cache = (longlong2*)hist.cache + column.offset;
    int width = hist.stage_builds, part = item.build / width * (int)hist.parts + column.part;
    built = (const longlong2*)hist.built + (part * width + item.build % width) * hist.part_bins + column.offset;
    parent = item.subtract_from < 0 ? nullptr : cache + item.subtract_from * hist.part_bins;
    kept = item.cache_slot < 0 ? nullptr : cache + item.cache_slot * hist.part_bins;
  }

  DEVICE Sums operator[](int bin) const {
    longlong2 own = built[bin];
    if (!parent) return {own.x, own.y};
    longlong2 whole = parent[bin];
    return {whole.x - own.x, whole.y - own.y};
  }

  DEVICE void keep(int bin, Sums cell) const {
    if (kept) kept[bin] = make_longlong2(cell.g, cell.h);
  }
};
