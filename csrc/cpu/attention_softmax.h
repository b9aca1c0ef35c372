// The softmax of N vectors of queries, and its gradient. Scores lie as [keys, N], so each lane has
// a softmax of its own and nothing is summed across lanes. Every step takes a run of keys.
#pragma once

#include <cfloat>

#include "cpu/backend.h"
#include "shared/attention.h"

namespace daga {

// exp(-x) for x >= 0, within 2e-7 near 0, and exactly 0 from 88 on. NaN stays NaN. It takes a third
// fewer multiplications than `exp_of`, by giving up digits where the result is tiny.
DAGA_INLINE Vec decay(Vec x) {
  const float round = 12582912.f + 127;  // 1.5 * 2^23 rounds the sum; 127 is the exponent's bias
  const Vec t = at_most(x, 88) * -1.44269504f, shifted = t + round, r = t - (shifted - round);
  const Vec tail = ((r * 0.00132647274f + 0.00967151297f) * r + 0.0555073375f) * r + 0.240222421f;
  return ((tail * r + 0.693146978f) * r + 1.f) * Vec(Bits(shifted) << 23);
}

template <int N>
class LaneSoftmax {
 public:
  LaneSoftmax(const Attention& attention, const Bits (&query_slots)[N], Bits first_key_slot)
      : dropout_(attention.dropout),
        slot_step_(attention.problems()),
        first_key_slot_(first_key_slot) {
    each([&](int v) {
      top_[v] = splat(-FLT_MAX), total_[v] = weighted_[v] = Vec{};
      query_slots_[v] = query_slots[v];
    });
  }

  // First, for all keys.
  DAGA_INLINE void find_top(const Vec* logits, Index keys) {
    for (Index j = 0; j < keys; ++j, logits += N)
      each([&](int v) { top_[v] = logits[v] > top_[v] ? logits[v] : top_[v]; });
  }

  // Second, in the forward pass: logits become weights after dropout, short of `kept_factor`.
  DAGA_INLINE void weigh(Vec* scores, Range keys) {
    each_weight(scores, keys,
                [&](Index at, int, Vec weight, auto kept) { scores[at] = kept ? weight : Vec{}; });
  }

  // Second, in the backward pass. A dropped weight is left negative, to save drawing it again.
  DAGA_INLINE void weigh(Vec* scores, Vec* grads, Range keys) {
    each_weight(scores, keys, [&](Index at, int v, Vec weight, auto kept) {
      scores[at] = kept ? weight : -weight;
      weighted_[v] += weight * (kept ? grads[at] : Vec{});
    });
  }

  DAGA_INLINE Vec kept_factor(int v) const { return inverse(v) * dropout_.gain; }

  // Third: leaves the weights as the output used them, and the gradients of the logits, both
  // times `by`.
  DAGA_INLINE void differentiate(Vec* scores, Vec* grads, Index keys, float by) const {
    Vec factor[N], mean[N];
    each([&](int v) { factor[v] = kept_factor(v) * by, mean[v] = weighted_[v] * inverse(v); });
    auto run = [&](auto kept) {
      for (Index j = 0; j < keys; ++j, scores += N, grads += N)
        each([&](int v) {
          const Vec weight = scores[v] * factor[v];
          grads[v] = weight * (kept(weight) ? grads[v] - mean[v] : mean[v]);
          scores[v] = kept(weight) ? weight : Vec{};
        });
    };
    if (dropout_.seed) return run([](Vec weight) { return ~(weight < 0.f); });
    run([](Vec) { return true; });
  }

 private:
  template <class F>
  static DAGA_INLINE void each(F f) {
    DAGA_UNROLL
    for (int v = 0; v < N; ++v) f(v);
  }

  DAGA_INLINE Vec inverse(int v) const { return total_[v] == 0.f ? Vec{} : 1.f / total_[v]; }

  template <class Use>
  DAGA_INLINE void each_weight(const Vec* logits, Range keys, Use use) {
    auto run = [&](auto kept) {
      for (Index j = keys.begin, at = 0; j < keys.end; ++j, at += N)
        each([&](int v) {
          const Vec weight = decay(top_[v] - logits[at + v]);
          total_[v] += weight;
          use(at + v, v, weight, kept(v, j));
        });
    };
    if (!dropout_.seed) return run([](int, Index) { return true; });
    run([&, seed = *dropout_.seed](int v, Index j) {
      return dropout_.keeps(seed, query_slots_[v], first_key_slot_ + uint32_t(j) * slot_step_);
    });
  }

  const Dropout dropout_;
  const uint32_t slot_step_;
  const Bits first_key_slot_;
  Bits query_slots_[N];
  Vec top_[N], total_[N], weighted_[N];
};

}  // namespace daga
