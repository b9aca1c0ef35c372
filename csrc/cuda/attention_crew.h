// Up to a warp of threads that share a row of attention. Its column lanes each hold four columns of
// a head, so that one instruction reads the head's whole row; its head lanes each take a head.
//
// On a GPU the lanes meet through shuffles. A host compiler gives all of a crew's lanes to one
// thread, which loops where a GPU shuffles.
#pragma once

#include "cuda/backend.h"

namespace daga {

constexpr int kWarp = 32;

// The columns that a crew's column lanes hold between them.
struct Slice {
#ifdef __CUDACC__
  Vec held[1];
#else
  Vec held[kWarp];
#endif
};

struct Crew {
  int column_lanes, head_lanes;  // powers of two
  int lane = 0;

  static Crew for_rows(Index heads, Index width) {
    Crew crew{1, 1};
    while (crew.column_lanes < kWarp && crew.columns() < width) crew.column_lanes *= 2;
    while (crew.column_lanes * crew.head_lanes < kWarp && crew.head_lanes < heads)
      crew.head_lanes *= 2;
    return crew;
  }

  DAGA_INLINE int columns() const { return column_lanes * kLanes; }
  DAGA_INLINE bool leads_columns() const { return (lane & (column_lanes - 1)) == 0; }
  DAGA_INLINE bool leads_heads() const { return lane < column_lanes; }

#ifdef __CUDACC__
  int threads() const { return column_lanes * head_lanes; }

  // Calls `f(place in a Slice, first column)` for this thread's share of a slice.
  template <class F>
  DAGA_INLINE void each(F f) const {
    f(0, (lane & (column_lanes - 1)) * kLanes);
  }

  // Every column lane gets the sums of their parts.
  template <int N>
  DAGA_INLINE void sum_columns(float (&parts)[N]) const {
    sum_lanes(parts, 1, column_lanes);
  }

  // Every head lane gets the sum of what `add(head lane, total)` adds in each.
  template <class F>
  DAGA_INLINE void sum_heads(Slice& total, F add) const {
    add(lane / column_lanes, total);
    sum_lanes(total.held[0].at, column_lanes, column_lanes * head_lanes);
  }

 private:
  // Over the lanes that lie multiples of `step` apart, in this thread's aligned run of `span`.
  template <int N>
  static DAGA_INLINE void sum_lanes([[maybe_unused]] float (&parts)[N], [[maybe_unused]] int step,
                                    [[maybe_unused]] int span) {
#ifdef __CUDA_ARCH__
    const unsigned run = (~0u >> (kWarp - span)) << ((threadIdx.x % kWarp) & ~(span - 1));
    for (int apart = step; apart < span; apart *= 2) {
      DAGA_UNROLL
      for (float& part : parts) part += __shfl_xor_sync(run, part, apart);
    }
#endif
  }
#else
  int threads() const { return 1; }

  template <class F>
  void each(F f) const {
    for (int i = 0; i < column_lanes; ++i) f(i, i * kLanes);
  }

  template <int N>
  void sum_columns(float (&)[N]) const {}  // `each` has added them all up

  template <class F>
  void sum_heads(Slice& total, F add) const {
    for (int head_lane = 0; head_lane < head_lanes; ++head_lane) add(head_lane, total);
  }
#endif
};

}  // namespace daga
