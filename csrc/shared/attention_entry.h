// factor_attention's entry points. Include the device's `run_attention` first.
#pragma once

#include <cmath>

#include "shared/arguments.h"
#include "shared/attention.h"
#include "shared/ragged.h"

namespace daga {

// What both passes read.
struct AttentionInputs {
  const Tensor<void> q;
  const Index rows = q.sizes[0], factors = q.sizes[1], heads = q.sizes[2], width = q.sizes[3];
  const Tensor<void> k, v;
  const float* key_bias;
  const Groups groups;
  const Dropout dropout;

  explicit AttentionInputs(Arguments& args)
      : q(args.spaced_floats("q", {kAnySize, kAnySize, kAnySize, kAnySize})),
        k(args.spaced_floats("k", {rows, factors, heads, width})),
        v(args.spaced_floats("v", {rows, factors, heads, width})),
        key_bias(args.optional<float>("key_bias", {rows})),
        groups(args.groups("offsets", rows)),
        dropout(args.dropout("dropout")) {
    for (const Tensor<void>& other : {k, v})
      args.require(other.dtype == q.dtype && (other.row_stride == q.row_stride || rows < 2),
                   "q, k and v must share a dtype and a row stride");
  }

  // Without `grad`, the forward pass.
  void run(const Call& call, const void* grad, void* out, float* softmaxes) const {
    const float scale = 1 / std::sqrt(double(width));
    const AttentionShape shape{rows, factors, heads, width, q.row_stride, scale, dropout};
    with_dtype(call.dtype, [&](auto tag) {
      using T = decltype(tag);
      const AttentionBuffers<T> io{
          {q.as<T>(), k.as<T>(), v.as<T>(), (const T*)grad}, key_bias, (T*)out, softmaxes};
      run_attention(call, shape, groups, io);
    });
  }
};

void attention_forward(Arguments& args) {
  const AttentionInputs in(args);
  void* out = args.floats("out", in.q.dtype, {in.rows, in.factors, in.width});
  in.run(args.start(in.q.dtype), nullptr, out, nullptr);
}

// `softmaxes` is scratch that only a GPU needs.
void attention_backward(Arguments& args) {
  const AttentionInputs in(args);
  const void* grad = args.floats("grad", in.q.dtype, {in.rows, in.factors, in.width});
  void* dqkv = args.floats("dqkv", in.q.dtype, {in.rows, 3, in.factors, in.heads, in.width});
  float* softmaxes = args.optional<float>("softmaxes", {in.rows, in.factors, in.heads, 3});
  in.run(args.start(in.q.dtype), grad, dqkv, softmaxes);
}

}  // namespace daga
