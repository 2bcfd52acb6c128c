#pragma once

// What one logical thread does in each type of command: a map, a reduction, a block reduce and a copy. Each overload of
// `run_command` is the outer loop over the thread's rows, around the inner loop of inner_loop.cuh.
//
// A reduction has up to three levels. A thread accumulates its elements in registers, and a warp combines its threads'
// states by shuffles. If that does not finish the result, the states go to shared memory as partials, and a block
// reduce combines them after a barrier. There are no atomics, so results are the same from run to run.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/inner_loop.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/kernels/warp_reduce.cuh>
#include <tensorkit/backend/cuda/plan/command_types.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// Stores one result. A 16-bit type is rounded only if `narrow` is set, as it is for outputs. Intermediate results stay
/// float.
template <class T>
__device__ __forceinline__ void store_result(std::byte* at, Compute<T> value, bool narrow) {
  if (NarrowFloat<T> && narrow) {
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

/// Runs a map, which stores the formula's value for each element.
template <class F>
__device__ __forceinline__ void run_command(const CommandScope& scope, MapStage<F>* /*type*/) {
  using T = typename F::value_type;
  using V = Compute<T>;
  if (!scope.coord.in_tile) return;
  const Command& command = scope.command;
  const bool narrow = NarrowFloat<T> && command.size == sizeof(T);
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
  constexpr int narrow_log_size = sizeof(T) / 2;
#pragma unroll 1
  for (int left = scope.coord.left;; loop.advance(), out += command.out_outer_stride) {
    loop.for_each(scope.length, static_cast<int>(reinterpret_cast<std::uintptr_t>(out)),
                  narrow ? narrow_log_size : log_size, on_scalar, on_fragment);
    left -= command.layout.outer_increment;
    if (left <= 0) return;
  }
}

/// Such a reducer is given cheap 32-bit indices within a row, and `moved_by` converts its state to the true indices.
template <class Reducer>
concept CountsFromAnywhere = requires { &Reducer::moved_by; };

/// Such a reducer accumulates a whole fragment more cheaply than element by element.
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

/// Writes the results that come free with a reduction's own, as amin's do with argmin's, one for each outer iteration.
/// For most reducers it compiles to nothing.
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
      if (size_ == 0) return;
      if constexpr (Reducer::implied_offset == 0) {
        store_result<T>(out_, typename Reducer::Implied{}.finish(state), size_ == sizeof(T));
      } else {
        store_result<T>(out_, state.value, size_ == sizeof(T));
      }
    }
  }

  __device__ __forceinline__ void advance() { out_ += outer_stride_; }

 private:
  int size_;
  std::byte* out_;
  std::int64_t outer_stride_;
};

/// Reduces short rows by unroll and jam: a thread takes several whole rows at once, which gives it independent work and
/// amortises the loop. Since the rows are whole, an element's index in its row is its true index.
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

/// Runs a reduction as far as the warp, and writes either its results or its partials.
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
  // Out-of-bounds threads write the identity, because the block reduce reads every partial.
  const bool writes = (is_direct ? coord.in_tile : coord.in_layout) && (coord.team_rank & (shuffled - 1)) == 0;
  const int length = coord.in_tile ? scope.length : 0;
  const int outer_increment = command.layout.outer_increment;
  const std::int64_t out_outer_stride = command.out_outer_stride;
  std::byte* out = scope.out;
  ImpliedResults<typename F::value_type, Reducer> implied(scope);
  InnerLoop<F, width_of<F, 8>> loop(scope);
  // Every thread runs every iteration, even beyond the tile's edge, because the shuffles need the whole warp.
#pragma unroll 1
  for (int iterations = command.iterations, left = coord.left; iterations > 0;
       --iterations, left -= outer_increment, loop.advance()) {
    // Phase 1: accumulate this thread's share of the row.
    loop.for_each(left > 0 ? length : 0, 0, -1, on_scalar, on_fragment);
    if (outer_reduces && iterations > 1) continue;

    // Phase 2: reduce within the warp.
    if constexpr (CountsFromAnywhere<Reducer>) state = reducer.moved_by(state, first_index, index_stride);
    state = warp_reduce(reducer, state, shuffled);

    // Phase 3: store the result, or a partial for the block reduce.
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

/// Runs a block reduce, in which a team of at most one warp combines the partials of each result.
template <class T, class Reducer>
__device__ __forceinline__ void run_command(const CommandScope& scope, BlockReduceCommand<T, Reducer>* /*type*/) {
  using State = StateOf<Reducer>;
  const Command& command = scope.command;
  const Reducer& reducer = object_at<Reducer>(scope.params);
  const int partials = scope.coord.shared_offset(current_program().operand(scope.slot(0).operand));

  // Phase 1: each thread combines a strided share of the partials.
  State state = reducer.identity();
  if (scope.coord.in_tile) {
    state = shared_at<State>(partials + scope.coord.team_rank * command.gap);
#pragma unroll 1
    for (int i = scope.coord.team_rank + command.layout.team.count; i < command.iterations;
         i += command.layout.team.count)
      state = reducer.combine(state, shared_at<State>(partials + i * command.gap));
  }

  // Phase 2: reduce within the team.
  state = warp_reduce(reducer, state, command.layout.team.count);

  // Phase 3: the team's first thread stores the result, or passes the state on to the merge kernel or the cluster.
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

/// Copies a result from shared to global memory. It moves bits, so one copy of this code serves all element types.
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
