#pragma once

// A launch takes longer with each kilobyte of parameters, so a tile kernel has room only for the programs that its
// stage types usually make. A longer program goes ahead to device memory, as the parameter of this kernel. Unlike a
// copy from the host, that needs no pinned memory, and a graph can capture it.

#include <cstddef>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>

namespace tensorkit::detail::cuda {

/// It is a template so that a header can define it.
template <class = void>
__global__ void spill_kernel(const __grid_constant__ ProgramSpill spill) {
  wait_for_earlier_kernels();
  for (unsigned i = threadIdx.x; static_cast<int>(i) * chunk_bytes < spill.bytes; i += blockDim.x) {
    reinterpret_cast<int4*>(spill.to)[i] = reinterpret_cast<const int4*>(spill.program)[i];
  }
}

}  // namespace tensorkit::detail::cuda
