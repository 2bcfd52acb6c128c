#pragma once

// The command of the row kernel that combines the states of a reduction. Shuffles join the states of a warp. If a row
// has more threads than that, each warp leaves its state in shared memory, and after a barrier every warp joins them
// all. There are no atomics, so results are the same from run to run.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/kernels/warp_reduce.cuh>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// Combines the parts of the lanes whose indices differ only in the bits `joined`, which are adjacent, into the first
/// of each such group.
template <bool Unrolls, class Part, class Combine>
__device__ __forceinline__ Part join_parts(Part part, int joined, const Combine& combine) {
  if (Unrolls && joined == warp_size - 1) {
#pragma unroll
    for (int gap = 1; gap < warp_size; gap *= 2) part = combine(part, shuffle_down(part, gap));
    return part;
  }
#pragma unroll 1
  for (int gap = joined & -joined; (gap & joined) != 0; gap *= 2) part = combine(part, shuffle_down(part, gap));
  return part;
}

/// The same for states. `Unrolls` gives small ones straight-line code for a whole warp.
template <bool Unrolls, class Reducer>
__device__ __forceinline__ StateOf<Reducer> join_lanes(const Reducer& reducer, StateOf<Reducer> state, int joined) {
  constexpr bool has_unit = requires {
    state.sums.merged(state.sums);
    state.unit;
  };
  if constexpr (has_unit) {
    // Ordinary values need no unit, and their sums are then combined in half the instructions.
    if (__builtin_expect(__all_sync(~0U, state.unit == 1), true)) {
      state.sums =
          join_parts < Unrolls &&
          sizeof(state.sums) <= 8 > (state.sums, joined, [](const auto& a, const auto& b) { return a.merged(b); });
      return state;
    }
  }
  return join_parts < Unrolls && !has_unit &&
         sizeof(state) <= 8 > (state, joined, [&](const auto& a, const auto& b) { return reducer.combine(a, b); });
}

/// Prepares the two mailboxes at a shared address. No block may write to another's shared memory before that is ready.
__device__ __forceinline__ void open_mailboxes(int address) {
  if (thread_index() < 2) open_mailbox(address + 8 * thread_index());
  arrive_in_cluster(false);
  wait_for_cluster();
}

/// A barrier, and the buffer of states that warps exchange at it. `phase` counts the barriers before it. Consecutive
/// ones need different buffers and mailboxes, since a warp may send to the next before another has received from this.
struct WarpExchange {
  int cluster;
  int phase;
  int buffer;
  int mailbox;

  /// Writes one of a warp's `in_warp` states, for every warp of the block or the cluster.
  template <class State>
  __device__ __forceinline__ void send(const State& state, int in_warp) const {
    constexpr int bytes = StateWords<State>::bytes;
    const int at = buffer + static_cast<int>(threadIdx.x / warp_size * in_warp + threadIdx.x % warp_size) * bytes;
    if (__builtin_expect(cluster == 1, true)) return StateWords<State>::template write<chunk_bytes>(at, state);
    const auto earlier_warps = static_cast<int>((blockIdx.x & (cluster - 1)) * (blockDim.x / warp_size));
    Piece<bytes> parts[bytes / piece_bytes<bytes>] = {};
    std::memcpy(parts, &state, sizeof(State));
#pragma unroll
    for (int c = 0; c * chunk_bytes < bytes; ++c)
      send_to_cluster(at + earlier_warps * in_warp * bytes + c * chunk_bytes, mailbox, cluster, parts[c].words);
  }

  __device__ __forceinline__ void wait(int bytes) const {
    cluster > 1 ? wait_for_messages(mailbox, bytes, phase >> 1 & 1) : __syncthreads();
  }

  /// Combines all that was sent into the first `in_warp` lanes.
  template <class Reducer>
  __device__ __forceinline__ StateOf<Reducer> receive(const Reducer& reducer, int partials, int in_warp) const {
    using Words = StateWords<StateOf<Reducer>>;
    const int lanes = ::min(partials, warp_size);
    const int at = buffer + (thread_index() & (lanes - 1)) * Words::bytes;
    StateOf<Reducer> state = Words::template read<chunk_bytes>(at);
#pragma unroll 1
    for (int turn = warp_size; turn < partials; turn += warp_size)
      state = reducer.combine(state, Words::template read<chunk_bytes>(at + turn * Words::bytes));
    return join_lanes<false>(reducer, state, lanes - in_warp);
  }
};

/// Writes a warp's state to global memory. The RowOperand and the RowSplit are `at` bytes into the record.
template <class State>
__device__ __forceinline__ void store_partial(const RowThread& thread, RowRecord record, int at, int k,
                                              const State& state) {
  const auto partials = record.read<RowOperand>(at);
  const std::int64_t address = add_product(thread.address(partials), k, partials.fragment_stride);
  *reinterpret_cast<State*>(address + offset_of(record.as<RowSplit>(at + sizeof(RowOperand)), record.grid())) = state;
}

template <class T, class Reducer, int N>
__device__ __forceinline__ void run_combine(const RowThread& thread, RowRecord record) {
  using State = StateOf<Reducer>;
  const RowControls command = record.controls();
  const auto into = command.into;
  const auto& reducer = record.as<Reducer>(sizeof(RowCombine));
  const int lane = thread_index() % warp_size;
  const int count = thread.count(command);
  const RowPlace from = thread.place(record.read<RowRegister>(offsetof(RowCombine, from)));
  const RowPlace to = thread.place(record.read<RowRegister>(offsetof(RowCombine, to)));
  const auto [length, source_mask] = record.read<RowCombine::Finish>(offsetof(RowCombine, finish));
  // Every thread runs every iteration, even beyond the edge of the pass, because the shuffles need the whole warp.
  int k = 0;
#pragma unroll 1
  do {
    State state = StateWords<State>::read(from.of(k));
    state = join_lanes<true>(reducer, state, command.joined);
    if (command.sends || command.receives) {
      const RowCombine::Exchange given = record.as<RowCombine>().exchange;
      const int phase = thread.round * record.grid().barriers + given.barrier;
      const WarpExchange exchange{record.grid().cluster, phase, thread.origin + given.buffer + (phase & 1) * given.flip,
                                  thread.origin + static_cast<int>(offsetof(RowGrid, mailboxes)) + 8 * (phase & 1)};
      if (command.sends && (lane & command.joined) == 0) exchange.send(state, given.in_warp);
      if (!command.receives) return;
      if (command.sends) exchange.wait(given.awaited);
      state = exchange.receive(reducer, given.partials, given.in_warp);
    }
    if (into <= RowInto::narrow_result) {
      const auto result = shuffle_from<Compute<T>>(finish(reducer, state, length), lane & source_mask);
      const bool narrows = NarrowFloat<T> && into == RowInto::narrow_result;
      if (k < count) narrows ? write_uniform<T, N>(to.of(k), result) : write_uniform<Compute<T>, N>(to.of(k), result);
    } else if (into == RowInto::carried_state) {
      if (thread.round > 0) state = reducer.combine(state, StateWords<State>::read(to.of(k)));
      StateWords<State>::write(to.of(k), state);
    } else if ((lane & command.joined) == 0 && k < count) {
      store_partial(thread, record, int{sizeof(RowCombine)} + (params_of<Reducer> + 1) / 2 * chunk_bytes, k, state);
    }
  } while (++k < command.number);
}

template <int N, class T, class Reducer>
__device__ __forceinline__ void run_row_command([[maybe_unused]] const RowThread& thread,
                                                [[maybe_unused]] RowRecord record,
                                                BlockReduceCommand<T, Reducer>* /*type*/) {
  if constexpr (sizeof(StateOf<Reducer>) <= 2 * chunk_bytes) run_combine<T, Reducer, N>(thread, record);
}

}  // namespace tensorkit::detail::cuda
