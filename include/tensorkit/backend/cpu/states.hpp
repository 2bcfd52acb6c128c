#pragma once

// A reduction's states, and the loops over them that every reducer has, one value at a time.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/stage.hpp>

// As in simd/pack.hpp.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace tensorkit::detail::cpu {

/// The streams of a fold: the values, the block of states, the number of a state in it, and the reduced index.
enum FoldStream : std::uint8_t { fold_values, fold_block, fold_state, fold_index };

/// A block has room for a multiple of this many states, which is the `size` of the sweeps that use it.
inline constexpr int state_group = 8;

struct ReduceLoops {
  /// One state for each row, or for each column.
  Loop fold_rows;
  Loop fold_columns;
  /// Sets the block at stream 0 to the identity.
  Loop reset;
  /// Combines the block at stream 1 into that at stream 0.
  Loop merge;
  /// Writes `length` results of the block at stream 1 to stream 0, which has room for `size`. Stream 2 is the count.
  Loop finish;
  /// The map that rounds results to 16 bits, if they are of such a type.
  Loop narrow;
  /// 1 if the reducer takes no packs.
  int lanes;
  /// Of a row, in `fold_rows`.
  int packs_per_tick;
  /// Whether `fold_columns` heeds a sweep's `completes`.
  bool can_complete;
  /// The `merge` of another reducer, if the last field of each state is that one's state, as a minimum's index holds
  /// the minimum. The fields before it have `implied_offset` bytes.
  Loop implied;
  int implied_offset;
};

/// A built-in reducer: `On<Pack>` is the same for packs, and a state of several fields lists them in `for_each_field`.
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

/// A block of states. Those of a built-in reducer lie field by field, so that neighbours load as packs.
template <bool ByField>
struct StateBlock {
  std::byte* data;
  std::int64_t size;

  template <class State>
  State load(std::int64_t i) const {
    if constexpr (ByField) {
      State state{};
      const std::byte* at = data;
      for_each_field(state, state, [&]<class Field>(Field& field, const Field&) {
        const auto* array = reinterpret_cast<const math::Scalar<Field>*>(at);
        if constexpr (math::Packed<Field>) {
          field = Field::load(array + i);
        } else {
          field = array[i];
        }
        at = reinterpret_cast<const std::byte*>(array + size);
      });
      return state;
    } else {
      return reinterpret_cast<const State*>(data)[i];
    }
  }

  template <class State>
  void store(std::int64_t i, State state) const {
    if constexpr (ByField) {
      std::byte* at = data;
      for_each_field(state, state, [&]<class Field>(Field& field, const Field&) {
        auto* array = reinterpret_cast<math::Scalar<Field>*>(at);
        if constexpr (math::Packed<Field>) {
          field.store(array + i);
        } else {
          array[i] = field;
        }
        at = reinterpret_cast<std::byte*>(array + size);
      });
    } else {
      new (reinterpret_cast<State*>(data) + i) State(state);
    }
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

template <class Reducer, class V>
struct ScalarFolding {
  using State = StateOf<Reducer>;
  using Block = StateBlock<HasPackForm<Reducer>>;

  /// Folds `count` lines of `length` values each, one value at a time. `along` and `across` are the streams' strides.
  template <class Stored>
  [[gnu::noinline]] static void fold_scalars(const Sweep& sweep, const std::int64_t* at, std::int64_t length,
                                             const std::int64_t* along, std::int64_t count,
                                             const std::int64_t* across) {
    const Reducer& reducer = object_at<Reducer>(sweep.words);
    const Block block{bytes_at(at[fold_block]), sweep.size};
    for (std::int64_t line = 0; line < count; ++line) {
      const std::int64_t state = at[fold_state] + line * across[fold_state];
      const std::int64_t values = at[fold_values] + line * across[fold_values];
      const std::int64_t index = at[fold_index] + line * across[fold_index];
      for (std::int64_t i = 0; i < length;) {
        State total = reducer.identity();
        for (const std::int64_t stop = lesser(i + tuning::max_serial_rows, length); i < stop; ++i) {
          const auto x = static_cast<V>(*reinterpret_cast<const Stored*>(values + i * along[fold_values]));
          total = accumulate(reducer, total, x, index + i * along[fold_index]);
        }
        block.store(state, reducer.combine(block.template load<State>(state), total));
      }
    }
  }

  template <class Stored>
  static void scalar_rows(const Sweep* sweep, const std::int64_t* at, TileState* /*tile*/) {
    fold_scalars<Stored>(*sweep, at, sweep->length, sweep->step, sweep->rows, sweep->pitch);
  }

  template <class Stored>
  static void scalar_columns(const Sweep* sweep, const std::int64_t* at, TileState* /*tile*/) {
    fold_scalars<Stored>(*sweep, at, sweep->rows, sweep->pitch, sweep->length, sweep->step);
  }

  static void reset(const Sweep* sweep, const std::int64_t* at, TileState* /*tile*/) {
    const Block block{bytes_at(at[0]), sweep->size};
    const State identity = object_at<Reducer>(sweep->words).identity();
    for (std::int64_t group = 0; group < block.size; group += state_group) {
#pragma GCC unroll 8
      for (int i = 0; i < state_group; ++i) block.store(group + i, identity);
    }
  }

  static void merge(const Sweep* sweep, const std::int64_t* at, TileState* /*tile*/) {
    const Block into{bytes_at(at[0]), sweep->size};
    const Block from{bytes_at(at[1]), sweep->size};
    const Reducer& reducer = object_at<Reducer>(sweep->words);
    for (std::int64_t i = 0, count = sweep->length; i < count; ++i) {
      into.store(i, reducer.combine(into.template load<State>(i), from.template load<State>(i)));
    }
  }

  template <class R>
  static void finish_all(const Sweep* sweep, const std::int64_t* at, TileState* /*tile*/) {
    // Whole groups let the compiler vectorise. A user's reducer is not asked to finish the spare states.
    constexpr int n = HasPackForm<Reducer> ? state_group : 1;
    const Block block{bytes_at(at[1]), sweep->size};
    const Reducer reducer = object_at<Reducer>(sweep->words);
    R* const out = reinterpret_cast<R*>(at[0]);
    for (std::int64_t group = 0, count = sweep->length; group < count; group += n) {
      R results[n];
#pragma GCC unroll 8
      for (int i = 0; i < n; ++i) results[i] = finish(reducer, block.template load<State>(group + i), at[2]);
      __builtin_memcpy(out + group, results, sizeof(results));
    }
  }
};

}  // namespace tensorkit::detail::cpu

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
