// factor_mlp on the CPU. A task is one factor of a range of rows, through each of its MLPs.
#pragma once

#include <algorithm>

#include "cpu/linear.h"
#include "shared/arguments.h"

namespace daga {

template <class T>
struct Mlp {
  const T* x;  // [rows, factors, in]
  const float *w1, *b1, *w2, *b2;
  Index rows, factors, mlps, in, hidden, out;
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

// What both passes read. Nothing uses what the first `unused_mlps` give for the first
// `unused_rows`.
struct MlpInputs {
  const Tensor<void> x;
  const Index rows = x.sizes[0], factors = x.sizes[1], in = x.sizes[2];
  const Tensor<float> w2;
  const Index mlps = w2.sizes[0], hidden = w2.sizes[1], out = w2.sizes[2];
  const float *w1, *b1, *b2;
  const Tensor<void> y;
  const Index unused_rows, unused_mlps;

  explicit MlpInputs(Arguments& args)
      : x(args.floats("x", {kAnySize, kAnySize, kAnySize})),
        w2(args.tensor<float>("w2", {kAnySize, kAnySize, kAnySize})),
        w1(args.tensor<float>("w1", {mlps, in, hidden})),
        b1(args.tensor<float>("b1", {mlps, hidden})),
        b2(args.tensor<float>("b2", {mlps, out})),
        y(args.floats("y", x.dtype, {rows, mlps, out})),
        unused_rows(args.integer("unused_rows")),
        unused_mlps(args.integer("unused_mlps")) {
    args.require(factors > 0 && mlps % factors == 0, "the MLPs must go round the factors");
  }

  // Calls `f(worker, mlp, part, unused rows, used rows)` for each MLP and each part of the rows.
  template <class T, class F>
  void each_task(const Call& call, Index parts, F f) const {
    const Mlp<T> m{x.as<T>(), w1, b1, w2, b2, rows, factors, mlps, in, hidden, out};
    run_tasks(call, parts * factors, rows * mlps * (in + out) * hidden / 8, [&] {
      return [&, worker = MlpWorker<T>(m)](Index task) mutable {
        // Neighbouring factors share cache lines, so threads take them far apart.
        const Index part = task % parts, turn = task / parts;
        const Index apart = factors % call.threads ? 1 : call.threads;
        const Index factor = turn % apart * (factors / apart) + turn / apart;
        const Range own = share_of(rows, part, parts);
        for (Index mlp = factor; mlp < mlps; mlp += factors) {
          const Index first = std::clamp(mlp < unused_mlps ? unused_rows : 0, own.begin, own.end);
          f(worker, mlp, part, Range{own.begin, first}, Range{first, own.end});
        }
      };
    });
  }
};

void mlp_forward(Arguments& args) {
  const MlpInputs m(args);
  const Index parts = args.integer("parts", 1);
  const Call& call = args.start(m.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    T* y = m.y.as<T>();
    m.each_task<T>(call, parts, [&](auto& worker, Index mlp, Index, Range unused, Range used) {
      for (Index row = unused.begin; row < unused.end; ++row)
        std::fill_n(y + (row * m.mlps + mlp) * m.out, m.out, T{});
      worker.forward(used, mlp, y);
    });
  });
}

// Each part of the rows has its own sums of the weights' gradients.
void mlp_backward(Arguments& args) {
  const MlpInputs m(args);
  const auto grad = args.floats("grad", m.x.dtype, {m.rows, m.mlps, m.out});
  const auto dx = args.floats("dx", m.x.dtype, {m.rows, m.factors, m.in});
  const auto dw1 = args.tensor<float>("dw1", {kAnySize, m.mlps, m.in, m.hidden});
  const Index parts = dw1.sizes[0];
  float* db1 = args.tensor<float>("db1", {parts, m.mlps, m.hidden});
  float* dw2 = args.tensor<float>("dw2", {parts, m.mlps, m.hidden, m.out});
  float* db2 = args.tensor<float>("db2", {parts, m.mlps, m.out});
  const Call& call = args.start(m.x.dtype);
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    m.each_task<T>(call, parts, [&](auto& worker, Index mlp, Index part, Range unused, Range used) {
      // A factor's first MLP writes dx, and its others add to it.
      for (Index row = unused.begin; row < unused.end && mlp < m.factors; ++row)
        std::fill_n(dx.as<T>() + (row * m.factors + mlp) * m.in, m.in, T{});
      worker.backward(used, mlp, m.y.as<T>(), grad.as<T>(), dx.as<T>());
      worker.write_gradients(part * m.mlps + mlp, dw1, db1, dw2, db2);
    });
  });
}

}  // namespace daga
