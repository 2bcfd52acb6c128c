#pragma once

// Functions of packs that have a formula for the common arguments, and call the scalar function on the other lanes.

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/logarithm.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>
#include <tensorkit/simd/pack.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

/// lgamma for positive, finite x.
template <class V>
V positive_lgamma(const V& x) {
  constexpr int stirling_from = 8;
  const Mask<V> large = x >= stirling_from;

  // gamma(x + 1) = x gamma(x) leads from x to 2 + t, up by dividing or down by multiplying.
  const V whole = round(x);
  const V t = x - whole;
  V factor = select(whole == 0, fma(x, x, x), select(whole == 1, x, V(1)));
  for (int k = 2; k < stirling_from; ++k) {
    factor = select(whole > k, factor * (t + k), factor);
  }
  const V logarithm = log(select(large, x, factor));
  const V shifted = fma(polynomial(t, Table<V>::lgamma), t, select(whole < 2, -logarithm, logarithm));

  // Stirling's series; its coefficients are B(2k) / (2k (2k - 1)).
  using T = Scalar<V>;
  static constexpr T stirling[] = {T(-3617) / 122400, T(1) / 156,  T(-691) / 360360, T(1) / 1188,
                                   T(-1) / 1680,      T(1) / 1260, T(-1) / 360,      T(1) / 12};
  constexpr double half_log_2_pi = 0.9189385332046728;
  const V inverse = 1 / at_most(at_least(x, 1), 0x1p40);  // Keeps its square normal.
  const V tail = fma(polynomial(inverse * inverse, stirling), inverse, half_log_2_pi - 0.5);
  return select(large, fma(x - 0.5, logarithm - 1, tail), shifted);
}

}  // namespace detail

template <FloatingPack V>
V lgamma(const V& x) {
  // The reflection formula would cancel at the zeros that lie between the negative integers.
  const Mask<V> ordinary = x > 0 && x < detail::infinity<V>;
  const V result = detail::positive_lgamma(select(ordinary, x, V(1)));
  if (rarely(!ordinary)) {
    return V::generate([&](int i) { return ordinary[i] ? result[i] : lgamma(x[i]); });
  }
  return result;
}

template <FloatingPack V>
V fmod(const V& a, const V& b) {
  if constexpr (V::Instructions::has_fma) {
    // A quotient that still has its units is right or, having been rounded up, one too high. Either way the rest is
    // exact.
    const V divisor = abs(b);
    const V quotient = trunc(abs(a) / divisor);
    if (all(quotient < (1LL << detail::fraction_bits<V>) && isfinite(b))) {
      const V rest = fma(-quotient, divisor, abs(a));
      return copysign(select(rest < 0, rest + divisor, rest), a);
    }
  }
  return V::generate([&](int i) { return fmod(a[i], b[i]); });
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
