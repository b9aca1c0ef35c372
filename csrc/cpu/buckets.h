// A counting sort, which lets a thread that owns a tile of items find the entries that name them.
#pragma once

#include <vector>

#include "shared/call.h"

namespace daga {

template <class Entry>
class Buckets {
 public:
  Buckets() = default;

  // `each(put)` calls `put(bucket, entry)` for every entry. It runs twice.
  template <class Each>
  Buckets(Index count, Each each) : starts_(count + 2) {
    each([&](Index bucket, Entry) { ++starts_[bucket + 2]; });
    for (size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
    entries_.resize(starts_.back());
    each([&](Index bucket, Entry entry) { entries_[starts_[bucket + 1]++] = entry; });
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
