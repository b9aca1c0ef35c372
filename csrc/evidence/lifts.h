// The network of models/counts/network.py, on one request's counts while they are still in cache.
// Each lane holds one candidate.
#pragma once

#include "cpu/lanes.h"
#include "cpu/product.h"
#include "evidence/candidates.h"

namespace daga {

struct LiftNetwork {
  std::vector<float> w1, b1;  // [counts, hidden], [hidden]
  std::vector<float> w2, b2;  // [hidden, hidden], [hidden]
  std::vector<float> slopes;  // [hidden]
  float offset;
  Index hidden = slopes.size(), counts = w1.size() / larger(hidden, 1);
};

// One thread's scratch.
class Lifter {
 public:
  void lift(const LiftNetwork& network, const Candidates& found, float* lifts) {
    if (!found.size()) return;
    fold_constants(network, found);
    const Index hidden = network.hidden;
    for (Scratch* scratch : {&inputs_, &first_, &second_})
      scratch->reserve(larger(network.counts, hidden) * kBlock);
    for (Index first = 0; first < found.size(); first += kBlock) {
      const Index size = smaller(kBlock, found.size() - first);
      read_block(found, first, network.counts);
      product({first_.data(), kBlock}, {weights_.data(), 1, hidden}, {inputs_.data(), kBlock},
              hidden, size, varying_.size());
      for (Index h = 0; h < hidden; ++h)
        for (Index v = 0; v < kVectors; ++v) {
          Vec& sums = first_.vectors()[h * kVectors + v];
          sums = tanh_of(sums + bias_[h]);
        }
      product({second_.data(), kBlock}, {network.w2.data(), 1, hidden}, {first_.data(), kBlock},
              hidden, size, hidden);
      Vec totals[kVectors] = {};
      for (Index h = 0; h < hidden; ++h)
        for (Index v = 0; v < kVectors; ++v)
          totals[v] +=
              network.slopes[h] * tanh_of(second_.vectors()[h * kVectors + v] + network.b2[h]);
      for (Index v = 0; v * kLanes < size; ++v)
        store(lifts + first + v * kLanes, totals[v] + network.offset, size - v * kLanes);
    }
  }

 private:
  static constexpr Index kVectors = kTileVectors, kBlock = kVectors * kLanes;  // candidates

  // About half of the counts are the same for all of a request's candidates. Those join the bias.
  void fold_constants(const LiftNetwork& network, const Candidates& found) {
    const Index hidden = network.hidden;
    const float* first_row = found.row(0);
    uint32_t differs[kAllCounts + kLanes];
    each_word_vector<false>(network.counts, [&](Index i, Index n) {
      const Bits first = Bits(load(first_row + i, n));
      Bits changed{};
      for (Index c = 1; c < found.size(); ++c) changed |= first ^ Bits(load(found.row(c) + i, n));
      memcpy(differs + i, &changed, sizeof changed);
    });
    bias_ = network.b1;
    varying_.clear(), weights_.clear();
    for (Index count = 0; count < network.counts; ++count) {
      const float* weights = network.w1.data() + count * hidden;
      if (std::all_of(weights, weights + hidden, [](float weight) { return weight == 0; }))
        continue;
      if (differs[count]) {
        varying_.push_back(count);
        weights_.insert(weights_.end(), weights, weights + hidden);
        continue;
      }
      const float value = on_log_scale(splat(first_row[count]), splat(kGains[count]))[0];
      for (Index h = 0; h < hidden; ++h) bias_[h] += value * weights[h];
    }
  }

  // Leaves the varying counts of a block of candidates in `inputs_`, as [count, candidate].
  void read_block(const Candidates& found, Index first, Index counts) {
    for (Index v = 0; v < kVectors; ++v) {
      LaneRows rows;
      for (Index lane = 0; lane < kLanes; ++lane)
        rows.at[lane] = smaller(first + v * kLanes + lane, found.size() - 1) * counts;
      Vec columns[kAllCounts + kLanes];
      into_lanes(found.row(0), rows, counts, columns);
      for (size_t i = 0; i < varying_.size(); ++i)
        inputs_.vectors()[i * kVectors + v] =
            on_log_scale(columns[varying_[i]], splat(kGains[varying_[i]]));
    }
  }

  std::vector<Index> varying_;
  std::vector<float> weights_, bias_;  // of the first layer, for the varying counts
  Scratch inputs_, first_, second_;
};

}  // namespace daga
