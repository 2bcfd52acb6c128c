#pragma once

// The second kernel of a reduction that was split among blocks. It combines the partials that those blocks left in
// global memory, and stores the results. A second launch is used, and not atomics, so that the order is fixed and any
// reducer works. Each result gets a team of one thread, one warp or one block, according to its number of partials.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/commands.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/warp_reduce.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// Returns the address of the output element that has the row-major index `result`.
__device__ __noinline__ inline std::byte* address_of_result(const MergeLaunch& merge, std::int64_t result) {
  std::int64_t address = merge.origin;
#pragma unroll 1
  for (int d = 0; d < merge.rank; result /= merge.extents[d++]) address += result % merge.extents[d] * merge.strides[d];
  return reinterpret_cast<std::byte*>(address);
}

template <class T, class Reducer>
__global__ void __launch_bounds__(tuning::merge_threads) merge_kernel(const __grid_constant__ MergeLaunch merge) {
  using State = StateOf<Reducer>;
  static_assert(tuning::merge_threads == warp_size * warp_size, "one warp reduces the partials of all warps");
  __shared__ alignas(State) std::byte of_warps[warp_size][sizeof(State)];

  const Reducer& reducer = object_at<Reducer>(merge.reducer);
  const int team_rank = static_cast<int>(threadIdx.x) & (merge.team_size - 1);
  const std::int64_t result =
      (std::int64_t{blockIdx.x} * tuning::merge_threads + threadIdx.x) >> (__ffs(merge.team_size) - 1);
  wait_for_earlier_kernels();
  if (result >= merge.results || merge.guard.stops(false)) return;

  // Phase 1: each thread combines a strided share of the partials.
  const State* partials = reinterpret_cast<const State*>(merge.partials) + result * merge.splits;
  State state = reducer.identity();
#pragma unroll 4
  for (int i = team_rank; i < merge.splits; i += merge.team_size) state = reducer.combine(state, partials[i]);

  // Phase 2: reduce within each warp, and then across the warps if the team is a whole block.
  state = warp_reduce(reducer, state, ::min(merge.team_size, warp_size));
  if (merge.team_size > warp_size) {
    if (team_rank % warp_size == 0) *reinterpret_cast<State*>(of_warps[team_rank / warp_size]) = state;
    __syncthreads();
    if (team_rank >= warp_size) return;
    state = warp_reduce(reducer, *reinterpret_cast<const State*>(of_warps[team_rank]), warp_size);
  }

  // Phase 3: finish and store the result.
  if (team_rank == 0) {
    store_result<T>(address_of_result(merge, result), finish(reducer, state, merge.length), merge.size == sizeof(T));
  }
}

}  // namespace tensorkit::detail::cuda
