// A small matrix product for operands that are already in cache, so that the kernels can fuse it
// with what comes before and after.
#pragma once

#include "cpu/words.h"

namespace daga {

// Operands are words, and their strides count words.
struct Left {
  const float* data;
  Index row, step;
};
struct Right {
  const float* data;
  Index step;
};
struct Result {
  float* data;
  Index row;
};

// Memory that will be needed next. A product fetches it a little at every step while its own
// operands come from cache, so the wait for memory hides behind the arithmetic.
class Lookahead {
 public:
  struct Run {
    uintptr_t next, pace;
  };

  // Lower streams are fetched first.
  template <class T>
  void aim(int stream, const T* from, Index count) {
    streams_[stream] = {uintptr_t(from), uintptr_t(from + count)};
  }

  DAGA_INLINE Run take(Index steps) {
    for (Stream& s : streams_)
      if (s.next < s.end) return {std::exchange(s.next, s.next + steps * kPace), kPace};
    return {uintptr_t(this), 0};
  }

 private:
  static constexpr Index kPace = 32;  // bytes a step
  struct Stream {
    uintptr_t next = 0, end = 0;
  } streams_[4];
};

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;  // as many sums as the registers hold

template <bool kPairs, int kRows, int kVectors, class Finish>
DAGA_INLINE void product_tile(Left a, Right b, Index rows, Index depth, Lookahead* ahead,
                              Finish finish) {
  const float* from[kRows];
  DAGA_UNROLL
  for (int r = 0; r < kRows; ++r) from[r] = a.data + smaller(r, rows - 1) * a.row;
  Vec sums[kRows][kVectors];
  DAGA_UNROLL
  for (int r = 0; r < kRows; ++r) {
    DAGA_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = Vec{};
  }
  auto fetch = ahead ? ahead->take(depth) : Lookahead::Run{uintptr_t(b.data), 0};
  for (Index k = 0, at = 0; k < depth; ++k, at += a.step, b.data += b.step) {
    __builtin_prefetch(reinterpret_cast<const void*>(fetch.next), 0, 2);
    fetch.next += fetch.pace;
    Vec column[kVectors];
    DAGA_UNROLL
    for (int v = 0; v < kVectors; ++v) column[v] = reinterpret_cast<const Vec*>(b.data)[v];
    DAGA_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec word = splat_word(from[r] + at);
      DAGA_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = multiply_add<kPairs>(sums[r][v], word, column[v]);
    }
  }
  DAGA_UNROLL
  for (int r = 0; r < kRows; ++r)
    if (r < rows) finish(r, sums[r]);
}

template <bool kPairs, int kVectors>
__attribute__((noinline)) void product_strip(Result c, Left a, Right b, Index rows, Index depth,
                                             bool accumulate, Lookahead* ahead) {
  auto finish = [&](int r, const Vec(&sums)[kVectors]) {
    Vec* to = reinterpret_cast<Vec*>(c.data + r * c.row);
    DAGA_UNROLL
    for (int v = 0; v < kVectors; ++v) to[v] = accumulate ? to[v] + sums[v] : sums[v];
  };
  for (; rows > 4; rows -= kTileRows, a.data += kTileRows * a.row, c.data += kTileRows * c.row)
    product_tile<kPairs, kTileRows, kVectors>(a, b, rows, depth, ahead, finish);
  if (rows > 2)
    product_tile<kPairs, 4, kVectors>(a, b, rows, depth, ahead, finish);
  else if (rows > 0)
    product_tile<kPairs, 2, kVectors>(a, b, rows, depth, ahead, finish);
}

// c [rows, columns] = a [rows, depth] * b [depth, columns]. The rows of b and c are aligned and
// padded to whole vectors.
template <bool kPairs = false, int kVectors = kTileVectors>
void product(Result c, Left a, Right b, Index rows, Index columns, Index depth,
             bool accumulate = false, Lookahead* ahead = nullptr) {
  for (; columns > (kVectors - 1) * kLanes; columns -= kVectors * kLanes) {
    product_strip<kPairs, kVectors>(c, a, b, rows, depth, accumulate, ahead);
    c.data += kVectors * kLanes;
    b.data += kVectors * kLanes;
  }
  if constexpr (kVectors > 1)
    product<kPairs, kVectors - 1>(c, a, b, rows, columns, depth, accumulate, ahead);
}

}  // namespace daga
