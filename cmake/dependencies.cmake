# Provides the targets tensorkit_fmt and Catch2::Catch2, which only the tests use. Each is looked for on the machine
# first; failing that, a pinned version comes from conda-forge if micromamba or conda is here, or else from its source.
#
# Without a network, set TENSORKIT_FMT_INCLUDE_DIR (a cache or environment variable) to a folder that holds fmt/format.h.

include(FetchContent)

set(fmt_version 12.1.0)
set(fmt_sha256 ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)
# Some later conda-forge builds (3.7.1, 3.8.0) crash at start when linked with Debian 12's libstdc++.
set(catch2_version 3.4.0)
set(catch2_sha256 122928b814b75717316c71af69bd2b43387643ba076a6ec16e7882bfb2dfacbb)

# Installs one package under the build folder, and sets `result` to its prefix, or to nothing if that is not possible.
function(tensorkit_conda_install result package version)
  set(${result} "" PARENT_SCOPE)
  set(prefix ${PROJECT_BINARY_DIR}/_deps/${package}-${version})
  if(NOT EXISTS ${prefix}/include/${package})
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

function(tensorkit_provide_fmt)
  if(NOT TENSORKIT_FMT_INCLUDE_DIR)
    set(TENSORKIT_FMT_INCLUDE_DIR "$ENV{TENSORKIT_FMT_INCLUDE_DIR}")
  endif()
  if(TENSORKIT_FMT_INCLUDE_DIR)
    cmake_path(ABSOLUTE_PATH TENSORKIT_FMT_INCLUDE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
    set(suitable TRUE)
    tensorkit_validate_fmt(suitable ${folder})
    if(NOT suitable)
      message(FATAL_ERROR "TENSORKIT_FMT_INCLUDE_DIR: ${folder}/fmt does not hold the headers of fmt 10.2 to 12.1")
    endif()
  else()
    find_path(folder fmt/format.h VALIDATOR tensorkit_validate_fmt NO_CACHE)
  endif()
  if(NOT folder)
    tensorkit_conda_install(prefix fmt ${fmt_version})
    if(NOT prefix)
      # A SOURCE_SUBDIR with no CMakeLists.txt keeps fmt's own targets out of the build.
      FetchContent_Declare(fmt URL https://github.com/fmtlib/fmt/archive/${fmt_version}.tar.gz
                           URL_HASH SHA256=${fmt_sha256} SOURCE_SUBDIR include)
      FetchContent_MakeAvailable(fmt)
      set(prefix ${fmt_SOURCE_DIR})
    endif()
    set(folder ${prefix}/include)
  endif()
  message(STATUS "tensorkit: using fmt from ${folder}")
  set(TENSORKIT_FMT_INCLUDE_DIR ${folder} CACHE PATH "The folder that holds fmt/format.h" FORCE)
  add_library(tensorkit_fmt INTERFACE)
  target_include_directories(tensorkit_fmt SYSTEM INTERFACE ${folder})
  target_compile_definitions(tensorkit_fmt INTERFACE FMT_HEADER_ONLY)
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

tensorkit_provide_fmt()
tensorkit_provide_catch2()
