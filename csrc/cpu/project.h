// discriminator_loss's products by its weight, on the CPU.
#pragma once

#include "cpu/linear.h"
#include "shared/arguments.h"

namespace daga {

// Without `dweight`, out[g, f] = weight[f] * groups[g, f]. With it, `out` is the gradient of
// `groups` and `dweight` [parts, factors, width, width], which the caller sums over parts.
inline void project(const Call& call, const void* groups, const float* weight, Index count,
                    Index factors, Index width, Index parts, void* out, const void* grad,
                    float* dweight) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Index stride = factors * width, size = width * width;
    launch(call, parts, 1, count * stride, [&](Index part, Index) {
      std::vector<Linear<kPaired<T>, kOutByIn>> linears;
      for (Index f = 0; f < factors; ++f) {
        auto& linear = linears.emplace_back(width, width);
        dweight ? linear.prepare_backward(weight + f * size)
                : linear.prepare_forward(weight + f * size, nullptr);
      }
      WordRows<kPaired<T>> x(width), dy(width);
      const FloatRows result(width);
      each_chunk(share_of(count, part, parts), [&](Index row, Index rows) {
        for (Index f = 0, at = row * stride; f < factors; ++f, at += width) {
          x.read((const T*)groups + at, stride, rows);
          if (dweight) dy.read((const T*)grad + at, stride, rows);
          dweight ? linears[f].backward(x, dy, result, rows) : linears[f].forward(x, result, rows);
          write_rows((T*)out + at, stride, rows, width,
                     [&](Index r, Index d, Index) { return load(result[r] + d); });
        }
      });
      for (Index f = 0; f < factors && dweight; ++f)
        linears[f].write_gradients(dweight + (part * factors + f) * size, nullptr);
    });
  });
}

void project_forward(Arguments& args) {
  const auto groups = args.floats("groups", {kAnySize, kAnySize, kAnySize});
  const Index count = groups.sizes[0], factors = groups.sizes[1], width = groups.sizes[2];
  const float* weight = args.tensor<float>("weight", {factors, width, width});
  void* projected = args.floats("projected", groups.dtype, {count, factors, width});
  const Index parts = args.integer("parts", 1);
  project(args.start(groups.dtype), groups, weight, count, factors, width, parts, projected,
          nullptr, nullptr);
}

void project_backward(Arguments& args) {
  const auto groups = args.floats("groups", {kAnySize, kAnySize, kAnySize});
  const Index count = groups.sizes[0], factors = groups.sizes[1], width = groups.sizes[2];
  const float* weight = args.tensor<float>("weight", {factors, width, width});
  const void* dprojected = args.floats("dprojected", groups.dtype, {count, factors, width});
  void* dgroups = args.floats("dgroups", groups.dtype, {count, factors, width});
  const auto dweight = args.tensor<float>("dweight", {kAnySize, factors, width, width});
  project(args.start(groups.dtype), groups, weight, count, factors, width, dweight.sizes[0],
          dgroups, dprojected, dweight);
}

}  // namespace daga
