// What the kernels in shared/ need from a device, for the CPU. Its twin is cuda/backend.h.
#pragma once

#include <omp.h>

#include <atomic>
#include <exception>
#include <memory>
#include <stdexcept>

#include "cpu/words.h"

namespace daga {

constexpr int kFactorLanes = kLanes < 8 ? kLanes : 8;  // factors that a task takes at once
constexpr int kRowVectors = 12;  // vectors of a row that a task keeps in registers
constexpr int kGather = 64;      // ids collected before their rows are read

template <class F>
void with_dtype(int dtype, F f) {
  if (dtype == kFloat32) return f(float{});
  if (dtype == kBFloat16) return f(BFloat16{});
  throw std::invalid_argument("the CPU kernels take float32 or bfloat16");
}

template <class T>
DAGA_INLINE void prefetch(const T* p, Index n) {
  for (Index i = 0; i < n; i += 64 / sizeof(T)) __builtin_prefetch(p + i, 0, 3);
  asm volatile("");  // or GCC drops the calls of a function that only prefetches
}

// Denormals, which tiny softmax weights produce, are many times slower on some CPUs.
struct FlushDenormals {
#ifdef __SSE2__
  unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// Runs `worker(task)` for every task, with one `make_worker()` per thread to hold its scratch.
// Threads take tasks as they come free, so that a slow core or a large group holds up little.
// `work` counts elements; below a threshold, waking threads costs more than it saves.
template <class MakeWorker>
void run_tasks(const Call& call, Index tasks, Index work, MakeWorker make_worker) {
  const int threads = work < 32768 ? 1 : larger(smaller(call.threads, tasks), 1);
  const Index grain = ceil_div(tasks, threads * 16);
  std::atomic<Index> next{0};
  std::exception_ptr failure;
  auto drain = [&] {
    try {
      [[maybe_unused]] const FlushDenormals flush{};
      auto worker = make_worker();
      for (Index first = 0; first < tasks;) {
        const Index count =
            smaller(grain, ceil_div(tasks - first, threads * 4));  // fewer near the end
        first = next.fetch_add(count);
        for (const Index end = smaller(first + count, tasks); first < end; ++first) worker(first);
      }
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  };
  if (threads == 1) {
    drain();
  } else {
    // The team keeps torch's size, since libgomp restarts threads when the size changes.
#pragma omp parallel num_threads(call.threads)
    if (omp_get_thread_num() < threads) drain();
  }
  if (failure) std::rethrow_exception(failure);
}

// Runs `kernel(i, j)` for every i < outer and j < inner.
template <class Kernel>
void launch(const Call& call, Index outer, Index inner, Index work, const Kernel& kernel) {
  run_tasks(call, outer, work, [&] {
    return [kernel, inner](Index i) {
      for (Index j = 0; j < inner; ++j) kernel(i, j);
    };
  });
}

// Uninitialised scratch, aligned for vectors.
class Scratch {
 public:
  explicit Scratch(Index floats = 0) { reserve(floats); }

  void reserve(Index floats) {
    if (floats <= size_) return;
    lines_.reset(new Line[ceil_div(floats, 16)]);
    size_ = floats;
  }
  float* data() const { return reinterpret_cast<float*>(lines_.get()); }
  Vec* vectors() const { return reinterpret_cast<Vec*>(lines_.get()); }
  void zero() {
    if (size_) memset(data(), 0, size_ * sizeof(float));
  }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::unique_ptr<Line[]> lines_;
  Index size_ = 0;
};

// Copies n values, converting their type.
template <class From, class To>
DAGA_INLINE void convert(const From* from, To* to, Index n) {
  Index d = 0;
  for (; d + kLanes <= n; d += kLanes) store(to + d, load(from + d));
  if (d < n) store(to + d, load(from + d, n - d), n - d);
}

// As `convert`, but fills up the last vector of `to` with zeros.
template <class From, class To>
DAGA_INLINE void convert_padded(const From* from, To* to, Index n) {
  Index d = 0;
  for (; d + kLanes <= n; d += kLanes) store(to + d, load(from + d));
  if (d < n) store(to + d, load(from + d, n - d));
}

}  // namespace daga
