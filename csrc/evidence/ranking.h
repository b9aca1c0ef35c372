// The best few of many scored ids.
#pragma once

#include <cmath>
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
    const float floor = limit && size_ >= 6 * limit + kLanes ? below_best(limit) : 0;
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
  // A score that at least `limit` ids pass, and few more; or 0. The scores are dealt out to twice
  // that many heaps, and each heap's highest stands for one id.
  float below_best(Index limit) {
    const Index heaps = round_up(2 * limit, kLanes);
    keys_.resize(heaps);
    for (Index heap = 0; heap < heaps; heap += kLanes) {
      Vec highest{};
      for (Index first = heap; first < size_; first += heaps) {
        const Vec some = load(scores_.data() + first);
        highest = some > highest ? some : highest;
      }
      for (int lane = 0; lane < kLanes; ++lane)
        keys_[heap + lane] = RankKey::of(highest[lane], heap + lane);
    }
    keep_largest(keys_.data(), heaps, limit);
    return std::nextafter(RankKey::score(keys_[limit - 1]), 0.f);
  }

  const Id* ids_ = nullptr;
  Index size_ = 0, scores_room_ = 0;
  Scratch scores_;
  std::vector<uint64_t> keys_;
};

}  // namespace daga
