// factor_attention on a GPU. A thread takes one row of one problem and up to 32 of its columns,
// so at the paper's sizes a warp reads one contiguous row.
#pragma once

#include "cuda/backend.h"
#include "shared/attention.h"
#include "shared/dot.h"
#include "shared/ragged.h"

namespace daga {

constexpr int kSumVectors = 8;
constexpr int kSumColumns = kSumVectors * kLanes;

template <class T>
struct ThreadHead {
  using Lane = float;
  using Sum = Vec[kSumVectors];
  static constexpr int kBlock = 1;

  const AttentionShape& shape;
  const AttentionBuffers<T>& io;
  Index row, problem, factor, column, first, size, keys;

  DAGA_INLINE const T* at(Operand operand, Index r) const {
    return io.in[operand] + (operand == kGrad ? (r * shape.factors + factor) * shape.width
                                              : r * shape.stride + problem * shape.width);
  }
  DAGA_INLINE Index place(Index r) const { return r * shape.problems() + problem; }
  DAGA_INLINE float own_bias() const { return io.bias_of(row); }
  DAGA_INLINE float bias(Index j) const { return io.bias_of(first + j); }
  DAGA_INLINE uint32_t own_slot() const { return uint32_t(place(row)); }
  DAGA_INLINE uint32_t slot(Index j) const { return uint32_t(place(first + j)); }
  DAGA_INLINE Softmax<float>& softmax_of(Index r) const {
    return reinterpret_cast<Softmax<float>*>(io.softmaxes)[place(r)];
  }
  DAGA_INLINE Softmax<float> softmax(Index j) const { return softmax_of(first + j); }

  // Calls `f(v, column, columns left)` for each vector of this thread's columns.
  template <class F>
  DAGA_INLINE void columns(F f) const {
    DAGA_UNROLL
    for (int v = 0; v < kSumVectors; ++v) {
      const Index d = column + v * kLanes;
      if (d < shape.width) f(v, d, shape.width - d);
    }
  }

  template <Operand kOwn, Operand kOther>
  DAGA_INLINE void dots(Index j, float (&out)[1]) const {
    out[0] = dot(at(kOwn, row), at(kOther, first + j), shape.width);
  }

  template <Operand kOther>
  DAGA_INLINE void add(Sum& sum, float by, const float (&weights)[1], Index j) const {
    const T* other = at(kOther, first + j);
    columns(
        [&](int v, Index d, Index n) { sum[v] = sum[v] * by + load(other + d, n) * weights[0]; });
  }

  DAGA_INLINE void write(const Sum& sum, T* to) const {
    columns([&](int v, Index d, Index n) { store(to + d, sum[v], n); });
  }
};

enum AttentionPass { kOutputPass, kQueryPass, kKeyPass };

template <class T, AttentionPass kPass>
struct AttentionKernel {
  AttentionShape shape;
  AttentionBuffers<T> io;
  Groups groups;

  // A thread of the output pass averages over the heads; in the others it has one head.
  DAGA_INLINE Index units() const {
    return kPass == kOutputPass ? shape.factors : shape.problems();
  }

  DAGA_INLINE void operator()(Index row, Index thread) const {
    if (kPass == kOutputPass && thread == 0) {
      // The search for a row's group can step over bad offsets, so look at each of them once.
      for (Index g = row; g < groups.count; g += shape.rows + 1) groups[g];
      groups.padding();
    }
    if (row == shape.rows) return;
    const Index unit = thread % units(), column = thread / units() * kSumColumns;
    const Index factor = kPass == kOutputPass ? unit : unit / shape.heads;
    const Range group = groups.around(row);
    ThreadHead<T> head{shape,  io,          row,          unit,        factor,
                       column, group.begin, group.size(), group.size()};
    typename ThreadHead<T>::Sum first = {};
    if constexpr (kPass == kOutputPass) {
      for (Index h = 0; h < shape.heads; ++h) {
        head.problem = factor * shape.heads + h;
        typename ThreadHead<T>::Sum sum = {};
        const float by = attend(shape, head, sum);
        head.columns([&](int v, Index, Index) { first[v] += sum[v] * by; });
      }
      head.write(first, io.out + (row * shape.factors + factor) * shape.width);
    } else if constexpr (kPass == kQueryPass) {
      const Softmax<float> softmax = query_gradient(shape, head, first);
      if (column == 0) head.softmax_of(row) = softmax;
      head.write(first, io.out + shape.gradient_at(row, kQuery, unit));
    } else {
      typename ThreadHead<T>::Sum second = {};
      key_gradients(shape, head, first, second);
      head.write(first, io.out + shape.gradient_at(row, kKey, unit));
      head.write(second, io.out + shape.gradient_at(row, kValue, unit));
    }
  }
};

template <class T>
void run_attention(const Call& call, const AttentionShape& shape, const Groups& groups,
                   const AttentionBuffers<T>& io) {
  auto run = [&](auto kernel) {
    launch(call, shape.rows + 1, kernel.units() * ceil_div(shape.width, kSumColumns), 0, kernel);
  };
  if (!io.backward()) return run(AttentionKernel<T, kOutputPass>{shape, io, groups});
  run(AttentionKernel<T, kQueryPass>{shape, io, groups});
  run(AttentionKernel<T, kKeyPass>{shape, io, groups});
}

}  // namespace daga
