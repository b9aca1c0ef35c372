// catalog_cross_entropy on the CPU: the products, the softmax and the targets, a tile at a time.
//
// Threads take slabs of tiles. Every slab keeps its own sums and they are added in order, so the
// result does not depend on which thread took which.
#pragma once

#include <cfloat>

#include "cpu/catalog.h"

namespace daga {

// What the forward pass leaves for the backward pass. Rows are padded to whole vectors.
template <class X>
struct SavedSoftmax {
  float* rows;   // [2, rows]: each row's largest logit, and its sum of exp(logit - largest)
  X* exps;       // [tiles, kTile, padded rows] in panels: exp(logit - peak); null to recompute
  float* peaks;  // [tiles, padded rows]: the row's largest logit in the tile
  Index padded;

  X* exps_of(Index tile, Index row) const { return exps + (tile * padded + row) * kTile; }
};

inline Index slab_count(const Call& call, Index tiles) {
  return call.threads == 1
             ? 1
             : smaller(larger(tiles / 8, call.threads), smaller(tiles, 4 * call.threads));
}

template <class C, class X>
void loss_of_block(const Call& call, const C& c, const ItemLists& lists, Range rows,
                   const SavedSoftmax<X>& saved, float* losses) {
  const RowBlock<C> block(c, rows, lists);
  const Index slabs = slab_count(call, c.tiles()), span = block.panels() * kPanel;
  Scratch partial(slabs * 3 * span);  // for each slab: tops, sums, and the targets' logits
  partial.zero();
  run_tasks(call, slabs, rows.size() * c.items, [&] {
    return [&, scorer = TileScorer<C>(c)](Index slab) mutable {
      float *tops = partial.data() + slab * 3 * span, *sums = tops + span, *hits = sums + span;
      std::fill_n(tops, span, -FLT_MAX);
      const Range tiles = share_of(c.tiles(), slab, slabs);
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        scorer.move_to(tile);
        for (Index p = 0; p < block.panels(); ++p) {
          if (saved.exps)
            scorer.ahead.aim(1, saved.exps_of(tile, rows.begin + p * kPanel),
                             block.rows_in(p) * kTile);
          scorer.multiply(block, p);
          const Index vectors = block.vectors_in(p), items = c.items_in(tile);
          for (Index v = 0; v < vectors; ++v) {
            const Index r = p * kPanel + v * kLanes;
            Vec peak = splat(-FLT_MAX), total{};
            scorer.each_score(v, [&](Index, Vec s) { peak = s > peak ? s : peak; });
            const float* scores = scorer.scores() + v * kLanes;
            X* exps = saved.exps ? saved.exps_of(tile, rows.begin + r) : nullptr;
            for (Index i = 0; i < items; ++i) {
              const Vec e = exp_of(load(scores + i * kPanel) - peak);
              total += e;
              if (exps) store(exps + i * kLanes, e);
            }
            for (Index i = items; exps && i < kTile; ++i) store(exps + i * kLanes, Vec{});
            if (exps) store(saved.peaks + tile * saved.padded + rows.begin + r, peak);
            const Vec old = load(tops + r), top = maximum(old, peak);
            store(sums + r, load(sums + r) * exp_of(old - top) + total * exp_of(peak - top));
            store(tops + r, top);
          }
          block.listed(tile, p,
                       [&](Index place, Index r, float) { hits[r] += scorer.scores()[place]; });
        }
      }
    };
  });
  for (Index r = 0; r < rows.size(); ++r) {
    auto part = [&](Index slab, int which) {
      return partial.data()[(slab * 3 + which) * span + r];
    };
    float top = -FLT_MAX, total = 0, hit = 0;
    for (Index s = 0; s < slabs; ++s) top = std::max(top, part(s, 0));
    for (Index s = 0; s < slabs; ++s)
      total += part(s, 1) * exp_of(part(s, 0) - top), hit += part(s, 2);
    const Index row = rows.begin + r, targets = lists[row].size();
    saved.rows[row] = top;
    saved.rows[c.rows + row] = total;
    losses[row] = targets ? top - hit / targets + logf(total) : 0;
  }
}

template <class C, class X>
class LossGradient {
 public:
  LossGradient(const C& c, const ItemLists& lists, Range rows, const SavedSoftmax<X>& saved,
               const float* grad)
      : c_(c),
        saved_(saved),
        block_(c, rows, lists),
        span_(block_.panels() * kPanel),
        x_(ceil_div(rows.size(), C::kPerWord) * c.padded()),
        by_row_(3 * span_) {
    pack_summed_rows<C::kPairs>(c.x + rows.begin * c.width, rows.size(), c.width, x_.data(),
                                c.padded());
    by_row_.zero();
    for (Index r = 0; r < rows.size(); ++r) {
      const Index row = rows.begin + r, targets = lists[row].size();
      tops()[r] = saved.rows[row];
      scales()[r] = targets ? grad[row] / saved.rows[c.rows + row] : 0;
      target_shares()[r] = targets ? grad[row] / targets : 0;
    }
  }

  void run(const Call& call, X* dx, float* dtable, float* dbias) const {
    const Index slabs = slab_count(call, c_.tiles()), slab_size = c_.padded() * span_;
    const Range rows = block_.rows;
    Scratch partial(slabs * slab_size);  // for each slab, dx as [panels, width, kPanel]
    run_tasks(call, slabs, rows.size() * c_.items, [&] {
      return [&, worker = Worker(*this)](Index slab) mutable {
        float* dx_part = partial.data() + slab * slab_size;
        std::fill_n(dx_part, slab_size, 0.f);
        const Range tiles = share_of(c_.tiles(), slab, slabs);
        for (Index tile = tiles.begin; tile < tiles.end; ++tile)
          worker.tile(tile, dx_part, dtable, dbias);
      };
    });
    launch(call, ceil_div(rows.size(), kLanes), 1, slabs * slab_size, [&](Index v, Index) {
      const Index r = v * kLanes;
      Vec* total = partial.vectors() + (r / kPanel * c_.padded() * kPanel + r % kPanel) / kLanes;
      for (Index slab = 1; slab < slabs; ++slab)
        for (Index d = 0; d < c_.width; ++d)
          total[d * kTileVectors] += total[slab * slab_size / kLanes + d * kTileVectors];
      const auto starts = LaneRows::from(
          [&](int l) { return r + l < rows.size() ? (rows.begin + r + l) * c_.width : -1; });
      out_of_lanes(total, starts, c_.width, dx, kTileVectors);
    });
  }

 private:
  float* tops() const { return by_row_.data(); }
  float* scales() const { return tops() + span_; }
  float* target_shares() const { return scales() + span_; }

  struct Worker {
    const LossGradient& g;
    const C c = g.c_;
    const Index row_step = g.span_ / C::kPerWord + 16;    // a line more, to spread over cache sets
    TileScorer<C> scorer{c};                              // its scores become the logits' gradient
    Scratch items{kTile * c.padded()};                    // the tile's table rows, for dx
    Scratch by_item{C::kPairs ? kTile / 2 * kPanel : 0};  // one panel's gradient, for dx
    Scratch by_row{kTile * row_step};                     // every panel's, for the table
    Scratch dtile{kTile * c.padded()};
    Scratch bias_lanes{kTile * kLanes};

    explicit Worker(const LossGradient& g) : g(g) {}

    // softmax * grad - the targets' shares of grad
    void logit_gradient(Index tile, Index p) {
      const SavedSoftmax<X>& saved = g.saved_;
      if (!saved.exps) scorer.multiply(g.block_, p);
      for (Index v = 0; v < g.block_.vectors_in(p); ++v) {
        const Index r = p * kPanel + v * kLanes, row = g.block_.rows.begin + r;
        const Index real = g.block_.rows.size() - r;
        const Vec top = load(g.tops() + r), scale = load(g.scales() + r);
        float* to = scorer.scores() + v * kLanes;
        if (saved.exps) {
          const Vec peak = load(saved.peaks + tile * saved.padded + row);
          const Vec by = first_lanes(exp_of(peak - top) * scale, real);
          const X* exps = saved.exps_of(tile, row);
          for (Index i = 0, n = c.items_in(tile); i < n; ++i)
            store(to + i * kPanel, load(exps + i * kLanes) * by);
        } else {
          scorer.each_score(v, [&](Index i, Vec s) {
            store(to + i * kPanel, first_lanes(exp_of(s - top) * scale, real));
          });
        }
      }
      g.block_.listed(tile, p, [&](Index place, Index r, float) {
        scorer.scores()[place] -= g.target_shares()[r];
      });
    }

    void tile(Index tile, float* dx, float* dtable, float* dbias) {
      const Index count = c.items_in(tile), first = tile * kTile, padded = c.padded();
      const Index item_words = ceil_div(count, C::kPerWord);
      if (!g.saved_.exps) scorer.move_to(tile);
      pack_summed_rows<C::kPairs>(c.table + first * c.width, count, c.width, items.data(), padded);
      bias_lanes.zero();
      const float* grads = scorer.scores();
      scorer.ahead.aim(0, dtable + first * c.width, count * c.width);
      for (Index p = 0; p < g.block_.panels(); ++p) {
        logit_gradient(tile, p);
        const Index vectors = g.block_.vectors_in(p);
        auto* to = (typename C::Packed*)by_row.data() + p * kPanel;
        Vec* lanes = bias_lanes.vectors();
        for (Index i = 0, step = row_step * C::kPerWord; i < count; ++i) {
          Vec total = lanes[i];
          for (Index v = 0; v < vectors; ++v) {
            const Vec grad = load(grads + i * kPanel + v * kLanes);
            total += grad;
            store(to + i * step + v * kLanes, grad);
          }
          lanes[i] = total;
        }
        const bool last = p + 1 == g.block_.panels();
        if (g.saved_.exps && !(last && tile + 1 == c.tiles()))
          scorer.ahead.aim(
              1, g.saved_.exps_of(tile + last, g.block_.rows.begin + (last ? 0 : p + 1) * kPanel),
              g.block_.rows_in(last ? 0 : p + 1) * kTile);
        if (p == g.block_.panels() / 2) scorer.expect(tile + 1);
        if (C::kPairs) pack_summed_rows<C::kPairs>(grads, count, kPanel, by_item.data(), kPanel);
        product<C::kPairs>({dx + p * padded * kPanel, kPanel}, {items.data(), 1, padded},
                           {C::kPairs ? by_item.data() : grads, kPanel}, c.width,
                           g.block_.rows_in(p), item_words, true, &scorer.ahead);
      }
      product<C::kPairs>({dtile.data(), padded}, {by_row.data(), row_step, 1},
                         {g.x_.data(), padded}, count, c.width,
                         ceil_div(g.block_.rows.size(), C::kPerWord), false, &scorer.ahead);
      const bool add = g.block_.rows.begin > 0;  // to what earlier blocks left
      for (Index i = 0, width = c.width; i < count; ++i) {
        float* to = dtable + (first + i) * width;
        const float* from = dtile.data() + i * padded;
        for (Index d = 0; d < width; d += kLanes)
          store(to + d, add ? load(from + d) + load(to + d, width - d) : load(from + d), width - d);
        dbias[first + i] = sum(bias_lanes.vectors()[i]) + (add ? dbias[first + i] : 0);
      }
    }
  };

  const C c_;
  const SavedSoftmax<X> saved_;
  const RowBlock<C> block_;
  const Index span_;
  Scratch x_, by_row_;
};

// With `grad` the backward pass, else the forward pass.
void catalog_loss(const Call& call, const void* x, const void* table, int table_dtype,
                  const float* bias, Index rows, Index width, ItemLists targets, float* softmax,
                  void* exps, float* peaks, float* losses, const float* grad, void* dx,
                  float* dtable, float* dbias) {
  with_catalog(call, x, table, table_dtype, bias, rows, targets.catalog, width, [&](auto c) {
    using X = std::remove_const_t<std::remove_pointer_t<decltype(c.x)>>;
    const SavedSoftmax<X> saved{softmax, (X*)exps, peaks, round_up(rows, kLanes)};
    for (Index row = 0; row < rows; row += kBlockRows) {
      const Range block{row, smaller(row + kBlockRows, rows)};
      if (grad)
        LossGradient<decltype(c), X>(c, targets, block, saved, grad)
            .run(call, (X*)dx, dtable, dbias);
      else
        loss_of_block(call, c, targets, block, saved, losses);
    }
  });
}

}  // namespace daga
