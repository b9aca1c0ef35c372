// The step of optim/row_adam.py on the CPU, straight from the factors of a sparse gradient.
// Entries are sorted by tile, so that each touched row is summed in cache and moved once.
#pragma once

#include <cmath>
#include <optional>

#include "cpu/buckets.h"
#include "cpu/table_sink.h"
#include "cpu/tiles.h"
#include "shared/dot.h"
#include "shared/history.h"

namespace daga {

// From a RowState of optim/row_step.py, whose `plain_step` this follows.
class RowStep {
  static constexpr float kLogBeta1 = -0.105360516f, kLogBeta2 = -0.00100050033f;
  const Tensor<int> updated_;

 public:
  const Index items = updated_.sizes[0], width;

  RowStep(Arguments args, Index width)
      : updated_(args.tensor<int>("updated", {kAnySize})),
        width(width),
        values_(args.flat("values", items * width)),
        moments_(args.flat<int>("moments", items * width).as<float>()),
        step_(*args.tensor<int>("step", {}).as<int>()),
        root_(std::sqrt(-std::expm1(step_ * kLogBeta2))),
        size_(args.real("rate") * root_ / -std::expm1(step_ * kLogBeta1)),
        epsilon_(args.real("epsilon") * root_) {}

  DAGA_INLINE void expect(Index item) const {
    prefetch(values_ + item * width, width), prefetch(moments_ + item * width, width);
  }

  DAGA_INLINE void apply(Index item, const float* grad) const {
    const float gap = step_ - std::exchange(updated_.as<int>()[item], step_);
    const float kept = exp_of(gap * kLogBeta1), kept_square = exp_of(gap * kLogBeta2);
    const float missed = (0.9f - kept) * 10, size = size_, epsilon = epsilon_;
    const uint32_t threshold = uint32_t(step_) * 40503 & 0xffff;
    float *row = values_ + item * width, *moments = moments_ + item * width;
    each_word_vector<false>(width, [&](Index d, Index n) {
      const Bits words = Bits(load(moments + d, n));
      const Vec g = load(grad + d, n), old_mean = Vec(words << 16);
      const Vec mean = old_mean * kept + g * 0.1f;
      const Vec square = Vec(words & 0xffff0000u) * kept_square + g * g * 0.001f;
      const Vec change = (mean + old_mean * missed) * size / (square_root(square) + epsilon);
      store(row + d, load(row + d, n) - change, n);
      store(moments + d,
            Vec(((Bits(square) + threshold) & 0xffff0000u) | (Bits(mean) + threshold) >> 16), n);
    });
  }

 private:
  float *values_, *moments_;
  const int step_;
  const float root_, size_, epsilon_;  // with the bias corrections
};

// Adds `by` times a row of the vectors to an item's gradient.
struct RowEntry {
  uint32_t item, row;
  float by;
};

// `each(part, put)` calls `put(entry)` for the entries of one of `parts`. `numbers` are to the
// bias what `vectors` are to the table.
template <class Each>
void step_rows(const Call& call, const RowStep& table, const float* vectors, const RowStep* bias,
               const float* numbers, Index parts, Index work, Each each) {
  const Index width = table.width, padded = round_up(width, kLanes);
  const Index tiles = ceil_div(table.items, kGradientTile);
  std::vector<Buckets<RowEntry>> sorted(parts);
  launch(call, parts, 1, work, [&](Index part, Index) {
    std::vector<RowEntry> found;
    each(part, [&](RowEntry entry) { found.push_back(entry); });
    sorted[part] = Buckets<RowEntry>(tiles, [&](auto put) {
      for (const RowEntry& entry : found) put(entry.item / kGradientTile, entry);
    });
  });
  if (*call.fault) return;
  run_tasks(call, tiles, work, [&] {
    return [&, sums = Scratch(kGradientTile * padded)](Index tile) {
      static_assert(kGradientTile <= 64);
      uint64_t touched = 0;
      float dbias[kGradientTile] = {};
      for (const auto& part : sorted)
        part.visit(tile, [&](RowEntry entry) {
          const Index i = entry.item % kGradientTile;
          if (!(touched >> i & 1)) {
            table.expect(entry.item);
            std::fill_n(sums.data() + i * padded, padded, 0.f);
            touched |= uint64_t(1) << i;
          }
          add_row(sums.data() + i * padded, vectors + entry.row * width, width, entry.by);
          if (bias) dbias[i] += numbers[entry.row] * entry.by;
        });
      for (; touched; touched &= touched - 1) {
        const Index i = __builtin_ctzll(touched);
        table.apply(tile * kGradientTile + i, sums.data() + i * padded);
        if (bias) bias->apply(tile * kGradientTile + i, dbias + i);
      }
    };
  });
}

// From a BagGradient.
void history_row_step(Arguments& args) {
  const Index width = args.record("factors").tensor<float>("grad", {kAnySize, kAnySize}).sizes[1];
  const RowStep table(args.record("table"), width);
  const auto factors = BagGradient::read(args.record("factors"), table.items, width);
  const Call& call = args.start();
  const Index rows = factors.histories.rows, parts = 2 * call.threads;
  step_rows(
      call, table, factors.grad, nullptr, nullptr, parts, rows * 1024, [&](Index part, auto put) {
        const Range own = share_of(rows, part, parts);
        for (Index row = own.begin; row < own.end; ++row)
          factors.histories.visit(row, 0, 1, {0, table.items}, [&](const Index* items, int n) {
            for (int i = 0; i < n; ++i)
              put({uint32_t(items[i]), uint32_t(row), factors.scales[row]});
          });
      });
}

// From a RowGradient of ops/sparse_rows.py.
void entries_row_step(Arguments& args) {
  Arguments factors = args.record("factors");
  const auto vectors = factors.tensor<float>("vectors", {kAnySize, kAnySize});
  const auto by = factors.tensor<float>("multiples", {kAnySize});
  const Index count = by.sizes[0], sources = vectors.sizes[0];
  const Index* items = factors.tensor<Index>("items", {count});
  const Index* rows = factors.tensor<Index>("rows", {count});
  const float* numbers = factors.tensor<float>("numbers", {sources});
  const RowStep table(args.record("table"), vectors.sizes[1]), bias(args.record("bias"), 1);
  args.require(bias.items == table.items, "the bias must be as long as the table");
  const Call& call = args.start();
  step_rows(call, table, vectors, &bias, numbers, call.threads, count * 16,
            [&](Index part, auto put) {
              const Range own = share_of(count, part, call.threads);
              for (Index e = own.begin; e < own.end; ++e) {
                if (items[e] < 0 || items[e] >= table.items) return report(call.fault, kBadItem);
                if (rows[e] < 0 || rows[e] >= sources) return report(call.fault, kBadRow);
                put({uint32_t(items[e]), uint32_t(rows[e]), by.as<float>()[e]});
              }
            });
}

}  // namespace daga
