// All that is known of who went where, in the forms that counting reads.
#pragma once

#include <optional>

#include "evidence/timeline.h"

namespace daga {

constexpr Index kMaxHistory = 2048;  // items of a user or a group
constexpr Index kMaxGroups = 1024;   // groups of a user
constexpr Index kMaxOwners = 256;    // users or groups of an item

// Visits by context value. A value is one number over all contexts.
class ContextVisits {
 public:
  Adjacency items{64, Adjacency::kMostVisited};  // of each value
  std::vector<float> totals;                     // of each value

  void add_visit(Index value, Index item, float count) {
    items.grow(value + 1), grow_to(totals, value + 1);
    items.add(value, item, {count, 0});
    totals[value] += count;
  }
  void add_attendance(Index value, Index user, Index item, float count) {
    const Index row = rows_.try_emplace(value << 32 | user, rows_.size()).first->second;
    personal_.grow(row + 1);
    personal_.add(row, item, {count, 0});
  }
  void settle() { items.settle(), personal_.settle(); }

  List items_of_user(Index value, Index user) const {
    const auto row = user < 0 ? rows_.end() : rows_.find(value << 32 | user);
    return row == rows_.end() ? List{} : personal_[row->second];
  }

 private:
  Adjacency personal_{kMaxHistory, Adjacency::kMostVisited};
  std::unordered_map<Index, Index> rows_;
};

struct Visit {
  Index item;
  Visits visits;
  double time;            // NaN if unknown
  const Index* contexts;  // a value for each context, or -1
  Index context_count;
};

struct Popularity {
  float users, groups;
  float visits, recent_visits;  // by groups
};

struct Graph {
  Adjacency members{INT32_MAX, Adjacency::kEvenlySpaced};       // of each group
  Adjacency visits{kMaxHistory, Adjacency::kMostVisited};       // each group's items
  Adjacency histories{kMaxHistory, Adjacency::kMostVisited};    // each user's items
  Adjacency company{kMaxHistory, Adjacency::kMostVisited};      // those had in a group
  Adjacency user_groups{kMaxGroups, Adjacency::kEvenlySpaced};  // only groups with visits
  Adjacency item_users{kMaxOwners, Adjacency::kEvenlySpaced};
  Adjacency item_groups{kMaxOwners, Adjacency::kEvenlySpaced};
  std::vector<Popularity> popularity;  // of each item
  std::vector<float> all_visits;       // of each item, alone or in a group
  double total_visits = 0;
  std::vector<Index> items_by_visits{0};  // how many items have each number of group visits
  ContextVisits contexts;
  std::optional<Timeline> timeline;

  Index user_count() const { return histories.count(); }
  Index item_count() const { return item_users.count(); }
  Index group_count() const { return members.count(); }

  void grow(Index users, Index items, Index groups) {
    for (Adjacency* lists : {&histories, &company, &user_groups}) lists->grow(users);
    items_by_visits[0] += larger(items - item_count(), 0);
    item_users.grow(items), item_groups.grow(items);
    grow_to(popularity, items), grow_to(all_visits, items);
    members.grow(groups), visits.grow(groups);
    if (timeline) timeline->grow(users, items, groups);
  }

  void add_to_history(Index user, Index item, Visits count) {
    histories.add(user, item, count);
    item_users.add(item, user, count);
  }

  void add_solo_visit(Index user, const Visit& visit) {
    add_visit(visit);
    add_attendance(user, visit);
    add_to_history(user, visit.item, visit.visits);
  }

  void add_group_visit(Index group, const Visit& visit, bool joins_histories) {
    add_visit(visit);
    visits.add(group, visit.item, visit.visits);
    item_groups.add(visit.item, group, visit.visits);
    Popularity& total = popularity[visit.item];
    --items_with(total.visits);
    ++items_with(total.visits += visit.visits.count);
    total.recent_visits = std::max(total.recent_visits + visit.visits.recent, 0.f);
    if (is_timed(visit)) insert(timeline->of_group[group], {visit.time, Id(visit.item)});
    const List people = members[group];
    for (Index m = 0; m < people.size; ++m) {
      add_attendance(people.ids[m], visit);
      company.add(people.ids[m], visit.item, visit.visits);
      user_groups.add(people.ids[m], group, visit.visits);
      if (joins_histories) add_to_history(people.ids[m], visit.item, visit.visits);
    }
  }

  void settle() {
    for (Adjacency* lists : {&members, &visits, &histories, &company, &user_groups})
      lists->settle();
    item_users.settle([&](Index item, Index size) { popularity[item].users = size; });
    item_groups.settle([&](Index item, Index size) { popularity[item].groups = size; });
    contexts.settle();
    if (timeline) timeline->settle();
  }

 private:
  bool is_timed(const Visit& visit) const { return timeline && !std::isnan(visit.time); }

  Index& items_with(float group_visits) {
    const Index level = std::max(group_visits, 0.f);
    grow_to(items_by_visits, level + 1);
    return items_by_visits[level];
  }

  void add_visit(const Visit& visit) {
    all_visits[visit.item] += visit.visits.count, total_visits += visit.visits.count;
    if (is_timed(visit)) timeline->add_visit({visit.time, Id(visit.item)});
    for (Index c = 0; c < visit.context_count; ++c)
      if (visit.contexts[c] >= 0)
        contexts.add_visit(visit.contexts[c], visit.item, visit.visits.count);
  }

  void add_attendance(Index user, const Visit& visit) {
    if (is_timed(visit)) timeline->add_attendance(user, {visit.time, Id(visit.item)});
    for (Index c = 0; c < visit.context_count; ++c)
      if (visit.contexts[c] >= 0)
        contexts.add_attendance(visit.contexts[c], user, visit.item, visit.visits.count);
  }
};

}  // namespace daga
