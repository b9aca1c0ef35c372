// The CPU's kernels go through a table of items a tile at a time.
#pragma once

#include "shared/ragged.h"

namespace daga {

constexpr Index kTile = 96;

inline Range tile_of(Index tile, Index items) {
  return {tile * kTile, smaller((tile + 1) * kTile, items)};
}

}  // namespace daga
