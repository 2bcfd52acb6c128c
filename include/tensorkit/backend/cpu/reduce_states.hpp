#pragma once

// How a reduction's states (its accumulators, one for each result) are stored, and the scalar microkernels that every
// reducer has: reset, accumulate, merge and finish. A user's reducer has only these. A built-in one also has SIMD
// microkernels, and falls back on the scalar ones for rows that are shorter than a pack.
//
// The states of a built-in reducer are a structure of arrays. Those of argmin, for example, are all the indices
// followed by all the values, so that a column reduction loads one field of neighbouring states as a pack.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/simd/pack.hpp>

// nvcc warns that it does not know `#pragma GCC unroll`, but passes it on to the host compiler.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace tensorkit::detail::cpu {

/// The four arrays of an accumulating microkernel. They give, for each element: the address of its value, the address
/// of the buffer of states, the number of its state in that buffer, and its index along the reduced axis.
enum ReduceArray : std::uint8_t { values_array, states_array, state_index_array, reduced_index_array };

/// The capacity of a buffer of states is a multiple of this. Microkernels receive the capacity as `args.size`.
inline constexpr int state_group = 8;

/// The microkernels of one reducer.
struct ReduceMicrokernels {
  /// Accumulates each row into a state of its own.
  Microkernel reduce_rows;
  /// Accumulates each column into a state of its own.
  Microkernel reduce_columns;
  /// Sets the states at array 0 to the identity.
  Microkernel reset;
  /// Combines the states at array 1 into those at array 0.
  Microkernel merge;
  /// Turns `length` states at array 1 into results at array 0, which must have room for `size` of them. The start of
  /// array 2 is the number of values in each result.
  Microkernel finish;
  /// The number of values that are accumulated at once, which is 1 for a reducer without SIMD microkernels.
  int lanes;
  /// The packs that `reduce_rows` reads for each call of `TileState::tick`.
  int packs_per_tick;
  /// Whether `reduce_columns` honours `MicrokernelArgs::finishes`.
  bool can_finish;
  /// Set if the last field of each state is the state of another reducer, as argmin's holds the minimum. That reducer
  /// is identified by its `merge`, and the fields before it take `implied_offset` bytes.
  Microkernel implied;
  int implied_offset;
};

/// A built-in reducer. Its `On<Pack>` is the same reducer for packs, and if its state has several fields, the state's
/// `for_each_field` visits them.
template <class Reducer>
concept HasPackForm = requires { typename Reducer::template On<float>; };

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

template <class State, class Other, class Visit>
void for_each_field(State& state, const Other& other, const Visit& visit) {
  if constexpr (math::Packed<State> || std::is_arithmetic_v<State>) {
    visit(state, other);
  } else {
    state.for_each_field(other, visit);
  }
}

/// A buffer with capacity for `size` states. A state of packs is loaded from, or stored to, consecutive scalar states.
template <bool IsStructOfArrays>
struct StateBuffer {
  std::byte* data;
  std::int64_t size;

  template <class State>
  State load(std::int64_t i) const {
    if constexpr (IsStructOfArrays) {
      State state{};
      const std::byte* next = data;
      for_each_field(state, state, [&]<class Field>(Field& field, const Field&) {
        const auto* elements = reinterpret_cast<const math::Scalar<Field>*>(next);
        if constexpr (math::Packed<Field>) {
          field = Field::load(elements + i);
        } else {
          field = elements[i];
        }
        next = reinterpret_cast<const std::byte*>(elements + size);
      });
      return state;
    } else {
      return reinterpret_cast<const State*>(data)[i];
    }
  }

  template <class State>
  void store(std::int64_t i, State state) const {
    if constexpr (IsStructOfArrays) {
      std::byte* next = data;
      for_each_field(state, state, [&]<class Field>(Field& field, const Field&) {
        auto* elements = reinterpret_cast<math::Scalar<Field>*>(next);
        if constexpr (math::Packed<Field>) {
          field.store(elements + i);
        } else {
          elements[i] = field;
        }
        next = reinterpret_cast<std::byte*>(elements + size);
      });
    } else {
      new (reinterpret_cast<State*>(data) + i) State(state);
    }
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// The scalar microkernels of a reducer whose values have the type V.
template <class Reducer, class V>
struct ScalarReduction {
  using State = StateOf<Reducer>;
  using States = StateBuffer<HasPackForm<Reducer>>;
  /// Whole groups let the compiler vectorise. A user's reducer is never given the unused states.
  static constexpr int together = HasPackForm<Reducer> ? state_group : 1;

  /// Accumulates `length` values into each of `count` states. The arrays' strides are `along` between the values of one
  /// state, and `across` between states. Values are accumulated in short blocks, which limits the rounding error.
  template <class Stored>
  [[gnu::noinline]] static void reduce_scalars(const MicrokernelArgs& args, const std::int64_t* starts,
                                               std::int64_t length, const std::int64_t* along, std::int64_t count,
                                               const std::int64_t* across) {
    const Reducer& reducer = object_at<Reducer>(args.params);
    const States states{bytes_at(starts[states_array]), args.size};
    for (std::int64_t result = 0; result < count; ++result) {
      const std::int64_t state = starts[state_index_array] + result * across[state_index_array];
      const std::int64_t values = starts[values_array] + result * across[values_array];
      const std::int64_t index = starts[reduced_index_array] + result * across[reduced_index_array];
      for (std::int64_t i = 0; i < length;) {
        State total = reducer.identity();
        for (const std::int64_t stop = min(i + tuning::max_serial_rows, length); i < stop; ++i) {
          const auto x = static_cast<V>(*reinterpret_cast<const Stored*>(values + i * along[values_array]));
          total = accumulate(reducer, total, x, index + i * along[reduced_index_array]);
        }
        states.store(state, reducer.combine(states.template load<State>(state), total));
      }
    }
  }

  template <class Stored>
  static void scalar_rows(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
    reduce_scalars<Stored>(*args, starts, args->length, args->inner_stride, args->rows, args->outer_stride);
  }

  template <class Stored>
  static void scalar_columns(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
    reduce_scalars<Stored>(*args, starts, args->rows, args->outer_stride, args->length, args->inner_stride);
  }

  static void reset(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
    const States states{bytes_at(starts[0]), args->size};
    const State identity = object_at<Reducer>(args->params).identity();
    for (std::int64_t group = 0; group < states.size; group += state_group) {
#pragma GCC unroll 8
      for (int i = 0; i < state_group; ++i) states.store(group + i, identity);
    }
  }

  static void merge(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
    const States into{bytes_at(starts[0]), args->size};
    const States from{bytes_at(starts[1]), args->size};
    const Reducer reducer = object_at<Reducer>(args->params);
    for (std::int64_t group = 0, count = args->length; group < count; group += together) {
      State merged[together];
#pragma GCC unroll 8
      for (int i = 0; i < together; ++i)
        merged[i] = reducer.combine(into.template load<State>(group + i), from.template load<State>(group + i));
#pragma GCC unroll 8
      for (int i = 0; i < together; ++i) into.store(group + i, merged[i]);
    }
  }

  template <class R>
  static void finish_all(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
    const States states{bytes_at(starts[1]), args->size};
    const Reducer reducer = object_at<Reducer>(args->params);
    R* const out = reinterpret_cast<R*>(starts[0]);
    for (std::int64_t group = 0, count = args->length; group < count; group += together) {
      R results[together];
#pragma GCC unroll 8
      for (int i = 0; i < together; ++i)
        results[i] = finish(reducer, states.template load<State>(group + i), starts[2]);
      __builtin_memcpy(out + group, results, sizeof(results));
    }
  }
};

}  // namespace tensorkit::detail::cpu

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
