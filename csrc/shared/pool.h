// What both devices' kernels for group_pool share.
#pragma once

#include "backend.h"
#include "shared/arguments.h"
#include "shared/ragged.h"

namespace daga {

enum PoolMode { kAttentionPool, kMeanPool, kMaxPool };

template <class T>
struct Pool {
  const T* x;          // [rows, factors, width]
  const float* query;  // [factors, width]
  float* weights;      // [rows, factors], attention only
  Groups groups;
  Index factors, width;
  int mode;

  DAGA_INLINE Index size() const { return factors * width; }
  DAGA_INLINE const T* row(Index r) const { return x + r * size(); }
  DAGA_INLINE float* weights_of(Index r) const { return weights + r * factors; }

  DAGA_INLINE Vec largest(Range rows, Index d, Index n) const {
    Vec top = load(row(rows.begin) + d, n);
    for (Index r = rows.begin + 1; r < rows.end; ++r) top = maximum(top, load(row(r) + d, n));
    return top;
  }

  // The mean or the maximum of one vector of columns.
  DAGA_INLINE Vec reduce(Range rows, Index d, Index n) const {
    if (rows.size() == 0) return Vec{};
    if (mode == kMaxPool) return largest(rows, d, n);
    Vec total{};
    for (Index r = rows.begin; r < rows.end; ++r) total += load(row(r) + d, n);
    return total * (1.f / rows.size());
  }

  // The mean's gradient goes to every member in equal parts, the maximum's to those that tie.
  DAGA_INLINE void spread(Range rows, const T* grad, T* dx, Index d, Index n) const {
    if (rows.size() == 0) return;
    const Vec top = mode == kMaxPool ? largest(rows, d, n) : Vec{};
    auto takes = [&](Index r) {
      return mode == kMaxPool ? equal(load(row(r) + d, n), top) : splat(1);
    };
    Vec takers{};
    for (Index r = rows.begin; r < rows.end; ++r) takers += takes(r);
    const Vec each = load(grad + d, n) / takers;
    for (Index r = rows.begin; r < rows.end; ++r) store(dx + r * size() + d, takes(r) * each, n);
  }
};

// What both passes read.
struct PoolInputs {
  const Tensor<void> x;
  const Index rows = x.sizes[0], factors = x.sizes[1], width = x.sizes[2];
  const Groups groups;
  const int mode;
  const float* query;
  float* weights;

  explicit PoolInputs(Arguments& args)
      : x(args.floats("x", {kAnySize, kAnySize, kAnySize})),
        groups(args.groups("offsets", rows)),
        mode(args.choice("mode", {"attention", "mean", "max"})),
        query(args.optional<float>("query", {factors, width})),
        weights(args.tensor<float>("weights", {weighted_rows(), factors})) {
    args.require(query || mode != kAttentionPool, "attention needs a query");
  }

  Index weighted_rows() const { return mode == kAttentionPool ? rows : 0; }

  Tensor<void> by_group(Arguments& args, const char* name) const {
    return args.floats(name, x.dtype, {groups.count, factors, width});
  }

  template <class T>
  Pool<T> as() const {
    return {x.as<T>(), query, weights, groups, factors, width, mode};
  }
};

// What the backward pass reads besides.
struct PoolGradients {
  const Tensor<void> grad, dx;
  float* dscores;              // scratch
  const Tensor<float> dquery;  // a sum for each of `parts` runs of groups
  const Index parts = dquery.sizes[0];

  PoolGradients(Arguments& args, const PoolInputs& in)
      : grad(in.by_group(args, "grad")),
        dx(args.floats("dx", in.x.dtype, {in.rows, in.factors, in.width})),
        dscores(args.tensor<float>("dscores", {in.weighted_rows(), in.factors})),
        dquery(args.tensor<float>("dquery", {kAnySize, in.factors, in.width})) {
    args.require(parts > 0, "dquery needs a part");
  }
};

}  // namespace daga
