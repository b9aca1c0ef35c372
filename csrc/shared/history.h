// What both devices' kernels for history_bag share: reading the stored histories.
#pragma once

#include <cmath>

#include "backend.h"
#include "shared/arguments.h"
#include "shared/ragged.h"
#include "shared/random.h"

namespace daga {

struct Histories {
  ItemLists lists;
  const Index* sources;  // [entries]; with `hidden`, or both null
  const Index* hidden;   // [rows]: entries from this source are left out; -1 for none
  Dropout dropout;
  Index rows, width;

  DAGA_INLINE float scale(Index visible) const { return dropout.gain / sqrtf(larger(visible, 1)); }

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

// What the forward pass reads, but for its result.
struct HistoryInputs {
  const Tensor<void> table;
  const Tensor<float> scales;
  const Index rows = scales.sizes[0], width = table.sizes[1];
  const Histories histories;

  explicit HistoryInputs(Arguments& args)
      : table(args.floats("table", {kAnySize, kAnySize})),
        scales(args.tensor<float>("scales", {kAnySize, 1})),
        histories(read_histories(args.record("histories"), rows, table.sizes[0], width)) {}
};

}  // namespace daga
