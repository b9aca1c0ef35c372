#include "cuda/attention.h"
#include "cuda/history.h"

#include "shared/attention_entry.h"
#include "shared/discriminator.h"
#include "shared/pool.h"

#ifndef __CUDA_ARCH__  // the device passes have no use for pybind11, which is slow to parse
#include "shared/bind.h"

// Why the kernels cannot run on this machine; empty if they can.
static std::string driver_problem() {
#ifdef __CUDACC__
  int devices;
  if (const cudaError_t status = cudaGetDeviceCount(&devices)) return cudaGetErrorString(status);
#endif
  return "";
}

PYBIND11_MODULE(MODULE_NAME, module) {
  DAGA_BIND_SHARED(module);
  module.def("driver_problem", driver_problem);
}
#endif
