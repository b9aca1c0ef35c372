// What both devices' kernels for discriminator_loss share.
// A sample is a member's row, numbered as that row, or a
// group's j-th negative, numbered rows + group * draws + j.
#pragma once

#include <cfloat>
#include <cmath>

#include "backend.h"
#include "shared/arguments.h"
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
        projected(by_group(args, "projected")),
        negatives(args.tensor<Index>("negatives", {groups.count, kAnySize})),
        slopes(args.tensor<float>("slopes", {samples, factors})) {}

  Tensor<void> by_group(Arguments& args, const char* name) const {
    return args.floats(name, members.dtype, {groups.count, factors, width});
  }

  NegativeSampler sampler(Arguments& args) const {
    return {args.optional<Index>("users", {rows}), args.tensor<Index>("seed", {})};
  }

  template <class T>
  Discriminator<T> as() const {
    return {members.as<T>(), projected.as<T>(), negatives, slopes, groups, factors, width, draws};
  }
};

}  // namespace daga
