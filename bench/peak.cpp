// Multiply-adds that depend on nothing but registers, as fast as one core can issue them.

#if defined(__AVX512BF16__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kSums = 12;  // enough independent chains to hide the latency

using Vec = float __attribute__((vector_size(4 * kLanes)));
static volatile float source = 0.5f, sink;

template <class Step>
static void repeat(long rounds, Step step) {
  const Vec factor = Vec{} + source;
  Vec sums[kSums];
  for (Vec& sum : sums) sum = Vec{} + source;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll kSums
    for (int i = 0; i < kSums; ++i) sums[i] = step(sums[i], factor);
  }
  for (const Vec& sum : sums)
    for (int lane = 0; lane < kLanes; ++lane) sink = sum[lane];
}

// Each returns how many multiply-adds it did.
extern "C" double float32(long rounds) {
  repeat(rounds, [](Vec sum, Vec factor) { return sum * factor + factor; });
  return double(rounds) * kSums * kLanes;
}

#if defined(__AVX512BF16__)
extern "C" double bfloat16(long rounds) {
  repeat(rounds, [](Vec sum, Vec pairs) {
    return Vec(_mm512_dpbf16_ps(__m512(sum), (__m512bh)pairs, (__m512bh)pairs));
  });
  return double(rounds) * kSums * kLanes * 2;
}
#endif
