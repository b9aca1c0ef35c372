// Item-item co-occurrence with no item-item table: from a profile of items, to the owners (groups
// or users) who have most of them, to those owners' other items.
#pragma once

#include <array>
#include <cmath>

#include "evidence/candidates.h"

namespace daga {

class Cooccurrence {
 public:
  struct alignas(32) Sums {
    float groups_like_own = 0, nearest_like_own = 0, focused_like_own = 0, regressed_own = 0;
    float users_like_own = 0, users_like_members = 0, nearest_like_members = 0, padding = 0;
  };
  struct Neighbour {
    Index owner;
    float weight, sharp;  // similarity and its sixth power, each as a share of all
  };
  std::vector<uint64_t> profile;  // RankKeys of (weight, item)
  Tally reached;                  // the items that have sums

  void reset(Index items) {
    reached.each([&](Index item) { sums_[item] = {}; });
    reached.reset(items);
    if (Index(sums_.size()) < items) sums_.resize(items), wanted_.resize(items);
  }

  const Sums& operator[](Index item) const { return sums_[item]; }

  // The `limit` candidates with the highest positive count.
  void choose_profile(const Candidates& found, Count by, Index limit) {
    profile.resize(found.size());
    Index size = 0;
    for (Index c = 0; c < found.size(); ++c) {
      profile[size] = RankKey::of(found.row(c)[by], found.item(c));
      size += found.row(c)[by] > 0;
    }
    if (size > limit) keep_largest(profile.data(), size, limit);
    profile.resize(smaller(size, limit));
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
    auto& best = owners_.best(smaller(kNeighbours, budget / 3), [&](Index owner, float shared) {
      return shared / std::sqrt(float(larger(items_of.size(owner), 1)));
    });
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
    reached.add(list.ids, list.size, weight);
    Sums* sums = sums_.data();
    typedef float Half __attribute__((vector_size(16)));
    const Half* halves = reinterpret_cast<const Half*>(&amounts);
    const Half low = halves[0], high = halves[1];
    for (Index e = 0; e < list.size; ++e) {
      Half* to = reinterpret_cast<Half*>(sums + list.ids[e]);
      to[0] += low, to[1] += high;
    }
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
    reached.each([&](Index item) {
      sums_[item].regressed_own =
          std::max(0.02f - wanted_[item], 0.f);  // the offset keeps a slight "no"
      wanted_[item] = 0;
    });
    for (const uint64_t key : profile) wanted_[RankKey::item(key)] = 0;
  }

 private:
  static constexpr int kNeighbours = 128, kSweeps = 3;
  Tally owners_;
  std::vector<Neighbour> found_;
  std::vector<Sums> sums_;     // by item
  std::vector<float> wanted_;  // by item: the profile, less the regression so far
};

}  // namespace daga
