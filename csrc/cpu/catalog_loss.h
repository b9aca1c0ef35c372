// catalog_cross_entropy's forward pass on the CPU, a tile at a time. It also sums the table's rows
// by their softmax weights, which is the gradient by x.
//
// A row's exponentials are all taken against one shift, so that no sum is ever rescaled and the
// backward pass can multiply them as they are. The shift is the mean logit of the row's targets.
// If that lies too far from the largest logit for float32, the pass runs again with the largest.
#pragma once

#include <algorithm>
#include <cfloat>
#include <vector>

#include "cpu/catalog.h"
#include "shared/dot.h"

namespace daga {

constexpr float kShiftReach = 50;

// What the forward pass leaves for the backward pass.
struct SavedSoftmax {
  float *shifts, *totals;  // [rows]; a total is the sum of exp(logit - shift)
  float* exps;             // words, for each kBlockRows [items, rows]; null to compute them again

  // From the arguments `softmax` and `exps`, which is empty if they are not kept.
  static SavedSoftmax read(Arguments& args, const CatalogInputs& in) {
    float* softmax = args.tensor<float>("softmax", {2, in.rows});
    const auto exps = args.tensor<float>("exps", {kAnySize});
    const bool pairs = kHasPairs && in.x.dtype == kBFloat16;
    const Index words = pairs ? padded_words<true>(in.rows) : padded_words<false>(in.rows);
    const bool kept = exps.sizes[0] > 0;
    args.require(!kept || exps.sizes[0] == in.items * words, "exps has the wrong size");
    return {softmax, softmax + in.rows, kept ? exps.as<float>() : nullptr};
  }

  // Where the row that starts a vector of words has its first item, and the step to the next.
  template <class C>
  Result exps_at(const C& c, Index row) const {
    const Index first = row / kBlockRows * kBlockRows;
    return {exps + (first * c.items + row - first) / C::kPerWord,
            padded_words<C::kPairs>(smaller(kBlockRows, c.rows - first))};
  }
};

// One float for each row of a block, in whole panels.
struct ByRow : std::vector<float> {
  ByRow(Range rows, float fill) : std::vector<float>(round_up(rows.size(), kPanel), fill) {}
};

// Hands `use(item in the tile, first row in the panel, words)` exp(logit - shift) for a tile and a
// panel, and keeps up each row's largest logit and sum. An infinite shift gives zeros.
template <class C, class Use>
DAGA_INLINE void exponentiate(TileScorer<C>& scorer, const RowBlock& block, Index panel,
                              const float* shifts, float* peaks, float* totals, Use use) {
  scorer.multiply(block, panel);
  const Index first = panel * kPanel, rows = block.rows_in(panel);
  Vec shift[kTileVectors], peak[kTileVectors], total[kTileVectors] = {};
  for (int v = 0; v < kTileVectors; ++v)
    shift[v] = load(shifts + first + v * kLanes), peak[v] = load(peaks + first + v * kLanes);
  const float* scores = scorer.scores();
  for (Index i = 0, count = scorer.items().size(); i < count; ++i, scores += kPanel) {
    const float bias = scorer.bias(i);
    DAGA_UNROLL
    for (int w = 0; w < kTileVectors; w += C::kPerWord) {
      if (w * kLanes >= rows) break;
      use(i, w * kLanes, words_of<C::kPairs>([&](int half) {
            const int v = w + half;
            const Vec logit = load(scores + v * kLanes) + bias;
            const Vec e = C::kPairs ? rough_exp(logit - shift[v]) : exp_of(logit - shift[v]);
            peak[v] = logit > peak[v] ? logit : peak[v];
            total[v] += e;
            return e;
          }));
    }
  }
  for (int v = 0; v < kTileVectors; ++v) {
    store(peaks + first + v * kLanes, peak[v]);
    store(totals + first + v * kLanes, load(totals + first + v * kLanes) + total[v]);
  }
}

// Threads take slabs of tiles. Every slab keeps its own sums and they are added in order, so the
// result does not depend on which thread took which. Slabs shrink, so that threads end together.
inline std::vector<Range> slabs_of(Index tiles, Index threads) {
  std::vector<Range> slabs;
  for (Index first = 0; first < tiles;) {
    const Index left = tiles - first;
    const bool last = threads == 1 || left < (first ? 6 : 12) * threads || left * 24 < tiles;
    const Index round = last ? left : left / 2, parts = smaller(threads, round);
    for (Index i = 0; i < parts; ++i) {
      const Range share = share_of(round, i, parts);
      slabs.push_back({first + share.begin, first + share.end});
    }
    first += round;
  }
  return slabs;
}

template <class C>
class BlockLoss {
 public:
  // Without `slopes`, no gradient is wanted.
  BlockLoss(const Call& call, const C& c, Range rows, const SavedSoftmax& saved, float* slopes)
      : call_(call),
        c_(c),
        block_(c, rows),
        saved_(saved),
        slopes_(slopes),
        slabs_(slabs_of(c.tiles(), call.threads)),
        shifts_(rows, INFINITY),
        hits_(rows, 0),
        peaks_(slabs_.size(), hits_),
        totals_(peaks_),
        weighted_(slopes ? slabs_.size() * rows.size() * c.padded() : 0) {}

  void run(const ItemLists& targets, float* losses) {
    const Range rows = block_.rows;
    run_tasks(call_, rows.size(), rows.size() * c_.width * 4, [&] {
      return [&, sum = Scratch(c_.padded())](Index r) mutable { read_targets(targets, r, sum); };
    });
    sum_slabs();
    if (move_shifts()) sum_slabs();
    launch(call_, rows.size(), 1, rows.size() * c_.width * slabs_.size(), [&](Index r, Index) {
      const Index row = rows.begin + r;
      float total = 0;
      for (const ByRow& part : totals_) total += part[r];
      saved_.shifts[row] = shifts_[r];
      saved_.totals[row] = total;
      losses[row] = targets[row].size() ? shifts_[r] - hits_[r] + logf(total) : 0;
      if (!slopes_ || !targets[row].size()) return;
      each_word_vector<false>(c_.width, [&](Index d, Index n) {
        Vec sum{};
        for (size_t slab = 0; slab < slabs_.size(); ++slab) sum += load(weighted(slab, r) + d);
        float* to = slopes_ + row * c_.width + d;
        store(to, sum / total - load(to, n), n);
      });
    });
  }

 private:
  float* weighted(Index slab, Index r) const {
    return weighted_.data() + (slab * block_.rows.size() + r) * c_.padded();
  }

  // Finds the row's mean target logit, and leaves the mean of its targets' table rows in `slopes_`.
  void read_targets(const ItemLists& targets, Index r, Scratch& sum) {
    constexpr Index kAhead = 8;
    const Index row = block_.rows.begin + r, width = c_.width;
    targets.expect(row, c_.rows);
    const Range list = targets[row];
    float *to = sum.data(), bias = 0;
    sum.zero();
    for (Index e = list.begin - kAhead; e < list.end; ++e) {
      if (e + kAhead < list.end)
        prefetch(c_.table + larger(targets.item(e + kAhead), 0) * width, width);
      const Index item = e < list.begin ? -1 : targets.item(e);
      if (item < 0) continue;
      const auto* from = c_.table + item * width;
      each_word_vector<false>(width, [&](Index d, Index n) {
        store(to + d, load(to + d) + as_operand<C::kPairs>(load(from + d, n)));
      });
      if (c_.bias) bias += c_.bias[item];
    }
    const float count = larger(list.size(), 1);
    if (list.size()) shifts_[r] = hits_[r] = (dot(to, c_.x + row * width, width) + bias) / count;
    if (slopes_)
      each_word_vector<false>(width, [&](Index d, Index n) {
        store(slopes_ + row * width + d, load(to + d) / count, n);
      });
  }

  // Returns whether any shift was out of reach.
  bool move_shifts() {
    bool moved = false;
    for (Index r = 0; r < block_.rows.size(); ++r) {
      float peak = -FLT_MAX;
      for (const ByRow& part : peaks_) peak = std::max(peak, part[r]);
      if (shifts_[r] != INFINITY && std::abs(peak - shifts_[r]) > kShiftReach)
        shifts_[r] = peak, moved = true;
    }
    return moved;
  }

  void sum_slabs() {
    run_tasks(call_, slabs_.size(), larger(block_.rows.size(), kLanes) * c_.items,
              [&] { return Worker(*this); });
  }

  struct Worker {
    BlockLoss& loss;
    const C c = loss.c_;
    TileScorer<C> scorer{c};
    Scratch exps{kTile / C::kPerWord * kPanel};
    Scratch items{kTile / C::kPerWord * c.padded()};

    explicit Worker(BlockLoss& loss) : loss(loss) {}

    void operator()(Index slab) {
      const RowBlock& block = loss.block_;
      loss.peaks_[slab] = ByRow(block.rows, -FLT_MAX), loss.totals_[slab] = ByRow(block.rows, 0);
      const Range tiles = loss.slabs_[slab];
      for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
        scorer.move_to(c.items_of(tile));
        const Left table = scorer.table_rows();
        if (loss.slopes_)
          pack_summed_rows<C::kPairs>((const typename C::Packed*)table.data,
                                      table.row * C::kPerWord, scorer.items().size(), c.width,
                                      items.data(), c.padded());
        for (Index p = 0; p < block.panels(); ++p) {
          panel(p, slab, tile > tiles.begin);
        }
      }
      end_streaming();
    }

    void panel(Index p, Index slab, bool add) {
      const Range range = scorer.items();
      Result kept{};
      if (loss.saved_.exps) {
        kept = loss.saved_.exps_at(c, loss.block_.rows.begin + p * kPanel);
        kept.data += range.begin * kept.row;
      }
      float* by_item = exps.data();
      Vec previous[kTileVectors] = {};
      exponentiate(scorer, loss.block_, p, loss.shifts_.data(), loss.peaks_[slab].data(),
                   loss.totals_[slab].data(), [&](Index i, Index r, Vec words) {
                     if (kept.data) stream(kept.data + i * kept.row + r / C::kPerWord, words);
                     if (!C::kPairs) return store(by_item + i * kPanel + r, words);
                     Vec& even = previous[r / kLanes];
                     if (i % 2 == 0) even = std::exchange(words, Vec{});
                     if (i % 2 == 0 && i + 1 < range.size()) return;
                     store(by_item + i / 2 * kPanel + r, interleave<false>(even, words));
                     store(by_item + i / 2 * kPanel + r + kLanes, interleave<true>(even, words));
                   });
      if (!loss.slopes_) return;
      product<C::kPairs>({loss.weighted(slab, p * kPanel), c.padded()}, {by_item, 1, kPanel},
                         {items.data(), c.padded()}, loss.block_.rows_in(p), c.width,
                         ceil_div(range.size(), C::kPerWord), add, &scorer.ahead);
    }
  };

  const Call& call_;
  const C c_;
  const RowBlock block_;
  const SavedSoftmax saved_;
  float* slopes_;  // [rows, width]: each loss's gradient by its row
  const std::vector<Range> slabs_;
  ByRow shifts_, hits_;
  std::vector<ByRow> peaks_, totals_;  // by slab
  Scratch weighted_;                   // [slabs, rows, width]: table rows, summed by their exps
};

// Without `slopes`, no gradient is wanted.
void catalog_loss(Arguments& args) {
  const CatalogInputs in(args);
  const ItemLists targets = args.item_lists("targets", in.rows, in.items);
  const SavedSoftmax saved = SavedSoftmax::read(args, in);
  float* slopes = args.optional<float>("slopes", {in.rows, in.width});
  float* losses = args.tensor<float>("losses", {in.rows});
  const Call& call = args.start(in.x.dtype);
  // A block's packed rows and sums stay in a core's L2 cache.
  Index block = kBlockRows;
  while (block > kPanel && block * in.width > 128 * 1024) block /= 2;
  in.with_types([&](auto c) {
    for (Index row = 0; row < in.rows; row += block)
      BlockLoss<decltype(c)>(call, c, {row, smaller(row + block, in.rows)}, saved, slopes)
          .run(targets, losses);
  });
}

}  // namespace daga
