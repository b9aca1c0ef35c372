// What the catalogue kernels share: scores for a tile of items against a panel of rows.
//
// Scores are laid out [item][row], with the rows in the lanes. A row's maximum or sum is then
// lanewise, and the item table is read as it is stored, with no transposed copy.
#pragma once

#include <cmath>

#include "cpu/product.h"
#include "cpu/tiles.h"
#include "shared/arguments.h"
#include "shared/ragged.h"

namespace daga {

constexpr Index kPanel = kTileVectors * kLanes;  // rows
constexpr Index kBlockRows = 512;                // rows for each pass over the table
constexpr Index kFewRows = 4;                    // up to here, lanes are better spent on the width

template <class X, class W>
struct Catalog {
  static constexpr bool kPairs = kPaired<X>;
  static constexpr Index kPerWord = kPairs ? 2 : 1;
  using Packed = std::conditional_t<kPairs, BFloat16, float>;

  const X* x;         // [rows, width]
  const W* table;     // [items, width]
  const float* bias;  // [items] or null
  Index rows, items, width;

  Index tiles() const { return ceil_div(items, kTile); }
  Range items_of(Index tile) const { return tile_of(tile, kTile, items); }
  Index depth() const { return ceil_div(width, kPerWord); }
  Index padded() const { return round_up(width, kLanes); }
};

// The arguments x, table and bias. The table is float32, or has x's dtype.
struct CatalogInputs {
  const Tensor<void> x, table;
  const Index rows = x.sizes[0], width = x.sizes[1], items = table.sizes[0];
  const float* bias;

  explicit CatalogInputs(Arguments& args)
      : x(args.floats("x", {kAnySize, kAnySize})),
        table(args.floats("table", {kAnySize, x.sizes[1]})),
        bias(args.optional<float>("bias", {items})) {
    args.require(table.dtype == kFloat32 || table.dtype == x.dtype, "the table's dtype is wrong");
  }

  // Calls `f` with the Catalog of their types.
  template <class F>
  void with_types(F f) const {
    auto run = [&](auto x_tag, auto table_tag) {
      using X = decltype(x_tag);
      using W = decltype(table_tag);
      f(Catalog<X, W>{x.as<X>(), table.as<W>(), bias, rows, items, width});
    };
    with_dtype(x.dtype, [&](auto x_tag) {
      if (table.dtype == kFloat32) return run(x_tag, float{});
      run(x_tag, x_tag);
    });
  }
};

// A block of rows, packed as the right operand of the product.
class RowBlock {
 public:
  const Range rows;

  template <class C>
  RowBlock(const C& c, Range rows)
      : rows(rows),
        words_(padded_words<C::kPairs>(c.width)),
        packed_((few() ? kFewRows : panels() * kPanel) * words_) {
    const auto* x = c.x + rows.begin * c.width;
    if (few()) packed_.zero();
    for (Index r = 0; r < rows.size() && few(); ++r)
      pack_row<C::kPairs>(x + r * c.width, c.width, packed_.data() + r * words_);
    for (Index p = 0; p < panels() && !few(); ++p)
      pack_columns<C::kPairs>(x + p * kPanel * c.width, rows_in(p), c.width,
                              packed_.data() + p * words_ * kPanel, kPanel);
  }

  bool few() const { return rows.size() <= kFewRows; }
  Index panels() const { return ceil_div(rows.size(), kPanel); }
  Index rows_in(Index panel) const { return smaller(kPanel, rows.size() - panel * kPanel); }
  Right panel(Index p) const { return {packed_.data() + p * words_ * kPanel, kPanel}; }
  Right few_rows() const { return {packed_.data(), words_}; }

 private:
  Index words_;
  Scratch packed_;
};

// One thread's scores, without the bias: [kTile, kPanel].
template <class C>
class TileScorer {
 public:
  explicit TileScorer(const C& c)
      : c_(c),
        step_(padded_words<C::kPairs>(c.width)),
        items_(kTile * step_),
        scores_(kTile * kPanel) {
    scores_.zero();
  }

  Lookahead ahead;  // stream 3 is the next tile of the table

  float* scores() const { return scores_.data(); }
  Range items() const { return range_; }
  Left table_rows() const { return left_; }
  DAGA_INLINE float bias(Index i) const { return biases_[i]; }

  // Up to kTile items.
  void move_to(Range items) {
    range_ = items;
    const Index count = range_.size(), width = c_.width;
    const auto* from = c_.table + range_.begin * width;
    ahead.aim(3, from + count * width, smaller(count, c_.items - items.end) * width);
    if (c_.bias) convert(c_.bias + range_.begin, biases_, count);
    if (std::is_same_v<decltype(from), const typename C::Packed*> && width % C::kPerWord == 0 &&
        uintptr_t(from) % sizeof(float) == 0) {
      left_ = {reinterpret_cast<const float*>(from), c_.depth(), 1};
      return;
    }
    left_ = {items_.data(), step_, 1};
    for (Index i = 0; i < count; ++i)
      pack_row<C::kPairs>(from + i * width, width, items_.data() + i * left_.row);
  }

  void multiply(const RowBlock& block, Index panel) {
    if (block.few()) return multiply_few(block.few_rows());
    product<C::kPairs>({scores(), kPanel}, left_, block.panel(panel), range_.size(),
                       block.rows_in(panel), c_.depth(), false, &ahead);
  }

 private:
  void multiply_few(Right x) {
    constexpr int kItems = kLanes / kFewRows;
    const Left left = left_;
    float* scores = this->scores();
    for (Index i = 0, count = range_.size(), depth = c_.depth(); i < count; i += kItems) {
      Vec partial[kLanes] = {};
      each_word_vector<false>(depth, [&](Index d, Index n) {
        DAGA_UNROLL
        for (int j = 0; j < kItems; ++j) {
          const Vec item = load(left.data + smaller(i + j, count - 1) * left.row + d, n);
          DAGA_UNROLL
          for (int r = 0, at = j * kFewRows; r < kFewRows; ++r, ++at)
            partial[at] = multiply_add<C::kPairs>(partial[at], item, load(x.data + r * x.step + d));
        }
      });
      float found[kLanes];
      store(found, sums(partial));
      DAGA_UNROLL
      for (int j = 0; j < kItems; ++j)
        store(scores + (i + j) * kPanel, load(found + j * kFewRows, kFewRows));
    }
  }

  const C c_;
  const Index step_;
  Range range_{};
  Left left_{};
  Scratch items_, scores_;
  float biases_[kTile] = {};
};

}  // namespace daga
