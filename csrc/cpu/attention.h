// factor_attention on the CPU. Two schedules fill the lanes of shared/attention.h:
//   small groups: a lane is one factor of one group, and groups of like size run together;
//   large groups: a lane is one row, and the group's other rows are broadcast.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/lanes.h"
#include "shared/attention.h"
#include "shared/ragged.h"

namespace daga {

constexpr Index kLargeGroup = 28;

// Other is Vec for small groups and float for large ones.
template <class Other>
struct StagedHead {
  using Lane = Vec;
  using Sum = Vec*;
  static constexpr int kBlock = kLanes == 16 ? 8 : 4;

  Index size, keys, width, step;  // `step` elements from one row of `others` to the next
  const Vec* own[4];              // by Operand: [width]
  const Other* others[4];         // by Operand: [size, step]
  const Other* biases;            // [size]
  const Other* softmaxes;         // [3, softmax_step]
  Index softmax_step;
  Vec bias_of_own;
  Bits slot_of_own, first_slot;
  uint32_t slot_step;

  static DAGA_INLINE Vec lanes(Other x) { return x - Vec{}; }
  DAGA_INLINE Vec own_bias() const { return bias_of_own; }
  DAGA_INLINE Vec bias(Index j) const { return lanes(biases[j]); }
  DAGA_INLINE Bits own_slot() const { return slot_of_own; }
  DAGA_INLINE Bits slot(Index j) const { return first_slot + uint32_t(j) * slot_step; }
  DAGA_INLINE Softmax<Vec> softmax(Index j) const {
    return {lanes(softmaxes[j]), lanes(softmaxes[softmax_step + j]),
            lanes(softmaxes[2 * softmax_step + j])};
  }

  template <Operand kOwn, Operand kOther, int N>
  DAGA_INLINE void dots(Index j, Vec (&out)[N]) const {
    const Vec* mine = own[kOwn];
    const Other* rows = others[kOther] + j * step;
    Vec total[N] = {};
    for (Index d = 0; d < width; ++d) {
      DAGA_UNROLL
      for (int b = 0; b < N; ++b) total[b] += mine[d] * rows[b * step + d];
    }
    DAGA_UNROLL
    for (int b = 0; b < N; ++b) out[b] = total[b];
  }

  template <Operand kOther, int N>
  DAGA_INLINE void add(Vec* sum, Vec by, const Vec (&weights)[N], Index j) const {
    const Index n = width, stride = step;
    const Other* rows = others[kOther] + j * stride;
    Vec w[N];
    DAGA_UNROLL
    for (int b = 0; b < N; ++b) w[b] = weights[b];
    for (Index d = 0; d < n; ++d) {
      Vec total = j ? sum[d] * by : Vec{};  // the first block starts the sum
      DAGA_UNROLL
      for (int b = 0; b < N; ++b) total += w[b] * rows[b * stride + d];
      sum[d] = total;
    }
  }

  // The three passes, kept out of line so that both dtypes share their code.
  __attribute__((noinline, flatten)) void add_output(const AttentionShape& shape, Vec* sum,
                                                     Vec* out, bool first_head) const {
    const Vec factor = attend(shape, *this, sum);
    for (Index d = 0; d < width; ++d) out[d] = (first_head ? Vec{} : out[d]) + sum[d] * factor;
  }
  __attribute__((noinline, flatten)) void query_pass(const AttentionShape& shape, Vec* dq,
                                                     Vec* softmax, Index step) const {
    const auto found = query_gradient(shape, *this, dq);
    softmax[0] = found.top, softmax[step] = found.inverse, softmax[2 * step] = found.mean_grad;
  }
  __attribute__((noinline, flatten)) void key_pass(const AttentionShape& shape, Vec* dk,
                                                   Vec* dv) const {
    key_gradients(shape, *this, dk, dv);
  }
};

// One thread's scratch and its two schedules. A stage is the row, or rows, in one vector's lanes.
template <class T>
class AttentionWorker {
 public:
  AttentionWorker(const AttentionShape& shape, const AttentionBuffers<T>& io)
      : shape_(shape),
        io_(io),
        padded_(round_up(shape.width, kLanes)),
        sums_(2 * padded_ * kLanes) {
    sums_.zero();
  }

  // Lane l is factor (first + l) % factors of groups[(first + l) / factors], largest first.
  void small(const std::vector<Range>& groups, Index first) {
    Range group[kLanes];
    Index factor[kLanes], keys = 0;
    for (Index l = 0, g = first / shape_.factors, f = first % shape_.factors; l < kLanes; ++l) {
      group[l] = g < Index(groups.size()) ? groups[g] : Range{0, 0};
      factor[l] = f;
      keys = larger(keys, keys_of(group[l]));
      if (++f == shape_.factors) f = 0, ++g;
    }
    const Index size = group[0].size();
    plan(
        size, [&](Index i, int l) { return i < group[l].size() ? group[l].begin + i : -1; },
        factor);

    warm(groups, first);
    StagedHead<Vec> head = new_head<Vec>(size, keys, step());
    for (int o = 0; o < 4; ++o) head.others[o] = staged(o, 0);
    head.biases = biases();
    head.softmaxes = softmaxes();
    head.softmax_step = size;
    for (Index h = 0; h < shape_.heads; ++h) {
      head.first_slot = stages_[0].slot + uint32_t(h);
      run(head, h, 4);
    }
  }

  // One factor of the rows `own` of a group. Gradients need the whole group.
  void large(Range group, Range own, Index f) {
    Index factor[kLanes];
    std::fill_n(factor, kLanes, f);
    plan(
        ceil_div(own.size(), kLanes),
        [&](Index i, int l) {
          const Index row = own.begin + i * kLanes + l;
          return row < own.end ? row : -1;
        },
        factor);

    const Index size = group.size(), width = shape_.width;
    plain_.reserve(size * (4 * width + 1));
    auto plain = [&](int operand) { return plain_.data() + operand * size * width; };
    StagedHead<float> head = new_head<float>(size, keys_of(group), width);
    for (int o = 0; o < 4; ++o) head.others[o] = plain(o);
    for (Index j = 0; j < size; ++j) plain(4)[j] = io_.bias_of(group.begin + j);
    head.biases = plain(4);
    head.softmaxes = reinterpret_cast<float*>(softmaxes());
    head.softmax_step = stages_.size() * kLanes;
    for (Index h = 0; h < shape_.heads; ++h) {
      for (Index j = 0; j < size; ++j) {
        const Index row = group.begin + j,
                    at = row * shape_.stride + (f * shape_.heads + h) * width;
        for (int o = io_.backward() ? kQuery : kKey; o < kGrad; ++o)
          convert(io_.in[o] + at, plain(o) + j * width, width);
        if (io_.backward() && h == 0)
          convert(io_.in[kGrad] + (row * shape_.factors + f) * width, plain(kGrad) + j * width,
                  width);
      }
      head.first_slot = Bits{} + uint32_t(group.begin * shape_.problems() + f * shape_.heads + h);
      run(head, h, io_.backward() ? 4 : 1);
    }
  }

 private:
  struct Stage {
    LaneRows input, pooled, grad;  // of head 0 in q, k and v; in the output; in dq, dk and dv
    Bits slot;
  };

  // Reads the task's rows in the order of memory, which is much quicker than a head at a time.
  void warm(const std::vector<Range>& groups, Index first) const {
    const Index factors = shape_.factors, size = shape_.heads * shape_.width;
    const Index end = smaller(first + kLanes, groups.size() * factors);
    for (Index g = first / factors; g * factors < end; ++g) {
      const Index from = larger(first - g * factors, 0), to = smaller(end - g * factors, factors);
      for (Index row = groups[g].begin; row < groups[g].end; ++row)
        for (int o = kQuery; o < kGrad; ++o) {
          const T* values = io_.in[o] + row * shape_.stride;
          for (Index d = from * size; d < to * size; d += 64 / sizeof(T))
            *(const volatile char*)(values + d);
        }
    }
  }

  // Rows up to the last one that is not masked as a key, and at least one.
  Index keys_of(Range group) const {
    while (group.size() > 1 && io_.bias_of(group.end - 1) == -INFINITY) --group.end;
    return group.size();
  }

  // Odd, which keeps the stages off each other's cache sets.
  Index step() const { return shape_.width | 1; }
  Index operand_size() const { return stages_.size() * step() + kLanes; }
  Vec* staged(int operand, Index i) const {
    return lanes_.vectors() + operand * operand_size() + i * step();
  }
  Vec* biases() const { return staged(4, 0); }
  Vec* softmaxes() const { return biases() + stages_.size(); }

  template <class RowOf>
  void plan(Index count, RowOf row_of, const Index* factor) {
    stages_.resize(count);
    lanes_.reserve((4 * operand_size() + 4 * count) * kLanes);
    for (Index i = 0; i < count; ++i) {
      Stage& stage = stages_[i];
      for (int l = 0; l < kLanes; ++l) {
        const Index row = row_of(i, l), at = row * shape_.factors + factor[l];
        stage.input.at[l] =
            row < 0 ? -1 : row * shape_.stride + factor[l] * shape_.heads * shape_.width;
        stage.pooled.at[l] = row < 0 ? -1 : at * shape_.width;
        stage.grad.at[l] = row < 0 ? -1 : shape_.gradient_at(row, 0, factor[l] * shape_.heads);
        stage.slot[l] = uint32_t(at * shape_.heads);
        biases()[i][l] = row < 0 ? -INFINITY : io_.bias_of(row);
      }
      if (io_.backward()) into_lanes(io_.in[kGrad], stage.pooled, shape_.width, staged(kGrad, i));
    }
  }

  template <class Other>
  StagedHead<Other> new_head(Index size, Index keys, Index step) const {
    StagedHead<Other> head{};
    head.size = size, head.keys = keys, head.width = shape_.width, head.step = step;
    head.slot_step = uint32_t(shape_.problems());
    return head;
  }

  // Head h of every stage, with the first `operands` of q, k and v moved into lanes.
  template <class Other>
  void run(StagedHead<Other>& head, Index h, int operands) {
    const Index count = stages_.size(), width = shape_.width;
    for (int o = 0; o < smaller(operands, kGrad); ++o)
      for (Index i = 0; i < count; ++i)
        into_lanes(io_.in[o] + h * width, stages_[i].input, width, staged(o, i));
    auto move_to = [&](Index i) {
      for (int o = 0; o < 4; ++o) head.own[o] = staged(o, i);
      head.bias_of_own = biases()[i];
      head.slot_of_own = stages_[i].slot + uint32_t(h);
    };
    Vec *first = sums_.vectors(), *second = first + padded_;
    for (Index i = 0; i < count; ++i) {
      move_to(i);
      if (io_.backward()) {
        head.query_pass(shape_, first, softmaxes() + i, count);
        out_of_lanes(first, stages_[i].grad, width, io_.out + shape_.gradient_at(0, kQuery, h));
      } else {
        Vec* out = staged(kGrad, i);  // free in the forward pass
        head.add_output(shape_, first, out, h == 0);
        if (h == shape_.heads - 1) out_of_lanes(out, stages_[i].pooled, width, io_.out);
      }
    }
    for (Index i = 0; i < count && io_.backward(); ++i) {
      move_to(i);
      head.key_pass(shape_, first, second);
      out_of_lanes(first, stages_[i].grad, width, io_.out + shape_.gradient_at(0, kKey, h));
      out_of_lanes(second, stages_[i].grad, width, io_.out + shape_.gradient_at(0, kValue, h));
    }
  }

  const AttentionShape shape_;
  const AttentionBuffers<T> io_;
  const Index padded_;
  Scratch sums_, lanes_, plain_;
  std::vector<Stage> stages_;
};

// A group of one gives the mean of its values.
template <class T>
DAGA_INLINE void attend_alone(AttentionShape shape, const AttentionBuffers<T>& io, Index row,
                              Index f) {
  const Index heads = shape.heads, width = shape.width, pooled = (row * shape.factors + f) * width;
  const T* values = io.in[kValue] + row * shape.stride + f * heads * width;
  for (int o = kQuery; o < kValue && io.backward(); ++o)
    memset(io.out + shape.gradient_at(row, o, f * heads), 0, heads * width * sizeof(T));
  each_word_vector<false>(width, [&](Index d, Index n) {
    if (io.backward()) {
      const Vec part = load(io.in[kGrad] + pooled + d, n) * (1.f / heads);
      T* to = io.out + shape.gradient_at(row, kValue, f * heads) + d;
      for (Index h = 0; h < heads; ++h) store(to + h * width, part, n);
    } else {
      Vec total{};
      for (Index h = 0; h < heads; ++h) total += load(values + h * width + d, n);
      store(io.out + pooled + d, total * (1.f / heads), n);
    }
  });
}

template <class T>
void run_attention(const Call& call, const AttentionShape& shape, const Groups& groups,
                   const AttentionBuffers<T>& io) {
  struct Part {
    Range group, own;
  };
  std::vector<Part> large;
  std::vector<Range> by_size[kLargeGroup], small;
  for (Index g = 0; g < groups.count; ++g) {
    const Range group = groups[g];
    if (group.size() < kLargeGroup) {
      by_size[group.size()].push_back(group);
      continue;
    }
    const Index share = io.backward() ? group.size() : 512;
    for (Index row = group.begin; row < group.end; row += share)
      large.push_back({group, {row, smaller(row + share, group.end)}});
  }
  const Range padding = groups.padding();
  if (*call.fault) return;
  std::vector<Range> lone;
  if (!io.bias && !shape.dropout.seed) lone.swap(by_size[1]);
  for (Index size = kLargeGroup - 1; size > 0; --size)
    small.insert(small.end(), by_size[size].begin(), by_size[size].end());

  const Index row_size = (io.backward() ? 3 * shape.problems() : shape.factors) * shape.width;
  std::fill_n(io.out + padding.begin * row_size, padding.size() * row_size, T{});
  launch(call, lone.size(), shape.factors, lone.size() * shape.problems() * shape.width,
         [&](Index i, Index f) { attend_alone(shape, io, lone[i].begin, f); });

  // Large groups get a run of their own, or they would all fall into the first thread's share.
  const Index work = shape.rows * shape.problems() * shape.width * 4;
  if (!large.empty())
    run_tasks(call, large.size() * shape.factors, work, [&] {
      return [&, worker = AttentionWorker<T>(shape, io)](Index task) mutable {
        const Part& part = large[task / shape.factors];
        worker.large(part.group, part.own, task % shape.factors);
      };
    });
  run_tasks(call, ceil_div(small.size() * shape.factors, kLanes), work, [&] {
    return [&, worker = AttentionWorker<T>(shape, io)](Index task) mutable {
      worker.small(small, task * kLanes);
    };
  });
}

}  // namespace daga
