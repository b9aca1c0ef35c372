// sampled_cross_entropy on the CPU, but for the products with the sample, which torch takes. A task
// is one row: the logits of its own items, its softmax, and its own items' part of its gradient.
#pragma once

#include <cfloat>
#include <cmath>

#include "cpu/table_sink.h"
#include "shared/dot.h"

namespace daga {

// A run of logits that becomes, in place, their probabilities.
struct Logits {
  float* values;
  Index size;

  DAGA_INLINE float largest() const {
    Vec tops = splat(-FLT_MAX);
    Index i = 0;
    for (; i + kLanes <= size; i += kLanes) tops = maximum(tops, load(values + i));
    float top = -FLT_MAX;
    for (int lane = 0; lane < kLanes; ++lane) top = fmaxf(top, tops[lane]);
    for (; i < size; ++i) top = fmaxf(top, values[i]);
    return top;
  }

  // Leaves exp(logit - top), and returns their sum.
  DAGA_INLINE float exponentiate(float top) const {
    Vec total{};
    each_word_vector<false>(size, [&](Index i, Index n) {
      const Vec e = first_lanes(exp_of(load(values + i, n) - top), n);
      store(values + i, e, n), total += e;
    });
    return sum(total);
  }

  DAGA_INLINE void scale(float by) const {
    each_word_vector<false>(
        size, [&](Index i, Index n) { store(values + i, load(values + i, n) * by, n); });
  }
};

// `sampled` holds the sample's corrected logits, and takes the loss's derivatives by them. Row r's
// own items become entries starts[r] to starts[r + 1], each with its derivative.
void sampled_loss(Arguments& args) {
  const auto x = args.tensor<float>("x", {kAnySize, kAnySize});
  const Index rows = x.sizes[0], width = x.sizes[1];
  const auto table = args.tensor<float>("table", {kAnySize, width});
  const ItemLists own = args.item_lists("lists", rows, table.sizes[0]);
  const float* bias = args.tensor<float>("bias", {own.catalog});
  const float* shares = args.tensor<float>("shares", {own.entries});
  const auto sampled = args.tensor<float>("sampled", {rows, kAnySize});
  const Index size = sampled.sizes[1];
  const Index* sample = args.tensor<Index>("sample", {size});
  const Index* starts = args.tensor<Index>("starts", {rows + 1});
  const auto derivatives = args.tensor<float>("derivatives", {kAnySize});
  const Index entries = derivatives.sizes[0];
  Index* entry_items = args.tensor<Index>("entry_items", {entries});
  Index* entry_rows = args.tensor<Index>("entry_rows", {entries});
  float* slopes = args.tensor<float>("slopes", {rows, width});
  float* losses = args.tensor<float>("losses", {rows});
  const Call& call = args.start();

  std::vector<int> places(own.catalog, -1);  // in the sample
  for (Index i = 0; i < size; ++i) {
    if (sample[i] < 0 || sample[i] >= own.catalog) return report(call.fault, kBadItem);
    places[sample[i]] = i;
  }
  run_tasks(call, rows, rows * size + entries * width, [&] {
    return [&, pull = Scratch(round_up(width, kLanes))](Index row) mutable {
      constexpr Index kAhead = 4;
      const Range list = own[row], to = checked_range(starts, row, entries, call.fault);
      if (list.size() != to.size()) return report(call.fault, kBadOffsets);
      const Logits others{sampled + row * size, size}, exact{derivatives + to.begin, to.size()};
      float hits = 0, mass = 0;
      for (Index i = 0, e = list.begin; e < list.end; ++i, ++e) {
        if (e + kAhead < list.end) prefetch(table + larger(own.item(e + kAhead), 0) * width, width);
        const Index item = entry_items[to.begin + i] = larger(own.item(e), 0);
        entry_rows[to.begin + i] = row;
        exact.values[i] = dot(x + row * width, table + item * width, width) + bias[item];
        if (shares[e] != 0) hits += shares[e] * exact.values[i], mass += shares[e];
        if (places[item] >= 0) others.values[places[item]] = -INFINITY;
      }
      const float top = fmaxf(others.largest(), exact.largest());
      const float total = others.exponentiate(top) + exact.exponentiate(top);
      const float by = mass ? mass / total : 0;
      losses[row] = mass ? mass * top - hits + mass * logf(total) : 0;
      others.scale(by);
      pull.zero();
      for (Index i = list.size() - 1; i >= 0; --i) {  // the last are still in cache
        exact.values[i] = exact.values[i] * by - shares[list.begin + i];
        add_row(pull.data(), table + entry_items[to.begin + i] * width, width, exact.values[i]);
      }
      convert(pull.data(), slopes + row * width, width);
    };
  });
}

}  // namespace daga
