// history_bag's gradient on a GPU.
#pragma once

#include "shared/history.h"

namespace daga {

// With kAtomic, a task is a part of one row. Without, it owns a range of items and goes through
// every row in order, which is deterministic.
template <bool kAtomic>
struct HistoryGradient : Histories {
  const float *grad, *scales;  // [rows, width] and [rows]
  float* dtable;               // zeroed
  Index parts;

  DAGA_INLINE void scatter(Index row, Index part, Index of, Range owned, Index span) const {
    const Index d = span * kLanes, n = width - d;
    const Vec g = load(grad + row * width + d, n) * scales[row];
    visit(row, part, of, owned, [&](const Index* items, int count) {
      for (int i = 0; i < count; ++i) {
        float* to = dtable + items[i] * width + d;
        if constexpr (kAtomic)
          atomic_add(to, g, n);
        else
          store(to, load(to, n) + g, n);
      }
    });
  }

  DAGA_INLINE void operator()(Index task, Index span) const {
    if (kAtomic) return scatter(task % rows, task / rows, parts, {0, lists.catalog}, span);
    const Index share = ceil_div(lists.catalog, parts);
    for (Index row = 0; row < rows; ++row)
      scatter(row, 0, 1, {task * share, (task + 1) * share}, span);
  }
};

struct Zero {
  float* values;
  DAGA_INLINE void operator()(Index i, Index) const { values[i] = 0; }
};

void history_gradient(Arguments& args) {
  const auto dtable = args.tensor<float>("dtable", {kAnySize, kAnySize});
  const auto [histories, grad, scales] =
      BagGradient::read(args.record("factors"), dtable.sizes[0], dtable.sizes[1]);
  const bool atomic = !args.flag("deterministic");
  const Call& call = args.start();
  launch(call, dtable.sizes[0] * dtable.sizes[1], 1, 0, Zero{dtable});
  const Index spans = ceil_div(histories.width, kLanes), parts = atomic ? 16 : 64;
  if (atomic)
    launch(call, parts * histories.rows, spans, 0,
           HistoryGradient<true>{histories, grad, scales, dtable, parts});
  else
    launch(call, parts, spans, 0, HistoryGradient<false>{histories, grad, scales, dtable, parts});
}

}  // namespace daga
