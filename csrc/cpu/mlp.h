// factor_mlp on the CPU. A task is one factor of a range of rows, taken in chunks that stay in L1.
#pragma once

#include "cpu/lanes.h"
#include "cpu/product.h"

namespace daga {

// One tanh layer of one factor, with its weights and its gradients in padded scratch.
template <class T>
class MlpLayer {
 public:
  static constexpr bool kPairs = kHasPairs && sizeof(T) == 2;  // in the backward products
  static constexpr Index kRows = 48;
  const Index in, out, in_step, out_step;

  MlpLayer(Index in, Index out, bool backward)
      : in(in),
        out(out),
        in_step(round_up(in, kLanes)),
        out_step(round_up(out, kLanes)),
        backward_(backward),
        weights_((in + 1) * out_step),
        transposed_(backward ? out_step * in_step : 0),
        grads_(backward ? (in + 1) * out_step : 0),
        paired_(backward && kPairs ? kRows * (in_step / 2 + out_step) : 0) {}

  void prepare(const float* weights, const float* biases, Index factor) {
    const float* weight = weights + factor * in * out;
    for (Index i = 0; i < in; ++i)
      convert_padded(weight + i * out, weights_.data() + i * out_step, out);
    convert_padded(biases + factor * out, weights_.data() + in * out_step, out);
    if (!backward_) return;
    grads_.zero();
    for (Index i = 0; i < in; i += kLanes)
      into_lanes(weight, LaneRows::from([&](int l) { return i + l < in ? (i + l) * out : -1; }),
                 out, transposed_.vectors() + i / kLanes, in_step / kLanes);
    if (kPairs)
      pack_summed_rows<true>(transposed_.data(), in_step, out, in_step, transposed_.data(), in_step);
  }

  // Hands `use(row, column, vector)` the activations; y is scratch.
  template <class Use>
  DAGA_INLINE void forward(const float* x, float* y, Index rows, Use use) const {
    const Index step = out_step;
    product({y, step}, {x, in_step, 1}, {weights_.data(), step}, rows, out, in);
    const float* bias = weights_.data() + in * step;
    for (Index r = 0; r < rows; ++r)
      for (Index d = 0; d < step; d += kLanes) {
        const Vec sum = load(y + r * step + d) + load(bias + d);
        use(r, d, sizeof(T) == 2 ? rough_tanh(sum) : tanh_of(sum));
      }
  }

  // `delta` is the gradient before the tanh.
  void backward(const float* x, const float* delta, float* dx, Index rows) {
    Left inputs{x, 1, in_step}, by_row{delta, out_step, 1};
    Right by_column{delta, out_step};
    if constexpr (kPairs) {
      float *first = paired_.data(), *second = first + kRows / 2 * in_step,
            *third = second + kRows / 2 * out_step;
      pack_summed_rows<true>(x, in_step, rows, in_step, first, in_step);
      pack_summed_rows<true>(delta, out_step, rows, out_step, second, out_step);
      convert(delta, reinterpret_cast<BFloat16*>(third), rows * out_step);
      inputs.data = first, by_column.data = second, by_row = {third, out_step / 2, 1};
    }
    product<kPairs>({grads_.data(), out_step}, inputs, by_column, in, out,
                    ceil_div(rows, 1 + kPairs), true);
    product<kPairs>({dx, in_step}, by_row, {transposed_.data(), in_step}, rows, in,
                    ceil_div(out, 1 + kPairs));
    for (Index d = 0; d < out; d += kLanes) {
      Vec total{};
      for (Index r = 0; r < rows; ++r) total += load(delta + r * out_step + d);
      grads_.vectors()[(in * out_step + d) / kLanes] += total;
    }
  }

  void write_grads(float* dweights, float* dbiases, Index slot) const {
    for (Index i = 0; i < in; ++i)
      convert(grads_.data() + i * out_step, dweights + (slot * in + i) * out, out);
    convert(grads_.data() + in * out_step, dbiases + slot * out, out);
  }

 private:
  bool backward_;
  Scratch weights_, transposed_, grads_;  // the bias is the last row
  Scratch paired_;
};

template <class T>
struct Mlp {
  const T* x;  // [rows, factors, in]
  const float *w1, *b1, *w2, *b2;
  Index rows, factors, in, hidden, out, shares;
};

template <class T>
class MlpWorker {
 public:
  MlpWorker(const Mlp<T>& mlp, bool backward)
      : m_(mlp),
        first_(mlp.in, mlp.hidden, backward),
        second_(mlp.hidden, mlp.out, backward),
        x_(kRows * first_.in_step),
        hidden_(kRows * first_.out_step),
        y_(kRows * second_.out_step),
        dx_(backward ? kRows * first_.in_step : 0),
        dhidden_(backward ? kRows * first_.out_step : 0) {}

  void forward(Index task, T* y) {
    const Index out = m_.out, stride = m_.factors * out;
    each_chunk(task, [&](Index at, Index rows) {
      T* to = y + at * out;
      fetch(to, out, rows);
      second_.forward(hidden_.data(), y_.data(), rows,
                      [=](Index r, Index d, Vec v) { store(to + r * stride + d, v, out - d); });
    });
  }

  // The weights' gradients are [shares, factors, ...]; the caller sums over shares.
  void backward(Index task, const T* y, const T* grad, T* dx, float* dw1, float* db1, float* dw2,
                float* db2) {
    const Index out = m_.out, factors = m_.factors, step = second_.out_step;
    each_chunk(task, [&](Index at, Index rows) {
      float* delta = y_.data();
      for (Index r = 0; r < rows; ++r)
        for (Index d = 0, from = (at + r * factors) * out; d < out; d += kLanes) {
          const Vec v = load(y + from + d, out - d);
          store(delta + r * step + d, load(grad + from + d, out - d) * (1.f - v * v));
        }
      // The next chunk's rows arrive during the products.
      const Index next = at + rows * factors, ahead = smaller(kRows, m_.rows - next / factors);
      fetch(y + next * out, out, ahead);
      fetch(grad + next * out, out, ahead);
      second_.backward(hidden_.data(), delta, dhidden_.data(), rows);
      Vec *h = hidden_.vectors(), *dh = dhidden_.vectors();
      for (Index i = 0, n = rows * first_.out_step / kLanes; i < n; ++i) dh[i] *= 1.f - h[i] * h[i];
      first_.backward(x_.data(), dhidden_.data(), dx_.data(), rows);
      for (Index r = 0; r < rows; ++r)
        convert(dx_.data() + r * first_.in_step, dx + (at + r * factors) * m_.in, m_.in);
    });
    first_.write_grads(dw1, db1, task);
    second_.write_grads(dw2, db2, task);
  }

 private:
  static constexpr Index kRows = MlpLayer<T>::kRows;

  // A factor's rows lie too far apart for the hardware to see them coming.
  void fetch(const T* first, Index width, Index rows) const {
    for (Index r = 0; r < rows; ++r) prefetch(first + r * m_.factors * width, width);
  }

  // Computes each chunk's hidden layer, then calls `f(first row * factors + factor, rows)`.
  template <class F>
  void each_chunk(Index task, F f) {
    const Index factor = task % m_.factors, share = ceil_div(m_.rows, m_.shares);
    const Index begin = task / m_.factors * share, end = smaller(begin + share, m_.rows);
    first_.prepare(m_.w1, m_.b1, factor);
    second_.prepare(m_.w2, m_.b2, factor);
    for (Index row = begin; row < end; row += kRows) {
      const Index rows = smaller(kRows, end - row), at = row * m_.factors + factor;
      for (Index r = 0; r < rows; ++r)
        convert_padded(m_.x + (at + r * m_.factors) * m_.in, x_.data() + r * first_.in_step, m_.in);
      float* hidden = hidden_.data();
      const Index step = first_.out_step;
      first_.forward(x_.data(), hidden, rows,
                     [=](Index r, Index d, Vec v) { store(hidden + r * step + d, v); });
      f(at, rows);
    }
  }

  const Mlp<T> m_;
  MlpLayer<T> first_, second_;
  Scratch x_, hidden_, y_, dx_, dhidden_;
};

// The forward pass writes y; the backward pass reads it.
void mlp(const Call& call, const void* x, const float* w1, const float* b1, const float* w2,
         const float* b2, Index rows, Index factors, Index in, Index hidden, Index out,
         Index shares, bool backward, void* y, const void* grad, void* dx, float* dw1, float* db1,
         float* dw2, float* db2) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Mlp<T> m{(const T*)x, w1, b1, w2, b2, rows, factors, in, hidden, out, shares};
    run_tasks(call, shares * factors, rows * factors * (in + out) * hidden / 8, [&] {
      return [&, worker = MlpWorker<T>(m, backward)](Index task) mutable {
        if (backward)
          worker.backward(task, (const T*)y, (const T*)grad, (T*)dx, dw1, db1, dw2, db2);
        else
          worker.forward(task, (T*)y);
      };
    });
  });
}

}  // namespace daga
