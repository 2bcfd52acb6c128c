# Provides what only the tests use: Catch2::Catch2, and tensorkit_optional with the headers that the opt-in headers need.
# Each library is looked for on the machine first; failing that, a pinned version comes from conda-forge if micromamba or
# conda is here, or else from its source.
#
# Without a network, add a folder that holds include/ to CMAKE_PREFIX_PATH. Or set TENSORKIT_NAME_INCLUDE_DIR, a cache or
# environment variable, where NAME is FMT, JSON, DLPACK or MDSPAN.

include(FetchContent)

# Some later conda-forge builds (3.7.1, 3.8.0) crash at start when linked with Debian 12's libstdc++.
set(catch2_version 3.4.0)
set(catch2_sha256 122928b814b75717316c71af69bd2b43387643ba076a6ec16e7882bfb2dfacbb)

# Installs one package under the build folder, and sets `result` to its prefix, or to nothing if that is not possible.
function(tensorkit_conda_install result package version)
  set(${result} "" PARENT_SCOPE)
  set(prefix ${PROJECT_BINARY_DIR}/_deps/${package}-${version})
  if(NOT EXISTS ${prefix}/include)
    find_program(TENSORKIT_CONDA NAMES micromamba conda)
    if(NOT TENSORKIT_CONDA)
      return()
    endif()
    message(STATUS "tensorkit: installing ${package} ${version} from conda-forge")
    file(REMOVE_RECURSE ${prefix})
    execute_process(
      COMMAND ${TENSORKIT_CONDA} create --yes --quiet --no-deps --prefix ${prefix}
              --override-channels --channel conda-forge ${package}=${version}
      RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT status EQUAL 0)
      message(STATUS "tensorkit: that failed, so ${package} will be downloaded as source:\n${output}")
      file(REMOVE_RECURSE ${prefix})
      return()
    endif()
  endif()
  set(${result} ${prefix} PARENT_SCOPE)
endfunction()

# fmt is used header-only. That way 9.1 and 12.2 do not compile under nvcc, while 10.2 and 12.1 do.
function(tensorkit_validate_fmt valid folder)
  file(GLOB headers ${folder}/fmt/base.h ${folder}/fmt/core.h)
  foreach(header IN LISTS headers)
    file(STRINGS ${header} line REGEX "^#define FMT_VERSION [0-9]+")
    string(REGEX MATCH "[0-9]+" version "${line}")
    if(version GREATER_EQUAL 100200 AND version LESS 120200)
      return()
    endif()
  endforeach()
  set(${valid} FALSE PARENT_SCOPE)
endfunction()

function(tensorkit_validate_dlpack valid folder)
  file(STRINGS ${folder}/dlpack/dlpack.h line REGEX "^#define DLPACK_MAJOR_VERSION 1$")
  if(NOT line)
    set(${valid} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Adds the folder that holds HEADER to tensorkit_optional, and keeps it in TENSORKIT_${name}_INCLUDE_DIR.
function(tensorkit_provide_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PACKAGE;VERSION;URL;SHA256;VALIDATOR" "")
  set(variable TENSORKIT_${name}_INCLUDE_DIR)
  set(given "${${variable}}")
  if(NOT given)
    set(given "$ENV{${variable}}")
  endif()
  if(arg_VALIDATOR)
    set(validator VALIDATOR ${arg_VALIDATOR})
  endif()
  if(given)
    cmake_path(ABSOLUTE_PATH given BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    find_path(folder ${arg_HEADER} PATHS ${given} ${validator} NO_DEFAULT_PATH NO_CACHE)
    if(NOT folder)
      message(FATAL_ERROR "${variable}: ${given} has no ${arg_HEADER} of a version that works, such as ${arg_VERSION}")
    endif()
  else()
    find_path(folder ${arg_HEADER} ${validator} NO_CACHE)
  endif()
  if(NOT folder)
    tensorkit_conda_install(prefix ${arg_PACKAGE} ${arg_VERSION})
    if(NOT prefix)
      # A SOURCE_SUBDIR with no CMakeLists.txt keeps the library's own targets out of the build.
      FetchContent_Declare(${arg_PACKAGE} URL ${arg_URL} URL_HASH SHA256=${arg_SHA256} SOURCE_SUBDIR include)
      FetchContent_MakeAvailable(${arg_PACKAGE})
      set(prefix ${${arg_PACKAGE}_SOURCE_DIR})
    endif()
    set(folder ${prefix}/include)
  endif()
  message(STATUS "tensorkit: using ${arg_PACKAGE} from ${folder}")
  set(${variable} ${folder} CACHE PATH "The folder that holds ${arg_HEADER}" FORCE)
  target_include_directories(tensorkit_optional SYSTEM INTERFACE ${folder})
endfunction()

function(tensorkit_provide_catch2)
  find_package(Catch2 ${catch2_version} CONFIG QUIET)
  if(Catch2_FOUND)
    return()
  endif()
  tensorkit_conda_install(prefix catch2 ${catch2_version})
  if(prefix)
    find_package(Catch2 ${catch2_version} CONFIG REQUIRED PATHS ${prefix} NO_DEFAULT_PATH)
    return()
  endif()
  # Catch2's library has the parts for std::string_view only if it is compiled as C++17 or later.
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  FetchContent_Declare(Catch2 URL https://github.com/catchorg/Catch2/archive/v${catch2_version}.tar.gz
                       URL_HASH SHA256=${catch2_sha256} SYSTEM)
  FetchContent_MakeAvailable(Catch2)
endfunction()

add_library(tensorkit_optional INTERFACE)
target_compile_definitions(tensorkit_optional INTERFACE FMT_HEADER_ONLY)
tensorkit_provide_headers(FMT HEADER fmt/format.h PACKAGE fmt VERSION 12.1.0 VALIDATOR tensorkit_validate_fmt
  URL https://github.com/fmtlib/fmt/archive/12.1.0.tar.gz
  SHA256 ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)
tensorkit_provide_headers(JSON HEADER nlohmann/json.hpp PACKAGE nlohmann_json VERSION 3.12.0
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
tensorkit_provide_headers(DLPACK HEADER dlpack/dlpack.h PACKAGE dlpack VERSION 1.3 VALIDATOR tensorkit_validate_dlpack
  URL https://github.com/dmlc/dlpack/archive/v1.3.tar.gz
  SHA256 f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f)
tensorkit_provide_headers(MDSPAN HEADER experimental/mdspan PACKAGE mdspan VERSION 0.6.0
  URL https://github.com/kokkos/mdspan/archive/refs/tags/mdspan-0.6.0.tar.gz
  SHA256 79f94d7f692cbabfbaff6cd0d3434704435c853ee5087b182965fa929a48a592)
tensorkit_provide_catch2()

# These are never fetched: without them, their tests report that they were skipped.
find_path(TENSORKIT_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
if(TENSORKIT_NVTX_INCLUDE_DIR)
  target_include_directories(tensorkit_optional SYSTEM INTERFACE ${TENSORKIT_NVTX_INCLUDE_DIR})
  target_link_libraries(tensorkit_optional INTERFACE ${CMAKE_DL_LIBS})
endif()

find_path(TENSORKIT_ZIP_INCLUDE_DIR zip.h)
find_library(TENSORKIT_ZIP_LIBRARY zip)

# Adds a test that runs a script with the Python named by the environment variable TENSORKIT_PYTHON, or else python3.
function(tensorkit_add_python_test name)
  add_test(NAME ${name} COMMAND sh -c [[python=${TENSORKIT_PYTHON:-python3}; command -v "$python" || exit 77
                                        exec "$python" "$@"]] sh ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
