#pragma once

// The kernel for a small map over contiguous tensors, with one thread for each element. Such a map takes no longer than
// its launch, so this path skips planning and passes only pointers and scalars, in place of the tile kernel's program.

#include <cstdint>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>

namespace tensorkit::detail::cuda {

template <int Slots, int Params>
struct FlatLaunch {
  std::int64_t count;
  void* out;
  const void* slots[Slots + 1];
  Param params[Params + 1];
};

/// The context through which the formula reads element `index` of each slot.
struct FlatContext : ScalarLanes {
  const Param* params;
  const void* const* slots;
  unsigned index;

  template <class Stored, int S>
  __device__ __forceinline__ Compute<Stored> read() const {
    return static_cast<const Stored*>(slots[S])[index];
  }
};

template <class F>
__global__ void flat_kernel(const __grid_constant__ FlatLaunch<F::outline.slots, F::outline.params> launch) {
  using T = typename F::value_type;
  const unsigned index = blockIdx.x * tuning::flat_threads + threadIdx.x;
  wait_for_earlier_kernels();
  if (index >= launch.count) return;
  const FlatContext context{{}, launch.params, launch.slots, index};
  static_cast<T*>(launch.out)[index] = static_cast<T>(F::template evaluate<0, 0>(context));
}

}  // namespace tensorkit::detail::cuda
