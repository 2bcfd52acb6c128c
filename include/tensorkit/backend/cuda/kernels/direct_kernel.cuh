#pragma once

// The direct kernel, which is straight-line code for an evaluation of few stages. plan/direct_program.hpp describes its
// parameter.
//
// Each stage is one loop over the thread's fragments, which reads its tensors from global memory itself. A later stage
// that reads the same row finds it in the L1 cache. Only the results of stages pass through shared memory. So little is
// set up, which is most of what a small pass takes, and many warps are resident.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/direct_slots.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row_combine.cuh>
#include <tensorkit/backend/cuda/kernels/row_commands.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/plan/direct_program.hpp>

namespace tensorkit::detail::cuda {

/// Stores a result over rows, if the step has a target.
template <class T>
__device__ __forceinline__ void store_row(const DirectStep& step, const DirectThread& thread, Compute<T> value) {
  if (step.target.mode == DirectOperand::Mode::absent || !thread.leads) return;
  const bool narrows = NarrowFloat<T> && step.narrows != 0;
  const std::int64_t address = locate(step.target, thread, 0, 0, narrows ? sizeof(T) : sizeof(value));
  narrows ? store_element(address, static_cast<T>(value)) : store_element(address, value);
}

/// Passes on a result over rows that was computed in one lane.
template <class T, int N>
__device__ __forceinline__ void emit_row(const DirectStep& step, const DirectThread& thread, Compute<T> value) {
  if (step.on_chip != none) {
    const int at = thread.values + step.on_chip;
    N > 1 && step.pitch != 0 ? write_uniform<Compute<T>, N>(at, value) : write_lanes<Compute<T>, 1>(at, 0, {{value}});
  }
  store_row<T>(step, thread, value);
}

template <class Stored, int N>
__device__ __forceinline__ void store_lanes(std::int64_t address, const Fragment<Compute<Stored>, N>& values) {
  if constexpr (N == 1) {
    store_element(address, static_cast<Stored>(values.element[0]));
  } else {
    write_global_words<N * sizeof(Stored)>(Packed<Stored, N>::pack(values).words, address);
  }
}

/// Combines the states of a team, and of its cluster, and passes the result on.
template <class T, int N, class Reducer>
__device__ __forceinline__ void finish_row(const DirectGrid& grid, const DirectStep& step, const DirectThread& thread,
                                           const Reducer& reducer, StateOf<Reducer> state) {
  using State = StateOf<Reducer>;
  const int lane = static_cast<int>(threadIdx.x % warp_size);
  const int width = N > 1 ? 1 : 1 << grid.log_width;
  const int span = width << grid.log_team_size;
  const int joined = ::min(span, warp_size) - width;
  state = join_lanes<true>(reducer, state, joined);
  if (span > warp_size) {
    const WarpExchange exchange{grid.cluster, step.barrier, thread.origin + step.buffer,
                                thread.origin + 8 * (step.barrier & 1)};
    const int partials = (grid.cluster * span >> 5) * width;
    if (lane < width) exchange.send(state, width);
    exchange.wait(partials * StateWords<State>::bytes);
    // Only a result that later stages use is needed by every warp.
    if (step.on_chip == none && threadIdx.x >= warp_size) return;
    state = exchange.receive(reducer, partials, width);
  }
  if (__builtin_expect(step.target.mode == DirectOperand::Mode::partials, false)) {
    if (thread.leads) reinterpret_cast<State*>(step.target.origin)[thread.part] = state;
    return;
  }
  emit_row<T, N>(step, thread, shuffle_from<Compute<T>>(finish(reducer, state, grid.length), lane & ~joined));
}

/// Calls `visit(fragment, values)` for each of the thread's fragments before `end`, after `start_line(line)`.
template <class Stage, int N, class StartLine, class Visit>
__device__ __forceinline__ void for_each_fragment(const DirectGrid& grid, const std::byte* record,
                                                  const DirectThread& thread, int lines, int end,
                                                  const StartLine& start_line, const Visit& visit) {
  if (thread.first >= end) return;
  const int more = (end - 1 - thread.first) >> grid.log_team_size;
  int line = 0;
#pragma unroll 1
  do {
    DirectContext<Stage, N> context(record, grid.fault, thread, line, line * (more + 1), more);
    start_line(line);
    int k = 0;
#pragma unroll 1
    do {
      context.load();
      visit(thread.first + (k << grid.log_team_size), Stage::Formula::template evaluate<0, 0>(context));
      context.advance();
    } while (++k <= more);
  } while (++line < lines);
}

template <class Stage, int N>
__device__ __forceinline__ void run_direct_stage(const DirectGrid& grid, const std::byte* record,
                                                 const DirectThread& thread) {
  using T = typename Stage::value_type;
  using Facts = DirectStage<Stage>;
  const auto& step = *reinterpret_cast<const DirectStep*>(record);
  if (step.domain == DirectStep::Domain::absent) return;

  if constexpr (Facts::is_of_statistics && N > 1) {
    // The host gives the kernel of vectors such a stage only as a map over rows.
    if constexpr (!Stage::reduces) {
      if (!thread.has_row) return;
      DirectContext<Stage, 1> context(record, grid.fault, thread, 0, 0, 0);
      context.load();
      emit_row<T, N>(step, thread, Stage::Formula::template evaluate<0, 0>(context).element[0]);
    }
  } else if constexpr (Stage::reduces) {
    const auto* const params = reinterpret_cast<const Param*>(record + Facts::params_at);
    const auto& reducer = object_at<typename Stage::Reducer>(params + Stage::reducer_param);
    StateOf<typename Stage::Reducer> state = reducer.identity();
    for_each_fragment<Stage, N>(
        grid, record, thread, grid.lines, thread.end, [](int /*line*/) {},
        [&](int fragment, const auto& values) { fold_lanes(reducer, state, values, N - 1, fragment * N, 1); });
    finish_row<T, N>(grid, step, thread, reducer, state);
  } else {
    // A step over rows runs once, in every thread that has a row.
    const bool is_over_rows = step.domain == DirectStep::Domain::rows;
    const bool narrows = NarrowFloat<T> && step.narrows != 0;
    int on_chip = thread.values + step.on_chip;
    std::int64_t address = 0;
    const auto start_line = [&](int line) {
      address = locate(step.target, thread, line, thread.first, narrows ? sizeof(T) : sizeof(Compute<T>));
    };
    const auto emit = [&](int /*fragment*/, const auto& values) {
      if (step.on_chip != none) write_lanes<Compute<T>, N>(on_chip, 0, values);
      if (step.target.mode != DirectOperand::Mode::absent) {
        __builtin_expect(is_over_rows, false) ? store_row<T>(step, thread, values.element[0])
        : narrows                             ? store_lanes<T, N>(address, values)
                                              : store_lanes<Compute<T>, N>(address, values);
      }
      on_chip += step.pitch;
      address += step.target.pitch;
    };
    const int end = !is_over_rows ? thread.end : thread.has_row ? thread.first + 1 : 0;
    for_each_fragment<Stage, N>(grid, record, thread, is_over_rows ? 1 : grid.lines, end, start_line, emit);
  }
}

template <int N, int At, class Stage, class... Rest>
__device__ __forceinline__ void run_direct_stages(const DirectGrid& grid, const std::byte* records,
                                                  const DirectThread& thread) {
  if constexpr (DirectStage<Stage>::bytes > 0) run_direct_stage<Stage, N>(grid, records + At, thread);
  if constexpr (sizeof...(Rest) > 0)
    run_direct_stages<N, At + DirectStage<Stage>::bytes, Rest...>(grid, records, thread);
}

template <int N>
__device__ __forceinline__ DirectThread locate_thread(const DirectGrid& grid) {
  DirectThread thread{};
  const int log_width = N > 1 ? 0 : grid.log_width;
  const int log_span = grid.log_team_size + log_width;
  const unsigned group = blockIdx.x * (blockDim.x >> log_span) + (threadIdx.x >> log_span);
  unsigned row = quotient(group, grid.by_parts);
  const auto part = static_cast<int>(group - row * grid.parts);
  row = row << log_width | (threadIdx.x & ((1U << log_width) - 1));
  thread.has_row = row < grid.rows;
  thread.part = row * grid.parts + part;
#pragma unroll
  for (int d = 0; d < direct_outer_rank - 1; ++d) {
    const unsigned above = quotient(row, grid.by_extents[d]);
    thread.at[d] = static_cast<int>(row - above * grid.extents[d]);
    row = above;
  }
  thread.at[direct_outer_rank - 1] = static_cast<int>(row);
  const int rank = thread_index() >> log_width & ((1 << grid.log_team_size) - 1);
  thread.first = part * grid.part_fragments + rank;
  thread.end = thread.has_row ? ::min((part + 1) * grid.part_fragments, grid.fragments) : 0;
  thread.leads = thread.has_row && rank == 0 && (grid.cluster == 1 || part == 0);
  thread.origin = held_address(shared_address(0));
  thread.values =
      held_address(shared_address(0) + grid.values_at + static_cast<int>(threadIdx.x / warp_size) * grid.warp_bytes +
                   static_cast<int>(threadIdx.x % warp_size) * direct_thread_pitch<N>);
  return thread;
}

template <int N, class... Stages>
__global__ void __launch_bounds__(direct_threads_of<N, Stages...>, 1)
    direct_kernel(const __grid_constant__ DirectLaunch<direct_record_bytes_of<Stages...>> launch) {
  const DirectGrid& grid = launch.grid;
  const DirectThread thread = locate_thread<N>(grid);
  if constexpr ((Stages::reduces || ...)) {
    if (grid.cluster > 1) open_mailboxes(thread.origin);
  }
  wait_for_earlier_kernels();
  // The vote tells the compiler that the warps stay converged.
  if (__all_sync(~0U, grid.guard.stops(blockIdx.x == 0 && threadIdx.x == 0))) return;
  run_direct_stages<N, 0, Stages...>(grid, launch.records, thread);
}

}  // namespace tensorkit::detail::cuda
