#pragma once

#include "cpu/backend.h"
#include "evidence/tally.h"
#include "shared/ragged.h"

namespace daga {

struct Visits {
  float count, recent;
};

// Lists whose offsets and ids the bindings have checked.
struct Adjacency {
  const Index *ids, *offsets;
  const Visits* values;
  Index count;

  Range operator[](Index i) const {
    return i < 0 ? Range{0, 0} : Range{offsets[i], offsets[i + 1]};
  }
  // Lists lie far apart, and are too short for the hardware to see them coming.
  void expect(Index i) const {
    const Range list = (*this)[i];
    prefetch(ids + list.begin, smaller(list.size(), 128));
  }
  void add_to(Tally& tally, Index i, float amount) const {
    const Range list = (*this)[i];
    tally.add(ids + list.begin, list.size(), amount);
  }
};

}  // namespace daga
