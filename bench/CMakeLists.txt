# The workloads are written once. The C++ compiler builds them for the CPU, as a user without CUDA would, and nvcc
# builds them again for the GPU.

set(workloads inputs.cpp pointwise.cpp layouts.cpp reductions.cpp extrema.cpp criterions.cpp normalizations.cpp)

tensorkit_add_program(bench main.cpp harness.cpp report.cpp cpu_device.cpp ${workloads})
if(tensorkit_has_cuda)
  tensorkit_wrap_for_cuda(wrappers ${workloads})
  target_sources(bench PRIVATE cuda_device.cu ${wrappers})
endif()

tensorkit_add_workflow_step(run_bench BUILD bench RUN)
