// A linear layer on a chunk of rows that stays in cache, for kernels to build on.
#pragma once

#include "cpu/product.h"

namespace daga {

constexpr Index kChunk = 48;  // rows

// One vector of words from `value(row, column, columns left)`, which gives a vector of floats.
template <bool kPairs, class F>
DAGA_INLINE Vec words_at(Index r, Index d, Index n, F value) {
  return words_of<kPairs>(
      [&](int v) { return n > v * kLanes ? value(r, d + v * kLanes, n - v * kLanes) : Vec{}; });
}

// A chunk of rows as floats, padded to whole vectors of words.
class FloatRows {
 public:
  const Index step;

  explicit FloatRows(Index width) : step(round_up(width, 2 * kLanes)), values_(kChunk * step) {
    values_.zero();
  }
  DAGA_INLINE float* operator[](Index r) const { return values_.data() + r * step; }

 private:
  Scratch values_;
};

// A chunk of rows as words, padded with zeros.
template <bool kPairs>
class WordRows {
 public:
  const Index width, step;

  explicit WordRows(Index width)
      : width(width), step(padded_words<kPairs>(width)), words_(kChunk * step) {}

  template <class T>
  DAGA_INLINE void read(const T* from, Index stride, Index rows) const {
    const Index n = width, words = step;
    float* to = words_.data();
    each_word_vector<kPairs>(n, [&](Index d, Index left) {
      for (Index r = 0; r < rows; ++r)
        store(to + r * words + (d >> kPairs), load_words<kPairs>(from + r * stride + d, left));
    });
  }

  // `value` is as for `words_at`, with zeros past the last column.
  template <class F>
  DAGA_INLINE void fill(Index rows, F value) const {
    const Index columns = width, words = step;
    float* to = words_.data();
    each_word_vector<kPairs>(columns, [&](Index d, Index n) {
      for (Index r = 0; r < rows; ++r)
        store(to + r * words + (d >> kPairs), words_at<kPairs>(r, d, n, value));
    });
  }

  Left along_rows() const { return {words_.data(), step, 1}; }

  // For a product that sums over the rows.
  Right across_rows(Index rows) {
    if constexpr (!kPairs) return {words_.data(), step};
    paired_.reserve(kChunk * step);
    pack_summed_rows<kPairs>((const BFloat16*)words_.data(), 2 * step, rows, 2 * step,
                             paired_.data(), 2 * step);
    return {paired_.data(), 2 * step};
  }

 private:
  Scratch words_, paired_;
};

enum WeightLayout { kInByOut, kOutByIn };

template <bool kPairs, WeightLayout kLayout>
class Linear {
 public:
  Linear(Index in, Index out) : in_(in), out_(out) {}

  Lookahead* ahead = nullptr;

  void prepare_forward(const float* weight, const float* bias) {
    pack<kLayout == kInByOut>(weight, in_, out_, forward_);
    bias_.reserve(padded(out_));
    bias_.zero();
    if (bias) convert_padded(bias, bias_.data(), out_);
  }

  // Also clears the weights' gradients.
  void prepare_backward(const float* weight) {
    pack<kLayout == kOutByIn>(weight, out_, in_, backward_);
    dweight_.reserve(height() * padded(length()));
    dbias_.reserve(padded(out_));
    dweight_.zero(), dbias_.zero();
  }

  const float* bias() const { return bias_.data(); }

  // Without the bias.
  void forward(const WordRows<kPairs>& x, const FloatRows& y, Index rows) const {
    product<kPairs>({y[0], y.step}, x.along_rows(), {forward_.data(), apart(out_)}, rows, out_,
                    words(in_), false, ahead);
  }

  void backward(WordRows<kPairs>& x, WordRows<kPairs>& dy, const FloatRows& dx, Index rows) {
    const Right inputs = x.across_rows(rows), grads = dy.across_rows(rows);
    const Right down = kLayout == kInByOut ? inputs : grads;
    product<kPairs>({dweight_.data(), padded(length())}, {down.data, 1, down.step},
                    kLayout == kInByOut ? grads : inputs, height(), length(), words(rows), true,
                    ahead);
    const float one = words_of<kPairs>([](int) { return splat(1); })[0];
    product<kPairs>({dbias_.data(), 0}, {&one, 0, 0}, grads, 1, out_, words(rows), true);
    product<kPairs>({dx[0], dx.step}, dy.along_rows(), {backward_.data(), apart(in_)}, rows, in_,
                    words(out_), false, ahead);
  }

  void write_gradients(float* dweight, float* dbias) const {
    for (Index i = 0; i < height(); ++i)
      convert(dweight_.data() + i * padded(length()), dweight + i * length(), length());
    if (dbias) convert(dbias_.data(), dbias, out_);
  }

 private:
  static Index words(Index n) { return ceil_div(n, 1 + kPairs); }
  static Index padded(Index n) { return round_up(n, kLanes); }
  // An odd number of cache lines, or a strip of a wide matrix would crowd into a few cache sets.
  static Index apart(Index n) { return n < 64 ? padded(n) : round_up(n, 16) | 16; }
  Index height() const { return kLayout == kInByOut ? in_ : out_; }
  Index length() const { return kLayout == kInByOut ? out_ : in_; }

  // The right operand [summed, kept] of a product, from weights stored so or transposed.
  template <bool kStoredSo>
  static void pack(const float* weight, Index summed, Index kept, Scratch& to) {
    to.reserve(padded_words<kPairs>(summed) * apart(kept));
    if (kStoredSo)
      pack_summed_rows<kPairs>(weight, kept, summed, kept, to.data(), apart(kept));
    else
      pack_columns<kPairs>(weight, kept, summed, to.data(), apart(kept));
  }

  const Index in_, out_;
  Scratch forward_, backward_, bias_, dweight_, dbias_;
};

// Calls `f(first row, rows)` for the chunks of a range.
template <class F>
DAGA_INLINE void each_chunk(Range range, F f) {
  for (Index row = range.begin; row < range.end; row += kChunk)
    f(row, smaller(kChunk, range.end - row));
}

// Stores `value(row, column, columns left)` in rows that lie `stride` apart.
template <class T, class F>
DAGA_INLINE void write_rows(T* to, Index stride, Index rows, Index width, F value) {
  each_word_vector<kPaired<T>>(width, [&](Index d, Index n) {
    for (Index r = 0; r < rows; ++r)
      store_words(to + r * stride + d, words_at<kPaired<T>>(r, d, n, value), n);
  });
}

// tanh, as exact as a result of type T needs.
template <class T>
DAGA_INLINE Vec activate(Vec x) {
  return sizeof(T) == 2 ? rough_tanh(x) : tanh_of(x);
}

}  // namespace daga
