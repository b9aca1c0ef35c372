// Moves kLanes rows into the lanes of vectors, and back.
#pragma once

#include "cpu/backend.h"

namespace daga {

// Where each lane's row starts, in elements; negative for a lane with no row.
struct LaneRows {
  Index at[kLanes];
};

// to[d][lane] = row `lane`'s element d, or zero. Writes whole blocks of kLanes vectors.
template <class T>
void into_lanes(const T* from, const LaneRows& rows, Index width, Vec* to) {
  constexpr bool kPairs = kPaired<T>;  // pairs halve the shuffles
  for (Index d = 0; d < width; d += kLanes << kPairs) {
    Vec block[kLanes];
    DAGA_UNROLL
    for (int l = 0; l < kLanes; ++l)
      block[l] = rows.at[l] < 0 ? Vec{} : load_words<kPairs>(from + rows.at[l] + d, width - d);
    transpose(block);
    DAGA_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (!kPairs) {
        to[d + i] = block[i];
      } else if (d + 2 * i < width) {
        to[d + 2 * i] = Vec(Bits(block[i]) << 16);
        to[d + 2 * i + 1] = Vec(Bits(block[i]) & 0xffff0000u);
      }
    }
  }
}

// The inverse of `into_lanes`. Reads whole blocks of kLanes vectors.
template <class T>
void out_of_lanes(const Vec* from, const LaneRows& rows, Index width, T* to) {
  constexpr bool kPairs = kPaired<T>;
  for (Index d = 0; d < width; d += kLanes << kPairs) {
    Vec block[kLanes];
    DAGA_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (kPairs)
        block[i] = d + 2 * i < width ? pair_up(from[d + 2 * i], from[d + 2 * i + 1]) : Vec{};
      else
        block[i] = from[d + i];
    }
    transpose(block);
    DAGA_UNROLL
    for (int l = 0; l < kLanes; ++l)
      if (rows.at[l] >= 0) store_words(to + rows.at[l] + d, block[l], width - d);
  }
}

}  // namespace daga
