#pragma once

// The tile kernel, which runs every fused pass: maps, reductions and their combinations, over any strides.
//
// The kernel is an interpreter. It is compiled for the formulas of one evaluation, while shapes, strides and the choice
// of what to fuse arrive as a program (plan/program.hpp). Compiling those choices in would take a kernel for each
// combination. The cost of interpreting is paid once for each command and tile, and not for each element.
//
// A block loads one tile of every input into shared memory and then runs the commands on it. In a softmax, those find
// each row's maximum, sum the exponentials and write the output, so global memory is read once and written once. All of
// a tile is read before any of it is written, which makes it safe for an output to be an input.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include <tensorkit/backend/cuda/kernels/commands.cuh>
#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/load.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/command_types.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

template <int First, int Last, class Types>
static __device__ __noinline__ void dispatch_in_group(int command_at, ThreadCoord coord, const Param* params,
                                                      std::byte* out, int length, int type);

/// Runs the command whose type has the index `type`, which is in [First, Last). It is a binary search, because a chain
/// of tests would nest deeper than a warp has barriers to reconverge with. Unless `Inlines` is set, the search ends in
/// a call to a function that holds a group of commands.
template <int First, int Last, class Types, bool Inlines>
__device__ __forceinline__ void dispatch(const CommandScope& scope, int type) {
  constexpr int middle = (First + Last) / 2;
  if constexpr (!Inlines && Last - First <= tuning::commands_in_a_group) {
    const auto command_at = static_cast<int>(reinterpret_cast<const std::byte*>(&scope.command) - shared_memory());
    dispatch_in_group<First, Last, Types>(command_at, scope.coord, scope.params, scope.out, scope.length, type);
  } else if constexpr (middle > First) {
    type < middle ? dispatch<First, middle, Types, Inlines>(scope, type)
                  : dispatch<middle, Last, Types, Inlines>(scope, type);
  } else {
    run_command(scope, static_cast<std::tuple_element_t<First, Types>*>(nullptr));
  }
}

/// The scope arrives in pieces, which stay in registers, and the command as an offset, which keeps its loads in the
/// shared state space. The function is static so that the kernel's bound on registers applies to it under -rdc too.
template <int First, int Last, class Types>
static __device__ __noinline__ void dispatch_in_group(int command_at, ThreadCoord coord, const Param* params,
                                                      std::byte* out, int length, int type) {
  dispatch<First, Last, Types, true>({shared_at<Command>(command_at), coord, params, out, length},
                                     __shfl_sync(~0U, type, 0));
}

/// Waits at the barrier before a command. `has_written` says whether this warp ran the previous command, and so may
/// have written to other blocks of the cluster.
template <bool Reduces>
__device__ __forceinline__ void await(Wait wait, bool has_written) {
  if (Reduces && wait != Wait::earlier_commands && current_program().cluster > 1) {
    if (wait == Wait::cluster) arrive_in_cluster(has_written);
    wait_for_cluster();
    if (wait == Wait::cluster) return;
  }
  if (wait == Wait::loads) {
    // It is enough for one warp to wait for bulk copies, because __syncthreads follows.
    if (threadIdx.x < warp_size && current_program().has_bulk_loads)
      wait_for_phase(bulk_barrier(), current_program().round & 1);
    wait_for_copies();
  }
  __syncthreads();
}

/// Runs a command for each logical thread that this thread acts as. Returns whether this warp had any part in it.
/// `took_part` says the same of the previous command.
template <bool Reduces, class... Types>
__device__ __forceinline__ bool execute(const Command& command, const Command::Head& head, const Param* params,
                                        ThreadCoord& coord, bool took_part, TypeSet<Types...> /*types*/) {
  Program& program = current_program();
  const int size = command.layout.size;
  int number = first_logical_thread(command.layout);
  const bool takes_part = (number & -warp_size) < size;
#pragma unroll 1
  for (Wait wait = head.wait;; wait = Wait::nothing) {
    // Decoding the coordinate needs no data, so it comes before the barrier and overlaps the loads.
    CommandScope scope{command, coord, params + head.first_param, nullptr, program.extent[head.inner]};
    if (takes_part) {
      if (head.has_new_layout) coord = ThreadCoord(command.layout, number);
      scope.out = reinterpret_cast<std::byte*>(coord.address(program.operand(head.out)));
    }
    if (wait != Wait::nothing) await<Reduces>(wait, took_part);
    if (!takes_part) return false;
    // The shuffle tells the compiler that the type is the same in the whole warp.
    dispatch<0, sizeof...(Types), std::tuple<Types...>, sizeof...(Types) <= tuning::max_inlined_commands>(
        scope, __shfl_sync(~0U, head.type, 0));
    number += static_cast<int>(blockDim.x);
    if ((number & -warp_size) >= size) return true;
  }
}

/// Whether a stage would spill registers under the usual launch bounds.
template <class Stage>
inline constexpr bool needs_registers =
    width_of<typename Stage::Formula, 8> > 1 &&
    Stage::Formula::outline.slots + 2 * std::popcount(Stage::Formula::outline.positions) > tuning::max_lean_slots;

template <class... Stages>
__global__ void __launch_bounds__(tuning::max_threads, tuning::blocks_of_max_threads - (needs_registers<Stages> || ...))
    tile_kernel(const __grid_constant__ TileLaunch<tile_words_of<Stages...>> launch) {
  constexpr bool reduces = (Stages::reduces || ...);
  Program& program = current_program();
  if (launch.spilled) wait_for_earlier_kernels();
  fetch_program(launch.spilled ? launch.spilled : reinterpret_cast<const std::byte*>(launch.data + launch.program_at),
                launch.program_bytes);
  // A block has one tile, unless it loops over the tiles of a cross-tile reduction.
#pragma unroll 1
  for (int round = 0;; ++round) {
    // Phase 1: locate the tile. This touches no global memory, so it may overlap the previous kernel.
    __syncthreads();
    // No block may write to another's shared memory before that block has started.
    if (reduces && program.cluster > 1) arrive_in_cluster(false);
    if (round == 0 && threadIdx.x == blockDim.x - 1) prepare_bulk_copies(bulk_barrier());
    locate_tile(round);
    __syncthreads();

    // Phase 2: start the loads. The first command that needs them waits for them.
    wait_for_earlier_kernels();
    if (launch.guard.stops(blockIdx.x == 0 && threadIdx.x == 0)) return;
#pragma unroll 1
    for (int l = 0; l < program.load_count; ++l) start_load<AsyncCopy>(program.table<Load>(program.loads_at)[l]);
    if (program.has_bulk_loads) end_bulk_copies(bulk_barrier());

    // Phase 3: run the commands.
    bool took_part = false;
    ThreadCoord coord{};
    const int end = program.end;
#pragma unroll 1
    for (int at = round == 0 ? program.constants_at : program.commands_at; at != end;) {
      const Command& command = *program.table<Command>(at);
      const Command::Head head = command.head;
      if (reduces && head.awaits_last_tile && !program.is_last) break;
      took_part = execute<reduces>(command, head, launch.data, coord, took_part, CommandsOf<Stages...>{});
      at = head.next;
    }
    if (!reduces || program.is_last) return;
  }
}

}  // namespace tensorkit::detail::cuda
