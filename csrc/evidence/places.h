// Where items are, and a grid that finds the visits lately made around a place.
#pragma once

#include <array>
#include <cmath>
#include <unordered_map>

#include "evidence/events.h"

namespace daga {

// A point on the globe, in kilometres from its centre. The default is nowhere, and far from all.
struct Place {
  static constexpr float kNowhere = 1e6f;
  float x = kNowhere, y = 0, z = 0;

  static Place at(double latitude, double longitude) {
    if (std::isnan(latitude) || std::isnan(longitude)) return {};
    const double north = latitude * M_PI / 180, east = longitude * M_PI / 180, radius = 6371;
    return {float(radius * std::cos(north) * std::cos(east)),
            float(radius * std::cos(north) * std::sin(east)), float(radius * std::sin(north))};
  }
  bool known() const { return x != kNowhere; }
  float squared_distance(Place to) const {
    return (x - to.x) * (x - to.x) + (y - to.y) * (y - to.y) + (z - to.z) * (z - to.z);
  }
};

class Grid {
 public:
  static constexpr std::array<float, 4> kCellKilometres = {0.2f, 0.8f, 4, 40};
  static constexpr Index kVisits = 96;  // the latest in each cell

  void add(Place place, Event event) {
    for (size_t level = 0; level < kCellKilometres.size(); ++level)
      add_latest(cells_[level][key(place, kCellKilometres[level])], event, kVisits);
  }

  // Calls `f(event)` for the latest visits in the cells nearest to a place, at every size of cell.
  template <class F>
  void around(Place place, F f) const {
    for (size_t level = 0; level < kCellKilometres.size(); ++level)
      for (int corner = 0; corner < 8; ++corner) {
        const float side = kCellKilometres[level];
        auto moved = [&](float value, int axis) {
          return value + side * ((corner >> axis & 1) - 0.5f);
        };
        const Place probe{moved(place.x, 0), moved(place.y, 1), moved(place.z, 2)};
        if (const auto cell = cells_[level].find(key(probe, side)); cell != cells_[level].end())
          each_latest(cell->second, kVisits, f);
      }
  }

 private:
  static uint64_t key(Place place, float side) {
    auto step = [&](float value) { return uint64_t(std::floor(value / side) + (1 << 20)); };
    return step(place.x) << 42 | step(place.y) << 21 | step(place.z);
  }

  std::array<std::unordered_map<uint64_t, Events>, kCellKilometres.size()> cells_;
};

}  // namespace daga
