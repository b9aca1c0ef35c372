// The counts that need no time, place or context: members' items, similar groups, related items.
#pragma once

#include "evidence/candidates.h"
#include "evidence/cooccurrence.h"

namespace daga {

// One thread's scratch.
class PlainCounter {
 public:
  static constexpr Index kOverlapping = 256;  // groups that share members, by Jaccard overlap
  static constexpr Index kOwnProfile = 512, kMembersProfile = 48;  // items to find the like by
  static constexpr Index kBudget = 1200;  // the neighbours' items that the members' search reads

  // Includes the items of the members and of overlapping groups, and related ones.
  void gather(const Graph& graph, const Request& request, const Search& search, Candidates& found) {
    totals_ = {};
    for (Index m = 0; m < request.size; ++m) {
      graph.histories.expect_with_values(request.users[m]);
      graph.company.expect_with_values(request.users[m]);
      graph.user_groups.expect(request.users[m]);
    }
    count_members(graph, request, found);
    count_groups(graph, request, found);
    count_related(graph, request, search, found);
  }

  // Once every candidate is known.
  void complete(const Graph& graph, const Request& request, Candidates& found) const {
    constexpr Index kAhead = 24;
    const Index size = found.size();
    const Totals totals = totals_;
    const float members = request.size, at_least_one = larger(request.size, 1);
    for (Index c = 0; c < size; ++c) {
      if (c + kAhead < size) __builtin_prefetch(&graph.popularity[found.item(c + kAhead)]);
      float* row = found.row(c);
      const Index item = found.item(c);
      const Cooccurrence::Sums like = cooccurrence_[item];
      row[groups_like_own] = like.groups_like_own, row[nearest_like_own] = like.nearest_like_own;
      row[users_like_own] = like.users_like_own, row[users_like_members] = like.users_like_members;
      row[nearest_like_members] = like.nearest_like_members;
      row[focused_like_own] = like.focused_like_own, row[regressed_own] = like.regressed_own;
      row[share_of_members] = row[members_with_item] / at_least_one;
      row[group_size] = members, row[own_total] = totals.own;
      row[history_total] = totals.history, row[company_total] = totals.company;
      row[overlap_total] = totals.overlap;
      const Popularity popularity = graph.popularity[item];
      row[item_users] = popularity.users, row[item_groups] = popularity.groups;
      row[item_visits] = popularity.visits, row[item_recent_visits] = popularity.recent_visits;
    }
  }

 private:
  void count_members(const Graph& graph, const Request& request, Candidates& found) {
    for (Index m = 0; m < request.size; ++m) {
      const List history = request.history(graph, m), company = graph.company[request.users[m]];
      const float focus = 1 / std::sqrt(float(history.size)), part = 1.f / company.size;
      found.include(history, [=](float* row, Visits visits) {
        row[members_with_item] += 1;
        row[focused_members] += focus;
        row[member_visits] += visits.count;
        row[recent_member_visits] += visits.recent;
      });
      found.include(company, [=](float* row, Visits visits) {
        row[members_in_company] += 1;
        row[visits_in_company] += visits.count;
        row[share_in_company] += visits.count * part;
      });
      totals_.history += history.size;
      totals_.company += company.size;
    }
  }

  void count_groups(const Graph& graph, const Request& request, Candidates& found) {
    found.include(graph.visits[request.group], [=](float* row, Visits visits) {
      row[own_visits] = visits.count;
      row[recent_own_visits] = visits.recent;
    });
    totals_.own = graph.visits[request.group].size;
    groups_.reset(graph.group_count());
    for (Index m = 0; m < request.size; ++m) graph.user_groups.add_to(groups_, request.users[m], 1);
    auto jaccard = [&](Index g, float shared) {
      return g == request.group ? 0 : shared / (request.size + graph.members.size(g) - shared);
    };
    const auto& overlapping = groups_.best(kOverlapping, jaccard);
    for (const uint64_t key : overlapping) graph.visits.expect_with_values(RankKey::item(key));
    for (const uint64_t key : overlapping) {
      const Index g = RankKey::item(key);
      const float overlap = RankKey::score(key), weight = overlap * overlap, shared = groups_[g];
      const float focus = weight / graph.visits.size(g), inside = shared == graph.members.size(g);
      totals_.overlap += weight;
      found.include(graph.visits[g], [=](float* row, Visits visits) {
        row[overlapping_groups] += weight;
        row[close_groups] += shared >= 2;
        row[focused_groups] += focus * visits.count;
        row[closest_group] = std::max(row[closest_group], overlap);
        row[subgroups] += inside * overlap;
        row[recent_overlap] += weight * visits.recent;
      });
    }
  }

  void count_related(const Graph& graph, const Request& request, const Search& search,
                     Candidates& found) {
    Cooccurrence& co = cooccurrence_;
    co.reset(graph.item_count());
    co.choose_profile(found, own_visits, kOwnProfile);
    // The more a group has done, the further down the ranking its next visit may lie.
    const Index own = co.profile.size();
    auto budget = [=](Index neighbours) { return own ? 400 + neighbours * own : 0; };
    const Index groups = smaller(search.neighbours, Cooccurrence::kNeighbours + own);
    for (const auto& [g, weight, sharp] :
         co.nearest(graph.item_groups, graph.visits, &request.group, 1, budget(groups), groups)) {
      Cooccurrence::Sums amounts;
      amounts.groups_like_own = weight, amounts.nearest_like_own = sharp;
      amounts.focused_like_own = weight / graph.visits.size(g);
      co.spread(graph.visits[g], weight, amounts);
    }
    co.regress(graph, search);
    for (const auto& [user, weight, sharp] :
         co.nearest(graph.item_users, graph.histories, request.users, request.size,
                    budget(Cooccurrence::kNeighbours) / 4)) {
      Cooccurrence::Sums amounts;
      amounts.users_like_own = weight;
      co.spread(graph.histories[user], weight, amounts);
    }
    co.choose_profile(found, focused_members, kMembersProfile);
    for (const auto& [user, weight, sharp] : co.nearest(
             graph.item_users, graph.histories, request.users, request.size, kBudget + 16 * own)) {
      Cooccurrence::Sums amounts;
      amounts.users_like_members = weight, amounts.nearest_like_members = sharp;
      co.spread(graph.histories[user], weight, amounts);
    }
    found.include_best(co.reached, search.related + search.related_per_item * own);
  }

  struct Totals {
    float own, history, company, overlap;
  } totals_;
  Tally groups_;
  Cooccurrence cooccurrence_;
};

}  // namespace daga
