// The widest float vector of the instruction set that this module is compiled for.
#pragma once

#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "shared/bfloat16.h"

namespace daga {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Vec __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Bits __attribute__((vector_size(kLanes * 4)));
typedef uint16_t Halves __attribute__((vector_size(kLanes * 2)));

template <size_t... I>
constexpr Bits lane_numbers(std::index_sequence<I...>) {
  return Bits{I...};
}
constexpr Bits kLaneNumbers = lane_numbers(std::make_index_sequence<kLanes>{});

DAGA_INLINE Vec splat(float x) { return x - Vec{}; }
DAGA_INLINE Vec maximum(Vec a, Vec b) { return (a > b) | (a != a) ? a : b; }  // keeps NaN
DAGA_INLINE Vec equal(Vec a, Vec b) { return a == b ? splat(1) : Vec{}; }
DAGA_INLINE Vec first_lanes(Vec x, Index n) {
  return kLaneNumbers < uint32_t(smaller(n, kLanes)) ? x : Vec{};
}

// Loads and stores touch the first min(n, kLanes) elements; the other lanes load as zero.
#ifdef __AVX512F__
DAGA_INLINE __mmask16 lane_mask(Index n) { return n >= kLanes ? 0xffff : (1u << n) - 1; }
DAGA_INLINE Vec load(const float* p, Index n = kLanes) {
  return _mm512_maskz_loadu_ps(lane_mask(n), p);
}
DAGA_INLINE void store(float* p, Vec x, Index n = kLanes) {
  _mm512_mask_storeu_ps(p, lane_mask(n), x);
}
DAGA_INLINE Vec load(const BFloat16* p, Index n = kLanes) {
  return Vec(Bits(_mm512_maskz_cvtepu16_epi32(0xffff, _mm256_maskz_loadu_epi16(lane_mask(n), p)))
             << 16);
}
DAGA_INLINE void store(BFloat16* p, Vec x, Index n = kLanes) {
#ifdef __AVX512BF16__
  const auto halves = _mm512_cvtneps_pbh(x);
#else
  const auto halves = __builtin_convertvector(round_to_bfloat16(Bits(x)), Halves);
#endif
  _mm256_mask_storeu_epi16(p, lane_mask(n), __m256i(halves));
}
DAGA_INLINE unsigned lanes_not_below(Vec x, Vec limit) {
  return _mm512_cmp_ps_mask(x, limit, _CMP_NLE_UQ);
}
#else
template <class V, class T>
DAGA_INLINE V read_lanes(const T* p, Index n) {
  V x{};
  if (n >= kLanes)
    memcpy(&x, p, sizeof x);
  else
    memcpy(&x, p, n * sizeof(T));
  return x;
}
template <class V, class T>
DAGA_INLINE void write_lanes(T* p, V x, Index n) {
  if (n >= kLanes)
    memcpy(p, &x, sizeof x);
  else if (n == kLanes / 2)
    memcpy(p, &x, sizeof x / 2);
  else
    memcpy(p, &x, n * sizeof(T));
}
#ifdef __AVX2__
DAGA_INLINE Vec load(const float* p, Index n = kLanes) {
  return n >= kLanes ? _mm256_loadu_ps(p)
                     : _mm256_maskload_ps(p, __m256i(kLaneNumbers < uint32_t(n)));
}
#else
DAGA_INLINE Vec load(const float* p, Index n = kLanes) { return read_lanes<Vec>(p, n); }
#endif
DAGA_INLINE void store(float* p, Vec x, Index n = kLanes) { write_lanes(p, x, n); }
DAGA_INLINE Vec load(const BFloat16* p, Index n = kLanes) {
  return Vec(__builtin_convertvector(read_lanes<Halves>(p, n), Bits) << 16);
}
DAGA_INLINE void store(BFloat16* p, Vec x, Index n = kLanes) {
  write_lanes(p, __builtin_convertvector(round_to_bfloat16(Bits(x)), Halves), n);
}
DAGA_INLINE unsigned lanes_not_below(Vec x, Vec limit) {
#ifdef __AVX2__
  return _mm256_movemask_ps(_mm256_cmp_ps(x, limit, _CMP_NLE_UQ));
#else
  unsigned lanes = 0;
  for (int i = 0; i < kLanes; ++i) lanes |= unsigned(!(x[i] <= limit[i])) << i;
  return lanes;
#endif
}
#endif

DAGA_INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// An aligned store that passes the caches by. `end_streaming` makes it visible to other threads.
DAGA_INLINE void stream(float* p, Vec x) {
#if defined(__AVX512F__)
  _mm512_stream_ps(p, x);
#elif defined(__AVX2__)
  _mm256_stream_ps(p, x);
#else
  store(p, x);
#endif
}
DAGA_INLINE void end_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Lane i of the result is lane Pick::at(i) of a and b laid end to end.
template <class Pick, size_t... I>
DAGA_INLINE Vec shuffle(Vec a, Vec b, std::index_sequence<I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::at(I)...);
#else
  return __builtin_shuffle(a, b, Bits{Pick::at(I)...});
#endif
}
template <class Pick>
DAGA_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<kLanes>{});
}

template <unsigned kStep>
struct Across {
  static constexpr unsigned at(unsigned i) { return i ^ kStep; }
};

// Adds up the lanes that lie multiples of N apart.
template <unsigned N>
DAGA_INLINE Vec fold(Vec x) {
  if constexpr (N == kLanes)
    return x;
  else
    return fold<2 * N>(x + shuffle<Across<N>>(x, x));
}
DAGA_INLINE float sum(Vec x) { return fold<1>(x)[0]; }

template <unsigned kStep, bool kUpper>
struct SwapBlocks {
  static constexpr unsigned at(unsigned i) {
    return (i & kStep ? kLanes + i - kStep : i) + (kUpper ? kStep : 0);
  }
};

template <unsigned kStep = kLanes / 2>
DAGA_INLINE void transpose(Vec (&x)[kLanes]) {
  DAGA_UNROLL
  for (unsigned i = 0; i < kLanes; ++i) {
    if (i & kStep) continue;
    const Vec a = x[i], b = x[i | kStep];
    x[i] = shuffle<SwapBlocks<kStep, false>>(a, b);
    x[i | kStep] = shuffle<SwapBlocks<kStep, true>>(a, b);
  }
  if constexpr (kStep > 1) transpose<kStep / 2>(x);
}

// Lane i of the result is the sum of x[i], for i < N, a power of two up to kLanes.
template <unsigned N, unsigned kStep = N / 2>
DAGA_INLINE Vec sums(Vec (&x)[N]) {
  if constexpr (kStep > 0) {
    DAGA_UNROLL
    for (unsigned i = 0; i < kStep; ++i)
      x[i] = shuffle<SwapBlocks<kStep, false>>(x[i], x[i + kStep]) +
             shuffle<SwapBlocks<kStep, true>>(x[i], x[i + kStep]);
    return sums<N, kStep / 2>(x);
  } else {
    return fold<N>(x[0]);
  }
}

// For x <= 87, which is all that a shifted softmax needs. NaN stays NaN.
template <class V, class U>
DAGA_INLINE V bounded_exp(V x) {
  const float round = 12582912.f + 127;  // 1.5 * 2^23 rounds the sum; 127 is the exponent's bias
  const V shifted = x * 1.44269504f + round, n = shifted - round;
  const V power = bit_cast<V>(bit_cast<U>(shifted) << 23);
  const V r = x - n * 0.693145752f - n * 1.42860677e-6f;  // ln 2 in two parts
  const V tail = (((r * (1.f / 720) + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
  return x < -87.f ? V{} : (tail * (r * r) + r) * power + power;
}
DAGA_INLINE Vec exp_of(Vec x) { return bounded_exp<Vec, Bits>(x); }
DAGA_INLINE float exp_of(float x) { return bounded_exp<float, uint32_t>(x); }

// Within 1e-5, for results that are rounded to bfloat16.
DAGA_INLINE Vec rough_exp(Vec x) {
#ifdef __AVX512F__
  const Vec t = x * 1.44269504f;
  const Vec f = _mm512_maskz_reduce_ps(0xffff, t, _MM_FROUND_TO_NEG_INF);  // t - floor(t)
  const Vec power = (((f * 0.0134266f + 0.0522426f) * f + 0.2412802f) * f + 0.6930449f) * f + 1.f;
  return _mm512_maskz_scalef_ps(0xffff, power, t);
#else
  return exp_of(x);
#endif
}

// Both keep NaN.
DAGA_INLINE Vec at_most(Vec x, float limit) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xffff, splat(limit), x);
#elif defined(__AVX2__)
  return _mm256_min_ps(splat(limit), x);
#else
  return limit < x ? splat(limit) : x;
#endif
}
DAGA_INLINE Vec within(Vec x, float limit) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, splat(-limit), at_most(x, limit));
#elif defined(__AVX2__)
  return _mm256_max_ps(splat(-limit), at_most(x, limit));
#else
  return -limit > x ? splat(-limit) : at_most(x, limit);
#endif
}

// A rational function fitted up to 9, where tanh rounds to 1. Its relative error is under 4e-7.
DAGA_INLINE Vec tanh_of(Vec x) {
  const Vec s = at_most(x * x, 81);
  const Vec above = ((s * 1.34198261e-8f + 2.06612658e-5f) * s + 3.49899614e-3f) * s + 0.133839801f;
  const Vec below = ((s * 7.80473101e-7f + 3.29103874e-4f) * s + 2.58902069e-2f) * s + 0.46717301f;
  return within((above * s + 1.f) * x / (below * s + 1.f), 1);
}

// Within 4e-4, for results that are rounded to bfloat16: a fitted rational function.
DAGA_INLINE Vec rough_tanh(Vec x) {
  x = within(x, 4.4f);
  const Vec s = x * x, above = ((s * 7.3609e-4f + 0.10444625f) * s + 1.f) * x;
  const Vec below = (s * 0.01345192f + 0.43766281f) * s + 1.f;
#ifdef __AVX512F__
  return above * _mm512_maskz_rcp14_ps(0xffff, below);
#else
  return above / below;
#endif
}

}  // namespace daga
