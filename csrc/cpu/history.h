// history_bag's gradient on the CPU. Entries are sorted by item, so that a tile of the table's
// gradient is finished while it is in cache.
#pragma once

#include "cpu/buckets.h"
#include "cpu/table_sink.h"
#include "shared/history.h"

namespace daga {

void history_gradient(const Call& call, ItemLists lists, const Index* sources, const Index* hidden,
                      const Index* seed, double rate, Index rows, Index width, const float* grad,
                      const float* scales, float* dtable, AdamState adam) {
  constexpr Index kItems = 32;  // in a tile
  struct Entry {
    Index item, row;
  };
  const Histories histories{lists, sources, hidden, {seed, rate}, rows, width};
  const Index tiles = ceil_div(lists.catalog, kItems), padded = round_up(width, kLanes);
  std::vector<Buckets<Entry>> parts(smaller(2 * call.threads, rows));
  launch(call, parts.size(), 1, rows * 1024, [&](Index part, Index) {
    std::vector<Entry> kept;
    const Range own = share_of(rows, part, parts.size());
    for (Index row = own.begin; row < own.end; ++row)
      histories.visit(row, 0, 1, {0, lists.catalog}, [&](const Index* items, int count) {
        for (int i = 0; i < count; ++i) kept.push_back({items[i], row});
      });
    parts[part] = Buckets<Entry>(tiles, [&](auto put) {
      for (const Entry& entry : kept) put(entry.item / kItems, entry);
    });
  });
  const TableSink sink{dtable, width, adam.advance(), false};
  run_tasks(call, tiles, lists.catalog * width, [&] {
    return [&, sums = Scratch(kItems * padded)](Index tile) mutable {
      sums.zero();
      for (const auto& part : parts)
        part.visit(tile, [&](Entry entry) {
          add_row(sums.data() + entry.item % kItems * padded, grad + entry.row * width, width,
                  scales[entry.row]);
        });
      sink.take({tile * kItems, smaller((tile + 1) * kItems, lists.catalog)}, sums.data());
    };
  });
}

}  // namespace daga
