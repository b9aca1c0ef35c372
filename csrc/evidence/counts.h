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

  // Includes the items of the members and of overlapping groups, and `related` more.
  void gather(const Graph& graph, const Request& request, Index related, Candidates& found) {
    totals_ = {};
    count_members(graph, request, found);
    count_groups(graph, request, found);
    count_related(graph, request, related, found);
  }

  // Once every candidate is known.
  void complete(const Graph& graph, const Request& request, Candidates& found) const {
    for (Index c = 0; c < found.size(); ++c) {
      float* row = found.row(c);
      const Index item = found.item(c);
      const Cooccurrence::Sums& like = cooccurrence_[item];
      row[groups_like_own] = like.groups_like_own, row[nearest_like_own] = like.nearest_like_own;
      row[users_like_own] = like.users_like_own, row[users_like_members] = like.users_like_members;
      row[nearest_like_members] = like.nearest_like_members;
      row[focused_like_own] = like.focused_like_own, row[regressed_own] = like.regressed_own;
      row[share_of_members] = row[members_with_item] / larger(request.size, 1);
      row[group_size] = request.size, row[own_total] = totals_.own;
      row[history_total] = totals_.history, row[company_total] = totals_.company;
      row[overlap_total] = totals_.overlap;
      const Popularity& popularity = graph.popularity[item];
      row[item_users] = popularity.users, row[item_groups] = popularity.groups;
      row[item_visits] = popularity.visits, row[item_recent_visits] = popularity.recent_visits;
    }
  }

 private:
  template <class F>
  static void each_item(List list, Candidates& found, F f) {
    for (Index e = 0; e < list.size; ++e) f(found.include(list.ids[e]), list.values[e]);
  }

  void count_members(const Graph& graph, const Request& request, Candidates& found) {
    for (Index m = 0; m < request.size; ++m) {
      const List history = request.history(graph, m), company = graph.company[request.users[m]];
      const float focus = 1 / std::sqrt(float(history.size)), part = 1.f / company.size;
      each_item(history, found, [&](float* row, Visits visits) {
        row[members_with_item] += 1;
        row[focused_members] += focus;
        row[member_visits] += visits.count;
        row[recent_member_visits] += visits.recent;
      });
      each_item(company, found, [&](float* row, Visits visits) {
        row[members_in_company] += 1;
        row[visits_in_company] += visits.count;
        row[share_in_company] += visits.count * part;
      });
      totals_.history += history.size;
      totals_.company += company.size;
    }
  }

  void count_groups(const Graph& graph, const Request& request, Candidates& found) {
    each_item(graph.visits[request.group], found, [&](float* row, Visits visits) {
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
    for (const uint64_t key : overlapping) graph.visits.expect(RankKey::item(key));
    for (const uint64_t key : overlapping) {
      const Index g = RankKey::item(key);
      const float overlap = RankKey::score(key), weight = overlap * overlap, shared = groups_[g];
      const float focus = weight / graph.visits.size(g), inside = shared == graph.members.size(g);
      totals_.overlap += weight;
      each_item(graph.visits[g], found, [&](float* row, Visits visits) {
        row[overlapping_groups] += weight;
        row[close_groups] += shared >= 2;
        row[focused_groups] += focus * visits.count;
        row[closest_group] = std::max(row[closest_group], overlap);
        row[subgroups] += inside * overlap;
        row[recent_overlap] += weight * visits.recent;
      });
    }
  }

  void count_related(const Graph& graph, const Request& request, Index related, Candidates& found) {
    Cooccurrence& co = cooccurrence_;
    co.reset(graph.item_count());
    co.choose_profile(found, own_visits, kOwnProfile);
    // The more a group has done, the further down the ranking its next visit may lie.
    const Index own = co.profile.size(), budget = own ? 400 + 128 * own : 0;
    for (const auto& [g, weight, sharp] :
         co.nearest(graph.item_groups, graph.visits, &request.group, 1, budget)) {
      Cooccurrence::Sums amounts;
      amounts.groups_like_own = weight, amounts.nearest_like_own = sharp;
      amounts.focused_like_own = weight / graph.visits.size(g);
      co.spread(graph.visits[g], weight, amounts);
    }
    co.regress(graph.visits);
    for (const auto& [user, weight, sharp] :
         co.nearest(graph.item_users, graph.histories, request.users, request.size, budget / 4)) {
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
    found.include_best(co.reached, related + 4 * own);
  }

  struct {
    float own, history, company, overlap;
  } totals_;
  Tally groups_;
  Cooccurrence cooccurrence_;
};

}  // namespace daga
