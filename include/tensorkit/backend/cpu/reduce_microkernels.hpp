#pragma once

// The SIMD microkernels of the built-in reducers. They read values that are already in contiguous rows, so they are
// compiled once for each reducer and element type, and all formulas share them.
//
// A row reduction keeps several packs of accumulators to hide latency, combines them, and ends with a horizontal
// reduction across the lanes. A column reduction gives each lane a column of its own, and so needs no horizontal
// reduction. In both, the last pack overlaps the one before it, which takes the place of a remainder loop.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/backend/cpu/reduce_states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/simd/isa.hpp>
#include <tensorkit/simd/pack.hpp>

namespace tensorkit::detail {

// These are the reducers of amax and amin, and of argmax and argmin. ir/reducers.hpp defines them.
template <class V, bool Greatest>
struct Extreme;

template <class V, bool Greatest>
struct IndexOfExtreme;

}  // namespace tensorkit::detail

namespace tensorkit::detail::cpu {

template <class Reducer>
inline constexpr bool is_extreme = false;

template <class V, bool Greatest>
inline constexpr bool is_extreme<Extreme<V, Greatest>> = true;

/// A reducer that decides for itself how often to go over values that are in cache, in its
/// `fold_cached(first, count, reduce)`.
template <class Reducer>
concept ReducesCached = requires { requires Reducer::folds_cached; };

/// How often a reducer goes over ordinary values. The two-pass variance does so twice.
template <class Reducer>
inline constexpr int readings_of = 1;

template <class Reducer>
  requires(Reducer::readings > 0)
inline constexpr int readings_of<Reducer> = Reducer::readings;

/// The number of independent accumulators along a row, which hide the latency of each update. A reducer whose update
/// has several instructions asks for fewer.
inline constexpr int usual_accumulators = 4;

template <class PackReducer>
inline constexpr int accumulators_of = usual_accumulators;

template <class PackReducer>
  requires(PackReducer::chains > 0)
inline constexpr int accumulators_of<PackReducer> = PackReducer::chains;

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// Argmin or argmax on packs. Its indices count from the start of a row or column, so 32 bits are enough for values of
/// up to 32 bits. Full 64-bit indices would halve the number of floats in a pack.
template <class Reducer, class P>
struct NarrowArgExtreme;

template <class V, bool Greatest, class P>
struct NarrowArgExtreme<IndexOfExtreme<V, Greatest>, P> {
  using Index = math::Rebind<std::conditional_t<sizeof(math::Scalar<P>) == 8, std::int64_t, std::int32_t>, P>;
  static constexpr int chains = 1;

  struct State {
    Index index;
    P value;

    void for_each_field(const auto& other, const auto& visit) {
      visit(index, other.index);
      visit(value, other.value);
    }
  };

  static auto beats(const P& x, const P& best) { return IndexOfExtreme<P, Greatest>::beats(x, best); }

  State identity() const { return {Index(0), Extreme<P, Greatest>{}.identity()}; }

  State accumulate(const State& state, const P& x, const Index& index) const {
    return {beats(x, state.value).select(index, state.index), Extreme<P, Greatest>{}.combine(x, state.value)};
  }

  State combine(const State& a, const State& b) const {
    const auto take = beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index);
    return {take.select(b.index, a.index), take.select(b.value, a.value)};
  }
};

/// The SIMD microkernels, `Rows` and `Columns`, of a reducer whose values have the type V.
template <class Reducer, class V>
struct PackReduction : ScalarReduction<Reducer, V> {
  using Scalars = ScalarReduction<Reducer, V>;
  using State = StateOf<Reducer>;
  using States = typename Scalars::States;
  static constexpr bool takes_index = TakesIndex<Reducer, V>;
  static constexpr int lane_bytes = takes_index && sizeof(V) < 4 ? 4 : sizeof(V);
  /// Whether `Columns` can write results in place of states. It cannot for a reducer that only inherits `On`, which may
  /// have a `finish` of its own. Nor can it if another reduction takes its result from these states, except with argmin
  /// and argmax, whose result is the first field of the state.
  static constexpr bool finishes_packs =
      std::is_same_v<typename Reducer::template On<V>, Reducer> && (takes_index || !Implies<Reducer>);

  template <class Isa>
  using PackOf = Pack<V, Abi<Isa, Isa::register_bytes / lane_bytes>>;

  using Count = SignedOf<lane_bytes>;  // Without this separate alias, GCC 13 crashes under -Wconversion.
  template <class P>
  using Counter = math::Rebind<Count, P>;

  template <class PackReducer, class PackState, class P>
  static PackState add(const PackReducer& pack_reducer, const PackState& state, const P& x,
                       [[maybe_unused]] const Counter<P>& index) {
    if constexpr (takes_index) {
      return pack_reducer.accumulate(state, x, index);
    } else if constexpr (is_extreme<Reducer>) {
      return pack_reducer.combine(x, state);  // The NaN test is then on x, so it need not wait for the state.
    } else {
      return pack_reducer.accumulate(state, x);
    }
  }

  /// Returns the state, in packs, of `count` values that begin with `first`. `reduce(pack_reducer)` goes over the
  /// values once.
  template <class P, class Reduce>
  static auto reduce_with([[maybe_unused]] const P& first, [[maybe_unused]] std::int64_t count, const Reduce& reduce) {
    if constexpr (takes_index) {
      return reduce(NarrowArgExtreme<typename Reducer::template On<V>, P>{});
    } else if constexpr (ReducesCached<Reducer>) {
      return Reducer::template On<P>::fold_cached(first, count, reduce);
    } else {
      return reduce(typename Reducer::template On<P>{});
    }
  }

  /// Combines the first `2 * Count` lanes into lane 0, by halving their number each time.
  template <int Count, class PackReducer, class PackState>
  static PackState horizontal_reduce(const PackReducer& pack_reducer, const PackState& pack_state) {
    if constexpr (Count == 0) {
      return pack_state;
    } else if constexpr (std::is_same_v<State, bool>) {
      return pack_reducer.identity()[0] ? !(!pack_state).any() : pack_state.any();  // all or any
    } else {
      PackState upper = pack_state;
      for_each_field(upper, pack_state, []<class Field>(Field& field, const Field& lanes) {
        if constexpr (std::is_same_v<math::Scalar<Field>, bool>) {
          field = lanes.template ones<std::uint8_t>().template moved_down<Count>() != 0;
        } else {
          field = lanes.template moved_down<Count>();
        }
      });
      return horizontal_reduce<Count / 2>(pack_reducer, pack_reducer.combine(pack_state, upper));
    }
  }

  /// Reduces a row of at least one pack into lane 0. `load(i)` gives the pack at element i of the row.
  template <class P, class PackReducer, class Load>
  static auto reduce_row(const PackReducer& pack_reducer, const Load& load, std::int64_t length, TileState& tile_state,
                         std::int64_t& countdown) {
    constexpr int n = P::lanes;
    constexpr int accumulators = accumulators_of<PackReducer>;
    const Counter<P> lane = Counter<P>::iota();
    auto total = pack_reducer.identity();
    std::int64_t i = 0;
    if constexpr (accumulators > 1) {
      // The main loop. Each accumulator takes at most `max_serial_packs` packs before it joins the total, so the bound
      // on the rounding error is the same for any pack width.
      while (i + accumulators * n <= length) {
        auto a = pack_reducer.identity(), b = a, c = a, d = a;  // NOLINT(readability-isolate-declaration)
        const std::int64_t stop = min(i + accumulators * n * tuning::max_serial_packs, length);
        for (; i + accumulators * n <= stop; i += accumulators * n) {
          tile_state.tick(countdown);
          a = add(pack_reducer, a, load(i), lane);
          b = add(pack_reducer, b, load(i + n), lane);
          if constexpr (accumulators == 4) {
            c = add(pack_reducer, c, load(i + 2 * n), lane);
            d = add(pack_reducer, d, load(i + 3 * n), lane);
          }
        }
        if constexpr (accumulators == 4) b = pack_reducer.combine(b, pack_reducer.combine(c, d));
        total = pack_reducer.combine(total, pack_reducer.combine(a, b));
      }
    }
    // The remaining packs. The last one overlaps the one before, and its repeated lanes are masked out unless seeing a
    // value twice is harmless.
    for (; i < length; i += n) {
      if constexpr (accumulators == 1) tile_state.tick(countdown);
      const std::int64_t start = min(i, length - n);
      const auto added = add(pack_reducer, total, load(start), lane + start);
      if constexpr (takes_index || is_extreme<Reducer>) {
        total = added;
      } else {
        const auto is_new = lane >= i - start;
        for_each_field(total, added, [&](auto& field, const auto& with) { field = is_new.select(with, field); });
      }
    }
    if constexpr (accumulators > 1) tile_state.tick(countdown);
    total = horizontal_reduce<n / 2>(pack_reducer, total);
    // Such a reducer tests every lane to decide whether to go over the values again, so broadcast lane 0.
    if constexpr (ReducesCached<Reducer>)
      for_each_field(total, total, [](auto& field, const auto& lanes) { field = lanes[0]; });
    return total;
  }

  /// Accumulates each row into a state of its own.
  template <class Stored>
  struct Rows {
    template <class Isa>
    static void run(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
      using P = PackOf<Isa>;
      if (args->length < P::lanes) return Scalars::template scalar_rows<Stored>(args, starts, tile_state);
      const Reducer& reducer = object_at<Reducer>(args->params);
      const States states{bytes_at(starts[states_array]), args->size};
      std::int64_t countdown = tile_state->countdown;
      for (std::int64_t r = 0; r < args->rows; ++r) {
        const auto start = [&](int array) { return starts[array] + r * args->outer_stride[array]; };
        const auto* values = reinterpret_cast<const Stored*>(start(values_array));
        const auto load = [&](std::int64_t i) { return P::load(values + i); };
        const P first = ReducesCached<Reducer> ? P(load(0)[0]) : P(0);
        const auto pack_state = reduce_with(first, args->length, [&](const auto& pack_reducer) {
          return reduce_row<P>(pack_reducer, load, args->length, *tile_state, countdown);
        });
        State total{};
        for_each_field(total, pack_state, [](auto& field, const auto& lanes) { field = lanes[0]; });
        if constexpr (takes_index)
          total.index = start(reduced_index_array) + total.index * args->inner_stride[reduced_index_array];
        states.store(start(state_index_array),
                     reducer.combine(states.template load<State>(start(state_index_array)), total));
      }
      tile_state->countdown = countdown;
    }
  };

  /// Merges a NarrowArgExtreme's state into the stored states. Those have 64-bit indices, so it takes fewer lanes at a
  /// time.
  template <class Isa, class PackState>
  static void widen_into(const States& states, std::int64_t state, const PackState& pack_state,
                         std::int64_t first_index, std::int64_t index_stride, bool finishes) {
    using Half = Pack<V, Abi<Isa, Isa::register_bytes / 8>>;
    const typename Reducer::template On<Half> pack_reducer{};
    V values[PackOf<Isa>::lanes];
    Count counts[PackOf<Isa>::lanes];
    pack_state.value.store(values);
    pack_state.index.store(counts);
    for (int i = 0; i < PackOf<Isa>::lanes; i += Half::lanes) {
      auto found = pack_reducer.identity();
      found.index = math::convert<std::int64_t>(Counter<Half>::load(counts + i));
      found.value = Half::load(values + i);
      if (!finishes) {
        found.index = (index_stride == 1 ? found.index : found.index * index_stride) + first_index;
        found = pack_reducer.combine(states.template load<decltype(found)>(state + i), found);
      }
      states.store(state + i, found);
    }
  }

  /// Accumulates each column into a state of its own. If `args.finishes`, the call covers entire columns, and it stores
  /// their results in place of the states.
  template <class Stored>
  struct Columns {
    template <class Isa>
    static void run(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
      using P = PackOf<Isa>;
      using PackReducer = typename Reducer::template On<P>;
      using StoredState = StateOf<std::conditional_t<takes_index, Extreme<P, true>, PackReducer>>;
      if (args->length < P::lanes) return Scalars::template scalar_columns<Stored>(args, starts, tile_state);
      const States states{bytes_at(starts[states_array]), args->size};
      const std::int64_t last = args->length - P::lanes;
      const std::int64_t row_stride = args->outer_stride[values_array];
      const std::int64_t first_state = starts[state_index_array];
      const bool finishes = finishes_packs && args->finishes;
      std::int64_t countdown = tile_state->countdown;
      for (std::int64_t done = 0; done < args->rows; done += tuning::max_serial_rows) {
        const std::int64_t rows = min(tuning::max_serial_rows, args->rows - done);
        const std::int64_t top = starts[values_array] + done * row_stride;
        // The last pack overlaps the one before. It starts from the states as they were before either, so that no value
        // is counted twice.
        [[maybe_unused]] const auto before_last = states.template load<StoredState>(first_state + last);
        [[maybe_unused]] const auto store = [&](std::int64_t column, const auto& pack_state) {
          const std::int64_t state = first_state + column;
          if (finishes) return states.store(state, object_at<PackReducer>(args->params).finish(pack_state));
          states.store(state, PackReducer{}.combine(
                                  column == last ? before_last : states.template load<StoredState>(state), pack_state));
        };
        std::int64_t next = 0;
        // Two packs hide each other's latency, and use a whole cache line before rows that alias it can evict it.
        if constexpr (!takes_index && !ReducesCached<Reducer> && sizeof(State) == sizeof(V)) {
          for (const PackReducer pack_reducer{}; next + P::lanes < last; next += 2 * P::lanes) {
            auto left = pack_reducer.identity();
            auto right = left;
            for (std::int64_t r = 0; r < rows; ++r) {
              const auto* const values = reinterpret_cast<const Stored*>(top + r * row_stride) + next;
              --countdown;
              tile_state->tick(countdown);
              left = add(pack_reducer, left, P::load(values), Counter<P>(0));
              right = add(pack_reducer, right, P::load(values + P::lanes), Counter<P>(0));
            }
            store(next, left);
            store(next + P::lanes, right);
          }
        }
        for (; next < last + P::lanes; next += P::lanes) {
          const std::int64_t column = min(next, last);
          const auto row_at = [&](std::int64_t r) {
            return P::load(reinterpret_cast<const Stored*>(top + r * row_stride) + column);
          };
          const auto pack_state = reduce_with(row_at(0), rows, [&](const auto& pack_reducer) {
            auto total = pack_reducer.identity();
            Counter<P> index(0);
            for (std::int64_t r = 0; r < rows; ++r, index += 1) {
              tile_state->tick(countdown);
              total = add(pack_reducer, total, row_at(r), index);
            }
            return total;
          });
          if constexpr (takes_index) {
            widen_into<Isa>(states, first_state + column, pack_state,
                            starts[reduced_index_array] + done * args->outer_stride[reduced_index_array],
                            args->outer_stride[reduced_index_array], finishes);
          } else {
            store(column, pack_state);
          }
        }
      }
      tile_state->countdown = countdown;
    }
  };

  /// Turns states into results in packs, for a `finish` that has too many steps for the compiler to vectorise.
  struct Finish {
    template <class Isa>
    static void run(const MicrokernelArgs* args, const std::int64_t* starts, TileState* /*tile_state*/) {
      using P = Pack<V, Abi<Isa, (PackOf<Isa>::lanes < state_group ? PackOf<Isa>::lanes : state_group)>>;
      using PackReducer = typename Reducer::template On<P>;
      const States states{bytes_at(starts[1]), args->size};
      const PackReducer pack_reducer = object_at<PackReducer>(args->params);
      for (std::int64_t i = 0, count = args->length; i < count; i += P::lanes) {
        pack_reducer.finish(states.template load<StateOf<PackReducer>>(i)).store(reinterpret_cast<V*>(starts[0]) + i);
      }
    }
  };
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// The type that a reduction's microkernels read: that of a bare input as it is stored, and otherwise that of the
/// values which the map microkernel has computed.
template <class F>
struct ReducedElement : std::type_identity<Compute<typename F::value_type>> {};

template <class Stored, class T, bool Uniform>
struct ReducedElement<Slot<Stored, T, Uniform>> : std::type_identity<InMemory<Stored>> {};

template <class Reducer, class V>
concept FinishesInPacks = ReducesCached<Reducer> && std::is_same_v<typename Reducer::template On<V>, Reducer>;

/// Collects a stage's reduction microkernels, for the instruction set in use. They are all null for a map.
template <class Stage>
ReduceMicrokernels reduce_microkernels() {
  ReduceMicrokernels microkernels{};
#if !defined(__CUDA_ARCH__)  // The device pass would refuse a reducer without device annotations.
  if constexpr (Stage::reduces) {
    using T = typename Stage::value_type;
    using V = Compute<typename Stage::Formula::value_type>;
    using Stored = typename ReducedElement<typename Stage::Formula>::type;
    using Scalars = ScalarReduction<typename Stage::Reducer, V>;
    if constexpr (HasPackForm<typename Stage::Reducer>) {
      using Packs = PackReduction<typename Stage::Reducer, V>;
      microkernels.reduce_rows = compiled_microkernel<typename Packs::template Rows<Stored>>();
      microkernels.reduce_columns = compiled_microkernel<typename Packs::template Columns<Stored>>();
      microkernels.lanes = register_bytes() / Packs::lane_bytes;
      microkernels.packs_per_tick = Packs::takes_index ? 1 : usual_accumulators / readings_of<typename Stage::Reducer>;
      microkernels.can_finish = Packs::finishes_packs;
      if constexpr (Implies<typename Stage::Reducer>) {
        microkernels.implied = &ScalarReduction<typename Stage::Reducer::Implied, V>::merge;
        microkernels.implied_offset = Stage::Reducer::implied_offset;
      }
    } else {
      microkernels.reduce_rows = &Scalars::template scalar_rows<Stored>;
      microkernels.reduce_columns = &Scalars::template scalar_columns<Stored>;
      microkernels.lanes = microkernels.packs_per_tick = 1;
    }
    microkernels.reset = &Scalars::reset;
    microkernels.merge = &Scalars::merge;
    if constexpr (FinishesInPacks<typename Stage::Reducer, V>) {
      microkernels.finish = compiled_microkernel<typename PackReduction<typename Stage::Reducer, V>::Finish>();
    } else {
      microkernels.finish = &Scalars::template finish_all<Compute<T>>;
    }
  }
#endif
  return microkernels;
}

}  // namespace tensorkit::detail::cpu
