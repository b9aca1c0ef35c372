// Rows of [factors, width], taken kFactorLanes factors at a time with one number for each in a
// lane.
#pragma once

#include "cpu/backend.h"

namespace daga {

struct FactorBlock {
  Index first, count, width;
  using Sums = Vec[kFactorLanes];  // for each factor, one vector of its columns

  static DAGA_INLINE Index blocks(Index factors) { return ceil_div(factors, kFactorLanes); }
  static DAGA_INLINE FactorBlock at(Index block, Index factors, Index width) {
    return {block * kFactorLanes, smaller(kFactorLanes, factors - block * kFactorLanes), width};
  }

  // Calls `f(i, place of the block's factor i in a row)`.
  template <class F>
  DAGA_INLINE void each(F f) const {
    DAGA_UNROLL
    for (int i = 0; i < kFactorLanes; ++i)
      if (i < count) f(i, (first + i) * width);
  }

  // Calls `f(column, columns left)` for the block's vectors, whichever factor they belong to.
  template <class F>
  DAGA_INLINE void columns(F f) const {
    for (Index end = (first + count) * width, d = first * width; d < end; d += kLanes)
      f(d, end - d);
  }

  template <class A, class B>
  DAGA_INLINE Vec dots(const A* a, const B* b) const {
    Sums partial = {};
    for (Index d = 0; d < width; d += kDotValues<A, B>)
      each([&](int i, Index at) {
        partial[i] = add_products(partial[i], a + at + d, b + at + d, width - d);
      });
    return sums(partial);
  }

  // `by` is a row of one number for each factor.
  template <class T>
  DAGA_INLINE void add(Sums& total, const T* row, const float* by, Index d) const {
    each([&](int i, Index at) { total[i] += load(row + at + d, width - d) * by[first + i]; });
  }

  template <class T>
  DAGA_INLINE void write(const Sums& total, float by, T* row, Index d) const {
    each([&](int i, Index at) { store(row + at + d, total[i] * by, width - d); });
  }

  DAGA_INLINE Vec numbers(const float* row) const { return load(row + first, count); }
  DAGA_INLINE void set_numbers(float* row, Vec x) const { store(row + first, x, count); }
};

}  // namespace daga
