// factor_attention on the CPU. Two schedules fill the lanes of cpu/attention_tiles.h:
//   small groups: a lane is one factor of one group, and groups of like size run together;
//   large groups: a lane is one query, and the group's keys are broadcast.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/attention_tiles.h"

namespace daga {

struct AttentionGroup {
  Index number;
  Range queries, keys;  // rows
};

// A task of the schedule for large groups.
struct GroupPart {
  AttentionGroup group;
  Range queries;  // counted within the group; the backward pass needs them all
  Range factors, heads;
};

// One thread's scratch. It moves rows into lanes, and results out of them.
template <class T>
class AttentionWorker {
 public:
  AttentionWorker(const Attention& attention, const AttentionBuffers<T>& io, const Sight* sights)
      : a_(attention), io_(io), tiles_(attention, sights) {}

  // Lane l is factor (first + l) % factors of groups[(first + l) / factors], largest first.
  void small(const std::vector<AttentionGroup>& groups, Index first) {
    StagedHead<Vec> head{};
    LaneRuns queries, key_rows;
    queries.apart = key_rows.apart = 1;
    Index keys = 0, fewest_keys = INT64_MAX;
    Bits first_slot;
    for (Index l = 0, g = first / a_.factors, f = first % a_.factors; l < kLanes; ++l) {
      const AttentionGroup group = g < Index(groups.size()) ? groups[g] : AttentionGroup{};
      head.groups[l] = group.number;
      queries.set(l, f, group.queries.begin, group.queries.size());
      key_rows.set(l, f, group.keys.begin, group.keys.size());
      first_slot[l] = a_.slot(group.keys.begin, f * a_.heads);
      keys = larger(keys, group.keys.size()), fewest_keys = smaller(fewest_keys, group.keys.size());
      if (++f == a_.factors) f = 0, ++g;
    }
    warm(groups, first);
    plan(head, queries, Bits{});

    const Index step = head.key_step = head.stage_step, size = keys * step + kLanes;
    key_scratch_.reserve((4 * size + keys) * kLanes);
    Vec *k = key_scratch_.vectors(), *v = k + size, *biases = k + 4 * size;
    head.k = k, head.v = v, head.dk = v + size, head.dv = v + 2 * size, head.biases = biases;
    key_stages_.resize(larger(key_stages_.size(), keys));
    const Index factor_size = a_.heads * a_.width;
    key_rows.locate(keys, io_.k.stride, factor_size, [&](Index j) { return &key_stages_[j].k; });
    if (a_.backward)
      key_rows.locate(keys, io_.dk.stride, factor_size,
                      [&](Index j) { return &key_stages_[j].dk; });
    const Index unbiased = a_.key_bias ? 0 : fewest_keys;
    head.sight = {{0, unbiased}, unbiased};
    for (Index j = unbiased; j < keys; ++j)
      for (int l = 0; l < kLanes; ++l) {
        const float bias = j < key_rows.count[l] ? a_.bias_of(key_rows.first[l] + j) : -INFINITY;
        biases[j][l] = bias;
        if (bias != -INFINITY) head.sight.seen.end = j + 1;
      }

    for (Index h = 0; h < a_.heads; ++h) {
      const Index column = h * a_.width;
      for (Index j = 0; j < head.sight.seen.end; ++j) {
        into_lanes(io_.k.data + column, key_stages_[j].k, a_.width, k + j * step);
        into_lanes(io_.v.data + column, key_stages_[j].k, a_.width, v + j * step);
      }
      head.first_key_slot = first_slot + uint32_t(h);
      if (a_.backward) std::fill_n(head.dk, 2 * size, Vec{});
      run(head, h);
      for (Index j = 0; j < keys && a_.backward; ++j) {
        out_of_lanes(head.dk + j * step, key_stages_[j].dk, a_.width, io_.dk.data + column);
        out_of_lanes(head.dv + j * step, key_stages_[j].dk, a_.width, io_.dv.data + column);
      }
    }
  }

  void large(const GroupPart& part) {
    for (Index f = part.factors.begin; f < part.factors.end; ++f) large(part, f);
  }

 private:
  struct KeyStage {
    LaneRows k, dk;  // of head 0; they serve v and dv too
  };

  void large(const GroupPart& part, Index f) {
    const AttentionGroup& group = part.group;
    const Index queries = part.queries.size(), keys = group.keys.size(), width = a_.width;
    StagedHead<float> head{};
    LaneRuns runs;
    runs.apart = kLanes;
    for (int l = 0; l < kLanes; ++l) {
      head.groups[l] = group.number;
      runs.set(l, f, group.queries.begin + part.queries.begin + l, ceil_div(queries - l, kLanes));
    }
    plan(head, runs, kLaneNumbers + uint32_t(part.queries.begin));
    head.queries = queries;
    head.biases = a_.key_bias ? a_.key_bias + group.keys.begin : nullptr;
    head.sight = Sight::of(head.biases, keys);
    Range& seen = head.sight.seen;
    if (a_.causal) seen.end = smaller(seen.end, part.queries.end);

    const Index step = head.key_step = round_up(width, kLanes), size = keys * step;
    key_scratch_.reserve(a_.backward ? 4 * size + 2 * queries * step : 2 * size);
    float *k = key_scratch_.data(), *v = k + size, *q_rows = nullptr;
    head.k = k, head.v = v;
    if (a_.backward) {
      head.dk = v + size, head.dv = v + 2 * size, head.q_rows = q_rows = v + 3 * size;
      float* grad_rows = q_rows + queries * step;
      head.grad_rows = grad_rows;
      const SpacedRows<const T> grad{io_.out, a_.factors * width};
      copy_in(grad, group.queries, f * width, grad_rows);
    }

    for (Index h = part.heads.begin; h < part.heads.end; ++h) {
      const Index problem = f * a_.heads + h, column = problem * width;
      const Range rows{group.keys.begin + seen.begin, group.keys.begin + seen.end};
      copy_in(io_.k, rows, column, k + seen.begin * step);
      copy_in(io_.v, rows, column, v + seen.begin * step);
      head.first_key_slot = Bits{} + a_.slot(group.keys.begin, problem);
      if (a_.backward) {
        copy_in(io_.q, group.queries, column, q_rows, a_.scale);
        std::fill_n(head.dk, 2 * size, 0.f);
      }
      expect(part, rows, problem);
      run(head, h);
      if (a_.backward) {
        copy_out(head.dk, io_.dk, group.keys, column);
        copy_out(head.dv, io_.dv, group.keys, column);
      }
    }
  }

  // Has the arithmetic of a problem fetch the rows that it will write, and that the next will read.
  void expect(const GroupPart& part, Range keys, Index problem) {
    RowFetcher& fetcher = tiles_.fetcher;
    const Index first = part.group.queries.begin, width = a_.width, column = problem * width;
    const Range queries{first + part.queries.begin, first + part.queries.end};
    const Index out_factor = problem / a_.heads + a_.backward;
    fetcher.restart(width * sizeof(T));
    if (a_.backward) {
      fetcher.add(io_.dq, queries, column);
      fetcher.add(io_.dk, part.group.keys, column);
      fetcher.add(io_.dv, part.group.keys, column);
    }
    if ((problem + 1) % a_.heads == 0 && out_factor < a_.factors)
      fetcher.add(SpacedRows<T>{io_.out, a_.factors * width}, queries, out_factor * width);
    if (problem + 1 < a_.problems()) {
      fetcher.add(io_.k, keys, column + width);
      fetcher.add(io_.v, keys, column + width);
      fetcher.add(io_.q, queries, column + width);
    }
    const Index products = a_.backward ? 5 : 2, stages = ceil_div(queries.size(), kLanes);
    fetcher.spread_over(products * stages * keys.size() * width / (a_.causal || a_.mask ? 2 : 1));
  }

  void copy_in(SpacedRows<const T> from, Range rows, Index column, float* to, float by = 1) const {
    each_vector(rows, [=](Index row, Index d, Index n, Index packed) {
      store(to + packed, load(from[row] + column + d, n) * by);
    });
  }

  void copy_out(const float* from, SpacedRows<T> to, Range rows, Index column) const {
    each_vector(rows, [=](Index row, Index d, Index n, Index packed) {
      store(to[row] + column + d, load(from + packed), n);
    });
  }

  // Calls `f(row, column, columns left, place in a copy whose rows are whole vectors)`. The rows
  // are too short for a loop of their own.
  template <class F>
  DAGA_INLINE void each_vector(Range rows, F f) const {
    const Index whole = a_.width / kLanes, rest = a_.width % kLanes;
    const Index step = round_up(a_.width, kLanes);
    for_strips(whole, [&](auto count, Index first) {
      for (Index i = 0; i < rows.size(); ++i)
        for (Index d = first * kLanes, v = 0; v < count; ++v, d += kLanes)
          f(rows.begin + i, d, kLanes, i * step + d);
    });
    for (Index i = 0, d = whole * kLanes; i < rows.size() && rest; ++i)
      f(rows.begin + i, d, rest, i * step + d);
  }

  // Reads the task's rows in the order of memory, which is much quicker than a head at a time.
  void warm(const std::vector<AttentionGroup>& groups, Index first) const {
    const Index factors = a_.factors, size = a_.heads * a_.width;
    const Index end = smaller(first + kLanes, groups.size() * factors);
    for (Index g = first / factors; g * factors < end; ++g) {
      const Index from = larger(first - g * factors, 0), to = smaller(end - g * factors, factors);
      auto touch = [&](SpacedRows<const T> values, Range rows) {
        for (Index row = rows.begin; row < rows.end; ++row)
          for (Index d = from * size; d < to * size; d += 64 / sizeof(T))
            *(const volatile char*)(values[row] + d);
      };
      touch(io_.q, groups[g].queries), touch(io_.k, groups[g].keys), touch(io_.v, groups[g].keys);
    }
  }

  // Lays out the stages. Lane 0 has the most queries.
  template <class Key>
  void plan(StagedHead<Key>& head, const LaneRuns& queries, Bits first_query) {
    const Index count = head.stage_count = queries.count[0], width = a_.width;
    stages_.resize(larger(stages_.size(), count));
    Stage* stages = stages_.data();
    head.stages = stages;
    head.stage_step = width | 1;  // odd, which keeps the stages off each other's cache sets
    const Index size = count * head.stage_step + kLanes;
    query_scratch_.reserve(3 * size * kLanes);
    head.q = query_scratch_.vectors(), head.out = head.q + size, head.dq = head.out + size;

    queries.locate(count, io_.q.stride, a_.heads * width, [=](Index i) { return &stages[i].q; });
    queries.locate(count, a_.factors * width, width, [=](Index i) { return &stages[i].out; });
    if (a_.backward)
      queries.locate(count, io_.dq.stride, a_.heads * width,
                     [=](Index i) { return &stages[i].dq; });
    Bits first_slot;
    for (int l = 0; l < kLanes; ++l)
      first_slot[l] = a_.slot(queries.first[l], queries.factor[l] * a_.heads);
    for (Index i = 0; i < count; ++i) {
      stages[i].query = first_query + uint32_t(i * queries.apart);
      stages[i].slot = first_slot + a_.slot(i * queries.apart, 0);
      if (a_.backward) into_lanes(io_.out, stages[i].out, width, head.out + i * head.stage_step);
    }
  }

  // Head h, whose keys and values are in place.
  template <class Key>
  void run(StagedHead<Key>& head, Index h) {
    const Index count = head.stage_count, step = head.stage_step, width = a_.width;
    for (Index i = 0; i < count; ++i)
      into_lanes(io_.q.data + h * width, stages_[i].q, width, head.q + i * step);
    head.head = h;
    tiles_.run(head);
    for (Index i = 0; i < count; ++i) {
      if (a_.backward)
        out_of_lanes(head.dq + i * step, stages_[i].dq, width, io_.dq.data + h * width);
      else if (h == a_.heads - 1)
        out_of_lanes(head.out + i * step, stages_[i].out, width, io_.out);
    }
  }

  const Attention& a_;
  const AttentionBuffers<T> io_;
  AttentionTiles tiles_;
  Scratch query_scratch_, key_scratch_;
  std::vector<Stage> stages_;
  std::vector<KeyStage> key_stages_;
};

// A query with one key gives the mean of its values.
template <class T>
DAGA_INLINE void attend_alone(const Attention& a, const AttentionBuffers<T>& io,
                              const AttentionGroup& group, Index f) {
  const Index heads = a.heads, width = a.width, column = f * heads * width;
  const Index query = group.queries.begin, key = group.keys.begin;
  T* out = io.out + (query * a.factors + f) * width;
  if (a.backward) {
    memset(io.dq[query] + column, 0, heads * width * sizeof(T));
    memset(io.dk[key] + column, 0, heads * width * sizeof(T));
    each_word_vector<false>(width, [&, to = io.dv[key] + column](Index d, Index n) {
      const Vec part = load(out + d, n) * (1.f / heads);
      for (Index h = 0; h < heads; ++h) store(to + h * width + d, part, n);
    });
  } else {
    each_word_vector<false>(width, [&, values = io.v[key] + column](Index d, Index n) {
      Vec total{};
      for (Index h = 0; h < heads; ++h) total += load(values + h * width + d, n);
      store(out + d, total * (1.f / heads), n);
    });
  }
}

// Which schedule takes which group. Tasks never share a place in the matrix that they add to.
struct AttentionPlan {
  static constexpr Index kSmallQueries = 28, kSmallKeys = 64;

  std::vector<AttentionGroup> lone, small;
  std::vector<GroupPart> large;
  Index pairs = 0;

  AttentionPlan(const Attention& a, const PairMatrix& sums) {
    const bool plain = !a.key_bias && !a.dropout.seed && !a.mask && !sums;
    // The schedule for large groups leaves lanes idle with few queries, and with narrow rows.
    const Index small_queries = a.width <= kLanes ? kSmallQueries : 7 * kLanes / 4;
    std::vector<AttentionGroup> by_size[kSmallQueries];
    for (Index g = 0; g < a.groups(); ++g) {
      const AttentionGroup group{g, a.queries[g], a.keys[g]};
      const Index queries = group.queries.size(), keys = group.keys.size();
      pairs += (queries + 2) * (keys + 2);  // with some for moving the rows
      if (queries == 1 && keys == 1 && plain)
        lone.push_back(group);
      else if (queries > 0 && queries < small_queries && keys <= kSmallKeys)
        by_size[queries].push_back(group);
      else if (queries > 0 || keys > 0)
        cut(a, sums, group);
    }
    for (Index size = kSmallQueries - 1; size > 0; --size)
      small.insert(small.end(), by_size[size].begin(), by_size[size].end());
  }

 private:
  void cut(const Attention& a, const PairMatrix& sums, const AttentionGroup& group) {
    const Index queries = group.queries.size();
    const Index rows = a.backward ? larger(queries, 1) : (sums ? 8 : 24) * kTileStages * kLanes;
    const Index factors = sums ? a.factors : 1;
    const bool by_head = a.backward && queries > 256 && (!sums || sums.heads > 1);
    const Index heads = by_head ? 1 : a.heads;
    for (Index i = 0; i < larger(queries, a.backward); i += rows)
      for (Index f = 0; f < a.factors; f += factors)
        for (Index h = 0; h < a.heads; h += heads)
          large.push_back(
              {group, {i, smaller(i + rows, queries)}, {f, f + factors}, {h, h + heads}});
  }
};

template <class T>
void run_attention(const Call& call, const Attention& a, const AttentionBuffers<T>& io) {
  const PairMatrix& sums = a.backward ? a.mask_grad : a.weights;
  const AttentionPlan plan(a, sums);
  const Range padding = a.queries.padding(), key_padding = a.keys.padding();
  if (*call.fault) return;

  const Index row_size = a.problems() * a.width;
  auto clear = [](SpacedRows<T> values, Range rows, Index size) {
    for (Index row = rows.begin; row < rows.end; ++row) std::fill_n(values[row], size, T{});
  };
  if (a.backward) {
    clear(io.dq, padding, row_size);
    clear(io.dk, key_padding, row_size);
    clear(io.dv, key_padding, row_size);
  } else {
    clear({io.out, a.factors * a.width}, padding, a.factors * a.width);
  }
  if (sums) std::fill_n(sums.data, sums.groups * sums.heads * sums.queries * sums.keys, 0.f);

  launch(call, plan.lone.size(), a.factors, plan.lone.size() * row_size,
         [&](Index i, Index f) { attend_alone(a, io, plan.lone[i], f); });

  const std::vector<Sight> sights = sights_of(call, a.mask);
  auto run = [&](Index tasks, auto work) {
    if (tasks == 0) return;
    run_tasks(call, tasks, plan.pairs * row_size / 2, [&] {
      return [&, worker = AttentionWorker<T>(a, io, sights.data())](Index task) mutable {
        work(worker, task);
      };
    });
  };
  // Large groups get a run of their own, or they would all fall into the first thread's share.
  run(plan.large.size(), [&](auto& worker, Index task) { worker.large(plan.large[task]); });
  const Index lanes = plan.small.size() * a.factors;
  const Index share = sums ? std::lcm<Index>(a.factors, kLanes) : kLanes;  // whole groups
  run(ceil_div(lanes, share), [&](auto& worker, Index task) {
    for (Index first = task * share; first < smaller((task + 1) * share, lanes); first += kLanes)
      worker.small(plan.small, first);
  });
}

}  // namespace daga
