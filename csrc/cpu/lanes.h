// Moves kLanes rows into the lanes of vectors, and back.
#pragma once

#include "cpu/backend.h"

namespace daga {

// Where each lane's row starts, in elements; negative for a lane with no row.
struct LaneRows {
  Index at[kLanes];

  template <class F>
  static DAGA_INLINE LaneRows from(F start_of) {
    LaneRows rows;
    for (int lane = 0; lane < kLanes; ++lane) rows.at[lane] = start_of(lane);
    return rows;
  }
};

// to[d * step][lane] = row `lane`'s element d, or zero. Writes whole blocks of kLanes vectors.
template <class T>
void into_lanes(const T* from, const LaneRows& rows, Index width, Vec* to, Index step = 1) {
  for (Index d = 0; d < width; d += kLanes) {
    Vec block[kLanes];
    DAGA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      block[lane] = rows.at[lane] < 0 ? Vec{} : load(from + rows.at[lane] + d, width - d);
    transpose(block);
    DAGA_UNROLL
    for (int i = 0; i < kLanes; ++i) to[(d + i) * step] = block[i];
  }
}

// The inverse of `into_lanes`. Reads whole blocks of kLanes vectors.
template <class T>
void out_of_lanes(const Vec* from, const LaneRows& rows, Index width, T* to, Index step = 1) {
  for (Index d = 0; d < width; d += kLanes) {
    Vec block[kLanes];
    DAGA_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = from[(d + i) * step];
    transpose(block);
    DAGA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      if (rows.at[lane] >= 0) store(to + rows.at[lane] + d, block[lane], width - d);
  }
}

}  // namespace daga
