#pragma once

// The second kernel of a reduction that was split among blocks. It combines the partials that those blocks left in
// global memory, and stores the results. A second launch is used, and not atomics, so that the order is fixed and any
// reducer works. Each result gets a team of up to a block, according to its number of partials. If the partials of
// neighbouring results are neighbours in memory, their teams are interleaved, so that loads coalesce.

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
  // Only the row kernel interleaves teams, and it takes no larger states.
  constexpr int max_width = sizeof(State) <= 2 * chunk_bytes ? warp_size : 1;
  alignas(State) __shared__ std::byte of_warps[warp_size * max_width][sizeof(State)];

  const Reducer& reducer = object_at<Reducer>(merge.reducer);
  const int thread = static_cast<int>(threadIdx.x);
  const int span = merge.team_size * merge.width;
  const int log_width = __ffs(merge.width) - 1;
  const int column = thread & (merge.width - 1);
  const int team_rank = (thread & (span - 1)) >> log_width;
  const std::int64_t result =
      (((std::int64_t{blockIdx.x} * tuning::merge_threads + thread) >> (__ffs(span) - 1)) << log_width) + column;
  wait_for_earlier_kernels();
  if (merge.guard.stops(false)) return;

  // Phase 1: each thread combines a strided share of the partials.
  const State* partials = reinterpret_cast<const State*>(merge.partials) + result * merge.result_pitch;
  const int splits = result < merge.results ? merge.splits : 0;
  State state = reducer.identity();
#pragma unroll 4
  for (int i = team_rank; i < splits; i += merge.team_size)
    state = reducer.combine(state, partials[i * merge.split_pitch]);

  // Phase 2: reduce within each warp, and then across the warps if the teams are a whole block.
  state = warp_reduce(reducer, state, ::min(span, warp_size), merge.width);
  if (span > warp_size) {
    if (thread % warp_size == column)
      *reinterpret_cast<State*>(of_warps[thread / warp_size * merge.width + column]) = state;
    __syncthreads();
    if (thread >= warp_size) return;
    state = *reinterpret_cast<const State*>(of_warps[thread]);
#pragma unroll 1
    for (int i = 1; i < merge.width; ++i) {
      state = reducer.combine(state, *reinterpret_cast<const State*>(of_warps[i * warp_size + thread]));
    }
    state = warp_reduce(reducer, state, warp_size, merge.width);
  }

  // Phase 3: finish and store the result.
  if (team_rank == 0 && result < merge.results) {
    store_result<T>(address_of_result(merge, result), finish(reducer, state, merge.length), merge.size == sizeof(T));
  }
}

}  // namespace tensorkit::detail::cuda
