// Checked views of packed rows. A bad value reports a fault and reads as an empty range, so no
// kernel leaves its buffers whatever the offsets hold.
#pragma once

#include "shared/call.h"

namespace daga {

struct Range {
  Index begin, end;
  DAGA_INLINE Index size() const { return end - begin; }
};

// Share i of `parts` nearly equal shares of [0, n).
DAGA_INLINE Range share_of(Index n, Index i, Index parts) {
  return {n * i / parts, n * (i + 1) / parts};
}

DAGA_INLINE Range checked_range(const Index* offsets, Index i, Index limit, int* fault) {
  const Range range{offsets[i], offsets[i + 1]};
  if (range.begin >= 0 && range.begin <= range.end && range.end <= limit &&
      (i > 0 || range.begin == 0))
    return range;
  report(fault, kBadOffsets);
  return {0, 0};
}

// The first position in the sorted values[0, n) that holds `target` or more.
DAGA_INLINE Index lower_bound(const Index* values, Index n, Index target) {
  Index low = 0;
  while (n > 0) {
    const Index half = n / 2;
    low += values[low + half] < target ? n - half : 0;
    n = half;
  }
  return low;
}

struct Groups {
  const Index* offsets;  // [count + 1]
  Index count, rows;
  int* fault;

  DAGA_INLINE Range operator[](Index g) const { return checked_range(offsets, g, rows, fault); }

  // The rows after the last group.
  DAGA_INLINE Range padding() const {
    const Index used = offsets[count];
    if (used >= 0 && used <= rows && (count > 0 || used == 0)) return {used, rows};
    report(fault, kBadOffsets);
    return {rows, rows};
  }

  // The group that holds `row`; `count` for padding.
  DAGA_INLINE Index holding(Index row) const { return lower_bound(offsets + 1, count, row + 1); }

  // The rows of that group; none for padding.
  DAGA_INLINE Range around(Index row) const {
    const Index g = holding(row);
    return g < count ? (*this)[g] : Range{0, 0};
  }
};

// One list of item ids for each row of a batch.
struct ItemLists {
  const Index* items;    // [entries]
  const Index* offsets;  // [count + 1]; null when every list is one item
  const Index* rows;     // the list of each batch row, -1 for none; null when row r has list r
  Index count, entries, catalog;  // count is -1 when there are no lists at all
  int* fault;

  DAGA_INLINE Range operator[](Index row) const {
    const Index list = rows ? rows[row] : row;
    if (list < -1 || list >= count) report(fault, kBadRow);
    if (list < 0 || list >= count) return {0, 0};
    return offsets ? checked_range(offsets, list, entries, fault) : Range{list, list + 1};
  }

  // On a CPU, asks for the lists that follow `row`'s in a batch of `size`: they lie far apart.
  DAGA_INLINE void expect([[maybe_unused]] Index row, [[maybe_unused]] Index size) const {
#ifndef __CUDACC__
    if (!rows || !offsets) return;
    if (row + 4 < size && rows[row + 4] >= 0 && rows[row + 4] < count)
      __builtin_prefetch(offsets + rows[row + 4]);
    const Range next = row + 2 < size ? (*this)[row + 2] : Range{0, 0};
    for (Index e = next.begin; e < smaller(next.end, next.begin + 256); e += 8)
      __builtin_prefetch(items + e);
#endif
  }

  // -1 for an id outside the catalogue.
  DAGA_INLINE Index item(Index entry) const {
    const Index id = items[entry];
    if (id >= 0 && id < catalog) return id;
    report(fault, kBadItem);
    return -1;
  }

  // Calls `f(entry, item)` for a row's items.
  template <class F>
  DAGA_INLINE void each(Index row, F f) const {
    const Range list = (*this)[row];
    for (Index e = list.begin; e < list.end; ++e)
      if (const Index id = item(e); id >= 0) f(e, id);
  }
};

}  // namespace daga
