// What the times of visits say: each person's sequence, and each item's trend and usual hours.
#pragma once

#include "evidence/places.h"

namespace daga {

// What remains of a visit after `age`. One that lies ahead counts as made just now.
inline float faded(double age, double half_life) {
  const float halvings = float(age / half_life);
  return halvings <= 0 ? 1 : halvings > 40 ? 0 : std::exp2(-halvings);
}

// Which of `slots` equal parts of a repeating period holds this time.
inline int slot_of(double time, double period, int slots) {
  const double turns = time / period;
  return std::min(int((turns - std::floor(turns)) * slots), slots - 1);
}

// How long someone had been nowhere: under an hour, 4 hours, 16 hours, 3 days, or longer.
constexpr int kPauses = 5;
inline int pause_of(double gap) {
  return (gap >= kHour) + (gap >= 4 * kHour) + (gap >= 16 * kHour) + (gap >= 3 * kDay);
}
using ByPause = std::array<uint32_t, kPauses>;

struct ItemTimes {
  static constexpr std::array<double, 4> kHalfLives = {2 * kHour, kDay, kWeek, 60 * kDay};
  static constexpr int kWeekSlots = 56;  // of three hours
  double first = INFINITY, last = -INFINITY;
  std::array<float, kHalfLives.size()> trends{};  // faded visits, as of `last`
  uint32_t visits = 0;
  ByPause by_pause{};  // of each person in a visit
  std::array<uint16_t, 24> by_hour{};
  std::array<uint16_t, kWeekSlots> by_week_slot{};

  void add(double time) {
    for (size_t h = 0; h < trends.size(); ++h)
      trends[h] = trends[h] * faded(time - last, kHalfLives[h]) + faded(last - time, kHalfLives[h]);
    first = std::min(first, time), last = std::max(last, time), ++visits;
    for (uint16_t* bin :
         {&by_hour[slot_of(time, kDay, 24)], &by_week_slot[slot_of(time, kWeek, kWeekSlots)]})
      *bin += *bin < UINT16_MAX;
  }
};

struct Timeline {
  static constexpr Index kLatest = 768;         // visits by anyone, which hold the trending items
  static constexpr double kOuting = 8 * kHour;  // a visit this soon after another follows it
  std::vector<Events> of_user, of_group;
  std::vector<ItemTimes> items;
  std::vector<Place> places;
  Adjacency followers{256, Adjacency::kMostVisited}, forerunners{256, Adjacency::kMostVisited};
  Events latest;
  Grid grid;
  ByPause by_pause{};

  void grow(Index users, Index item_count, Index groups) {
    grow_to(of_user, users), grow_to(of_group, groups);
    grow_to(items, item_count), grow_to(places, item_count);
    followers.grow(item_count), forerunners.grow(item_count);
  }

  // Once for each visit, however many people made it.
  void add_visit(Event event) {
    items[event.item].add(event.time);
    add_latest(latest, event, kLatest);
    if (places[event.item].known()) grid.add(places[event.item], event);
  }

  void add_attendance(Index user, Event event) {
    Events& events = of_user[user];
    const Index at = insert(events, event);
    const bool has_earlier = at > 0, has_later = at + 1 < Index(events.size());
    const Event earlier = has_earlier ? events[at - 1] : Event{-INFINITY, -1};
    link(earlier, event, 1);
    if (has_later) link(event, events[at + 1], 1), link(earlier, events[at + 1], -1);
  }

  void settle() { followers.settle(), forerunners.settle(); }

 private:
  void link(Event from, Event to, int count) {
    const int pause = pause_of(to.time - from.time);
    items[to.item].by_pause[pause] += count, by_pause[pause] += count;
    if (to.time - from.time > kOuting) return;
    followers.add(from.item, to.item, {float(count), 0});
    forerunners.add(to.item, from.item, {float(count), 0});
  }
};

}  // namespace daga
