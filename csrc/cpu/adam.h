// Adam's step on the CPU, with torch's default betas.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/backend.h"
#include "shared/arguments.h"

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
  double rate, epsilon;

  // From an AdamState of optim/table_step.py, for a parameter of `size` numbers.
  static AdamState read(Arguments args, Index size, double rate) {
    return {args.flat("values", size),
            args.flat("mean", size),
            args.flat("square", size),
            args.tensor<float>("steps", {}),
            rate,
            args.real("epsilon")};
  }

  // Counts one more step.
  AdamStep advance() const {
    const double t = ++*steps, root = std::sqrt(1 - std::pow(0.999, t));
    return {values, mean, square, float(rate * root / (1 - std::pow(0.9, t))),
            float(epsilon * root)};
  }
};

// One step of each parameter in `updates`, a list of Update of optim/table_step.py.
void adam(Arguments& args) {
  struct Update {
    AdamState state;
    Tensor<float> grad;
  };
  const double rate = args.real("rate");
  std::vector<Update> updates;
  for (Arguments& update : args.records("updates")) {
    const auto grad = update.flat("grad");
    updates.push_back({AdamState::read(update.record("state"), grad.sizes[0], rate), grad});
  }
  const Call& call = args.start();

  constexpr Index kPiece = 8192;
  struct Piece {
    AdamStep step;
    const float* grad;
    Range range;
  };
  std::vector<Piece> pieces;
  for (const auto& [state, grad] : updates) {
    const AdamStep step = state.advance();
    for (Index at = 0, size = grad.sizes[0]; at < size; at += kPiece)
      pieces.push_back({step, grad, {at, smaller(at + kPiece, size)}});
  }
  launch(call, pieces.size(), 1, pieces.size() * kPiece / 4, [&](Index i, Index) {
    const Piece piece = pieces[i];
    each_word_vector<false>(piece.range.size(), [&](Index d, Index n) {
      piece.step.apply(piece.range.begin + d, load(piece.grad + piece.range.begin + d, n), n);
    });
  });
}

}  // namespace daga
