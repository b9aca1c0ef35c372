// group_pool on a GPU. Under attention a team takes a group. For the mean and the maximum a thread
// takes one vector of a group's columns, so that a wide row is shared out too.
#pragma once

#include <cfloat>

#include "cuda/team.h"
#include "shared/dot.h"
#include "shared/pool.h"

namespace daga {

constexpr int kPaddingTasks = 32;  // these follow the groups' tasks, and share the padding rows

DAGA_INLINE Range padding_share(const Groups& groups, Index task) {
  const Range all = groups.padding(), own = share_of(all.size(), task, kPaddingTasks);
  return {all.begin + own.begin, all.begin + own.end};
}

template <class T>
struct ReduceForward : Pool<T> {
  T* pooled;

  DAGA_INLINE void operator()(Index g, Index vector) const {
    const Index d = vector * kLanes, n = this->size() - d;
    if (g == this->groups.count) return void(this->groups.padding());  // checks the last offset
    store(pooled + g * this->size() + d, this->reduce(this->groups[g], d, n), n);
  }
};

template <class T>
struct ReduceBackward : Pool<T> {
  const T* grad;
  T* dx;

  DAGA_INLINE void operator()(Index g, Index vector) const {
    const Index size = this->size(), d = vector * kLanes, n = size - d;
    if (g < this->groups.count) return this->spread(this->groups[g], grad + g * size, dx, d, n);
    const Range padding = padding_share(this->groups, g - this->groups.count);
    for (Index r = padding.begin; r < padding.end; ++r) store(dx + r * size + d, Vec{}, n);
  }
};

template <class T>
struct PoolTeam {
  static constexpr int kThreads = 64;
  using Shared = NothingShared;
  Pool<T> p;

  // A phase that fills numbers[row, factor] with each factor's product with `other`.
  template <class U>
  DAGA_INLINE void dots(Team<kThreads> team, Range rows, const U* other, float* numbers) const {
    team.each(rows.size() * p.factors, [&](Index i) {
      const Index at = rows.begin * p.factors + i;
      numbers[at] = dot(p.x + at * p.width, other + i % p.factors * p.width, p.width);
    });
  }

  // A phase that calls `f(factor, column in a row, columns left in the factor)` for each vector.
  template <class F>
  DAGA_INLINE void each_vector(Team<kThreads> team, F f) const {
    const Index vectors = ceil_div(p.width, kLanes);
    team.each(p.factors * vectors, [&](Index i) {
      const Index factor = i / vectors, d = i % vectors * kLanes;
      f(factor, factor * p.width + d, p.width - d);
    });
  }
};

template <class T>
struct AttentionPoolForward : PoolTeam<T> {
  T* pooled;

  DAGA_INLINE void operator()(Team<PoolTeam<T>::kThreads> team, NothingShared&) const {
    const Pool<T>& p = this->p;
    if (team.index >= p.groups.count) {
      const Range padding = padding_share(p.groups, team.index - p.groups.count);
      team.each(padding.size() * p.factors, [&](Index i) { p.weights_of(padding.begin)[i] = 0; });
      return;
    }
    const Range rows = p.groups[team.index];
    this->dots(team, rows, p.query, p.weights);
    team.each(p.factors, [&](Index f) {
      float top = -FLT_MAX, total = 0;
      for (Index r = rows.begin; r < rows.end; ++r) top = fmaxf(top, p.weights_of(r)[f]);
      for (Index r = rows.begin; r < rows.end; ++r) total += expf(p.weights_of(r)[f] - top);
      for (Index r = rows.begin; r < rows.end; ++r)
        p.weights_of(r)[f] = expf(p.weights_of(r)[f] - top) / total;
    });
    this->each_vector(team, [&](Index f, Index d, Index n) {
      Vec total{};
      for (Index r = rows.begin; r < rows.end; ++r)
        total += load(p.row(r) + d, n) * p.weights_of(r)[f];
      store(pooled + team.index * p.size() + d, total, n);
    });
  }
};

// A team takes one of `parts` runs of groups, and has its own sum of the query's gradient.
template <class T>
struct AttentionPoolBackward : PoolTeam<T> {
  using OwnTeam = Team<PoolTeam<T>::kThreads>;
  const T* grad;
  T* dx;
  float *dscores, *dquery;
  Index parts;

  DAGA_INLINE void group(OwnTeam team, Range rows, const T* dpooled, float* sums) const {
    const Pool<T>& p = this->p;
    this->dots(team, rows, dpooled, dscores);
    team.each(p.factors, [&](Index f) {
      const Range at{rows.begin * p.factors + f, rows.end * p.factors};
      float mean = 0;
      for (Index i = at.begin; i < at.end; i += p.factors) mean += p.weights[i] * dscores[i];
      for (Index i = at.begin; i < at.end; i += p.factors)
        dscores[i] = p.weights[i] * (dscores[i] - mean);
    });
    this->each_vector(team, [&](Index f, Index d, Index n) {
      const Vec g = load(dpooled + d, n), query = load(p.query + d, n);
      Vec total = load(sums + d, n);
      for (Index r = rows.begin; r < rows.end; ++r) {
        const float dscore = dscores[r * p.factors + f];
        total += load(p.row(r) + d, n) * dscore;
        store(dx + r * p.size() + d, g * p.weights_of(r)[f] + query * dscore, n);
      }
      store(sums + d, total, n);
    });
  }

  DAGA_INLINE void operator()(OwnTeam team, NothingShared&) const {
    const Pool<T>& p = this->p;
    if (team.index >= parts) {
      const Range padding = padding_share(p.groups, team.index - parts);
      T* first = dx + padding.begin * p.size();
      team.each(padding.size() * p.size(), [&](Index i) { narrow(0.f, first[i]); });
      return;
    }
    float* sums = dquery + team.index * p.size();
    team.each(p.size(), [&](Index i) { sums[i] = 0; });
    const Range own = share_of(p.groups.count, team.index, parts);
    for (Index g = own.begin; g < own.end; ++g) group(team, p.groups[g], grad + g * p.size(), sums);
  }
};

void pool_forward(Arguments& args) {
  const PoolInputs in(args);
  const auto pooled = in.by_group(args, "pooled");
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Pool<T> pool = in.as<T>();
    if (in.mode == kAttentionPool)
      return launch_teams(call, in.groups.count + kPaddingTasks,
                          AttentionPoolForward<T>{{pool}, pooled.as<T>()});
    launch(call, in.groups.count + 1, ceil_div(pool.size(), kLanes), 0,
           ReduceForward<T>{pool, pooled.as<T>()});
  });
}

void pool_backward(Arguments& args) {
  const PoolInputs in(args);
  const PoolGradients out(args, in);
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Pool<T> pool = in.as<T>();
    T *grad = out.grad.as<T>(), *dx = out.dx.as<T>();
    if (in.mode == kAttentionPool)
      return launch_teams(
          call, out.parts + kPaddingTasks,
          AttentionPoolBackward<T>{{pool}, grad, dx, out.dscores, out.dquery, out.parts});
    launch(call, in.groups.count + kPaddingTasks, ceil_div(pool.size(), kLanes), 0,
           ReduceBackward<T>{pool, grad, dx});
  });
}

}  // namespace daga
