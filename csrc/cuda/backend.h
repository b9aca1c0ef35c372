// What the kernels in shared/ need from a device, for CUDA. Its twin is cpu/backend.h.
//
// The threads of `launch` share nothing and never wait for each other; those of cuda/team.h do. A
// host compiler can build both, with loops in place of the threads, and the tests do so.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

#include "shared/bfloat16.h"

namespace daga {

constexpr int kLanes = 4;   // one 16-byte load of float32
constexpr int kGather = 8;  // ids collected before their rows are read

#ifdef __CUDACC__
using Float16 = __half;
#else
using Float16 = _Float16;
#endif

template <class F>
void with_dtype(int dtype, F f) {
  if (dtype == kFloat32) return f(float{});
  if (dtype == kBFloat16) return f(BFloat16{});
  return f(Float16{});
}

DAGA_INLINE float widen(float x) { return x; }
DAGA_INLINE float widen(Float16 x) { return float(x); }
DAGA_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t(x.bits) << 16); }
DAGA_INLINE void narrow(float x, float& to) { to = x; }
DAGA_INLINE void narrow(float x, Float16& to) { to = Float16(x); }
DAGA_INLINE void narrow(float x, BFloat16& to) {
  to.bits = uint16_t(round_to_bfloat16(bit_cast<uint32_t>(x)));
}

struct Vec {
  float at[kLanes];
};

template <class F>
DAGA_INLINE Vec each_lane(F f) {
  return {{f(0), f(1), f(2), f(3)}};
}

DAGA_INLINE float exp_of(float x) { return expf(x); }
DAGA_INLINE float sum(Vec x) { return (x.at[0] + x.at[1]) + (x.at[2] + x.at[3]); }
DAGA_INLINE Vec splat(float x) { return {{x, x, x, x}}; }

#define DAGA_LANEWISE(signature, value)             \
  DAGA_INLINE Vec signature {                       \
    return each_lane([&](int i) { return value; }); \
  }
DAGA_LANEWISE(operator+(Vec a, Vec b), a.at[i] + b.at[i])
DAGA_LANEWISE(operator-(Vec a, Vec b), a.at[i] - b.at[i])
DAGA_LANEWISE(operator*(Vec a, Vec b), a.at[i] * b.at[i])
DAGA_LANEWISE(operator/(Vec a, Vec b), a.at[i] / b.at[i])
DAGA_LANEWISE(operator*(Vec a, float b), a.at[i] * b)
DAGA_LANEWISE(exp_of(Vec a), exp_of(a.at[i]))
DAGA_LANEWISE(equal(Vec a, Vec b), float(a.at[i] == b.at[i]))
DAGA_LANEWISE(maximum(Vec a, Vec b), a.at[i] > b.at[i] || a.at[i] != a.at[i] ? a.at[i] : b.at[i])
#undef DAGA_LANEWISE
DAGA_INLINE void operator+=(Vec& a, Vec b) { a = a + b; }

// kLanes elements that move in one instruction.
template <class T>
struct alignas(kLanes * sizeof(T)) Packet {
  T at[kLanes];
};

template <class T>
DAGA_INLINE bool whole_packet(const T* p, Index n) {
  return n >= kLanes && reinterpret_cast<uintptr_t>(p) % sizeof(Packet<T>) == 0;
}

// Loads and stores touch the first min(n, kLanes) elements; the other lanes load as zero.
template <class T>
DAGA_INLINE Vec load(const T* p, Index n) {
  if (!whole_packet(p, n)) return each_lane([&](int i) { return i < n ? widen(p[i]) : 0.f; });
  const Packet<T> packet = *reinterpret_cast<const Packet<T>*>(p);
  return each_lane([&](int i) { return widen(packet.at[i]); });
}

template <class T>
DAGA_INLINE void store(T* p, Vec x, Index n) {
  Packet<T> packet;
  DAGA_UNROLL
  for (int i = 0; i < kLanes; ++i) narrow(x.at[i], packet.at[i]);
  if (whole_packet(p, n)) {
    *reinterpret_cast<Packet<T>*>(p) = packet;
    return;
  }
  DAGA_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < n) p[i] = packet.at[i];
}

DAGA_INLINE void atomic_add(float* p, Vec x, Index n) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 13
  if (whole_packet(p, n)) {
    atomicAdd(reinterpret_cast<float4*>(p), make_float4(x.at[0], x.at[1], x.at[2], x.at[3]));
    return;
  }
#endif
  DAGA_UNROLL
  for (int i = 0; i < kLanes; ++i) {
#ifdef __CUDA_ARCH__
    if (i < n) atomicAdd(p + i, x.at[i]);
#else
    if (i < n) p[i] += x.at[i];
#endif
  }
}

#ifdef __CUDACC__
constexpr int kBlockThreads = 128;

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads)
    run_threads(Kernel kernel, Index tasks, Index inner) {
  const Index step = Index(gridDim.x) * kBlockThreads;
  for (Index t = Index(blockIdx.x) * kBlockThreads + threadIdx.x; t < tasks; t += step)
    kernel(t / inner, t % inner);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("daga_fast's CUDA kernels: ") +
                             cudaGetErrorString(status));
}
#endif

inline Index host_launches = 0;  // counted by a host build, for bench/launches.py

inline void clear([[maybe_unused]] const Call& call, float* values, Index n) {
#ifdef __CUDACC__
  check(cudaSetDevice(call.device));
  check(cudaMemsetAsync(values, 0, n * sizeof(float), cudaStream_t(call.stream)));
#else
  ++host_launches;
  memset(values, 0, n * sizeof(float));
#endif
}

// Runs `kernel(i, j)` for every i < outer and j < inner, one thread each.
template <class Kernel>
void launch([[maybe_unused]] const Call& call, Index outer, Index inner, Index /*work*/,
            const Kernel& kernel) {
  const Index tasks = outer * inner;
  if (tasks == 0) return;
#ifdef __CUDACC__
  check(cudaSetDevice(call.device));
  const unsigned blocks = smaller(ceil_div(tasks, kBlockThreads), 1 << 20);
  run_threads<<<blocks, kBlockThreads, 0, cudaStream_t(call.stream)>>>(kernel, tasks, inner);
  check(cudaGetLastError());
#else
  ++host_launches;
  // Backwards, so that a kernel that leans on the order of its threads fails the tests.
  for (Index t = tasks - 1; t >= 0; --t) kernel(t / inner, t % inner);
#endif
}

}  // namespace daga
