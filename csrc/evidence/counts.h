// The counts behind daga-plus: for one group, its candidate items and the evidence for each.
#pragma once

#include <array>
#include <cmath>

#include "evidence/cooccurrence.h"

namespace daga {

// Each count, with the gain that it gets before its logarithm. docs/models.md explains them.
#define DAGA_COUNTS(X)         \
  X(members_with_item, 1)      \
  X(share_of_members, 4)       \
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
  X(regressed_own, 64)         \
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
  static constexpr Index kOwnProfile = 512, kMembersProfile = 48;  // items to find the like by
  static constexpr Index kBudget = 1200;  // the neighbours' items that the members' search reads
  std::vector<Index> items;
  std::vector<Counts> counts;

  void count(const Graph& graph, const Query& query, Index extra) {
    const size_t first = items.size();
    if (Index(slots_.size()) < graph.item_users.count) slots_.resize(graph.item_users.count, -1);
    totals_ = {};
    count_members(graph, query);
    count_groups(graph, query);
    count_related(graph, query, first, extra);
    for (size_t c = first; c < items.size(); ++c) {
      Counts& row = counts[c];
      row[share_of_members] = row[members_with_item] / larger(query.size, 1);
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
      counts.push_back(blank_);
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
    groups_.reset(graph.members.count);
    for (Index m = 0; m < query.size; ++m) graph.user_groups.add_to(groups_, query.users[m], 1);
    auto jaccard = [&](Index g, float shared) {
      return g == query.group ? 0 : shared / (query.size + graph.members[g].size() - shared);
    };
    const auto& overlapping = groups_.best(kOverlapping, jaccard);
    for (const uint64_t key : overlapping) graph.visits.expect(RankKey::item(key));
    for (const uint64_t key : overlapping) {
      const Index g = RankKey::item(key);
      const float overlap = RankKey::score(key), weight = overlap * overlap, shared = groups_[g];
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

  void choose_profile(size_t first, Count by, Index limit) {
    auto& profile = cooccurrence_.profile;
    profile.clear();
    for (size_t c = first; c < items.size(); ++c)
      if (counts[c][by] > 0) profile.push_back(RankKey::of(counts[c][by], items[c]));
    if (Index(profile.size()) <= limit) return;
    keep_largest(profile.data(), profile.size(), limit);
    profile.resize(limit);
  }

  void count_related(const Graph& graph, const Query& query, size_t first, Index extra) {
    Cooccurrence& co = cooccurrence_;
    co.reset(slots_.size());
    choose_profile(first, own_visits, kOwnProfile);
    // The more a group has done, the further down the ranking its next visit may lie.
    const Index own = co.profile.size(), budget = own ? 400 + 128 * own : 0;
    for (const auto& [g, weight, sharp] :
         co.nearest(graph.item_groups, graph.visits, &query.group, 1, budget))
      co.spread(graph.visits, g, {{weight, sharp, 0, 0, 0, weight / graph.visits[g].size()}});
    co.regress(graph.visits, regressed_own - groups_like_own);
    for (const auto& [user, weight, sharp] :
         co.nearest(graph.item_users, graph.histories, query.users, query.size, budget / 4))
      co.spread(graph.histories, user, {{0, 0, weight}});
    choose_profile(first, focused_members, kMembersProfile);
    for (const auto& [user, weight, sharp] :
         co.nearest(graph.item_users, graph.histories, query.users, query.size, kBudget + 16 * own))
      co.spread(graph.histories, user, {{0, 0, 0, weight, sharp}});

    auto unlisted = [&](Index item, float weight) { return slots_[item] < 0 ? weight : 0; };
    for (const uint64_t key : co.reached.best(extra + 4 * own, unlisted))
      candidate(RankKey::item(key));
    for (size_t c = first; c < items.size(); ++c)
      std::copy_n(co[items[c]].data(), group_size - groups_like_own, &counts[c][groups_like_own]);
  }

  std::vector<int32_t> slots_;  // each item's place in `items`, or -1
  Counts totals_, blank_{};     // copying zeros is quicker than the compiler's way to write them
  Tally groups_;
  Cooccurrence cooccurrence_;
};

}  // namespace daga
