// Visits in order of time. The order in which they arrive changes nothing.
#pragma once

#include "evidence/adjacency.h"

namespace daga {

constexpr double kHour = 3600, kDay = 24 * kHour, kWeek = 7 * kDay;

struct Event {
  double time;  // seconds
  Id item;
  bool operator<(const Event& other) const {
    return std::pair(time, item) < std::pair(other.time, other.item);
  }
};
using Events = std::vector<Event>;

// Returns the event's place.
inline Index insert(Events& events, Event event) {
  const bool last = events.empty() || !(event < events.back());
  const auto at = last ? events.end() : std::upper_bound(events.begin(), events.end(), event);
  const Index place = at - events.begin();
  events.insert(at, event);
  return place;
}

// For lists of which only the latest `count` are ever read.
inline void add_latest(Events& events, Event event, Index count) {
  insert(events, event);
  if (Index(events.size()) >= 2 * count) events.erase(events.begin(), events.end() - count);
}

// Newest first.
template <class F>
void each_latest(const Events& events, Index count, F f) {
  for (Index e = events.size(), first = larger(e - count, 0); e-- > first;) f(events[e]);
}

}  // namespace daga
