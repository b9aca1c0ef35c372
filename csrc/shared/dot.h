#pragma once

#include "backend.h"

namespace daga {

template <class A, class B>
DAGA_INLINE float dot(const A* a, const B* b, Index n) {
  Vec total{};
  Index d = 0;
  for (; d + kLanes <= n; d += kLanes) total += load(a + d, kLanes) * load(b + d, kLanes);
  if (d < n) total += load(a + d, n - d) * load(b + d, n - d);
  return sum(total);
}

}  // namespace daga
