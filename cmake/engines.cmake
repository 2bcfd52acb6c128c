# The libraries behind products, attention, convolutions and shards, for the project's own programs. None is fetched:
# without one, its examples are not built and its tests report that they were skipped.

tensorkit_find_cudnn()
if(NOT tensorkit_has_cuda)
  set(tensorkit_has_cublas OFF)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "tensorkit: MPI was not found, so the programs that use mpi.hpp are left out")
endif()

set(tensorkit_has_nccl OFF)
if(tensorkit_has_cuda)
  find_path(TENSORKIT_NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  find_library(TENSORKIT_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  if(TENSORKIT_NCCL_INCLUDE_DIR AND TENSORKIT_NCCL_LIBRARY)
    set(tensorkit_has_nccl ON)
  endif()
endif()

# Open MPI otherwise refuses more ranks than cores, and the root user of a container.
set(tensorkit_mpi_environment OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
                              OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMP_NUM_THREADS=1)

set(tensorkit_without_cuda "There is no nvcc, or no GPU.")

function(tensorkit_add_skipped_test name reason)
  add_test(NAME ${name} COMMAND sh -c "echo '${reason}'; exit 77")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()
