#pragma once

// asin, acos, atan and atan2 of packs.

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

/// Quarters * pi / 2 - angle.
template <int Quarters, class V>
V complement(const V& angle) {
  return (Quarters * Table<V>::half_pi[0]) - hidden(angle - (Quarters * Table<V>::half_pi[1]));
}

/// asin(a), or in the `steep` lanes, where a is above 1/2, acos(a) = 2 asin(sqrt((1 - a) / 2)).
template <class V>
V reduced_asin(const V& a, const Mask<V>& steep) {
  const V z = select(steep, fma(a, -0.5, 0.5), a * a);
  const V s = select(steep, sqrt(z) * 2, a);
  return fma(polynomial(z, Table<V>::asin), z * s, s);
}

/// The angle of the point (x, y) in the first quadrant, given the lesser of y / x and x / y.
template <class V>
V angle_of_ratio(const V& ratio, const Mask<V>& steep) {
  const V z = ratio * ratio;
  const V angle = fma(polynomial(z, Table<V>::atan), z * ratio, ratio);
  return select(steep, complement<1>(angle), angle);
}

}  // namespace detail

template <FloatingPack V>
V asin(const V& x) {
  const Mask<V> steep = abs(x) > 0.5;
  const V angle = detail::reduced_asin(abs(x), steep);
  return detail::flip_sign(select(steep, detail::complement<1>(angle), angle), detail::sign_of(x));
}

template <FloatingPack V>
V acos(const V& x) {
  const Mask<V> steep = abs(x) > 0.5;
  const V angle = detail::reduced_asin(abs(x), steep);
  return select(steep, select(x < 0, detail::complement<2>(angle), angle),
                detail::complement<1>(detail::flip_sign(angle, detail::sign_of(x))));
}

template <FloatingPack V>
V atan(const V& x) {
  const V a = abs(x);
  const Mask<V> steep = a > 1;
  return detail::flip_sign(detail::angle_of_ratio(select(steep, 1 / a, a), steep), detail::sign_of(x));
}

template <FloatingPack V>
V atan2(const V& y, const V& x) {
  const V rise = abs(y);
  const V run = abs(x);
  const Mask<V> steep = rise > run;
  // Two zeros and two infinities have an angle, though no quotient.
  const V ratio = select(rise == run, convert<Scalar<V>>(run > 0), select(steep, run, rise) / select(steep, rise, run));
  const V angle = detail::angle_of_ratio(ratio, steep);
  return detail::flip_sign(select(signbit(x), detail::complement<2>(angle), angle), detail::sign_of(y));
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
