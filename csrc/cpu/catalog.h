// What the catalogue kernels share: scores for a tile of items against a panel of rows.
//
// Scores are laid out [item][row], with the rows in the lanes. A row's maximum or sum is then
// lanewise, and the item table is read as it is stored, with no transposed copy.
#pragma once

#include <cmath>
#include <type_traits>
#include <vector>

#include "cpu/lanes.h"
#include "cpu/product.h"
#include "shared/dot.h"
#include "shared/ragged.h"

namespace daga {

constexpr Index kTile = 96;                      // items
constexpr Index kPanel = kTileVectors * kLanes;  // rows
constexpr Index kBlockRows = 512;                // rows for each pass over the table

template <class X, class W>
struct Catalog {
  static constexpr bool kPairs = kHasPairs && std::is_same_v<X, BFloat16>;
  static constexpr Index kPerWord = kPairs ? 2 : 1;
  using Packed = std::conditional_t<kPairs, BFloat16, float>;

  const X* x;         // [rows, width]
  const W* table;     // [items, width]
  const float* bias;  // [items] or null
  Index rows, items, width;

  Index tiles() const { return ceil_div(items, kTile); }
  Index items_in(Index tile) const { return smaller(kTile, items - tile * kTile); }
  Index depth() const { return ceil_div(width, kPerWord); }
  Index padded() const { return round_up(width, kLanes); }
};

template <class F>
void with_catalog(const Call& call, const void* x, const void* table, int table_dtype,
                  const float* bias, Index rows, Index items, Index width, F f) {
  auto run = [&](auto x_tag, auto table_tag) {
    using X = decltype(x_tag);
    using W = decltype(table_tag);
    f(Catalog<X, W>{(const X*)x, (const W*)table, bias, rows, items, width});
  };
  if (call.dtype == kFloat32) return run(float{}, float{});
  with_dtype(table_dtype, [&](auto tag) { run(BFloat16{}, tag); });
}

// Share i of `parts` nearly equal shares of [0, n).
inline Range share_of(Index n, Index i, Index parts) {
  return {n * i / parts, n * (i + 1) / parts};
}

// A block of rows, packed as the right operand of the product, and the items listed for them.
template <class C>
class RowBlock {
 public:
  const Range rows;

  RowBlock(const C& c, Range rows, const ItemLists& lists, const float* values = nullptr)
      : rows(rows), panel_size_(c.depth() * kPanel), packed_(panels() * panel_size_) {
    pack(c);
    sort_entries(c, lists, values);
  }

  Index panels() const { return ceil_div(rows.size(), kPanel); }
  Index rows_in(Index panel) const { return smaller(kPanel, rows.size() - panel * kPanel); }
  Index vectors_in(Index panel) const { return ceil_div(rows_in(panel), kLanes); }
  Right panel(Index p) const { return {packed_.data() + p * panel_size_, kPanel}; }

  // Calls `f(place in the tile's scores, row in the block, value)` for each listed item.
  template <class F>
  DAGA_INLINE void listed(Index tile, Index panel, F f) const {
    const Index cell = tile * panels() + panel;
    for (Index e = starts_[cell]; e < starts_[cell + 1]; ++e)
      f(places_[e].place, panel * kPanel + places_[e].place % kPanel, places_[e].value);
  }

 private:
  struct Entry {
    int place;
    float value;
  };

  void pack(const C& c) {
    Scratch lanes((c.padded() + 1) * kLanes);
    lanes.zero();
    const Vec* from = lanes.vectors();
    for (Index r = 0; r < rows.size(); r += kLanes) {
      const auto starts = LaneRows::from(
          [&](int l) { return r + l < rows.size() ? (rows.begin + r + l) * c.width : -1; });
      into_lanes(c.x, starts, c.width, lanes.vectors());
      float* to = packed_.data() + r / kPanel * panel_size_ + r % kPanel;
      for (Index k = 0; k < c.depth(); ++k)
        store(to + k * kPanel, C::kPairs ? pair_up(from[2 * k], from[2 * k + 1]) : from[k]);
    }
  }

  // A counting sort by (tile, panel).
  void sort_entries(const C& c, const ItemLists& lists, const float* values) {
    auto each = [&](auto f) {
      for (Index r = 0; r < rows.size() && lists.count >= 0; ++r) {
        const Range list = lists[rows.begin + r];
        for (Index e = list.begin; e < list.end; ++e)
          if (const Index item = lists.item(e); item >= 0)
            f(item / kTile * panels() + r / kPanel,
              Entry{int(item % kTile * kPanel + r % kPanel), values ? values[e] : -INFINITY});
      }
    };
    starts_.assign(c.tiles() * panels() + 2, 0);
    each([&](Index cell, Entry) { ++starts_[cell + 2]; });
    for (size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
    places_.resize(starts_.back());
    each([&](Index cell, Entry entry) { places_[starts_[cell + 1]++] = entry; });
  }

  Index panel_size_;
  Scratch packed_;
  std::vector<Index> starts_;
  std::vector<Entry> places_;
};

// One thread's scores: [kTile, kPanel].
template <class C>
class TileScorer {
 public:
  explicit TileScorer(const C& c)
      : c_(c),
        step_(ceil_div(c.padded(), C::kPerWord)),
        items_(kTile * step_),
        scores_(kTile * kPanel) {
    scores_.zero();
  }

  Lookahead ahead;  // stream 0 is the next tile of the table

  float* scores() const { return scores_.data(); }

  void expect(Index tile) {
    if (tile < c_.tiles())
      ahead.aim(0, c_.table + tile * kTile * c_.width, c_.items_in(tile) * c_.width);
  }

  void move_to(Index tile) {
    tile_ = tile;
    expect(tile + 1);
    const auto* from = c_.table + tile * kTile * c_.width;
    if constexpr (std::is_same_v<decltype(from), const float*> && !C::kPairs) {
      left_ = {from, c_.width, 1};
    } else {
      for (Index i = 0; i < c_.items_in(tile); ++i)
        convert_padded(from + i * c_.width, (typename C::Packed*)(items_.data() + i * step_),
                       c_.width);
      left_ = {items_.data(), step_, 1};
    }
  }

  void multiply(const RowBlock<C>& block, Index panel) {
    if (!C::kPairs && block.rows.size() <= kLanes / 4) return multiply_few(block.rows);
    product<C::kPairs>({scores(), kPanel}, left_, block.panel(panel), c_.items_in(tile_),
                       block.rows_in(panel), c_.depth(), false, &ahead);
  }

  // Adds the bias, and hands `f(item in the tile, scores)` one vector of rows for every item.
  template <class F>
  DAGA_INLINE void each_score(Index v, F f) const {
    Vec* scores = scores_.vectors() + v;
    const float* bias = c_.bias ? c_.bias + tile_ * kTile : nullptr;
    for (Index i = 0, n = c_.items_in(tile_); i < n; ++i, scores += kTileVectors) {
      if (bias) *scores += bias[i];
      f(i, *scores);
    }
  }

 private:
  // With most lanes empty, plain dot products are quicker.
  void multiply_few(Range rows) {
    for (Index i = 0, n = c_.items_in(tile_); i < n; ++i) {
      Vec scores{};
      for (Index r = 0; r < rows.size(); ++r) {
        const float score =
            dot(left_.data + i * left_.row, c_.x + (rows.begin + r) * c_.width, c_.width);
        scores = kLaneNumbers == uint32_t(r) ? splat(score) : scores;
      }
      scores_.vectors()[i * kTileVectors] = scores;
    }
  }

  const C c_;
  const Index step_;
  Index tile_ = 0;
  Left left_{};
  Scratch items_, scores_;
};

}  // namespace daga
