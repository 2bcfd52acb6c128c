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

/// The first half of a barrier across the cluster. A warp that `publishes` orders its earlier writes before it, which
/// is slow. The whole warp must call it.
__device__ __forceinline__ void arrive_in_cluster([[maybe_unused]] bool publishes) {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  publishes ? __cluster_barrier_arrive() : __cluster_barrier_arrive_relaxed();
#endif
}

__device__ __forceinline__ void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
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

  __device__ __forceinline__ Destination(const StepScope& scope, RowIndex row) {
    const GpuStep& step = scope.step;
    first = step.out_tile >= 0 ? shared_memory() + step.out_tile
                               : reinterpret_cast<std::byte*>(scope.frame.global[step.out]);
    first += row.inner * step.out_stride_in_order[1] + row.outer * step.out_stride_in_order[2];
    stride = step.out_stride_in_order[0];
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
__device__ __forceinline__ void run_map(const StepScope& scope) {
  using T = typename F::value_type;
  using V = Compute<T>;
  constexpr int n = width_of<F, sizeof(T)>;
  const GpuStep& step = scope.step;
  const int thread = thread_from(step.first_warp);
  const int slow = step.by_fastest.quotient(thread);
  const int fast = thread - slow * (step.rows_fastest ? step.row_threads : step.lanes);
  const int lane = step.rows_fastest ? slow : fast;
  const bool narrow = Float16<T> && step.narrow;
  if (lane >= step.lanes) return;
#pragma unroll 1
  for (int r = step.rows_fastest ? fast : slow; r < step.rows; r += step.row_threads) {
    const RowIndex row(scope, r);
    if (!row.exists) continue;
    const Destination out(scope, row);
    const auto one = [&](int i, V value) { store_result<T>(out.first + i * out.stride, value, narrow); };
    const auto several = [&]<int N>(int i, const Several<V, N>& values) {
      if (narrow) {
        *reinterpret_cast<InWords<T, N>*>(reinterpret_cast<T*>(out.first) + i) = InWords<T, N>::pack(values);
      } else {
        *reinterpret_cast<InWords<V, N>*>(reinterpret_cast<V*>(out.first) + i) = InWords<V, N>::pack(values);
      }
    };
    const auto low_address = static_cast<int>(reinterpret_cast<std::uintptr_t>(out.first));
    RowCursor<F>(scope, row).template sweep<n>(lane, low_address, narrow ? sizeof(T) : sizeof(V), one, several);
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
  const int width = ::min(lanes, warp_size);
#pragma unroll 1
  for (int gap = 1; gap < width; gap *= 2) {
    state = reducer.combine(state, cub::ShuffleDown<warp_size>(state, gap, warp_size - 1, ~0U));
  }
  return state;
}

template <class T, class Reducer>
__device__ __forceinline__ void write_result(const StepScope& scope, RowIndex row, const Reducer& reducer,
                                             const StateOf<Reducer>& state) {
  const std::int64_t length = scope.program.axes[scope.step.order[0]].extent;
  store_result<T>(Destination(scope, row).first, finish(reducer, state, length), scope.step.narrow);
}

/// Joins each row's states, one for each warp that worked on it, and writes its result or its partial state.
template <class T, class Reducer>
__device__ __forceinline__ void finish_rows(const StepScope& scope, const Reducer& reducer) {
  using State = StateOf<Reducer>;
  const auto& [program, step, frame, words] = scope;
  const int thread = thread_from(step.first_warp);
  State* cells = reinterpret_cast<State*>(shared_memory() + step.states);
  int per_row = (step.lanes + warp_size - 1) / warp_size;
  __syncthreads();
#pragma unroll 1
  for (bool sharing = program.cluster > 1;; sharing = false) {
    State* const from_cluster = cells + ::max(step.rows, gpu_tuning::max_threads / warp_size);
#pragma unroll 1
    for (int r = thread; r < step.rows; r += static_cast<int>(blockDim.x)) {
      const RowIndex row(scope, r);
      if (!row.exists) continue;
      State state = cells[r * per_row];
#pragma unroll 1
      for (int i = 1; i < per_row; ++i) state = reducer.combine(state, cells[r * per_row + i]);
      const std::int64_t splits = step.streams ? program.axes[step.order[0]].blocks : 1;
      if (sharing) {
        share_with_cluster(from_cluster + r * program.cluster, program.cluster, state);
      } else if (splits > 1) {
        const std::int64_t result =
            (frame.origin[step.order[2]] + row.outer) * step.inner_results + frame.origin[step.order[1]] + row.inner;
        reinterpret_cast<State*>(program.partials + step.partials)[result * splits + frame.split] = state;
      } else {
        write_result<T>(scope, row, reducer, state);
      }
    }
    if (!sharing) return;
    arrive_in_cluster((thread & -warp_size) < step.rows);
    wait_for_cluster();
    cells = from_cluster;
    per_row = program.cluster;
  }
}

template <class Reducer>
concept CountsFromAnywhere = requires { &Reducer::moved_by; };

template <class Stage>
__device__ __forceinline__ void run_reduce(const StepScope& scope) {
  using F = typename Stage::Formula;
  using V = Compute<typename F::value_type>;
  using T = typename Stage::value_type;
  using Reducer = typename Stage::Reducer;
  using State = StateOf<Reducer>;
  constexpr int n = width_of<F, 8>;
  const GpuStep& step = scope.step;
  const Reducer& reducer = object_at<Reducer>(scope.words + step.first_word + Stage::reducer_word);
  const int lanes = step.lanes;
  const int group = step.by_fastest.quotient(static_cast<int>(threadIdx.x));
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const bool is_streamed_on =
      step.streams && !(scope.frame.is_first && scope.frame.is_last && scope.program.axes[step.order[0]].blocks == 1);
  const bool ends_in_warp = lanes <= warp_size && !is_streamed_on && scope.program.cluster == 1;
#pragma unroll 1
  for (int r = group; r - group < step.rows; r += step.row_threads) {
    const RowIndex row(scope, r);
    State state = reducer.identity();
    if (row.exists) {
      const std::int64_t origin = scope.frame.origin[step.order[0]];
      const auto one = [&](int i, V value) {
        const std::int64_t index = static_cast<std::uint32_t>(i);
        state = accumulate(reducer, state, value, CountsFromAnywhere<Reducer> ? index : origin + index);
      };
      const auto several = [&](int i, const Several<V, n>& values) {
#pragma unroll
        for (int k = 0; k < n; ++k) one(i + k, values.lane[k]);
      };
      RowCursor<F>(scope, row).template sweep<n>(lane, 0, 0, one, several);
      if constexpr (CountsFromAnywhere<Reducer>) state = reducer.moved_by(state, origin);
    }
    state = combine_lanes(reducer, state, lanes);
    if (!row.exists || lane % warp_size != 0) continue;
    if (ends_in_warp) {
      write_result<T>(scope, row, reducer, state);
    } else {
      const int warps = (lanes + warp_size - 1) / warp_size;
      State& cell = reinterpret_cast<State*>(shared_memory() + step.states)[r * warps + lane / warp_size];
      cell = scope.frame.is_first || !step.streams ? state : reducer.combine(cell, state);
    }
  }
  if (!ends_in_warp && (scope.frame.is_last || !step.streams)) finish_rows<T>(scope, reducer);
}

}  // namespace tensorkit::detail
