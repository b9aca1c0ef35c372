// Where a table's gradient goes, a tile at a time: into memory, or straight into Adam's step, which
// saves writing and reading it again.
#pragma once

#include "cpu/adam.h"
#include "cpu/product.h"

namespace daga {

struct TableSink {
  float* gradient;  // [items, width]
  Index width;
  AdamStep adam;
  bool add;  // to what `gradient` holds

  // Takes three streams.
  void expect(Range items, Lookahead& ahead, int first) const {
    const Index at = items.begin * width, size = items.size() * width;
    ahead.aim(first, (adam.values ? adam.values : gradient) + at, size);
    if (adam.values)
      ahead.aim(first + 1, adam.mean + at, size), ahead.aim(first + 2, adam.square + at, size);
  }

  // The rows of `tile` are padded to whole vectors.
  void take(Range items, const float* tile) const {
    const TableSink s = *this;  // a copy, which no store can be taken to change
    for (Index item = items.begin; item < items.end; ++item, tile += round_up(s.width, kLanes))
      each_word_vector<false>(s.width, [&](Index d, Index n) {
        const Index at = item * s.width + d;
        const Vec grad = s.add ? load(tile + d) + load(s.gradient + at, n) : load(tile + d);
        if (s.adam.values)
          s.adam.apply(at, grad, n);
        else
          store(s.gradient + at, grad, n);
      });
  }
};

// to += from * by, for a row `to` that is padded to whole vectors.
template <class T>
DAGA_INLINE void add_row(float* to, const T* from, Index width, float by = 1) {
  each_word_vector<false>(
      width, [&](Index d, Index n) { store(to + d, load(to + d) + load(from + d, n) * by); });
}

}  // namespace daga
