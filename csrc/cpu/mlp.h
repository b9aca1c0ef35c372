// factor_mlp on the CPU. A task is one factor of a range of rows, through each of its MLPs.
#pragma once

#include <algorithm>

#include "cpu/linear.h"

namespace daga {

template <class T>
struct Mlp {
  const T* x;  // [rows, factors, in]
  const float *w1, *b1, *w2, *b2;
  Index rows, factors, mlps, in, hidden, out, shares;
};

template <class T>
class MlpWorker {
 public:
  explicit MlpWorker(const Mlp<T>& mlp) : m_(mlp) {}

  void forward(Range own, Index mlp, T* y) {
    prepare(mlp);
    second_.prepare_forward(m_.w2 + mlp * m_.hidden * m_.out, m_.b2 + mlp * m_.out);
    const Index out = m_.out, stride = m_.mlps * out;
    each_chunk(own, [&](Index row, Index rows) {
      T* to = y + row * stride + mlp * out;
      ahead_.aim_rows(0, to, stride, rows, out);
      hidden_layer(row, rows, mlp, own);
      second_.forward(hidden_, y_, rows);
      const float *sums = y_[0], *bias = second_.bias();
      write_rows(to, stride, rows, out, [=, step = y_.step](Index r, Index d, Index) {
        return activate<T>(load(sums + r * step + d) + load(bias + d));
      });
    });
  }

  void backward(Range own, Index mlp, const T* y, const T* grad, T* dx) {
    prepare(mlp);
    first_.prepare_backward(m_.w1 + mlp * m_.in * m_.hidden);
    second_.prepare_backward(m_.w2 + mlp * m_.hidden * m_.out);
    const Index out = m_.out, stride = m_.mlps * out, across = m_.factors * m_.in;
    each_chunk(own, [&](Index row, Index rows) {
      const Index at = row * stride + mlp * out, next = smaller(kChunk, own.end - row - rows);
      dy_.fill(rows, [=](Index r, Index d, Index n) {
        const Vec v = load(y + at + r * stride + d, n);
        return load(grad + at + r * stride + d, n) * (1.f - v * v);
      });
      T* to = dx + row * across + mlp % m_.factors * m_.in;
      ahead_.aim_rows(0, to, across, rows, m_.in);
      ahead_.aim_rows(2, y + at + (next ? rows * stride : 0), stride, next, out);
      ahead_.aim_rows(3, grad + at + (next ? rows * stride : 0), stride, next, out);
      hidden_layer(row, rows, mlp, own);
      second_.backward(hidden_, dy_, dsums_, rows);
      dhidden_.fill(rows,
                    [h = sums_[0], dh = dsums_[0], step = sums_.step](Index r, Index d, Index) {
                      const Vec v = load(h + r * step + d);
                      return load(dh + r * step + d) * (1.f - v * v);
                    });
      first_.backward(x_, dhidden_, dx_, rows);
      const bool add = mlp >= m_.factors;
      write_rows(to, across, rows, m_.in,
                 [=, own = dx_[0], step = dx_.step](Index r, Index d, Index n) {
                   return load(own + r * step + d) + (add ? load(to + r * across + d, n) : Vec{});
                 });
    });
  }

  void write_gradients(Index slot, float* dw1, float* db1, float* dw2, float* db2) const {
    first_.write_gradients(dw1 + slot * m_.in * m_.hidden, db1 + slot * m_.hidden);
    second_.write_gradients(dw2 + slot * m_.hidden * m_.out, db2 + slot * m_.out);
  }

 private:
  static constexpr bool kPairs = kPaired<T>;

  void prepare(Index mlp) {
    first_.ahead = second_.ahead = &ahead_;
    first_.prepare_forward(m_.w1 + mlp * m_.in * m_.hidden, m_.b1 + mlp * m_.hidden);
  }

  // Leaves the activations in `hidden_` and, as floats, in `sums_`.
  void hidden_layer(Index row, Index rows, Index mlp, Range own) {
    const Index across = m_.factors * m_.in, next = smaller(kChunk, own.end - row - rows);
    const T* from = m_.x + row * across + mlp % m_.factors * m_.in;
    x_.read(from, across, rows);
    ahead_.aim_rows(1, from + (next ? rows * across : 0), across, next, m_.in);
    first_.forward(x_, sums_, rows);
    const float* bias = first_.bias();
    hidden_.fill(rows, [=, sums = sums_[0], step = sums_.step](Index r, Index d, Index) {
      const Vec h = activate<T>(load(sums + r * step + d) + load(bias + d));
      store(sums + r * step + d, h);
      return h;
    });
  }

  const Mlp<T> m_;
  Lookahead ahead_;
  Linear<kPairs, kInByOut> first_{m_.in, m_.hidden}, second_{m_.hidden, m_.out};
  WordRows<kPairs> x_{m_.in}, hidden_{m_.hidden}, dhidden_{m_.hidden}, dy_{m_.out};
  FloatRows sums_{m_.hidden}, dsums_{m_.hidden}, y_{m_.out}, dx_{m_.in};
};

// The forward pass writes y. The backward pass, with `grad`, reads it; the weights' gradients are
// [shares, mlps, ...], and the caller sums over shares. The first `idle_mlps` give zero for the
// first `idle_rows`.
void mlp(const Call& call, const void* x, const float* w1, const float* b1, const float* w2,
         const float* b2, Index rows, Index factors, Index in, Index mlps, Index hidden, Index out,
         Index shares, Index idle_rows, Index idle_mlps, void* y, const void* grad, void* dx,
         float* dw1, float* db1, float* dw2, float* db2) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Mlp<T> m{(const T*)x, w1, b1, w2, b2, rows, factors, mlps, in, hidden, out, shares};
    run_tasks(call, shares * factors, rows * mlps * (in + out) * hidden / 8, [&] {
      return [&, worker = MlpWorker<T>(m)](Index task) mutable {
        // Neighbouring factors share cache lines, so threads take them far apart.
        const Index share = task % shares, turn = task / shares;
        const Index apart = factors % call.threads ? 1 : call.threads;
        const Index factor = turn % apart * (factors / apart) + turn / apart;
        for (Index mlp = factor; mlp < mlps; mlp += factors) {
          Range own = share_of(rows, share, shares);
          // The first MLP of a factor still writes dx for its idle rows.
          for (; mlp < idle_mlps && own.begin < smaller(idle_rows, own.end); ++own.begin) {
            if (!grad) std::fill_n((T*)y + (own.begin * mlps + mlp) * out, out, T{});
            if (grad && mlp < factors)
              std::fill_n((T*)dx + (own.begin * factors + mlp) * in, in, T{});
          }
          if (!grad) {
            worker.forward(own, mlp, (T*)y);
            continue;
          }
          worker.backward(own, mlp, (const T*)y, (const T*)grad, (T*)dx);
          worker.write_gradients(share * mlps + mlp, dw1, db1, dw2, db2);
        }
      };
    });
  });
}

}  // namespace daga
