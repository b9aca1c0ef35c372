// dense_block on the CPU. A task is a range of rows; ops/dense gives the formula.
#pragma once

#include <cmath>

#include "cpu/linear.h"
#include "shared/arguments.h"
#include "shared/random.h"

namespace daga {

struct DenseBlock {
  const float *weight, *bias;
  const float* shift;          // null for no leading tanh
  const float *gain, *offset;  // null for no LayerNorm
  Dropout before, after;
  Index rows, width;
  bool residual;
};

// In is the type of the input and its gradient, T that of the products and the output.
template <class In, class T>
class DenseWorker {
 public:
  DenseWorker(const DenseBlock& block, const In* input, T* hidden)
      : b_(block), input_(input), hidden_(hidden) {}

  void forward(Range own, T* out) {
    linear_.prepare_forward(b_.weight, b_.bias);
    const DenseBlock b = b_;
    each_chunk(own, [&](Index row, Index rows) {
      T *hidden = hidden_ + row * b.width, *to = out + row * b.width;
      ahead_.aim(0, hidden, rows * b.width), ahead_.aim(1, to, rows * b.width);
      read(row, rows, own);
      linear_.forward(dropped_, y_, rows);
      write_rows(hidden, b.width, rows, b.width, [&](Index r, Index d, Index) {
        return activate<T>(load(y_[r] + d) + load(linear_.bias() + d));
      });
      combine(row, rows);
      write_rows(to, b.width, rows, b.width, [&](Index r, Index d, Index n) {
        const Vec y = load(y_[r] + d);
        return drop(b.after, row + r, d,
                    b.gain ? y * load(b.gain + d, n) + load(b.offset + d, n) : y);
      });
    });
  }

  // `sums` takes the gradients of the weight, then of bias, shift, gain and offset, as rows.
  void backward(Range own, const T* grad, In* dinput, float* sums) {
    linear_.prepare_backward(b_.weight);
    const DenseBlock b = b_;
    const FloatRows dy(b.width), dx(b.width), columns(b.width);
    WordRows<kPairs> dsums(b.width);
    each_chunk(own, [&](Index row, Index rows) {
      const Index at = row * b.width, next = smaller(kChunk, own.end - row - rows) * b.width;
      read(row, rows, own);
      ahead_.aim(0, hidden_ + at + rows * b.width, next),
          ahead_.aim(1, grad + at + rows * b.width, next);
      write_rows(dy[0], dy.step, rows, b.width, [&](Index r, Index d, Index n) {
        return drop(b.after, row + r, d, load(grad + at + r * b.width + d, n));
      });
      if (b.gain) {
        combine(row, rows);
        for (Index r = 0; r < rows; ++r) through_norm(r, dy[r], columns[1], columns[2]);
      }
      dsums.fill(rows, [&](Index r, Index d, Index n) {
        const Vec h = load(hidden_ + at + r * b.width + d, n);
        return load(dy[r] + d) * (1.f - h * h);
      });
      linear_.backward(dropped_, dsums, dx, rows);
      write_rows(dinput + at, b.width, rows, b.width, [&](Index r, Index d, Index) {
        Vec g = drop(b.before, row + r, d, load(dx[r] + d));
        if (b.residual) g += load(dy[r] + d);
        if (!b.shift) return g;
        const Vec x = load(x_[r] + d);
        g *= 1.f - x * x;
        store(columns[0] + d, load(columns[0] + d) + g);
        return g;
      });
    });
    float* rest = sums + b.width * b.width;
    linear_.write_gradients(sums, rest);
    for (int i = 0; i < 3; ++i) convert(columns[i], rest + (i + 1) * b.width, b.width);
  }

 private:
  static constexpr bool kPairs = kPaired<T>;

  static DAGA_INLINE Vec drop(const Dropout& dropout, Index row, Index column, Vec x) {
    if (!dropout.seed) return x;
    const auto kept = dropout.keeps(*dropout.seed, uint32_t(row), kLaneNumbers + uint32_t(column));
    return kept ? x * dropout.gain : Vec{};
  }

  // Fills `x_` and `dropped_`.
  void read(Index row, Index rows, Range own) {
    const DenseBlock b = b_;
    const In* from = input_ + row * b.width;
    linear_.ahead = &ahead_;
    ahead_.aim(2, from + rows * b.width, smaller(kChunk, own.end - row - rows) * b.width);
    dropped_.fill(rows, [&](Index r, Index d, Index n) {
      Vec x = load(from + r * b.width + d, n);
      if (b.shift) x = activate<T>(x + load(b.shift + d, n));
      store(x_[r] + d, x);
      return drop(b.before, row + r, d, x);
    });
  }

  // Fills `y_` with the hidden layer, after the residual and normalised where the block asks so.
  void combine(Index row, Index rows) {
    const Index width = b_.width;
    for (Index r = 0; r < rows; ++r) {
      const T* hidden = hidden_ + (row + r) * width;
      float *x = x_[r], *y = y_[r];
      Vec total{}, squares{};
      each_word_vector<false>(width, [&](Index d, Index n) {
        const Vec v = load(hidden + d, n) + (b_.residual ? load(x + d) : Vec{});
        store(y + d, v), total += v;
      });
      if (!b_.gain) continue;
      const float mean = sum(total) / width;
      each_word_vector<false>(width, [&](Index d, Index n) {
        const Vec v = first_lanes(load(y + d) - mean, n);
        store(y + d, v), squares += v * v;
      });
      const float scale = scales_[r] = 1 / std::sqrt(sum(squares) / width + 1e-5f);
      for (Index d = 0; d < width; d += kLanes) store(y + d, load(y + d) * scale);
    }
  }

  // Takes a row's gradient back through LayerNorm, in place.
  void through_norm(Index r, float* dy, float* dgain, float* doffset) const {
    const Index width = b_.width;
    const float *y = y_[r], *gain = b_.gain, scale = scales_[r];
    Vec total{}, along{};
    each_word_vector<false>(width, [&](Index d, Index n) {
      const Vec g = load(dy + d), v = load(y + d), scaled = g * load(gain + d, n);
      store(dgain + d, load(dgain + d) + g * v), store(doffset + d, load(doffset + d) + g);
      store(dy + d, scaled), total += scaled, along += scaled * v;
    });
    const float mean = sum(total) / width, slope = sum(along) / width;
    each_word_vector<false>(width, [&](Index d, Index n) {
      store(dy + d, first_lanes((load(dy + d) - mean - load(y + d) * slope) * scale, n));
    });
  }

  const DenseBlock b_;
  const In* input_;
  T* hidden_;
  Lookahead ahead_;
  Linear<kPairs, kOutByIn> linear_{b_.width, b_.width};
  WordRows<kPairs> dropped_{b_.width};
  FloatRows x_{b_.width}, y_{b_.width};
  float scales_[kChunk];
};

// What both passes read. `hidden` has the dtype of the products.
struct DenseInputs {
  const Tensor<void> x;
  const Index rows = x.sizes[0], width = x.sizes[1];
  const Tensor<void> hidden;
  const DenseBlock block;

  explicit DenseInputs(Arguments& args)
      : x(args.floats("x", {kAnySize, kAnySize})),
        hidden(args.floats("hidden", {rows, width})),
        block(read_block(args.record("block"))) {
    args.require(x.dtype == kFloat32 || x.dtype == hidden.dtype, "x has the wrong dtype");
  }

  // From the Inputs of ops/dense/signature.py.
  DenseBlock read_block(Arguments args) const {
    args.require(args.given("norm_weight") == args.given("norm_bias"), "half a norm");
    return {args.tensor<float>("weight", {width, width}),
            args.tensor<float>("bias", {width}),
            args.optional<float>("shift", {width}),
            args.optional<float>("norm_weight", {width}),
            args.optional<float>("norm_bias", {width}),
            args.dropout("input_dropout"),
            args.dropout("output_dropout"),
            rows,
            width,
            args.flag("residual")};
  }

  // Calls `f(worker, part, its rows, a value of x's type, one of hidden's)` for each part.
  template <class F>
  void each_part(const Call& call, Index parts, F f) const {
    auto run = [&](auto input_tag, auto tag) {
      using In = decltype(input_tag);
      using T = decltype(tag);
      launch(call, parts, 1, rows * width * 4, [&](Index part, Index) {
        DenseWorker<In, T> worker(block, x.as<In>(), hidden.as<T>());
        f(worker, part, share_of(rows, part, parts), input_tag, tag);
      });
    };
    with_dtype(hidden.dtype, [&](auto tag) {
      if (x.dtype == kFloat32) return run(float{}, tag);
      run(tag, tag);
    });
  }
};

// Writes `hidden` and `out`.
void dense_forward(Arguments& args) {
  const DenseInputs in(args);
  void* out = args.floats("out", in.hidden.dtype, {in.rows, in.width});
  const Index parts = args.integer("parts", 1);
  in.each_part(args.start(), parts, [&](auto& worker, Index, Range own, auto, auto tag) {
    worker.forward(own, static_cast<decltype(tag)*>(out));
  });
}

// Each part of the rows leaves its sums in `sums`, as DenseWorker::backward lays them out.
void dense_backward(Arguments& args) {
  const DenseInputs in(args);
  const void* grad = args.floats("grad", in.hidden.dtype, {in.rows, in.width});
  void* dx = args.floats("dx", in.x.dtype, {in.rows, in.width});
  const auto sums = args.tensor<float>("sums", {kAnySize, in.width + 4, in.width});
  in.each_part(args.start(), sums.sizes[0],
               [&](auto& worker, Index part, Range own, auto input_tag, auto tag) {
                 worker.backward(own, static_cast<const decltype(tag)*>(grad),
                                 static_cast<decltype(input_tag)*>(dx),
                                 sums.as<float>() + part * (in.width + 4) * in.width);
               });
}

}  // namespace daga
