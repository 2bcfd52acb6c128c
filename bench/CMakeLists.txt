# The workloads are written once. The C++ compiler builds them for the CPU, as a user without CUDA would, and nvcc
# builds them again for the GPU.

set(workloads inputs.cpp pointwise.cpp layouts.cpp reductions.cpp extrema.cpp criterions.cpp normalizations.cpp
              sweep.cpp)

# Each file alone, since the size of a unit changes what the compiler inlines.
set(unit_count ${TENSORKIT_UNITS})
if(NOT unit_count)
  list(LENGTH workloads unit_count)
endif()

tensorkit_make_units(units cpu cpp ${unit_count} ${workloads})
tensorkit_add_program(bench ${units} main.cpp harness.cpp report.cpp cpu_device.cpp)
if(tensorkit_has_cuda)
  tensorkit_make_units(units cuda cu ${unit_count} ${workloads})
  target_sources(bench PRIVATE ${units} cuda_device.cu cuda_suites.cu cub_peers.cu)
  if(tensorkit_has_cublas)
    target_sources(bench PRIVATE engines.cu)
    target_link_libraries(bench PRIVATE ${TENSORKIT_CUBLAS_LIBRARY})
  endif()
endif()

# Built only when it is named, since it takes minutes to compile.
find_path(TENSORKIT_JSON_INCLUDE_DIR nlohmann/json.hpp)
if(TENSORKIT_JSON_INCLUDE_DIR)
  if(tensorkit_has_cuda)
    set_source_files_properties(gpt2/speed.cpp PROPERTIES LANGUAGE CUDA)
  endif()
  tensorkit_add_program(gpt2_speed EXCLUDE_FROM_ALL gpt2/speed.cpp)
  target_include_directories(gpt2_speed SYSTEM PRIVATE ${TENSORKIT_JSON_INCLUDE_DIR})
  target_link_libraries(gpt2_speed PRIVATE tensorkit::attention)
endif()

tensorkit_add_workflow_step(run_bench BUILD bench RUN)
