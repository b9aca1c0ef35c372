// Kernels whose threads work together. A team is a block of threads with some shared memory, and
// works in phases that all its threads finish before the next one starts. A host compiler runs a
// phase as a loop over the threads, so the tests still run this code.
//
// A kernel has `kThreads`, a type `Shared` with no constructor, and `operator()(team, shared)`.
// Its code outside the phases runs in every thread alike: it may read memory, but never writes it.
#pragma once

#include "cuda/backend.h"

namespace daga {

struct NothingShared {};

template <int kSize>
struct Team {
  Index index, count;  // of the launch's teams

  // A phase in which each thread calls `f(thread)`.
  template <class F>
  DAGA_INLINE void each_thread(F f) const {
#ifdef __CUDA_ARCH__
    __syncthreads();  // some may still be reading what this phase writes
    f(int(threadIdx.x));
    __syncthreads();
#else
    for (int thread = kSize - 1; thread >= 0; --thread) f(thread);
#endif
  }

  // A phase that shares out `f(i)` for every i < n.
  template <class F>
  DAGA_INLINE void each(Index n, F f) const {
    each_thread([&](int thread) {
      for (Index i = thread; i < n; i += kSize) f(i);
    });
  }

  // The sum of `f(i)` for every i < n, in a fixed order. `scratch` is shared memory.
  template <class F>
  DAGA_INLINE float sum(float (&scratch)[kSize], Index n, F f) const {
    each_thread([&](int thread) {
      float total = 0;
      for (Index i = thread; i < n; i += kSize) total += f(i);
      scratch[thread] = total;
    });
    for (int half = kSize / 2; half > 0; half /= 2)
      each(half, [&](Index i) { scratch[i] += scratch[i + half]; });
    return scratch[0];
  }

  // Whether every other team has made this call. `ticket` is zero before and after the launch.
  DAGA_INLINE bool is_last(int* ticket, bool& shared_answer) const {
    each(1, [&](Index) {
#ifdef __CUDA_ARCH__
      __threadfence();
      shared_answer = atomicInc((unsigned*)ticket, unsigned(count - 1)) == count - 1;
#else
      *ticket = (*ticket + 1) % count;
      shared_answer = *ticket == 0;
#endif
    });
    return shared_answer;
  }
};

#ifdef __CUDACC__
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads)
    run_teams(const __grid_constant__ Kernel kernel, Index teams) {
  __shared__ typename Kernel::Shared shared;
  for (Index i = blockIdx.x; i < teams; i += gridDim.x)
    kernel(Team<Kernel::kThreads>{i, teams}, shared);
}
#endif

template <class Kernel>
void launch_teams([[maybe_unused]] const Call& call, Index teams, const Kernel& kernel) {
  if (teams == 0) return;
#ifdef __CUDACC__
  check(cudaSetDevice(call.device));
  const unsigned blocks = smaller(teams, 1 << 20);
  run_teams<<<blocks, Kernel::kThreads, 0, cudaStream_t(call.stream)>>>(kernel, teams);
  check(cudaGetLastError());
#else
  ++host_launches;
  for (Index i = teams - 1; i >= 0; --i) {
    typename Kernel::Shared shared;
    memset(static_cast<void*>(&shared), 0xff, sizeof shared);  // so that reading it unwritten shows
    kernel(Team<Kernel::kThreads>{i, teams}, shared);
  }
#endif
}

}  // namespace daga
