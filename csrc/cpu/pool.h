// group_pool on the CPU.
#pragma once

#include <cfloat>

#include "cpu/factors.h"
#include "shared/pool.h"

namespace daga {

// The group after the last stands for the padding rows.
DAGA_INLINE Range rows_or_padding(const Groups& groups, Index g) {
  return g < groups.count ? groups[g] : groups.padding();
}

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
    const Range rows = rows_or_padding(p.groups, g);
    T* to = out + g * p.size();
    if (g == p.groups.count) {
      for (Index r = rows.begin; r < rows.end && p.mode == kAttentionPool; ++r)
        block.set_numbers(p.weights_of(r), Vec{});
    } else if (p.mode == kAttentionPool) {
      attention(p, rows, block, to);
    } else {
      block.columns([&](Index d, Index n) { store(to + d, p.reduce(rows, d, n), n); });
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

  DAGA_INLINE void operator()(Index part, Index b) const {
    const PoolBackward self = *this;  // a copy, which no store can be taken to change
    const Pool<T>& p = self.pool;
    const auto block = FactorBlock::at(b, p.factors, p.width);
    const Range own = share_of(p.groups.count + 1, part, parts);
    Range used{p.groups.rows, 0};
    for (Index g = own.begin; g < own.end; ++g) {
      const Range rows = rows_or_padding(p.groups, g);
      if (g == p.groups.count) {
        for (Index r = rows.begin; r < rows.end; ++r)
          block.columns([&](Index d, Index n) { store(dx + r * p.size() + d, Vec{}, n); });
      } else if (rows.size() && p.mode == kAttentionPool) {
        self.attention(rows, block, grad + g * p.size());
        used = {smaller(used.begin, rows.begin), rows.end};
      } else if (rows.size()) {
        block.columns([&](Index d, Index n) { p.spread(rows, grad + g * p.size(), dx, d, n); });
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

void pool_forward(Arguments& args) {
  const PoolInputs in(args);
  const auto pooled = in.by_group(args, "pooled");
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, in.groups.count + 1, FactorBlock::blocks(in.factors),
           in.rows * in.factors * in.width, PoolForward<T>{in.as<T>(), pooled.as<T>()});
  });
}

void pool_backward(Arguments& args) {
  const PoolInputs in(args);
  const PoolGradients out(args, in);
  const Call& call = args.start(in.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    launch(call, out.parts, FactorBlock::blocks(in.factors), in.rows * in.factors * in.width,
           PoolBackward<T>{in.as<T>(), out.grad.as<T>(), out.dx.as<T>(), out.dscores, out.dquery,
                           out.parts});
  });
}

}  // namespace daga
