// factor_attention's entry point. Include the device's `run_attention` first.
#pragma once

#include <cmath>

#include "shared/attention.h"
#include "shared/ragged.h"

namespace daga {

// Without `grad`, the forward pass.
void attention(const Call& call, const void* q, const void* k, const void* v, const float* bias,
               const Index* offsets, const Index* seed, double rate, Index count, Index rows,
               Index factors, Index heads, Index width, Index stride, const void* grad, void* out,
               float* softmaxes) {
  const float scale = 1 / std::sqrt(double(width));
  const AttentionShape shape{rows, factors, heads, width, stride, scale, {seed, rate}};
  with_dtype(call.dtype, [&](auto tag) {
    using T = decltype(tag);
    const AttentionBuffers<T> io{
        {(const T*)q, (const T*)k, (const T*)v, (const T*)grad}, bias, (T*)out, softmaxes};
    run_attention(call, shape, Groups{offsets, count, rows, call.fault}, io);
  });
}

}  // namespace daga
