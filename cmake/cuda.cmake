# Enables CUDA for the project's own programs if there is a toolkit, and sets tensorkit_has_cuda.

set(tensorkit_has_cuda OFF)
if(TENSORKIT_USE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT TENSORKIT_USE_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "tensorkit: building for the CPU only")
  return()
endif()

execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
set(only_compiles OFF)
if(TENSORKIT_BUILD_TESTS AND NOT gpus MATCHES "GPU 0")
  set(only_compiles ON)
endif()
option(TENSORKIT_STOP_AT_PTX "Compile the tests' kernels only as far as unoptimised PTX, for a machine without a GPU"
       ${only_compiles})

# One architecture, since each further one compiles every kernel again.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(TENSORKIT_STOP_AT_PTX)
    set(architecture 90-virtual)
  elseif(gpus MATCHES "GPU 0")
    set(architecture native)
  else()
    set(architecture 90-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architecture} CACHE STRING "CUDA architectures")
endif()

enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
  message(FATAL_ERROR "tensorkit needs CUDA 12.4 or later, and this is ${CMAKE_CUDA_COMPILER_VERSION}: use a newer "
                      "toolkit, or set TENSORKIT_USE_CUDA=OFF to build for the CPU only")
endif()
if(TENSORKIT_STOP_AT_PTX AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--Ofast-compile=max>)
endif()
# A program with the static runtime starts on a machine that has no toolkit or driver, and uses the CPU there.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(tensorkit_has_cuda ON)
message(STATUS "tensorkit: building for the CPU and for CUDA architecture ${CMAKE_CUDA_ARCHITECTURES}")
