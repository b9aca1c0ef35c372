// A small matrix product for operands that are already in cache, so that the kernels can fuse it
// with what comes before and after.
#pragma once

#include "cpu/backend.h"

namespace daga {

#ifdef __AVX512BF16__
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
#endif

// Operands are 32-bit words: one float, or with kPairs two bfloat16 that are neighbours along the
// summed axis. Strides count words.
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

// Memory that will be needed next. A product fetches it a little at a time while its own operands
// come from cache, so the wait for memory hides behind the arithmetic.
struct Lookahead {
  struct Stream {
    const char *next = nullptr, *end = nullptr;
  } streams[2];

  template <class T>
  void aim(int stream, const T* from, Index count) {
    streams[stream] = {(const char*)from, (const char*)(from + count)};
  }
  DAGA_INLINE void advance() {
    for (Stream& s : streams)
      for (int line = 0; line < 12 && s.next < s.end; ++line, s.next += 64)
        __builtin_prefetch(s.next, 0, 2);
  }
};

constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;  // as many sums as the registers hold

template <bool kPairs>
DAGA_INLINE Vec multiply_add(Vec sum, const float* word, Vec b) {
#ifdef __AVX512BF16__
  if constexpr (kPairs) {
    uint32_t pair;
    memcpy(&pair, word, sizeof pair);
    return _mm512_dpbf16_ps(sum, __m512bh(Bits{} + pair), __m512bh(b));
  }
#endif
  return sum + *word * b;
}

// The words of two vectors that follow each other along the summed axis.
DAGA_INLINE Vec pair_up(Vec even, Vec odd) {
#ifdef __AVX512BF16__
  const __m512i order = __m512i(kLaneNumbers | (kLaneNumbers + kLanes) << 16);
  return Vec(_mm512_permutexvar_epi16(order, __m512i(_mm512_cvtne2ps_pbh(odd, even))));
#else
  return Vec(round_to_bfloat16(Bits(even)) | round_to_bfloat16(Bits(odd)) << 16);
#endif
}

// Writes two rows, `odd` null for zeros, as one row of words that pair them.
template <class T>
DAGA_INLINE void pair_rows(const T* even, const T* odd, float* to, Index width) {
  for (Index d = 0; d < width; d += kLanes)
    store(to + d, pair_up(load(even + d, width - d), odd ? load(odd + d, width - d) : Vec{}));
}

// `count` rows of `width`, laid out for a product that sums over the rows.
template <bool kPairs, class T>
void pack_summed_rows(const T* from, Index count, Index width, float* to, Index step) {
  for (Index i = 0; i < count; i += 1 + kPairs, to += step) {
    const T* row = from + i * width;
    if constexpr (kPairs)
      pair_rows(row, i + 1 < count ? row + width : nullptr, to, width);
    else
      convert_padded(row, to, width);
  }
}

template <bool kPairs, int kVectors>
__attribute__((noinline)) void product_strip(Result c, Left a, Right b, Index rows, Index depth,
                                             bool accumulate, Lookahead* ahead) {
  for (Index i = 0; i < rows; i += kTileRows) {
    if (ahead) ahead->advance();
    const float* from[kTileRows];
    DAGA_UNROLL
    for (int r = 0; r < kTileRows; ++r) from[r] = a.data + smaller(i + r, rows - 1) * a.row;
    Vec sums[kTileRows][kVectors];
    DAGA_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      DAGA_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Vec{};
    }
    const float* right = b.data;
    for (Index k = 0, at = 0; k < depth; ++k, at += a.step, right += b.step) {
      Vec column[kVectors];
      DAGA_UNROLL
      for (int v = 0; v < kVectors; ++v) column[v] = reinterpret_cast<const Vec*>(right)[v];
      DAGA_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        DAGA_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = multiply_add<kPairs>(sums[r][v], from[r] + at, column[v]);
      }
    }
    DAGA_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      if (i + r >= rows) break;
      Vec* to = reinterpret_cast<Vec*>(c.data + (i + r) * c.row);
      DAGA_UNROLL
      for (int v = 0; v < kVectors; ++v) to[v] = accumulate ? to[v] + sums[r][v] : sums[r][v];
    }
  }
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
