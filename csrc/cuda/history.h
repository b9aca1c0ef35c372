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

void history_gradient(const Call& call, ItemLists lists, const Index* sources, const Index* hidden,
                      const Index* seed, double rate, Index rows, Index width, const float* grad,
                      const float* scales, float* dtable, Index parts, bool atomic) {
  const Histories histories{lists, sources, hidden, {seed, rate}, rows, width};
  const Index spans = ceil_div(width, kLanes);
  if (atomic)
    launch(call, parts * rows, spans, 0,
           HistoryGradient<true>{histories, grad, scales, dtable, parts});
  else
    launch(call, parts, spans, 0, HistoryGradient<false>{histories, grad, scales, dtable, parts});
}

}  // namespace daga
