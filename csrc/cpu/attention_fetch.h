// A head's rows are short and lie far apart, so the hardware does not see them coming. This asks
// for them at an even pace during the arithmetic before them, which then hides the wait.
#pragma once

#include "shared/attention.h"

namespace daga {

class RowFetcher {
 public:
  // Forgets the rows so far. The next are `bytes` long.
  void restart(Index bytes) { bytes_ = bytes, count_ = stream_ = rows_ = credit_ = 0; }

  template <class T>
  void add(SpacedRows<T> values, Range rows, Index column) {
    if (rows.size() <= 0) return;
    streams_[count_++] = {uintptr_t(values[rows.begin] + column), values.stride * sizeof(T),
                          rows.size()};
    rows_ += rows.size();
  }

  // Spreads the rows over this many vector multiplications.
  void spread_over(Index work) { price_ = work * kBurst / larger(rows_, 1); }

  DAGA_INLINE void advance(Index work) {
    if ((credit_ += work) >= price_ && stream_ < count_) fetch();
  }

 private:
  static constexpr Index kBurst = 4;  // rows

  DAGA_INLINE void fetch() {
    do {
      Stream& stream = streams_[stream_];
      const Index rows = smaller(kBurst, stream.rows);
      const uintptr_t first = stream.next, stride = stream.stride;
      for (Index at = 0; at < bytes_ + 63; at += 64) {
        DAGA_UNROLL
        for (Index row = 0; row < kBurst; ++row)
          __builtin_prefetch(
              reinterpret_cast<const void*>(first + row * stride + smaller(at, bytes_ - 1)), 0, 2);
      }
      stream.next += rows * stride;
      stream_ += (stream.rows -= rows) == 0;
    } while ((credit_ -= price_) >= price_ && stream_ < count_);
  }

  struct Stream {
    uintptr_t next, stride;
    Index rows;
  } streams_[7];
  Index count_ = 0, stream_ = 0, rows_ = 0, bytes_ = 0;
  Index credit_ = 0, price_ = 0;  // in multiplications; the price is a burst's
};

}  // namespace daga
