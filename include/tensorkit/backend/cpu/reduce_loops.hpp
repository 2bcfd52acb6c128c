#pragma once

// The loops over packs that are compiled for each built-in reducer. They read values that are already laid out in rows,
// so every formula shares them.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/simd/isa.hpp>
#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/states.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

// Defined in ops/reducers.hpp.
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

/// A reducer that chooses its own loops over values in cache, in `fold_cached(first, count, fold)`.
template <class Reducer>
concept FoldsCached = requires { requires Reducer::folds_cached; };

/// One that does so by going over them twice.
template <class Reducer>
concept ReadsTwice = requires { requires Reducer::reads_twice; };

/// Independent states along a row, which hide the latency of each step. A step of several ops asks for fewer.
template <class Wide>
inline constexpr int chains_of = 4;

template <class Wide>
  requires(Wide::chains > 0)
inline constexpr int chains_of<Wide> = Wide::chains;

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// The pack form of a reducer that finds the index of an extreme. It counts from the start of a row or column, in lanes
/// no wider than needed: 64-bit indices would halve the number of floats in a pack.
template <class Reducer, class P>
struct CountedExtreme;

template <class V, bool Greatest, class P>
struct CountedExtreme<IndexOfExtreme<V, Greatest>, P> {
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

template <class Reducer, class V>
struct Folding : ScalarFolding<Reducer, V> {
  using Scalars = ScalarFolding<Reducer, V>;
  using State = StateOf<Reducer>;
  using Block = typename Scalars::Block;
  static constexpr bool takes_index = TakesIndex<Reducer, V>;
  static constexpr int lane_bytes = takes_index && sizeof(V) < 4 ? 4 : sizeof(V);
  /// A reducer that only inherits its pack form may finish in another way. Finishing would lose an implied result,
  /// unless it is an index's, which is stored with its state.
  static constexpr bool finishes_packs =
      std::is_same_v<typename Reducer::template On<V>, Reducer> && (takes_index || !Implies<Reducer>);

  template <class Isa>
  using PackOf = Pack<V, Abi<Isa, Isa::register_bytes / lane_bytes>>;

  using Count = SignedOf<lane_bytes>;  // named apart, or GCC 13 crashes under -Wconversion
  template <class P>
  using Counter = math::Rebind<Count, P>;

  template <class Wide, class Packed, class P>
  static Packed add(const Wide& wide, const Packed& state, const P& x, [[maybe_unused]] const Counter<P>& index) {
    if constexpr (takes_index) {
      return wide.accumulate(state, x, index);
    } else if constexpr (is_extreme<Reducer>) {
      return wide.combine(x, state);  // It asks whether the first is NaN, which so need not wait for the state.
    } else {
      return wide.accumulate(state, x);
    }
  }

  /// The state, in packs, of `count` values from `first` on; `fold(pack form)` goes over them.
  template <class P, class Fold>
  static auto fold_with([[maybe_unused]] const P& first, [[maybe_unused]] std::int64_t count, const Fold& fold) {
    if constexpr (takes_index) {
      return fold(CountedExtreme<typename Reducer::template On<V>, P>{});
    } else if constexpr (FoldsCached<Reducer>) {
      return Reducer::template On<P>::fold_cached(first, count, fold);
    } else {
      return fold(typename Reducer::template On<P>{});
    }
  }

  /// Leaves the combination of the first `2 * Count` lanes in the first.
  template <int Count, class Wide, class Packed>
  static Packed across_lanes(const Wide& wide, const Packed& packed) {
    if constexpr (Count == 0) {
      return packed;
    } else if constexpr (std::is_same_v<State, bool>) {
      return wide.identity()[0] ? !(!packed).any() : packed.any();  // all or any
    } else {
      Packed upper = packed;
      for_each_field(upper, packed, []<class Field>(Field& field, const Field& lanes) {
        if constexpr (std::is_same_v<math::Scalar<Field>, bool>) {
          field = lanes.template ones<std::uint8_t>().template moved_down<Count>() != 0;
        } else {
          field = lanes.template moved_down<Count>();
        }
      });
      return across_lanes<Count / 2>(wide, wide.combine(packed, upper));
    }
  }

  /// Folds a row of at least one pack into the first lane. An index counts from the row's start.
  template <class P, class Wide, class Stored>
  static auto fold_row(const Wide& wide, const Stored* values, std::int64_t length, TileState& tile,
                       std::int64_t& wait) {
    constexpr int n = P::lanes;
    constexpr int chains = chains_of<Wide>;
    const Counter<P> lane = Counter<P>::iota();
    auto total = wide.identity();
    std::int64_t i = 0;
    if constexpr (chains > 1) {
      // Their length, and so their error, is the same for any pack.
      while (i + chains * n <= length) {
        auto a = wide.identity(), b = a, c = a, d = a;  // NOLINT(readability-isolate-declaration)
        const std::int64_t stop = lesser(i + chains * n * tuning::max_serial_packs, length);
        for (; i + chains * n <= stop; i += chains * n) {
          tile.tick(wait);
          a = add(wide, a, P::load(values + i), lane);
          b = add(wide, b, P::load(values + i + n), lane);
          if constexpr (chains == 4) {
            c = add(wide, c, P::load(values + i + 2 * n), lane);
            d = add(wide, d, P::load(values + i + 3 * n), lane);
          }
        }
        if constexpr (chains == 4) b = wide.combine(b, wide.combine(c, d));
        total = wide.combine(total, wide.combine(a, b));
      }
    }
    for (; i < length; i += n) {
      // The last pack overlaps the one before. Its old lanes are left out, unless meeting them twice changes nothing.
      if constexpr (chains == 1) tile.tick(wait);
      const std::int64_t start = lesser(i, length - n);
      const auto added = add(wide, total, P::load(values + start), lane + start);
      if constexpr (takes_index || is_extreme<Reducer>) {
        total = added;
      } else {
        const auto is_new = lane >= i - start;
        for_each_field(total, added, [&](auto& field, const auto& with) { field = is_new.select(with, field); });
      }
    }
    if constexpr (chains > 1) tile.tick(wait);
    total = across_lanes<n / 2>(wide, total);
    // The reducer decides on its next fold by looking at every lane.
    if constexpr (FoldsCached<Reducer>)
      for_each_field(total, total, [](auto& field, const auto& lanes) { field = lanes[0]; });
    return total;
  }

  template <class Stored>
  struct Rows {
    template <class Isa>
    static void run(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
      using P = PackOf<Isa>;
      if (sweep->length < P::lanes) return Scalars::template scalar_rows<Stored>(sweep, at, tile);
      const Reducer& reducer = object_at<Reducer>(sweep->words);
      const Block block{bytes_at(at[fold_block]), sweep->size};
      std::int64_t wait = tile->wait;
      for (std::int64_t r = 0; r < sweep->rows; ++r) {
        const auto start = [&](int stream) { return at[stream] + r * sweep->pitch[stream]; };
        const auto* values = reinterpret_cast<const Stored*>(start(fold_values));
        const P first = FoldsCached<Reducer> ? P(P::load(values)[0]) : P(0);
        const auto packed = fold_with(first, sweep->length, [&](const auto& wide) {
          return fold_row<P>(wide, values, sweep->length, *tile, wait);
        });
        State total{};
        for_each_field(total, packed, [](auto& field, const auto& lanes) { field = lanes[0]; });
        if constexpr (takes_index) total.index = start(fold_index) + total.index * sweep->step[fold_index];
        block.store(start(fold_state), reducer.combine(block.template load<State>(start(fold_state)), total));
      }
      tile->wait = wait;
    }
  };

  /// Puts a CountedExtreme's state into the block, with 64-bit indices and so fewer lanes at a time.
  template <class Isa, class Packed>
  static void widen_into(const Block& block, std::int64_t state, const Packed& packed, std::int64_t first_index,
                         std::int64_t index_step, bool completes) {
    using Half = Pack<V, Abi<Isa, Isa::register_bytes / 8>>;
    const typename Reducer::template On<Half> wide{};
    V values[PackOf<Isa>::lanes];
    Count counts[PackOf<Isa>::lanes];
    packed.value.store(values);
    packed.index.store(counts);
    for (int i = 0; i < PackOf<Isa>::lanes; i += Half::lanes) {
      auto found = wide.identity();
      found.index = math::convert<std::int64_t>(Counter<Half>::load(counts + i));
      found.value = Half::load(values + i);
      if (!completes) {
        found.index = (index_step == 1 ? found.index : found.index * index_step) + first_index;
        found = wide.combine(block.template load<decltype(found)>(state + i), found);
      }
      block.store(state + i, found);
    }
  }

  /// If the sweep `completes`, it has all of each column, and leaves the results in the block in place of states.
  template <class Stored>
  struct Columns {
    template <class Isa>
    static void run(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
      using P = PackOf<Isa>;
      using Wide = typename Reducer::template On<P>;
      using Kept = StateOf<std::conditional_t<takes_index, Extreme<P, true>, Wide>>;
      if (sweep->length < P::lanes) return Scalars::template scalar_columns<Stored>(sweep, at, tile);
      const Block block{bytes_at(at[fold_block]), sweep->size};
      const std::int64_t last = sweep->length - P::lanes;
      const std::int64_t pitch = sweep->pitch[fold_values];
      const std::int64_t first_state = at[fold_state];
      const bool completes = finishes_packs && sweep->completes;
      std::int64_t wait = tile->wait;
      for (std::int64_t done = 0; done < sweep->rows; done += tuning::max_serial_rows) {
        const std::int64_t rows = lesser(tuning::max_serial_rows, sweep->rows - done);
        const std::int64_t top = at[fold_values] + done * pitch;
        // The last pack overlaps the one before. Starting from the same states, both give their common lanes one value.
        [[maybe_unused]] const auto before_last = block.template load<Kept>(first_state + last);
        for (std::int64_t next = 0; next < last + P::lanes; next += P::lanes) {
          const std::int64_t column = lesser(next, last);
          const std::int64_t state = first_state + column;
          const auto row_at = [&](std::int64_t r) {
            return P::load(reinterpret_cast<const Stored*>(top + r * pitch) + column);
          };
          const auto packed = fold_with(row_at(0), rows, [&](const auto& wide) {
            auto total = wide.identity();
            Counter<P> index(0);
            for (std::int64_t r = 0; r < rows; ++r, index += 1) {
              tile->tick(wait);
              total = add(wide, total, row_at(r), index);
            }
            return total;
          });
          if constexpr (takes_index) {
            widen_into<Isa>(block, state, packed, at[fold_index] + done * sweep->pitch[fold_index],
                            sweep->pitch[fold_index], completes);
          } else if (completes) {
            block.store(state, object_at<Wide>(sweep->words).finish(packed));
          } else {
            block.store(state, Wide{}.combine(column == last ? before_last : block.template load<Kept>(state), packed));
          }
        }
      }
      tile->wait = wait;
    }
  };
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// What the folds of a stage read: a lone slot as it is stored, and otherwise the values that a map has computed.
template <class F>
struct Folded : std::type_identity<Compute<typename F::value_type>> {};

template <class Stored, class T, bool Uniform>
struct Folded<Slot<Stored, T, Uniform>> : std::type_identity<InMemory<Stored>> {};

template <class Stage>
ReduceLoops reduce_loops() {
  ReduceLoops loops{};
#if !defined(__CUDA_ARCH__)  // where a reducer without device annotations would be refused
  if constexpr (Stage::reduces) {
    using T = typename Stage::value_type;
    using V = Compute<typename Stage::Formula::value_type>;
    using Stored = typename Folded<typename Stage::Formula>::type;
    using Scalars = ScalarFolding<typename Stage::Reducer, V>;
    if constexpr (HasPackForm<typename Stage::Reducer>) {
      using Packs = Folding<typename Stage::Reducer, V>;
      loops.fold_rows = compiled_loop<typename Packs::template Rows<Stored>>();
      loops.fold_columns = compiled_loop<typename Packs::template Columns<Stored>>();
      loops.lanes = register_bytes() / Packs::lane_bytes;
      loops.packs_per_tick =
          ReadsTwice<typename Stage::Reducer> || Packs::takes_index ? 1 : chains_of<typename Stage::Reducer>;
      loops.can_complete = Packs::finishes_packs;
      if constexpr (Implies<typename Stage::Reducer>) {
        loops.implied = &ScalarFolding<typename Stage::Reducer::Implied, V>::merge;
        loops.implied_offset = Stage::Reducer::value_offset;
      }
    } else {
      loops.fold_rows = &Scalars::template scalar_rows<Stored>;
      loops.fold_columns = &Scalars::template scalar_columns<Stored>;
      loops.lanes = loops.packs_per_tick = 1;
    }
    loops.reset = &Scalars::reset;
    loops.merge = &Scalars::merge;
    loops.finish = &Scalars::template finish_all<Compute<T>>;
    if constexpr (Float16<T>) loops.narrow = compiled_loop<MapBody<Slot<float, T>>>();
  }
#endif
  return loops;
}

}  // namespace tensorkit::detail::cpu
