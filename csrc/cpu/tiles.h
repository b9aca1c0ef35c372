// The CPU's kernels go through a table of items a tile at a time.
#pragma once

#include "shared/ragged.h"

namespace daga {

constexpr Index kTile = 96;
constexpr Index kGradientTile = 48;  // fewer, since Adam's state for them must stay in cache too

inline Range tile_of(Index tile, Index size, Index items) {
  return {smaller(tile * size, items), smaller((tile + 1) * size, items)};
}

}  // namespace daga
