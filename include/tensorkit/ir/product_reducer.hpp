#pragma once

// The reducer for products. A floating one carries an exponent of its own beside its value, so no partial product
// overflows or underflows, and the order of the factors changes only the rounding.

#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit::detail {

/// Integers wrap.
template <class V>
struct Product {
  template <class P>
  using On = Product<P>;

  __attribute__((host, device)) V identity() const { return V(1); }
  __attribute__((host, device)) V accumulate(V state, V x) const { return math::multiply(state, x); }
  __attribute__((host, device)) V combine(V a, V b) const { return math::multiply(a, b); }
  __attribute__((host, device)) V finish(V state) const { return state; }
};

template <class V>
  requires std::is_floating_point_v<math::Scalar<V>>
struct Product<V> {
  template <class P>
  using On = Product<P>;
  using S = math::Scalar<V>;
  static constexpr bool takes_several = true;
  static constexpr bool folds_cached = true;

  /// Its square is still normal.
  static constexpr S radix = for_precision<V>(0x1p60F, 0x1p500);
  static constexpr S root_of_radix = for_precision<V>(0x1p30F, 0x1p250);
  static constexpr S log2_of_radix = for_precision<V>(60, 500);

  /// value * radix^exponent, with |value| between 1 / radix and radix. The exponent is -inf for 0, inf for an infinity
  /// and NaN for NaN, so adding exponents gives the right product of those too.
  struct State {
    V value;
    V exponent;

    void for_each_field(const auto& other, const auto& visit) {
      visit(value, other.value);
      visit(exponent, other.exponent);
    }
  };

  __attribute__((host, device)) State identity() const { return {V(1), V(0)}; }

  __attribute__((host, device)) State accumulate(const State& state, V x) const {
    State next{math::multiply(state.value, x), state.exponent};
    if (__builtin_expect(is_within(next.value, radix), true)) return next;
    if (is_within(next.value, radix * radix)) return normalized(next);
    return combine(state, split(x));
  }

  template <int N>
  __attribute__((host, device)) State accumulate_several(const State& state, const V (&xs)[N], int /*first*/,
                                                         int /*gap*/) const {
    Unchecked product{state.value, V(1)};
    for (const V x : xs) product = product.times(x);
    if (__builtin_expect(product.least >= 1 / radix && math::abs(product.value) <= radix, true)) {
      return {product.value, state.exponent};
    }
    return product.is_in_range() ? normalized({product.value, state.exponent}) : carefully_times(state, xs);
  }

  /// The state, in packs, of values in the CPU's cache, which `fold(reducer)` goes over.
  template <class Fold>
  static State fold_cached(const V& /*first*/, std::int64_t /*count*/, const Fold& fold) {
    const Unchecked product = fold(UncheckedFolding{});
    if (__builtin_expect(product.is_in_range(), true)) return normalized({product.value, V(0)});
    return fold(Product{});
  }

  /// Replaces each of `xs` with the product of all factors up to it. `exclusive_scan(the product of xs)` gives that of
  /// the factors before them.
  template <int N, class Scan>
  __attribute__((host, device)) void scan_several(V (&xs)[N], const Scan& exclusive_scan) const {
    State state = identity();
    bool is_moderate = true;
    for (const V x : xs) {
      state.value = math::multiply(state.value, x);
      is_moderate &= is_within(state.value, radix);
    }
    if (__builtin_expect(!is_moderate, false)) state = carefully_times(identity(), xs);
    state = normalized(exclusive_scan(state));
    if (__builtin_expect(is_moderate, true)) {
      for (V& x : xs) x = finish(state = {math::multiply(state.value, x), state.exponent});
    } else {
#if defined(__CUDA_ARCH__)
#pragma unroll
#endif
      for (V& x : xs) x = finish(state = combine(state, split(x)));
    }
  }

  __attribute__((host, device)) static State combine(const State& a, const State& b) {
    return normalized({math::multiply(a.value, b.value), a.exponent + b.exponent});
  }

  /// Also right for a value that is a further root of the radix from 1.
  __attribute__((host, device)) static V finish(const State& state) {
    // The scale may be beyond the type's range, so its root is applied twice. Only the second product rounds.
    using Bits = std::make_unsigned_t<SignedOf<sizeof(S)>>;
    const V log2 = math::minimum(math::maximum(state.exponent * (log2_of_radix / 2), V(1 - bias)), V(bias - 1));
    const V root = math::bit_cast<S>(math::bit_cast<Bits>(log2 + (last_place + bias)) << fraction_bits);
    return math::multiply(math::multiply(state.value, root), math::select(math::isnan(log2), log2, root));
  }

  /// Any number as a state.
  __attribute__((host, device)) static State split(V x) {
    const State finite = normalized(normalized({x, V(0)}));
    const V size = math::abs(x);
    const math::Mask<V> is_ordinary = size > V(0) && size < V(SafeRange<V>::infinity);
    return {math::select(is_ordinary, finite.value, math::copysign(V(1), x)),
            math::select(is_ordinary, finite.exponent, math::select(size == V(0), V(-SafeRange<V>::infinity), size))};
  }

 private:
  /// A plain product, and the least size that it had on the way. An overflow needs no record, since it lasts.
  struct Unchecked {
    V value;
    V least;

    void for_each_field(const auto& other, const auto& visit) {
      visit(value, other.value);
      visit(least, other.least);
    }

    __attribute__((host, device)) Unchecked times(V x) const {
      const V product = math::multiply(value, x);
      if constexpr (math::Packed<V>) {
        return {product, math::detail::at_most(least, math::abs(product))};
      } else {
        return {product, math::minimum(least, math::abs(product))};
      }
    }

    __attribute__((host, device)) bool is_in_range() const {
      return math::all(least >= V(1 / (radix * radix)) && math::abs(value) <= V(radix * radix));
    }
  };

  struct UncheckedFolding {
    Unchecked identity() const { return {V(1), V(1)}; }
    Unchecked accumulate(const Unchecked& state, const V& x) const { return state.times(x); }
    Unchecked combine(const Unchecked& a, const Unchecked& b) const {
      return Unchecked{a.value, math::detail::at_most(a.least, b.least)}.times(b.value);
    }
  };

  static constexpr S bias = std::numeric_limits<S>::max_exponent - 1;
  static constexpr int fraction_bits = std::numeric_limits<S>::digits - 1;
  /// Adding this to a small whole number leaves that in the low bits.
  static constexpr S last_place = 1 / std::numeric_limits<S>::epsilon();

  template <int N>
  __attribute__((host, device)) static State carefully_times(State state, const V (&xs)[N]) {
    for_each_in_turn(xs, [&](V x) { state = combine(state, split(x)); });
    return state;
  }

  __attribute__((host, device)) static bool is_within(V value, S bound) {
    return math::all(math::abs(value) >= V(1 / bound) && math::abs(value) <= V(bound));
  }

  /// Moves one digit between the value and the exponent, if that brings the value nearer to 1.
  __attribute__((host, device)) static State normalized(const State& state) {
    const math::Mask<V> is_large = math::abs(state.value) > V(root_of_radix);
    const math::Mask<V> is_small = math::abs(state.value) < V(1 / root_of_radix);
    return {state.value * math::select(is_large, V(1 / radix), math::select(is_small, V(radix), V(1))),
            state.exponent + math::select(is_large, V(1), math::select(is_small, V(-1), V(0)))};
  }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
