#pragma once

// The row kernel, which runs passes of many stages: the gradients of norms and losses, formulas that share values, and
// formulas over `cat`, `pad`, `roll` and lookups. plan/row_program.hpp describes the machine that it implements.
//
// Which stages share a pass, and which of their slots are the same value, is known only at run time. So the kernel
// interprets a program, but unlike the tile kernel it keeps one thread layout for the whole pass. A command then costs
// a jump and a few address calculations, and needs no barrier unless it combines the warps of a long row.

#include <cstddef>
#include <cstdint>
#include <tuple>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row_combine.cuh>
#include <tensorkit/backend/cuda/kernels/row_commands.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/kernels/row_transfer.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/type_list.hpp>

namespace tensorkit::detail::cuda {

template <int N, int First, int Last, class Types>
static __device__ __noinline__ void dispatch_row_group(RowThread thread, RowRecord record, int type);

/// Runs the command whose type has the index `type`, which is in [First, Last). Unless `Inlines` is set, the search
/// ends in a call to a function that holds a group of commands.
template <int N, int First, int Last, class Types, bool Inlines>
__device__ __forceinline__ void dispatch_row_command(const RowThread& thread, RowRecord record, int type) {
  constexpr int middle = (First + Last) / 2;
  if constexpr (!Inlines && Last - First <= tuning::commands_in_a_group) {
    dispatch_row_group<N, First, Last, Types>(thread, record, type);
  } else if constexpr (middle > First) {
    type < middle ? dispatch_row_command<N, First, middle, Types, Inlines>(thread, record, type)
                  : dispatch_row_command<N, middle, Last, Types, Inlines>(thread, record, type);
  } else {
    run_row_command<N>(thread, record, static_cast<std::tuple_element_t<First, Types>*>(nullptr));
  }
}

template <int N, int First, int Last, class Types>
static __device__ __noinline__ void dispatch_row_group(RowThread thread, RowRecord record, int type) {
  dispatch_row_command<N, First, Last, Types, true>(thread, record, type);
}

/// A RowCommand as the two words that one instruction reads.
struct alignas(RowCommand) CommandWords {
  std::uint32_t controls;
  int at_and_type;

  __device__ __forceinline__ static CommandWords read(const std::byte* from) {
    return *reinterpret_cast<const CommandWords*>(from);
  }
  __device__ __forceinline__ int at() const { return at_and_type & 0xffff; }
  __device__ __forceinline__ int type() const { return at_and_type >> 16; }
};

template <int N, bool HasShifts, class... Types>
__device__ __forceinline__ void run_row_program(const std::byte* program, const Guard& guard,
                                                TypeSet<Types...> /*types*/) {
  const auto& grid = *reinterpret_cast<const RowGrid*>(program);
  fetch_program(program, grid.start);
  RowThread thread{};
  thread.origin = held_address(shared_address(0));
  thread.start<N>(grid);
  if (grid.cluster > 1) {
    __syncthreads();  // The mailboxes are part of the program's copy.
    open_mailboxes(thread.origin + static_cast<int>(offsetof(RowGrid, mailboxes)));
  }
  wait_for_earlier_kernels();
  // The vote tells the compiler that the warps stay converged.
  if (__syncthreads_or(guard.stops(blockIdx.x == 0 && threadIdx.x == 0))) return;

  int at = grid.start;
#pragma unroll 1
  for (CommandWords next = CommandWords::read(program + at);;) {
    const CommandWords command = next;
    next = CommandWords::read(program + (at += int{sizeof(RowCommand)}));
    const RowRecord record{program, command.at(), thread.origin + command.at(), command.controls};
    const auto opcode = static_cast<RowOpcode>(command.type());
    if (command.type() >= 0) {
      dispatch_row_command<N, 0, sizeof...(Types), std::tuple<Types...>,
                           sizeof...(Types) <= tuning::max_inlined_row_commands>(thread, record, command.type());
    } else if (opcode == RowOpcode::load) {
      run_loads<N, HasShifts>(thread, record);
    } else if (opcode == RowOpcode::store) {
      run_stores<N>(thread, record);
    } else if (opcode == RowOpcode::next_round) {
      if (++thread.round < grid.rounds) {
        thread.advance<N>(grid);
        next = CommandWords::read(program + (at = grid.loop));
        continue;
      }
      if (static_cast<RowOpcode>(next.type()) == RowOpcode::exit) return;
      thread.start<N>(grid);  // The epilogue sees the team's first tile, since the last may not exist.
    } else if (opcode == RowOpcode::prefetch) {
      run_prefetch<N, HasShifts>(thread, record);
    } else if (opcode == RowOpcode::clear) {
      run_clear(thread, record);
    } else if (opcode == RowOpcode::share) {
      __syncthreads();
    } else {
      return;
    }
    // A value that is constant along a row is written by one thread of a warp, and read by the others.
    __syncwarp();
  }
}

template <class... Stages>
__global__ void __launch_bounds__(resident_threads_of<Stages...>, 1)
    row_kernel(const __grid_constant__ RowLaunch<row_program_bytes_of<Stages...>> launch) {
  run_row_program<lanes_of<Stages...>, ((RowStage<Stages>::preloaded != 0) || ...)>(launch.program, launch.guard,
                                                                                    RowCommandsOf<Stages...>{});
}

}  // namespace tensorkit::detail::cuda
