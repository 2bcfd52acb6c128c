#pragma once

// The tile kernel, which runs every pass.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/steps.cuh>
#include <tensorkit/backend/cuda/kernels/tile_io.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/step_encoder.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

template <class Stage>
struct JoinOf : std::type_identity<CopyStep> {};

template <class T, class Reducer, class F>
struct JoinOf<ReduceStage<T, Reducer, F>> : std::type_identity<JoinStep<T, Reducer>> {};

/// Only a kernel of several stages can have a result on chip to copy, so a lone map has nothing added.
template <class... Stages>
using StepsOf = std::conditional_t<sizeof...(Stages) == 1 && !(Stages::reduces || ...), TypeSet<Stages...>,
                                   Union<TypeSet<Stages..., CopyStep>, TypeSet<typename JoinOf<Stages>::type...>>>;

/// Their count, if it is not there.
template <class Type, class... Types>
constexpr int place_among(TypeSet<Types...> /*types*/) {
  int place = 0;
  (void)((!std::is_same_v<Type, Types> && ++place != 0) && ...);
  return place;
}

template <class Stage>
struct ImpliedBy {
  using type = void;
  static constexpr int offset = 0;
};

template <class T, Implies Reducer, class F>
struct ImpliedBy<ReduceStage<T, Reducer, F>> {
  using type = ReduceStage<typename F::value_type, typename Reducer::Implied, F>;
  static constexpr int offset = Reducer::value_offset;
};

template <class... Stages>
inline constexpr StageLinks stage_links[] = {{place_among<typename JoinOf<Stages>::type>(StepsOf<Stages...>{}),
                                              place_among<typename ImpliedBy<Stages>::type>(TypeSet<Stages...>{}),
                                              ImpliedBy<Stages>::offset}...};

template <class... Stages>
inline constexpr StepTypes step_types{stage_table<Stages...>, stage_links<Stages...>};

/// Runs a step whose type is number `First` or later, and before `Last`. A chain of tests would nest deeper than a warp
/// has barriers to reconverge with.
template <int First, int Last, class Types>
__device__ __forceinline__ void run_step(const StepScope& scope, int type) {
  constexpr int middle = (First + Last) / 2;
  if constexpr (middle > First) {
    type < middle ? run_step<First, middle, Types>(scope, type) : run_step<middle, Last, Types>(scope, type);
  } else {
    run_step_of(scope, static_cast<std::tuple_element_t<First, Types>*>(nullptr));
  }
}

template <bool Reduces>
__device__ __forceinline__ void await(Wait wait, bool has_written) {
  if (Reduces && wait != Wait::earlier_steps && current_program().cluster > 1) {
    if (wait == Wait::cluster) arrive_in_cluster(has_written);
    wait_for_cluster();
    if (wait == Wait::cluster) return;
  }
  if (wait == Wait::loads) {
    // One warp is enough to wait, as the barrier follows.
    if (threadIdx.x < warp_size && current_program().has_bulk_loads)
      wait_for_bulk_copies(bulk_barrier(), current_program().round);
    wait_for_copies();
  }
  __syncthreads();
}

/// Returns whether this warp had any part in the step. `took_part` says the same of the step before.
template <bool Reduces, class... Types>
__device__ __forceinline__ bool run_seats(const Command& step, const Command::Head& head, const Param* params,
                                          Seat& seat, bool took_part, TypeSet<Types...> /*types*/) {
  Program& program = current_program();
  const int seats = step.walk.seats;
  int number = first_seat(step.walk);
  const bool takes_part = (number & -warp_size) < seats;
#pragma unroll 1
  for (Wait wait = head.wait;; wait = Wait::nothing) {
    // This needs no data, so it is done while that is on its way.
    StepScope scope{step, seat, params + head.first_param, nullptr, program.extent[head.run]};
    if (takes_part) {
      if (head.has_new_walk) seat = Seat(step.walk, number);
      scope.out = reinterpret_cast<std::byte*>(seat.anywhere(program.operand(head.out)));
    }
    if (wait != Wait::nothing) await<Reduces>(wait, took_part);
    if (!takes_part) return false;
    run_step<0, sizeof...(Types), std::tuple<Types...>>(scope, __shfl_sync(~0U, head.type, 0));
    number += static_cast<int>(blockDim.x);
    if ((number & -warp_size) >= seats) return true;
  }
}

__device__ __forceinline__ void fetch_program(const TileLaunch& launch) {
  const int4* from = reinterpret_cast<const int4*>(launch.program);
  // Hiding that these are parameters makes them coalesced loads, rather than one constant load for each thread in turn.
  asm("" : "+l"(from));
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i * chunk_bytes < launch.program_bytes;
       i += static_cast<int>(blockDim.x)) {
    reinterpret_cast<int4*>(shared_memory())[i] = from[i];
  }
}

template <class Stage>
inline constexpr bool needs_registers =
    width_of<typename Stage::Formula, 8> > 1 &&
    Stage::Formula::outline.slots + 2 * std::popcount(Stage::Formula::outline.positions) > tuning::max_lean_slots;

/// Copies each distinct input's tile into shared memory, then runs the steps over it. Since all reads of a tile come
/// before its writes, an output may be an input.
template <class... Stages>
__global__ void __launch_bounds__(tuning::max_threads, tuning::blocks_of_max_threads - (needs_registers<Stages> || ...))
    tile_kernel(const __grid_constant__ TileLaunch launch) {
  constexpr bool reduces = (Stages::reduces || ...);
  Program& program = current_program();
  fetch_program(launch);
#pragma unroll 1
  for (int round = 0;; ++round) {
    __syncthreads();
    // No block may write to another's shared memory before that one has started.
    if (reduces && program.cluster > 1) arrive_in_cluster(false);
    if (round == 0 && threadIdx.x == blockDim.x - 1) prepare_bulk_copies(bulk_barrier());
    locate_tile(round);
    __syncthreads();
    wait_for_earlier_kernels();
    if (launch.guard.stops(blockIdx.x == 0 && threadIdx.x == 0)) return;
#pragma unroll 1
    for (int l = 0; l < program.load_count; ++l) start_load(program.table<Load>(program.loads_at)[l]);
    if (program.has_bulk_loads) end_bulk_copies(bulk_barrier());
    bool took_part = false;
    Seat seat{};
    const int end = program.end;
#pragma unroll 1
    for (int at = round == 0 ? program.constants_at : program.steps_at; at != end;) {
      const Command& step = *program.table<Command>(at);
      const Command::Head head = step.head;
      if (reduces && head.awaits_last_tile && !program.is_last) break;
      took_part = run_seats<reduces>(step, head, launch.params, seat, took_part, StepsOf<Stages...>{});
      at = head.next;
    }
    if (!reduces || program.is_last) return;
  }
}

}  // namespace tensorkit::detail::cuda
