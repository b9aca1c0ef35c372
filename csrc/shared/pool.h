// group_pool for both devices. A task is one factor of one group.
#pragma once

#include <cfloat>

#include "backend.h"
#include "shared/dot.h"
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

  DAGA_INLINE Index at(Index row, Index f) const { return (row * factors + f) * width; }

  DAGA_INLINE Vec largest(Range rows, Index f, Index d) const {
    Vec top = load(x + at(rows.begin, f) + d, width - d);
    for (Index r = rows.begin + 1; r < rows.end; ++r)
      top = maximum(top, load(x + at(r, f) + d, width - d));
    return top;
  }

  DAGA_INLINE void softmax(Range rows, Index f) const {
    float top = -FLT_MAX, total = 0;
    for (Index r = rows.begin; r < rows.end; ++r) {
      const float score = weights[r * factors + f] = dot(x + at(r, f), query + f * width, width);
      top = score > top ? score : top;
    }
    for (Index r = rows.begin; r < rows.end; ++r)
      total += weights[r * factors + f] = exp_of(weights[r * factors + f] - top);
    for (Index r = rows.begin; r < rows.end; ++r) weights[r * factors + f] /= total;
  }
};

template <class T>
struct PoolForward : Pool<T> {
  T* out;  // [groups, factors, width]

  // The group after the last stands for the padding rows.
  DAGA_INLINE void operator()(Index g, Index f) const {
    const Pool<T>& p = *this;
    if (g == p.groups.count) {
      const Range rows = p.groups.padding();
      if (p.weights)
        for (Index r = rows.begin; r < rows.end; ++r) p.weights[r * p.factors + f] = 0;
      return;
    }
    const Range rows = p.groups[g];
    if (p.mode == kAttentionPool) p.softmax(rows, f);
    for (Index d = 0; d < p.width; d += kLanes) {
      Vec pooled{};
      if (p.mode == kAttentionPool) {
        for (Index r = rows.begin; r < rows.end; ++r)
          pooled += load(p.x + p.at(r, f) + d, p.width - d) * p.weights[r * p.factors + f];
      } else if (p.mode == kMeanPool) {
        for (Index r = rows.begin; r < rows.end; ++r)
          pooled += load(p.x + p.at(r, f) + d, p.width - d);
        pooled = pooled * (1.f / larger(rows.size(), 1));
      } else if (rows.size()) {
        pooled = p.largest(rows, f, d);
      }
      store(out + p.at(g, f) + d, pooled, p.width - d);
    }
  }
};

template <class T>
struct PoolBackward : Pool<T> {
  const T* grad;
  T* dx;
  float* dquery;  // [shares, factors, width], zeroed; the caller sums over shares
  Index per_share;

  DAGA_INLINE void attention(Range rows, Index f, const T* g, float* dq) const {
    const Pool<T>& p = *this;
    float mean = 0;
    for (Index r = rows.begin; r < rows.end; ++r)
      mean += p.weights[r * p.factors + f] * dot(p.x + p.at(r, f), g, p.width);
    for (Index r = rows.begin; r < rows.end; ++r) {
      const T* row = p.x + p.at(r, f);
      const float weight = p.weights[r * p.factors + f];
      const float dscore = weight * (dot(row, g, p.width) - mean);
      for (Index d = 0; d < p.width; d += kLanes) {
        const Index n = p.width - d;
        store(dx + p.at(r, f) + d,
              load(g + d, n) * weight + load(p.query + f * p.width + d, n) * dscore, n);
        store(dq + d, load(dq + d, n) + load(row + d, n) * dscore, n);
      }
    }
  }

  // The mean's gradient goes to every member in equal parts, the maximum's to those that tie.
  DAGA_INLINE void spread(Range rows, Index f, const T* g) const {
    const Pool<T>& p = *this;
    for (Index d = 0; d < p.width && rows.size(); d += kLanes) {
      const Index n = p.width - d;
      const Vec top = p.mode == kMaxPool ? p.largest(rows, f, d) : Vec{};
      auto takes = [&](Index r) {
        return p.mode == kMaxPool ? equal(load(p.x + p.at(r, f) + d, n), top) : splat(1);
      };
      Vec takers{};
      for (Index r = rows.begin; r < rows.end; ++r) takers += takes(r);
      const Vec part = load(g + d, n) / takers;
      for (Index r = rows.begin; r < rows.end; ++r) store(dx + p.at(r, f) + d, takes(r) * part, n);
    }
  }

  DAGA_INLINE void operator()(Index share, Index slice) const {
    const Pool<T>& p = *this;
    const Index end = smaller((share + 1) * per_share, p.groups.count + 1);
    for (Index g = share * per_share; g < end; ++g) {
      const Range rows = g < p.groups.count ? p.groups[g] : p.groups.padding();
      for (Index f = slice; f < p.factors; f += kSlices) {
        if (g == p.groups.count) {
          for (Index r = rows.begin; r < rows.end; ++r)
            for (Index d = 0; d < p.width; d += kLanes)
              store(dx + p.at(r, f) + d, Vec{}, p.width - d);
        } else if (p.mode == kAttentionPool) {
          attention(rows, f, grad + p.at(g, f), dquery + p.at(share, f));
        } else {
          spread(rows, f, grad + p.at(g, f));
        }
      }
    }
  }
};

void pool_forward(const Call& call, const void* x, const float* query, const Index* offsets,
                  Index count, Index rows, Index factors, Index width, int mode, float* weights,
                  void* out) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Groups groups{offsets, count, rows, call.fault};
    const Pool<T> pool{(const T*)x, query, weights, groups, factors, width, mode};
    launch(call, count + 1, factors, rows * factors * width, PoolForward<T>{pool, (T*)out});
  });
}

void pool_backward(const Call& call, const void* x, const float* query, const Index* offsets,
                   Index count, Index rows, Index factors, Index width, int mode, float* weights,
                   const void* grad, void* dx, float* dquery, Index shares) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Groups groups{offsets, count, rows, call.fault};
    const Pool<T> pool{(const T*)x, query, weights, groups, factors, width, mode};
    launch(call, shares, kSlices, rows * factors * width,
           PoolBackward<T>{pool, (const T*)grad, (T*)dx, dquery, ceil_div(count + 1, shares)});
  });
}

}  // namespace daga
