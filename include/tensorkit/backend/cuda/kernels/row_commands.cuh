#pragma once

// The commands of the row kernel that compute: a stage's formula, and the combining of a reducer's states.
//
// A formula reads registers and writes registers, so each is compiled as one loop without branches. A reduction takes
// two kinds of command. Its stage folds each thread's elements into a state. A RowCombine then joins the states of a
// warp by shuffles. If a row has more threads than that, a second RowCombine joins the warps after a barrier, which all
// reductions that do not depend on each other share. There are no atomics, so results are the same from run to run.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/kernels/row_transfer.cuh>
#include <tensorkit/backend/cuda/kernels/warp_reduce.cuh>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// The facts about a stage that device code needs, as plain constants.
template <class Stage>
struct RowStage {
  static constexpr StageInfo info = describe_stage<Stage>();
  static constexpr bool is_supported = suits_row_kernel(info);
  static constexpr bool is_sum = info.structure.is_sum;
  static constexpr bool runs_once_a_row = is_of_rows(info.outline);
  static constexpr int slots = info.outline.slots;
  static constexpr int sinks = sink_count(info);
  static constexpr std::uint32_t uniform = info.outline.uniform;
  static constexpr std::uint32_t positions = info.outline.positions & ~info.structure.simply_indexed;
  static constexpr std::uint32_t gradient_slots = info.structure.gradient_slots;
  static constexpr std::uint32_t preloaded = info.structure.simply_indexed;
  /// A formula with many or wide values takes half a fragment at a time, or it would run out of registers.
  static constexpr int max_lanes =
      info.value_size == 8 || slots - std::popcount(info.outline.uniform | info.outline.positions) > 5 ? 4 : 8;
  static constexpr std::size_t sinks_at = sizeof(RowFormula) + slots * sizeof(RowRegister);
  static constexpr std::size_t params_at = sinks_at + sinks * sizeof(RowSink);
};

/// A command's record: its offset in shared memory, and its place among the kernel's parameters. Scalars, and whatever
/// steers a shuffle, are read from there, where the compiler knows that nothing changes them and that all threads
/// agree.
struct RowRecord {
  int at;
  const std::byte* constant;

  template <class T>
  const __device__ __forceinline__ T& as() const {
    return *reinterpret_cast<const T*>(constant);
  }

  template <class T>
  __device__ __forceinline__ T read(std::size_t offset = 0) const {
    return shared_at<T>(at + static_cast<int>(offset));
  }
};

/// The context through which a formula reads M lanes of fragment k, from `lane` on. It is also the sink of gradients.
template <class Stage, int N, int M>
class RowContext : public FragmentValues<M> {
  using Facts = RowStage<Stage>;
  using T = typename Stage::Formula::value_type;
  using V = Compute<T>;
  /// A formula with more of them than this looks them up again for each fragment, which saves registers.
  static constexpr int held_slots = Facts::slots <= 8 ? Facts::slots : 0;
  static constexpr int held_sinks = Facts::sinks <= 3 ? Facts::sinks : 0;

 public:
  static constexpr std::uint32_t preloaded = Facts::preloaded;

  const Param* params;
  Fault* fault = current_grid().fault;
  const RowFormula formula;
  int k = 0;
  int lane = 0;

  __device__ __forceinline__ RowContext(const RowThread& thread, RowRecord record)
      : params(reinterpret_cast<const Param*>(record.constant + Facts::params_at)),
        formula(record.read<RowFormula>()),
        thread_(thread),
        record_(record) {
#pragma unroll
    for (int s = 0; s < held_slots; ++s) slots_[s] = thread.place(slot(s));
#pragma unroll
    for (int s = 0; s < Facts::slots; ++s) {
      if ((Facts::positions >> s & 1) == 0) continue;
      const RowOperand operand = shared_at<RowOperand>(slot(s).base);
      positions_[s] = {thread.address(operand), operand.fragment_stride, lane_stride_of(operand)};
    }
#pragma unroll
    for (int n = 0; n < 2 * held_sinks; ++n) sinks_[n] = thread.place(sink(n));
  }

  /// The offset of the current fragment of a sink's register, or with `side` 1 of its addend.
  __device__ __forceinline__ int sink_at(int number, int side = 0) const {
    return (held_sinks > 0 ? sinks_[2 * number + side] : thread_.place(sink(2 * number + side))).of(k);
  }

  /// A slot that is probably constant along the row is read once. If it is not, the host asks for M = 1.
  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, M> read() const {
    const int at = (held_slots > 0 ? slots_[held_slots > 0 ? S : 0] : thread_.place(slot(S))).of(k);
    if constexpr (M > 1 && (Facts::uniform >> S & 1) != 0) {
      return FragmentValues<M>::splat(read_lanes<Stored, 1>(at).element[0]);
    } else {
      return read_lanes<Stored, M>(at, lane);
    }
  }

  template <int S>
  __device__ __forceinline__ Fragment<std::int64_t, M> position() const {
    const std::int64_t first = add_product(positions_[S].first, k, positions_[S].fragment_stride);
    const int last = thread_.last_lane<N>(k);
    Fragment<std::int64_t, M> result;
#pragma unroll
    for (int i = 0; i < M; ++i)
      result.element[i] = add_product(first, ::min(lane + i, last), positions_[S].lane_stride);
    return result;
  }

  __device__ __forceinline__ void write(int number, Fragment<V, M> values) const {
    // A result may take the place of an operand, so no read may move past this point.
    asm volatile("" ::: "memory");
    if constexpr (Floating<T> || Facts::is_sum) {
      if ((formula.adds >> number & 1) != 0) {
        const Fragment<V, M> others = read_lanes<V, M>(sink_at(number, 1), lane);
#pragma unroll
        for (int i = 0; i < M; ++i) values.element[i] = math::add(others.element[i], values.element[i]);
      }
    }
    const bool narrows = NarrowFloat<T> && !Stage::reduces && (formula.narrows >> number & 1) != 0;
    narrows ? write_as<T>(sink_at(number), values) : write_as<V>(sink_at(number), values);
  }

  template <int S>
  __device__ __forceinline__ void receive(const Fragment<V, M>& gradient) const {
    if ((formula.stores >> sink_of<S> & 1) != 0) write(sink_of<S>, gradient);
  }

 private:
  template <int S>
  static constexpr int sink_of = std::popcount(Facts::gradient_slots & ((1U << S) - 1));

  __device__ __forceinline__ RowRegister slot(int s) const {
    return record_.read<RowRegister>(sizeof(RowFormula) + s * sizeof(RowRegister));
  }
  __device__ __forceinline__ RowRegister sink(int n) const {
    return record_.read<RowRegister>(Facts::sinks_at + n * sizeof(RowRegister));
  }

  template <class Stored>
  __device__ __forceinline__ void write_as(int at, const Fragment<V, M>& values) const {
    if (M == 1 && formula.command.number == 1) return write_uniform<Stored, N>(at, values.element[0]);
    write_lanes<Stored, M>(at, lane, values);
  }

  const RowThread& thread_;
  RowRecord record_;
  struct {
    std::int64_t first;
    int fragment_stride;
    int lane_stride;
  } positions_[Facts::slots + 1];
  RowPlace slots_[held_slots + 1];
  RowPlace sinks_[2 * held_sinks + 1];
};

/// A state as whole words, in a number that shared memory moves in one piece or in chunks.
template <class State>
struct StateWords {
  static constexpr int bytes = static_cast<int>(std::bit_ceil(sizeof(State) < 4 ? 4 : sizeof(State)));

  __device__ __forceinline__ static State read(int at) {
    struct {
      std::uint32_t words[bytes / 4];
    } raw;
    read_words<bytes>(raw.words, at);
    alignas(State) std::byte state[sizeof(State)];
    std::memcpy(state, raw.words, sizeof(State));
    return *reinterpret_cast<const State*>(state);
  }

  __device__ __forceinline__ static void write(int at, const State& state) {
    std::uint32_t words[bytes / 4] = {};
    std::memcpy(words, &state, sizeof(State));
    write_words<bytes>(words, at);
  }
};

/// Adds the lanes up to `last` of `values` to a state. Their indices along the row are `first`, `first + gap` and so
/// on.
template <class Reducer, class V, int M>
__device__ __forceinline__ void fold_lanes(const Reducer& reducer, StateOf<Reducer>& state,
                                           const Fragment<V, M>& values, int last, int first, int gap) {
  if (__builtin_expect(last >= M - 1, true)) {
    if constexpr (M > 1 && requires { Reducer::takes_several; }) {
      state = reducer.accumulate_several(state, values.element, first, gap);
    } else {
#pragma unroll
      for (int i = 0; i < M; ++i) state = accumulate(reducer, state, values.element[i], std::int64_t{first + i * gap});
    }
  } else if constexpr (M > 1) {
    for_each_in_turn(values.element, [&](V value) {
      if (last-- >= 0) state = accumulate(reducer, state, value, std::int64_t{first});
      first += gap;
    });
  }
}

/// Runs a stage on the first `lanes` lanes of each fragment, M at a time.
template <class Stage, int N, int M>
__device__ __forceinline__ void run_lanes(const RowThread& thread, RowRecord record, int lanes) {
  using F = typename Stage::Formula;
  using Facts = RowStage<Stage>;
  RowContext<Stage, N, M> context(thread, record);
  const int count = thread.count(context.formula.command.shape);
  const auto for_each_part = [&](int end, const auto& visit) {
#pragma unroll 1
    for (; context.k < end; ++context.k) {
#pragma unroll 1
      for (context.lane = 0; context.lane < lanes; context.lane += M) visit();
    }
  };
  if constexpr (Stage::reduces) {
    using Reducer = typename Stage::Reducer;
    const Reducer& reducer = object_at<Reducer>(context.params + Stage::reducer_param);
    const int states = context.formula.states;
    const RowPlace to = thread.place(record.read<RowRegister>(Facts::sinks_at));
    // Threads beyond the edge of the pass write the identity, because every state is combined.
    int s = 0;
#pragma unroll 1
    do {
      StateOf<Reducer> state = reducer.identity();
      for_each_part(states > 1 ? ::min(s + 1, count) : count, [&] {
        const auto values = F::template evaluate<0, 0>(context);
        if constexpr (Facts::is_sum) {
          if (states == 0) return context.write(0, values);
        }
        const RowGrid& grid = current_grid();
        const int first = thread.at[0] + context.k * grid.row_increment + (context.lane << grid.log_gap);
        const int last = context.k < thread.whole ? N : thread.last - context.lane;
        fold_lanes(reducer, state, values, last, first, 1 << grid.log_gap);
      });
      if (!Facts::is_sum || states > 0) StateWords<StateOf<Reducer>>::write(to.of(s), state);
    } while (++s < states);
  } else if constexpr (Facts::gradient_slots != 0) {
    for_each_part(count, [&] { F::pull(context, context); });
  } else {
    for_each_part(count, [&] { context.write(0, F::template evaluate<0, 0>(context)); });
  }
}

template <int N, class Stage>
__device__ __forceinline__ void run_row_command([[maybe_unused]] const RowThread& thread,
                                                [[maybe_unused]] RowRecord record, Stage* /*type*/) {
  using Facts = RowStage<Stage>;
  if constexpr (Facts::is_supported) {
    if constexpr (Facts::uniform != 0) {
      const int lanes = record.as<RowCommand>().number;
      if (Facts::runs_once_a_row || lanes != 0) return run_lanes<Stage, N, 1>(thread, record, lanes);
    }
    if constexpr (!Facts::runs_once_a_row)
      run_lanes<Stage, N, (N < Facts::max_lanes ? N : Facts::max_lanes)>(thread, record, N);
  }
}

/// The list of commands has this in the place of each stage that has no reducer.
template <int N>
__device__ __forceinline__ void run_row_command(const RowThread& /*thread*/, RowRecord /*record*/,
                                                CopyCommand* /*type*/) {}

/// Writes a warp's state where every warp of the block, or of the cluster, will read it after the next barrier.
template <class State>
__device__ __forceinline__ void share_partial(const RowThread& thread, const RowCombine& combine, const State& state) {
  constexpr int chunks = (sizeof(State) + chunk_bytes - 1) / chunk_bytes;
  const int cluster = current_grid().cluster;
  const auto warp = static_cast<int>(((blockIdx.x & (cluster - 1)) * blockDim.x + threadIdx.x) / warp_size);
  const int index = warp * combine.in_warp + thread_index() % warp_size;
  const int at = combine.to.base + thread.parity() * combine.to_flip + index / warp_size * chunks * row_chunk_pitch +
                 index % warp_size * chunk_bytes;
  if (cluster == 1) return StateWords<State>::write(at, state);
  using Part = Piece<StateWords<State>::bytes>;
  Part parts[chunks] = {};
  std::memcpy(parts, &state, sizeof(State));
#pragma unroll
  for (int c = 0; c < chunks; ++c)
    send_to_cluster(shared_address(at + c * row_chunk_pitch), thread.mailbox(), cluster, parts[c].words);
}

/// Writes a warp's state to global memory. `record` is where the RowOperand and RowSplit are.
template <class State>
static __device__ __noinline__ void store_partial(RowThread thread, int record, int k, State state) {
  const RowOperand& partials = shared_at<RowOperand>(record);
  const std::int64_t address = add_product(thread.address(partials), k, partials.fragment_stride);
  global_at<State>(address + offset_of(shared_at<RowSplit>(record + sizeof(RowOperand)))) = state;
}

/// Combines the states of the lanes whose indices differ only in the bits `joined`, into the first of each such group.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> join_lanes(const Reducer& reducer, StateOf<Reducer> state, int joined) {
  const auto unrolled = [&](auto& part, const auto& combine) {
#pragma unroll
    for (int gap = 1; gap < warp_size; gap *= 2) {
      if ((joined & gap) != 0) part = combine(part, shuffle_down(part, gap));
    }
  };
  if constexpr (requires {
                  state.sums.merged(state.sums);
                  state.unit;
                }) {
    // Ordinary values need no unit, and their sums are then combined in half the instructions.
    if (__builtin_expect(__all_sync(~0U, state.unit == 1), true)) {
      unrolled(state.sums, [](const auto& a, const auto& b) { return a.merged(b); });
      return state;
    }
  } else if constexpr (sizeof(state) <= 8) {
    unrolled(state, [&](const auto& a, const auto& b) { return reducer.combine(a, b); });
    return state;
  }
  return joined == 0 ? state : warp_reduce(reducer, state, joined + (joined & -joined), joined & -joined);
}

template <class T, class Reducer, int N>
__device__ __forceinline__ void run_combine(const RowThread& thread, RowRecord record) {
  using State = StateOf<Reducer>;
  using Into = RowCombine::Into;
  const auto& combine = record.as<RowCombine>();
  const auto& reducer = *reinterpret_cast<const Reducer*>(record.constant + sizeof(RowCombine));
  const int lane = thread_index() % warp_size;
  const int turns = combine.into == Into::carried_state && thread.is_first_round ? 1 : combine.turns;
  const int count = thread.count(combine.command.shape);
  // Every thread runs every iteration, even beyond the edge of the pass, because the shuffles need the whole warp.
  int k = 0;
#pragma unroll 1
  do {
    const int from = thread.place(record.read<RowRegister>(offsetof(RowCombine, from))).of(k) +
                     (thread.parity() ^ 1) * combine.from_flip;
    State state = StateWords<State>::read(from);
#pragma unroll 1
    for (int turn = 1; turn < turns; ++turn)
      state = reducer.combine(state, StateWords<State>::read(from + turn * combine.turn_pitch));
    state = join_lanes(reducer, state, combine.joined);

    const int to = thread.place(record.read<RowRegister>(offsetof(RowCombine, to))).of(k);
    if (combine.into <= Into::narrow_result) {
      const auto result = shuffle_from<Compute<T>>(finish(reducer, state, combine.length), lane & combine.source_mask);
      const bool narrows = NarrowFloat<T> && combine.into == Into::narrow_result;
      if (k < count) narrows ? write_uniform<T, N>(to, result) : write_uniform<Compute<T>, N>(to, result);
    } else if (combine.into == Into::carried_state) {
      StateWords<State>::write(to, state);
    } else if ((lane & combine.joined) == 0) {
      constexpr int operand_at = sizeof(RowCombine) + (params_of<Reducer> + 1) / 2 * chunk_bytes;
      if (combine.into == Into::block_partials) share_partial(thread, combine, state);
      if (combine.into == Into::global_partials && k < count) store_partial(thread, record.at + operand_at, k, state);
    }
  } while (++k < combine.command.number);
}

template <int N, class T, class Reducer>
__device__ __forceinline__ void run_row_command([[maybe_unused]] const RowThread& thread,
                                                [[maybe_unused]] RowRecord record,
                                                BlockReduceCommand<T, Reducer>* /*type*/) {
  if constexpr (sizeof(StateOf<Reducer>) <= 2 * chunk_bytes) run_combine<T, Reducer, N>(thread, record);
}

}  // namespace tensorkit::detail::cuda
