// The parts of discriminator_loss that a GPU leaves to torch.
#pragma once

#include "cpu/buckets.h"
#include "cpu/linear.h"

namespace daga {

// Without `dweight`, out[g, f] = weight[f] * groups[g, f]. With it, `out` is the gradient of
// `groups` and `dweight` [shares, factors, width, width], which the caller sums over shares.
void project(const Call& call, const void* groups, const float* weight, Index count, Index factors,
             Index width, Index shares, void* out, const void* grad, float* dweight) {
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Index stride = factors * width, size = width * width;
    launch(call, shares, 1, count * stride, [&](Index share, Index) {
      std::vector<Linear<kPaired<T>, kOutByIn>> linears;
      for (Index f = 0; f < factors; ++f) {
        auto& linear = linears.emplace_back(width, width);
        dweight ? linear.prepare_backward(weight + f * size)
                : linear.prepare_forward(weight + f * size, nullptr);
      }
      WordRows<kPaired<T>> x(width), dy(width);
      const FloatRows result(width);
      each_chunk(share_of(count, share, shares), [&](Index row, Index rows) {
        for (Index f = 0, at = row * stride; f < factors; ++f, at += width) {
          x.read((const T*)groups + at, stride, rows);
          if (dweight) dy.read((const T*)grad + at, stride, rows);
          dweight ? linears[f].backward(x, dy, result, rows) : linears[f].forward(x, result, rows);
          write_rows((T*)out + at, stride, rows, width,
                     [&](Index r, Index d, Index) { return load(result[r] + d); });
        }
      });
      for (Index f = 0; f < factors && dweight; ++f)
        linears[f].write_gradients(dweight + (share * factors + f) * size, nullptr);
    });
  });
}

// order[starts[row] to starts[row + 1]] are the draws that took that row. `starts` is [rows + 2].
void sort_draws(const Call&, const Index* negatives, Index draws, Index rows, Index* starts,
                Index* order) {
  counting_sort(
      rows, starts, [&](Index) { return order; },
      [&](auto put) {
        for (Index draw = 0; draw < draws; ++draw)
          if (negatives[draw] >= 0) put(negatives[draw], draw);
      });
}

}  // namespace daga
