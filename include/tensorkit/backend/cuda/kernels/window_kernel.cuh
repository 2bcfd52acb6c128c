#pragma once

// The kernel for a reduction over small windows whose elements are read at indices, as in pooling a padded image.
//
// Each thread loops over the window, and neighbouring threads take neighbouring results. Following the indices costs
// several times as much as reading an element. So a thread takes several results at once, along a dimension that no
// index depends on, such as the channels, and follows the indices once for all of them.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/commands.cuh>
#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/global_memory.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/window_plan.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

template <class Stage>
struct WindowStage {
  static constexpr int slots = Stage::Formula::outline.slots;
  static constexpr int lanes = window_lanes(describe_stage<Stage>());
  using Launch = WindowLaunch<slots, describe_stage<Stage>().params>;
};

/// All lanes have the same positions, so the compiler computes whatever depends only on those once. It does not see
/// that through the branches of padding.
template <int N>
struct WindowLanes : FragmentValues<N> {
  using Lanes = WindowLanes;
  using FragmentValues<N>::apply;

  __device__ __forceinline__ static Fragment<std::int64_t, N> apply(const PadIndex& pad,
                                                                    const Fragment<std::int64_t, N>& positions) {
    return FragmentValues<N>::splat(pad(positions.element[0]));
  }
};

/// The context through which the formula reads one element of each lane's window. Positions are those of the first
/// lane.
template <int Slots, int N>
struct WindowContext : WindowLanes<N> {
  static constexpr bool can_fetch = true;

  const Param* params;
  Fault* fault;
  const WindowOperand* slots;
  /// How far each lane is from the first, along their dimension.
  int lanes[N];
  int offsets[Slots];

  template <int S>
  __device__ __forceinline__ Fragment<std::int64_t, N> position() const {
    return FragmentValues<N>::splat(slots[S].origin + offsets[S]);
  }

  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, N> fetch(const Fragment<std::int64_t, N>& addresses,
                                                                const Fragment<bool, N>& are_active) const {
    constexpr int size = sizeof(Stored);
    Fragment<Compute<Stored>, N> values{};
    if (!are_active.element[0]) return values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const std::int64_t address = add_product(addresses.element[0] * size, lanes[i] * slots[S].lane_stride, size);
      values.element[i] = static_cast<Compute<Stored>>(load_element<Stored>(address));
    }
    return values;
  }

  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, N> read() const {
    return fetch<Stored, S>(position<S>(), FragmentValues<N>::active());
  }
};

template <class Stage>
__global__ void __launch_bounds__(tuning::plain_threads, 3)
    window_kernel(const __grid_constant__ typename WindowStage<Stage>::Launch launch) {
  using T = typename Stage::value_type;
  using Reducer = typename Stage::Reducer;
  constexpr int slots = WindowStage<Stage>::slots;
  constexpr int lanes = WindowStage<Stage>::lanes;
  const WindowGrid& grid = launch.grid;
  unsigned index = blockIdx.x * tuning::plain_threads + threadIdx.x;
  wait_for_earlier_kernels();
  if (grid.guard.stops(index == 0) || index >= grid.threads) return;

  // Phase 1: find the thread's results. Lanes beyond the edge repeat the first.
  int firsts[slots] = {};
  int target = 0;
  int gap = 1;
  int left = 1;
#pragma unroll
  for (int d = 0; d < window_result_rank; ++d) {
    const unsigned above = quotient(index, grid.by_extents[d]);
    const auto at = static_cast<int>(index - above * grid.extents[d]);
    index = above;
#pragma unroll
    for (int s = 0; s < slots; ++s) firsts[s] += at * launch.slots[s].strides[d];
    target += at * grid.target.strides[d];
    gap = d == grid.lane_dim ? grid.extents[d] : gap;
    left = d == grid.lane_dim ? grid.lane_extent - at : left;
  }
  WindowContext<slots, lanes> context{{}, launch.params, nullptr, launch.slots, {}, {}};
  const Reducer& reducer = object_at<Reducer>(launch.params + Stage::reducer_param);
  StateOf<Reducer> states[lanes];
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    context.lanes[i] = i * gap < left ? i * gap : 0;
    states[i] = reducer.identity();
  }

  // Phase 2: fold the window in row-major order.
  int count = 0;
#pragma unroll 1
  for (int a = 0; a < grid.window[0]; ++a) {
#pragma unroll 1
    for (int b = 0; b < grid.window[1]; ++b) {
#pragma unroll 1
      for (int c = 0; c < grid.window[2]; ++c, ++count) {
#pragma unroll
        for (int s = 0; s < slots; ++s) {
          const int* const strides = launch.slots[s].window_strides;
          context.offsets[s] = firsts[s] + a * strides[0] + b * strides[1] + c * strides[2];
        }
        const auto values = Stage::Formula::template evaluate<0, 0>(context);
#pragma unroll
        for (int i = 0; i < lanes; ++i)
          states[i] = accumulate(reducer, states[i], values.element[i], std::int64_t{count});
      }
    }
  }

  // Phase 3: finish and store the results.
  const auto size = static_cast<std::int64_t>(grid.is_narrow != 0 ? sizeof(T) : sizeof(Compute<T>));
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    if (i * gap >= left) break;
    const std::int64_t address = (grid.target.origin + (target + context.lanes[i] * grid.target.lane_stride)) * size;
    store_result<T>(reinterpret_cast<std::byte*>(address), finish(reducer, states[i], count), grid.is_narrow != 0);
  }
}

}  // namespace tensorkit::detail::cuda
