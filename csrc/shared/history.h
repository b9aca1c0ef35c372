// history_bag for both devices: sums of table rows, read straight from the stored histories.
#pragma once

#include <cmath>

#include "backend.h"
#include "shared/ragged.h"
#include "shared/random.h"

namespace daga {

struct Histories {
  static constexpr Index kSpan = kRowVectors * kLanes;  // columns that one task covers
  static constexpr int kAhead = 8;                      // table rows asked for early
  ItemLists lists;
  const Index* sources;  // [entries]; with `hidden`, or both null
  const Index* hidden;   // [rows]: entries from this source are left out; -1 for none
  Dropout dropout;
  Index rows, width;

  DAGA_INLINE Index spans() const { return ceil_div(width, kSpan); }

  // Calls `use(items, count)` for the kept entries in one of a row's `parts`, as far as their items
  // lie in `owned`. Returns the part's visible entries, dropped ones included. Items are collected
  // before use because a branch on a random bit would stall the table reads.
  template <class Use>
  DAGA_INLINE Index visit(Index row, Index part, Index parts, Range owned, Use use) const {
    const ItemLists lists = this->lists;  // copies, which no store can be taken to change
    const Dropout dropout = this->dropout;
    const Index seed = dropout.seed ? *dropout.seed : 0;
    lists.expect(row, rows);
    const Range all = lists[row];
    const Index share = ceil_div(all.size(), parts), begin = all.begin + part * share;
    const Index end = smaller(begin + share, all.end), hide = hidden ? hidden[row] : -1;
    Index visible = 0;
    for (Index start = begin; start < end; start += kGather) {
      Index kept[kGather];
      int count = 0;
      for (Index e = start; e < smaller(start + kGather, end); ++e) {
        const Index item = kept[count] = lists.item(e);
        const bool shown = hide < 0 || sources[e] != hide;
        visible += shown;
        count += shown & (item >= owned.begin) & (item < owned.end) &
                 dropout.keeps(seed, uint32_t(row), uint32_t(e));
      }
      use(kept, count);
    }
    return visible;
  }

  // Calls `f(v, column, columns left)` for each vector of a span.
  template <class F>
  DAGA_INLINE void columns(Index span, F f) const {
    const Index first = span * kSpan;
    if (first + kSpan <= width) {
      DAGA_UNROLL
      for (int v = 0; v < kRowVectors; ++v) f(v, first + v * kLanes, kLanes);
    } else {
      DAGA_UNROLL
      for (int v = 0; v < kRowVectors; ++v)
        if (first + v * kLanes < width) f(v, first + v * kLanes, width - first - v * kLanes);
    }
  }
};

// With one part, the sums are scaled and `counts` takes the scales.
template <class T>
struct HistoryForward : Histories {
  const T* table;
  float* sums;    // [parts, rows, width]
  float* counts;  // [parts, rows]
  Index parts;

  DAGA_INLINE void operator()(Index task, Index span) const {
    Vec total[kRowVectors] = {};
    auto add = [&](const Index* items, int count) {
      for (int i = -kAhead; i < count; ++i) {
        if (i + kAhead < count)
          prefetch(table + items[i + kAhead] * width + span * kSpan, smaller(width, kSpan));
        if (i < 0) continue;
        const T* row = table + items[i] * width;
        columns(span, [&](int v, Index d, Index n) { total[v] += load(row + d, n); });
      }
    };
    const Index visible = visit(task % rows, task / rows, parts, {0, lists.catalog}, add);
    const float by = parts == 1 ? dropout.gain / sqrtf(larger(visible, 1)) : 1;
    columns(span,
            [&](int v, Index d, Index n) { store(sums + task * width + d, total[v] * by, n); });
    if (span == 0) counts[task] = parts == 1 ? by : visible;
  }
};

void history_forward(const Call& call, ItemLists lists, const Index* sources, const Index* hidden,
                     const Index* seed, double rate, Index rows, Index width, Index parts,
                     const void* table, float* sums, float* counts) {
  const Histories histories{lists, sources, hidden, {seed, rate}, rows, width};
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, parts * rows, histories.spans(), rows * width * 16,
           HistoryForward<T>{histories, (const T*)table, sums, counts, parts});
  });
}

}  // namespace daga
