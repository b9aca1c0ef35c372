// Adam's step for many parameters in one launch, with torch's default betas. It also
// adds up the partial sums that the ops leave, which would otherwise each take a launch.
#pragma once

#include "cuda/team.h"
#include "shared/arguments.h"

namespace daga {

struct AdamTensor {
  float *values, *mean, *square, *steps;
  float* grad;  // [parts, size]
  Index size;
  int parts;
  int first_team;
  float epsilon;
  bool clears;  // leaves zeros in `grad`
};

struct AdamKernel {
  static constexpr int kThreads = 256;
  static constexpr int kTensors = 56;  // a kernel's arguments may take 4 KB
  static constexpr Index kTeamValues = kThreads * kLanes;
  struct Shared {
    bool last;
  };

  const float* rate;
  int* ticket;
  int count, teams;
  AdamTensor tensors[kTensors];

  void add(AdamTensor tensor) {
    tensor.first_team = teams;
    teams += ceil_div(tensor.size, kTeamValues);
    tensors[count++] = tensor;
  }

  DAGA_INLINE void step(const AdamTensor& t, Index at, Index n) const {
    Vec grad = load(t.grad + at, n);
    for (int part = 1; part < t.parts; ++part) grad += load(t.grad + part * t.size + at, n);
    if (t.clears && sum(equal(grad, Vec{})) < kLanes) store(t.grad + at, Vec{}, n);
    const Vec old = load(t.mean + at, n), mean = old + (grad - old) * 0.1f;
    const Vec square = load(t.square + at, n) * 0.999f + grad * grad * 0.001f;
    // The bias corrections are 1 - beta^steps. The two numbers are log(0.9) and log(0.999).
    const float steps = *t.steps + 1, root = sqrtf(-expm1f(steps * -0.00100050033f));
    const float size = *rate * root / -expm1f(steps * -0.105360516f);
    const Vec spread = each_lane([&](int i) { return sqrtf(square.at[i]) + t.epsilon * root; });
    store(t.values + at, load(t.values + at, n) - mean * size / spread, n);
    store(t.mean + at, mean, n);
    store(t.square + at, square, n);
  }

  DAGA_INLINE void operator()(Team<kThreads> team, Shared& shared) const {
    int own = count - 1;
    while (tensors[own].first_team > team.index) --own;
    const AdamTensor& t = tensors[own];
    team.each_thread([&](int thread) {
      const Index at = (team.index - t.first_team) * kTeamValues + thread * kLanes;
      if (at < t.size) step(t, at, t.size - at);
    });
    // Every team has now read the counts of steps.
    if (team.is_last(ticket, shared.last)) team.each(count, [&](Index i) { ++*tensors[i].steps; });
  }
};
static_assert(sizeof(AdamKernel) <= 4000);

// `updates` is a list of Sums of optim/gpu.py. `stepped` is one of AdamState, for parameters that
// another kernel has moved and whose step is still to be counted. `ticket` holds zero.
void adam(Arguments& args) {
  std::vector<AdamTensor> tensors;
  for (Arguments& state : args.records("stepped"))
    tensors.push_back(
        {nullptr, nullptr, nullptr, state.tensor<float>("steps", {}), nullptr, 0, 0, 0, 0, false});
  for (Arguments& update : args.records("updates")) {
    Arguments state = update.record("state");
    const auto values = state.flat("values");
    const Index size = values.sizes[0], parts = update.integer("parts", 1);
    tensors.push_back({values, state.flat("mean", size), state.flat("square", size),
                       state.tensor<float>("steps", {}), update.flat("sums", parts * size), size,
                       int(parts), 0, float(state.real("epsilon")), update.flag("clears")});
  }
  const float* rate = args.tensor<float>("rate", {});
  int* ticket = args.tensor<int>("ticket", {});
  const Call& call = args.start();
  for (size_t next = 0; next < tensors.size();) {
    AdamKernel kernel{rate, ticket, 0, 0, {}};
    while (next < tensors.size() && kernel.count < AdamKernel::kTensors)
      kernel.add(tensors[next++]);
    launch_teams(call, larger(kernel.teams, 1), kernel);
  }
}

}  // namespace daga
