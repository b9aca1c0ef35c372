// The step of optim/row_rmsprop.py on the CPU, straight from the factors of a sparse gradient.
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

// From a RowState of optim/row_rmsprop.py.
struct RowStep {
  const Tensor<float> moment;
  const Index items = moment.sizes[0], width;
  float *values, *updated;
  const float step, rate, log_decay, correction = -std::expm1(step * log_decay);

  RowStep(Arguments args, Index width)
      : moment(args.tensor<float>("moment", {kAnySize})),
        width(width),
        values(args.flat("values", items * width)),
        updated(args.tensor<float>("updated", {items})),
        step(args.real("step")),
        rate(args.real("rate")),
        log_decay(std::log(args.real("decay"))) {}

  DAGA_INLINE void apply(Index item, const float* grad) const {
    float& own = moment.as<float>()[item];
    own = own * expf((step - std::exchange(updated[item], step)) * log_decay) +
          dot(grad, grad, width) / width * fresh_;
    const float by = -rate / (sqrtf(own / correction) + 1e-8f);
    float* row = values + item * width;
    each_word_vector<false>(width, [&](Index d, Index n) {
      store(row + d, load(row + d, n) + load(grad + d, n) * by, n);
    });
  }

 private:
  const float fresh_ = -std::expm1(log_decay);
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
            prefetch(table.values + entry.item * width, width);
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
