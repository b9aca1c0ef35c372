// history_bag's gradient on the CPU. Entries are sorted by item, so that a tile of the table's
// gradient is finished while it is in cache.
#pragma once

#include "cpu/buckets.h"
#include "cpu/table_sink.h"
#include "cpu/tiles.h"
#include "shared/history.h"

namespace daga {

struct HistoryJob {
  Histories histories;
  const float *grad, *scales;  // [rows, width] and [rows]
  float* dtable;
  AdamState adam;
};

template <>
struct Argument<HistoryJob> {
  using Passed =
      std::tuple<Argument<ItemLists>::Passed, uintptr_t, uintptr_t, uintptr_t, double, Index, Index,
                 uintptr_t, uintptr_t, uintptr_t, Argument<AdamState>::Passed>;
  static HistoryJob convert(const Passed& passed, int* fault) {
    const auto [lists, sources, hidden, seed, rate, rows, width, grad, scales, dtable, adam] =
        passed;
    const Histories histories{Argument<ItemLists>::convert(lists, fault),
                              (const Index*)sources,
                              (const Index*)hidden,
                              {(const Index*)seed, rate},
                              rows,
                              width};
    return {histories, (const float*)grad, (const float*)scales, (float*)dtable,
            Argument<AdamState>::convert(adam, fault)};
  }
};

class HistoryGradient {
 public:
  const TableSink sink;

  HistoryGradient(const Call& call, const HistoryJob& job)
      : sink{job.dtable, job.histories.width, job.adam.advance(), false},
        job_(job),
        parts_(smaller(2 * call.threads, job.histories.rows)) {
    const Index rows = job.histories.rows, items = job.histories.lists.catalog;
    launch(call, parts_.size(), 1, rows * 1024, [&](Index part, Index) {
      const Range own = share_of(rows, part, parts_.size());
      Index most = 0, size = 0;
      for (Index row = own.begin; row < own.end; ++row) most += job.histories.lists[row].size();
      const std::unique_ptr<Entry[]> kept(new Entry[most]);
      for (Index row = own.begin; row < own.end; ++row)
        job.histories.visit(row, 0, 1, {0, items}, [&](const Index* found, int count) {
          for (int i = 0; i < count; ++i) kept[size++] = {uint32_t(found[i]), uint32_t(row)};
        });
      parts_[part] = Buckets<Entry>(ceil_div(items, kGradientTile), [&](auto put) {
        for (Index e = 0; e < size; ++e) put(kept[e].item / kGradientTile, kept[e]);
      });
    });
  }

  // `sums` is scratch for kGradientTile padded rows.
  void tile(Index tile, float* sums) const {
    const Index width = sink.width, padded = round_up(width, kLanes);
    std::fill_n(sums, kGradientTile * padded, 0.f);
    for (const auto& part : parts_)
      part.visit(tile, [&](Entry entry) {
        add_row(sums + entry.item % kGradientTile * padded, job_.grad + entry.row * width, width,
                job_.scales[entry.row]);
      });
    sink.take(tile_of(tile, kGradientTile, job_.histories.lists.catalog), sums);
  }

 private:
  struct Entry {
    uint32_t item, row;
  };
  const HistoryJob job_;
  std::vector<Buckets<Entry>> parts_;
};

void history_gradient(const Call& call, HistoryJob job) {
  const HistoryGradient gradient(call, job);
  const Index items = job.histories.lists.catalog, width = job.histories.width;
  run_tasks(call, ceil_div(items, kGradientTile), items * width, [&] {
    return [&, sums = Scratch(kGradientTile * round_up(width, kLanes))](Index tile) {
      gradient.tile(tile, sums.data());
    };
  });
}

}  // namespace daga
