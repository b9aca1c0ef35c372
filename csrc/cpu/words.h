// What the products multiply: 32-bit words that hold one float or, with kPairs, two bfloat16 that
// are neighbours along the summed axis.
#pragma once

#include <type_traits>

#include "cpu/simd.h"

namespace daga {

#ifdef __AVX512BF16__
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
#endif

// Whether activations of type T are multiplied in pairs.
template <class T>
constexpr bool kPaired = kHasPairs && std::is_same_v<T, BFloat16>;

// The words that hold n values, in whole vectors.
template <bool kPairs>
DAGA_INLINE Index padded_words(Index n) {
  return round_up(ceil_div(n, 1 + kPairs), kLanes);
}

DAGA_INLINE uint32_t pair_mask(Index n) { return n >= 32 ? ~0u : (1u << n) - 1; }
DAGA_INLINE Vec splat_word(const float* word) { return Vec(Bits{} + bit_cast<uint32_t>(*word)); }

template <bool kPairs>
DAGA_INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
#ifdef __AVX512BF16__
  if constexpr (kPairs) return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#endif
  return sum + a * b;
}

// The value that a product sees.
template <bool kPairs>
DAGA_INLINE Vec as_operand(Vec x) {
#ifdef __AVX512BF16__
  if constexpr (kPairs)
    return Vec(Bits(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(_mm512_cvtneps_pbh(x)))) << 16);
#endif
  return x;
}

// One vector of words from `value(0)` and, with kPairs, `value(1)`, which follows it.
template <bool kPairs, class F>
DAGA_INLINE Vec words_of(F value) {
  const Vec first = value(0);
#ifdef __AVX512BF16__
  if constexpr (kPairs) return Vec(_mm512_cvtne2ps_pbh(value(1), first));
#endif
  return first;
}

// One vector of words from up to n values, filled up with zeros.
template <bool kPairs, class T>
DAGA_INLINE Vec load_words(const T* p, Index n) {
#ifdef __AVX512BF16__
  if constexpr (kPairs && kPaired<T>) return Vec(_mm512_maskz_loadu_epi16(pair_mask(n), p));
#endif
  return words_of<kPairs>([&](int v) { return load(p + v * kLanes, larger(n - v * kLanes, 0)); });
}

// Stores up to n values from words that are pairs if T is kPaired.
template <class T>
DAGA_INLINE void store_words(T* p, Vec words, Index n) {
#ifdef __AVX512BF16__
  if constexpr (kPaired<T>) return _mm512_mask_storeu_epi16(p, pair_mask(n), __m512i(words));
#endif
  store(p, words, n);
}

// Adds the products of up to kDotValues elements of a and b to the lanes of `sum`.
template <class A, class B>
constexpr int kDotValues = kLanes * (1 + (kPaired<A> && kPaired<B>));
template <class A, class B>
DAGA_INLINE Vec add_products(Vec sum, const A* a, const B* b, Index n) {
  constexpr bool kPairs = kDotValues<A, B> > kLanes;
  return multiply_add<kPairs>(sum, load_words<kPairs>(a, n), load_words<kPairs>(b, n));
}

// Calls `f(first value, values left)` for each vector of words, with a constant for whole ones.
template <bool kPairs, class F>
DAGA_INLINE void each_word_vector(Index n, F f) {
  constexpr Index kValues = kLanes * (1 + kPairs);
  Index d = 0;
  for (; d + kValues <= n; d += kValues) f(d, kValues);
  if (d < n) f(d, n - d);
}

// A row, laid out for a product that sums along it.
template <bool kPairs, class T>
DAGA_INLINE void pack_row(const T* from, Index width, float* to) {
  each_word_vector<kPairs>(
      width, [&](Index d, Index n) { store(to + (d >> kPairs), load_words<kPairs>(from + d, n)); });
}

// Makes words of the values at like places in two vectors of pairs: from their lower halves, or
// their upper.
template <bool kUpper>
DAGA_INLINE Vec interleave([[maybe_unused]] Vec even, [[maybe_unused]] Vec odd) {
#ifdef __AVX512BF16__
  constexpr Bits kPlaces = kLaneNumbers + kUpper * kLanes;
  const __m512i order = __m512i(kPlaces | (kPlaces + 2 * kLanes) << 16);
  return Vec(_mm512_permutex2var_epi16(__m512i(even), order, __m512i(odd)));
#else
  return Vec{};
#endif
}

// Makes words of the values at like places in two vectors of floats.
DAGA_INLINE Vec pair_up(Vec even, [[maybe_unused]] Vec odd) {
#ifdef __AVX512BF16__
  const __m512i order = __m512i(kLaneNumbers | (kLaneNumbers + kLanes) << 16);
  return Vec(_mm512_permutexvar_epi16(order, __m512i(_mm512_cvtne2ps_pbh(odd, even))));
#else
  return even;
#endif
}

// `count` rows of `width` that lie `stride` apart, laid out for a product that sums over the rows.
template <bool kPairs, class T>
void pack_summed_rows(const T* from, Index stride, Index count, Index width, float* to,
                      Index step) {
  for (Index i = 0; i < count && !kPairs; ++i)
    pack_row<false>(from + i * stride, width, to + i * step);
  if constexpr (kPairs)
    each_word_vector<true>(width, [&](Index d, Index n) {
      auto put = [&](Index i, Vec odd) {
        const Vec even = load_words<true>(from + i * stride + d, n);
        store(to + i / 2 * step + d, interleave<false>(even, odd));
        if (n > kLanes) store(to + i / 2 * step + d + kLanes, interleave<true>(even, odd));
      };
      for (Index i = 0; i + 1 < count; i += 2)
        put(i, load_words<true>(from + (i + 1) * stride + d, n));
      if (count % 2) put(count - 1, Vec{});
    });
}

// `count` rows of `width` as the columns of a right operand. Writes whole blocks of kLanes vectors.
template <bool kPairs, class T>
void pack_columns(const T* from, Index count, Index width, float* to, Index step) {
  for (Index r = 0; r < count; r += kLanes)
    for (Index d = 0; d < width; d += kLanes << kPairs) {
      Vec block[kLanes];
      DAGA_UNROLL
      for (int l = 0; l < kLanes; ++l)
        block[l] =
            r + l < count ? load_words<kPairs>(from + (r + l) * width + d, width - d) : Vec{};
      transpose(block);
      DAGA_UNROLL
      for (int i = 0; i < kLanes; ++i) store(to + ((d >> kPairs) + i) * step + r, block[i]);
    }
}

}  // namespace daga
