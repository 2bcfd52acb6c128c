#pragma once

// The two kinds of step over a tile, map and reduce, and the joining of a reduction's states across lanes, warps, tiles
// and the blocks of a cluster.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <cub/warp/warp_reduce.cuh>

#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/row.cuh>
#include <tensorkit/backend/cuda/tile_io.cuh>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

/// Orders the shared memory of all blocks in the cluster.
__device__ __forceinline__ void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#endif
}

/// Writes `value` to this block's own cell of `cells`, in each block of the cluster.
template <class State>
__device__ __forceinline__ void share_with_cluster([[maybe_unused]] State* cells, [[maybe_unused]] int blocks,
                                                   [[maybe_unused]] const State& value) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (int rank = 0; rank < blocks; ++rank) {
    *static_cast<State*>(__cluster_map_shared_rank(cells + __clusterRelativeBlockRank(), rank)) = value;
  }
#endif
}

/// Where a step writes one row: on chip or in global memory.
struct Destination {
  std::byte* first;
  std::int64_t stride;

  __device__ __forceinline__ Destination(const GpuProgram& program, const GpuStep& step, const Frame& frame,
                                         RowIndex row) {
    const GpuOperand& out = program.operands[step.out];
    if (out.tile >= 0) {
      first = shared_memory() + out.tile + row.offset(step, out.pitch);
      stride = out.pitch[step.order[0]];
    } else {
      first = reinterpret_cast<std::byte*>(frame.global[step.out] + row.offset(step, out.step));
      stride = out.step[step.order[0]];
    }
  }
};

template <class T>
__device__ __forceinline__ void store_result(std::byte* at, Compute<T> value, bool narrow) {
  if (Float16<T> && narrow) {
    *reinterpret_cast<T*>(at) = static_cast<T>(value);
  } else {
    *reinterpret_cast<Compute<T>*>(at) = value;
  }
}

template <class F>
__device__ __forceinline__ void run_map(const GpuProgram& program, const GpuStep& step, const Frame& frame) {
  using T = typename F::value_type;
  using V = Compute<T>;
  constexpr int n = width_for(F::outline.narrowest, sizeof(T));
  const int slow = step.by_fastest.quotient(static_cast<int>(threadIdx.x));
  const int fast = static_cast<int>(threadIdx.x) - slow * (step.rows_fastest ? step.row_threads : step.lanes);
  const int lane = step.rows_fastest ? slow : fast;
  const bool narrow = Float16<T> && step.narrow;
  if (lane >= step.lanes) return;
#pragma unroll 1
  for (int r = step.rows_fastest ? fast : slow; r < step.rows; r += step.row_threads) {
    const RowIndex row(step, frame, r);
    if (!row.exists) continue;
    const Destination out(program, step, frame, row);
    RowCursor<F>(program, step, frame, row)
        .template sweep<n>(
            lane, static_cast<int>(reinterpret_cast<std::uintptr_t>(out.first)), narrow ? sizeof(T) : sizeof(V),
            [&](int i, V value) { store_result<T>(out.first + i * out.stride, value, narrow); },
            [&](int i, const Several<V, n>& values) {
              if (narrow) {
                *reinterpret_cast<InWords<T, n>*>(reinterpret_cast<T*>(out.first) + i) = InWords<T, n>::pack(values);
              } else {
                *reinterpret_cast<InWords<V, n>*>(reinterpret_cast<V*>(out.first) + i) = InWords<V, n>::pack(values);
              }
            });
  }
}

template <class Reducer>
struct Combine {
  const Reducer& reducer;

  __device__ __forceinline__ StateOf<Reducer> operator()(const StateOf<Reducer>& a, const StateOf<Reducer>& b) const {
    return reducer.combine(a, b);
  }
};

/// Leaves the total of each group of `lanes` in its first lane. The whole warp must call it.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> combine_lanes(const Reducer& reducer, StateOf<Reducer> state, int lanes) {
#pragma unroll 1
  for (int gap = 1; gap < lanes && gap < warp_size; gap *= 2) {
    state = reducer.combine(state, cub::ShuffleDown<warp_size>(state, gap, warp_size - 1, ~0U));
  }
  return state;
}

/// Joins each row's states, one for each warp that worked on it, and writes its result or its partial state.
template <class T, class Reducer>
__device__ __forceinline__ void finish_rows(const GpuProgram& program, const GpuStep& step, const Frame& frame,
                                            const Reducer& reducer) {
  using State = StateOf<Reducer>;
  const GpuAxis& reduced = program.axes[step.order[0]];
  State* cells = reinterpret_cast<State*>(shared_memory() + step.states);
  State* const from_cluster = cells + ::max(step.rows, gpu_tuning::max_threads / warp_size);
  int per_row = (step.lanes + warp_size - 1) / warp_size;
  __syncthreads();
#pragma unroll 1
  for (bool sharing = program.cluster > 1;; sharing = false) {
#pragma unroll 1
    for (int r = static_cast<int>(threadIdx.x); r < step.rows; r += static_cast<int>(blockDim.x)) {
      const RowIndex row(step, frame, r);
      if (!row.exists) continue;
      State state = cells[r * per_row];
#pragma unroll 1
      for (int i = 1; i < per_row; ++i) state = reducer.combine(state, cells[r * per_row + i]);
      if (sharing) {
        share_with_cluster(from_cluster + r * program.cluster, program.cluster, state);
      } else if (step.streams && reduced.blocks > 1) {
        const std::int64_t result =
            (frame.origin[step.order[2]] + row.outer) * step.inner_results + frame.origin[step.order[1]] + row.inner;
        reinterpret_cast<State*>(program.partials + step.partials)[result * reduced.blocks + frame.split] = state;
      } else {
        store_result<T>(Destination(program, step, frame, row).first, finish(reducer, state, reduced.extent),
                        step.narrow);
      }
    }
    if (!sharing) return;
    sync_cluster();
    cells = from_cluster;
    per_row = program.cluster;
  }
}

/// `first` and `last` say where the tile lies among the block's own along the streamed axis.
template <class Stage>
__device__ __forceinline__ void run_reduce(const GpuProgram& program, const GpuStep& step, const Frame& frame,
                                           bool first, bool last) {
  using F = typename Stage::Formula;
  using V = Compute<typename F::value_type>;
  using Reducer = typename Stage::Reducer;
  using State = StateOf<Reducer>;
  constexpr int n = width_for(F::outline.narrowest, 8);
  const Reducer& reducer = object_at<Reducer>(program.words + step.first_word + Stage::reducer_word);
  const int group = step.by_fastest.quotient(static_cast<int>(threadIdx.x));
  const int lane = static_cast<int>(threadIdx.x) - group * step.lanes;
  const int warps = (step.lanes + warp_size - 1) / warp_size;
  const std::int64_t origin = frame.origin[step.order[0]];
#pragma unroll 1
  for (int r = group; r - group < step.rows; r += step.row_threads) {
    const RowIndex row(step, frame, r);
    State state = reducer.identity();
    if (row.exists) {
      RowCursor<F>(program, step, frame, row)
          .template sweep<n>(
              lane, 0, 0, [&](int i, V value) { state = accumulate(reducer, state, value, origin + i); },
              [&](int i, const Several<V, n>& values) {
#pragma unroll
                for (int k = 0; k < n; ++k) state = accumulate(reducer, state, values.lane[k], origin + i + k);
              });
    }
    state = combine_lanes(reducer, state, step.lanes);
    if (row.exists && lane % warp_size == 0) {
      State& cell = reinterpret_cast<State*>(shared_memory() + step.states)[r * warps + lane / warp_size];
      cell = first || !step.streams ? state : reducer.combine(cell, state);
    }
  }
  if (last || !step.streams) finish_rows<typename Stage::value_type>(program, step, frame, reducer);
}

}  // namespace tensorkit::detail
