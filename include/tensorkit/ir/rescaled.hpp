#pragma once

// Keeps a sum of values, or of their squares, within the range of its type. The state carries a unit, a power of two by
// which every value was divided. Values are added as they are while the unit is 1 and the sums stay in range, so
// ordinary data pays for one check. Otherwise they are added again, in the unit of the largest.

#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// The constant that suits the precision of V, which is a scalar or a pack.
template <class V>
constexpr math::Scalar<V> for_precision(float for_float, double for_double) {
  if constexpr (std::is_same_v<math::Scalar<V>, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

template <class V>
struct SafeRange {
  using S = math::Scalar<V>;
  /// The least normal number. It and its reciprocal bound the units.
  static constexpr S least_unit = std::numeric_limits<S>::min();
  static constexpr S infinity = std::numeric_limits<S>::infinity();
  static constexpr S nan = std::numeric_limits<S>::quiet_NaN();
  /// Values between this and its reciprocal need no unit.
  static constexpr S moderate = for_precision<V>(0x1p30F, 0x1p400);
  /// 2^47 sums of this size can be combined without overflow.
  static constexpr S greatest_sum = for_precision<V>(0x1p80F, 0x1p900);
  /// A value whose square is this large differs from its neighbours by a distance whose square is still normal.
  static constexpr S least_squares = for_precision<V>(0x1p-66F, 0x1p-850);
};

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// The greatest power of two that is at most |x|, within the bounds of a unit. NaN gives the largest.
template <class V>
__attribute__((host, device)) V unit_below(V x) {
  using S = math::Scalar<V>;
  using Bits = SignedOf<sizeof(S)>;
  const V power = math::bit_cast<S>(math::bit_cast<Bits>(x) & math::bit_cast<Bits>(V(SafeRange<V>::infinity)));
  return math::minimum(math::maximum(power, V(SafeRange<V>::least_unit)), V(1 / SafeRange<V>::least_unit));
}

/// 1 / unit, by negating the exponent. A GPU would call a subroutine to divide.
template <class V>
__attribute__((host, device)) V inverse_of_unit(V unit) {
  using Bits = std::make_unsigned_t<SignedOf<sizeof(math::Scalar<V>)>>;
  const auto one = math::bit_cast<Bits>(V(1));
  return math::bit_cast<math::Scalar<V>>(one + one - math::bit_cast<Bits>(unit));
}

/// Calls `visit` on the first `count` of `xs` from one copy of its code, for a path that is seldom taken. Indexing them
/// in a loop would put them in a GPU's local memory, so they move up through their registers instead.
template <class V, int N, class Visit>
__attribute__((host, device)) void for_each_in_turn(const V (&xs)[N], const Visit& visit, int count = N) {
  V waiting[N];
  for (int k = 0; k < N; ++k) waiting[k] = xs[k];
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int turn = 0; turn < count; ++turn) {
    visit(waiting[0]);
    for (int k = 1; k < N; ++k) waiting[k - 1] = waiting[k];
  }
}

/// A fold of packs for the greatest |x * factor + offset|.
template <class P>
struct GreatestDistance {
  static constexpr int chains = 2;
  P factor;
  P offset;

  P identity() const { return P(0); }
  P accumulate(const P& state, const P& x) const { return combine(state, math::abs(math::fma(x, factor, offset))); }
  P combine(const P& a, const P& b) const { return math::detail::at_least(a, b); }
};

/// All of a reducer but its `finish`. `Sums` is a state without a unit, which has these members:
///
///   empty(), plus(x), plus_several(xs), merged(other)   The usual steps of a reduction.
///   times(factor)                                       The state of the same values, each multiplied by `factor`.
///   is_in_range()                                       Whether nothing was lost, and there is room to merge.
///   can_underflow, is_zero()                            Whether small values need a unit too; whether all were 0.
///   ignores_zeros                                       Whether a 0 leaves the sums as they are.
///   of_cached(first, count, factor, fold)               The state of values times `factor`; see `fold_cached`.
template <template <class> class Sums, class V>
struct Rescaled {
  static constexpr bool takes_several = true;
  static constexpr bool folds_cached = true;
  /// If so, a run of equal values must not be filled up with the neutral value.
  static constexpr bool notes_equal_values = requires(Sums<V> sums) { sums.common; };

  struct State {
    Sums<V> sums;
    V unit;

    void for_each_field(const auto& other, const auto& visit) {
      sums.for_each_field(other.sums, visit);
      visit(unit, other.unit);
    }
  };

  __attribute__((host, device)) State identity() const { return {Sums<V>::empty(), V(1)}; }

  __attribute__((host, device)) V neutral_value() const
    requires Sums<V>::ignores_zeros
  {
    return V(0);
  }

  __attribute__((host, device)) State accumulate(const State& state, V x) const {
    const Sums<V> next = state.sums.plus(x);
    // Zeros are common, and their squares have not underflowed.
    if (__builtin_expect(state.unit == 1 && (next.is_in_range() || (Sums<V>::can_underflow && x == 0)), true)) {
      return {next, state.unit};
    }
    const V unit = unit_for(math::abs(x));
    return combine(state, {Sums<V>::empty().plus(x * inverse_of_unit(unit)), unit});
  }

  template <int N>
  __attribute__((host, device)) State accumulate_several(const State& state, const V (&xs)[N], int /*first*/,
                                                         int /*gap*/) const {
    const Sums<V> next = state.sums.plus_several(xs);
    if (__builtin_expect(state.unit == 1 && next.is_in_range(), true)) return {next, state.unit};
    bool are_zeros = Sums<V>::can_underflow && state.unit == 1;
    for (const V x : xs) are_zeros &= x == 0;
    if (are_zeros) return {next, state.unit};
    State result = state;
    for_each_in_turn(xs, [&](V x) { result = accumulate(result, x); });
    return result;
  }

  __attribute__((host, device)) static State combine(State a, State b) {
    if (__builtin_expect(math::any(a.unit != b.unit), false)) {
      V unit = math::maximum(a.unit, b.unit);
      if constexpr (Sums<V>::can_underflow) {
        unit = math::select(a.sums.is_zero(), b.unit, math::select(b.sums.is_zero(), a.unit, unit));
      }
      a = {a.sums.times(a.unit * inverse_of_unit(unit)), unit};
      b = {b.sums.times(b.unit * inverse_of_unit(unit)), unit};
    }
    return {a.sums.merged(b.sums), a.unit};
  }

  /// The state, in packs, of `count` values that begin with `first`. They are in the CPU's cache, so `fold(reducer)`
  /// may go over them several times, and their range is checked only once.
  template <class Fold>
  static State fold_cached(const V& first, std::int64_t count, const Fold& fold) {
    V unit(1);
    V factor(1);
    for (bool is_rescaled = false;; is_rescaled = true) {
      const Sums<V> sums = Sums<V>::of_cached(first * factor, count, factor, fold);
      if (__builtin_expect(is_rescaled || math::all(sums.is_in_range()), true)) return {sums, unit};
      unit = unit_for(fold(GreatestDistance<V>{V(1), V(0)}));
      if (math::all(unit == V(1))) return {sums, unit};
      factor = inverse_of_unit(unit);
    }
  }

 private:
  __attribute__((host, device)) static V unit_for(V largest) {
    math::Mask<V> needs_none = largest <= V(SafeRange<V>::moderate);
    if constexpr (Sums<V>::can_underflow) {
      needs_none = needs_none && (largest >= V(1 / SafeRange<V>::moderate) || largest == V(0));
    }
    return math::select(needs_none, V(1), unit_below(largest));
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
