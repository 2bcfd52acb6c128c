#pragma once

// Hyperbolic functions of packs and their inverses, in forms that do not cancel near zero.

#include <type_traits>

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/logarithm.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

/// log(1 + `excess`), where that sum is a + sqrt(a^2 +- 1): log(2 a) for an `a` whose square may overflow.
template <class V>
V inverse_hyperbolic(const V& a, const V& excess) {
  const Mask<V> huge = a > 0x1p60;
  return log1p(select(huge, a, excess)) + select(huge, V(ln_2), V(0));
}

}  // namespace detail

template <FloatingPack V>
V sinh(const V& x) {
  // With t = expm1(|x|) / 2, the result is t + t / (2 t + 1), which is infinite beyond the bound.
  const V t = detail::scaled_expm1<-2>(detail::at_most(abs(x), detail::by_precision<V>(89.6, 710.6))) * 2;
  const V finite = detail::at_most(t, 0x1p60);
  return detail::unless_tiny(x, detail::flip_sign(t + (finite / fma(finite, 2, 1)), detail::sign_of(x)));
}

template <FloatingPack V>
V cosh(const V& x) {
  const V half_exp = detail::scaled_exp<-1>(detail::at_most(abs(x), detail::exp_limit<V>()));
  return half_exp + (0.25 / half_exp);
}

template <FloatingPack V>
V tanh(const V& x) {
  if constexpr (detail::TakesPieces<V> && std::is_same_v<Scalar<V>, float>) {
    const V magnitude = detail::in_pieces(abs(x), detail::Table<V>::tanh_pieces, detail::Table<V>::tanh_width);
    return detail::flip_sign(magnitude, detail::sign_of(x));
  } else {
    // With t = expm1(2 |x|), the result is t / (t + 2), which rounds to 1 beyond the bound.
    const V a = detail::at_most(abs(x), 20);
    const V t = detail::short_expm1(a + a);
    return detail::flip_sign(t / (t + 2), detail::sign_of(x));
  }
}

template <FloatingPack V>
V asinh(const V& x) {
  const V a = abs(x);
  const V excess = a + (a * a / (sqrt(fma(a, a, 1)) + 1));
  return detail::flip_sign(detail::inverse_hyperbolic(a, excess), detail::sign_of(x));
}

template <FloatingPack V>
V acosh(const V& x) {
  const V t = x - 1;
  return select(x < 1, V(detail::not_a_number<V>), detail::inverse_hyperbolic(x, t + sqrt(fma(t, t, t + t))));
}

template <FloatingPack V>
V atanh(const V& x) {
  const V a = abs(x);
  return detail::flip_sign(log1p((a + a) / (1 - a)) * 0.5, detail::sign_of(x));
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
