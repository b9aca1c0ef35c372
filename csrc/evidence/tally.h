// Sums over a few of many ids, at a cost that follows the few.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "evidence/ranking.h"

namespace daga {

class Tally {
 public:
  // Forgets every sum. Only growing `ids` costs time in proportion to it.
  void reset(Index ids) {
    if (count_ > Index(sums_.size()) / 16)
      std::fill(sums_.begin(), sums_.end(), 0.f);
    else
      for (Index i = 0; i < count_; ++i) sums_[touched_[i]] = 0;
    count_ = 0;
    if (Index(sums_.size()) < ids) sums_.resize(ids), touched_.resize(ids + 1);
  }

  // Adds `amount`, which must be positive, to each of the ids.
  void add(const Id* ids, Index n, float amount) {
    float* sums = sums_.data();
    Id* next = touched_.data() + count_;
    for (Index i = 0; i < n; ++i) {
      const float before = sums[ids[i]];
      *next = ids[i];
      next += bit_cast<uint32_t>(before) == 0;
      sums[ids[i]] = before + amount;
    }
    count_ = next - touched_.data();
  }

  // Keeps these ids out of `best`, since no score of NaN is positive. Negative ones are skipped.
  void exclude(const Index* ids, Index n) {
    for (Index i = 0; i < n; ++i)
      if (const Id id = ids[i]; ids[i] >= 0) add(&id, 1, NAN);
  }

  float operator[](Index id) const { return sums_[id]; }

  // By `score(id, sum)`. It is good until the tally changes.
  template <class Score>
  Ranking& ranked(Score score) {
    const Id* ids = touched_.data();
    ranking_.read(ids, count_,
                  [=, sums = sums_.data()](Index i) { return score(ids[i], sums[ids[i]]); });
    return ranking_;
  }

  // The RankKeys of the `limit` ids with the highest positive `score(id, sum)`, in no order.
  template <class Score>
  std::vector<uint64_t>& best(Index limit, Score score) {
    return ranked(score).best(limit);
  }

 private:
  std::vector<float> sums_;
  std::vector<Id> touched_;
  Ranking ranking_;
  Index count_ = 0;
};

}  // namespace daga
