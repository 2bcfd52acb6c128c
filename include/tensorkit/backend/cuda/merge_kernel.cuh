#pragma once

// Ends a reduction that was split among blocks.

#include <cstddef>
#include <cstdint>

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include <tensorkit/backend/cuda/hopper.cuh>
#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/steps.cuh>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

template <class Reducer>
struct Combine {
  const Reducer& reducer;

  __device__ __forceinline__ StateOf<Reducer> operator()(const StateOf<Reducer>& a, const StateOf<Reducer>& b) const {
    return reducer.combine(a, b);
  }
};

__device__ __noinline__ inline std::byte* place_of_result(const GpuMerge& merge, std::int64_t result) {
  std::int64_t address = merge.origin;
#pragma unroll 1
  for (int d = 0; d < merge.rank; result /= merge.extents[d++]) address += result % merge.extents[d] * merge.strides[d];
  return reinterpret_cast<std::byte*>(address);
}

template <class T, class Reducer>
__global__ void __launch_bounds__(gpu_tuning::merge_threads) merge_kernel(const __grid_constant__ GpuMerge merge) {
  using State = StateOf<Reducer>;
  using BlockReduce = cub::BlockReduce<State, gpu_tuning::merge_threads>;
  using WarpReduce = cub::WarpReduce<State>;
  __shared__ union {
    typename BlockReduce::TempStorage block;
    typename WarpReduce::TempStorage warps[gpu_tuning::merge_threads / warp_size];
  } storage;

  const Reducer& reducer = object_at<Reducer>(merge.reducer);
  const int lane = static_cast<int>(threadIdx.x) & (merge.lanes - 1);
  const std::int64_t result =
      (std::int64_t{blockIdx.x} * gpu_tuning::merge_threads + threadIdx.x) >> (__ffs(merge.lanes) - 1);
  wait_for_earlier_kernels();
  if (result >= merge.results || merge.guard.stops(false)) return;

  const State* partials = reinterpret_cast<const State*>(merge.partials) + result * merge.splits;
  State state = reducer.identity();
#pragma unroll 4
  for (int i = lane; i < merge.splits; i += merge.lanes) state = reducer.combine(state, partials[i]);
  if (merge.lanes > warp_size) {
    state = BlockReduce(storage.block).Reduce(state, Combine<Reducer>{reducer});
  } else if (merge.lanes > 1) {
    state = WarpReduce(storage.warps[threadIdx.x / warp_size]).Reduce(state, Combine<Reducer>{reducer});
  }
  if (lane == 0) {
    store_result<T>(place_of_result(merge, result), finish(reducer, state, merge.length), merge.size == sizeof(T));
  }
}

}  // namespace tensorkit::detail
