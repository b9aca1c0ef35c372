// discriminator_loss for both devices. A sample is a member's row, numbered as that row, or a
// group's j-th negative, numbered rows + group * draws + j.
#pragma once

#include <cfloat>
#include <cmath>

#include "shared/arguments.h"
#include "shared/factors.h"
#include "shared/ragged.h"
#include "shared/random.h"

namespace daga {

struct NegativeSampler {
  static constexpr int kTries = 16;
  const Index* users;  // [rows]; null when every row is another person
  const Index* seed;

  DAGA_INLINE bool eligible(Range own, Index row) const {
    bool member = false;
    if (users)
      for (Index r = own.begin; r < own.end; ++r) member |= users[r] == users[row];
    return !member;
  }

  DAGA_INLINE Index below(Index limit, Index draw, int attempt) const {
    const uint64_t high = random_bits(*seed, uint32_t(draw), uint32_t(2 * attempt));
    const uint64_t low = random_bits(*seed, uint32_t(draw), uint32_t(2 * attempt + 1));
    return ((high >> 1) << 32 | low) % uint64_t(limit);
  }

  // Uniform over the eligible rows outside `own`, or -1 if there is none. Rejection nearly always
  // ends at once; where it does not, counting the eligible rows keeps the draw exact.
  DAGA_INLINE Index operator()(Range own, Index used, Index draw) const {
    const Index others = used - own.size();
    if (others <= 0 || own.size() == 0) return -1;
    auto row_of = [&](Index i) { return i < own.begin ? i : i + own.size(); };
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const Index row = row_of(below(others, draw, attempt));
      if (eligible(own, row)) return row;
    }
    Index count = 0;
    for (Index i = 0; i < others; ++i) count += eligible(own, row_of(i));
    if (count == 0) return -1;
    Index skip = below(count, draw, kTries);
    for (Index i = 0;; ++i)
      if (eligible(own, row_of(i)) && skip-- == 0) return row_of(i);
  }
};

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
struct Discriminator {
  const T* members;        // [rows, factors, width]
  const T* projected;      // [groups, factors, width]: W_b times each group
  const Index* negatives;  // [groups, draws]
  float* slopes;           // [samples, factors]: the loss's derivative by each score
  Groups groups;
  Index factors, width, draws;

  DAGA_INLINE Index size() const { return factors * width; }
  DAGA_INLINE const T* member(Index row) const { return members + row * size(); }
  DAGA_INLINE const T* group(Index g) const { return projected + g * size(); }
  DAGA_INLINE float* slopes_of(Index sample) const { return slopes + sample * factors; }

  // A group has all its negatives or none.
  DAGA_INLINE Range draws_of(Index g) const {
    return {g * draws, (g + (g < groups.count && draws && negatives[g * draws] >= 0)) * draws};
  }

  DAGA_INLINE void expect_negatives(Index g) const {
    const Range next = draws_of(g);
    for (Index draw = next.begin; draw < next.end; ++draw)
      prefetch(member(negatives[draw]), size());
  }
};

template <class T>
struct DiscriminatorForward {
  Discriminator<T> problem;
  float* terms;  // [2, groups, kSlices]: the loss, and 1 for a group with members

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

  DAGA_INLINE void operator()(Index g, Index slice) const {
    const Discriminator<T> p = problem;  // a copy, which no store can be taken to change
    if (g == p.groups.count) return void(p.groups.padding());  // which checks the last offset
    p.expect_negatives(g + 1);
    const Range own = p.groups[g], draws = p.draws_of(g);
    const Index samples = own.size() + draws.size();
    float loss = 0;
    for (Index s = slice; s < samples; s += kSlices) {
      const Index draw = draws.begin + s - own.size();
      const bool inside = s < own.size();
      loss += score(p, g, inside ? own.begin + s : p.negatives[draw],
                    inside ? own.begin + s : p.groups.rows + draw, inside ? 1 : -1, 1.f / samples);
    }
    terms[g * kSlices + slice] = loss;
    terms[(p.groups.count + g) * kSlices + slice] = slice == 0 && own.size();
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
    if (b == 0) p.expect_negatives(g + 1);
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

// What both passes read.
struct DiscriminatorInputs {
  const Tensor<void> members;
  const Index rows = members.sizes[0], factors = members.sizes[1], width = members.sizes[2];
  const Groups groups;
  const Tensor<void> projected;
  const Tensor<Index> negatives;
  const Index draws = negatives.sizes[1], samples = rows + groups.count * draws;
  float* slopes;

  explicit DiscriminatorInputs(Arguments& args)
      : members(args.floats("members", {kAnySize, kAnySize, kAnySize})),
        groups(args.groups("offsets", rows)),
        projected(args.floats("projected", members.dtype, {groups.count, factors, width})),
        negatives(args.tensor<Index>("negatives", {groups.count, kAnySize})),
        slopes(args.tensor<float>("slopes", {samples, factors})) {}

  template <class T>
  Discriminator<T> as() const {
    return {members.as<T>(), projected.as<T>(), negatives, slopes, groups, factors, width, draws};
  }
};

void discriminator_forward(Arguments& args) {
  const DiscriminatorInputs in(args);
  const Index count = in.groups.count;
  const NegativeSampler sampler{args.optional<Index>("users", {in.rows}),
                                args.tensor<Index>("seed", {})};
  float* terms = args.tensor<float>("terms", {2, count * kSlices});
  const Call& call = args.start(in.members.dtype);
  launch(call, count, in.draws, count * in.draws * 32,
         DrawNegatives{sampler, in.groups, in.draws, in.negatives});
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, count + 1, kSlices, in.samples * in.factors * in.width,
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
  const auto dprojected = args.floats("dprojected", dtype, {count, in.factors, in.width});
  const Call& call = args.start(dtype);
  with_dtype(dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, count + 1, FactorBlock::blocks(in.factors), in.samples * in.factors * in.width,
           DiscriminatorBackward<T>{in.as<T>(), grad, filled, starts, order, dmembers.as<T>(),
                                    dprojected.as<T>()});
  });
}

}  // namespace daga
