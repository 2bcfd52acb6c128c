#pragma once

// The command of the row kernel that runs a stage's formula. It reads registers and writes registers, or else aligned
// vectors of global memory, so each formula is compiled as one loop. A stage that reduces folds each thread's elements
// into a state, and leaves the rest to row_combine.cuh.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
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
  static constexpr int slots = info.outline.slots;
  static constexpr int sinks = sink_count(info);
  static constexpr std::uint32_t positions = plain_positions(info);
  static constexpr std::uint32_t gradient_slots = info.structure.gradient_slots;
  static constexpr std::uint32_t preloaded = info.structure.simply_indexed;
  static constexpr int max_lanes = lanes_at_once(info);
  static constexpr std::size_t sinks_at = sizeof(RowFormula) + slots * sizeof(RowRegister);
  static constexpr std::size_t params_at = sinks_at + sinks * sizeof(RowSink);
};

/// The context through which a formula reads M lanes of fragment k, from `lane` on. It is also the sink of gradients.
template <class Stage, int N, int M>
class RowContext : public FragmentValues<M> {
  using Facts = RowStage<Stage>;
  using T = typename Stage::Formula::value_type;
  using V = Compute<T>;
  /// A formula with more of them than this looks them up again for each fragment, which saves registers.
  static constexpr int held_slots = Facts::slots - std::popcount(Facts::positions) <= 8 ? Facts::slots : 0;
  static constexpr int held_sinks = Facts::sinks <= 3 && !Stage::reduces ? Facts::sinks : 0;
  static constexpr bool may_be_global = M > 1 && !Stage::reduces;

 public:
  static constexpr std::uint32_t preloaded = Facts::preloaded;

  const Param* params;
  Fault* fault;
  const RowFormula formula;
  int k = 0;
  int lane = 0;

  __device__ __forceinline__ RowContext(const RowThread& thread, RowRecord record)
      : params(&record.as<Param>(Facts::params_at)),
        fault(record.grid().fault),
        formula(record.read<RowFormula>()),
        thread_(thread),
        record_(record) {
#pragma unroll
    for (int s = 0; s < held_slots; ++s) slots_[s] = thread.place(slot(s));
#pragma unroll
    for (int s = 0; s < Facts::slots; ++s) {
      if ((Facts::positions >> s & 1) == 0) continue;
      const auto operand = record_at<RowOperand>(thread.origin + slot(s).base);
      positions_[s] = {thread.address(operand), operand.fragment_stride, lane_stride_of(operand, record.grid())};
    }
#pragma unroll
    for (int n = 0; n < held_sinks; ++n) targets_[n] = target(n);
  }

  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, M> read() const {
    const RowPlace from = held_slots > 0 ? slots_[held_slots > 0 ? S : 0] : thread_.place(slot(S));
    return read_lanes<Stored, M>(from.of(k), lane);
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
    if constexpr (Floating<T> || Facts::is_sum) {
      if ((formula.adds >> number & 1) != 0) {
        const Fragment<V, M> others = read_lanes<V, M>(thread_.place(sink(number, 1)).of(k), lane);
#pragma unroll
        for (int i = 0; i < M; ++i) values.element[i] = math::add(others.element[i], values.element[i]);
      }
    }
    const Target to = held_sinks > 0 ? targets_[number] : target(number);
    const bool narrows = NarrowFloat<T> && !Stage::reduces && (formula.narrows >> number & 1) != 0;
    narrows ? write_as<T>(number, to, values) : write_as<V>(number, to, values);
  }

  template <int S>
  __device__ __forceinline__ void receive(const Fragment<V, M>& gradient) const {
    if ((formula.stores >> sink_of<S> & 1) != 0) write(sink_of<S>, gradient);
  }

 private:
  /// An address in shared or in global memory, and the distance between fragments.
  struct Target {
    std::int64_t at;
    int pitch;
  };

  template <int S>
  static constexpr int sink_of = std::popcount(Facts::gradient_slots & ((1U << S) - 1));

  __device__ __forceinline__ RowRegister slot(int s) const {
    return record_.read<RowRegister>(sizeof(RowFormula) + s * sizeof(RowRegister));
  }

  /// A sink's register, or with `side` 1 its addend.
  __device__ __forceinline__ RowRegister sink(int number, int side) const {
    return record_.read<RowRegister>(Facts::sinks_at + number * sizeof(RowSink) + side * sizeof(RowRegister));
  }

  __device__ __forceinline__ bool is_global(int number) const {
    return may_be_global && (formula.globals >> number & 1) != 0;
  }

  __device__ __forceinline__ Target target(int number) const {
    const RowRegister to = sink(number, 0);
    if (is_global(number)) return {thread_.address(record_at<RowOperand>(thread_.origin + to.base)), to.pitch};
    return {static_cast<unsigned>(thread_.place(to).at), to.pitch};
  }

  template <class Stored>
  __device__ __forceinline__ void write_as(int number, const Target& to, const Fragment<V, M>& values) const {
    if constexpr (may_be_global) {
      const auto packed = Packed<Stored, M>::pack(values);
      const std::int64_t fragment = add_product(to.at, k, to.pitch);
      const int byte = lane * static_cast<int>(sizeof(Stored));
      return is_global(number)
                 ? write_global_words<sizeof(packed)>(packed.words, fragment + byte)
                 : write_words<sizeof(packed)>(packed.words, address_of_byte(static_cast<int>(fragment), byte));
    }
    const int at = static_cast<int>(to.at) + k * to.pitch;
    if (M == 1 && record_.controls().shape < 16) return write_uniform<Stored, N>(at, values.element[0]);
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
  Target targets_[held_sinks + 1];
};

/// Adds the lanes up to `last` of `values` to a state. Their indices along the row are `first`, `first + gap` and so
/// on. Any later lanes repeat the last.
template <class Reducer, class V, int M>
__device__ __forceinline__ void fold_lanes(const Reducer& reducer, StateOf<Reducer>& state, Fragment<V, M> values,
                                           int last, int first, int gap) {
  if (__builtin_expect(last < M - 1, false)) {
    if constexpr (M == 1) return;
    // A warp has such a thread in every short row, so the common reducers avoid a loop.
    bool pads = false;
    if constexpr (requires { reducer.neutral_value(); }) {
      pads = true;
      if constexpr (requires { Reducer::notes_equal_values; })
        pads = !Reducer::notes_equal_values || values.element[0] != values.element[M - 1];
#pragma unroll
      for (int i = 0; i < M; ++i) values.element[i] = pads && i > last ? reducer.neutral_value() : values.element[i];
    }
    if (!pads) {
      const auto add = [&](V value) {
        state = accumulate(reducer, state, value, std::int64_t{first});
        first += gap;
      };
      return for_each_in_turn(values.element, add, last + 1);
    }
  }
  if constexpr (M > 1 && requires { Reducer::takes_several; }) {
    state = reducer.accumulate_several(state, values.element, first, gap);
  } else {
#pragma unroll
    for (int i = 0; i < M; ++i) state = accumulate(reducer, state, values.element[i], std::int64_t{first + i * gap});
  }
}

/// Runs a stage on each fragment, M lanes at a time.
template <class Stage, int N, int M>
__device__ __forceinline__ void run_stage(const RowThread& thread, RowRecord record) {
  using F = typename Stage::Formula;
  using Facts = RowStage<Stage>;
  RowContext<Stage, N, M> context(thread, record);
  const int count = thread.count(record.controls());
  const int lanes = M == 1 && record.controls().shape < 16 ? 1 : N;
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
    const int states = record.controls().number;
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
        const RowGrid& grid = record.grid();
        const int first = thread.at[0] + context.k * grid.row_increment + (context.lane << grid.log_gap);
        const int last = context.k < thread.whole ? N : thread.last - context.lane;
        fold_lanes(reducer, state, values, last, first, 1 << grid.log_gap);
      });
      if (!Facts::is_sum || states > 0)
        StateWords<StateOf<Reducer>>::write(thread.place(record.read<RowRegister>(Facts::sinks_at)).of(s), state);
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
  if constexpr (Facts::is_supported) run_stage<Stage, N, (N < Facts::max_lanes ? N : Facts::max_lanes)>(thread, record);
}

/// The list of commands has this in the place of each stage that has no reducer.
template <int N>
__device__ __forceinline__ void run_row_command(const RowThread& /*thread*/, RowRecord /*record*/,
                                                CopyCommand* /*type*/) {}

}  // namespace tensorkit::detail::cuda
