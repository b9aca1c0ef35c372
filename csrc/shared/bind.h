// Binds `void kernel(const Call&, ...)` for Python, which passes pointers as integers.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>
#include <vector>

#include "shared/ragged.h"

namespace daga {

template <class T>
struct Argument {
  using Passed = T;
  static T convert(T value, int*) { return value; }
};

template <class T>
struct Argument<T*> {
  using Passed = uintptr_t;
  static T* convert(uintptr_t address, int*) { return reinterpret_cast<T*>(address); }
};

template <class T>
struct Argument<std::vector<T>> {
  using Passed = std::vector<typename Argument<T>::Passed>;
  static std::vector<T> convert(const Passed& passed, int* fault) {
    std::vector<T> all;
    for (const auto& one : passed) all.push_back(Argument<T>::convert(one, fault));
    return all;
  }
};

template <>
struct Argument<ItemLists> {
  using Passed = std::tuple<uintptr_t, uintptr_t, uintptr_t, Index, Index, Index>;
  static ItemLists convert(const Passed& passed, int* fault) {
    const auto [items, offsets, rows, count, entries, catalog] = passed;
    return {(const Index*)items,
            (const Index*)offsets,
            (const Index*)rows,
            count,
            entries,
            catalog,
            fault};
  }
};

// The bound function returns the fault, unless it is given a flag to leave it in.
template <class... Args>
void bind(pybind11::module_& module, const char* name, void (*kernel)(const Call&, Args...)) {
  module.def(
      name,
      [kernel](int dtype, int threads, int device, uintptr_t stream, uintptr_t flag,
               typename Argument<Args>::Passed... args) {
        int fault = kNoFault;
        const Call call{dtype, threads, device, (void*)stream, flag ? (int*)flag : &fault};
        kernel(call, Argument<Args>::convert(args, call.fault)...);
        return fault;
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}

#define DAGA_BIND(module, kernel) daga::bind(module, #kernel, daga::kernel)

// The kernels that both devices have.
#define DAGA_BIND_SHARED(module)             \
  module.attr("SLICES") = daga::kSlices;     \
  DAGA_BIND(module, attention);              \
  DAGA_BIND(module, pool_forward);           \
  DAGA_BIND(module, pool_backward);          \
  DAGA_BIND(module, discriminator_forward);  \
  DAGA_BIND(module, discriminator_backward); \
  DAGA_BIND(module, history_forward);        \
  DAGA_BIND(module, history_gradient)

}  // namespace daga
