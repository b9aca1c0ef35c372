// catalog_topk on the CPU. Scores never leave the cache: each is compared with its row's k-th best
// so far, and the few that pass are collected.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/buckets.h"
#include "cpu/catalog.h"
#include "shared/select.h"

namespace daga {

struct Boost {
  int place;  // in a tile's scores
  float value;
};

// The listed items of a block, by tile and panel.
template <class C>
Buckets<Boost> boosts_of(const C& c, const RowBlock& block, const ItemLists& lists,
                         const float* values) {
  return {c.tiles() * block.panels(), [&](auto put) {
            for (Index r = 0; r < block.rows.size() && lists.count >= 0; ++r)
              lists.each(block.rows.begin + r, [&](Index e, Index item) {
                put(item / kTile * block.panels() + r / kPanel,
                    Boost{int(item % kTile * kPanel + r % kPanel), values ? values[e] : -INFINITY});
              });
          }};
}

// A floor for `lanes_not_below` that lets ties with x pass.
DAGA_INLINE Vec just_below(Vec x) { return x - maximum(x, -x) * 1e-6f - 1e-30f; }

// A lower bound of each row's k-th best score, kept without leaving the lanes: the k-th best of the
// maxima of runs of items. It spares most of the collecting in a scan's first tiles.
class EarlyBounds {
 public:
  static constexpr Index kTiles = 16, kLargestK = 48, kRun = 4;

  EarlyBounds(Index rows, Index k)
      : k_(k <= kLargestK && rows > kFewRows ? k : 0), best_(round_up(rows, kLanes) * k_) {
    std::fill_n(best_.data(), round_up(rows, kLanes) * k_, -INFINITY);
  }

  // Takes in `score(i)` for the rows from `first`, and raises `floor` to just below the bound.
  template <class Score>
  DAGA_INLINE Vec raise(Vec floor, Index first, Index items, Score score) const {
    Vec* best = best_.vectors() + first / kLanes * k_;
    const Index k = k_;
    if (!k) return floor;
    for (Index i = 0; i + kRun <= items; i += kRun) {
      Vec top = splat(-INFINITY);
      for (Index j = i; j < i + kRun; ++j) top = score(j) > top ? score(j) : top;
      if (!lanes_not_below(top, best[k - 1])) continue;
      for (Index j = k - 1; j > 0; --j) {
        const Vec entering = top < best[j - 1] ? top : best[j - 1];
        best[j] = entering > best[j] ? entering : best[j];
      }
      best[0] = top > best[0] ? top : best[0];
    }
    const Vec below = just_below(best[k - 1]);
    return below > floor ? below : floor;
  }

 private:
  Index k_;
  Scratch best_;  // [vectors of rows, k], falling
};

// The best items of each row of a block, over some tiles.
class Shortlists {
 public:
  Shortlists(Index rows, Index k)
      : k_(k),
        room_(2 * k + 16),
        keys_(rows * room_),
        sizes_(rows),
        floors_(round_up(rows, kLanes), INFINITY) {
    std::fill_n(floors_.begin(), rows, -INFINITY);
  }

  template <class C>
  void scan(const C& c, const RowBlock& block, const Buckets<Boost>& boosts, Range tiles,
            int* fault) {
    TileScorer<C> scorer(c);
    const EarlyBounds bounds(block.rows.size(), k_);
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      scorer.move_to(c.items_of(tile));
      for (Index p = 0; p < block.panels(); ++p) {
        scorer.multiply(block, p);
        boosts.visit(tile * block.panels() + p,
                     [&](Boost boost) { scorer.scores()[boost.place] += boost.value; });
        for (Index v = 0; v * kLanes < block.rows_in(p); ++v) {
          const Index first = p * kPanel + v * kLanes;
          const unsigned real = (1u << smaller(block.rows.size() - first, kLanes)) - 1;
          uint32_t passed[kTile];  // item << 16 | lanes
          int count = 0;
          const float* scores = scorer.scores() + v * kLanes;
          auto biased = [&](Index i) { return load(scores + i * kPanel) + scorer.bias(i); };
          const Index items = scorer.items().size();
          Vec floor = load(floors_.data() + first);
          if (tile < tiles.begin + EarlyBounds::kTiles)
            store(floors_.data() + first, floor = bounds.raise(floor, first, items, biased));
          for (Index i = 0; i < items; ++i) {
            const unsigned lanes = lanes_not_below(biased(i), floor) & real;
            passed[count] = i << 16 | lanes;
            count += lanes != 0;
          }
          for (int n = 0; n < count; ++n)
            for (unsigned lanes = passed[n] & 0xffff; lanes; lanes &= lanes - 1) {
              const Index i = passed[n] >> 16, lane = __builtin_ctz(lanes);
              const float score = scores[i * kPanel + lane] + scorer.bias(i);
              if (score != score) report(fault, kNanScore);
              offer(first + lane, RankKey::of(score, tile * kTile + i));
            }
        }
      }
    }
  }

  void absorb(const Shortlists& other, Index row) {
    for (Index i = 0; i < other.sizes_[row]; ++i) offer(row, other.keys_[row * room_ + i]);
  }

  void write(Index row, float* scores, Index* items) {
    uint64_t* keys = &keys_[row * room_];
    tighten(row);
    const Index found = sizes_[row];
    std::sort(keys, keys + found, std::greater<>());
    for (Index i = 0; i < k_; ++i) {
      scores[i] = i < found ? RankKey::score(keys[i]) : -INFINITY;
      items[i] = i < found ? RankKey::item(keys[i]) : -1;
    }
  }

  DAGA_INLINE void offer(Index row, uint64_t key) {
    keys_[row * room_ + sizes_[row]++] = key;
    if (sizes_[row] == room_) tighten(row);
  }

  // Keeps the k best, and raises the floor to the last of them.
  DAGA_INLINE void tighten(Index row) {
    if (sizes_[row] < k_) return;
    uint64_t* keys = &keys_[row * room_];
    keep_largest(keys, sizes_[row], k_);
    sizes_[row] = k_;
    floors_[row] = std::max(floors_[row], RankKey::score(keys[k_ - 1]));
  }

  float floor(Index row) const { return floors_[row]; }

 private:
  Index k_, room_;
  std::vector<uint64_t> keys_;
  std::vector<Index> sizes_;
  std::vector<float> floors_;
};

// Listed items get their boost, or without boosts are excluded.
void catalog_topk(Arguments& args) {
  const CatalogInputs in(args);
  const Index rows = in.rows, k = args.integer("k", 1);
  const ItemLists listed = args.item_lists("listed", rows, in.items);
  const float* boosts = args.optional<float>("boosts", {listed.entries});
  float* scores = args.tensor<float>("scores", {rows, k});
  Index* items = args.tensor<Index>("items", {rows, k});
  const Call& call = args.start(in.x.dtype);
  if (rows == 0) return;
  in.with_types([&](auto c) {
    if (rows > (call.threads - 1) * kPanel) {  // enough rows to go round
      const Index share = smaller(round_up(ceil_div(rows, call.threads), kPanel), kBlockRows);
      return launch(call, ceil_div(rows, share), 1, rows * c.items, [&](Index b, Index) {
        const RowBlock block(c, {b * share, smaller((b + 1) * share, rows)});
        Shortlists best(block.rows.size(), k);
        best.scan(c, block, boosts_of(c, block, listed, boosts), {0, c.tiles()}, call.fault);
        for (Index row = block.rows.begin; row < block.rows.end; ++row)
          best.write(row - block.rows.begin, scores + row * k, items + row * k);
      });
    }
    const RowBlock block(c, {0, rows});
    const auto sorted = boosts_of(c, block, listed, boosts);
    const Index slabs = smaller(call.threads, c.tiles());
    std::vector<Shortlists> best(slabs, Shortlists(rows, k));
    launch(call, slabs, 1, rows * c.items * 16, [&](Index slab, Index) {
      best[slab].scan(c, block, sorted, share_of(c.tiles(), slab, slabs), call.fault);
    });
    launch(call, rows, 1, rows * k * slabs * 16, [&](Index row, Index) {
      for (Index slab = 1; slab < slabs; ++slab) best[0].absorb(best[slab], row);
      best[0].write(row, scores + row * k, items + row * k);
    });
  });
}

}  // namespace daga
