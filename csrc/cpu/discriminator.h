// discriminator_loss on the CPU, but for the products by its weight.
#pragma once

#include "cpu/buckets.h"
#include "cpu/factors.h"
#include "shared/discriminator.h"

namespace daga {

struct DrawNegatives {
  NegativeSampler sampler;
  Groups groups;
  Index draws;
  Index* negatives;  // [groups, draws]

  DAGA_INLINE void operator()(Index g, Index j) const {
    negatives[g * draws + j] = sampler(groups[g], groups.padding().begin, g * draws + j);
  }
};

template <class T>
DAGA_INLINE void expect_negatives(const Discriminator<T>& p, Index g) {
  const Range next = p.draws_of(g);
  for (Index draw = next.begin; draw < next.end; ++draw)
    prefetch(p.member(p.negatives[draw]), p.size());
}

template <class T>
struct DiscriminatorForward {
  Discriminator<T> problem;
  float* terms;  // [2, groups]: the loss, and 1 for a group with members

  // Leaves the derivative of each sigmoid(sign * score - from + to) in `slopes`, and returns the
  // sigmoids' sum.
  static DAGA_INLINE float sigmoids(const Discriminator<T>& p, Index g, Index row, float sign,
                                    float from, float to, float* slopes) {
    float total = 0;
    for (Index b = 0; b < FactorBlock::blocks(p.factors); ++b) {
      const auto block = FactorBlock::at(b, p.factors, p.width);
      const Vec t = block.dots(p.member(row), p.group(g)) * sign - splat(from) + splat(to), zero{};
      const Vec size = maximum(t, zero - t), small = exp_of(zero - size);
      const Vec inverse = splat(1) / (splat(1) + small);
      total += sum(first_lanes(maximum(small, equal(size, t)) * inverse, block.count));
      block.set_numbers(slopes, small * inverse * inverse);
    }
    return total;
  }

  // -weight * log(mean of sigmoid(sign * score)).
  static DAGA_INLINE float score(const Discriminator<T>& p, Index g, Index row, Index sample,
                                 float sign, float weight) {
    float *slopes = p.slopes_of(sample), from = 0, to = 0, total;
    while ((total = sigmoids(p, g, row, sign, from, to, slopes)) < 1e-20f && to == 0) {
      // They may have underflowed. Far below zero a sigmoid is exp, so the largest can be moved.
      for (Index b = 0; b < FactorBlock::blocks(p.factors); ++b) {
        const auto block = FactorBlock::at(b, p.factors, p.width);
        block.set_numbers(slopes, block.dots(p.member(row), p.group(g)) * sign);
      }
      from = -FLT_MAX, to = -20;
      for (Index f = 0; f < p.factors; ++f) from = fmaxf(from, slopes[f]);
    }
    for (Index f = 0; f < p.factors; f += kLanes)
      store(slopes + f, load(slopes + f, p.factors - f) * (-sign * weight / total), p.factors - f);
    return -weight * (logf(total / p.factors) - to + from);
  }

  DAGA_INLINE void operator()(Index g, Index) const {
    const Discriminator<T> p = problem;  // a copy, which no store can be taken to change
    if (g == p.groups.count) return void(p.groups.padding());  // which checks the last offset
    expect_negatives(p, g + 1);
    const Range own = p.groups[g], draws = p.draws_of(g);
    const Index samples = own.size() + draws.size();
    float loss = 0;
    for (Index s = 0; s < samples; ++s) {
      const Index draw = draws.begin + s - own.size();
      const bool inside = s < own.size();
      loss += score(p, g, inside ? own.begin + s : p.negatives[draw],
                    inside ? own.begin + s : p.groups.rows + draw, inside ? 1 : -1, 1.f / samples);
    }
    terms[g] = loss;
    terms[p.groups.count + g] = own.size() > 0;
  }
};

// A task is one block of factors of one group and its members. Each row gathers its own gradient in
// a fixed order, so nothing needs atomics.
template <class T>
struct DiscriminatorBackward {
  Discriminator<T> problem;
  const float *grad, *filled;   // the loss's gradient, and the number of groups with members
  const Index *starts, *order;  // order[starts[row] to starts[row + 1]]: the draws that took a row
  T *dmembers, *dprojected;

  // The group after the last stands for the padding rows.
  DAGA_INLINE void operator()(Index g, Index b) const {
    const Discriminator<T> p = problem;  // a copy, which no store can be taken to change
    const auto block = FactorBlock::at(b, p.factors, p.width);
    const bool real = g < p.groups.count;
    const Range own = real ? p.groups[g] : p.groups.padding(), draws = p.draws_of(g);
    const float scale = *grad / *filled;
    if (b == 0) expect_negatives(p, g + 1);
    for (Index d = 0; d < p.width && real; d += kLanes) {
      FactorBlock::Sums total = {};
      for (Index r = own.begin; r < own.end; ++r) block.add(total, p.member(r), p.slopes_of(r), d);
      for (Index draw = draws.begin; draw < draws.end; ++draw)
        block.add(total, p.member(p.negatives[draw]), p.slopes_of(p.groups.rows + draw), d);
      block.write(total, scale, dprojected + g * p.size(), d);
    }
    for (Index row = own.begin; row < own.end; ++row) {
      const Range picks{starts[row], starts[row + 1]};
      for (Index i = picks.begin + 8; i < smaller(picks.end + 8, starts[p.groups.rows]); ++i) {
        prefetch(p.group(order[i] / p.draws), p.size());
        prefetch(p.slopes_of(p.groups.rows + order[i]), p.factors);
      }
      for (Index d = 0; d < p.width; d += kLanes) {
        FactorBlock::Sums total = {};
        if (real) block.add(total, p.group(g), p.slopes_of(row), d);
        for (Index i = picks.begin; i < picks.end; ++i)
          block.add(total, p.group(order[i] / p.draws), p.slopes_of(p.groups.rows + order[i]), d);
        block.write(total, scale, dmembers + row * p.size(), d);
      }
    }
  }
};

void discriminator_forward(Arguments& args) {
  const DiscriminatorInputs in(args);
  const Index count = in.groups.count;
  const NegativeSampler sampler = in.sampler(args);
  float* terms = args.tensor<float>("terms", {2, count});
  const Call& call = args.start(in.members.dtype);
  launch(call, count, in.draws, count * in.draws * 32,
         DrawNegatives{sampler, in.groups, in.draws, in.negatives});
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, count + 1, 1, in.samples * in.factors * in.width,
           DiscriminatorForward<T>{in.as<T>(), terms});
  });
}

void discriminator_backward(Arguments& args) {
  const DiscriminatorInputs in(args);
  const Dtype dtype = in.members.dtype;
  const Index count = in.groups.count;
  const float *grad = args.tensor<float>("grad", {}), *filled = args.tensor<float>("filled", {});
  const Index* starts = args.tensor<Index>("starts", {in.rows + 2});
  const Index* order = args.tensor<Index>("order", {count * in.draws});
  const auto dmembers = args.floats("dmembers", dtype, {in.rows, in.factors, in.width});
  const auto dprojected = in.by_group(args, "dprojected");
  const Call& call = args.start(dtype);
  with_dtype(dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, count + 1, FactorBlock::blocks(in.factors), in.samples * in.factors * in.width,
           DiscriminatorBackward<T>{in.as<T>(), grad, filled, starts, order, dmembers.as<T>(),
                                    dprojected.as<T>()});
  });
}

// order[starts[row] to starts[row + 1]] are the draws that took that row.
void sort_draws(Arguments& args) {
  const auto drawn = args.tensor<Index>("negatives", {kAnySize, kAnySize});
  const Index* negatives = drawn;
  const Index draws = drawn.sizes[0] * drawn.sizes[1], rows = args.integer("rows");
  Index* starts = args.tensor<Index>("starts", {rows + 2});
  Index* order = args.tensor<Index>("order", {draws});
  args.start();
  counting_sort(
      rows, starts, [&](Index) { return order; },
      [&](auto put) {
        for (Index draw = 0; draw < draws; ++draw)
          if (negatives[draw] >= 0) put(negatives[draw], draw);
      });
}

}  // namespace daga
