// history_bag for both devices: sums of table rows, read straight from the stored histories.
#pragma once

#include "backend.h"
#include "shared/ragged.h"
#include "shared/random.h"

namespace daga {

struct Histories {
  static constexpr Index kSpan = kRowVectors * kLanes;  // columns that one task covers
  static constexpr int kAhead = 4;                      // table rows asked for early
  ItemLists lists;
  const Index* sources;  // [entries]; with `hidden`, or both null
  const Index* hidden;   // [rows]: entries from this source are left out; -1 for none
  Dropout dropout;
  Index rows, width;

  DAGA_INLINE Index spans() const { return ceil_div(width, kSpan); }

  // Calls `use(item)` for the kept entries in one of a row's `parts`, as far as their items lie in
  // `owned`. Returns the part's visible entries, dropped ones included. Items are collected before
  // use because a branch on a random bit would stall the table reads.
  template <class T, class Use>
  DAGA_INLINE Index visit(Index row, Index part, Index parts, Range owned, const T* columns,
                          Use use) const {
    const ItemLists lists = this->lists;  // copies, which no store can be taken to change
    const Dropout dropout = this->dropout;
    const Index seed = dropout.seed ? *dropout.seed : 0;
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
      for (int i = 0; i < count; ++i) {
        if (i + kAhead < count) prefetch(columns + kept[i + kAhead] * width, smaller(width, kSpan));
        use(kept[i]);
      }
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

template <class T>
struct HistoryForward : Histories {
  const T* table;
  float* sums;    // [parts, rows, width]
  float* counts;  // [parts, rows]
  Index parts;

  DAGA_INLINE void operator()(Index task, Index span) const {
    Vec total[kRowVectors] = {};
    const Index visible = visit(
        task % rows, task / rows, parts, {0, lists.catalog}, table + span * kSpan, [&](Index item) {
          columns(span,
                  [&](int v, Index d, Index n) { total[v] += load(table + item * width + d, n); });
        });
    columns(span, [&](int v, Index d, Index n) { store(sums + task * width + d, total[v], n); });
    if (span == 0) counts[task] = visible;
  }
};

// With kAtomic, a task is a part of one row. Without, it owns a range of items and goes through
// every row in order, which is deterministic.
template <bool kAtomic>
struct HistoryBackward : Histories {
  const float* grad;  // [rows, width], already scaled
  float* dtable;      // zeroed
  Index parts;

  DAGA_INLINE void scatter(Index row, Index part, Index of, Range owned, Index span) const {
    Vec g[kRowVectors] = {};
    columns(span, [&](int v, Index d, Index n) { g[v] = load(grad + row * width + d, n); });
    visit(row, part, of, owned, dtable + span * kSpan, [&](Index item) {
      columns(span, [&](int v, Index d, Index n) {
        float* to = dtable + item * width + d;
        if constexpr (kAtomic)
          atomic_add(to, g[v], n);
        else
          store(to, load(to, n) + g[v], n);
      });
    });
  }

  DAGA_INLINE void operator()(Index task, Index span) const {
    if (kAtomic) return scatter(task % rows, task / rows, parts, {0, lists.catalog}, span);
    const Index share = ceil_div(lists.catalog, parts);
    for (Index row = 0; row < rows; ++row)
      scatter(row, 0, 1, {task * share, (task + 1) * share}, span);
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

void history_backward(const Call& call, ItemLists lists, const Index* sources, const Index* hidden,
                      const Index* seed, double rate, Index rows, Index width, Index parts,
                      bool atomic, const float* grad, float* dtable) {
  const Histories histories{lists, sources, hidden, {seed, rate}, rows, width};
  const Index work = rows * width * 16;
  if (atomic)
    launch(call, parts * rows, histories.spans(), work,
           HistoryBackward<true>{histories, grad, dtable, parts});
  else
    launch(call, parts, histories.spans(), work,
           HistoryBackward<false>{histories, grad, dtable, parts});
}

}  // namespace daga
