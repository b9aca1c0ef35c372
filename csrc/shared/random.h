// Stateless random numbers: a draw depends on the seed and two counters, never on the schedule.
// ops/random.py computes the same bits for the references.
#pragma once

#include "shared/call.h"

namespace daga {

// Bits is uint32_t or a vector of them.
template <class Bits>
DAGA_INLINE Bits scramble(Bits x) {
  x = (x ^ (x >> 16)) * 0x21f0aaadu;
  x = (x ^ (x >> 15)) * 0x735a2d97u;
  return x ^ (x >> 15);
}

template <class A, class B>
DAGA_INLINE B random_bits(Index seed, A a, B b) {
  return scramble(scramble(scramble(a ^ uint32_t(seed)) + uint32_t(seed >> 32)) ^ b);
}

struct Dropout {
  const Index* seed;  // null when nothing is dropped
  uint32_t cut;       // out of 2^24
  float gain;

  Dropout(const Index* seed, double rate)
      : seed(seed), cut(uint32_t(rate * (1 << 24))), gain(rate < 1 ? float(1 / (1 - rate)) : 0) {}

  template <class A, class B>
  DAGA_INLINE auto keeps(Index key, A a, B b) const {
    return (random_bits(key, a, b) >> 8) >= cut;
  }
};

}  // namespace daga
