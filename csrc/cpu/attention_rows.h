// Where the lanes' rows lie, and the way into lanes and back.
#pragma once

#include "cpu/lanes.h"

namespace daga {

#if defined(__AVX2__) && !defined(__AVX512F__)
// The usual case has a quicker way than cpu/lanes.h: float32 in fours, and a row in every lane.
// Loads and stores of half a vector then do the transposition's dearest step.
DAGA_INLINE bool in_fours(const LaneRows& rows, Index width) {
  Index any = 0;
  for (const Index at : rows.at) any |= at;
  return any >= 0 && width % 4 == 0;
}

// Within each half of the vectors.
DAGA_INLINE void transpose_halves(Vec (&x)[4]) {
  const Vec a = _mm256_unpacklo_ps(x[0], x[1]), b = _mm256_unpackhi_ps(x[0], x[1]);
  const Vec c = _mm256_unpacklo_ps(x[2], x[3]), d = _mm256_unpackhi_ps(x[2], x[3]);
  x[0] = _mm256_shuffle_ps(a, c, 0x44), x[1] = _mm256_shuffle_ps(a, c, 0xee);
  x[2] = _mm256_shuffle_ps(b, d, 0x44), x[3] = _mm256_shuffle_ps(b, d, 0xee);
}

inline void into_lanes(const float* from, const LaneRows& lanes, Index width, Vec* to) {
  if (!in_fours(lanes, width)) return into_lanes<float>(from, lanes, width, to);
  const LaneRows rows = lanes;  // a copy, which the stores cannot change
  for (Index d = 0; d < width; d += 4) {
    Vec block[4];
    DAGA_UNROLL
    for (int l = 0; l < 4; ++l)
      block[l] = _mm256_loadu2_m128(from + d + rows.at[l + 4], from + d + rows.at[l]);
    transpose_halves(block);
    DAGA_UNROLL
    for (int i = 0; i < 4; ++i) to[d + i] = block[i];
  }
}

inline void out_of_lanes(const Vec* from, const LaneRows& lanes, Index width, float* to) {
  if (!in_fours(lanes, width)) return out_of_lanes<float>(from, lanes, width, to);
  const LaneRows rows = lanes;
  for (Index d = 0; d < width; d += 4) {
    Vec block[4] = {from[d], from[d + 1], from[d + 2], from[d + 3]};
    transpose_halves(block);
    DAGA_UNROLL
    for (int l = 0; l < 4; ++l)
      _mm256_storeu2_m128(to + d + rows.at[l + 4], to + d + rows.at[l], block[l]);
  }
}
#endif

// What each lane holds: one factor of `count` rows, from `first` on and `apart` from each other.
struct LaneRuns {
  Index factor[kLanes], first[kLanes], count[kLanes], apart;

  void set(int lane, Index its_factor, Index first_row, Index rows) {
    factor[lane] = its_factor, first[lane] = first_row, count[lane] = rows;
  }

  // Writes where each lane's row i starts to `*place(i)`, for i < n.
  template <class F>
  DAGA_INLINE void locate(Index n, Index stride, Index factor_size, F place) const {
    Index start[kLanes];
    for (int l = 0; l < kLanes; ++l) start[l] = first[l] * stride + factor[l] * factor_size;
    for (Index i = 0; i < n; ++i) {
      LaneRows rows;
      for (int l = 0; l < kLanes; ++l)
        rows.at[l] = (start[l] + i * apart * stride) | -Index(i >= count[l]);
      *place(i) = rows;
    }
  }
};

}  // namespace daga
