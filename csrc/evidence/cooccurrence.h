// Item-item co-occurrence with no item-item table: from a profile of items, to the owners (groups
// or users) who have most of them, to those owners' other items.
#pragma once

#include <array>
#include <cmath>

#include "evidence/candidates.h"

namespace daga {

// The items of the neighbours, each with its sums. These lie side by side, so they stay in cache.
class Reached {
 public:
  struct alignas(32) Sums {
    float groups_like_own = 0, nearest_like_own = 0, focused_like_own = 0, regressed_own = 0;
    float users_like_own = 0, users_like_members = 0, nearest_like_members = 0;
    float weight = 0;  // of all neighbours who have the item
  };

  void reset(Index items) {
    Id* slots = slots_.data();
    std::for_each(items_.data() + 1, items_.data() + end_, [=](Id item) { slots[item] = 0; });
    std::fill_n(sums_.begin(), end_, Sums{});
    end_ = 1;
    if (Index(slots_.size()) < items) slots_.resize(items);
  }

  const Sums& operator[](Index item) const { return sums_[slots_[item]]; }

  // To each item of a neighbour's list.
  void add(List list, const Sums& amounts) {
    if (end_ + list.size > Index(sums_.size()))
      sums_.resize(2 * (end_ + list.size)), items_.resize(sums_.size());
    typedef float Eight __attribute__((vector_size(sizeof(Sums))));
    const Eight more = *reinterpret_cast<const Eight*>(&amounts);
    Eight* sums = reinterpret_cast<Eight*>(sums_.data());
    Id *slots = slots_.data(), *items = items_.data(), end = end_;
    for (Index e = 0; e < list.size; ++e) {  // with no branch, which could not be foreseen
      const Id item = list.ids[e], known = slots[item], slot = known | (end & -(known == 0));
      items[end] = item, slots[item] = slot;
      end += known == 0;
      sums[slot] += more;
    }
    end_ = end;
  }

  template <class F>
  void each(F f) {
    for (Index slot = 1; slot < end_; ++slot) f(items_[slot], sums_[slot]);
  }

  // As Tally's, by weight.
  template <class Score>
  std::vector<uint64_t>& best(Index limit, Score score) {
    const Id* items = items_.data() + 1;
    ranking_.read(items, end_ - 1, [=, sums = sums_.data() + 1](Index i) { return score(items[i], sums[i].weight); });
    return ranking_.best(limit);
  }

 private:
  std::vector<Id> slots_;  // by item. Slot 0 is for those not reached, and stays zero.
  std::vector<Id> items_ = std::vector<Id>(1);
  std::vector<Sums> sums_ = std::vector<Sums>(1);
  Index end_ = 1;
  Ranking ranking_;
};

class Cooccurrence {
 public:
  using Sums = Reached::Sums;
  struct Neighbour {
    Index owner;
    float weight, sharp;  // similarity and its sixth power, each as a share of all
  };
  std::vector<uint64_t> profile;  // RankKeys of (weight, item)
  Reached reached;

  void reset(Index items) {
    reached.reset(items);
    if (Index(wanted_.size()) < items) wanted_.resize(items);
  }

  const Sums& operator[](Index item) const { return reached[item]; }

  // The `limit` candidates with the highest positive count.
  void choose_profile(const Candidates& found, Count by, Index limit) {
    ranking_.read(found.items(), found.size(), [&](Index c) { return found.row(c)[by]; });
    profile = ranking_.best(limit);
  }

  // The owners most like the profile, nearest first, until their lists hold `budget` items.
  const std::vector<Neighbour>& nearest(const Adjacency& owners_of, const Adjacency& items_of,
                                        const Index* skip, Index skips, Index budget) {
    owners_.reset(items_of.count());
    for (const uint64_t key : profile) owners_of.expect(RankKey::item(key));
    for (const uint64_t key : profile) {
      const Index item = RankKey::item(key);
      owners_of.add_to(owners_, item, RankKey::score(key) / std::sqrt(1.f + owners_of.size(item)));
    }
    owners_.exclude(skip, skips);
    Ranking& owners = owners_.ranked(
        [&](Index owner, float shared) { return shared / items_of.root_of_size(owner); });
    const Index most = smaller(kNeighbours, budget / 3);
    auto& few = owners.best(smaller(kFewNeighbours, most));
    Index held = 0;
    for (const uint64_t key : few) held += items_of.size(RankKey::item(key));
    const bool too_few = held < budget && Index(few.size()) == kFewNeighbours;
    auto& best = too_few ? owners.best(most) : few;
    std::sort(best.begin(), best.end(), std::greater<>());
    found_.clear();
    float total = 0, sharp_total = 0;
    for (const uint64_t key : best) {
      if (budget <= 0) break;
      const float weight = RankKey::score(key) / RankKey::score(best[0]), square = weight * weight;
      found_.push_back({RankKey::item(key), weight, square * square * square});
      total += weight, sharp_total += found_.back().sharp;
      items_of.expect(RankKey::item(key));
      budget -= items_of.size(RankKey::item(key));
    }
    for (Neighbour& n : found_) n.weight /= total, n.sharp /= sharp_total;
    return found_;
  }

  // Adds `amounts` to each of a neighbour's items.
  void spread(List list, float weight, Sums amounts) {
    amounts.weight = weight;
    reached.add(list, amounts);
  }

  // Sets `regressed_own` to the ridge regression of the profile on the last neighbours found, which
  // must have been spread. This is EASE's score, from those neighbours alone: unlike a plain sum,
  // it does not count twice what two neighbours have in common.
  void regress(const Adjacency& lists) {
    for (const uint64_t key : profile) wanted_[RankKey::item(key)] = 1;
    const float penalty = 1 + profile.size();
    std::array<float, kNeighbours> weights{};
    for (int sweep = 0; sweep < kSweeps; ++sweep)
      for (size_t n = 0; n < found_.size(); ++n) {
        const List list = lists[found_[n].owner];
        float missing = -penalty * weights[n];
        for (Index e = 0; e < list.size; ++e) missing += wanted_[list.ids[e]];
        const float step = (sweep ? 1 : 0.25f) * missing / (list.size + penalty);
        weights[n] += step;
        for (Index e = 0; e < list.size; ++e) wanted_[list.ids[e]] -= step;
      }
    for (const uint64_t key : profile) wanted_[RankKey::item(key)] -= 1;
    reached.each([&](Index item, Sums& sums) {
      sums.regressed_own =
          std::max(0.02f - wanted_[item], 0.f);  // the offset keeps a slight "no"
      wanted_[item] = 0;
    });
    for (const uint64_t key : profile) wanted_[RankKey::item(key)] = 0;
  }

 private:
  static constexpr int kNeighbours = 128, kSweeps = 3;
  static constexpr int kFewNeighbours = 32;  // often enough to fill the budget
  Tally owners_;
  Ranking ranking_;
  std::vector<Neighbour> found_;
  std::vector<float> wanted_;  // by item: the profile, less the regression so far
};

}  // namespace daga
