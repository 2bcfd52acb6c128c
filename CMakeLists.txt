cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  # Before project(), which would fill these in. Plain -O2 is what the library's speed is promised for.
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
  set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "C++ flags of a release build")
  set(CMAKE_CUDA_FLAGS_RELEASE -O2 CACHE STRING "CUDA flags of a release build")
endif()

project(tensorkit VERSION 0.1.0 DESCRIPTION "Fused tensor expressions for CPU and CUDA" LANGUAGES CXX)

add_library(tensorkit INTERFACE)
add_library(tensorkit::tensorkit ALIAS tensorkit)
target_include_directories(tensorkit INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tensorkit INTERFACE cxx_std_20)

set(nvcc $<COMPILE_LANG_AND_ID:CUDA,NVIDIA>)
# Without this flag, a kernel that calls a host function compiles to an empty kernel with only a warning.
target_compile_options(tensorkit INTERFACE $<${nvcc}:-Werror=cross-execution-space-call>)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # These versions do not know that nvcc has C++20. The cache reaches the targets of a parent project too.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
endif()

find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tensorkit INTERFACE OpenMP::OpenMP_CXX)
  # The imported target gives its flags to C++ sources only.
  string(REPLACE " " "$<COMMA>" openmp_flags "${OpenMP_CXX_FLAGS}")
  target_compile_options(tensorkit INTERFACE $<${nvcc}:-Xcompiler=${openmp_flags}>)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

option(TENSORKIT_BUILD_EXAMPLES "Build the examples" ON)
option(TENSORKIT_BUILD_TESTS "Build the tests, which need fmt and Catch2" OFF)
option(TENSORKIT_BUILD_BENCH "Build the benchmark" OFF)
option(TENSORKIT_USE_CUDA "Build the project's own programs for CUDA too, if nvcc is found" ON)
set(TENSORKIT_UNITS "" CACHE STRING "The most translation units for a test program or the benchmark; empty to choose")
option(CMAKE_COMPILE_WARNING_AS_ERROR "Treat warnings as errors" ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/cuda.cmake)
include(cmake/programs.cmake)

if(TENSORKIT_BUILD_TESTS)
  enable_testing()
  include(cmake/dependencies.cmake)
  add_subdirectory(tests)
endif()
if(TENSORKIT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TENSORKIT_BUILD_BENCH)
  add_subdirectory(bench)
endif()
tensorkit_add_workflow_step(build_all BUILD all)
