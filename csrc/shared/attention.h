// One call of factor_attention, as both devices' kernels see it. A problem is one head of one
// factor. The queries of group g attend to the keys of group g.
#pragma once

#include "shared/ragged.h"
#include "shared/random.h"

namespace daga {

// The groups' rows: by their offsets or, in a batch, `length` to each.
struct Sequences {
  Groups groups;
  Index length;

  DAGA_INLINE Range operator[](Index g) const {
    return groups.offsets ? groups[g] : Range{g * length, (g + 1) * length};
  }
  DAGA_INLINE Range padding() const {
    return groups.offsets ? groups.padding() : Range{groups.rows, groups.rows};
  }
  // The number of groups, for a row of padding.
  DAGA_INLINE Index group_of(Index row) const {
    return groups.offsets ? lower_bound(groups.offsets + 1, groups.count, row + 1) : row / length;
  }
};

// A number for each pair of a batch: [groups or 1, heads or 1, queries, keys].
struct PairMatrix {
  float* data;  // null when the call has none
  Index groups, heads, queries, keys;

  DAGA_INLINE explicit operator bool() const { return data; }
  DAGA_INLINE Index row(Index group, Index head, Index query) const {
    return ((groups > 1 ? group : 0) * heads + (heads > 1 ? head : 0)) * queries + query;
  }
  DAGA_INLINE float& at(Index group, Index head, Index query, Index key) const {
    return data[row(group, head, query) * keys + key];
  }
};

struct Attention {
  Index factors, heads, width;
  Sequences queries, keys;
  float scale;
  Dropout dropout;
  bool causal;            // a group's query i sees its keys up to i
  const float* key_bias;  // [key rows] or null; added to the logits, as is the mask
  PairMatrix mask;

  bool backward = false;
  PairMatrix weights{};  // written by the forward pass, after dropout
  PairMatrix weights_grad{}, mask_grad{};
  float* softmaxes = nullptr;  // [query rows, problems, 3]: scratch between a GPU's launches

  DAGA_INLINE Index groups() const { return queries.groups.count; }
  DAGA_INLINE Index problems() const { return factors * heads; }
  DAGA_INLINE float bias_of(Index key_row) const { return key_bias ? key_bias[key_row] : 0; }
  // A row's counter for dropout.
  DAGA_INLINE uint32_t slot(Index row, Index problem) const {
    return uint32_t(row * problems() + problem);
  }
  // Each problem's part in the returned weights, which are means.
  DAGA_INLINE float share_in(const PairMatrix& means) const {
    return float(means.heads) / problems();
  }
};

// Rows of [factors, heads, width].
template <class T>
struct SpacedRows {
  T* data;
  Index stride;

  DAGA_INLINE T* operator[](Index row) const { return data + row * stride; }
};

// k and v share a stride, as do dk and dv.
template <class T>
struct AttentionBuffers {
  SpacedRows<const T> q, k, v;
  T* out;  // [query rows, factors, width]; the backward pass reads its gradient here
  SpacedRows<T> dq, dk, dv;
};

}  // namespace daga
