#pragma once

#include "backend.h"

namespace daga {

template <class A, class B>
DAGA_INLINE float dot(const A* a, const B* b, Index n) {
  Vec total{};
  for (Index d = 0; d < n; d += kLanes) total += load(a + d, n - d) * load(b + d, n - d);
  return sum(total);
}

}  // namespace daga
