// What every kernel entry point receives, and how kernels report bad values.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define DAGA_INLINE __host__ __device__ __forceinline__
#define DAGA_UNROLL _Pragma("unroll")
#else
#define DAGA_INLINE inline __attribute__((always_inline))
#define DAGA_UNROLL _Pragma("GCC unroll 16")
#endif

namespace daga {

using Index = int64_t;

enum Dtype { kFloat32, kBFloat16, kFloat16, kInt64, kInt32, kBool, kDtypes };
// runtime/faults.py gives each its message.
enum Fault { kNoFault, kBadOffsets, kBadRow, kBadItem, kNanScore };

struct Call {
  int dtype;    // of the op's activations
  int threads;  // CPU only
  int device;   // GPU only
  void* stream;
  int* fault;  // device memory on a GPU
};

DAGA_INLINE void report(int* flag, Fault fault) {
#ifdef __CUDA_ARCH__
  atomicExch(flag, fault);
#else
  __atomic_store_n(flag, fault, __ATOMIC_RELAXED);
#endif
}

DAGA_INLINE Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
DAGA_INLINE Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
DAGA_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
DAGA_INLINE Index larger(Index a, Index b) { return a > b ? a : b; }

template <class To, class From>
DAGA_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace daga
