#pragma once

// What a thread does at its seat in each kind of step: a map, a reduction, the join of a reduction's states, and a
// copy.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/row.cuh>
#include <tensorkit/backend/cuda/kernels/several.cuh>
#include <tensorkit/backend/cuda/kernels/tile_io.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// A 16-bit result is kept as float unless it goes to an output.
template <class T>
__device__ __forceinline__ void store_result(std::byte* at, Compute<T> value, bool narrow) {
  if (Float16<T> && narrow) {
    *reinterpret_cast<T*>(at) = static_cast<T>(value);
  } else {
    *reinterpret_cast<Compute<T>*>(at) = value;
  }
}

template <class T, int N>
__device__ __forceinline__ void store_several(std::byte* out, int first, int gap, std::int64_t stride,
                                              const Several<Compute<T>, N>& values, bool is_wide) {
  if (__builtin_expect(is_wide, true)) {
    *reinterpret_cast<InWords<T, N>*>(reinterpret_cast<T*>(out) + first) = InWords<T, N>::pack(values);
    return;
  }
  out += static_cast<unsigned>(first) * stride;
#pragma unroll
  for (int i = 0; i < N; ++i, out += gap * stride) *reinterpret_cast<T*>(out) = static_cast<T>(values.lane[i]);
}

template <class F>
__device__ __forceinline__ void run_step_of(const StepScope& scope, MapStage<F>* /*type*/) {
  using T = typename F::value_type;
  using V = Compute<T>;
  if (!scope.seat.exists) return;
  const Command& step = scope.step;
  const bool narrow = Float16<T> && step.size == sizeof(T);
  const std::int64_t stride = step.out_run;
  std::byte* out = scope.out;
  RowCursor<F, width_of<F, sizeof(T)>> cursor(scope);
  const auto one = [&](int i, V value) { store_result<T>(out + static_cast<unsigned>(i) * stride, value, narrow); };
  const auto several = [&]<int N>(int i, int gap, const Several<V, N>& values, bool is_wide) {
    narrow ? store_several<T>(out, i, gap, stride, values, is_wide)
           : store_several<V>(out, i, gap, stride, values, is_wide);
  };
  constexpr int log_size = sizeof(V) == 8 ? 3 : sizeof(V) / 2;
#pragma unroll 1
  for (int left = scope.seat.left;; cursor.advance(), out += step.out_sweep) {
    cursor.run(scope.length, static_cast<int>(reinterpret_cast<std::uintptr_t>(out)), narrow ? 1 : log_size, one,
               several);
    left -= step.walk.sweep_stride;
    if (left <= 0) return;
  }
}

/// `__shfl_down_sync` over the whole warp, for a state of any size.
template <class State>
__device__ __forceinline__ State shuffle_down(State state, int delta) {
  std::uint32_t words[(sizeof(State) + 3) / 4] = {};
  std::memcpy(words, &state, sizeof(State));
#pragma unroll
  for (std::uint32_t& word : words) word = __shfl_down_sync(~0U, word, delta);
  std::memcpy(&state, words, sizeof(State));
  return state;
}

/// Leaves the total of each group of `lanes` in its first lane. The whole warp must call it.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> combine_lanes(const Reducer& reducer, StateOf<Reducer> state, int lanes) {
#pragma unroll 1
  for (int gap = 1; gap < lanes; gap *= 2) {
    state = reducer.combine(state, shuffle_down(state, gap));
  }
  return state;
}

/// Such a reducer is given indices within a run, in 32 bits, and `moved_by` makes them the true ones.
template <class Reducer>
concept CountsFromAnywhere = requires { &Reducer::moved_by; };

template <class Reducer>
concept TakesSeveral = requires { Reducer::takes_several; };

template <class Reducer, class V, int N, class One>
__device__ __forceinline__ void accumulate_all([[maybe_unused]] const Reducer& reducer,
                                               [[maybe_unused]] StateOf<Reducer>& state, const Several<V, N>& values,
                                               int first, int gap, [[maybe_unused]] const One& one) {
  if constexpr (TakesSeveral<Reducer>) {
    state = reducer.accumulate_several(state, values.lane, first, gap);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) one(first + k * gap, values.lane[k]);
  }
}

/// Writes the results of a reduction that the step's own implies, stop by stop. For most reducers it is nothing.
template <class T, class Reducer>
class ImpliedResults {
 public:
  __device__ __forceinline__ explicit ImpliedResults(const StepScope& scope) : size_(scope.step.implied_size) {
    const TileOperand& out = current_program().operand(scope.step.implied_out);
    out_ = reinterpret_cast<std::byte*>(scope.seat.anywhere(out));
    sweep_ = out.step[scope.step.walk.sweep & (side_count - 1)] * scope.step.walk.sweep_stride;
  }

  __device__ __forceinline__ void write([[maybe_unused]] const StateOf<Reducer>& state) const {
    if constexpr (Implies<Reducer>) {
      if (size_ != 0) store_result<T>(out_, state.value, size_ == sizeof(T));
    }
  }

  __device__ __forceinline__ void advance() { out_ += sweep_; }

 private:
  int size_;
  std::byte* out_;
  std::int64_t sweep_;
};

/// Each thread has whole runs, and takes several at once. They are numbered from 0, since they are whole.
template <class T, class Reducer, class F>
__device__ __forceinline__ void reduce_abreast(const StepScope& scope, const Reducer& reducer) {
  constexpr int count = abreast_of<F>;
  const Command& step = scope.step;
  if (!scope.seat.exists) return;
  const bool narrow = step.size == sizeof(T);
  const int stride = step.walk.sweep_stride;
  const std::int64_t out_sweep = step.out_sweep;
  const std::int64_t length = step.length;
  std::byte* out = scope.out;
  ImpliedResults<typename F::value_type, Reducer> implied(scope);
  RowCursor<F, 1> cursor(scope);
#pragma unroll 1
  for (int left = scope.seat.left; left > 0; left -= count * stride) {
    StateOf<Reducer> states[count];
    int stops = 0;
#pragma unroll
    for (int k = 0; k < count; ++k) {
      states[k] = reducer.identity();
      stops += left > k * stride;
    }
    unsigned i = 0;
#pragma unroll 1
    do {
      const auto values = cursor.template abreast<count>(static_cast<int>(i), stops);
#pragma unroll
      for (int k = 0; k < count; ++k) states[k] = accumulate(reducer, states[k], values.lane[k], std::int64_t{i});
    } while (static_cast<int>(++i) < scope.length);
#pragma unroll
    for (int k = 0; k < count; ++k, cursor.advance(), implied.advance(), out += out_sweep) {
      const Compute<T> result = finish(reducer, states[k], length);
      if (k >= stops) continue;
      store_result<T>(out, result, narrow);
      implied.write(states[k]);
    }
  }
}

template <class T, class Reducer, class F>
__device__ __forceinline__ void run_step_of(const StepScope& scope, ReduceStage<T, Reducer, F>* /*type*/) {
  using V = Compute<typename F::value_type>;
  using State = StateOf<Reducer>;
  const Command& step = scope.step;
  const Seat& seat = scope.seat;
  const Reducer& reducer = object_at<Reducer>(scope.params + F::outline.params);
  if constexpr (abreast_of<F> > 0) {
    if (step.is_abreast) return reduce_abreast<T, Reducer, F>(scope, reducer);
  }
  const TileOperand& indices = current_program().operand(step.other);
  const std::int64_t first_index = seat.anywhere(indices);
  const std::int64_t index_stride = indices.step[step.head.run & (side_count - 1)];
  State state = reducer.identity();
  const auto one = [&](int i, V value) {
    const std::int64_t index = static_cast<std::uint32_t>(i);
    state = accumulate(reducer, state, value, CountsFromAnywhere<Reducer> ? index : first_index + index * index_stride);
  };
  const auto several = [&](int i, int gap, const auto& values, bool /*is_wide*/) {
    accumulate_all(reducer, state, values, i, gap, one);
  };

  const int shuffled = step.shuffled;
  const bool is_direct = step.writes == Writes::result;
  const bool sweep_reduces = step.sweep_reduces;
  const bool narrow = step.size == sizeof(T);
  // A seat beyond the tile's edge still has a cell, which must hold something.
  const bool writes = (is_direct ? seat.exists : seat.is_taken) && (seat.lane & (shuffled - 1)) == 0;
  const int length = seat.exists ? scope.length : 0;
  const int sweep_stride = step.walk.sweep_stride;
  const std::int64_t out_sweep = step.out_sweep;
  std::byte* out = scope.out;
  ImpliedResults<typename F::value_type, Reducer> implied(scope);
  RowCursor<F, width_of<F, 8>> cursor(scope);
  // All threads make every stop, for the shuffles.
#pragma unroll 1
  for (int stops = step.stops, left = seat.left; stops > 0; --stops, left -= sweep_stride, cursor.advance()) {
    cursor.run(left > 0 ? length : 0, 0, -1, one, several);
    if (sweep_reduces && stops > 1) continue;
    if constexpr (CountsFromAnywhere<Reducer>) state = reducer.moved_by(state, first_index, index_stride);
    state = combine_lanes(reducer, state, shuffled);
    if (writes && (sweep_reduces || left > 0)) {
      if (is_direct) {
        store_result<T>(out, finish(reducer, state, step.length), narrow);
        implied.write(state);
      } else {
        State& cell = reinterpret_cast<State*>(out)[seat.lane >> (__ffs(shuffled) - 1)];
        cell = step.streams && current_program().round > 0 ? reducer.combine(cell, state) : state;
      }
    }
    state = reducer.identity();
    out += out_sweep;
    implied.advance();
  }
}

/// Stages with the same result and reducer share this step.
template <class T, class Reducer>
struct JoinStep {};

template <class T, class Reducer>
__device__ __forceinline__ void run_step_of(const StepScope& scope, JoinStep<T, Reducer>* /*type*/) {
  using State = StateOf<Reducer>;
  const Command& step = scope.step;
  const Reducer& reducer = object_at<Reducer>(scope.params);
  const int cells = scope.seat.shared(current_program().operand(scope.slot(0).operand));
  State state = reducer.identity();
  if (scope.seat.exists) {
    state = shared_at<State>(cells + scope.seat.lane * step.gap);
#pragma unroll 1
    for (int i = scope.seat.lane + step.walk.lane.count; i < step.stops; i += step.walk.lane.count)
      state = reducer.combine(state, shared_at<State>(cells + i * step.gap));
  }
  state = combine_lanes(reducer, state, step.walk.lane.count);
  if (!scope.seat.exists || scope.seat.lane != 0) return;
  if (step.writes == Writes::result) {
    const Compute<T> result = finish(reducer, state, step.length);
    const bool narrow = step.size == sizeof(T);
    store_result<T>(scope.out, result, narrow);
    if (step.other == step.head.out) return;
    store_result<T>(reinterpret_cast<std::byte*>(scope.seat.anywhere(current_program().operand(step.other))), result,
                    narrow);
  } else if (step.writes == Writes::state) {
    *reinterpret_cast<State*>(scope.out) = state;
  } else {
    share_with_cluster(reinterpret_cast<State*>(scope.out), current_program().cluster, state);
  }
}

/// Writes a result that later steps read on chip to memory as well.
struct CopyStep {};

__device__ __forceinline__ void run_step_of(const StepScope& scope, CopyStep* /*type*/) {
  if (!scope.seat.exists) return;
  const Command& step = scope.step;
  const CommandSlot slot = scope.slot(0);
  int row = scope.seat.shared(current_program().operand(slot.operand));
  std::byte* out = scope.out;
#pragma unroll 1
  for (int left = scope.seat.left; left > 0;
       left -= step.walk.sweep_stride, row += slot.sweep_pitch, out += step.out_sweep) {
#pragma unroll 1
    for (int i = scope.seat.lane; i < scope.length; i += step.walk.lane.count) {
      const auto copy = [&]<class Bits>(Bits /*type*/) {
        *reinterpret_cast<Bits*>(out + i * step.out_run) = shared_at<Bits>(row + i * slot.run_pitch);
      };
      step.size == 4 ? copy(0) : step.size == 8 ? copy(0LL) : step.size == 2 ? copy(short{}) : copy(char{});
    }
  }
}

}  // namespace tensorkit::detail::cuda
