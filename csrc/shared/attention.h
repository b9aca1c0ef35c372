// Softmax attention for one row of one head, written once over a lane type: a float in a CUDA
// thread, a vector of independent problems on a CPU.
//
// A Head gives access to its own row and to the rows j of that row's group:
//   Lane, Sum, kBlock             lane type; a row-wide accumulator; rows j taken at a time
//   size, keys                    rows in the group; those from `keys` on are masked as keys
//   dots<Own, Other>(j, out)      out[b] = own row of Own . row j + b of Other
//   add<Other>(sum, by, w, j)     sum = sum * by + w[b] * row j + b of Other
//   own_bias(), bias(j)           added to a key's logits
//   own_slot(), slot(j)           dropout's counters
//   softmax(j)                    what `query_gradient` returned for row j
#pragma once

#include <cfloat>
#include <type_traits>

#include "backend.h"
#include "shared/random.h"

namespace daga {

enum Operand { kQuery, kKey, kValue, kGrad };

struct AttentionShape {
  Index rows, factors, heads, width;
  Index stride;  // between rows of q, k and v
  float scale;
  Dropout dropout;

  DAGA_INLINE Index problems() const { return factors * heads; }
  DAGA_INLINE Index gradient_at(Index row, int operand, Index problem) const {
    return ((row * 3 + operand) * problems() + problem) * width;
  }
};

template <class T>
struct AttentionBuffers {
  const T* in[4];     // by Operand; no gradient in the forward pass
  const float* bias;  // [rows] or null
  T* out;             // the output, or the gradients as [rows, 3, problems, width]
  float* softmaxes;   // [rows, problems, 3]: scratch for a GPU's backward pass

  DAGA_INLINE bool backward() const { return in[kGrad]; }
  DAGA_INLINE float bias_of(Index row) const { return bias ? bias[row] : 0; }
};

template <class Lane>
struct Softmax {
  Lane top, inverse;  // weight = exp(logit - top) * inverse
  Lane mean_grad;     // the weights' gradients, averaged by weight
};

template <int N>
using Block = std::integral_constant<int, N>;

template <int kBlock, class F>
DAGA_INLINE void for_blocks(Index n, F f) {
  Index j = 0;
  for (; j + kBlock <= n; j += kBlock) f(Block<kBlock>{}, j);
  if constexpr (kBlock > 4) {
    for (; j + 4 <= n; j += 4) f(Block<4>{}, j);
  }
  if constexpr (kBlock > 2) {
    if (n - j == 3) f(Block<3>{}, j);
    if (n - j == 2) f(Block<2>{}, j);
  }
  if (n - j == 1) f(Block<1>{}, j);
}

template <class Lane, class Bits>
DAGA_INLINE Lane after_dropout(const Dropout& dropout, Lane x, Bits query, Bits key) {
  if (!dropout.seed) return x;
  return dropout.keeps(*dropout.seed, query, key) ? x * dropout.gain : Lane{};
}

// Streams over the keys with a running maximum. `use(j, weights, rescale)` gets each block's
// unnormalised weights after dropout, and the factor that brings earlier sums to the new maximum.
template <class Head, class Use>
DAGA_INLINE Softmax<typename Head::Lane> scan_keys(const AttentionShape& shape, const Head& head,
                                                   Use use) {
  using Lane = typename Head::Lane;
  Lane top = Lane{} - FLT_MAX, total{};
  for_blocks<Head::kBlock>(head.keys, [&](auto block, Index j) {
    constexpr int N = decltype(block)::value;
    Lane weights[N], next = top;
    head.template dots<kQuery, kKey>(j, weights);
    DAGA_UNROLL
    for (int b = 0; b < N; ++b) {
      weights[b] = weights[b] * shape.scale + head.bias(j + b);
      next = weights[b] > next ? weights[b] : next;
    }
    const Lane rescale = j ? exp_of(top - next) : Lane{};
    top = next;
    total *= rescale;
    DAGA_UNROLL
    for (int b = 0; b < N; ++b) {
      const Lane weight = exp_of(weights[b] - top);
      total += weight;
      weights[b] = after_dropout(shape.dropout, weight, head.own_slot(), head.slot(j + b));
    }
    use(j, weights, rescale);
  });
  return {top, total == 0.f ? Lane{} : 1.f / total, Lane{}};
}

// Leaves the head's output in `sum`, short of the factor that it returns. `sum` starts at zero.
template <class Head>
DAGA_INLINE typename Head::Lane attend(const AttentionShape& shape, const Head& head,
                                       typename Head::Sum& sum) {
  const auto softmax = scan_keys(shape, head, [&](Index j, auto& weights, auto rescale) {
    head.template add<kValue>(sum, rescale, weights, j);
  });
  return softmax.inverse * (1.f / shape.heads);
}

// The weight of one (query, key) pair as the output used it, and the gradient of their product.
template <class Lane, class Bits>
DAGA_INLINE void pair_gradient(const AttentionShape& shape, const Softmax<Lane>& softmax, Lane bias,
                               Bits query, Bits key, Lane& product, Lane& grad) {
  const Lane weight =
      exp_of(product * shape.scale + bias - softmax.top) * softmax.inverse * (1.f / shape.heads);
  const Lane kept = after_dropout(shape.dropout, Lane{} + 1.f, query, key);
  product = weight * kept;
  grad = weight * (grad * kept - softmax.mean_grad) * shape.scale;
}

// Adds the own row's query gradient to `dq`. The softmax is recomputed: that costs less than
// saving every head's output, which is `heads` times the size of the op's own.
template <class Head>
DAGA_INLINE Softmax<typename Head::Lane> query_gradient(const AttentionShape& shape,
                                                        const Head& head, typename Head::Sum& dq) {
  using Lane = typename Head::Lane;
  Lane weighted{};
  auto softmax = scan_keys(shape, head, [&](Index j, auto& weights, Lane rescale) {
    constexpr int N = sizeof weights / sizeof(Lane);
    Lane grads[N];
    head.template dots<kGrad, kValue>(j, grads);
    weighted *= rescale;
    DAGA_UNROLL
    for (int b = 0; b < N; ++b) weighted += weights[b] * grads[b];
  });
  softmax.mean_grad = weighted * softmax.inverse;
  for_blocks<Head::kBlock>(head.keys, [&](auto block, Index j) {
    constexpr int N = decltype(block)::value;
    Lane products[N], grads[N];
    head.template dots<kQuery, kKey>(j, products);
    head.template dots<kGrad, kValue>(j, grads);
    DAGA_UNROLL
    for (int b = 0; b < N; ++b)
      pair_gradient(shape, softmax, head.bias(j + b), head.own_slot(), head.slot(j + b),
                    products[b], grads[b]);
    head.template add<kKey>(dq, Lane{} + 1.f, grads, j);
  });
  return softmax;
}

// Adds the own row's key and value gradients. Each row gathers its own, so nothing needs atomics.
template <class Head>
DAGA_INLINE void key_gradients(const AttentionShape& shape, const Head& head,
                               typename Head::Sum& dk, typename Head::Sum& dv) {
  using Lane = typename Head::Lane;
  for_blocks<Head::kBlock>(head.size, [&](auto block, Index j) {
    constexpr int N = decltype(block)::value;
    Lane products[N], grads[N];
    head.template dots<kKey, kQuery>(j, products);
    head.template dots<kValue, kGrad>(j, grads);
    DAGA_UNROLL
    for (int b = 0; b < N; ++b)
      pair_gradient(shape, head.softmax(j + b), head.own_bias(), head.slot(j + b), head.own_slot(),
                    products[b], grads[b]);
    head.template add<kQuery>(dk, Lane{} + 1.f, grads, j);
    head.template add<kGrad>(dv, Lane{} + 1.f, products, j);
  });
}

}  // namespace daga
