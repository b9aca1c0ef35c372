// history_bag for both devices: sums of table rows, read straight from the stored histories.
#pragma once

#include <cmath>

#include "backend.h"
#include "shared/arguments.h"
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

// From a Histories of ops/history/signature.py.
inline Histories read_histories(Arguments args, Index rows, Index items, Index width) {
  const ItemLists lists = args.item_lists("lists", rows, items);
  const Index* sources = args.optional<Index>("sources", {lists.entries});
  const Index* hidden = args.optional<Index>("hidden", {rows});
  args.require(args.given("sources") == args.given("hidden"), "sources and hidden go together");
  return {lists, sources, hidden, args.dropout("dropout"), rows, width};
}

// The table's gradient in factors: each kept entry adds its row of grad * scales to its item's.
struct BagGradient {
  Histories histories;
  const float *grad, *scales;  // [rows, width] and [rows]

  // From a BagGradient of ops/history/signature.py.
  static BagGradient read(Arguments args, Index items, Index width) {
    const auto grad = args.tensor<float>("grad", {kAnySize, width});
    const Index rows = grad.sizes[0];
    return {read_histories(args.record("histories"), rows, items, width), grad,
            args.tensor<float>("scales", {rows, 1})};
  }
};

void history_forward(Arguments& args) {
  const auto table = args.floats("table", {kAnySize, kAnySize});
  const Index width = table.sizes[1];
  const auto sums = args.tensor<float>("sums", {kAnySize, kAnySize, width});
  const Index parts = sums.sizes[0], rows = sums.sizes[1];
  float* counts = args.tensor<float>("counts", {parts, rows, 1});
  const Histories histories = read_histories(args.record("histories"), rows, table.sizes[0], width);
  const Call& call = args.start(table.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, parts * rows, histories.spans(), rows * width * 16,
           HistoryForward<T>{histories, table.as<T>(), sums, counts, parts});
  });
}

}  // namespace daga
