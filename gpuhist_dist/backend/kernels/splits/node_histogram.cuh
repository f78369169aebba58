// One column of a task's histogram: built from rows, or its parent's less its sibling's.
#include "splits/gain.cuh"

struct TaskBins {
  const longlong2 *built, *parent;
  longlong2* kept;  // may be `parent`, so a bin is not read again once it is kept

  DEVICE TaskBins(const Histograms& sums, const NodeToEvaluate& task, const Column& column) {
    longlong2* cache = (longlong2*)sums.cache + column.offset;
    int width = sums.width, part = task.build / width * (int)sums.parts + column.part;
    built = (const longlong2*)sums.built + (part * width + task.build % width) * sums.part_bins + column.offset;
    parent = task.subtract_from < 0 ? nullptr : cache + task.subtract_from * sums.part_bins;
    kept = task.keep_in < 0 ? nullptr : cache + task.keep_in * sums.part_bins;
  }

  DEVICE Sums operator[](int bin) const {
    longlong2 own = built[bin];
    if (!parent) return {own.x, own.y};
    longlong2 whole = parent[bin];
    return {whole.x - own.x, whole.y - own.y};
  }

  DEVICE void keep(int bin, Sums sums) const {
    if (kept) kept[bin] = make_longlong2(sums.g, sums.h);
  }
};
