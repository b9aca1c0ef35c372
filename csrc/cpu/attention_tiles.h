// The arithmetic of factor_attention on the CPU, for one head whose rows are already staged.
//
// A stage is one vector of queries, and a tile is up to three stages against all their keys. A
// tile's scores stay in cache, so the backward pass finds each softmax again without a product to
// spare: two products forward and five backward, with nothing saved between them.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/attention_fetch.h"
#include "cpu/attention_masks.h"
#include "cpu/attention_softmax.h"

namespace daga {

constexpr int kTileStages = 3;
constexpr Index kChunkKeys = 120;

struct Stage {
  LaneRows q, out, dq;  // of head 0
  Bits query;           // counted within the group
  Bits slot;            // of head 0
};

struct LaneProblems {
  Index head, groups[kLanes];
};

// Key is float where all lanes share their keys, and Vec where each lane has its own.
template <class Key>
struct StagedHead : LaneProblems {
  const Stage* stages;
  Index stage_count, stage_step;
  Vec* q;    // [stages, stage_step], as are the next two; the tiles scale it in place
  Vec* out;  // summed over the heads so far; in the backward pass, its gradient
  Vec* dq;
  const float *q_rows, *grad_rows;  // with shared keys: [queries, key_step], q already scaled
  Index queries;

  Sight sight;  // of `biases`
  Index key_step;
  const Key *k, *v;  // [keys, key_step], as are the next two, which are added to
  Key *dk, *dv;
  const Key* biases;  // [keys]
  Bits first_key_slot;
};

// Calls `f(a constant count, first)` for blocks of at most kMost that cover [0, n).
template <int kMost, class F>
DAGA_INLINE void for_blocks(Index n, F f) {
  Index i = 0;
  for (; i + kMost <= n; i += kMost) f(std::integral_constant<int, kMost>{}, i);
  if constexpr (kMost > 4)
    if (i + 4 <= n) f(std::integral_constant<int, 4>{}, i), i += 4;
  if constexpr (kMost > 3)
    if (n - i == 3) f(std::integral_constant<int, 3>{}, i);
  if (n - i == 2) f(std::integral_constant<int, 2>{}, i);
  if (n - i == 1) f(std::integral_constant<int, 1>{}, i);
}

// The same for strips of up to kTileStages vectors, none narrower than need be.
template <class F>
DAGA_INLINE void for_strips(Index n, F f) {
  for (Index first = 0, count; first < n; first += count) {
    count = n - first == 4 ? 2 : smaller(n - first, kTileStages);
    if (count == 3) f(std::integral_constant<int, 3>{}, first);
    if (count == 2) f(std::integral_constant<int, 2>{}, first);
    if (count == 1) f(std::integral_constant<int, 1>{}, first);
  }
}

template <class Element>
struct Strided {
  const Element* data;
  Index across, along;  // to the next row or stage; to the next term of a sum
};

// `finish(r, v, the sum over k of a[r][k] * b[v][k])`, with the sums in registers. `depth` is
// at least 1.
template <int N, class Key, class Finish>
DAGA_INLINE void lane_product(Strided<Key> a, Strided<Vec> b, Index rows, Index depth,
                              RowFetcher& fetcher, Finish finish) {
  constexpr int kRows = kLanes == 16 || N == 1 ? 8 : 12 / N;
  for_blocks<kRows>(rows, [&](auto count, Index first) __attribute__((always_inline)) {
    constexpr int R = decltype(count)::value;
    if constexpr (std::is_same_v<Key, float>) fetcher.advance(depth * R * N);
    Vec sums[R][N];
    DAGA_UNROLL
    for (int r = 0; r < R; ++r) {
      DAGA_UNROLL
      for (int v = 0; v < N; ++v) sums[r][v] = Vec{};
    }
    const Key* left = a.data + first * a.across;
    const Vec* right = b.data;
    Index terms_left = depth;
    do {
      Vec column[N];
      DAGA_UNROLL
      for (int v = 0; v < N; ++v) column[v] = right[v * b.across];
      DAGA_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec word = left[r * a.across] - Vec{};
        DAGA_UNROLL
        for (int v = 0; v < N; ++v) sums[r][v] += word * column[v];
      }
      left += a.along, right += b.along;
    } while (--terms_left);
    DAGA_UNROLL
    for (int r = 0; r < R; ++r) {
      DAGA_UNROLL
      for (int v = 0; v < N; ++v) finish(first + r, v, sums[r][v]);
    }
  });
}

class AttentionTiles {
 public:
  AttentionTiles(const Attention& attention, const Sight* mask_sights)
      : a_(attention), mask_sights_(mask_sights), sums_(kTileStages * (a_.width | 1) * kLanes) {}

  template <class Key>
  __attribute__((noinline)) void run(const StagedHead<Key>& head) {
    const Index floats = head.sight.seen.size() * kTileStages * kLanes;
    scores_.reserve(floats);
    grads_.reserve(a_.backward ? floats : 0);
    for_strips(head.stage_count, [&](auto count, Index first) { tile<count()>(head, first); });
  }

  RowFetcher fetcher;  // for shared keys

 private:
  // The keys that any query of a tile sees, and the first that the mask or causality touches.
  template <class Key>
  Sight tile_sight(const StagedHead<Key>& head, const Stage* stages, int count) const {
    Sight sight{head.sight.seen, head.sight.seen.end};
    auto narrow = [&](const Sight& by) {
      sight = {{larger(sight.seen.begin, by.seen.begin), smaller(sight.seen.end, by.seen.end)},
               smaller(sight.unbiased, by.unbiased)};
    };
    if (a_.causal)
      narrow({{0, Index(stages[count - 1].query[kLanes - 1]) + 1}, Index(stages[0].query[0]) + 1});
    if (a_.mask) {
      Sight any{{a_.mask.keys, 0}, a_.mask.keys};
      for (const Stage* stage = stages; stage < stages + count; ++stage)
        for (int l = 0; l < kLanes; ++l)
          if (stage->q.at[l] >= 0)
            any.include(mask_sights_[a_.mask.row(head.groups[l], head.head, stage->query[l])]);
      narrow(any);
    }
    return sight;
  }

  static LaneRows rows_in(const PairMatrix& matrix, const Stage& stage, const LaneProblems& head,
                          Index key) {
    LaneRows rows;
    for (int l = 0; l < kLanes; ++l)
      rows.at[l] = stage.q.at[l] < 0
                       ? -1
                       : matrix.row(head.groups[l], head.head, stage.query[l]) * matrix.keys + key;
    return rows;
  }

  // These two take one stage of scores that are [keys, step].
  __attribute__((noinline)) static void read_pairs(const PairMatrix& matrix, const Stage& stage,
                                                   const LaneProblems& head, Range keys, float by,
                                                   Vec* scores, Index step) {
    const LaneRows rows = rows_in(matrix, stage, head, keys.begin);
    add_rows_to_lanes(matrix.data, rows, keys.size(), by, scores, step);
  }
  __attribute__((noinline)) static void write_pairs(const PairMatrix& matrix, const Stage& stage,
                                                    const LaneProblems& head, Range keys, Vec by,
                                                    const Vec* scores, Index step) {
    const LaneRows rows = rows_in(matrix, stage, head, keys.begin);
    add_lanes_to_rows(matrix.data, rows, keys.size(), by, scores, step);
  }

  // scores [keys, N] = rows [keys, width] . own [N, width]
  template <int N, class Key>
  __attribute__((noinline)) void dots(const StagedHead<Key>& head, const Key* rows, Range keys,
                                      const Vec* own, Vec* scores) {
    lane_product<N, Key>({rows + keys.begin * head.key_step, head.key_step, 1},
                         {own, head.stage_step, 1}, keys.size(), a_.width, fetcher,
                         [=](Index j, int v, Vec sum) { scores[j * N + v] = sum; });
  }

  // sums [N, width] = or += scores [keys, N] . rows [keys, width]
  template <int N, class Key>
  __attribute__((noinline)) void mix(const StagedHead<Key>& head, const Key* rows, Range keys,
                                     const Vec* scores, bool add, Vec* sums) {
    lane_product<N, Key>({rows + keys.begin * head.key_step, 1, head.key_step}, {scores, 1, N},
                         a_.width, keys.size(), fetcher,
                         [=, step = head.stage_step](Index d, int v, Vec sum) {
                           sums[v * step + d] = add ? sums[v * step + d] + sum : sum;
                         });
  }

  // sums [keys, width] += scores [keys, N] . own [N, width], in each lane.
  template <int N>
  __attribute__((noinline)) void spread(const StagedHead<Vec>& head, const Vec* scores, Range keys,
                                        const Vec* own, Vec* sums) const {
    const Index width = a_.width, step = head.key_step, stage_step = head.stage_step;
    for_blocks<3>(keys.size(), [&](auto count, Index first) {
      constexpr int R = decltype(count)::value;
      Vec by[R * N], *to = sums + (keys.begin + first) * step;
      DAGA_UNROLL
      for (int i = 0; i < R * N; ++i) by[i] = scores[first * N + i];
      for (Index d = 0; d < width; ++d) {
        Vec column[N];
        DAGA_UNROLL
        for (int v = 0; v < N; ++v) column[v] = own[v * stage_step + d];
        DAGA_UNROLL
        for (int r = 0; r < R; ++r) {
          Vec sum = to[r * step + d];
          DAGA_UNROLL
          for (int v = 0; v < N; ++v) sum += by[r * N + v] * column[v];
          to[r * step + d] = sum;
        }
      }
    });
  }

  template <int N>
  void add_key_gradients(const StagedHead<Vec>& head, Index first, Range keys, const Vec* weights,
                         const Vec* grads) const {
    spread<N>(head, grads, keys, head.q + first * head.stage_step, head.dk);
    spread<N>(head, weights, keys, head.out + first * head.stage_step, head.dv);
  }

  // N vectors of sums [rows, step] += left [rows, depth] . right [depth, step]
  template <int N>
  __attribute__((noinline)) void add_product(Strided<float> left, const Vec* right, Index step,
                                             Index rows, Index depth, Vec* sums) {
    lane_product<N, float>({left.data, left.across, 1}, {right, 1, step}, rows, depth, fetcher,
                           [=](Index j, int v, Vec sum) { sums[j * step + v] += sum; });
  }

  // Shared keys sum over the lanes too, which makes these plain matrix products.
  template <int N>
  void add_key_gradients(const StagedHead<float>& head, Index first, Range keys, const Vec* weights,
                         const Vec* grads) {
    const Index step = head.key_step, queries = smaller(N * kLanes, head.queries - first * kLanes);
    auto add = [&](float* sums, const Vec* scores, const float* rows) {
      const Strided<float> left{reinterpret_cast<const float*>(scores), N * kLanes, 1};
      const Vec* right = reinterpret_cast<const Vec*>(rows + first * kLanes * step);
      Vec* to = reinterpret_cast<Vec*>(sums + keys.begin * step);
      for_strips(step / kLanes, [&](auto count, Index d) {
        add_product<count()>(left, right + d, step / kLanes, keys.size(), queries, to + d);
      });
    };
    add(head.dk, grads, head.q_rows);
    add(head.dv, weights, head.grad_rows);
  }

  template <int N, class Key>
  DAGA_INLINE void add_biases(const StagedHead<Key>& head, const Stage* stages, Index unmasked,
                              Range keys, Vec* logits) const {
    for (Index j = larger(keys.begin, head.sight.unbiased); j < keys.end; ++j)
      for (int v = 0; v < N; ++v) logits[(j - keys.begin) * N + v] += head.biases[j];
    const Range masked{larger(keys.begin, unmasked), keys.end};
    for (int v = 0; v < N && masked.size() > 0; ++v) {
      Vec* column = logits + (masked.begin - keys.begin) * N + v;
      if (a_.mask) read_pairs(a_.mask, stages[v], head, masked, 1, column, N);
      for (Index j = masked.begin; j < masked.end && a_.causal; ++j, column += N)
        *column = stages[v].query < uint32_t(j) ? splat(-INFINITY) : *column;
    }
  }

  template <int N, class Key>
  __attribute__((noinline)) void tile(const StagedHead<Key>& head, Index first) {
    const Stage* stages = head.stages + first;
    const Sight sight = tile_sight(head, stages, N);
    const Range seen = sight.seen;
    const Index h = head.head, step = head.stage_step, width = a_.width;
    Vec *q = head.q + first * step, *out = head.out + first * step;
    if (seen.size() <= 0) {
      if (a_.backward || h == 0)
        std::fill_n(a_.backward ? head.dq + first * step : out, N * step, Vec{});
      return;
    }

    auto scale = [by = a_.scale, step, width](Vec* values) {
      for (Index d = 0; d < width; ++d)
        for (int v = 0; v < N; ++v) values[v * step + d] *= by;
    };
    // A chunk's keys and scores stay in the nearest caches between the steps that use them.
    auto each_chunk = [&](auto f) __attribute__((always_inline)) {
      for (Index j = seen.begin; j < seen.end; j += kChunkKeys)
        f(Range{j, smaller(j + kChunkKeys, seen.end)}, (j - seen.begin) * N);
    };
    Bits slots[N];
    for (int v = 0; v < N; ++v) slots[v] = stages[v].slot + uint32_t(h);
    LaneSoftmax<N> softmax(a_, slots, head.first_key_slot);
    Vec *scores = scores_.vectors(), *grads = grads_.vectors();
    const float head_share = 1.f / a_.heads;

    scale(q);
    each_chunk([&](Range keys, Index at) __attribute__((always_inline)) {
      dots<N>(head, head.k, keys, q, scores + at);
      add_biases<N>(head, stages, sight.unbiased, keys, scores + at);
      softmax.find_top(scores + at, keys.size());
    });

    if (!a_.backward) {
      Vec* sums = sums_.vectors();
      each_chunk([&](Range keys, Index at) __attribute__((always_inline)) {
        softmax.weigh(scores + at, keys);
        mix<N>(head, head.v, keys, scores + at, at > 0, sums);
      });
      for (int v = 0; v < N; ++v, out += step, sums += step) {
        const Vec factor = softmax.kept_factor(v), by = factor * head_share;
        for (Index d = 0; d < width; ++d) out[d] = (h ? out[d] : Vec{}) + sums[d] * by;
        if (a_.weights)
          write_pairs(a_.weights, stages[v], head, seen, factor * a_.share_in(a_.weights),
                      scores + v, N);
      }
      return;
    }

    // `grads` are `heads` times the weights' gradients, until `differentiate` divides.
    each_chunk([&](Range keys, Index at) __attribute__((always_inline)) {
      dots<N>(head, head.v, keys, out, grads + at);
      for (int v = 0; v < N && a_.weights_grad; ++v)
        read_pairs(a_.weights_grad, stages[v], head, keys, a_.share_in(a_.weights_grad) * a_.heads,
                   grads + at + v, N);
      softmax.weigh(scores + at, grads + at, keys);
    });
    each_chunk([&](Range keys, Index at) __attribute__((always_inline)) {
      softmax.differentiate(scores + at, grads + at, keys.size(), head_share);
      mix<N>(head, head.k, keys, grads + at, at > 0, head.dq + first * step);
      add_key_gradients<N>(head, first, keys, scores + at, grads + at);
      for (int v = 0; v < N && a_.mask_grad; ++v)
        write_pairs(a_.mask_grad, stages[v], head, keys, splat(1), grads + at + v, N);
    });
    scale(head.dq + first * step);
  }

  const Attention& a_;
  const Sight* mask_sights_;
  Scratch sums_, scores_, grads_;
};

}  // namespace daga
