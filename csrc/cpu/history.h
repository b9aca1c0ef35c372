// history_bag on the CPU.
#pragma once

#include "cpu/buckets.h"
#include "cpu/table_sink.h"
#include "cpu/tiles.h"
#include "shared/history.h"

namespace daga {

template <class T>
struct HistoryForward : Histories {
  static constexpr Index kSpan = kRowVectors * kLanes;  // columns that one task covers
  static constexpr int kAhead = 8;                      // table rows asked for early
  const T* table;
  float *bags, *scales;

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

  DAGA_INLINE void operator()(Index row, Index span) const {
    Vec total[kRowVectors] = {};
    auto add = [&](const Index* items, int count) {
      for (int i = -kAhead; i < count; ++i) {
        if (i + kAhead < count)
          prefetch(table + items[i + kAhead] * width + span * kSpan, smaller(width, kSpan));
        if (i < 0) continue;
        const T* from = table + items[i] * width;
        columns(span, [&](int v, Index d, Index n) { total[v] += load(from + d, n); });
      }
    };
    const float by = scale(visit(row, 0, 1, {0, lists.catalog}, add));
    columns(span,
            [&](int v, Index d, Index n) { store(bags + row * width + d, total[v] * by, n); });
    if (span == 0) scales[row] = by;
  }
};

// `bags` is float32, whatever the table is.
void history_forward(Arguments& args) {
  const HistoryInputs in(args);
  float* bags = args.tensor<float>("bags", {in.rows, in.width});
  const Call& call = args.start(in.table.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const HistoryForward<T> kernel{in.histories, in.table.as<T>(), bags, in.scales};
    launch(call, in.rows, ceil_div(in.width, kernel.kSpan), in.rows * in.width * 16, kernel);
  });
}

// Entries are sorted by item, so that a tile of the table's gradient is finished while it is in
// cache.
class HistoryGradient {
 public:
  const TableSink sink;

  HistoryGradient(const Call& call, const BagGradient& factors, const TableSink& sink)
      : sink(sink), factors_(factors), parts_(smaller(2 * call.threads, factors.histories.rows)) {
    const Index rows = factors.histories.rows, items = factors.histories.lists.catalog;
    launch(call, parts_.size(), 1, rows * 1024, [&](Index part, Index) {
      const Range own = share_of(rows, part, parts_.size());
      Index most = 0, size = 0;
      for (Index row = own.begin; row < own.end; ++row) most += factors.histories.lists[row].size();
      const std::unique_ptr<Entry[]> kept(new Entry[most]);
      for (Index row = own.begin; row < own.end; ++row)
        factors.histories.visit(row, 0, 1, {0, items}, [&](const Index* found, int count) {
          for (int i = 0; i < count; ++i) kept[size++] = {uint32_t(found[i]), uint32_t(row)};
        });
      parts_[part] = Buckets<Entry>(ceil_div(items, kGradientTile), [&](auto put) {
        for (Index e = 0; e < size; ++e) put(kept[e].item / kGradientTile, kept[e]);
      });
    });
  }

  void run(const Call& call) const {
    const Index items = factors_.histories.lists.catalog, width = sink.width;
    run_tasks(call, ceil_div(items, kGradientTile), items * width, [&] {
      return [&, sums = Scratch(kGradientTile * round_up(width, kLanes))](Index i) {
        tile(i, sums.data());
      };
    });
  }

  // `sums` is scratch for kGradientTile padded rows.
  void tile(Index tile, float* sums) const {
    const Index width = sink.width, padded = round_up(width, kLanes);
    std::fill_n(sums, kGradientTile * padded, 0.f);
    for (const auto& part : parts_)
      part.visit(tile, [&](Entry entry) {
        add_row(sums + entry.item % kGradientTile * padded, factors_.grad + entry.row * width,
                width, factors_.scales[entry.row]);
      });
    sink.take(tile_of(tile, kGradientTile, factors_.histories.lists.catalog), sums);
  }

 private:
  struct Entry {
    uint32_t item, row;
  };
  const BagGradient factors_;
  std::vector<Buckets<Entry>> parts_;
};

void history_gradient(Arguments& args) {
  const auto dtable = args.tensor<float>("dtable", {kAnySize, kAnySize});
  const Index width = dtable.sizes[1];
  const auto factors = BagGradient::read(args.record("factors"), dtable.sizes[0], width);
  args.flag("deterministic");  // which this always is
  const Call& call = args.start();
  HistoryGradient(call, factors, {dtable, width, AdamStep{}, false}).run(call);
}

}  // namespace daga
