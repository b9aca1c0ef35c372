// history_bag on a GPU.
#pragma once

#include "cuda/team.h"
#include "shared/history.h"

namespace daga {

constexpr int kHistoryParts = 16;  // threads that share each column of a history

// A team takes kVectors vectors of one row, and sums its parts' results in shared memory.
template <class T>
struct HistoryForward : Histories {
  static constexpr int kVectors = 16, kThreads = kHistoryParts * kVectors;
  struct Shared {
    Vec sums[kHistoryParts][kVectors];
    Index visible[kHistoryParts];
  };

  const T* table;
  T* bags;
  float* scales;

  DAGA_INLINE Index tiles() const { return ceil_div(width, kVectors * kLanes); }

  DAGA_INLINE void operator()(Team<kThreads> team, Shared& shared) const {
    const Index row = team.index / tiles(), first = team.index % tiles() * kVectors * kLanes;
    team.each_thread([&](int thread) {
      const int part = thread / kVectors, v = thread % kVectors;
      const Index d = first + v * kLanes;
      if (d >= width) return;
      Vec total{};
      const Index visible =
          visit(row, part, kHistoryParts, {0, lists.catalog}, [&](const Index* items, int count) {
            for (int i = 0; i < count; ++i) total += load(table + items[i] * width + d, width - d);
          });
      shared.sums[part][v] = total;
      if (v == 0) shared.visible[part] = visible;
    });
    team.each(smaller(kVectors, ceil_div(width - first, kLanes)), [&](Index v) {
      Vec total{};
      Index visible = 0;
      for (int part = 0; part < kHistoryParts; ++part)
        total += shared.sums[part][v], visible += shared.visible[part];
      const Index d = first + v * kLanes;
      store(bags + row * width + d, total * scale(visible), width - d);
      if (d == 0) scales[row] = scale(visible);
    });
  }
};

void history_forward(Arguments& args) {
  const HistoryInputs in(args);
  const auto bags = args.floats("bags", in.table.dtype, {in.rows, in.width});
  const Call& call = args.start(in.table.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const HistoryForward<T> kernel{in.histories, in.table.as<T>(), bags.as<T>(), in.scales};
    launch_teams(call, in.rows * kernel.tiles(), kernel);
  });
}

// With kAtomic, a task is a part of one row. Without, it owns a range of items and goes through
// every row in order, which is deterministic.
template <bool kAtomic>
struct HistoryScatter : BagGradient {
  static constexpr Index kParts = kAtomic ? kHistoryParts : 256;
  float* dtable;
  int* touched;  // flags, set for the rows that are added to; or null

  DAGA_INLINE void scatter(Index row, Index part, Index parts, Range owned, Index vector) const {
    const Index width = histories.width, d = vector * kLanes, n = width - d;
    const Vec g = load(grad + row * width + d, n) * scales[row];
    histories.visit(row, part, parts, owned, [&](const Index* items, int count) {
      for (int i = 0; i < count; ++i) {
        float* to = dtable + items[i] * width + d;
        if (touched && d == 0) touched[items[i]] = 1;
        if constexpr (kAtomic)
          atomic_add(to, g, n);
        else
          store(to, load(to, n) + g, n);
      }
    });
  }

  DAGA_INLINE void operator()(Index task, Index vector) const {
    const Index rows = histories.rows, items = histories.lists.catalog;
    if (kAtomic) return scatter(task % rows, task / rows, kParts, {0, items}, vector);
    const Range owned = share_of(items, task, kParts);
    for (Index row = 0; row < rows && owned.size(); ++row) scatter(row, 0, 1, owned, vector);
  }

  void run(const Call& call) const {
    const Index tasks = kAtomic ? kParts * histories.rows : kParts;
    launch(call, tasks, ceil_div(histories.width, kLanes), 0, *this);
  }
};

template <bool kClearsFirst>
void scatter_histories(Arguments& args) {
  const auto dtable = args.tensor<float>("dtable", {kAnySize, kAnySize});
  const Index items = dtable.sizes[0], width = dtable.sizes[1];
  const auto factors = BagGradient::read(args.record("factors"), items, width);
  int* touched = kClearsFirst ? nullptr : args.optional<int>("touched", {items});
  const bool deterministic = args.flag("deterministic");
  const Call& call = args.start();
  if (kClearsFirst) clear(call, dtable, items * width);
  if (deterministic) return HistoryScatter<false>{factors, dtable, touched}.run(call);
  HistoryScatter<true>{factors, dtable, touched}.run(call);
}

void history_gradient(Arguments& args) { scatter_histories<true>(args); }
void add_history_gradient(Arguments& args) { scatter_histories<false>(args); }

}  // namespace daga
