// factor_attention's entry points. Include the device's `run_attention` first.
#pragma once

#include <cmath>

#include "shared/arguments.h"
#include "shared/attention.h"

namespace daga {

// What both passes read. The groups come from `offsets` and `key_offsets`, or from a `batch`.
class AttentionCall {
 public:
  explicit AttentionCall(Arguments& args)
      : args_(args),
        q_(args.spaced_floats("q", {kAnySize, kAnySize, kAnySize, kAnySize})),
        k_(args.spaced_floats("k", {kAnySize, factors_, heads_, width_})),
        v_(like(k_, "v")),
        attention{factors_,
                  heads_,
                  width_,
                  sequences("offsets", "queries", rows_),
                  sequences("key_offsets", "keys", k_.sizes[0]),
                  float(1 / std::sqrt(double(width_))),
                  args.dropout("dropout"),
                  args.flag("causal"),
                  args.optional<float>("key_bias", {k_.sizes[0]}),
                  {}} {
    args.require(k_.dtype == q_.dtype, "q, k and v must share a dtype");
    args.require(attention.groups() == attention.keys.groups.count,
                 "queries and keys must have as many groups");
    require_one_stride(k_, v_);
    attention.mask = pairs("mask", kAnySize);
    attention.softmaxes = args.optional<float>("softmaxes", {rows_, factors_, heads_, 3});
  }

  PairMatrix pairs(const char* name, Index groups) const {
    if (!args_.given(name)) return {};
    args_.require(args_.given("batch"), "only a batch has masks and weights");
    const Index queries = attention.queries.length, keys = attention.keys.length;
    const auto found = args_.tensor<float>(name, {groups, kAnySize, queries, keys});
    args_.require((found.sizes[0] == 1 || found.sizes[0] == attention.groups()) &&
                      (found.sizes[1] == 1 || found.sizes[1] == heads_),
                  "masks and weights must be for one group or each, and one head or each");
    return {found, found.sizes[0], found.sizes[1], queries, keys};
  }

  void read_gradients() {
    attention.backward = true;
    dq_ = like(q_, "dq"), dk_ = like(k_, "dk"), dv_ = like(k_, "dv");
    require_one_stride(dk_, dv_);
  }

  void run(const char* output_name) const {
    void* out = args_.floats(output_name, q_.dtype, {rows_, factors_, width_});
    const Call& call = args_.start(q_.dtype);
    with_dtype(call.dtype, [&](auto tag) {
      using T = decltype(tag);
      const AttentionBuffers<T> io{
          spaced<const T>(q_), spaced<const T>(k_), spaced<const T>(v_), (T*)out,
          spaced<T>(dq_),      spaced<T>(dk_),      spaced<T>(dv_)};
      run_attention(call, attention, io);
    });
  }

 private:
  template <class T>
  static SpacedRows<T> spaced(const Tensor<void>& tensor) {
    return {tensor.as<T>(), tensor.row_stride};
  }

  Tensor<void> like(const Tensor<void>& model, const char* name) const {
    const auto found = args_.spaced_floats(name, {model.sizes[0], factors_, heads_, width_});
    args_.require(found.dtype == model.dtype, "q, k, v and their gradients must share a dtype");
    return found;
  }

  void require_one_stride(const Tensor<void>& keys, const Tensor<void>& values) const {
    args_.require(keys.row_stride == values.row_stride || keys.sizes[0] < 2,
                  "keys and values must share a row stride");
  }

  Sequences sequences(const char* offsets_name, const char* length_name, Index rows) const {
    const bool packed = args_.given(offsets_name);
    args_.require(packed != args_.given("batch"), "give either offsets or a batch");
    if (packed) return {args_.groups(offsets_name, rows), 0};
    Arguments batch = args_.record("batch");
    const Index size = batch.integer("size"), length = batch.integer(length_name);
    args_.require(length ? rows % length == 0 && rows / length == size : rows == 0,
                  "the batch must hold every row");
    return {{nullptr, size, rows, args_.fault()}, length};
  }

  Arguments& args_;
  const Tensor<void> q_;
  const Index rows_ = q_.sizes[0], factors_ = q_.sizes[1], heads_ = q_.sizes[2],
              width_ = q_.sizes[3];
  const Tensor<void> k_, v_;
  Tensor<void> dq_{}, dk_{}, dv_{};

 public:
  Attention attention;
};

void attention_forward(Arguments& args) {
  AttentionCall call(args);
  call.attention.weights = call.pairs("weights", call.attention.groups());
  call.run("out");
}

void attention_backward(Arguments& args) {
  AttentionCall call(args);
  call.read_gradients();
  call.attention.weights_grad = call.pairs("weights_grad", call.attention.groups());
  call.attention.mask_grad = call.pairs("mask_grad", call.attention.groups());
  call.run("grad");
}

}  // namespace daga
