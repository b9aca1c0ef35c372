// Binds `void entry(Arguments&)` for Python. Tensors are read through their Python attributes, so
// that the modules need no libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <optional>
#include <string>

#include "shared/arguments.h"

namespace daga {

namespace py = pybind11;

// The names and dtypes that reading a tensor needs, looked up once and never freed.
struct TorchObjects {
  static py::handle name(const char* text) { return PyUnicode_InternFromString(text); }

  py::handle data_ptr = name("data_ptr"), device = name("device"), dtype = name("dtype"),
             is_contiguous = name("is_contiguous"), shape = name("shape"), stride = name("stride");
  py::handle dtypes[kDtypes];

  TorchObjects() {
    const char* names[kDtypes] = {"float32", "bfloat16", "float16", "int64", "int32", "bool"};
    const py::object torch = py::module_::import("torch");
    for (int i = 0; i < kDtypes; ++i) dtypes[i] = py::object(torch.attr(names[i])).release();
  }

  static const TorchObjects& get() {
    PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<TorchObjects> once;
    return once.call_once_and_store_result([] { return TorchObjects(); }).get_stored();
  }
};

struct Invocation {
  const char* entry;
  py::handle device;
  py::kwargs keywords;
  Call call;
  std::vector<const char*> names_read{};
  std::optional<py::gil_scoped_release> unlocked{};  // last, so that the GIL returns first

  [[noreturn]] void refuse(const char* name, const std::string& problem) const {
    throw py::type_error(std::string(entry) + ": " + name + " " + problem);
  }

  bool has_read(const char* name) const {
    return std::any_of(names_read.begin(), names_read.end(),
                       [&](const char* read) { return read == name || !strcmp(read, name); });
  }
};

inline py::object call_method(py::handle object, py::handle name) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), name.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline std::string text_of(py::handle object) { return py::str(object); }

// The value is borrowed from the call's keywords, or from a named tuple that they hold.
PyObject* Arguments::find(const char* name) {
  if (values_ != invocation_.keywords.ptr()) return py::getattr(values_, name).ptr();
  PyObject* value = PyDict_GetItemString(values_, name);
  if (!value) invocation_.refuse(name, "is missing");
  invocation_.names_read.push_back(name);
  return value;
}

bool Arguments::given(const char* name) { return find(name) != Py_None; }
double Arguments::real(const char* name) { return py::handle(find(name)).cast<double>(); }
bool Arguments::flag(const char* name) { return py::handle(find(name)).cast<bool>(); }

Index Arguments::integer(const char* name, Index lowest) {
  const Index value = py::handle(find(name)).cast<Index>();
  if (value < lowest) invocation_.refuse(name, "must be at least " + std::to_string(lowest));
  return value;
}

int Arguments::choice(const char* name, std::initializer_list<const char*> options) {
  const std::string value = text_of(find(name));
  const auto found = std::find(options.begin(), options.end(), value);
  if (found == options.end()) invocation_.refuse(name, "cannot be " + value);
  return found - options.begin();
}

Arguments Arguments::record(const char* name) {
  PyObject* value = find(name);
  if (!PyTuple_Check(value)) invocation_.refuse(name, "must be a named tuple");
  return {invocation_, value};
}

std::vector<Arguments> Arguments::records(const char* name) {
  const py::handle values = find(name);
  if (!PyList_Check(values.ptr())) invocation_.refuse(name, "must be a list");
  std::vector<Arguments> all;
  for (const py::handle value : values) {
    if (!PyTuple_Check(value.ptr())) invocation_.refuse(name, "must hold named tuples");
    all.emplace_back(invocation_, value.ptr());
  }
  return all;
}

TensorLayout Arguments::read(const char* name, unsigned dtypes, Shape shape, Strides strides) {
  const TorchObjects& torch = TorchObjects::get();
  const py::handle tensor = find(name);
  if (tensor.is_none()) invocation_.refuse(name, "must be a tensor, not None");
  TensorLayout found{};

  const py::object dtype = tensor.attr(torch.dtype), device = tensor.attr(torch.device);
  int type = 0;
  while (type < kDtypes && !dtype.is(torch.dtypes[type])) ++type;
  if (!(dtypes >> type & 1)) invocation_.refuse(name, "cannot be " + text_of(dtype));
  found.dtype = Dtype(type);
  if (!device.equal(invocation_.device))
    invocation_.refuse(name, "is on " + text_of(device) + ", not " + text_of(invocation_.device));

  const py::tuple sizes = tensor.attr(torch.shape);
  auto at = [](const py::tuple& values, int i) -> Index {
    return PyLong_AsLongLong(PyTuple_GET_ITEM(values.ptr(), i));
  };
  const int dims = sizes.size();
  bool fits = strides == kFlattened || dims == int(shape.size());
  if (strides == kFlattened) {
    found.sizes[0] = 1;
    for (int i = 0; i < dims; ++i) found.sizes[0] *= at(sizes, i);
  } else if (fits) {
    for (int i = 0; i < dims; ++i) found.sizes[i] = at(sizes, i);
  }
  for (size_t i = 0; fits && i < shape.size(); ++i)
    fits = shape.begin()[i] == kAnySize || shape.begin()[i] == found.sizes[i];
  if (!fits) {
    std::string wanted;
    for (const Index size : shape)
      wanted += (wanted.empty() ? "" : ", ") + (size == kAnySize ? "any" : std::to_string(size));
    invocation_.refuse(name, "must be [" + wanted + "], not " + text_of(py::list(sizes)));
  }

  if (strides == kSpacedRows) {
    const py::tuple steps = call_method(tensor, torch.stride);
    found.row_stride = at(steps, 0);
    for (Index i = dims - 1, step = 1; i > 0 && found.sizes[0] > 0; step *= found.sizes[i--])
      if (found.sizes[i] > 1 && at(steps, i) != step)
        invocation_.refuse(name, "must have contiguous rows");
  } else if (call_method(tensor, torch.is_contiguous).ptr() != Py_True) {
    invocation_.refuse(name, "must be contiguous");
  }
  found.address = PyLong_AsVoidPtr(call_method(tensor, torch.data_ptr).ptr());
  return found;
}

void Arguments::require(bool holds, const char* problem) const {
  if (!holds) throw py::value_error(std::string(invocation_.entry) + ": " + problem);
}

int* Arguments::fault() const { return invocation_.call.fault; }

const Call& Arguments::start(Dtype activations) {
  for (const auto& keyword : invocation_.keywords)
    if (const char* name = PyUnicode_AsUTF8(keyword.first.ptr()); !invocation_.has_read(name))
      invocation_.refuse(name, "is not one of its arguments");
  invocation_.call.dtype = activations;
  invocation_.unlocked.emplace();
  return invocation_.call;
}

// The bound function returns the fault, unless it is given a flag on the device to leave it in.
inline void bind(py::module_& module, const char* name, void (*entry)(Arguments&)) {
  module.def(name, [name, entry](py::handle device, int threads, uintptr_t stream, uintptr_t flag,
                                 py::kwargs keywords) {
    int fault = kNoFault;
    const py::object index = flag ? py::object(device.attr("index")) : py::none();
    const Call call{kFloat32, threads, index.is_none() ? 0 : index.cast<int>(), (void*)stream,
                    flag ? (int*)flag : &fault};
    Invocation invocation{name, device, std::move(keywords), call};
    invocation.names_read.reserve(32);
    Arguments arguments(invocation, invocation.keywords.ptr());
    entry(arguments);
    return fault;
  });
}

#define DAGA_BIND(module, entry) daga::bind(module, #entry, daga::entry)

// The entry points that both devices have.
#define DAGA_BIND_SHARED(module)             \
  DAGA_BIND(module, attention_forward);      \
  DAGA_BIND(module, attention_backward);     \
  DAGA_BIND(module, pool_forward);           \
  DAGA_BIND(module, pool_backward);          \
  DAGA_BIND(module, discriminator_forward);  \
  DAGA_BIND(module, discriminator_backward); \
  DAGA_BIND(module, history_forward);        \
  DAGA_BIND(module, history_gradient)

}  // namespace daga
