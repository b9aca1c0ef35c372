// discriminator_loss on a GPU, with the products by its weight.
#pragma once

#include "cuda/team.h"
#include "shared/discriminator.h"
#include "shared/dot.h"

namespace daga {

DAGA_INLINE float log_sigmoid(float t) { return (t < 0 ? t : 0) - log1pf(expf(-fabsf(t))); }

// A team projects one group, draws its negatives and scores its samples.
template <class T>
struct DiscriminatorForward {
  static constexpr int kThreads = 128;
  struct Shared {
    float sums[kThreads];
  };

  Discriminator<T> p;
  NegativeSampler sampler;
  const T* vectors;     // [groups, factors, width]
  const float* weight;  // [factors, width, width]
  T* projected;
  Index* negatives;
  float* terms;  // [groups]

  // Turns a sample's scores into the derivatives of -by * log(mean of sigmoid(sign * score)), and
  // returns that loss.
  DAGA_INLINE float differentiate(float* scores, float sign, float by) const {
    float top = -FLT_MAX, total = 0;
    for (Index f = 0; f < p.factors; ++f) top = fmaxf(top, log_sigmoid(sign * scores[f]));
    for (Index f = 0; f < p.factors; ++f) total += expf(log_sigmoid(sign * scores[f]) - top);
    for (Index f = 0; f < p.factors; ++f) {
      const float t = sign * scores[f];
      scores[f] = -sign * by * expf(log_sigmoid(t) - top) / total / (1 + expf(t));
    }
    return -by * (top + logf(total / p.factors));
  }

  DAGA_INLINE void operator()(Team<kThreads> team, Shared& shared) const {
    const Index g = team.index;
    const Range own = p.groups[g];
    team.each(p.size() + p.draws, [&](Index i) {
      if (i < p.size()) {
        const T* vector = vectors + g * p.size() + i / p.width * p.width;
        return narrow(dot(weight + i * p.width, vector, p.width), projected[g * p.size() + i]);
      }
      const Index draw = g * p.draws + i - p.size();
      negatives[draw] = sampler(own, p.groups.padding().begin, draw);
    });
    // The group's members come first, and its draws follow.
    auto sample_of = [&](Index s) {
      return s < own.size() ? own.begin + s : p.groups.rows + g * p.draws + s - own.size();
    };
    team.each((own.size() + p.draws) * p.factors, [&](Index i) {
      const Index sample = sample_of(i / p.factors), at = i % p.factors * p.width;
      const Index row = sample < p.groups.rows ? sample : negatives[sample - p.groups.rows];
      p.slopes_of(sample)[i % p.factors] =
          row < 0 ? 0 : dot(p.member(row) + at, p.group(g) + at, p.width);
    });
    const Index samples = own.size() + p.draws_of(g).size();
    const float loss = team.sum(shared.sums, samples, [&](Index s) {
      return differentiate(p.slopes_of(sample_of(s)), s < own.size() ? 1 : -1, 1.f / samples);
    });
    team.each(1, [&](Index) { terms[g] = loss; });
  }
};

// One team takes the mean over the groups that have members.
struct DiscriminatorMean {
  static constexpr int kThreads = 256;
  struct Shared {
    float sums[kThreads];
  };

  Groups groups;
  Index factors;
  const float* terms;
  float *slopes, *loss, *filled;

  DAGA_INLINE void operator()(Team<kThreads> team, Shared& shared) const {
    const Range padding = groups.padding();
    team.each(padding.size() * factors, [&](Index i) { slopes[padding.begin * factors + i] = 0; });
    const float total = team.sum(shared.sums, groups.count, [&](Index g) { return terms[g]; });
    const float count = fmaxf(
        team.sum(shared.sums, groups.count, [&](Index g) { return groups[g].size() > 0; }), 1);
    team.each(1, [&](Index) { *loss = total / count, *filled = count; });
  }
};

constexpr int kMostSearchedDraws = 4096;  // beyond this, the caller sorts the draws by row

// The first `parts` teams each take a run of groups, and the others one member's row. Each sums in
// a fixed order, so nothing needs atomics.
template <class T>
struct DiscriminatorBackward {
  static constexpr int kThreads = 128;
  struct Shared {
    uint16_t found[kThreads], draws[kMostSearchedDraws];
    int picks;
  };

  Discriminator<T> p;
  const T* vectors;
  const float* weight;
  const float *grad, *filled;
  const Index *starts, *order;  // order[starts[row] to starts[row + 1]] took a row; or both null
  float* dprojected;            // scratch
  T *dmembers, *dgroups;
  float* dweight;  // [parts, factors, width, width]
  Index parts;

  // A phase that calls `f(line, column, columns left)` for each vector of `lines` lines of width.
  template <class F>
  DAGA_INLINE void each_vector(Team<kThreads> team, Index lines, F f) const {
    const Index per_line = ceil_div(p.width, kLanes);
    team.each(lines * per_line, [&](Index i) {
      const Index d = i % per_line * kLanes;
      f(i / per_line, d, p.width - d);
    });
  }

  DAGA_INLINE void run_of_groups(Team<kThreads> team, float scale) const {
    const Range run = share_of(p.groups.count, team.index, parts);
    const Index width = p.width, first = run.begin * p.factors, lines = run.size() * p.factors;
    each_vector(team, lines, [&](Index line, Index d, Index n) {
      const Index g = run.begin + line / p.factors, f = line % p.factors, at = f * width + d;
      const Range own = p.groups[g], draws = p.draws_of(g);
      Vec total{};
      for (Index r = own.begin; r < own.end; ++r)
        total += load(p.member(r) + at, n) * p.slopes_of(r)[f];
      for (Index draw = draws.begin; draw < draws.end; ++draw)
        total += load(p.member(p.negatives[draw]) + at, n) * p.slopes_of(p.groups.rows + draw)[f];
      store(dprojected + (first + line) * width + d, total * scale, n);
    });
    each_vector(team, lines, [&](Index line, Index d, Index n) {
      const float* matrix = weight + line % p.factors * width * width;
      const Index at = (first + line) * width;
      Vec total{};
      for (Index i = 0; i < width; ++i)
        total += load(matrix + i * width + d, n) * dprojected[at + i];
      store(dgroups + at + d, total, n);
    });
    each_vector(team, p.size(), [&](Index line, Index d, Index n) {
      const Index at = line / width * width + d;
      Vec total{};
      for (Index g = run.begin; g < run.end; ++g)
        total += load(vectors + g * p.size() + at, n) * dprojected[g * p.size() + line];
      store(dweight + (team.index * p.size() + line) * width + d, total, n);
    });
  }

  // Lists the draws that took `row` in shared memory, in order, and returns their places there.
  DAGA_INLINE Range search(Team<kThreads> team, Shared& shared, Index row) const {
    const Index draws = p.groups.count * p.draws;
    team.each_thread([&](int thread) {
      const Range own = share_of(draws, thread, kThreads);
      int found = 0;
      for (Index draw = own.begin; draw < own.end; ++draw) found += p.negatives[draw] == row;
      shared.found[thread] = found;
    });
    team.each_thread([&](int thread) {
      const bool last = thread == kThreads - 1;
      if (!shared.found[thread] && !last) return;
      int place = 0;
      for (int earlier = 0; earlier < thread; ++earlier) place += shared.found[earlier];
      const Range own = share_of(draws, thread, kThreads);
      for (Index draw = own.begin; draw < own.end; ++draw)
        if (p.negatives[draw] == row) shared.draws[place++] = draw;
      if (last) shared.picks = place;
    });
    return {0, shared.picks};
  }

  DAGA_INLINE void member_row(Team<kThreads> team, Shared& shared, Index row, float scale) const {
    const Index g = p.groups.holding(row);
    const Range picks = starts ? Range{starts[row], starts[row + 1]} : search(team, shared, row);
    each_vector(team, p.factors, [&](Index f, Index d, Index n) {
      const Index at = f * p.width + d;
      Vec total = g < p.groups.count ? load(p.group(g) + at, n) * p.slopes_of(row)[f] : Vec{};
      for (Index i = picks.begin; i < picks.end; ++i) {
        const Index draw = starts ? order[i] : shared.draws[i];
        total += load(p.group(draw / p.draws) + at, n) * p.slopes_of(p.groups.rows + draw)[f];
      }
      store(dmembers + row * p.size() + at, total * scale, n);
    });
  }

  DAGA_INLINE void operator()(Team<kThreads> team, Shared& shared) const {
    const float scale = *grad / *filled;
    if (team.index < parts) return run_of_groups(team, scale);
    member_row(team, shared, team.index - parts, scale);
  }
};

void discriminator_forward(Arguments& args) {
  const DiscriminatorInputs in(args);
  const NegativeSampler sampler = in.sampler(args);
  const auto vectors = in.by_group(args, "groups");
  const float* weight = args.tensor<float>("weight", {in.factors, in.width, in.width});
  float* terms = args.tensor<float>("terms", {in.groups.count});
  float *loss = args.tensor<float>("loss", {}), *filled = args.tensor<float>("filled", {});
  const Call& call = args.start(in.members.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch_teams(call, in.groups.count,
                 DiscriminatorForward<T>{in.as<T>(), sampler, vectors.as<T>(), weight,
                                         in.projected.as<T>(), in.negatives, terms});
  });
  launch_teams(call, 1, DiscriminatorMean{in.groups, in.factors, terms, in.slopes, loss, filled});
}

void discriminator_backward(Arguments& args) {
  const DiscriminatorInputs in(args);
  const Index count = in.groups.count, draws = count * in.draws;
  const auto vectors = in.by_group(args, "groups"), dgroups = in.by_group(args, "dgroups");
  const float* weight = args.tensor<float>("weight", {in.factors, in.width, in.width});
  const float *grad = args.tensor<float>("grad", {}), *filled = args.tensor<float>("filled", {});
  const Index* starts = args.optional<Index>("starts", {in.rows + 1});
  const Index* order = args.optional<Index>("order", {draws});
  args.require(starts ? order != nullptr : draws <= kMostSearchedDraws, "the draws need sorting");
  float* dprojected = args.tensor<float>("dprojected", {count, in.factors, in.width});
  const auto dmembers = args.floats("dmembers", in.members.dtype, {in.rows, in.factors, in.width});
  const auto dweight = args.tensor<float>("dweight", {kAnySize, in.factors, in.width, in.width});
  const Index parts = dweight.sizes[0];
  args.require(parts > 0, "dweight needs a part");
  const Call& call = args.start(in.members.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch_teams(
        call, parts + in.rows,
        DiscriminatorBackward<T>{in.as<T>(), vectors.as<T>(), weight, grad, filled, starts, order,
                                 dprojected, dmembers.as<T>(), dgroups.as<T>(), dweight, parts});
  });
}

}  // namespace daga
