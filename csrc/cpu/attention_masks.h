// Masks and returned weights on the CPU: which keys can be skipped, and the way between a matrix's
// rows and the lanes of a tile's scores.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/attention_rows.h"
#include "shared/attention.h"

namespace daga {

// What a row of biases does to its keys: those outside `seen` are hidden, and those before
// `unbiased` get zero. A causal or banded mask thus costs only the pairs that it leaves.
struct Sight {
  Range seen;
  Index unbiased;

  static Sight of(const float* biases, Index keys) {
    Sight sight{{0, keys}, biases ? 0 : keys};
    if (!biases) return sight;
    auto& [begin, end] = sight.seen;
    while (end > 0 && biases[end - 1] == -INFINITY) --end;
    while (begin < end && biases[begin] == -INFINITY) ++begin;
    while (sight.unbiased < end && biases[sight.unbiased] == 0) ++sight.unbiased;
    return sight;
  }

  // Widens this to cover another row.
  void include(const Sight& other) {
    unbiased = smaller(unbiased, other.unbiased);
    if (!other.seen.size()) return;
    seen = {smaller(seen.begin, other.seen.begin), larger(seen.end, other.seen.end)};
  }
};

// By `mask.row`.
inline std::vector<Sight> sights_of(const Call& call, const PairMatrix& mask) {
  std::vector<Sight> sights(mask ? mask.groups * mask.heads * mask.queries : 0);
  launch(call, sights.size(), 1, sights.size() * mask.keys, [&](Index row, Index) {
    sights[row] = Sight::of(mask.data + row * mask.keys, mask.keys);
  });
  return sights;
}

// scores[j * step][lane] += by * the lane's row[j], for j < keys.
inline void add_rows_to_lanes(const float* matrix, const LaneRows& rows, Index keys, float by,
                              Vec* scores, Index step) {
  for (Index j = 0; j < keys; j += kLanes) {
    const Index count = smaller(keys - j, kLanes);
    Vec block[kLanes];
    into_lanes(matrix + j, rows, count, block);
    for (Index c = 0; c < count; ++c) scores[(j + c) * step] += block[c] * by;
  }
}

// The other way. Lanes may share a row.
inline void add_lanes_to_rows(float* matrix, const LaneRows& rows, Index keys, Vec by,
                              const Vec* scores, Index step) {
  Index j = 0;
  for (; j + kLanes <= keys; j += kLanes) {
    Vec block[kLanes];
    DAGA_UNROLL
    for (int c = 0; c < kLanes; ++c) block[c] = scores[(j + c) * step] * by;
    transpose(block);
    DAGA_UNROLL
    for (int l = 0; l < kLanes; ++l)
      if (rows.at[l] >= 0) store(matrix + rows.at[l] + j, load(matrix + rows.at[l] + j) + block[l]);
  }
  for (int l = 0; l < kLanes; ++l)
    for (Index c = j; c < keys && rows.at[l] >= 0; ++c)
      matrix[rows.at[l] + c] += scores[c * step][l] * by[l];
}

}  // namespace daga
