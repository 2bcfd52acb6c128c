# Each NAME.cpp is a program. nvcc compiles it if there is one, and it then runs on either back end. Those in folders
# need another library.

function(tensorkit_add_example source)
  cmake_path(GET source STEM name)
  if(tensorkit_has_cuda)
    set_source_files_properties(${source} PROPERTIES LANGUAGE CUDA)
  endif()
  tensorkit_add_program(${name} ${source})
  if(TENSORKIT_BUILD_TESTS AND NOT ARGV1 STREQUAL "NEEDS_FILES")
    add_test(NAME example.${name} COMMAND ${name})
  endif()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  tensorkit_add_example(${source})
endforeach()

if(tensorkit_has_cublas OR (tensorkit_has_cblas AND NOT tensorkit_has_cuda))
  tensorkit_add_example(matmul/network.cpp)
  target_link_libraries(network PRIVATE tensorkit::matmul)
  if(TENSORKIT_BUILD_TESTS AND NOT tensorkit_has_cblas)
    set_tests_properties(example.network PROPERTIES SKIP_REGULAR_EXPRESSION "built without a BLAS")
  endif()
endif()

if(MPI_CXX_FOUND)
  # For the CPU, since ranks would otherwise have to share out the GPUs.
  tensorkit_add_program(parallel_classify mpi/parallel_classify.cpp)
  target_link_libraries(parallel_classify PRIVATE MPI::MPI_CXX)
  if(TENSORKIT_BUILD_TESTS)
    add_test(NAME example.parallel_classify
             COMMAND ${CMAKE_COMMAND} -D serial=$<TARGET_FILE:classify> -D parallel=$<TARGET_FILE:parallel_classify>
                     -D launcher=${MPIEXEC_EXECUTABLE} -D flag=${MPIEXEC_NUMPROC_FLAG}
                     -P ${PROJECT_SOURCE_DIR}/cmake/test_parallel_classify.cmake)
    set_tests_properties(example.parallel_classify PROPERTIES ENVIRONMENT "${tensorkit_mpi_environment}" TIMEOUT 300)
  endif()
endif()

set(has_products OFF)
if(tensorkit_has_cblas AND (tensorkit_has_cublas OR NOT tensorkit_has_cuda))
  set(has_products ON)
  tensorkit_add_example(convolution/cnn.cpp)
  target_link_libraries(cnn PRIVATE tensorkit::convolution)
endif()

# The tests provide nlohmann/json, which safetensors.hpp needs. Without them it has to be on the machine.
find_path(TENSORKIT_JSON_INCLUDE_DIR nlohmann/json.hpp)
if(TENSORKIT_JSON_INCLUDE_DIR AND has_products)
  tensorkit_add_example(convolution/resnet18.cpp NEEDS_FILES)
  target_include_directories(resnet18 SYSTEM PRIVATE ${TENSORKIT_JSON_INCLUDE_DIR})
  target_link_libraries(resnet18 PRIVATE tensorkit::convolution)
  tensorkit_add_example(gpt2/gpt2.cpp)
  target_include_directories(gpt2 SYSTEM PRIVATE ${TENSORKIT_JSON_INCLUDE_DIR})
  target_link_libraries(gpt2 PRIVATE tensorkit::attention)
  if(MPI_CXX_FOUND)
    target_link_libraries(gpt2 PRIVATE MPI::MPI_CXX)
    target_compile_definitions(gpt2 PRIVATE GPT2_WITH_MPI)
    set(launcher --mpiexec ${MPIEXEC_EXECUTABLE})
  endif()
  if(TENSORKIT_BUILD_TESTS)
    tensorkit_add_python_test(example.resnet18 ${PROJECT_SOURCE_DIR}/tests/python/resnet18.py $<TARGET_FILE:resnet18>)
    tensorkit_add_python_test(example.gpt2.pytorch ${PROJECT_SOURCE_DIR}/tests/python/gpt2.py $<TARGET_FILE:gpt2> ${launcher})
    set_tests_properties(example.gpt2.pytorch PROPERTIES ENVIRONMENT "${tensorkit_mpi_environment}" TIMEOUT 300)
  endif()
else()
  message(STATUS "tensorkit: the GPT-2 and ResNet examples are left out, since they need a BLAS and nlohmann/json")
endif()

tensorkit_add_workflow_step(run_demo BUILD classify RUN)

if(TENSORKIT_BUILD_TESTS)
  # Only with the tests, which provide DLPack's header.
  if(tensorkit_has_cuda)
    set_source_files_properties(pytorch/distillation.cpp PROPERTIES LANGUAGE CUDA)
  endif()
  tensorkit_add_program(distillation MODULE pytorch/distillation.cpp)
  target_link_libraries(distillation PRIVATE tensorkit_optional)
  tensorkit_add_python_test(example.pytorch ${CMAKE_CURRENT_SOURCE_DIR}/pytorch/distillation.py
                            $<TARGET_FILE:distillation>)

  foreach(case generated files missing truncated mismatched swapped negative_label usage)
    add_test(NAME example.classify.${case}
             COMMAND ${CMAKE_COMMAND} -D program=$<TARGET_FILE:classify> -D case=${case}
                     -D folder=${CMAKE_CURRENT_BINARY_DIR}/classify_files/${case}
                     -P ${PROJECT_SOURCE_DIR}/cmake/test_classify.cmake)
  endforeach()
endif()
