#pragma once

// The loops that are compiled for each reducer. They read values that are already in cache, so every formula shares
// them.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include <tensorkit/backend/cpu/simd/isa.hpp>
#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

/// A matrix of values whose rows are contiguous, to be combined into consecutive states.
struct Fold {
  const Word* reducer;
  const std::byte* values;
  std::int64_t rows;
  std::int64_t pitch;  // in bytes
  std::int64_t columns;
  std::int64_t first_index;
  std::byte* states;
};

struct ReduceLoops {
  /// One state for each row, or for each column.
  void (*fold_rows)(const Fold* fold);
  void (*fold_columns)(const Fold* fold);
  void (*reset)(const Word* reducer, std::byte* states, std::int64_t count);
  void (*merge)(const Word* reducer, std::byte* into, const std::byte* from, std::int64_t count);
  void (*finish)(const Word* reducer, const std::byte* states, std::int64_t count, std::int64_t length, std::byte* out,
                 bool narrow);
};

/// A built-in reducer: `On<Pack>` is the same for packs, and a state of several fields lists them in `for_each_field`.
template <class Reducer>
concept HasPackForm = requires { typename Reducer::template On<float>; };

template <class Reducer, class V>
struct Folding {
  using State = StateOf<Reducer>;

  template <class Isa>
  using PackOf = Pack<V, Abi<Isa, Isa::register_bytes / (TakesIndex<Reducer, V> ? 8 : sizeof(V))>>;

  static const V* row(const Fold& fold, std::int64_t r) {
    return reinterpret_cast<const V*>(fold.values + r * fold.pitch);
  }

  template <class Packed>
  static State lane_of(const Packed& packed, int lane) {
    if constexpr (math::Packed<Packed>) {
      return packed[lane];
    } else {
      State state;
      state.for_each_field(packed, [&](auto& field, const auto& lanes) { field = lanes[lane]; });
      return state;
    }
  }

  /// The index of each lane: `first + lane * step`.
  template <class P>
  static auto indices(std::int64_t first, int step) {
    if constexpr (TakesIndex<Reducer, V>) {
      using Index = math::Rebind<std::int64_t, P>;
      return step == 0 ? Index(first) : Index::iota() + first;
    } else {
      return 0;
    }
  }

  /// Folds whole packs from the start of a row, and advances `done` past them.
  template <class P>
  static State fold_packs(const Reducer& reducer, const V* values, const Fold& fold, std::int64_t& done) {
    constexpr int n = P::lanes;
    const typename Reducer::template On<P> wide{};
    const auto add = [&](auto& state, std::int64_t at) {
      state = accumulate(wide, state, P::load(values + at), indices<P>(fold.first_index + at, 1));
    };
    auto total = wide.identity();
    std::int64_t i = 0;
    while (i + 4 * n <= fold.columns) {
      // Four chains hide the latency of each step. Their length, and so their error, is the same for any pack.
      auto a = wide.identity(), b = a, c = a, d = a;  // NOLINT(readability-isolate-declaration)
      const std::int64_t limit = i + 4 * n * cpu_tuning::max_serial_packs;
      for (const std::int64_t end = limit < fold.columns ? limit : fold.columns; i + 4 * n <= end; i += 4 * n) {
        for (int ahead = 0; ahead < 4 * n; ahead += 64 / int{sizeof(V)}) prefetch_ahead(values + i + ahead);
        add(a, i);
        add(b, i + n);
        add(c, i + 2 * n);
        add(d, i + 3 * n);
      }
      total = wide.combine(total, wide.combine(wide.combine(a, b), wide.combine(c, d)));
    }
    for (; i + n <= fold.columns; i += n) add(total, i);
    done = i;
    State low = lane_of(total, 0);
    State high = lane_of(total, 1);
    for (int lane = 2; lane < n; lane += 2) {
      low = reducer.combine(low, lane_of(total, lane));
      high = reducer.combine(high, lane_of(total, lane + 1));
    }
    return reducer.combine(low, high);
  }

  struct Rows {
    template <class Isa>
    static void run(const Fold* given) {
      const Fold fold = *given;
      const Reducer& reducer = object_at<Reducer>(fold.reducer);
      State* states = reinterpret_cast<State*>(fold.states);
      for (std::int64_t r = 0; r < fold.rows; ++r) {
        const V* values = row(fold, r);
        std::int64_t i = 0;
        State total = reducer.identity();
        if constexpr (HasPackForm<Reducer>) total = fold_packs<PackOf<Isa>>(reducer, values, fold, i);
        State rest = reducer.identity();
        for (; i < fold.columns; ++i) rest = accumulate(reducer, rest, values[i], fold.first_index + i);
        states[r] = reducer.combine(states[r], reducer.combine(total, rest));
      }
    }
  };

  /// Folds the pack of columns from `column` on, and keeps its lanes from `first_lane` on.
  template <class P>
  static void fold_pack_of_columns(const Reducer& reducer, const Fold& fold, std::int64_t column, int first_lane) {
    const typename Reducer::template On<P> wide{};
    auto packed = wide.identity();
    for (std::int64_t r = 0; r < fold.rows; ++r) {
      packed = accumulate(wide, packed, P::load(row(fold, r) + column), indices<P>(fold.first_index + r, 0));
    }
    State* states = reinterpret_cast<State*>(fold.states) + column;
    if constexpr (std::is_same_v<State, V>) {
      if (first_lane == 0) return wide.combine(P::load(states), packed).store(states);
    }
    for (int lane = first_lane; lane < P::lanes; ++lane) {
      states[lane] = reducer.combine(states[lane], lane_of(packed, lane));
    }
  }

  struct Columns {
    template <class Isa>
    static void run(const Fold* given) {
      const Fold fold = *given;
      const Reducer& reducer = object_at<Reducer>(fold.reducer);
      std::int64_t c = 0;
      if constexpr (HasPackForm<Reducer>) {
        constexpr int n = PackOf<Isa>::lanes;
        for (; c < fold.columns && fold.columns >= n; c += n) {
          const std::int64_t start = lesser(c, fold.columns - n);  // the last pack overlaps the one before
          fold_pack_of_columns<PackOf<Isa>>(reducer, fold, start, static_cast<int>(c - start));
        }
      }
      for (State* states = reinterpret_cast<State*>(fold.states); c < fold.columns; ++c) {
        State total = reducer.identity();
        for (std::int64_t r = 0; r < fold.rows; ++r) {
          total = accumulate(reducer, total, row(fold, r)[c], fold.first_index + r);
        }
        states[c] = reducer.combine(states[c], total);
      }
    }
  };

  static void reset(const Word* reducer, std::byte* states, std::int64_t count) {
    const State identity = object_at<Reducer>(reducer).identity();
    for (std::int64_t i = 0; i < count; ++i) new (reinterpret_cast<State*>(states) + i) State(identity);
  }

  static void merge(const Word* reducer, std::byte* into, const std::byte* from, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      State& state = reinterpret_cast<State*>(into)[i];
      state = object_at<Reducer>(reducer).combine(state, reinterpret_cast<const State*>(from)[i]);
    }
  }

  template <class T>
  static void finish_all(const Word* reducer, const std::byte* states, std::int64_t count, std::int64_t length,
                         std::byte* out, bool narrow) {
    for (std::int64_t i = 0; i < count; ++i) {
      const Compute<T> result = finish(object_at<Reducer>(reducer), reinterpret_cast<const State*>(states)[i], length);
      if (Float16<T> && narrow) {
        reinterpret_cast<T*>(out)[i] = static_cast<T>(result);
      } else {
        reinterpret_cast<Compute<T>*>(out)[i] = result;
      }
    }
  }
};

template <class Stage>
ReduceLoops reduce_loops() {
#if !defined(__CUDA_ARCH__)  // where a reducer without device annotations would be refused
  if constexpr (Stage::reduces) {
    using Loops = Folding<typename Stage::Reducer, Compute<typename Stage::Formula::value_type>>;
    return {compiled_for_this_cpu<typename Loops::Rows, const Fold*>(),
            compiled_for_this_cpu<typename Loops::Columns, const Fold*>(), &Loops::reset, &Loops::merge,
            &Loops::template finish_all<typename Stage::value_type>};
  }
#endif
  return {};
}

}  // namespace tensorkit::detail
