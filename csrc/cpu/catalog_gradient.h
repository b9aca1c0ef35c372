// catalog_cross_entropy's gradient by the table on the CPU. For a tile of items it is one product,
// exps * (x * grad / total), less each target's share of x * grad.
#pragma once

#include "cpu/buckets.h"
#include "cpu/catalog_loss.h"
#include "cpu/history.h"
#include "cpu/table_sink.h"

namespace daga {

template <class C>
class BlockGradient {
 public:
  BlockGradient(const C& c, const ItemLists& targets, Range rows, const SavedSoftmax& saved,
                const float* grad)
      : c_(c),
        saved_(saved),
        rows_(rows),
        block_(c, saved.exps ? Range{0, 0} : rows),
        words_(padded_words<C::kPairs>(rows.size())),
        shifts_(rows, INFINITY),
        target_weights_(rows, 0),
        scales_(words_),
        scaled_(words_ * c.padded()),
        pulls_(rows.size() * c.padded() / C::kPerWord),
        targets_(ceil_div(c.items, kGradientTile), [&](auto put) {
          for (Index row = rows.begin; row < rows.end; ++row) {
            targets.expect(row, rows.end);
            targets.each(row, [&](Index, Index item) {
              put(item / kGradientTile, Target{int(item % kGradientTile), int(row - rows.begin)});
            });
          }
        }) {
    ByRow scales(rows, 0);
    Scratch word_rows(C::kPerWord * c.padded());
    for (Index r = 0; r < rows.size(); ++r) {
      const Index row = rows.begin + r, count = targets[row].size(), place = r % C::kPerWord;
      shifts_[r] = saved.shifts[row];
      if (count) scales[r] = grad[row] / saved.totals[row], target_weights_[r] = grad[row] / count;
      each_word_vector<false>(c.width, [&](Index d, Index n) {
        const Vec x = load(c.x + row * c.width + d, n);
        store(word_rows.data() + place * c.padded() + d, x * scales[r]);
        store(pull(r) + d, x * target_weights_[r]);
      });
      target_weights_[r] = as_operand<C::kPairs>(splat(target_weights_[r]))[0];
      if (place + 1 == C::kPerWord || row + 1 == rows.end)
        pack_summed_rows<C::kPairs>(word_rows.data(), c.padded(), place + 1, c.width,
                                    scaled_.data() + r / C::kPerWord * c.padded(), 0);
    }
    pack_row<C::kPairs>(scales.data(), rows.size(), scales_.data());
  }

  void run(const Call& call, const TableSink& sink, float* dbias,
           const HistoryGradient* history) const {
    run_tasks(call, ceil_div(c_.items, kGradientTile), larger(rows_.size(), kLanes) * c_.items,
              [&] {
                return [&, worker = Worker(*this)](Index tile) mutable {
                  worker.tile(tile, sink, dbias, history);
                };
              });
  }

 private:
  struct Target {
    int item, row;  // in the tile and the block
  };

  // What each of a row's targets takes off its table row.
  auto* pull(Index r) const { return (typename C::Packed*)pulls_.data() + r * c_.padded(); }

  struct Worker {
    const BlockGradient& g;
    const C c = g.c_;
    TileScorer<C> scorer{c};
    Scratch exps{g.saved_.exps ? 0 : kGradientTile * g.words_};
    Scratch sums{kGradientTile * c.padded()};
    ByRow unused{g.rows_, 0};

    explicit Worker(const BlockGradient& g) : g(g) {}

    const float* exps_of(Range items) {
      if (g.saved_.exps) {
        const float* found = g.saved_.exps_at(c, g.rows_.begin).data + items.begin * g.words_;
        scorer.ahead.aim(3, found + items.size() * g.words_,
                         smaller(items.size(), c.items - items.end) * g.words_);
        return found;
      }
      scorer.move_to(items);
      for (Index p = 0; p < g.block_.panels(); ++p)
        exponentiate(
            scorer, g.block_, p, g.shifts_.data(), unused.data(), unused.data(),
            [to = exps.data() + p * kPanel / C::kPerWord, step = g.words_](
                Index i, Index r, Vec words) { store(to + i * step + r / C::kPerWord, words); });
      return exps.data();
    }

    void tile(Index tile, const TableSink& sink, float* dbias, const HistoryGradient* history) {
      const Range items = tile_of(tile, kGradientTile, c.items);
      const Index words = g.words_, padded = c.padded();
      sink.expect(items, scorer.ahead, 0);
      if (history) history->sink.expect(items, scorer.ahead, 4);
      const float *exps = exps_of(items), *scales = g.scales_.data();
      constexpr Index kDepth = 128;  // so that a strip of the right operand stays in L1
      for (Index k = 0, depth = ceil_div(g.rows_.size(), C::kPerWord); k < depth; k += kDepth)
        product<C::kPairs>({sums.data(), padded}, {exps + k, words, 1},
                           {g.scaled_.data() + k * padded, padded}, items.size(), c.width,
                           smaller(kDepth, depth - k), k > 0, &scorer.ahead);
      dbias += items.begin;
      for (Index i = 0; i < items.size(); i += kLanes) {
        const Index n = items.size() - i;
        Vec partial[kLanes] = {};
        for (Index w = 0; w < words; w += kLanes) {
          DAGA_UNROLL
          for (int l = 0; l < kLanes; ++l)
            partial[l] = multiply_add<C::kPairs>(
                partial[l], load(exps + (i + smaller(l, n - 1)) * words + w), load(scales + w));
        }
        store(dbias + i, daga::sums(partial) + (sink.add ? load(dbias + i, n) : Vec{}), n);
      }
      g.targets_.visit(tile, [&](Target target) {
        add_row(sums.data() + target.item * padded, g.pull(target.row), c.width, -1);
        dbias[target.item] -= g.target_weights_[target.row];
      });
      sink.take(items, sums.data());
      if (history) history->tile(tile, sums.data());
    }
  };

  const C c_;
  const SavedSoftmax saved_;
  const Range rows_;
  const RowBlock block_;
  const Index words_;  // for one item's exps
  ByRow shifts_, target_weights_;
  Scratch scales_, scaled_, pulls_;
  const Buckets<Target> targets_;
};

// The table's and the bias's gradients in factors, from a SoftmaxGradient of
// ops/catalog_loss/cpu.py.
struct SoftmaxGradient {
  const CatalogInputs in;
  const ItemLists targets;
  const SavedSoftmax saved;
  const float* grad;

  explicit SoftmaxGradient(Arguments args)
      : in(args),
        targets(args.item_lists("targets", in.rows, in.items)),
        saved(SavedSoftmax::read(args, in)),
        grad(args.tensor<float>("grad", {in.rows})) {
    args.require(in.rows > 0, "there must be rows");
  }

  // The last block of rows hands each finished tile to `adam`, if that holds a step, and takes the
  // same tile of `history`, if there is one. Earlier blocks leave their sums in `dtable`.
  void run(const Call& call, float* dtable, float* dbias, const AdamStep& adam,
           const HistoryGradient* history) const {
    in.with_types([&](auto c) {
      for (Index row = 0; row < in.rows; row += kBlockRows) {
        const Range block{row, smaller(row + kBlockRows, in.rows)};
        const bool last = block.end == in.rows;
        BlockGradient<decltype(c)>(c, targets, block, saved, grad)
            .run(call, {dtable, in.width, last ? adam : AdamStep{}, row > 0}, dbias,
                 last ? history : nullptr);
      }
    });
  }
};

void catalog_gradient(Arguments& args) {
  const SoftmaxGradient factors(args.record("factors"));
  float* dtable = args.tensor<float>("dtable", {factors.in.items, factors.in.width});
  float* dbias = args.tensor<float>("dbias", {factors.in.items});
  factors.run(args.start(), dtable, dbias, AdamStep{}, nullptr);
}

}  // namespace daga
