// The counts behind daga-plus: for one group, its candidate items and the evidence for each.
#pragma once

#include <array>
#include <cmath>

#include "evidence/tally.h"
#include "shared/ragged.h"

namespace daga {

// Each count, with the gain that it gets before its logarithm. docs/models.md explains them.
#define DAGA_COUNTS(X)         \
  X(members_with_item, 1)      \
  X(share_of_members, 4)       \
  X(all_members, 1)            \
  X(focused_members, 16)       \
  X(member_visits, 1)          \
  X(recent_member_visits, 8)   \
  X(members_in_company, 1)     \
  X(visits_in_company, 1)      \
  X(share_in_company, 32)      \
  X(overlapping_groups, 32)    \
  X(close_groups, 1)           \
  X(focused_groups, 128)       \
  X(closest_group, 8)          \
  X(subgroups, 4)              \
  X(recent_overlap, 64)        \
  X(own_visits, 1)             \
  X(recent_own_visits, 8)      \
  X(groups_like_own, 256)      \
  X(nearest_like_own, 256)     \
  X(users_like_own, 256)       \
  X(users_like_members, 256)   \
  X(nearest_like_members, 256) \
  X(focused_like_own, 4096)    \
  X(group_size, 1)             \
  X(own_total, 1)              \
  X(history_total, 0.1f)       \
  X(company_total, 0.5f)       \
  X(overlap_total, 4)          \
  X(item_users, 1)             \
  X(item_groups, 1)            \
  X(item_visits, 1)            \
  X(item_recent_visits, 4)

#define DAGA_NAME(name, gain) name,
enum Count { DAGA_COUNTS(DAGA_NAME) kCounts };
#undef DAGA_NAME
using Counts = std::array<float, kCounts>;

// The counts from groups_like_own up to group_size.
struct alignas(32) Related {
  float at[8];
  float operator[](int i) const { return at[i]; }
  void operator+=(const Related& other) {
    for (int i = 0; i < 8; ++i) at[i] += other.at[i];
  }
};

struct Visits {
  float count, recent;
};

// Lists whose offsets and ids the bindings have checked.
struct Adjacency {
  const Index *ids, *offsets;
  const Visits* values;
  Index count;

  Range operator[](Index i) const {
    return i < 0 ? Range{0, 0} : Range{offsets[i], offsets[i + 1]};
  }
  void add_to(Tally& tally, Index i, float amount) const {
    const Range list = (*this)[i];
    tally.add(ids + list.begin, list.size(), amount);
  }
};

struct Graph {
  Adjacency members;                  // of each group
  Adjacency visits;                   // each group's items
  Adjacency histories, company;       // each user's items: all, and those had in a group
  Adjacency user_groups;              // only groups with visits
  Adjacency item_users, item_groups;  // who has each item
  const float* popularity;            // [items, 4]: the last four counts
};

struct Query {
  const Index *users, *rows;  // each member's number (negative for a newcomer) and history
  Index size, group;          // -1 for a group never seen
  const Adjacency* histories;
};

// One thread's scratch. Appends each query's candidates to `items` and `counts`.
class Counter {
 public:
  static constexpr Index kOverlapping = 256;  // groups that share members, by Jaccard overlap
  static constexpr Index kProfile = 512;      // items by which like groups and users are found
  static constexpr Index kLikeOwn = 100, kLikeMembers = 24;  // how many of those are used
  std::vector<Index> items;
  std::vector<Counts> counts;

  void count(const Graph& graph, const Query& query, Index extra) {
    const size_t first = items.size();
    if (Index(slots_.size()) < graph.item_users.count) slots_.resize(graph.item_users.count, -1);
    totals_ = {};
    count_members(graph, query);
    count_groups(graph, query);
    count_neighbours(graph, query, first, extra);
    for (size_t c = first; c < items.size(); ++c) {
      Counts& row = counts[c];
      row[share_of_members] = row[members_with_item] / larger(query.size, 1);
      row[all_members] = row[share_of_members] == 1;
      std::copy(&totals_[group_size], &totals_[item_users], &row[group_size]);
      std::copy_n(graph.popularity + 4 * items[c], 4, &row[item_users]);
      slots_[items[c]] = -1;
    }
  }

 private:
  Counts& candidate(Index item) {
    if (slots_[item] < 0) {
      slots_[item] = int32_t(items.size());
      items.push_back(item);
      counts.emplace_back();
    }
    return counts[slots_[item]];
  }

  template <class F>
  void each_item(const Adjacency& lists, Index i, F f) {
    const Range list = lists[i];
    for (Index e = list.begin; e < list.end; ++e) f(candidate(lists.ids[e]), lists.values[e]);
  }

  void count_members(const Graph& graph, const Query& query) {
    totals_[group_size] = query.size;
    for (Index m = 0; m < query.size; ++m) {
      const float length = (*query.histories)[query.rows[m]].size(), focus = 1 / std::sqrt(length);
      each_item(*query.histories, query.rows[m], [&](Counts& row, Visits visits) {
        row[members_with_item] += 1;
        row[focused_members] += focus;
        row[member_visits] += visits.count;
        row[recent_member_visits] += visits.recent;
      });
      const float outings = graph.company[query.users[m]].size(), part = 1 / outings;
      each_item(graph.company, query.users[m], [&](Counts& row, Visits visits) {
        row[members_in_company] += 1;
        row[visits_in_company] += visits.count;
        row[share_in_company] += visits.count * part;
      });
      totals_[history_total] += length;
      totals_[company_total] += outings;
    }
  }

  void count_groups(const Graph& graph, const Query& query) {
    each_item(graph.visits, query.group, [&](Counts& row, Visits visits) {
      row[own_visits] = visits.count;
      row[recent_own_visits] = visits.recent;
    });
    totals_[own_total] = graph.visits[query.group].size();
    people_.reset(graph.members.count);
    for (Index m = 0; m < query.size; ++m) graph.user_groups.add_to(people_, query.users[m], 1);
    auto jaccard = [&](Index g, float shared) {
      return g == query.group ? 0 : shared / (query.size + graph.members[g].size() - shared);
    };
    for (const uint64_t key : people_.best(kOverlapping, jaccard)) {
      const Index g = RankKey::item(key);
      const float overlap = RankKey::score(key), weight = overlap * overlap, shared = people_[g];
      const float focus = weight / graph.visits[g].size(),
                  inside = shared == graph.members[g].size();
      totals_[overlap_total] += weight;
      each_item(graph.visits, g, [&](Counts& row, Visits visits) {
        row[overlapping_groups] += weight;
        row[close_groups] += shared >= 2;
        row[focused_groups] += focus * visits.count;
        row[closest_group] = std::max(row[closest_group], overlap);
        row[subgroups] += inside * overlap;
        row[recent_overlap] += weight * visits.recent;
      });
    }
  }

  // Item-item co-occurrence without an item-item table: the items of the `limit` owners (groups or
  // users) who have most in common with a profile. `use(owner, weight, sharp weight)` gets two
  // weightings, each summing to 1.
  template <class Use>
  void neighbours(const Adjacency& owners_of, const Adjacency& items_of, Index limit,
                  const Index* skip, Index skips, Use use) {
    people_.reset(items_of.count);
    for (const uint64_t key : profile_) {
      const Index item = RankKey::item(key);
      const float rarity = 1 / std::sqrt(1.f + owners_of[item].size());
      owners_of.add_to(people_, item, RankKey::score(key) * rarity);
    }
    for (Index i = 0; i < skips; ++i)
      if (skip[i] >= 0) people_.add(skip + i, 1, NAN);  // no score of NaN is positive
    const auto& nearest = people_.best(limit, [&](Index owner, float shared) {
      return shared / std::sqrt(float(larger(items_of[owner].size(), 1)));
    });
    float top = 0, total = 0, sharp_total = 0;
    for (const uint64_t key : nearest) top = std::max(top, RankKey::score(key));
    auto sharp = [&](uint64_t key) {
      const float ratio = RankKey::score(key) / top, square = ratio * ratio;
      return std::max(square * square * square, 1e-12f);
    };
    for (const uint64_t key : nearest) total += RankKey::score(key), sharp_total += sharp(key);
    for (const uint64_t key : nearest)
      use(RankKey::item(key), RankKey::score(key) / total, sharp(key) / sharp_total);
  }

  void choose_profile(size_t first, Count by) {
    profile_.clear();
    for (size_t c = first; c < items.size(); ++c)
      if (counts[c][by] > 0) profile_.push_back(RankKey::of(counts[c][by], items[c]));
    if (Index(profile_.size()) <= kProfile) return;
    keep_largest(profile_.data(), profile_.size(), kProfile);
    profile_.resize(kProfile);
  }

  // Adds `amounts` to the co-occurrence counts of each item of a list.
  void spread(const Adjacency& lists, Index owner, Related amounts) {
    const Range list = lists[owner];
    reached_.add(lists.ids + list.begin, list.size(), amounts[0] + amounts[2] + amounts[3]);
    for (Index e = list.begin; e < list.end; ++e) related_[lists.ids[e]] += amounts;
  }

  void count_neighbours(const Graph& graph, const Query& query, size_t first, Index extra) {
    reached_.reset(slots_.size());
    related_.resize(slots_.size());
    choose_profile(first, own_visits);
    const Index own = profile_.size();
    neighbours(graph.item_groups, graph.visits, kLikeOwn, &query.group, 1,
               [&](Index g, float weight, float sharp) {
                 spread(graph.visits, g,
                        Related{weight, sharp, 0, 0, 0, weight / graph.visits[g].size()});
               });
    neighbours(graph.item_users, graph.histories, kLikeOwn, query.users, query.size,
               [&](Index user, float weight, float) {
                 spread(graph.histories, user, Related{0, 0, weight});
               });
    choose_profile(first, focused_members);
    neighbours(graph.item_users, graph.histories, kLikeMembers, query.users, query.size,
               [&](Index user, float weight, float sharp) {
                 spread(graph.histories, user, Related{0, 0, 0, weight, sharp});
               });
    // The more a group has done, the further down the ranking its next visit may lie.
    auto unlisted = [&](Index item, float weight) { return slots_[item] < 0 ? weight : 0; };
    for (const uint64_t key : reached_.best(extra + 4 * own, unlisted))
      candidate(RankKey::item(key));
    for (size_t c = first; c < items.size(); ++c)
      for (int i = 0; i < group_size - groups_like_own; ++i)
        counts[c][groups_like_own + i] = related_[items[c]][i];
    reached_.each([&](Index item) { related_[item] = Related{}; });
  }

  std::vector<int32_t> slots_;  // each item's place in `items`, or -1
  std::vector<uint64_t> profile_;
  Counts totals_;
  std::vector<Related> related_;  // by item; zero between queries
  Tally people_, reached_;
};

}  // namespace daga
