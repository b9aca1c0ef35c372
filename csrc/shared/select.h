// Selecting the best few of many scored ids, on the host.
#pragma once

#include <algorithm>
#include <functional>

#include "shared/call.h"

namespace daga {

// Orders as (score, -item) does, so that a tie goes to the lower item.
struct RankKey {
  static uint64_t of(float score, Index item) {
    const uint32_t bits = bit_cast<uint32_t>(score + 0.f);
    return uint64_t(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~uint32_t(item);
  }
  static float score(uint64_t key) {
    const uint32_t bits = key >> 32;
    return bit_cast<float>(bits >> 31 ? bits & 0x7fffffffu : ~bits);
  }
  static Index item(uint64_t key) { return ~uint32_t(key); }
};

// Moves the k largest of n keys to the front, the smallest of them last. The partition has no
// branch on the keys, which makes it several times quicker here than std::nth_element.
inline void keep_largest(uint64_t* keys, Index n, Index k) {
  for (int round = 0; n > 1; ++round) {
    if (round == 32) return std::nth_element(keys, keys + k - 1, keys + n, std::greater<>());
    std::swap(keys[n / 2], keys[n - 1]);
    const uint64_t pivot = keys[n - 1];
    Index above = 0;
    for (Index i = 0; i < n - 1; ++i) {
      const uint64_t key = keys[i];
      keys[i] = keys[above];
      keys[above] = key;
      above += key > pivot;
    }
    std::swap(keys[above], keys[n - 1]);
    if (above == k - 1) return;
    if (above >= k)
      n = above;
    else
      keys += above + 1, n -= above + 1, k -= above + 1;
  }
}

}  // namespace daga
