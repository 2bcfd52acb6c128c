#pragma once

// The microkernel that evaluates a pointwise formula. It is the only loop that is compiled for each formula, once for
// each instruction set. It loads a pack (a SIMD vector) from each input slot, evaluates the formula, and stores a pack.
//
// There is no scalar or masked remainder loop, which would compile the formula a second time and could round
// differently. The last pack of a row is instead moved back to end with the row. With 8 lanes, a row of 20 elements is
// computed as [0, 8), [8, 16) and [12, 20). So an element's position never changes its value.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>
#include <tensorkit/simd/isa.hpp>
#include <tensorkit/simd/pack.hpp>

namespace tensorkit::detail::cpu {

/// Describes a position slot, whose values are indices that no memory holds. The pack at element i of a row is the pack
/// at `offsets[i & mask]`, plus the slot's start and i times its inner stride.
struct PositionTable {
  const std::int64_t* offsets;
  std::int64_t mask;
};

/// Returns the number of lanes in a formula's packs, at which its widest type fills one register.
constexpr int lanes_of(const Outline& outline, int register_bytes) {
  return outline.one_at_a_time ? 1 : register_bytes / outline.widest;
}

/// Returns the size in bytes of a slot's elements.
constexpr std::int64_t slot_size(const Outline& outline, int slot) {
  return std::int64_t{1} << (outline.log_sizes >> (2 * slot) & 3);
}

/// The type through which packs load a stored element.
template <class Stored>
using InMemory = std::conditional_t<NarrowFloat<Stored>, Stored, Compute<Stored>>;

/// The number of slots that a formula may differentiate.
template <class F>
inline constexpr int gradients_of = 0;

template <class F>
  requires(F::gradient_slots != 0)
inline constexpr int gradients_of<F> = std::popcount(F::gradient_slots);

/// A functor that accepts packs. Any other is called once for each lane.
template <class Op, class... Vs>
concept TakesPacks = std::is_base_of_v<PointwiseOp, Op> && !Op::scalar_only && std::is_invocable_v<const Op&, Vs...>;

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// The operations on packs with which a formula is evaluated.
template <class A>
struct PackLanes {
  using Lanes = PackLanes;

  template <class T>
  using Value = Pack<T, A>;

  template <class T>
  static Value<T> splat(T value) {
    return Value<T>(value);
  }

  /// Applies a functor. Under Clang, `flatten` is what inlines it, whether it is built in or a user's.
  template <class Op, class... Ts>
  [[gnu::flatten]] static auto apply(const Op& op, const Value<Ts>&... values) {
    if constexpr (TakesPacks<Op, Value<Ts>...>) {
      return op(values...);
    } else {
      using Result = Compute<decltype(op(Ts{}...))>;
      return Value<Result>::generate([&](int lane) { return static_cast<Result>(op(values[lane]...)); });
    }
  }

  /// A gather. Nearly all packs of `cat`, `roll`, `pad` or a selection of rows are contiguous or inactive, and take one
  /// load or none.
  template <class Stored>
  static auto apply(const Fetch<Stored>& fetch, const Value<std::int64_t>& address, const Value<bool>& active) {
    using Result = Value<Compute<Stored>>;
    const std::int64_t first = address[0];
    if (!(!active || address != Value<std::int64_t>::iota() + first).any()) {
      return Result::load(reinterpret_cast<const InMemory<Stored>*>(first * std::int64_t{sizeof(Stored)}));
    }
    if (!active.any()) return Result(0);
    // Inactive lanes read a zero, which needs no branch.
    alignas(8) static constexpr std::byte zero[8] = {};
    std::int64_t addresses[A::lanes];
    active.select(address, splat(address_of(zero) / std::int64_t{sizeof(Stored)})).store(addresses);
    if constexpr (NarrowFloat<Stored>) {
      using Bits = SignedOf<sizeof(Stored)>;
      const auto bits = [&](int lane) { return Fetch<Bits>{}(addresses[lane], true); };
      Stored narrow[A::lanes];
      Value<Bits>::generate(bits).store(reinterpret_cast<Bits*>(narrow));
      return Result::load(narrow);
    } else {
      return Result::generate([&](int lane) { return fetch(addresses[lane], true); });
    }
  }

  /// Checks a pack of indices at once, and goes lane by lane only to report a failure.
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

/// An input slot within one row. The pack at element i is at `data + (i & mask)`, counted in elements, so a mask of 0
/// repeats one pack without a branch. Only position slots use the last two members.
struct RowSlot {
  const std::byte* data;
  std::int64_t mask;
  std::int64_t position;
  std::int64_t position_stride;
};

/// Gives a formula its parameters, and the packs of its slots at element `index` of a row.
template <class L>
struct RowContext : L {
  const Param* params;
  Fault* fault;
  const RowSlot* slots;
  std::int64_t index;

  template <class Stored, int S>
  auto read() const {
    const auto* first = reinterpret_cast<const InMemory<Stored>*>(slots[S].data) + (index & slots[S].mask);
    if constexpr (std::is_same_v<L, ScalarLanes>) {
      return static_cast<Compute<Stored>>(*first);
    } else {
      return L::template Value<Compute<Stored>>::load(first);
    }
  }

  template <int S>
  auto position() const {
    return read<std::int64_t, S>() + (slots[S].position + index * slots[S].position_stride);
  }
};

/// Receives the gradients of F's slots for one pack. It sums those that the step has chosen, and stores those that
/// other steps have, so that one sweep through the formula serves them all.
template <class F, class L>
struct GradientRouter {
  using V = Compute<typename F::value_type>;
  using Value = typename L::template Value<V>;

  std::uint32_t chosen;
  const GradientSink* sinks;
  std::int64_t others;
  Value total = L::splat(V{0});

  template <int S>
  void receive(const Value& grad) {
    if ((chosen >> S & 1) != 0) {
      total = math::add(total, grad);
    } else if (const GradientSink& sink = sinks[std::popcount(F::gradient_slots & ((1U << S) - 1))]; sink.is_used) {
      V* const place = reinterpret_cast<V*>(others + sink.offset);
      if constexpr (std::is_same_v<L, ScalarLanes>) {
        *place = math::add(sink.adds ? *place : V{0}, grad);
      } else {
        math::add(sink.adds ? Value::load(place) : Value(0), grad).store(place);
      }
    }
  }
};

/// The microkernel of formula F. Its arrays are the slots, each contiguous or constant along a row, and then the
/// output. With `args.sinks`, a buffer for other gradients follows. If the formula has position slots, `args.table` has
/// a PositionTable for each slot.
///
/// A row must be at least one pack long. A row with a tail must not be updated in place, since the overlapping pack
/// would read values that have already been written. With non-temporal stores, the second pack likewise overlaps the
/// first, so that the packs after it are aligned.
template <class F>
struct MapMicrokernel {
  using T = typename F::value_type;
  /// A formula that cannot use SIMD is compiled for the baseline instruction set only.
  static constexpr bool is_scalar = F::outline.one_at_a_time;

  template <class Isa>
  static void run(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
    run_rows<lanes_of(F::outline, Isa::register_bytes), Isa>(*args, starts, *tile_state,
                                                             std::make_index_sequence<F::outline.slots>{},
                                                             std::make_index_sequence<F::outline.params>{});
  }

  /// Prepares slot S for a row. A value that is constant along the row is repeated into the pack `broadcast`.
  template <int S, int N, class Isa>
  static RowSlot slot_in_row(const MicrokernelArgs& args, std::int64_t start, std::byte* broadcast) {
    if constexpr (contains(F::outline.positions, S)) {
      const PositionTable& table = static_cast<const PositionTable*>(args.table)[S];
      return {reinterpret_cast<const std::byte*>(table.offsets), table.mask, start, args.inner_stride[S]};
    } else {
      if (args.inner_stride[S] != 0) return {bytes_at(start), -1, 0, 0};
      if constexpr (N > 1) {
        using Bits = SignedOf<slot_size(F::outline, S)>;
        Bits bits;
        __builtin_memcpy(&bits, bytes_at(start), sizeof(bits));
        Pack<Bits, Abi<Isa, N>>(bits).store(reinterpret_cast<Bits*>(broadcast));
      }
      return {N > 1 ? broadcast : bytes_at(start), 0, 0, 0};
    }
  }

  template <class L>
  static auto evaluate(const RowContext<L>& context, [[maybe_unused]] const GradientSink* sinks,
                       [[maybe_unused]] std::int64_t others) {
    if constexpr (gradients_of<F> > 1) {
      GradientRouter<F, L> router{object_at<std::uint32_t>(context.params), sinks,
                                  others + context.index * std::int64_t{sizeof(Compute<T>)}};
      F::pull(context, router);
      return router.total;
    } else {
      return F::template evaluate<0, 0>(context);
    }
  }

  template <int N, class Isa, std::size_t... S, std::size_t... W>
  static void run_rows(const MicrokernelArgs& args, const std::int64_t* starts, TileState& tile_state,
                       std::index_sequence<S...>, std::index_sequence<W...>) {
    using L = std::conditional_t<N == 1, ScalarLanes, PackLanes<Abi<Isa, N>>>;
    constexpr int output = F::outline.slots;
    // The stores cannot alias a local copy of the parameters, so it stays in registers.
    const Param params[] = {args.params[W]..., {}};
    const std::int64_t last = args.length - N;
    const bool narrow = NarrowFloat<T> && args.narrow;
    const int out_log_size = __builtin_ctz(narrow ? sizeof(T) : sizeof(Compute<T>));
    const std::int64_t alignment_mask = args.non_temporal ? (N << out_log_size) - 1 : 0;
    static constexpr GradientSink no_sinks[gradients_of<F> + 1] = {};
    const GradientSink* const sinks = args.sinks ? args.sinks : no_sinks;
    std::int64_t countdown = tile_state.countdown;
    [[maybe_unused]] alignas(Isa::register_bytes) std::byte broadcasts[output + 1][Isa::register_bytes];
    for (std::int64_t r = 0; r < args.rows; ++r) {
      const auto start = [&](int array) { return starts[array] + r * args.outer_stride[array]; };
      const RowSlot slots[] = {slot_in_row<S, N, Isa>(args, start(S), broadcasts[S])..., {}};
      const std::int64_t out = start(output);
      const std::int64_t others = gradients_of<F> > 1 && args.sinks ? start(output + 1) : 0;
      // The inner loop runs through packs that do not overlap, up to the next prefetch.
      for (std::int64_t next = 0; next < last + N;) {
        const std::int64_t first = min(next, last);
        const std::int64_t misalignment = ((out + (first << out_log_size)) & alignment_mask) >> out_log_size;
        const bool bypass = alignment_mask != 0 && misalignment == 0;
        const std::int64_t packs = misalignment != 0 ? 1 : min((last - first) / N + 1, countdown);
        for (std::int64_t i = first; i < first + packs * N; i += N) {
          const auto value = evaluate(RowContext<L>{{}, params, &tile_state.fault, slots, i}, sinks, others);
          if constexpr (N == 1) {
            reinterpret_cast<T*>(out)[i] = value;
          } else if (narrow) {
            if constexpr (NarrowFloat<T> && std::is_same_v<F, Slot<T>>) {
              // A copy needs no conversions.
              using Bits = SignedOf<sizeof(T)>;
              const auto* const from = reinterpret_cast<const Bits*>(slots[0].data) + (i & slots[0].mask);
              Pack<Bits, Abi<Isa, N>>::load(from).store(reinterpret_cast<Bits*>(out) + i, bypass);
            } else if constexpr (NarrowFloat<T>) {
              value.store(reinterpret_cast<T*>(out) + i, bypass);
            }
          } else {
            value.store(reinterpret_cast<Compute<T>*>(out) + i, bypass);
          }
        }
        next = first + packs * N - (first < last ? misalignment : 0);
        countdown -= packs - 1;
        tile_state.tick(countdown);
      }
    }
    tile_state.countdown = countdown;
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// Returns `Body::run` as compiled for the instruction set in use.
template <class Body>
Microkernel compiled_microkernel() {
#if !defined(__CUDA_ARCH__)
  if constexpr (requires { requires Body::is_scalar; }) {
    return &baseline_entry<Body, const MicrokernelArgs*, const std::int64_t*, TileState*>;
  } else
#endif
  {
    return compiled_for_this_cpu<Body, const MicrokernelArgs*, const std::int64_t*, TileState*>();
  }
}

/// Runs a map over one row that may be shorter than a pack, or be updated in place. The tail is computed first, into a
/// buffer, while its inputs are still unchanged, and is copied out last. A short row is padded with its first element,
/// so that the extra lanes hold no bad index.
[[gnu::noinline]] inline void map_with_buffered_tail(Microkernel microkernel, MicrokernelArgs args,
                                                     const std::int64_t* starts, TileState* tile_state,
                                                     const Outline& outline, std::int64_t out_size) {
  const std::int64_t lanes = lanes_of(outline, register_bytes());
  const std::int64_t length = args.length;
  const std::int64_t body = length & -lanes;
  if (body == length) return microkernel(&args, starts, tile_state);
  const std::int64_t first = max(length - lanes, 0);
  alignas(max_register_bytes) std::byte buffers[max_arrays][max_register_bytes];
  std::int64_t tail[max_arrays];
  for (int s = 0; s < outline.slots; ++s) {
    tail[s] = starts[s] + first * args.inner_stride[s];
    if (body > 0 || args.inner_stride[s] == 0 || contains(outline.positions, s)) continue;
    const std::int64_t size = args.inner_stride[s];
    for (std::int64_t b = 0; b < lanes * size; ++b)
      buffers[s][b] = bytes_at(starts[s])[b < length * size ? b : b & (size - 1)];
    tail[s] = address_of(buffers[s]);
  }
  tail[outline.slots] = address_of(buffers[outline.slots]);
  args.length = lanes;
  microkernel(&args, tail, tile_state);
  args.length = body;
  if (body > 0) microkernel(&args, starts, tile_state);
  std::memcpy(bytes_at(starts[outline.slots] + body * out_size), buffers[outline.slots] + (body - first) * out_size,
              static_cast<std::size_t>((length - body) * out_size));
}

}  // namespace tensorkit::detail::cpu
