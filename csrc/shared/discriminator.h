// discriminator_loss for both devices. A sample is a member's row, numbered as that row, or a
// group's j-th negative, numbered rows + group * draws + j.
#pragma once

#include <cfloat>
#include <cmath>

#include "backend.h"
#include "shared/dot.h"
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
  const float* projected;  // [factors, groups, width]: W_b times each group
  Index* negatives;        // [groups, draws]
  float* slopes;           // [samples, factors]: the loss's derivative by each score
  Groups groups;
  Index factors, width, draws;

  DAGA_INLINE Index member_at(Index row, Index f) const { return (row * factors + f) * width; }
  DAGA_INLINE Index group_at(Index g, Index f) const { return (f * groups.count + g) * width; }
};

template <class T>
struct DiscriminatorForward : Discriminator<T> {
  NegativeSampler sampler;
  float* terms;  // [2, samples], zeroed: each sample's loss, and a 1 for each group with members

  // -weight * log(mean of sigmoid(sign * score)). The sigmoids are divided by exp(shift) so that
  // the largest never underflows.
  DAGA_INLINE void score(Index g, Index row, Index sample, float sign, float weight) const {
    const Discriminator<T>& p = *this;
    float* scores = p.slopes + sample * p.factors;
    float top = -FLT_MAX;
    for (Index f = 0; f < p.factors; ++f) {
      scores[f] =
          sign * dot(p.members + p.member_at(row, f), p.projected + p.group_at(g, f), p.width);
      top = scores[f] > top ? scores[f] : top;
    }
    const float shift = top < 0 ? top : 0;
    float total = 0;
    for (Index f = 0; f < p.factors; f += kLanes) {
      const Index n = p.factors - f;
      const Vec t = load(scores + f, n), zero{};
      const Vec below = zero - maximum(zero - t, zero), above = maximum(t, zero);
      const Vec inverse = splat(1) / (splat(1) + exp_of(below - above));
      const Vec sigmoid = first_lanes(exp_of(below - splat(shift)) * inverse, n);
      total += sum(sigmoid);
      store(scores + f, sigmoid * exp_of(zero - above) * inverse, n);
    }
    for (Index f = 0; f < p.factors; f += kLanes)
      store(scores + f, load(scores + f, p.factors - f) * (-sign * weight / total), p.factors - f);
    terms[sample] = -weight * (logf(total / p.factors) + shift);
  }

  DAGA_INLINE void operator()(Index g, Index slice) const {
    const Discriminator<T>& p = *this;
    const Index used = p.groups.padding().begin;
    if (g == p.groups.count) return;
    const Range own = p.groups[g];
    // A group has all its negatives or none, so the first draw tells every slice which.
    const Index first = p.draws ? sampler(own, used, g * p.draws) : -1;
    const float weight = 1.f / larger(own.size() + (first < 0 ? 0 : p.draws), 1);
    for (Index s = slice; s < own.size() + p.draws; s += kSlices) {
      if (s < own.size()) {
        score(g, own.begin + s, own.begin + s, 1, weight);
        continue;
      }
      const Index draw = g * p.draws + s - own.size();
      const Index row = first < 0 || s == own.size() ? first : sampler(own, used, draw);
      p.negatives[draw] = row;
      if (row >= 0) score(g, row, p.groups.rows + draw, -1, weight);
    }
    if (slice == 0 && own.size()) terms[p.groups.rows + p.groups.count * p.draws + own.begin] = 1;
  }
};

template <class T>
struct DiscriminatorBackward : Discriminator<T> {
  const float* scale;  // the loss's gradient over the number of groups
  const Index* drawn;  // the negatives, sorted
  const Index* order;  // the draw that each of those came from
  T* dmembers;
  float* dprojected;

  DAGA_INLINE void group_gradient(Index g, Range own, Index f) const {
    const Discriminator<T>& p = *this;
    for (Index d = 0; d < p.width; d += kLanes) {
      const Index n = p.width - d;
      Vec total{};
      for (Index r = own.begin; r < own.end; ++r)
        total += load(p.members + p.member_at(r, f) + d, n) * p.slopes[r * p.factors + f];
      for (Index draw = g * p.draws; draw < (g + 1) * p.draws; ++draw)
        if (p.negatives[draw] >= 0)
          total += load(p.members + p.member_at(p.negatives[draw], f) + d, n) *
                   p.slopes[(p.groups.rows + draw) * p.factors + f];
      store(dprojected + p.group_at(g, f) + d, total * *scale, n);
    }
  }

  // `picks` are the places in `drawn` that name this row.
  DAGA_INLINE void member_gradient(Index g, Index row, Range picks, Index f) const {
    const Discriminator<T>& p = *this;
    for (Index d = 0; d < p.width; d += kLanes) {
      const Index n = p.width - d;
      Vec total{};
      if (g < p.groups.count)
        total = load(p.projected + p.group_at(g, f) + d, n) * p.slopes[row * p.factors + f];
      for (Index i = picks.begin; i < picks.end; ++i)
        total += load(p.projected + p.group_at(order[i] / p.draws, f) + d, n) *
                 p.slopes[(p.groups.rows + order[i]) * p.factors + f];
      store(dmembers + p.member_at(row, f) + d, total * *scale, n);
    }
  }

  DAGA_INLINE void operator()(Index g, Index slice) const {
    const Discriminator<T>& p = *this;
    const Range own = g < p.groups.count ? p.groups[g] : p.groups.padding();
    if (g < p.groups.count)
      for (Index f = slice; f < p.factors; f += kSlices) group_gradient(g, own, f);
    const Index all = p.groups.count * p.draws;
    Range picks{0, lower_bound(drawn, all, own.begin)};
    for (Index row = own.begin; row < own.end; ++row) {
      picks.begin = picks.end;
      while (picks.end < all && drawn[picks.end] == row) ++picks.end;
      for (Index f = slice; f < p.factors; f += kSlices) member_gradient(g, row, picks, f);
    }
  }
};

void discriminator_forward(const Call& call, const void* members, const float* projected,
                           const Index* offsets, Index* negatives, float* slopes, Index count,
                           Index rows, Index factors, Index width, Index draws, const Index* users,
                           const Index* seed, float* terms) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Groups groups{offsets, count, rows, call.fault};
    const Discriminator<T> p{(const T*)members, projected, negatives, slopes, groups,
                             factors,           width,     draws};
    launch(call, count + 1, kSlices, (rows + count * draws) * factors * width,
           DiscriminatorForward<T>{p, {users, seed}, terms});
  });
}

void discriminator_backward(const Call& call, const void* members, const float* projected,
                            const Index* offsets, Index* negatives, float* slopes, Index count,
                            Index rows, Index factors, Index width, Index draws, const float* scale,
                            const Index* drawn, const Index* order, void* dmembers,
                            float* dprojected) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Groups groups{offsets, count, rows, call.fault};
    const Discriminator<T> p{(const T*)members, projected, negatives, slopes, groups,
                             factors,           width,     draws};
    launch(call, count + 1, kSlices, (rows + count * draws) * factors * width,
           DiscriminatorBackward<T>{p, scale, drawn, order, (T*)dmembers, dprojected});
  });
}

}  // namespace daga
