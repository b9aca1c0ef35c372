// A small matrix product for operands that are already in cache, so that the kernels can fuse it
// with what comes before and after.
#pragma once

#include "cpu/backend.h"
#include "shared/ragged.h"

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
    streams_[stream] = {uintptr_t(from), uintptr_t(from + count), kPace, 0, 0};
  }

  // Rows that lie too far apart for the hardware to see them coming, a line of each at a time.
  template <class T>
  void aim_rows(int stream, const T* from, Index stride, Index rows, Index width) {
    const uintptr_t first = uintptr_t(from), pace = stride * sizeof(T);
    const uintptr_t slack = pace % 64 ? 64 - sizeof(T) : first % 64;
    streams_[stream] = {first, first + rows * pace, pace, rows * pace,
                        rows ? (slack + width * sizeof(T) - 1) / 64 : 0};
  }

  DAGA_INLINE Run take(Index steps) {
    for (Stream& s : streams_) {
      if (s.next >= s.end && s.more_lines) --s.more_lines, s.end += 64, s.next = s.end - s.span;
      if (s.next < s.end) return {std::exchange(s.next, s.next + steps * s.pace), s.pace};
    }
    return {uintptr_t(this), 0};
  }

 private:
  static constexpr Index kPace = 48;  // bytes a step
  struct Stream {
    uintptr_t next, end, pace, span, more_lines;
  } streams_[7] = {};
};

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
  // As many as the registers allow.
  constexpr int kRows = kVectors > kTileVectors ? 4 : kVectors < kTileVectors ? 8 : 6;
  for (; rows > 4; rows -= kRows, a.data += kRows * a.row, c.data += kRows * c.row)
    product_tile<kPairs, kRows, kVectors>(a, b, rows, depth, ahead, finish);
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
    if (kVectors == 2 && ceil_div(columns, kLanes) == 3)  // 3 is quicker than 2 + 1
      return product_strip<kPairs, 3>(c, a, b, rows, depth, accumulate, ahead);
    if (kVectors == 4 && ceil_div(columns, kLanes) == 6) break;  // 3 + 3 is quicker than 4 + 2
    product_strip<kPairs, kVectors>(c, a, b, rows, depth, accumulate, ahead);
    c.data += kVectors * kLanes;
    b.data += kVectors * kLanes;
  }
  if constexpr (kVectors > 1)
    product<kPairs, kVectors - 1>(c, a, b, rows, columns, depth, accumulate, ahead);
}

}  // namespace daga
