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

# One architecture, since each further one compiles every kernel again.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(gpus MATCHES "GPU 0")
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
option(TENSORKIT_TEST_WITHOUT_GPU "Build the CUDA tests even if this machine has no GPU, as to run them on another" OFF)
if(TENSORKIT_BUILD_TESTS AND NOT TENSORKIT_TEST_WITHOUT_GPU AND NOT gpus MATCHES "GPU 0")
  message(STATUS "tensorkit: there is no GPU, so the CUDA tests are skipped and the examples are built for the CPU")
  return()
endif()
# A program with the static runtime starts on a machine that has no toolkit or driver, and uses the CPU there.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(tensorkit_has_cuda ON)
message(STATUS "tensorkit: building for the CPU and for CUDA architecture ${CMAKE_CUDA_ARCHITECTURES}")
