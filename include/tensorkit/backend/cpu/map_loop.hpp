#pragma once

// The one loop that is compiled for each formula and instruction set: contiguous packs in, contiguous packs out.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/simd/isa.hpp>
#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/scalar_lanes.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/formula.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/expr/reindex.hpp>

namespace tensorkit::detail {

/// A slot's elements for one run. With a mask of 0, `data` is one pack that serves for all.
struct RunSlot {
  const std::byte* data;
  std::int64_t mask;
};

struct Run {
  const RunSlot* slots;
  const Word* words;
  IndexFault* fault;
  /// Whether to round results to the formula's 16-bit type.
  bool narrow;
};

/// Computes elements `first` to `last`, a whole number of packs, into `out`, which stands for element `first`.
using MapLoop = void (*)(const Run* run, std::int64_t first, std::int64_t last, std::byte* out);

template <class Op, class... Vs>
concept TakesPacks = std::is_base_of_v<PointwiseOp, Op> && !Op::scalar_only && std::is_invocable_v<const Op&, Vs...>;

template <class A>
struct PackLanes {
  using Lanes = PackLanes;

  template <class T>
  using Value = Pack<T, A>;

  template <class T>
  static Value<T> splat(T value) {
    return Value<T>(value);
  }

  template <class Op, class... Ts>
  static auto apply(const Op& op, const Value<Ts>&... values) {
    if constexpr (TakesPacks<Op, Value<Ts>...>) {
      return op(values...);
    } else {
      using Result = Compute<decltype(op(Ts{}...))>;
      return Value<Result>::generate([&](int lane) { return static_cast<Result>(op(values[lane]...)); });
    }
  }

  static Value<bool> active() { return true; }
};

template <class L>
struct RunContext : L {
  const Word* words;
  IndexFault* fault;
  const RunSlot* slots;
  std::int64_t index;

  template <class Stored, int S>
  auto read() const {
    using InMemory = std::conditional_t<Float16<Stored>, Stored, Compute<Stored>>;
    const auto* at = reinterpret_cast<const InMemory*>(slots[S].data) + (index & slots[S].mask);
    prefetch_ahead(at);
    if constexpr (std::is_same_v<L, ScalarLanes>) {
      return static_cast<Compute<Stored>>(*at);
    } else {
      return L::template Value<Compute<Stored>>::load(at);
    }
  }

  template <int S>
  auto position() const {
    return read<std::int64_t, S>();
  }
};

/// The width of a pack: a formula's widest values fill a register.
constexpr int lanes_of(const Outline& outline, int register_bytes) {
  return outline.one_at_a_time ? 1 : register_bytes / outline.widest;
}

template <class F>
struct MapBody {
  using T = typename F::value_type;

  template <class Isa>
  static void run(const Run* run, std::int64_t first, std::int64_t last, std::byte* out) {
    loop<lanes_of(F::outline, Isa::register_bytes), Isa>(*run, first, last, out,
                                                         std::make_index_sequence<F::outline.slots>{},
                                                         std::make_index_sequence<F::outline.words>{});
  }

  template <int N, class Isa, std::size_t... S, std::size_t... W>
  static void loop(const Run& run, std::int64_t first, std::int64_t last, std::byte* out, std::index_sequence<S...>,
                   std::index_sequence<W...>) {
    using L = std::conditional_t<N == 1, ScalarLanes, PackLanes<Abi<Isa, N>>>;
    // Local copies, which the stores cannot alias, stay in registers.
    const RunSlot slots[] = {run.slots[S]..., {}};
    const Word words[] = {run.words[W]..., {}};
    IndexFault* const fault = run.fault;
    const bool narrow = Float16<T> && run.narrow;
    for (std::int64_t i = first; i < last; i += N) {
      const auto value = F::template evaluate<0, 0>(RunContext<L>{{}, words, fault, slots, i});
      prefetch_ahead(out + (i - first) * (narrow ? 2 : std::int64_t{sizeof(Compute<T>)}));
      if constexpr (N == 1) {
        reinterpret_cast<T*>(out)[i - first] = value;
      } else if (narrow) {
        if constexpr (Float16<T>) value.store(reinterpret_cast<T*>(out) + (i - first));
      } else {
        value.store(reinterpret_cast<Compute<T>*>(out) + (i - first));
      }
    }
  }
};

template <class F>
MapLoop map_loop() {
  return compiled_for_this_cpu<MapBody<F>, const Run*, std::int64_t, std::int64_t, std::byte*>();
}

}  // namespace tensorkit::detail
