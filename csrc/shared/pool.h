// group_pool for both devices.
#pragma once

#include <cfloat>

#include "shared/arguments.h"
#include "shared/factors.h"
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

  // The group after the last stands for the padding rows.
  DAGA_INLINE Range rows_of(Index g) const {
    return g < groups.count ? groups[g] : groups.padding();
  }

  // Calls `f(column, columns left)` for the block's vectors, whichever factor they belong to.
  template <class F>
  DAGA_INLINE void columns(const FactorBlock& block, F f) const {
    for (Index end = (block.first + block.count) * width, d = block.first * width; d < end;
         d += kLanes)
      f(d, end - d);
  }

  DAGA_INLINE Vec largest(Range rows, Index d, Index n) const {
    Vec top = load(row(rows.begin) + d, n);
    for (Index r = rows.begin + 1; r < rows.end; ++r) top = maximum(top, load(row(r) + d, n));
    return top;
  }
};

// A task is one block of factors of one group.
template <class T>
struct PoolForward {
  Pool<T> pool;
  T* out;  // [groups, factors, width]

  static DAGA_INLINE void attention(const Pool<T>& p, Range rows, const FactorBlock& block, T* to) {
    Vec top = splat(-FLT_MAX), total{};
    for (Index r = rows.begin; r < rows.end; ++r) {
      const Vec score = block.dots(p.row(r), p.query);
      block.set_numbers(p.weights_of(r), score);
      top = maximum(top, score);
    }
    for (Index r = rows.begin; r < rows.end; ++r) {
      const Vec weight = exp_of(block.numbers(p.weights_of(r)) - top);
      block.set_numbers(p.weights_of(r), weight);
      total += weight;
    }
    for (Index r = rows.begin; r < rows.end; ++r)
      block.set_numbers(p.weights_of(r), block.numbers(p.weights_of(r)) / total);
    for (Index d = 0; d < p.width; d += kLanes) {
      FactorBlock::Sums pooled = {};
      for (Index r = rows.begin; r < rows.end; ++r) block.add(pooled, p.row(r), p.weights_of(r), d);
      block.write(pooled, 1, to, d);
    }
  }

  DAGA_INLINE void operator()(Index g, Index b) const {
    const Pool<T> p = pool;  // a copy, which no store can be taken to change
    const auto block = FactorBlock::at(b, p.factors, p.width);
    const Range rows = p.rows_of(g);
    T* to = out + g * p.size();
    if (g == p.groups.count) {
      for (Index r = rows.begin; r < rows.end && p.mode == kAttentionPool; ++r)
        block.set_numbers(p.weights_of(r), Vec{});
    } else if (p.mode == kAttentionPool) {
      attention(p, rows, block, to);
    } else {
      p.columns(block, [&](Index d, Index n) {
        Vec pooled{};
        if (p.mode == kMeanPool) {
          for (Index r = rows.begin; r < rows.end; ++r) pooled += load(p.row(r) + d, n);
          pooled = pooled * (1.f / larger(rows.size(), 1));
        } else if (rows.size()) {
          pooled = p.largest(rows, d, n);
        }
        store(to + d, pooled, n);
      });
    }
  }
};

// A task is one block of factors of a part of the groups.
template <class T>
struct PoolBackward {
  Pool<T> pool;
  const T* grad;
  T* dx;
  float* dscores;  // [rows, factors], scratch
  float* dquery;   // [parts, factors, width]; the caller sums over parts
  Index parts;

  DAGA_INLINE void attention(Range rows, const FactorBlock& block, const T* g) const {
    const Pool<T>& p = pool;
    Vec mean{};
    for (Index r = rows.begin; r < rows.end; ++r) {
      const Vec dweight = block.dots(p.row(r), g);
      block.set_numbers(dscores + r * p.factors, dweight);
      mean += block.numbers(p.weights_of(r)) * dweight;
    }
    for (Index r = rows.begin; r < rows.end; ++r) {
      float* dscore = dscores + r * p.factors;
      block.set_numbers(dscore, block.numbers(p.weights_of(r)) * (block.numbers(dscore) - mean));
    }
    for (Index r = rows.begin; r < rows.end; ++r)
      for (Index d = 0; d < p.width; d += kLanes) {
        FactorBlock::Sums total = {};
        block.add(total, g, p.weights_of(r), d);
        block.add(total, p.query, dscores + r * p.factors, d);
        block.write(total, 1, dx + r * p.size(), d);
      }
  }

  // The mean's gradient goes to every member in equal parts, the maximum's to those that tie.
  DAGA_INLINE void spread(Range rows, const FactorBlock& block, const T* g) const {
    const Pool<T>& p = pool;
    p.columns(block, [&](Index d, Index n) {
      const Vec top = p.mode == kMaxPool ? p.largest(rows, d, n) : Vec{};
      auto takes = [&](Index r) {
        return p.mode == kMaxPool ? equal(load(p.row(r) + d, n), top) : splat(1);
      };
      Vec takers{};
      for (Index r = rows.begin; r < rows.end; ++r) takers += takes(r);
      const Vec each = load(g + d, n) / takers;
      for (Index r = rows.begin; r < rows.end; ++r)
        store(dx + r * p.size() + d, takes(r) * each, n);
    });
  }

  DAGA_INLINE void operator()(Index part, Index b) const {
    const PoolBackward self = *this;  // a copy, which no store can be taken to change
    const Pool<T>& p = self.pool;
    const auto block = FactorBlock::at(b, p.factors, p.width);
    const Range own = share_of(p.groups.count + 1, part, parts);
    Range used{p.groups.rows, 0};
    for (Index g = own.begin; g < own.end; ++g) {
      const Range rows = p.rows_of(g);
      if (g == p.groups.count) {
        for (Index r = rows.begin; r < rows.end; ++r)
          p.columns(block, [&](Index d, Index n) { store(dx + r * p.size() + d, Vec{}, n); });
      } else if (rows.size() && p.mode == kAttentionPool) {
        self.attention(rows, block, grad + g * p.size());
        used = {smaller(used.begin, rows.begin), rows.end};
      } else if (rows.size()) {
        self.spread(rows, block, grad + g * p.size());
      }
    }
    for (Index d = 0; d < p.width; d += kLanes) {
      FactorBlock::Sums total = {};
      for (Index r = used.begin; r < used.end; ++r)
        block.add(total, p.row(r), self.dscores + r * p.factors, d);
      block.write(total, 1, dquery + part * p.size(), d);
    }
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

  template <class T>
  Pool<T> as() const {
    return {x.as<T>(), query, weights, groups, factors, width, mode};
  }
};

void pool_forward(Arguments& args) {
  const PoolInputs in(args);
  const auto pooled = args.floats("pooled", in.x.dtype, {in.groups.count, in.factors, in.width});
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, in.groups.count + 1, FactorBlock::blocks(in.factors),
           in.rows * in.factors * in.width, PoolForward<T>{in.as<T>(), pooled.as<T>()});
  });
}

void pool_backward(Arguments& args) {
  const PoolInputs in(args);
  const auto grad = args.floats("grad", in.x.dtype, {in.groups.count, in.factors, in.width});
  const auto dx = args.floats("dx", in.x.dtype, {in.rows, in.factors, in.width});
  float* dscores = args.tensor<float>("dscores", {in.weighted_rows(), in.factors});
  const auto dquery = args.tensor<float>("dquery", {kAnySize, in.factors, in.width});
  const Index parts = dquery.sizes[0];
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, parts, FactorBlock::blocks(in.factors), in.rows * in.factors * in.width,
           PoolBackward<T>{in.as<T>(), grad.as<T>(), dx.as<T>(), dscores, dquery, parts});
  });
}

}  // namespace daga
