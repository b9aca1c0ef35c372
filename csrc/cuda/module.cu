#include "cuda/adam.h"
#include "cuda/attention.h"
#include "cuda/discriminator.h"
#include "cuda/history.h"
#include "cuda/pool.h"

#include "shared/attention_entry.h"

#ifdef __CUDACC__
__global__ void do_nothing() {}
#endif

#ifndef __CUDA_ARCH__  // the device passes have no use for pybind11, which is slow to parse
#include "shared/bind.h"

// Why the kernels cannot run on a GPU; empty if they can. Asking about one kernel makes the driver
// load it, which fails if it finds neither machine code nor PTX that it can read.
static std::string driver_problem([[maybe_unused]] int device) {
#ifdef __CUDACC__
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, do_nothing);
  cudaGetLastError();  // clears it
  if (status != cudaSuccess) return cudaGetErrorString(status);
#endif
  return "";
}

PYBIND11_MODULE(MODULE_NAME, module) {
  DAGA_BIND_SHARED(module);
  DAGA_BIND(module, adam);
  DAGA_BIND(module, add_history_gradient);
  module.attr("MOST_SEARCHED_DRAWS") = daga::kMostSearchedDraws;
  module.def("driver_problem", driver_problem);
  module.def("launches", [] { return daga::host_launches; });
}
#endif
