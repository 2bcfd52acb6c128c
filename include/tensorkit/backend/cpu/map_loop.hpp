#pragma once

// The one loop that is compiled for each formula and instruction set: rows of contiguous packs in, and the same out.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/simd/isa.hpp>
#include <tensorkit/backend/cpu/simd/pack.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/backend/scalar_lanes.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/formula.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/expr/reindex.hpp>

namespace tensorkit::detail::cpu {

/// A position slot's value at index i of a row is its stream's, plus `offsets[i & mask]` and the lanes after it.
struct PositionTable {
  const std::int64_t* offsets;
  std::int64_t mask;
};

/// The width of a pack: a formula's widest values fill a register.
constexpr int lanes_of(const Outline& outline, int register_bytes) {
  return outline.one_at_a_time ? 1 : register_bytes / outline.widest;
}

constexpr std::int64_t slot_size(const Outline& outline, int slot) {
  return std::int64_t{1} << (outline.log_sizes >> (2 * slot) & 3);
}

template <class Stored>
using InMemory = std::conditional_t<Float16<Stored>, Stored, Compute<Stored>>;

template <class Op, class... Vs>
concept TakesPacks = std::is_base_of_v<PointwiseOp, Op> && !Op::scalar_only && std::is_invocable_v<const Op&, Vs...>;

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

template <class A>
struct PackLanes {
  using Lanes = PackLanes;

  template <class T>
  using Value = Pack<T, A>;

  template <class T>
  static Value<T> splat(T value) {
    return Value<T>(value);
  }

  /// Under Clang, `flatten` is what inlines a functor, a user's too.
  template <class Op, class... Ts>
  [[gnu::flatten]] static auto apply(const Op& op, const Value<Ts>&... values) {
    if constexpr (TakesPacks<Op, Value<Ts>...>) {
      return op(values...);
    } else {
      using Result = Compute<decltype(op(Ts{}...))>;
      return Value<Result>::generate([&](int lane) { return static_cast<Result>(op(values[lane]...)); });
    }
  }

  /// Nearly all the packs of `cat`, `roll`, `pad` or a selection of rows are one load, or none.
  template <class Stored>
  static auto apply(const Fetch<Stored>& fetch, const Value<std::int64_t>& address, const Value<bool>& active) {
    using Result = Value<Compute<Stored>>;
    const std::int64_t first = address[0];
    if (!(!active || address != Value<std::int64_t>::iota() + first).any()) {
      return Result::load(reinterpret_cast<const InMemory<Stored>*>(first * std::int64_t{sizeof(Stored)}));
    }
    if (!active.any()) return Result(0);
    // The other lanes read a zero, which needs no branch.
    alignas(8) static constexpr std::byte zero[8] = {};
    std::int64_t addresses[A::lanes];
    active.select(address, splat(address_of(zero) / std::int64_t{sizeof(Stored)})).store(addresses);
    if constexpr (Float16<Stored>) {
      const auto bits = [&](int lane) { return Fetch<std::uint16_t>{}(addresses[lane], true); };
      Stored narrow[A::lanes];
      Value<std::uint16_t>::generate(bits).store(reinterpret_cast<std::uint16_t*>(narrow));
      return Result::load(narrow);
    } else {
      return Result::generate([&](int lane) { return fetch(addresses[lane], true); });
    }
  }

  static auto apply(const ReportOutside& report, const Value<std::int64_t>& index, const Value<bool>& active) {
    if ((active && (index < 0 || index >= report.bound.extent)).any()) {
      for (int lane = 0; lane < A::lanes; ++lane) report(index[lane], active[lane]);
    }
    return index;
  }

  template <Requirement R, class T>
  static auto apply(const ReportInvalid<R>& report, const Value<T>& x, const Value<bool>& active) {
    if ((active && report.is_invalid(x)).any()) {
      for (int lane = 0; lane < A::lanes; ++lane) report(x[lane], active[lane]);
    }
    return x;
  }

  static Value<bool> active() { return true; }
};

/// A slot within one row. With a mask of 0, `data` is one pack that serves for all.
struct RowSlot {
  const std::byte* data;
  std::int64_t mask;
  std::int64_t position;
  std::int64_t step;
};

template <class L>
struct RunContext : L {
  const Word* words;
  IndexFault* fault;
  const RowSlot* slots;
  std::int64_t index;

  template <class Stored, int S>
  auto read() const {
    const auto* at = reinterpret_cast<const InMemory<Stored>*>(slots[S].data) + (index & slots[S].mask);
    if constexpr (std::is_same_v<L, ScalarLanes>) {
      return static_cast<Compute<Stored>>(*at);
    } else {
      return L::template Value<Compute<Stored>>::load(at);
    }
  }

  template <int S>
  auto position() const {
    return read<std::int64_t, S>() + (slots[S].position + index * slots[S].step);
  }
};

/// The streams are the slots, which are contiguous or constant along a row, and then the output. The sweep's table has
/// a PositionTable for each slot, if any needs one. A row is at least one pack. Its tail is a pack that overlaps the
/// one before, so that position never changes a value; a row that has a tail must therefore not be updated in place.
/// To write around the cache, the second pack likewise overlaps the first, so that the rest are aligned.
template <class F>
struct MapBody {
  using T = typename F::value_type;
  /// It then gains nothing from being compiled for each instruction set.
  static constexpr bool is_scalar = F::outline.one_at_a_time;

  template <class Isa>
  static void run(const Sweep* sweep, const std::int64_t* at, TileState* state) {
    loop<lanes_of(F::outline, Isa::register_bytes), Isa>(
        *sweep, at, *state, std::make_index_sequence<F::outline.slots>{}, std::make_index_sequence<F::outline.words>{});
  }

  template <int S, int N, class Isa>
  static RowSlot open(const Sweep& sweep, std::int64_t start, std::byte* spare) {
    if constexpr (contains(F::outline.positions, S)) {
      const PositionTable& table = static_cast<const PositionTable*>(sweep.table)[S];
      return {reinterpret_cast<const std::byte*>(table.offsets), table.mask, start, sweep.step[S]};
    } else {
      if (sweep.step[S] != 0) return {bytes_at(start), -1, 0, 0};
      if constexpr (N > 1) {
        using Bits = SignedOf<slot_size(F::outline, S)>;
        Bits bits;
        __builtin_memcpy(&bits, bytes_at(start), sizeof(bits));
        Pack<Bits, Abi<Isa, N>>(bits).store(reinterpret_cast<Bits*>(spare));
      }
      return {N > 1 ? spare : bytes_at(start), 0, 0, 0};
    }
  }

  template <class V, class S>
  static void store(const V& value, S* destination, std::int64_t cached_bits) {
    value.store(destination, (address_of(destination) & cached_bits) == 0);
  }

  template <int N, class Isa, std::size_t... S, std::size_t... W>
  static void loop(const Sweep& sweep, const std::int64_t* at, TileState& state, std::index_sequence<S...>,
                   std::index_sequence<W...>) {
    using L = std::conditional_t<N == 1, ScalarLanes, PackLanes<Abi<Isa, N>>>;
    constexpr int output = F::outline.slots;
    // Local copies, which the stores cannot alias, stay in registers.
    const Word words[] = {sweep.words[W]..., {}};
    const std::int64_t last = sweep.length - N;
    const bool narrow = Float16<T> && sweep.narrow;
    const int out_log_size = __builtin_ctz(narrow ? sizeof(T) : sizeof(Compute<T>));
    // A pack goes around the cache if its address has none of these bits.
    const std::int64_t cached_bits = sweep.bypass ? (N << out_log_size) - 1 : -1;
    std::int64_t wait = state.wait;
    [[maybe_unused]] alignas(Isa::register_bytes) std::byte spare[output + 1][Isa::register_bytes];
    for (std::int64_t r = 0; r < sweep.rows; ++r) {
      const RowSlot slots[] = {open<S, N, Isa>(sweep, at[S] + r * sweep.pitch[S], spare[S])..., {}};
      std::byte* const out = bytes_at(at[output] + r * sweep.pitch[output]);
      const std::int64_t lag = sweep.bypass ? (address_of(out) & cached_bits) >> out_log_size : 0;
      for (std::int64_t next = 0, after = N - lag; next < last + N; next = after, after += N) {
        const std::int64_t i = next < last ? next : last;
        state.tick(wait);
        const auto value = F::template evaluate<0, 0>(RunContext<L>{{}, words, &state.fault, slots, i});
        if constexpr (N == 1) {
          reinterpret_cast<T*>(out)[i] = value;
        } else if (narrow) {
          if constexpr (Float16<T>) store(value, reinterpret_cast<T*>(out) + i, cached_bits);
        } else {
          store(value, reinterpret_cast<Compute<T>*>(out) + i, cached_bits);
        }
      }
    }
    state.wait = wait;
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

template <class Body>
Loop compiled_loop() {
#if !defined(__CUDA_ARCH__)
  if constexpr (requires { requires Body::is_scalar; }) {
    return &baseline_entry<Body, const Sweep*, const std::int64_t*, TileState*>;
  } else
#endif
  {
    return compiled_for_this_cpu<Body, const Sweep*, const std::int64_t*, TileState*>();
  }
}

/// Runs one row of a map that may be shorter than a pack, or be updated in place. The tail goes first, by way of a
/// spare pack, and a short row is padded with its first element, so that spare lanes hold no bad index.
[[gnu::noinline]] inline void map_with_care(Loop loop, Sweep sweep, const std::int64_t* at, TileState* state,
                                            const Outline& outline, std::int64_t out_size) {
  const std::int64_t lanes = lanes_of(outline, register_bytes());
  const std::int64_t length = sweep.length;
  const std::int64_t body = length & -lanes;
  if (body == length) return loop(&sweep, at, state);
  const std::int64_t first = greater(length - lanes, 0);
  alignas(max_register_bytes) std::byte spare[max_streams][max_register_bytes];
  std::int64_t tail[max_streams];
  for (int s = 0; s < outline.slots; ++s) {
    tail[s] = at[s] + first * sweep.step[s];
    if (body > 0 || sweep.step[s] == 0 || contains(outline.positions, s)) continue;
    const std::int64_t size = sweep.step[s];
    for (std::int64_t b = 0; b < lanes * size; ++b)
      spare[s][b] = bytes_at(at[s])[b < length * size ? b : b & (size - 1)];
    tail[s] = address_of(spare[s]);
  }
  tail[outline.slots] = address_of(spare[outline.slots]);
  sweep.length = lanes;
  loop(&sweep, tail, state);
  sweep.length = body;
  if (body > 0) loop(&sweep, at, state);
  std::memcpy(bytes_at(at[outline.slots] + body * out_size), spare[outline.slots] + (body - first) * out_size,
              static_cast<std::size_t>((length - body) * out_size));
}

}  // namespace tensorkit::detail::cpu
