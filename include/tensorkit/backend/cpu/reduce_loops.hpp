#pragma once

// The loops that are compiled for each reducer. They read values that are already laid out in rows, so every formula
// shares them.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/simd/isa.hpp>
#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/element.hpp>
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

/// The pack form of a reducer that finds the index of an extreme. It counts from the start of a row or column, in lanes
/// no wider than needed: 64-bit indices would halve the number of floats in a pack.
template <class Reducer, class P>
struct CountedExtreme {
  using Index = math::Rebind<std::conditional_t<sizeof(math::Scalar<P>) == 8, std::int64_t, std::int32_t>, P>;

  struct State {
    Index index;
    P value;

    void for_each_field(const auto& other, const auto& visit) {
      visit(index, other.index);
      visit(value, other.value);
    }
  };

  static auto beats(const P& x, const P& best) { return Reducer::template On<P>::beats(x, best); }

  State identity() const { return {Index(0), P(Reducer{}.identity().value)}; }

  State accumulate(const State& state, const P& x, const Index& index) const {
    const auto take = beats(x, state.value);
    return {take.select(index, state.index), take.select(x, state.value)};
  }

  State combine(const State& a, const State& b) const {
    const auto take = beats(b.value, a.value) || (!beats(a.value, b.value) && b.index < a.index);
    return {take.select(b.index, a.index), take.select(b.value, a.value)};
  }
};

template <class Reducer, class V>
struct Folding {
  using State = StateOf<Reducer>;
  static constexpr bool takes_packs = HasPackForm<Reducer>;
  static constexpr bool takes_index = TakesIndex<Reducer, V>;
  static constexpr int lane_bytes = takes_index && sizeof(V) < 4 ? 4 : sizeof(V);
  using Block = StateBlock<takes_packs>;

  template <class Isa>
  using PackOf = Pack<V, Abi<Isa, Isa::register_bytes / lane_bytes>>;

  template <class P>
  static auto pack_form() {
    if constexpr (takes_index) {
      return CountedExtreme<Reducer, P>{};
    } else {
      return typename Reducer::template On<P>{};
    }
  }

  template <class P>
  using Counter = math::Rebind<SignedOf<lane_bytes>, P>;

  template <class Wide, class Packed, class P>
  static Packed add(const Wide& wide, const Packed& state, const P& x, [[maybe_unused]] const Counter<P>& index) {
    if constexpr (takes_index) {
      return wide.accumulate(state, x, index);
    } else {
      return wide.accumulate(state, x);
    }
  }

  template <int Count, class Wide, class Packed>
  static State across_lanes(const Wide& wide, const Packed& packed) {
    if constexpr (std::is_same_v<State, bool>) {
      return wide.identity()[0] ? !(!packed).any() : packed.any();  // all or any
    } else if constexpr (Count == 0) {
      State state{};
      for_each_field(state, packed, [](auto& field, const auto& lanes) { field = lanes[0]; });
      return state;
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

  /// Folds a row of at least one pack. An index counts from its start.
  template <class P, class Stored>
  static State fold_packs(const Stored* values, std::int64_t length, TileState& tile, std::int64_t& wait) {
    constexpr int n = P::lanes;
    const auto wide = pack_form<P>();
    const Counter<P> lane = Counter<P>::iota();
    auto total = wide.identity();
    std::int64_t i = 0;
    while (i + 4 * n <= length) {
      // Four chains hide the latency of each step. Their length, and so their error, is the same for any pack.
      auto a = wide.identity(), b = a, c = a, d = a;  // NOLINT(readability-isolate-declaration)
      for (const std::int64_t stop = lesser(i + 4 * n * tuning::max_serial_packs, length); i + 4 * n <= stop;
           i += 4 * n) {
        tile.tick(wait);
        const Counter<P> index = lane + i;
        a = add(wide, a, P::load(values + i), index);
        b = add(wide, b, P::load(values + i + n), index + n);
        c = add(wide, c, P::load(values + i + 2 * n), index + 2 * n);
        d = add(wide, d, P::load(values + i + 3 * n), index + 3 * n);
      }
      total = wide.combine(total, wide.combine(wide.combine(a, b), wide.combine(c, d)));
    }
    for (; i < length; i += n) {
      // The last pack overlaps the one before, whose lanes it leaves out.
      const std::int64_t start = lesser(i, length - n);
      const auto is_new = lane >= i - start;
      for_each_field(total, add(wide, total, P::load(values + start), lane + start),
                     [&](auto& field, const auto& added) { field = is_new.select(added, field); });
    }
    tile.tick(wait);
    return across_lanes<n / 2>(wide, total);
  }

#if defined(__clang__)
#pragma clang attribute pop
#endif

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
    constexpr int n = takes_packs ? state_group : 1;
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

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

  template <class Stored>
  struct Rows {
    template <class Isa>
    static void run(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
      if (sweep->length < PackOf<Isa>::lanes) return scalar_rows<Stored>(sweep, at, tile);
      const Reducer& reducer = object_at<Reducer>(sweep->words);
      const Block block{bytes_at(at[fold_block]), sweep->size};
      std::int64_t wait = tile->wait;
      for (std::int64_t r = 0; r < sweep->rows; ++r) {
        const auto start = [&](int stream) { return at[stream] + r * sweep->pitch[stream]; };
        State total =
            fold_packs<PackOf<Isa>>(reinterpret_cast<const Stored*>(start(fold_values)), sweep->length, *tile, wait);
        if constexpr (takes_index) total.index = start(fold_index) + total.index * sweep->step[fold_index];
        block.store(start(fold_state), reducer.combine(block.template load<State>(start(fold_state)), total));
      }
      tile->wait = wait;
    }
  };

  /// Combines a CountedExtreme's state into the block, with 64-bit indices and so fewer lanes at a time.
  template <class Isa, class Packed>
  static void widen_into(const Block& block, std::int64_t state, const Packed& packed, std::int64_t first_index,
                         std::int64_t index_step) {
    using Half = Pack<V, Abi<Isa, Isa::register_bytes / 8>>;
    const typename Reducer::template On<Half> wide{};
    V values[PackOf<Isa>::lanes];
    SignedOf<lane_bytes> counts[PackOf<Isa>::lanes];
    packed.value.store(values);
    packed.index.store(counts);
    for (int i = 0; i < PackOf<Isa>::lanes; i += Half::lanes) {
      auto found = wide.identity();
      found.value = Half::load(values + i);
      found.index = math::convert<std::int64_t>(Counter<Half>::load(counts + i)) * index_step + first_index;
      block.store(state + i, wide.combine(block.template load<decltype(found)>(state + i), found));
    }
  }

  template <class Stored>
  struct Columns {
    template <class Isa>
    static void run(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
      using P = PackOf<Isa>;
      if (sweep->length < P::lanes) return scalar_columns<Stored>(sweep, at, tile);
      const auto wide = pack_form<P>();
      using Packed = decltype(wide.identity());
      const Block block{bytes_at(at[fold_block]), sweep->size};
      const std::int64_t last = sweep->length - P::lanes;
      const std::int64_t pitch = sweep->pitch[fold_values];
      std::int64_t wait = tile->wait;
      for (std::int64_t done = 0; done < sweep->rows; done += tuning::max_serial_rows) {
        const std::int64_t rows = lesser(tuning::max_serial_rows, sweep->rows - done);
        // The last pack overlaps the one before. Starting from the same states, both give their common lanes one value.
        [[maybe_unused]] Packed before_last = wide.identity();
        if constexpr (!takes_index) before_last = block.template load<Packed>(at[fold_state] + last);
        for (std::int64_t next = 0; next < last + P::lanes; next += P::lanes) {
          const std::int64_t column = lesser(next, last);
          const std::int64_t state = at[fold_state] + column;
          std::int64_t values = at[fold_values] + done * pitch + column * std::int64_t{sizeof(Stored)};
          Packed packed = wide.identity();
          Counter<P> row(0);
          for (std::int64_t left = rows; left > 0; --left, values += pitch, row += 1) {
            tile->tick(wait);
            packed = add(wide, packed, P::load(reinterpret_cast<const Stored*>(values)), row);
          }
          if constexpr (takes_index) {
            widen_into<Isa>(block, state, packed, at[fold_index] + done * sweep->pitch[fold_index],
                            sweep->pitch[fold_index]);
          } else {
            block.store(state, wide.combine(column == last ? before_last : block.template load<Packed>(state), packed));
          }
        }
      }
      tile->wait = wait;
    }
  };

#if defined(__clang__)
#pragma clang attribute pop
#endif
};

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
    using Stored = typename Folded<typename Stage::Formula>::type;
    using Loops = Folding<typename Stage::Reducer, Compute<typename Stage::Formula::value_type>>;
    if constexpr (Loops::takes_packs) {
      loops.fold_rows = compiled_loop<typename Loops::template Rows<Stored>>();
      loops.fold_columns = compiled_loop<typename Loops::template Columns<Stored>>();
    } else {
      loops.fold_rows = &Loops::template scalar_rows<Stored>;
      loops.fold_columns = &Loops::template scalar_columns<Stored>;
    }
    loops.reset = &Loops::reset;
    loops.merge = &Loops::merge;
    loops.finish = &Loops::template finish_all<Compute<T>>;
    if constexpr (Float16<T>) loops.narrow = compiled_loop<MapBody<Slot<float, T>>>();
    loops.lanes = Loops::takes_packs ? register_bytes() / Loops::lane_bytes : 1;
  }
#endif
  return loops;
}

}  // namespace tensorkit::detail::cpu

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
