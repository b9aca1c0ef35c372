cmake_minimum_required(VERSION 3.24)
project(daga_fast LANGUAGES CXX)

option(DAGA_FAST_CUDA "Build the CUDA kernels when nvcc is found" ON)
option(DAGA_FAST_AVX512 "Build the AVX-512 kernels, which any CPU that has it needs" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(host_options -Wall -Wextra -fno-math-errno -fno-strict-aliasing)

function(add_kernel_module name source backend)
  pybind11_add_module(${name} NO_EXTRAS ${source})
  target_include_directories(${name} PRIVATE csrc csrc/${backend})
  target_compile_definitions(${name} PRIVATE MODULE_NAME=${name})
  install(TARGETS ${name} DESTINATION daga_fast)
endfunction()

# A folder of csrc, for one instruction set. Python imports the best module that the CPU runs.
function(add_cpu_module folder isa)
  add_kernel_module(_${folder}_${isa} csrc/${folder}/module.cpp cpu)
  target_compile_options(_${folder}_${isa} PRIVATE ${host_options} ${ARGN})
  target_link_libraries(_${folder}_${isa} PRIVATE OpenMP::OpenMP_CXX)
endfunction()

if(DAGA_FAST_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(DAGA_FAST_CUDA AND CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for Ampere, Ada and Hopper; the driver compiles the PTX for any other GPU.
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
  endif()
  enable_language(CUDA)
  add_kernel_module(_cuda csrc/cuda/module.cu cuda)
  set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  target_compile_options(_cuda PRIVATE --expt-relaxed-constexpr)
elseif(DAGA_FAST_CUDA)
  message(WARNING
    "nvcc was not found, so daga_fast is built without its CUDA kernels. A GPU will give right "
    "results, but slowly. To get them, install the CUDA toolkit "
    "(https://developer.nvidia.com/cuda-downloads), put nvcc on PATH and reinstall daga_fast.")
endif()

add_cpu_module(cpu baseline)
add_cpu_module(evidence baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  add_cpu_module(cpu avx2 ${avx2})
  add_cpu_module(evidence avx2 ${avx2})
  if(DAGA_FAST_AVX512)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    add_cpu_module(cpu avx512 ${avx512})
    add_cpu_module(evidence avx512 ${avx512})
    add_cpu_module(cpu avx512_bf16 ${avx512} -mavx512bf16)
  endif()
endif()
