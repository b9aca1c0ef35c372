// Where a table's gradient goes, a tile at a time: into memory, or straight into Adam's step, which
// saves writing and reading it again.
#pragma once

#include "cpu/product.h"
#include "shared/bind.h"

namespace daga {

struct AdamStep {
  float *table, *mean, *square;  // all null for no step
  float beta1, beta2, rate, epsilon;  // the last two hold the bias corrections

  DAGA_INLINE void apply(Index at, Vec grad, Index n) const {
    const Vec old = load(mean + at, n), m = old + (grad - old) * (1 - beta1);
    const Vec v = load(square + at, n) * beta2 + grad * grad * (1 - beta2);
    store(mean + at, m, n);
    store(square + at, v, n);
    store(table + at, load(table + at, n) - m * rate / (square_root(v) + epsilon), n);
  }
};

template <>
struct Argument<AdamStep> {
  using Passed = std::tuple<uintptr_t, uintptr_t, uintptr_t, float, float, float, float>;
  static AdamStep convert(const Passed& passed, int*) {
    const auto [table, mean, square, beta1, beta2, rate, epsilon] = passed;
    return {(float*)table, (float*)mean, (float*)square, beta1, beta2, rate, epsilon};
  }
};

struct TableSink {
  float* gradient;  // [items, width]
  Index width;
  AdamStep adam;
  bool add;  // to what `gradient` holds

  // Takes streams 0 to 2.
  void expect(Range items, Lookahead& ahead) const {
    const Index at = items.begin * width, size = items.size() * width;
    ahead.aim(0, (adam.table ? adam.table : gradient) + at, size);
    if (adam.table) ahead.aim(1, adam.mean + at, size), ahead.aim(2, adam.square + at, size);
  }

  // The rows of `tile` are padded to whole vectors.
  void take(Range items, const float* tile) const {
    const TableSink s = *this;  // a copy, which no store can be taken to change
    for (Index item = items.begin; item < items.end; ++item, tile += round_up(s.width, kLanes))
      each_word_vector<false>(s.width, [&](Index d, Index n) {
        const Index at = item * s.width + d;
        const Vec grad = s.add ? load(tile + d) + load(s.gradient + at, n) : load(tile + d);
        if (s.adam.table)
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
