// A counting sort, which lets a thread that owns a tile of items find the entries that name them.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "shared/call.h"

namespace daga {

// `each(put)` calls `put(bucket, entry)` for every entry, and runs twice. `room(count)` gives the
// place for the entries. `starts` is [buckets + 2], and ends up with each bucket's first entry.
template <class Room, class Each>
void counting_sort(Index buckets, Index* starts, Room room, Each each) {
  std::fill_n(starts, buckets + 2, 0);
  each([&](Index bucket, auto) { ++starts[bucket + 2]; });
  std::partial_sum(starts, starts + buckets + 2, starts);
  auto* entries = room(starts[buckets + 1]);
  each([&](Index bucket, auto entry) { entries[starts[bucket + 1]++] = entry; });
}

template <class Entry>
class Buckets {
 public:
  Buckets() = default;

  template <class Each>
  Buckets(Index count, Each each) : starts_(count + 2) {
    auto room = [&](Index size) { return entries_.resize(size), entries_.data(); };
    counting_sort(count, starts_.data(), room, each);
  }

  // In the order in which they were put.
  template <class F>
  DAGA_INLINE void visit(Index bucket, F f) const {
    for (Index e = starts_[bucket], end = starts_[bucket + 1]; e < end; ++e) f(entries_[e]);
  }

 private:
  std::vector<Index> starts_;
  std::vector<Entry> entries_;
};

}  // namespace daga
