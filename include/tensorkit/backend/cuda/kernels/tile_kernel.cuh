#pragma once

// The tile kernel, which runs every pass.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/commands.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/tile_io.cuh>
#include <tensorkit/backend/cuda/plan/command_encoder.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

template <class Stage>
struct BlockReduceOf : std::type_identity<CopyCommand> {};

template <class T, class Reducer, class F>
struct BlockReduceOf<ReduceStage<T, Reducer, F>> : std::type_identity<BlockReduceCommand<T, Reducer>> {};

/// Only a kernel of several stages can have a result on chip to copy, so a lone map has nothing added.
template <class... Stages>
using CommandsOf =
    std::conditional_t<sizeof...(Stages) == 1 && !(Stages::reduces || ...), TypeSet<Stages...>,
                       Union<TypeSet<Stages..., CopyCommand>, TypeSet<typename BlockReduceOf<Stages>::type...>>>;

/// Their count, if it is not there.
template <class Type, class... Types>
constexpr int index_in(TypeSet<Types...> /*types*/) {
  int index = 0;
  (void)((!std::is_same_v<Type, Types> && ++index != 0) && ...);
  return index;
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
inline constexpr StageLinks stage_links[] = {{index_in<typename BlockReduceOf<Stages>::type>(CommandsOf<Stages...>{}),
                                              index_in<typename ImpliedBy<Stages>::type>(TypeSet<Stages...>{}),
                                              ImpliedBy<Stages>::offset}...};

template <class... Stages>
inline constexpr CommandTypes command_types{stage_table<Stages...>, stage_links<Stages...>};

/// Runs a step whose type is number `First` or later, and before `Last`. A chain of tests would nest deeper than a warp
/// has barriers to reconverge with.
template <int First, int Last, class Types>
__device__ __forceinline__ void dispatch(const CommandScope& scope, int type) {
  constexpr int middle = (First + Last) / 2;
  if constexpr (middle > First) {
    type < middle ? dispatch<First, middle, Types>(scope, type) : dispatch<middle, Last, Types>(scope, type);
  } else {
    run_command(scope, static_cast<std::tuple_element_t<First, Types>*>(nullptr));
  }
}

template <bool Reduces>
__device__ __forceinline__ void await(Wait wait, bool has_written) {
  if (Reduces && wait != Wait::earlier_commands && current_program().cluster > 1) {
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
__device__ __forceinline__ bool execute(const Command& command, const Command::Head& head, const Param* params,
                                        ThreadCoord& coord, bool took_part, TypeSet<Types...> /*types*/) {
  Program& program = current_program();
  const int size = command.layout.size;
  int number = first_logical_thread(command.layout);
  const bool takes_part = (number & -warp_size) < size;
#pragma unroll 1
  for (Wait wait = head.wait;; wait = Wait::nothing) {
    // This needs no data, so it is done while that is on its way.
    CommandScope scope{command, coord, params + head.first_param, nullptr, program.extent[head.inner]};
    if (takes_part) {
      if (head.has_new_layout) coord = ThreadCoord(command.layout, number);
      scope.out = reinterpret_cast<std::byte*>(coord.address(program.operand(head.out)));
    }
    if (wait != Wait::nothing) await<Reduces>(wait, took_part);
    if (!takes_part) return false;
    dispatch<0, sizeof...(Types), std::tuple<Types...>>(scope, __shfl_sync(~0U, head.type, 0));
    number += static_cast<int>(blockDim.x);
    if ((number & -warp_size) >= size) return true;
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
    ThreadCoord coord{};
    const int end = program.end;
#pragma unroll 1
    for (int at = round == 0 ? program.constants_at : program.commands_at; at != end;) {
      const Command& command = *program.table<Command>(at);
      const Command::Head head = command.head;
      if (reduces && head.awaits_last_tile && !program.is_last) break;
      took_part = execute<reduces>(command, head, launch.params, coord, took_part, CommandsOf<Stages...>{});
      at = head.next;
    }
    if (!reduces || program.is_last) return;
  }
}

}  // namespace tensorkit::detail::cuda
