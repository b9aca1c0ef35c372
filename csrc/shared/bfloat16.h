#pragma once

#include "shared/call.h"

namespace daga {

struct BFloat16 {
  uint16_t bits;
};

// Rounds the bits of a float, or of a vector of floats, to the nearest bfloat16, ties to even.
template <class Bits>
DAGA_INLINE Bits round_to_bfloat16(Bits bits) {
  const Bits rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  return (bits & 0x7fffffffu) > 0x7f800000u ? Bits{} + 0x7fc0u : rounded;
}

}  // namespace daga
