// Adam's step on a table, straight from the factors of its gradient.
#pragma once

#include <optional>

#include "cpu/catalog_gradient.h"
#include "cpu/history.h"

namespace daga {

// From a HistoryUpdate of optim/cpu.py.
struct HistoryUpdate {
  const Tensor<float> table;
  const AdamState state;
  const BagGradient factors;

  HistoryUpdate(Arguments args, double rate)
      : table(args.record("state").tensor<float>("values", {kAnySize, kAnySize})),
        state(AdamState::read(args.record("state"), table.sizes[0] * table.sizes[1], rate)),
        factors(BagGradient::read(args.record("factors"), table.sizes[0], table.sizes[1])) {}

  HistoryGradient start(const Call& call) const {
    return {call, factors, {nullptr, table.sizes[1], state.advance(), false}};
  }
};

void history_step(Arguments& args) {
  const HistoryUpdate history(args.record("history"), args.real("rate"));
  const Call& call = args.start();
  history.start(call).run(call);
}

// Steps an item table and writes its bias's gradient. A `history` table of the same shape takes its
// step in the same pass, so that its wait for memory hides behind the products too.
void catalog_step(Arguments& args) {
  const SoftmaxGradient factors(args.record("factors"));
  const Index items = factors.in.items, width = factors.in.width;
  const AdamState state = AdamState::read(args.record("state"), items * width, args.real("rate"));
  float* scratch = args.tensor<float>("scratch", {items, width});
  float* dbias = args.tensor<float>("dbias", {items});
  std::optional<HistoryUpdate> history;
  if (args.given("history")) {
    history.emplace(args.record("history"), state.rate);
    args.require(history->table.sizes[0] == items && history->table.sizes[1] == width,
                 "the two tables must have one shape");
  }
  const Call& call = args.start();
  if (!history) return factors.run(call, scratch, dbias, state.advance(), nullptr);
  const HistoryGradient gradient = history->start(call);
  factors.run(call, scratch, dbias, state.advance(), &gradient);
}

}  // namespace daga
