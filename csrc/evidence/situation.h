// The counts that depend on when, where and in which context a request is made.
#pragma once

#include "evidence/candidates.h"
#include "evidence/cooccurrence.h"

namespace daga {

// One thread's scratch.
class SituationCounter {
 public:
  static constexpr Index kMemberVisits = 512;  // the latest of each member
  static constexpr Index kRecentVisits = 4;    // of each member: the outing so far
  static constexpr Index kCompanions = 256;
  static constexpr Index kPlaces = 32;  // usual ones, and recent ones
  static constexpr Index kRecentProfile = 12, kRecentBudget = 1500;
  static constexpr Index kAnchors = 3;  // recent places whose surroundings are searched
  static constexpr Index kFollowing = 64, kTrending = 64, kNearby = 160;  // candidates

  // Includes what follows the members' last items, what is trending, what lies near, and what is
  // usual in the contexts.
  void gather(const Graph& graph, const Request& request, Candidates& found) {
    gather_contexts(graph, request, found);
    if (!graph.timeline) return;
    const Timeline& timeline = *graph.timeline;
    count_members(timeline, request, found);
    choose_places(timeline, request, found);
    count_companions(graph, request, found);
    count_like_recent(graph, request, found);
    gather_following(timeline, request, found);
    gather_trending(timeline, request, found);
    gather_nearby(timeline, found);
  }

  // Once every candidate is known.
  void complete(const Graph& graph, const Request& request, Candidates& found) {
    count_contexts(graph, request, found);
    if (!graph.timeline) return;
    const Timeline& timeline = *graph.timeline;
    count_following(timeline, request, found);
    count_items(timeline, request, found);
    count_pauses(timeline, request, found);
    for (Index c = 0; c < found.size(); ++c)
      found.row(c)[users_like_recent] = like_recent_[found.item(c)].users_like_members;
    count_distances(timeline, found);
  }

 private:
  struct Spot {
    Place place;
    float weight;
  };

  template <class F>
  static void each_member(const Timeline& timeline, const Request& request, F f) {
    for (Index m = 0; m < request.size; ++m)
      if (request.users[m] >= 0 && !timeline.of_user[request.users[m]].empty())
        f(timeline.of_user[request.users[m]]);
  }
  static float hours(double age) { return float(std::max(age, 0.0) / kHour); }
  static float freshness(double age) { return 1 / (0.25f + hours(age)); }
  // Falls slowly, so that a long past visit still says more than none.
  static float relevance(double age) { return 1 / (1 + hours(age) / 3); }

  void count_members(const Timeline& timeline, const Request& request, Candidates& found) {
    const float share = 1.f / larger(request.size, 1);
    each_member(timeline, request, [&](const Events& events) {
      each_latest(events, kMemberVisits, [&](Event event) {
        float* row = found.include(event.item);
        const double age = request.time - event.time;
        row[members_today] += share * faded(age, 6 * kHour);
        row[members_this_week] += share * faded(age, 3 * kDay);
        row[members_this_season] += share * faded(age, 45 * kDay);
        row[members_freshness] = std::max(row[members_freshness], freshness(age));
        const float apart = std::abs(float(age / kDay - std::floor(age / kDay + 0.5))) * 24;
        if (request.has_hour && age > kDay / 2)
          row[members_at_this_hour] += share * std::max(1 - apart / 3, 0.f);
      });
      found.include(events.back().item)[last_item] += share;
    });
  }

  // The request's own place stands for the members' recent ones, as if they had just been there.
  void choose_places(const Timeline& timeline, const Request& request, Candidates& found) {
    Events placed;
    newest_ = -INFINITY;
    each_member(timeline, request, [&](const Events& events) {
      newest_ = std::max(newest_, events.back().time);
      each_latest(events, kRecentVisits, [&](Event event) {
        if (timeline.places[event.item].known()) placed.push_back(event);
      });
    });
    std::sort(placed.begin(), placed.end());
    recent_.clear(), usual_.clear();
    each_latest(placed, kPlaces, [&](Event event) {
      recent_.push_back({timeline.places[event.item], relevance(request.time - event.time)});
    });
    if (!placed.empty()) newest_ = placed.back().time;
    if (request.near.known()) recent_ = {{request.near, 1}}, newest_ = request.time - kHour / 2;
    here_ = recent_.empty() ? Place{} : recent_[0].place;
    tally_.reset(timeline.items.size());
    for (Index c = 0; c < found.size(); ++c)
      if (const Id item = found.item(c);
          found.row(c)[members_freshness] > 0 && timeline.places[item].known())
        tally_.add(&item, 1, std::sqrt(found.row(c)[members_this_season] + 0.01f));
    auto& best = tally_.best(kPlaces, [](Index, float weight) { return weight; });
    std::sort(best.begin(), best.end(), std::greater<>());
    for (const uint64_t key : best)
      usual_.push_back({timeline.places[RankKey::item(key)], RankKey::score(key)});
  }

  // Companions have been in a group with a member, and are not in this one.
  void count_companions(const Graph& graph, const Request& request, Candidates& found) {
    people_.reset(graph.user_count());
    for (Index m = 0; m < request.size; ++m) {
      const List groups = graph.user_groups[request.users[m]];
      for (Index g = 0; g < groups.size; ++g) {
        const List people = graph.members[groups.ids[g]];
        if (people.size <= kCompanions) people_.add(people.ids, people.size, 1);
      }
    }
    people_.exclude(request.users, request.size);
    for (const uint64_t key : people_.best(kCompanions, [](Index, float met) { return met; }))
      each_latest(graph.timeline->of_user[RankKey::item(key)], kRecentVisits, [&](Event event) {
        if (const double age = request.time - event.time; age < 2 * kDay)
          found.include(event.item)[companions_today] += faded(age, 3 * kHour);
      });
  }

  // What the people who have had the members' items of the last days have had too.
  void count_like_recent(const Graph& graph, const Request& request, Candidates& found) {
    like_recent_.reset(graph.item_count());
    like_recent_.choose_profile(found, members_this_week, kRecentProfile);
    for (const auto& [user, weight, sharp] : like_recent_.nearest(
             graph.item_users, graph.histories, request.users, request.size, kRecentBudget)) {
      Cooccurrence::Sums amounts;
      amounts.users_like_members = weight;
      like_recent_.spread(graph.histories[user], weight, amounts);
    }
    found.include_best(like_recent_.reached, kFollowing);
  }

  // An airport comes after a long pause, and a bar after a short one. The lift is an item's
  // visits after a pause like the members' over those expected.
  static void count_pauses(const Timeline& timeline, const Request& request, Candidates& found) {
    double gap = INFINITY;
    each_member(timeline, request, [&](const Events& events) {
      gap = std::min(gap, request.time - events.back().time);
    });
    auto total = [](const ByPause& counts) {
      return std::accumulate(counts.begin(), counts.end(), 0.f);
    };
    const int pause = pause_of(gap);
    const float usual = (timeline.by_pause[pause] + 1) / (total(timeline.by_pause) + kPauses);
    for (Index c = 0; c < found.size(); ++c) {
      const ByPause& counts = timeline.items[found.item(c)].by_pause;
      found.row(c)[lift_after_this_pause] = (counts[pause] + 1) / (total(counts) * usual + 1);
      found.row(c)[hours_of_pause] = std::min(hours(gap), 1e4f);
    }
  }

  // Calls `f(item, share of the visits beside a recent one, weighted by how recent)`.
  template <class F>
  static void each_neighbour(const Timeline& timeline, const Request& request, F f) {
    each_member(timeline, request, [&](const Events& events) {
      each_latest(events, kRecentVisits, [&](Event event) {
        const float weight = relevance(request.time - event.time) / request.size /
                             (3 + timeline.items[event.item].visits);
        for (const List list : {timeline.followers[event.item], timeline.forerunners[event.item]})
          for (Index e = 0; e < list.size; ++e) f(list.ids[e], weight * list.values[e].count);
      });
    });
  }

  void gather_following(const Timeline& timeline, const Request& request, Candidates& found) {
    tally_.reset(timeline.items.size());
    each_neighbour(timeline, request, [&](Id item, float weight) { tally_.add(&item, 1, weight); });
    found.include_best(tally_, kFollowing);
  }

  void count_following(const Timeline& timeline, const Request& request, Candidates& found) {
    each_neighbour(timeline, request, [&](Id item, float weight) {
      if (float* row = found.find(item)) row[beside_recent] += weight;
    });
    each_member(timeline, request, [&](const Events& events) {
      const Event last = events.back();
      const List next = timeline.followers[last.item];
      const float weight = relevance(request.time - last.time) / request.size;
      float total = 3;
      for (Index e = 0; e < next.size; ++e) total += next.values[e].count;
      for (Index e = 0; e < next.size; ++e)
        if (float* row = found.find(next.ids[e])) {
          row[follows_last] += weight * next.values[e].count / total;
          row[visits_after_last] += next.values[e].count / request.size;
        }
    });
  }

  void gather_trending(const Timeline& timeline, const Request& request, Candidates& found) {
    tally_.reset(timeline.items.size());
    each_latest(timeline.latest, Timeline::kLatest, [&](Event event) {
      tally_.add(&event.item, 1, 0.2f + freshness(request.time - event.time));
    });
    auto& best = tally_.best(kTrending, [&](Index item, float lately) {
      return found.has(item) ? 0 : lately + timeline.items[item].trends.back() / 32;
    });
    for (const uint64_t key : best) found.include(RankKey::item(key));
  }

  void gather_nearby(const Timeline& timeline, Candidates& found) {
    tally_.reset(timeline.items.size());
    auto search = [&](Place centre, float weight) {
      timeline.grid.around(centre, [&](Event event) {
        const float squared = centre.squared_distance(timeline.places[event.item]);
        tally_.add(&event.item, 1, weight / (squared + 0.02f));
      });
    };
    for (Index r = 0; r < smaller(recent_.size(), kAnchors); ++r)
      search(recent_[r].place, recent_[r].weight / (1 + r));
    if (!usual_.empty()) search(usual_[0].place, 0.03f);
    found.include_best(tally_, kNearby);
  }

  void count_items(const Timeline& timeline, const Request& request, Candidates& found) const {
    constexpr int kSlots = ItemTimes::kWeekSlots;
    const int hour = slot_of(request.time, kDay, 24), slot = slot_of(request.time, kWeek, kSlots);
    double known_for = 0;  // newcomers to a city go elsewhere than those who live there
    each_member(timeline, request, [&](const Events& events) {
      known_for += (request.time - events.front().time) / request.size;
    });
    const double newest = timeline.latest.empty() ? request.time : timeline.latest.back().time;
    for (Index c = 0; c < found.size(); ++c) {
      float* row = found.row(c);
      row[hours_since_here] = std::min(hours(request.time - newest_), 1e4f);
      row[hours_since_newest] = std::min(hours(request.time - newest), 72.f);
      row[knows_hour] = request.has_hour, row[hours_since_first] = std::min(hours(known_for), 2e3f);
      const ItemTimes& item = timeline.items[found.item(c)];
      if (!item.visits) continue;
      row[item_all_visits] = item.visits;
      const double age = request.time - item.last;
      const Count trends[] = {trend_now, trend_today, trend_this_week, trend_this_season};
      for (size_t h = 0; h < item.trends.size(); ++h)
        row[trends[h]] = item.trends[h] * faded(age, ItemTimes::kHalfLives[h]);
      row[item_freshness] = freshness(age);
      row[item_age] = std::min(hours(item.last - item.first) / 24, 120.f);
      if (!request.has_hour) continue;
      auto at_hour = [&](int step) { return item.by_hour[(hour + step + 24) % 24]; };
      auto at_slot = [&](int step) { return item.by_week_slot[(slot + step + kSlots) % kSlots]; };
      const float around_hour =
          at_hour(0) + 0.75f * (at_hour(-1) + at_hour(1)) + 0.25f * (at_hour(-2) + at_hour(2));
      const float around_slot = at_slot(0) + 0.5f * (at_slot(-1) + at_slot(1));
      float around_day = 0;
      for (int step = -4; step <= 4; ++step) around_day += at_slot(step);
      // Each share is 1 for an item that is visited evenly, as one with few visits is taken to be.
      auto share = [&](float visits, float even) {
        return (visits / even + 4) / (item.visits + 4);
      };
      row[visits_at_this_hour] = around_hour;
      row[share_at_this_hour] = share(around_hour, 3.f / 24);
      row[share_at_this_week_slot] = share(around_slot, 2.f / kSlots);
      row[share_on_this_day] = share(around_day, 9.f / kSlots);
    }
  }

  void count_distances(const Timeline& timeline, Candidates& found) {
    for (auto* axis : {&x_, &y_, &z_}) axis->resize(found.size());
    for (Index c = 0; c < found.size(); ++c) {
      const Place place = timeline.places[found.item(c)];
      x_[c] = place.x, y_[c] = place.y, z_[c] = place.z;
      if (here_.known() && place.known())
        found.row(c)[close_to_here] = 1 / (0.03f + std::sqrt(here_.squared_distance(place)));
    }
    count_closeness(recent_, 0.25f, close_to_recent, found);
    count_closeness(usual_, 0.3f, close_to_usual, found);
    count_closeness(usual_, 2.5f, in_usual_area, found);
  }

  // The spots' weighted mean of 1 / (1 + (distance / reach)^2).
  void count_closeness(const std::vector<Spot>& spots, float reach, Count count,
                       Candidates& found) {
    const Index size = found.size();
    sums_.assign(size, 0);
    float total = 0;
    for (const Spot spot : spots) total += spot.weight;
    for (const Spot spot : spots) {
      const float scale = spot.weight / total * reach * reach;
#pragma omp simd
      for (Index c = 0; c < size; ++c)
        sums_[c] += scale / (reach * reach + spot.place.squared_distance({x_[c], y_[c], z_[c]}));
    }
    for (Index c = 0; c < size; ++c) found.row(c)[count] = sums_[c];
  }

  // Calls `f(value)` for each context that is given and has visits.
  template <class F>
  static void each_context(const Graph& graph, const Request& request, F f) {
    for (Index c = 0; c < request.context_count; ++c)
      if (const Index value = request.contexts[c];
          value >= 0 && value < graph.contexts.items.count() && graph.contexts.totals[value] > 0)
        f(value);
  }

  static void gather_contexts(const Graph& graph, const Request& request, Candidates& found) {
    each_context(graph, request, [&](Index value) {
      const List usual = graph.contexts.items[value];
      for (Index e = 0; e < usual.size; ++e) found.include(usual.ids[e]);
      for (Index m = 0; m < request.size; ++m) {
        const List own = graph.contexts.items_of_user(value, request.users[m]);
        for (Index e = 0; e < own.size; ++e)
          found.include(own.ids[e])[members_in_context] += own.values[e].count / request.size;
      }
    });
  }

  // The lift is the product, over the contexts, of an item's visits there over those expected.
  static void count_contexts(const Graph& graph, const Request& request, Candidates& found) {
    each_context(graph, request, [&](Index value) {
      const List items = graph.contexts.items.whole(value);
      const float share = graph.contexts.totals[value] / graph.total_visits;
      for (Index c = 0; c < found.size(); ++c) {
        float* row = found.row(c);
        const float visits = items.count_of(found.item(c));
        const float lift = (visits + 1) / (graph.all_visits[found.item(c)] * share + 1);
        row[lift_in_context] = row[knows_context] ? row[lift_in_context] * lift : lift;
        row[visits_in_context] += visits;
        row[knows_context] += 1;
      }
    });
  }

  Tally tally_, people_;
  Cooccurrence like_recent_;
  std::vector<Spot> recent_, usual_;
  Place here_;
  double newest_;  // the time of the members' last placed visit, or else of their last
  std::vector<float> x_, y_, z_, sums_;
};

}  // namespace daga
