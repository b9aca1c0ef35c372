// factor_attention on a GPU. A crew takes one row and walks the other rows of its group, kOthers at
// a time, whose loads are all in flight together. Each row gathers its own gradient, so nothing
// needs atomics: one launch forward and two backward, and one more for weights or a mask's
// gradient.
#pragma once

#include <cfloat>

#include "cuda/attention_crew.h"
#include "shared/attention.h"

namespace daga {

constexpr int kOthers = 4;

struct Softmax {
  float top, inverse;  // weight = exp(logit - top) * inverse
  float mean_grad;     // the weights' gradients, averaged by weight
};

struct RunningSoftmax {
  float top = -FLT_MAX, total = 0;

  // Turns logits into weights that lack their divisor. Returns the factor for earlier sums.
  DAGA_INLINE float add(float (&scores)[kOthers]) {
    const float before = top;
    DAGA_UNROLL
    for (const float logit : scores) top = logit > top ? logit : top;
    const float rescale = exp_of(before - top);
    total *= rescale;
    DAGA_UNROLL
    for (float& score : scores) total += score = exp_of(score - top);
    return rescale;
  }
  DAGA_INLINE float inverse() const { return total == 0 ? 0 : 1 / total; }
};

// The next kOthers rows of a range. Those past its end repeat the last, so that no load branches.
struct Others {
  Index first, end;

  static DAGA_INLINE Others only(Index row) { return {row, row + 1}; }
  DAGA_INLINE Index operator[](int b) const { return smaller(first + b, end - 1); }
  DAGA_INLINE bool has(int b) const { return first + b < end; }
};

template <class F>
DAGA_INLINE void each_other(F f) {
  DAGA_UNROLL
  for (int b = 0; b < kOthers; ++b) f(b);
}

DAGA_INLINE float or_zero(bool keep, float x) {
  return bit_cast<float>(bit_cast<uint32_t>(x) & -uint32_t(keep));
}

// One head of one factor in one group. With kAligned, every four columns are one whole packet.
template <class T, bool kAligned>
struct CrewHead {
  const Attention& a;
  const AttentionBuffers<T>& io;
  const Crew& crew;
  Index group;
  Range queries, keys;
  Index column;  // the first of the slice that this crew writes
  Index factor, head;
  Index seed = a.dropout.seed ? *a.dropout.seed : 0;

  DAGA_INLINE Index problem() const { return factor * a.heads + head; }
  template <class U>
  DAGA_INLINE SpacedRows<U> own(SpacedRows<U> rows) const {
    return {rows.data + problem() * a.width, rows.stride};
  }
  DAGA_INLINE SpacedRows<const T> out_grad() const {
    return {io.out + factor * a.width, a.factors * a.width};
  }
  DAGA_INLINE Softmax& softmax_of(Index query) const {
    return reinterpret_cast<Softmax*>(a.softmaxes)[query * a.problems() + problem()];
  }
  DAGA_INLINE float& pair(const PairMatrix& matrix, Index query, Index key) const {
    return matrix.at(group, head, query - queries.begin, key - keys.begin);
  }
  DAGA_INLINE Range keys_of(Index query) const {
    const Index end = keys.begin + query - queries.begin + 1;
    return {keys.begin, a.causal ? smaller(end, keys.end) : keys.end};
  }
  DAGA_INLINE Range queries_of(Index key) const {
    return {queries.begin + (a.causal ? key - keys.begin : 0), queries.end};
  }

  // Zero past the row's end. A load behind a branch would wait for the one before it.
  DAGA_INLINE Vec read(const T* row, Index d) const {
    if constexpr (kAligned) {
      const auto packet = *reinterpret_cast<const Packet<T>*>(row + (d < a.width ? d : 0));
      return each_lane([&](int i) { return or_zero(d < a.width, widen(packet.at[i])); });
    } else {
      return each_lane(
          [&](int i) { return or_zero(d + i < a.width, widen(row[d + i < a.width ? d + i : 0])); });
    }
  }
  DAGA_INLINE void read(SpacedRows<const T> rows, Others others, Slice (&to)[kOthers]) const {
    each_other([&](int b) {
      crew.each([&](int i, int d) { to[b].held[i] = read(rows[others[b]], column + d); });
    });
  }
  DAGA_INLINE void clear(Slice& sum) const {
    crew.each([&](int i, int) { sum.held[i] = splat(0); });
  }
  DAGA_INLINE void add(Slice& sum, const Slice& x, float by) const {
    crew.each([&](int i, int) { sum.held[i] += x.held[i] * by; });
  }
  DAGA_INLINE void write(const Slice& sum, T* row) const {
    crew.each([&](int i, int d) {
      if (column + d < a.width) store(row + column + d, sum.held[i], a.width - column - d);
    });
  }

  // products[n * kOthers + b] = mine[n] . row b of theirs[n]
  template <int N>
  DAGA_INLINE void dots(const T* const (&mine)[N], const SpacedRows<const T> (&theirs)[N],
                        Others others, float (&products)[N * kOthers]) const {
    DAGA_UNROLL
    for (float& product : products) product = 0;
    for (Index first = 0; first < a.width; first += crew.columns())
      crew.each([&](int, int d) {
        DAGA_UNROLL
        for (int n = 0; n < N; ++n) {
          const Vec own = read(mine[n], first + d);
          each_other([&](int b) {
            products[n * kOthers + b] += sum(own * read(theirs[n][others[b]], first + d));
          });
        }
      });
    crew.sum_columns(products);
  }

  // What is added to the logits of kOthers pairs.
  DAGA_INLINE void biases(Others query, Others key, float (&found)[kOthers]) const {
    each_other([&](int b) { found[b] = 0; });
    if (a.key_bias) each_other([&](int b) { found[b] = a.key_bias[key[b]]; });
    if (a.mask) each_other([&](int b) { found[b] += pair(a.mask, query[b], key[b]); });
  }
  DAGA_INLINE float logit(float product, float bias, bool real) const {
    return real ? fmaf(product, a.scale, bias) : -INFINITY;
  }
  // What dropout multiplies a weight by.
  DAGA_INLINE float kept(Index query, Index key) const {
    if (!a.dropout.seed) return 1;
    const bool keeps = a.dropout.keeps(seed, a.slot(query, problem()), a.slot(key, problem()));
    return keeps ? a.dropout.gain : 0;
  }
  // The gradient of a weight before dropout, from the output's gradient times the key's value.
  DAGA_INLINE float weight_grad(float product, Index query, Index key) const {
    const PairMatrix& grads = a.weights_grad;
    const float returned = grads ? pair(grads, query, key) * a.share_in(grads) : 0;
    return fmaf(product, 1.f / a.heads, returned) * kept(query, key);
  }

  DAGA_INLINE void logits(Index query, Others others, float (&found)[kOthers]) const {
    float products[kOthers];
    biases(Others::only(query), others, found);
    dots({own(io.q)[query]}, {own(io.k)}, others, products);
    each_other([&](int b) { found[b] = logit(products[b], found[b], others.has(b)); });
  }
  DAGA_INLINE void logits_and_grads(Index query, Others others, float (&found)[kOthers],
                                    float (&grads)[kOthers]) const {
    float products[2 * kOthers];
    biases(Others::only(query), others, found);
    dots({own(io.q)[query], out_grad()[query]}, {own(io.k), own(io.v)}, others, products);
    each_other([&](int b) {
      found[b] = logit(products[b], found[b], others.has(b));
      grads[b] = weight_grad(products[kOthers + b], query, others[b]);
    });
  }
  static DAGA_INLINE float weight(const Softmax& softmax, float logit) {
    return exp_of(logit - softmax.top) * softmax.inverse;
  }

  DAGA_INLINE void add_output(Index query, Slice& total) const {
    Slice sum, values[kOthers];
    clear(sum);
    RunningSoftmax softmax;
    const Range seen = keys_of(query);
    for (Others others{seen.begin, seen.end}; others.has(0); others.first += kOthers) {
      float scores[kOthers];
      read(own(io.v), others, values);
      logits(query, others, scores);
      const float rescale = softmax.add(scores);
      crew.each([&](int i, int) { sum.held[i] = sum.held[i] * rescale; });
      each_other([&](int b) { add(sum, values[b], scores[b] * kept(query, others[b])); });
    }
    add(total, sum, softmax.inverse() / a.heads);
    if (a.weights && column == 0 && crew.leads_columns())
      softmax_of(query) = {softmax.top, softmax.inverse(), 0};
  }

  // The softmax is found again: that costs less than saving every head's output, which is `heads`
  // times the size of the op's own.
  DAGA_INLINE void query_gradient(Index query) const {
    const Range seen = keys_of(query);
    float scores[kOthers], grads[kOthers], weighted = 0;
    RunningSoftmax running;
    for (Others others{seen.begin, seen.end}; others.has(0); others.first += kOthers) {
      logits_and_grads(query, others, scores, grads);
      weighted *= running.add(scores);
      each_other([&](int b) { weighted += scores[b] * grads[b]; });
    }
    const Softmax softmax{running.top, running.inverse(), weighted * running.inverse()};
    if (column == 0 && crew.leads_columns()) softmax_of(query) = softmax;

    Slice dq, rows[kOthers];
    clear(dq);
    for (Others others{seen.begin, seen.end}; others.has(0); others.first += kOthers) {
      read(own(io.k), others, rows);
      logits_and_grads(query, others, scores, grads);
      each_other([&](int b) {
        add(dq, rows[b], weight(softmax, scores[b]) * (grads[b] - softmax.mean_grad) * a.scale);
      });
    }
    write(dq, own(io.dq)[query]);
  }

  DAGA_INLINE void key_gradients(Index key) const {
    const Range seeing = queries_of(key);
    Slice dk, dv, rows[kOthers], row_grads[kOthers];
    clear(dk), clear(dv);
    for (Others others{seeing.begin, seeing.end}; others.has(0); others.first += kOthers) {
      Softmax softmaxes[kOthers];
      float products[2 * kOthers], added[kOthers];
      biases(others, Others::only(key), added);
      each_other([&](int b) { softmaxes[b] = softmax_of(others[b]); });
      read(own(io.q), others, rows);
      read(out_grad(), others, row_grads);
      dots({own(io.k)[key], own(io.v)[key]}, {own(io.q), out_grad()}, others, products);
      each_other([&](int b) {
        const Index query = others[b];
        const float share = weight(softmaxes[b], logit(products[b], added[b], others.has(b)));
        const float grad = weight_grad(products[kOthers + b], query, key) - softmaxes[b].mean_grad;
        add(dk, rows[b], share * grad * a.scale);
        add(dv, row_grads[b], share * kept(query, key) / a.heads);
      });
    }
    write(dk, own(io.dk)[key]);
    write(dv, own(io.dv)[key]);
  }

  // Adds this head's part of the weights or, in the backward pass, of the mask's gradient.
  DAGA_INLINE void add_pairs(Index query, Others others, float (&sums)[kOthers]) const {
    const Softmax softmax = softmax_of(query);
    float scores[kOthers], by[kOthers];
    if (a.backward) {
      logits_and_grads(query, others, scores, by);
      each_other([&](int b) { by[b] -= softmax.mean_grad; });
    } else {
      logits(query, others, scores);
      each_other([&](int b) { by[b] = kept(query, others[b]) * a.share_in(a.weights); });
    }
    each_other([&](int b) { sums[b] += weight(softmax, scores[b]) * by[b]; });
  }
};

enum AttentionPass { kOutputPass, kQueryPass, kKeyPass, kPairPass };

// A task is one unit of one row. A unit is a slice of a factor in the output pass, a slice of a
// problem in the gradients' passes, and kOthers keys of one head, or of all, in the pair pass.
template <class T, bool kAligned, AttentionPass kPass>
struct AttentionKernel {
  Attention a;
  AttentionBuffers<T> io;
  Crew whole_crew = Crew::for_rows(kPass == kOutputPass ? a.heads : 1, a.width);
  Index pieces = kPass == kPairPass ? ceil_div(a.keys.length, kOthers)
                                    : ceil_div(a.width, whole_crew.columns());
  Index units = pieces * (kPass == kOutputPass ? a.factors
                          : kPass == kPairPass ? sums().heads
                                               : a.problems());

  DAGA_INLINE const PairMatrix& sums() const { return a.backward ? a.mask_grad : a.weights; }
  DAGA_INLINE const Sequences& own_rows() const { return kPass == kKeyPass ? a.keys : a.queries; }

  void launch_on(const Call& call) const {
    const Index checkers = kPass == kOutputPass;  // so that offsets are checked with no rows too
    launch(call, own_rows().groups.rows * units + checkers, whole_crew.threads(), 0, *this);
  }

  DAGA_INLINE void operator()(Index task, Index lane) const {
    const Index rows = own_rows().groups.rows, row = task / units, unit = task % units;
    if (kPass == kOutputPass && unit == 0 && lane == 0) check_offsets(row, rows + 1);
    if (row == rows) return;

    const Crew crew{whole_crew.column_lanes, whole_crew.head_lanes, int(lane)};
    const Index group = own_rows().group_of(row), piece = unit % pieces, owner = unit / pieces;
    CrewHead<T, kAligned> head{a, io, crew, group, {}, {}, piece * crew.columns(), owner, 0};
    if (group < a.groups())
      if (const Range own = own_rows()[group]; own.begin <= row && row < own.end)
        head.queries = a.queries[group], head.keys = a.keys[group];

    if constexpr (kPass == kOutputPass) {
      output(head, row);
    } else if constexpr (kPass == kPairPass) {
      pairs(head, row, owner, head.keys.begin + piece * kOthers);
    } else {
      head.factor = owner / a.heads, head.head = owner % a.heads;
      kPass == kQueryPass ? head.query_gradient(row) : head.key_gradients(row);
    }
  }

  // The search for a row's group can step over bad offsets, so look at each of them once.
  DAGA_INLINE void check_offsets(Index first, Index step) const {
    for (Index g = first; g < a.groups(); g += step) a.queries[g], a.keys[g];
    if (first == 0) a.queries.padding(), a.keys.padding();
  }

  DAGA_INLINE void output(CrewHead<T, kAligned>& head, Index query) const {
    Slice total;
    head.clear(total);
    head.crew.sum_heads(total, [&](int head_lane, Slice& sum) {
      for (head.head = head_lane; head.head < a.heads; head.head += head.crew.head_lanes)
        head.add_output(query, sum);
    });
    if (head.crew.leads_heads())
      head.write(total, io.out + (query * a.factors + head.factor) * a.width);
  }

  DAGA_INLINE void pairs(CrewHead<T, kAligned>& head, Index query, Index first_head,
                         Index first_key) const {
    const Others seen{first_key, head.keys_of(query).end}, all{first_key, head.keys.end};
    float found[kOthers] = {};
    for (head.factor = 0; head.factor < a.factors && seen.has(0); ++head.factor)
      for (head.head = first_head; head.head < a.heads; head.head += sums().heads)
        head.add_pairs(query, seen, found);
    head.head = first_head;
    each_other([&](int b) {
      if (all.has(b) && head.crew.leads_columns()) head.pair(sums(), query, all[b]) = found[b];
    });
  }
};

template <class T, bool kAligned>
void launch_attention(const Call& call, const Attention& a, const AttentionBuffers<T>& io) {
  if (a.backward) {
    AttentionKernel<T, kAligned, kQueryPass>{a, io}.launch_on(call);
    AttentionKernel<T, kAligned, kKeyPass>{a, io}.launch_on(call);
  } else {
    AttentionKernel<T, kAligned, kOutputPass>{a, io}.launch_on(call);
  }
  if (a.weights || a.mask_grad) AttentionKernel<T, kAligned, kPairPass>{a, io}.launch_on(call);
}

template <class T>
void run_attention(const Call& call, const Attention& a, const AttentionBuffers<T>& io) {
  if ((a.backward || a.weights) && a.queries.groups.rows && !a.softmaxes)
    throw std::invalid_argument("attention on a GPU needs `softmaxes` for this call");
  auto aligned = [](SpacedRows<const T> rows) {
    return whole_packet(rows.data, kLanes) && rows.stride % kLanes == 0;
  };
  if (aligned(io.q) && aligned(io.k) && aligned(io.v) && aligned({io.out, a.width}))
    return launch_attention<T, true>(call, a, io);
  launch_attention<T, false>(call, a, io);
}

}  // namespace daga
