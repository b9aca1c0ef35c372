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
    ranking_.read(items, end_ - 1, [=, sums = sums_.data() + 1](Index i) {
      return score(items[i], sums[i].weight);
    });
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
  static constexpr Index kNeighbours = 128;
  struct Neighbour {
    Index owner;
    float weight, sharp;  // similarity and its sixth power, each as a share of all
  };
  std::vector<uint64_t> profile;  // RankKeys of (weight, item)
  Reached reached;

  void reset(Index items) {
    reached.reset(items);
    if (Index(residuals_.size()) < items) residuals_.resize(items);
  }

  const Sums& operator[](Index item) const { return reached[item]; }

  // The `limit` candidates with the highest positive count.
  void choose_profile(const Candidates& found, Count by, Index limit) {
    ranking_.read(found.items(), found.size(), [&](Index c) { return found.row(c)[by]; });
    profile = ranking_.best(limit);
  }

  // The owners most like the profile, nearest first, until their lists hold `budget` items.
  const std::vector<Neighbour>& nearest(const Adjacency& owners_of, const Adjacency& items_of,
                                        const Index* skip, Index skips, Index budget,
                                        Index limit = kNeighbours) {
    owners_.reset(items_of.count());
    for (const uint64_t key : profile) owners_of.expect(RankKey::item(key));
    for (const uint64_t key : profile) {
      const Index item = RankKey::item(key);
      owners_of.add_to(owners_, item, RankKey::score(key) / std::sqrt(1.f + owners_of.size(item)));
    }
    owners_.exclude(skip, skips);
    Ranking& owners = owners_.ranked(
        [&](Index owner, float shared) { return shared / items_of.root_of_size(owner); });
    const Index most = smaller(limit, budget / 3);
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
  void spread(List list, float weight, const Sums& amounts) {
    Sums weighted = amounts;
    weighted.weight = weight;
    reached.add(list, weighted);
  }

  // Sets `regressed_own` to the ridge regression of the profile on the groups last found, which
  // must have been spread. This is EASE's score, from those neighbours alone: unlike a plain sum,
  // it does not count twice what two neighbours have in common.
  void regress(const Graph& graph, const Search& search) {
    if (found_.empty()) return;
    auto weight_of = [&](Index item) {
      return search.regression_by_rarity ? 1 / std::sqrt(1 + graph.popularity[item].groups) : 1;
    };
    Residual* residuals = residuals_.data();
    reached.each([&](Index item, Sums&) { residuals[item] = {0, weight_of(item)}; });
    float total = 0;
    for (const uint64_t key : profile) {
      const float weight = weight_of(RankKey::item(key));
      residuals[RankKey::item(key)] = {weight, weight}, total += weight;
    }
    const float penalty = total + total / profile.size();
    coefficients_.assign(found_.size(), 0);
    for (int sweep = 0; sweep < kSweeps; ++sweep)
      for (size_t n = 0; n < found_.size(); ++n) {
        const List list = graph.visits[found_[n].owner];
        float missing = -penalty * coefficients_[n], length = 0;
        for (Index e = 0; e < list.size; ++e)
          missing += residuals[list.ids[e]].weighted, length += residuals[list.ids[e]].weight;
        const float step =
            (sweep ? 1 : 0.25f) * search.regression_step * missing / (length + penalty);
        coefficients_[n] += step;
        for (Index e = 0; e < list.size; ++e)
          residuals[list.ids[e]].weighted -= step * residuals[list.ids[e]].weight;
      }
    for (const uint64_t key : profile)
      residuals[RankKey::item(key)].weighted -= residuals[RankKey::item(key)].weight;
    reached.each([&](Index item, Sums& sums) {  // the offset keeps a slight "no"
      sums.regressed_own = std::max(0.02f - residuals[item].weighted / residuals[item].weight, 0.f);
    });
  }

 private:
  static constexpr int kSweeps = 3;
  static constexpr int kFewNeighbours = 32;  // often enough to fill the budget
  struct Residual {
    float weighted;  // the profile less the regression so far, times the item's weight
    float weight;
  };
  Tally owners_;
  Ranking ranking_;
  std::vector<Neighbour> found_;
  std::vector<float> coefficients_;  // of each neighbour
  std::vector<Residual> residuals_;  // by item
};

}  // namespace daga
