#pragma once

// Exponentials of packs: exp(x) = 2^n exp(r), with n whole and |r| at most log(2) / 2.

#include <type_traits>

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

inline constexpr double log2_e = 1.4426950408889634;
inline constexpr double ln_2 = 0.6931471805599453;

/// Past this magnitude, exp and exp2 are zero or infinite; up to it, n is a valid `Exponent`.
template <class V>
V exp_limit() {
  return by_precision<V>(160, 1100);
}

template <class V>
V clamp_for_exp(const V& x) {
  return at_most(at_least(x, -exp_limit<V>()), exp_limit<V>());
}

/// x - n log(2).
template <class V>
V exp_remainder(const V& x, const V& n) {
  return fma(n, -Table<V>::ln2[1], hidden(fma(n, -Table<V>::ln2[0], x)));
}

template <class V>
V reduced_exp(const V& r) {
  return fma(fma(polynomial(r, Table<V>::exp), r, 1), r, 1);
}

template <class V>
V reduced_expm1(const V& r) {
  return fma(polynomial(r, Table<V>::exp), r * r, r);
}

/// exp(x) * 2^Shift, for x within `exp_limit`.
template <int Shift, class V>
V scaled_exp(const V& x) {
  const auto n = Exponent<V, Shift>::nearest_product(x, log2_e);
  return scale(reduced_exp(exp_remainder(x, n.value)), n);
}

/// exp(x), for x within `exp_limit`. A table for the fraction of n halves the polynomial of a double.
template <TakesPieces V>
V exp_in_pieces(const V& x) {
  const auto n = Whole<V, 0, piece_count<V>>::nearest_product(x, log2_e);
  const V r = exp_remainder(x, n.value);
  const V power = V::Instructions::look_up(Table<V>::exp_pieces, n.bits);
  return V::Instructions::scale(fma(polynomial(r, Table<V>::piece_exp), power * r, power), n.value);
}

/// exp(x), for x within `exp_limit`.
template <class V>
V bounded_exp(const V& x) {
  if constexpr (TakesPieces<V> && std::is_same_v<Scalar<V>, double>) {
    return exp_in_pieces(x);
  } else {
    return scaled_exp<0>(x);
  }
}

/// The same for an x that is not positive. The polynomial is scaled down and the power of two up, so that the power is
/// normal even where the result is not.
template <class V>
V exp_of_negative(const V& x) {
  if constexpr (requires { V::Instructions::scale(x, x); }) {
    return bounded_exp(at_least(x, -exp_limit<V>()));
  } else {
    constexpr int shift = 64;
    constexpr Scalar<V> unit = 0x1p-64;
    constexpr Scaled scaled(Table<V>::exp, unit);
    const V bounded = at_least(x, by_precision<V>(-110, -750));
    const auto n = NormalExponent<V, shift>::nearest_product(bounded, log2_e);
    const V r = exp_remainder(bounded, n.value);
    return fma(fma(polynomial(r, scaled.values), r, unit), r, unit) * power_of_two(n);
  }
}

/// expm1(x) * 2^Shift, where 2^(n + Shift) is normal. A negative shift puts off overflow.
template <int Shift, class V>
V scaled_expm1(const V& x) {
  const auto n = NormalExponent<V, Shift>::nearest_product(x, log2_e);
  const V power = power_of_two(n);
  return fma(reduced_expm1(exp_remainder(x, n.value)), power, hidden(power - (1.0 / (1 << -Shift))));
}

/// expm1(x) where 2^n is normal. Takes log(2) in one piece, so its error grows with n: it is for
/// functions that level off faster than that.
template <class V>
V short_expm1(const V& x) {
  const auto n = NormalExponent<V>::nearest_product(x, log2_e);
  const V power = power_of_two(n);
  return fma(reduced_expm1(fma(n.value, -ln_2, x)), power, hidden(power - 1));
}

/// `x` where it is too small for a function of slope 1 to change, otherwise `result`. Keeps -0 and
/// the last bits of subnormals.
template <class V>
V unless_tiny(const V& x, const V& result) {
  return select(abs(x) < 0x1p-60, x, result);
}

}  // namespace detail

template <FloatingPack V>
V exp(const V& x) {
  return detail::bounded_exp(detail::clamp_for_exp(x));
}

namespace detail {

/// exp of floats, with a relative error below (5 + 1.3 |x|) / 2^24.
template <class V>
V rough_exp(const V& x) {
  if constexpr (requires { V::Instructions::fraction(x); }) {
    const V exponent = x * log2_e;
    const V f = V::Instructions::fraction(exponent);
    return V::Instructions::scale(fma(polynomial(f, Table<V>::rough_exp2), f, 1), exponent);
  } else {
    return math::exp(x);
  }
}

}  // namespace detail

template <FloatingPack V>
V exp2(const V& x) {
  const V clamped = detail::clamp_for_exp(x);
  const auto n = detail::Exponent<V>::nearest(clamped);
  return detail::scale(detail::reduced_exp((clamped - n.value) * detail::ln_2), n);
}

template <FloatingPack V>
V expm1(const V& x) {
  // The result is -1 below the first bound and infinite above the second.
  const V clamped = detail::at_most(detail::at_least(x, -40), detail::by_precision<V>(88.9, 709.9));
  return detail::unless_tiny(x, detail::scaled_expm1<-1>(clamped) * 2);
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
