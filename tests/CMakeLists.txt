# host/*_test.cpp   need no back end but the CPU, and are compiled once, by the C++ compiler
# io/*_test.cpp     likewise, but unoptimised, since they test no kernel
# cuda/*_test.cu    test what only CUDA has
# */*_test.cpp      are written once for the `Backend` of support/testing.hpp, and compiled for each back end
# linked/           test the headers that need BLAS, MPI or NCCL
# differential/     runs every op against PyTorch
# compile_errors/*  must not compile, and the first error must hold the sentence on their first line
# python/           round trips through NumPy, safetensors and PyTorch
# gdb/              is printed in a debugger
# consumer/, fuzz/  are built by .ci/package and .ci/fuzz
# linking/          is built by .ci/linking

file(GLOB host_sources CONFIGURE_DEPENDS host/*_test.cpp)
file(GLOB io_sources CONFIGURE_DEPENDS io/*_test.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*_test.cu)
file(GLOB shared_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(FILTER shared_sources EXCLUDE REGEX "^(host|io|cuda|linked|differential|support)/")

# One unit for each core. A large TENSORKIT_UNITS compiles each file alone, which is quicker while editing one.
set(unit_count ${TENSORKIT_UNITS})
if(NOT unit_count)
  tensorkit_count_jobs(unit_count)
endif()
# nvcc takes over 10 GB for half of the tests, so its units stay small however few the cores are.
set(cuda_unit_count ${unit_count})
if(NOT TENSORKIT_UNITS AND unit_count LESS 16)
  set(cuda_unit_count 16)
endif()

add_library(test_support STATIC support/values.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PRIVATE TENSORKIT_RECORDED_DIR="${CMAKE_CURRENT_SOURCE_DIR}/recorded")
target_link_libraries(test_support PUBLIC tensorkit::tensorkit Catch2::Catch2)

function(tensorkit_add_test_program name)
  tensorkit_add_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  # GCC takes an included source for a header, in which a class must not hold a type of an anonymous namespace.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# For programs that are not optimised: with TENSORKIT_SANITIZE they get these sanitizers.
function(tensorkit_check_with sanitizers program)
  target_compile_options(${program} PRIVATE -O0)
  if(TENSORKIT_SANITIZE)
    target_compile_options(${program} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all)
    target_link_options(${program} PRIVATE -fsanitize=${sanitizers})
  endif()
endfunction()
set(memory_sanitizers address,undefined,float-cast-overflow)

function(tensorkit_add_cuda_test test program)
  tensorkit_add_test_program(${program} ${ARGN})
  target_link_libraries(${program} PRIVATE cuda_main)
  # Device code is optimised regardless, and this halves the time to compile.
  target_compile_options(${program} PRIVATE -Xcompiler=-O0)
  add_test(NAME ${test} COMMAND ${program})
  set_tests_properties(${test} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_library(cpu_main OBJECT support/cpu_main.cpp)
target_link_libraries(cpu_main PRIVATE test_support)

# Adds a test of a command for each instruction set. It is skipped on a CPU that lacks the set.
function(tensorkit_add_isa_tests name)
  foreach(isa baseline avx2 avx512)
    add_test(NAME ${name}.${isa} COMMAND ${ARGN})
    set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT TENSORKIT_ISA=${isa} SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

tensorkit_make_units(units host cpp ${unit_count} ${host_sources})
tensorkit_add_test_program(tests_host ${units})
target_link_libraries(tests_host PRIVATE cpu_main tensorkit_optional)
add_test(NAME host COMMAND tests_host "~[simd]~[math]~[cpu]")
tensorkit_add_isa_tests(host tests_host "[simd],[math],[cpu]")

if(TENSORKIT_ZIP_INCLUDE_DIR AND TENSORKIT_ZIP_LIBRARY)
  target_include_directories(tensorkit_optional SYSTEM INTERFACE ${TENSORKIT_ZIP_INCLUDE_DIR})
  target_link_libraries(tensorkit_optional INTERFACE ${TENSORKIT_ZIP_LIBRARY})
  target_compile_definitions(tensorkit_optional INTERFACE TESTS_HAVE_LIBZIP)
else()
  list(FILTER io_sources EXCLUDE REGEX "npz_test")
  tensorkit_add_skipped_test(npz "There is no libzip.")
endif()
tensorkit_make_units(units io cpp 1 ${io_sources})
tensorkit_add_test_program(tests_io ${units})
target_link_libraries(tests_io PRIVATE Catch2::Catch2WithMain tensorkit_optional)
foreach(folder IN LISTS CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES)
  target_include_directories(tests_io SYSTEM PRIVATE ${folder} ${folder}/cccl)
endforeach()
target_compile_definitions(tests_io PRIVATE CCCL_ENABLE_ASSERTIONS)
tensorkit_check_with(${memory_sanitizers} tests_io)
add_test(NAME io COMMAND tests_io)

tensorkit_add_program(python_bridge MODULE python/bridge.cpp)
target_link_libraries(python_bridge PRIVATE tensorkit_optional)
target_compile_options(python_bridge PRIVATE -O0)
tensorkit_add_python_test(python.round_trip ${CMAKE_CURRENT_SOURCE_DIR}/python/round_trip.py $<TARGET_FILE:python_bridge>)

find_program(TENSORKIT_GDB gdb)
if(TENSORKIT_GDB)
  tensorkit_add_program(debugged gdb/program.cpp)
  target_compile_options(debugged PRIVATE -O0 -g)
  add_test(NAME gdb COMMAND ${CMAKE_COMMAND} -D gdb=${TENSORKIT_GDB} -D program=$<TARGET_FILE:debugged>
                            -D printers=${PROJECT_SOURCE_DIR}/tools/gdb/tensorkit_printers.py
                            -D source=${CMAKE_CURRENT_SOURCE_DIR}/gdb/program.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/gdb/check.cmake)
else()
  tensorkit_add_skipped_test(gdb "There is no gdb.")
endif()

if(shared_sources)
  tensorkit_make_units(units cpu cpp ${unit_count} ${shared_sources})
  tensorkit_add_test_program(tests_cpu ${units})
  target_link_libraries(tests_cpu PRIVATE cpu_main)
  tensorkit_add_isa_tests(cpu tests_cpu "~[long_graphs]")
  add_test(NAME cpu.long_graphs COMMAND tests_cpu "[long_graphs]")
endif()

if(TENSORKIT_SANITIZE)
  # The differential test has the ops. These have the sizes and layouts that reach each strategy.
  tensorkit_make_units(units sanitized cpp 1 plan/layouts_test.cpp plan/programs_test.cpp plan/properties_test.cpp
                       ops/scan_test.cpp ops/order_test.cpp)
  tensorkit_add_test_program(tests_sanitized ${units})
  target_link_libraries(tests_sanitized PRIVATE Catch2::Catch2WithMain)
  tensorkit_check_with(${memory_sanitizers} tests_sanitized)
  add_test(NAME sanitized.memory COMMAND tests_sanitized)
  set_tests_properties(sanitized.memory PROPERTIES ENVIRONMENT TENSORKIT_CASES_PERCENT=10)

  # ThreadSanitizer does not see how GCC's OpenMP synchronises, so the library's own threads are switched off.
  tensorkit_add_test_program(tests_threads host/threads_test.cpp)
  target_link_libraries(tests_threads PRIVATE Catch2::Catch2WithMain)
  tensorkit_check_with(thread tests_threads)
  add_test(NAME sanitized.threads COMMAND tests_threads "several threads may evaluate at once")
  set_tests_properties(sanitized.threads PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)
endif()

if(tensorkit_has_cuda)
  add_library(cuda_main OBJECT support/cuda_main.cu)
  target_link_libraries(cuda_main PRIVATE test_support)
  tensorkit_make_units(units cuda cu ${cuda_unit_count} ${shared_sources})
  tensorkit_add_cuda_test(cuda tests_cuda ${units} ${cuda_sources})
  target_link_libraries(tests_cuda PRIVATE tensorkit_optional)
else()
  tensorkit_add_skipped_test(cuda "${tensorkit_without_cuda}")
endif()

add_subdirectory(linked)
add_subdirectory(differential)

file(GLOB misuses CONFIGURE_DEPENDS compile_errors/*)
foreach(source IN LISTS misuses)
  cmake_path(GET source STEM name)
  set(compiler ${CMAKE_CXX_COMPILER})
  if(source MATCHES "\\.cu$")
    if(NOT CMAKE_CUDA_COMPILER)
      tensorkit_add_skipped_test(compile_error.${name} "There is no nvcc.")
      continue()
    endif()
    set(compiler ${CMAKE_CUDA_COMPILER})
  endif()
  add_test(NAME compile_error.${name}
           COMMAND ${CMAKE_COMMAND} -D compiler=${compiler} -D include=${PROJECT_SOURCE_DIR}/include
                   -D source=${source} -P ${PROJECT_SOURCE_DIR}/cmake/test_compile_error.cmake)
endforeach()
