#pragma once

// The two kernels. Every pass runs in the first; a reduction that was split among blocks ends in the second.

#include <cstddef>
#include <cstdint>
#include <tuple>

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/steps.cuh>
#include <tensorkit/backend/cuda/tile_io.cuh>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

/// Runs a step whose type is number `First` of `Stages` or later, and before `Last`. A chain of tests would nest deeper
/// than a warp has barriers to reconverge with.
template <int First, int Last, class... Stages>
__device__ __forceinline__ void run_step(const StepScope& scope, int type) {
  using Stage = std::tuple_element_t<First, std::tuple<Stages...>>;
  constexpr int middle = (First + Last) / 2;
  if constexpr (middle > First) {
    type < middle ? run_step<First, middle, Stages...>(scope, type) : run_step<middle, Last, Stages...>(scope, type);
  } else if constexpr (Stage::reduces) {
    run_reduce<Stage>(scope);
  } else {
    run_map<typename Stage::Formula>(scope);
  }
}

__device__ __forceinline__ auto fetch_program(const GpuLaunch& launch) -> const GpuProgram& {
  const int4* from = reinterpret_cast<const int4*>(launch.program);
  // Hiding that these are parameters makes them coalesced loads, rather than one constant load for each thread in turn.
  asm("" : "+l"(from));
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i * chunk_bytes < launch.program_bytes;
       i += static_cast<int>(blockDim.x)) {
    reinterpret_cast<int4*>(shared_memory())[i] = from[i];
  }
  __syncthreads();
  return *reinterpret_cast<const GpuProgram*>(shared_memory());
}

__device__ __forceinline__ void start_loads(const GpuProgram& program, const Frame& frame) {
#pragma unroll 1
  for (int o = 0; o < program.load_count; ++o) {
    const int thread = thread_from(o);
    if (thread >= program.operand(o).threads) continue;
    const TileMover mover(program, frame, o, thread);
    program.operand(o).transfer == Transfer::chunks ? mover.load_chunks() : mover.load_units();
  }
}

__device__ __forceinline__ void store_from_chip(const GpuProgram& program, const GpuStep& step, const Frame& frame) {
  if (!step.stores || (step.streams && !frame.is_last)) return;
  __syncthreads();
  const int thread = thread_from(step.first_warp);
  if (thread < program.operand(step.out).threads) TileMover(program, frame, step.out, thread).store_units();
}

/// Copies each distinct input's tile into shared memory, then runs the steps over it. Since all reads of a tile come
/// before its writes, an output may be an input.
template <class... Stages>
__global__ void __launch_bounds__(gpu_tuning::max_threads, gpu_tuning::blocks_of_max_threads)
    tile_kernel(const __grid_constant__ GpuLaunch launch) {
  constexpr bool reduces = (Stages::reduces || ...);
  __shared__ Frame frame;
  const GpuProgram& program = fetch_program(launch);
  // No block may write to another's shared memory before that one has started.
  if (reduces && program.cluster > 1) arrive_in_cluster(false);
#pragma unroll 1
  for (int round = 0;; ++round) {
    locate_tile(program, round, frame);
    __syncthreads();
    start_loads(program, frame);
#pragma unroll 1
    for (int s = round == 0 ? 0 : program.constant_count; s < program.step_count; ++s) {
      const GpuStep& step = program.step(s);
      if (step.wait == Wait::loads) {
        if (reduces && program.cluster > 1) wait_for_cluster();
        wait_for_copies();
      }
      if (step.wait != Wait::nothing) __syncthreads();
      run_step<0, sizeof...(Stages), Stages...>({program, step, frame, launch.words}, __shfl_sync(~0U, step.type, 0));
      store_from_chip(program, step, frame);
    }
    if (!reduces || frame.is_last) return;
    __syncthreads();
  }
}

/// Whether a block rather than a warp merges each result.
__host__ __device__ inline bool merges_by_block(std::int64_t splits) { return splits > 8 * warp_size; }

template <class T, class Reducer>
__global__ void __launch_bounds__(gpu_tuning::merge_threads)
    merge_kernel(const __grid_constant__ GpuLaunch launch, int step_index, int reducer_word, std::int64_t results) {
  using State = StateOf<Reducer>;
  using BlockReduce = cub::BlockReduce<State, gpu_tuning::merge_threads>;
  using WarpReduce = cub::WarpReduce<State>;
  __shared__ union {
    typename BlockReduce::TempStorage block;
    typename WarpReduce::TempStorage warps[gpu_tuning::merge_threads / warp_size];
  } storage;

  const auto& program = *reinterpret_cast<const GpuProgram*>(launch.program);
  const GpuStep& step = program.step(step_index);
  const GpuAxis& reduced = program.axes[step.order[0]];
  const Reducer& reducer = object_at<Reducer>(launch.words + step.first_word + reducer_word);
  const bool by_block = merges_by_block(reduced.blocks);
  const int lanes = by_block ? gpu_tuning::merge_threads : warp_size;
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const int warp = static_cast<int>(threadIdx.x) / warp_size;
  const std::int64_t block = blockIdx.x;
  const std::int64_t result = by_block ? block : block * (gpu_tuning::merge_threads / warp_size) + warp;
  if (result >= results) return;

  const State* partials = reinterpret_cast<const State*>(program.partials + step.partials) + result * reduced.blocks;
  State state = reducer.identity();
#pragma unroll 8
  for (std::int64_t i = lane; i < reduced.blocks; i += lanes) state = reducer.combine(state, partials[i]);
  state = by_block ? BlockReduce(storage.block).Reduce(state, Combine<Reducer>{reducer})
                   : WarpReduce(storage.warps[warp]).Reduce(state, Combine<Reducer>{reducer});
  if (lane != 0) return;

  const GpuOperand& out = program.operand(step.out);
  const auto offset = [&](int axis, std::int64_t index) {
    return (out.irregular >> axis & 1) != 0 ? irregular_offset(program, out, axis, index) : index * out.step[axis];
  };
  const std::int64_t outer = result / step.inner_results;
  const std::int64_t address =
      out.origin + offset(step.order[2], outer) + offset(step.order[1], result - outer * step.inner_results);
  store_result<T>(reinterpret_cast<std::byte*>(address), finish(reducer, state, reduced.extent), step.narrow);
}

}  // namespace tensorkit::detail
