#pragma once

// The two kernels. Every pass runs in the first; a reduction that was split among blocks ends in the second.

#include <cstddef>
#include <cstdint>

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/steps.cuh>
#include <tensorkit/backend/cuda/tile_io.cuh>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

template <class Stage>
__device__ __forceinline__ void run_step(const GpuProgram& program, const GpuStep& step, const Frame& frame,
                                         [[maybe_unused]] bool first, [[maybe_unused]] bool last) {
  if constexpr (Stage::reduces) {
    run_reduce<Stage>(program, step, frame, first, last);
  } else {
    run_map<typename Stage::Formula>(program, step, frame);
  }
}

/// Copies each distinct input's tile into shared memory, then runs the steps over it. Since all reads of a tile come
/// before its writes, an output may be an input.
template <class... Stages>
__global__ void __launch_bounds__(gpu_tuning::max_threads, 2) tile_kernel(const __grid_constant__ GpuProgram program) {
  constexpr bool reduces = (Stages::reduces || ...);
  __shared__ Frame frame;
#pragma unroll 1
  for (int tile = 0;; ++tile) {
    locate_tile(program, tile, frame);
    __syncthreads();
    bool last = true;
    if (const int a = program.streamed_axis; reduces && a != none) {
      last = tile + 1 == program.tiles_per_block || frame.origin[a] + program.axes[a].tile >= program.axes[a].extent;
    }
    // Loads are rounds -operand_count to -1 and steps the rest, so that the code that moves units exists once.
    const bool is_empty = frame.extent[0] == 0 || frame.extent[1] == 0 || frame.extent[2] == 0;
#pragma unroll 1
    for (int round = is_empty && program.cluster == 1 ? 0 : -program.operand_count; round < program.step_count;
         ++round) {
      int moved = round + program.operand_count;
      if (round >= 0) {
        if (round == 0) {
          wait_for_copies();
          // No block may write to another's shared memory before that one has started.
          reduces&& program.cluster > 1 ? sync_cluster() : __syncthreads();
        }
        const GpuStep& step = program.steps[round];
        int type = 0;
        ((sizeof...(Stages) == 1 || step.type == type++ ? run_step<Stages>(program, step, frame, tile == 0, last)
                                                        : void()),
         ...);
        moved = step.out;
        if (program.operands[moved].tile < 0 || (step.streams && (!last || program.axes[step.order[0]].blocks > 1)))
          continue;
        __syncthreads();
      }
      const Transfer transfer = program.operands[moved].transfer;
      if (transfer == Transfer::unmoved || (transfer == Transfer::store) != (round >= 0)) continue;
      const TileMover mover(program, frame, moved);
      transfer == Transfer::chunks ? mover.load_chunks() : mover.move_units();
    }
    if (last) return;
    __syncthreads();
  }
}

/// Whether a block rather than a warp merges each result.
__host__ __device__ inline bool merges_by_block(std::int64_t splits) { return splits > 8 * warp_size; }

template <class T, class Reducer>
__global__ void __launch_bounds__(gpu_tuning::merge_threads)
    merge_kernel(const __grid_constant__ GpuProgram program, int step_index, int reducer_word, std::int64_t results) {
  using State = StateOf<Reducer>;
  using BlockReduce = cub::BlockReduce<State, gpu_tuning::merge_threads>;
  using WarpReduce = cub::WarpReduce<State>;
  __shared__ union {
    typename BlockReduce::TempStorage block;
    typename WarpReduce::TempStorage warps[gpu_tuning::merge_threads / warp_size];
  } storage;

  const GpuStep& step = program.steps[step_index];
  const GpuAxis& reduced = program.axes[step.order[0]];
  const Reducer& reducer = object_at<Reducer>(program.words + step.first_word + reducer_word);
  const bool by_block = merges_by_block(reduced.blocks);
  const int lanes = by_block ? gpu_tuning::merge_threads : warp_size;
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const int warp = static_cast<int>(threadIdx.x) / warp_size;
  const std::int64_t block = blockIdx.x;
  const std::int64_t result = by_block ? block : block * (gpu_tuning::merge_threads / warp_size) + warp;
  if (result >= results) return;

  const State* partials = reinterpret_cast<const State*>(program.partials + step.partials) + result * reduced.blocks;
  State state = reducer.identity();
#pragma unroll 4
  for (std::int64_t i = lane; i < reduced.blocks; i += lanes) state = reducer.combine(state, partials[i]);
  state = by_block ? BlockReduce(storage.block).Reduce(state, Combine<Reducer>{reducer})
                   : WarpReduce(storage.warps[warp]).Reduce(state, Combine<Reducer>{reducer});
  if (lane != 0) return;

  const GpuOperand& out = program.operands[step.out];
  const std::int64_t outer = result / step.inner_results;
  const std::int64_t address = out.origin + offset_along(program, out, step.order[2], outer) +
                               offset_along(program, out, step.order[1], result - outer * step.inner_results);
  store_result<T>(reinterpret_cast<std::byte*>(address), finish(reducer, state, reduced.extent), step.narrow);
}

}  // namespace tensorkit::detail
