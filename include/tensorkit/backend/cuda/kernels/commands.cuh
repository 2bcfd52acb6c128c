#pragma once

// What a thread does at its seat in each kind of step: a map, a reduction, the join of a reduction's states, and a
// copy.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/inner_loop.cuh>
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
__device__ __forceinline__ void store_fragment(std::byte* out, int first, int gap, std::int64_t stride,
                                               const Fragment<Compute<T>, N>& values, bool is_vectorized) {
  if (__builtin_expect(is_vectorized, true)) {
    *reinterpret_cast<Packed<T, N>*>(reinterpret_cast<T*>(out) + first) = Packed<T, N>::pack(values);
    return;
  }
  out += static_cast<unsigned>(first) * stride;
#pragma unroll
  for (int i = 0; i < N; ++i, out += gap * stride) *reinterpret_cast<T*>(out) = static_cast<T>(values.element[i]);
}

template <class F>
__device__ __forceinline__ void run_command(const CommandScope& scope, MapStage<F>* /*type*/) {
  using T = typename F::value_type;
  using V = Compute<T>;
  if (!scope.coord.in_tile) return;
  const Command& command = scope.command;
  const bool narrow = Float16<T> && command.size == sizeof(T);
  const std::int64_t stride = command.out_inner_stride;
  std::byte* out = scope.out;
  InnerLoop<F, width_of<F, sizeof(T)>> loop(scope);
  const auto on_scalar = [&](int i, V value) {
    store_result<T>(out + static_cast<unsigned>(i) * stride, value, narrow);
  };
  const auto on_fragment = [&]<int N>(int i, int gap, const Fragment<V, N>& values, bool is_vectorized) {
    narrow ? store_fragment<T>(out, i, gap, stride, values, is_vectorized)
           : store_fragment<V>(out, i, gap, stride, values, is_vectorized);
  };
  constexpr int log_size = sizeof(V) == 8 ? 3 : sizeof(V) / 2;
#pragma unroll 1
  for (int left = scope.coord.left;; loop.advance(), out += command.out_outer_stride) {
    loop.for_each(scope.length, static_cast<int>(reinterpret_cast<std::uintptr_t>(out)), narrow ? 1 : log_size,
                  on_scalar, on_fragment);
    left -= command.layout.outer_increment;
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
__device__ __forceinline__ StateOf<Reducer> warp_reduce(const Reducer& reducer, StateOf<Reducer> state, int lanes) {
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
concept TakesFragments = requires { Reducer::takes_several; };

template <class Reducer, class V, int N, class OnScalar>
__device__ __forceinline__ void accumulate_fragment([[maybe_unused]] const Reducer& reducer,
                                                    [[maybe_unused]] StateOf<Reducer>& state,
                                                    const Fragment<V, N>& values, int first, int gap,
                                                    [[maybe_unused]] const OnScalar& on_scalar) {
  if constexpr (TakesFragments<Reducer>) {
    state = reducer.accumulate_several(state, values.element, first, gap);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) on_scalar(first + k * gap, values.element[k]);
  }
}

/// Writes the results of a reduction that the step's own implies, stop by stop. For most reducers it is nothing.
template <class T, class Reducer>
class ImpliedResults {
 public:
  __device__ __forceinline__ explicit ImpliedResults(const CommandScope& scope) : size_(scope.command.implied_size) {
    const TileOperand& out = current_program().operand(scope.command.implied_out);
    out_ = reinterpret_cast<std::byte*>(scope.coord.address(out));
    outer_stride_ = out.stride[scope.command.layout.outer & (tile_rank - 1)] * scope.command.layout.outer_increment;
  }

  __device__ __forceinline__ void write([[maybe_unused]] const StateOf<Reducer>& state) const {
    if constexpr (Implies<Reducer>) {
      if (size_ != 0) store_result<T>(out_, state.value, size_ == sizeof(T));
    }
  }

  __device__ __forceinline__ void advance() { out_ += outer_stride_; }

 private:
  int size_;
  std::byte* out_;
  std::int64_t outer_stride_;
};

/// Each thread has whole runs, and takes several at once. They are numbered from 0, since they are whole.
template <class T, class Reducer, class F>
__device__ __forceinline__ void reduce_jammed(const CommandScope& scope, const Reducer& reducer) {
  constexpr int count = jam_factor_of<F>;
  const Command& command = scope.command;
  if (!scope.coord.in_tile) return;
  const bool narrow = command.size == sizeof(T);
  const int stride = command.layout.outer_increment;
  const std::int64_t out_outer_stride = command.out_outer_stride;
  const std::int64_t length = command.length;
  std::byte* out = scope.out;
  ImpliedResults<typename F::value_type, Reducer> implied(scope);
  InnerLoop<F, 1> loop(scope);
#pragma unroll 1
  for (int left = scope.coord.left; left > 0; left -= count * stride) {
    StateOf<Reducer> states[count];
    int iterations = 0;
#pragma unroll
    for (int k = 0; k < count; ++k) {
      states[k] = reducer.identity();
      iterations += left > k * stride;
    }
    unsigned i = 0;
#pragma unroll 1
    do {
      const auto values = loop.template jammed<count>(static_cast<int>(i), iterations);
#pragma unroll
      for (int k = 0; k < count; ++k) states[k] = accumulate(reducer, states[k], values.element[k], std::int64_t{i});
    } while (static_cast<int>(++i) < scope.length);
#pragma unroll
    for (int k = 0; k < count; ++k, loop.advance(), implied.advance(), out += out_outer_stride) {
      const Compute<T> result = finish(reducer, states[k], length);
      if (k >= iterations) continue;
      store_result<T>(out, result, narrow);
      implied.write(states[k]);
    }
  }
}

template <class T, class Reducer, class F>
__device__ __forceinline__ void run_command(const CommandScope& scope, ReduceStage<T, Reducer, F>* /*type*/) {
  using V = Compute<typename F::value_type>;
  using State = StateOf<Reducer>;
  const Command& command = scope.command;
  const ThreadCoord& coord = scope.coord;
  const Reducer& reducer = object_at<Reducer>(scope.params + F::outline.params);
  if constexpr (jam_factor_of<F> > 0) {
    if (command.is_jammed) return reduce_jammed<T, Reducer, F>(scope, reducer);
  }
  const TileOperand& indices = current_program().operand(command.other);
  const std::int64_t first_index = coord.address(indices);
  const std::int64_t index_stride = indices.stride[command.head.inner & (tile_rank - 1)];
  State state = reducer.identity();
  const auto on_scalar = [&](int i, V value) {
    const std::int64_t index = static_cast<std::uint32_t>(i);
    state = accumulate(reducer, state, value, CountsFromAnywhere<Reducer> ? index : first_index + index * index_stride);
  };
  const auto on_fragment = [&](int i, int gap, const auto& values, bool /*is_vectorized*/) {
    accumulate_fragment(reducer, state, values, i, gap, on_scalar);
  };

  const int shuffled = command.shuffled;
  const bool is_direct = command.writes == Writes::result;
  const bool outer_reduces = command.outer_reduces;
  const bool narrow = command.size == sizeof(T);
  // A seat beyond the tile's edge still has a cell, which must hold something.
  const bool writes = (is_direct ? coord.in_tile : coord.in_layout) && (coord.team_rank & (shuffled - 1)) == 0;
  const int length = coord.in_tile ? scope.length : 0;
  const int outer_increment = command.layout.outer_increment;
  const std::int64_t out_outer_stride = command.out_outer_stride;
  std::byte* out = scope.out;
  ImpliedResults<typename F::value_type, Reducer> implied(scope);
  InnerLoop<F, width_of<F, 8>> loop(scope);
  // All threads make every stop, for the shuffles.
#pragma unroll 1
  for (int iterations = command.iterations, left = coord.left; iterations > 0;
       --iterations, left -= outer_increment, loop.advance()) {
    loop.for_each(left > 0 ? length : 0, 0, -1, on_scalar, on_fragment);
    if (outer_reduces && iterations > 1) continue;
    if constexpr (CountsFromAnywhere<Reducer>) state = reducer.moved_by(state, first_index, index_stride);
    state = warp_reduce(reducer, state, shuffled);
    if (writes && (outer_reduces || left > 0)) {
      if (is_direct) {
        store_result<T>(out, finish(reducer, state, command.length), narrow);
        implied.write(state);
      } else {
        State& partial = reinterpret_cast<State*>(out)[coord.team_rank >> (__ffs(shuffled) - 1)];
        partial = command.carries && current_program().round > 0 ? reducer.combine(partial, state) : state;
      }
    }
    state = reducer.identity();
    out += out_outer_stride;
    implied.advance();
  }
}

/// Stages with the same result and reducer share this step.
template <class T, class Reducer>
struct BlockReduceCommand {};

template <class T, class Reducer>
__device__ __forceinline__ void run_command(const CommandScope& scope, BlockReduceCommand<T, Reducer>* /*type*/) {
  using State = StateOf<Reducer>;
  const Command& command = scope.command;
  const Reducer& reducer = object_at<Reducer>(scope.params);
  const int partials = scope.coord.shared_offset(current_program().operand(scope.slot(0).operand));
  State state = reducer.identity();
  if (scope.coord.in_tile) {
    state = shared_at<State>(partials + scope.coord.team_rank * command.gap);
#pragma unroll 1
    for (int i = scope.coord.team_rank + command.layout.team.count; i < command.iterations;
         i += command.layout.team.count)
      state = reducer.combine(state, shared_at<State>(partials + i * command.gap));
  }
  state = warp_reduce(reducer, state, command.layout.team.count);
  if (!scope.coord.in_tile || scope.coord.team_rank != 0) return;
  if (command.writes == Writes::result) {
    const Compute<T> result = finish(reducer, state, command.length);
    const bool narrow = command.size == sizeof(T);
    store_result<T>(scope.out, result, narrow);
    if (command.other == command.head.out) return;
    store_result<T>(reinterpret_cast<std::byte*>(scope.coord.address(current_program().operand(command.other))), result,
                    narrow);
  } else if (command.writes == Writes::state) {
    *reinterpret_cast<State*>(scope.out) = state;
  } else {
    share_with_cluster(reinterpret_cast<State*>(scope.out), current_program().cluster, state);
  }
}

/// Writes a result that later steps read on chip to memory as well.
struct CopyCommand {};

__device__ __forceinline__ void run_command(const CommandScope& scope, CopyCommand* /*type*/) {
  if (!scope.coord.in_tile) return;
  const Command& command = scope.command;
  const CommandSlot slot = scope.slot(0);
  int row = scope.coord.shared_offset(current_program().operand(slot.operand));
  std::byte* out = scope.out;
#pragma unroll 1
  for (int left = scope.coord.left; left > 0;
       left -= command.layout.outer_increment, row += slot.outer_pitch, out += command.out_outer_stride) {
#pragma unroll 1
    for (int i = scope.coord.team_rank; i < scope.length; i += command.layout.team.count) {
      const auto copy = [&]<class Bits>(Bits /*type*/) {
        *reinterpret_cast<Bits*>(out + i * command.out_inner_stride) = shared_at<Bits>(row + i * slot.inner_pitch);
      };
      command.size == 4 ? copy(0) : command.size == 8 ? copy(0LL) : command.size == 2 ? copy(short{}) : copy(char{});
    }
  }
}

}  // namespace tensorkit::detail::cuda
