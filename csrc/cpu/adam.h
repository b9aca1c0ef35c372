// Adam's step on the CPU, with torch's default betas and epsilon.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/backend.h"
#include "shared/bind.h"

namespace daga {

struct AdamStep {
  float *values, *mean, *square;  // all null for no step
  float rate, epsilon;            // with the bias corrections

  DAGA_INLINE void apply(Index at, Vec grad, Index n) const {
    for (const float* stream : {values, mean, square})  // from the outer caches
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(stream + at) + 2048));
    const Vec old = load(mean + at, n), m = old + (grad - old) * 0.1f;
    const Vec v = load(square + at, n) * 0.999f + grad * grad * 0.001f;
    store(mean + at, m, n);
    store(square + at, v, n);
    store(values + at, load(values + at, n) - m * rate / (square_root(v) + epsilon), n);
  }
};

struct AdamState {
  float *values, *mean, *square, *steps;
  double rate;

  // Counts one more step.
  AdamStep advance() const {
    if (!values) return {};
    const double t = ++*steps, root = std::sqrt(1 - std::pow(0.999, t));
    return {values, mean, square, float(rate * root / (1 - std::pow(0.9, t))), float(1e-8 * root)};
  }
};

template <>
struct Argument<AdamState> {
  using Passed = std::tuple<uintptr_t, uintptr_t, uintptr_t, uintptr_t, double>;
  static AdamState convert(const Passed& passed, int*) {
    const auto [values, mean, square, steps, rate] = passed;
    return {(float*)values, (float*)mean, (float*)square, (float*)steps, rate};
  }
};

// Takes each parameter's state, gradient and size.
void adam(const Call& call, std::vector<AdamState> states, std::vector<const float*> grads,
          std::vector<Index> sizes) {
  constexpr Index kPiece = 8192;
  struct Piece {
    AdamStep step;
    const float* grad;
    Range range;
  };
  std::vector<Piece> pieces;
  for (size_t i = 0; i < states.size(); ++i) {
    const AdamStep step = states[i].advance();
    for (Index at = 0; at < sizes[i]; at += kPiece)
      pieces.push_back({step, grads[i], {at, smaller(at + kPiece, sizes[i])}});
  }
  launch(call, pieces.size(), 1, pieces.size() * kPiece / 4, [&](Index i, Index) {
    const Piece piece = pieces[i];
    each_word_vector<false>(piece.range.size(), [&](Index d, Index n) {
      piece.step.apply(piece.range.begin + d, load(piece.grad + piece.range.begin + d, n), n);
    });
  });
}

}  // namespace daga
