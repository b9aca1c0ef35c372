// How an entry point reads its arguments: by name, and checked, so that a wrong call from Python
// raises instead of reaching a kernel. bind.h holds the part that needs Python's headers.
#pragma once

#include <initializer_list>
#include <type_traits>
#include <vector>

#include "shared/ragged.h"
#include "shared/random.h"

struct _object;  // PyObject

namespace daga {

using Shape = std::initializer_list<Index>;
constexpr Index kAnySize = -1;
constexpr Index kMaxItems = INT32_MAX;  // kernels keep ids and rows in 32 bits

struct TensorLayout {
  static constexpr int kMaxDims = 6;
  void* address;  // null for None, and for a tensor with no elements
  Dtype dtype;
  Index sizes[kMaxDims];
  Index row_stride;
};

// T is void where a tensor may have any floating type.
template <class T>
struct Tensor : TensorLayout {
  operator T*() const { return static_cast<T*>(address); }
  template <class U>
  U* as() const {
    return static_cast<U*>(address);
  }
};

struct Invocation;

// The keyword arguments of a call, or the fields of a named tuple among them. Every tensor must be
// on the call's device, and contiguous unless its reader says otherwise.
class Arguments {
 public:
  Arguments(Invocation& invocation, _object* values) : invocation_(invocation), values_(values) {}

  bool given(const char* name);  // whether it is not None
  Index integer(const char* name, Index lowest = 0);
  double real(const char* name);
  bool flag(const char* name);
  int choice(const char* name, std::initializer_list<const char*> options);
  Arguments record(const char* name);
  std::vector<Arguments> records(const char* name);

  // T is float, Index, int or bool.
  template <class T>
  Tensor<T> tensor(const char* name, Shape shape) {
    return {read(name, 1 << dtype_of<T>(), shape, kContiguous)};
  }
  template <class T>
  T* optional(const char* name, Shape shape) {
    return given(name) ? static_cast<T*>(tensor<T>(name, shape)) : nullptr;
  }
  Tensor<void> floats(const char* name, Shape shape) {
    return {read(name, kFloatingTypes, shape, kContiguous)};
  }
  Tensor<void> floats(const char* name, Dtype dtype, Shape shape) {
    return {read(name, 1 << dtype, shape, kContiguous)};
  }
  // Each row is contiguous, and the rows lie `row_stride` apart.
  Tensor<void> spaced_floats(const char* name, Shape shape) {
    return {read(name, kFloatingTypes, shape, kSpacedRows)};
  }
  // A tensor of any shape as one run of `size` numbers, which are then its `sizes[0]`.
  template <class T = float>
  Tensor<T> flat(const char* name, Index size = kAnySize) {
    return {read(name, 1 << dtype_of<T>(), {size}, kFlattened)};
  }

  Groups groups(const char* name, Index rows) {
    const auto offsets = tensor<Index>(name, {kAnySize});
    require(offsets.sizes[0] > 0, "offsets must hold at least the leading 0");
    return {offsets, offsets.sizes[0] - 1, rows, fault()};
  }

  // The lists of a batch of `rows`, from an ItemLists of ops/ragged.py or None.
  ItemLists item_lists(const char* name, Index rows, Index catalog) {
    require(larger(rows, catalog) <= kMaxItems, "too many rows or items");
    if (!given(name)) return {nullptr, nullptr, nullptr, -1, 0, catalog, fault()};
    Arguments lists = record(name);
    const auto items = lists.tensor<Index>("items", {kAnySize});
    const Index entries = items.sizes[0];
    const Groups spans = lists.given("offsets") ? lists.groups("offsets", entries)
                                                : Groups{nullptr, entries, entries, nullptr};
    const Index* selected = lists.optional<Index>("rows", {rows});
    return {items, spans.offsets, selected, spans.count, entries, catalog, fault()};
  }

  // From the argument `seed` and the share to drop.
  Dropout dropout(const char* rate_name) {
    const Index* seed = optional<Index>("seed", {});
    const double rate = real(rate_name);
    require(rate >= 0 && rate <= 1 && (seed || rate == 0), "dropout needs a seed and a share");
    return {rate > 0 ? seed : nullptr, rate};
  }

  void require(bool holds, const char* problem) const;
  int* fault() const;

  // Ends the reading: refuses any argument that was not read, and releases the GIL.
  const Call& start(Dtype activations = kFloat32);

 private:
  enum Strides { kContiguous, kSpacedRows, kFlattened };
  static constexpr unsigned kFloatingTypes = 1 << kFloat32 | 1 << kBFloat16 | 1 << kFloat16;

  template <class T>
  static constexpr Dtype dtype_of() {
    if constexpr (std::is_same_v<T, float>) return kFloat32;
    if constexpr (std::is_same_v<T, Index>) return kInt64;
    return std::is_same_v<T, int> ? kInt32 : kBool;
  }

  _object* find(const char* name);
  TensorLayout read(const char* name, unsigned dtypes, Shape shape, Strides strides);

  Invocation& invocation_;
  _object* values_;
};

}  // namespace daga
