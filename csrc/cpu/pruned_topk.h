// An exact top-k that reads few rows of the table. |x . w| is at most |x| |w|, so an item whose
// boost and bias leave it further than that below the k-th best needs no product.
#pragma once

#include <cfloat>

#include "cpu/catalog_topk.h"
#include "shared/dot.h"

namespace daga {

struct BoundedCatalog : Catalog<float, float> {
  const float* norms;  // of the table's rows
  ItemLists listed;
  const float* boosts;
  std::vector<float> top_bias, top_norm;  // of each tile
};

// Keeps NaN, so that a tile with one is never skipped.
inline float largest(const float* values, Range range) {
  Vec tops = splat(-INFINITY);
  for (; range.size() >= kLanes; range.begin += kLanes)
    tops = maximum(tops, load(values + range.begin));
  float top = -INFINITY;
  auto take = [&](float value) { top = value > top || value != value ? value : top; };
  for (int lane = 0; lane < kLanes; ++lane) take(tops[lane]);
  for (Index i = range.begin; i < range.end; ++i) take(values[i]);
  return top;
}

class PrunedSearch {
 public:
  PrunedSearch(const BoundedCatalog& c, Index k) : c_(c), k_(k), boost_(c.items) {}

  // False, with nothing written, if the bounds spare too little.
  bool rank(Index row, float* scores, Index* items) {
    x_ = c_.x + row * c_.width;
    reach_ = std::sqrt(dot(x_, x_, c_.width)) * 1.001f;  // with room for rounding
    floor_ = -FLT_MAX;
    Shortlists best(1, k_);
    c_.listed.each(row, [&](Index e, Index item) { boost_[item] += c_.boosts[e]; });
    offer_listed(row, best);
    const bool done = offer_others(best);
    c_.listed.each(row, [&](Index, Index item) { boost_[item] = 0; });
    if (done) best.write(0, scores, items);
    return done;
  }

 private:
  static constexpr Index kShare = 32;  // past this share of the items, the dense scan is quicker

  // Rounding keeps order, so a bound on the product gives a bound on the score.
  float score(Index item, float product, float boost) const {
    return product + boost + c_.bias[item];
  }
  bool may_enter(Index item, float boost) const {
    return !(score(item, reach_ * c_.norms[item], boost) < floor_);
  }

  void offer(Shortlists& best, Index item, float boost) {
    const float value = score(item, dot(x_, c_.table + item * c_.width, c_.width), boost);
    if (value != value) report(c_.listed.fault, kNanScore);
    if (value >= floor_) best.offer(0, RankKey::of(value, item));
    floor_ = std::max(floor_, best.floor(0));
  }

  // Leaves their boosts at -inf, so that no item is offered twice.
  void offer_listed(Index row, Shortlists& best) {
    entries_.clear(), lows_.clear();
    auto tighten = [&] {
      keep_largest(lows_.data(), lows_.size(), k_);
      lows_.resize(k_);
      floor_ = RankKey::score(lows_.back());
    };
    c_.listed.each(row, [&](Index, Index item) {
      const float boost = std::exchange(boost_[item], -INFINITY);
      if (!may_enter(item, boost)) return;
      entries_.emplace_back(item, boost);
      const float low = score(item, -reach_ * c_.norms[item], boost);
      if (low > floor_) lows_.push_back(RankKey::of(low, item));
      if (Index(lows_.size()) >= 4 * k_) tighten();
    });
    if (Index(lows_.size()) >= k_) tighten();
    size_t kept = 0;
    for (const auto& entry : entries_)
      if (may_enter(entry.first, entry.second)) {
        prefetch(c_.table + entry.first * c_.width, 1);
        entries_[kept++] = entry;
      }
    for (size_t i = 0; i < kept; ++i) offer(best, entries_[i].first, entries_[i].second);
    best.tighten(0);
    floor_ = std::max(floor_, best.floor(0));
  }

  bool offer_others(Shortlists& best) {
    Index budget = c_.items / kShare;
    for (Index tile = 0, tiles = c_.tiles(); tile < tiles; ++tile) {
      if (reach_ * c_.top_norm[tile] + c_.top_bias[tile] < floor_) continue;
      const Range range = c_.items_of(tile);
      for (Index first = range.begin; first < range.end; first += kLanes) {
        const Index n = smaller(kLanes, range.end - first);
        const Vec bounds = reach_ * load(c_.norms + first, n) + load(c_.bias + first, n);
        unsigned lanes = lanes_not_below(bounds, just_below(splat(floor_)));
        for (lanes &= (1u << n) - 1; lanes; lanes &= lanes - 1) {
          const Index item = first + __builtin_ctz(lanes);
          if (boost_[item] == -INFINITY) continue;
          if (--budget < 0) return false;
          offer(best, item, 0);
        }
      }
    }
    return true;
  }

  const BoundedCatalog& c_;
  const Index k_;
  const float* x_ = nullptr;
  float reach_ = 0, floor_ = 0;  // |x|, and a score that k items are known to reach
  std::vector<float> boost_;     // by item
  std::vector<std::pair<Index, float>> entries_;
  std::vector<uint64_t> lows_;
};

// As `catalog_topk` with boosts, for the rows that it marks as `done`.
void pruned_topk(Arguments& args) {
  const auto x = args.tensor<float>("x", {kAnySize, kAnySize});
  const Index rows = x.sizes[0], width = x.sizes[1], k = args.integer("k", 1);
  const auto table = args.tensor<float>("table", {kAnySize, width});
  const ItemLists listed = args.item_lists("listed", rows, table.sizes[0]);
  const float* bias = args.tensor<float>("bias", {listed.catalog});
  const float* norms = args.tensor<float>("norms", {listed.catalog});
  const float* boosts = args.tensor<float>("boosts", {listed.entries});
  float* scores = args.tensor<float>("scores", {rows, k});
  Index* items = args.tensor<Index>("items", {rows, k});
  bool* done = args.tensor<bool>("done", {rows});
  const Call& call = args.start();
  BoundedCatalog c{{x, table, bias, rows, listed.catalog, width}, norms, listed, boosts, {}, {}};
  for (Index tile = 0; tile < c.tiles(); ++tile) {
    c.top_bias.push_back(largest(bias, c.items_of(tile)));
    c.top_norm.push_back(largest(norms, c.items_of(tile)));
  }
  run_tasks(call, rows, rows << 12, [&] {
    return [&, search = PrunedSearch(c, k)](Index row) mutable {
      done[row] = search.rank(row, scores + row * k, items + row * k);
    };
  });
}

}  // namespace daga
