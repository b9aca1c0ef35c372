// The best few of many scored ids.
#pragma once

#include <vector>

#include "cpu/backend.h"
#include "shared/select.h"

namespace daga {

using Id = int32_t;

class Ranking {
 public:
  // Takes `score(i)` for each `ids[i]`. Only ids with a positive score are ranked.
  template <class Score>
  void read(const Id* ids, Index size, Score score) {
    ids_ = ids, size_ = size;
    if (scores_room_ < size + kLanes) scores_.reserve(scores_room_ = 2 * size + kLanes);
    float* __restrict scores = scores_.data();
    for (Index i = 0; i < size; ++i) scores[i] = score(i);
    store(scores + size, Vec{});
  }

  // The RankKeys of the `limit` highest, in no order.
  std::vector<uint64_t>& best(Index limit) {
    const float* scores = scores_.data();
    const float floor = size_ > limit ? below_best(limit) : 0;
    keys_.clear();
    for (Index first = 0; first < size_ && limit; first += kLanes) {
      const Vec some = load(scores + first);
      unsigned lanes = lanes_not_below(some > 0 ? some : Vec{}, splat(floor));
      for (; lanes; lanes &= lanes - 1) {
        const Index i = first + __builtin_ctz(lanes);
        keys_.push_back(RankKey::of(scores[i], ids_[i]));
      }
    }
    if (Index(keys_.size()) > limit) {
      keep_largest(keys_.data(), keys_.size(), limit);
      keys_.resize(limit);
    }
    return keys_;
  }

 private:
  // A score that at least `limit` ids pass, and seldom many more; or 0. It bisects the floats'
  // bits, since counting whole vectors is far quicker than partitioning keys.
  float below_best(Index limit) const {
    Vec highest{};
    each_vector([&](Vec some) { highest = some > highest ? some : highest; });
    uint32_t low = 0, high = 0;
    for (int lane = 0; lane < kLanes; ++lane) high = std::max(high, Bits(highest)[lane]);
    for (int round = 0; round < kRounds; ++round) {
      const uint32_t middle = high - std::min((high - low) / 2, kLongestStep);
      Bits passing{};
      each_vector([&](Vec some) { passing -= Bits(some > bit_cast<float>(middle)); });
      Index count = 0;
      for (int lane = 0; lane < kLanes; ++lane) count += passing[lane];
      (count >= limit ? low : high) = middle;
      if (count >= limit && count <= limit + limit / 8 + 2) break;
    }
    return bit_cast<float>(low);
  }

  template <class F>
  DAGA_INLINE void each_vector(F f) const {
    const Vec* scores = scores_.vectors();
    for (Index v = 0, end = ceil_div(size_, kLanes); v < end; ++v) f(scores[v]);
  }

  static constexpr int kRounds = 10;
  static constexpr uint32_t kLongestStep = 4 << 23;  // a factor of 16
  const Id* ids_ = nullptr;
  Index size_ = 0, scores_room_ = 0;
  Scratch scores_;
  std::vector<uint64_t> keys_;
};

}  // namespace daga
