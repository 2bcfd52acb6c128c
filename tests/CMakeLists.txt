# host/*_test.cpp   need no back end but the CPU, and are compiled once, by the C++ compiler
# io/*_test.cpp     likewise, but unoptimised, since they test no kernel
# cuda/*_test.cu    test what only CUDA has
# */*_test.cpp      are written once for the `Backend` of support/testing.hpp, and compiled for each back end
# compile_errors/*  must not compile, and the first error must hold the sentence on their first line
# python/           round trips through NumPy, safetensors and PyTorch
# consumer/, fuzz/  are built by .ci/package and .ci/fuzz
# linking/          is built by .ci/linking

file(GLOB host_sources CONFIGURE_DEPENDS host/*_test.cpp)
file(GLOB io_sources CONFIGURE_DEPENDS io/*_test.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*_test.cu)
file(GLOB shared_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(FILTER shared_sources EXCLUDE REGEX "^(host|io|cuda|support)/")

# One unit for each core. A large TENSORKIT_UNITS compiles each file alone, which is quicker while editing one.
set(unit_count ${TENSORKIT_UNITS})
if(NOT unit_count)
  tensorkit_count_jobs(unit_count)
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

tensorkit_make_units(units host cpp ${unit_count} ${host_sources})
tensorkit_add_test_program(tests_host ${units})
target_link_libraries(tests_host PRIVATE Catch2::Catch2WithMain tensorkit_optional)
add_test(NAME host COMMAND tests_host)

tensorkit_make_units(units io cpp 1 ${io_sources})
tensorkit_add_test_program(tests_io ${units})
target_link_libraries(tests_io PRIVATE Catch2::Catch2WithMain tensorkit_optional)
target_compile_options(tests_io PRIVATE -O0)
add_test(NAME io COMMAND tests_io)

tensorkit_add_program(python_bridge MODULE python/bridge.cpp)
target_link_libraries(python_bridge PRIVATE tensorkit_optional)
target_compile_options(python_bridge PRIVATE -O0)
tensorkit_add_python_test(python.round_trip ${CMAKE_CURRENT_SOURCE_DIR}/python/round_trip.py $<TARGET_FILE:python_bridge>)

if(shared_sources)
  tensorkit_make_units(units cpu cpp ${unit_count} ${shared_sources})
  tensorkit_add_test_program(tests_cpu ${units})
  target_link_libraries(tests_cpu PRIVATE Catch2::Catch2WithMain)
  foreach(isa baseline avx2 avx512)
    add_test(NAME cpu.${isa} COMMAND tests_cpu)
    set_tests_properties(cpu.${isa} PROPERTIES ENVIRONMENT TENSORKIT_ISA=${isa})
  endforeach()
endif()

if(tensorkit_has_cuda)
  tensorkit_make_units(units cuda cu ${unit_count} ${shared_sources})
  tensorkit_add_test_program(tests_cuda ${units} ${cuda_sources} support/cuda_main.cu)
  target_link_libraries(tests_cuda PRIVATE tensorkit_optional)
  # Device code is optimised regardless, and this halves the time to compile.
  target_compile_options(tests_cuda PRIVATE -Xcompiler=-O0)
  add_test(NAME cuda COMMAND tests_cuda)
  set_tests_properties(cuda PROPERTIES SKIP_RETURN_CODE 77)
endif()

file(GLOB misuses CONFIGURE_DEPENDS compile_errors/*.cpp)
foreach(source IN LISTS misuses)
  cmake_path(GET source STEM name)
  add_test(NAME compile_error.${name}
           COMMAND ${CMAKE_COMMAND} -D compiler=${CMAKE_CXX_COMPILER} -D include=${PROJECT_SOURCE_DIR}/include
                   -D source=${source} -P ${PROJECT_SOURCE_DIR}/cmake/test_compile_error.cmake)
endforeach()
