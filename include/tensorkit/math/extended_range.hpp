#pragma once

// For formulas whose intermediate values may overflow or underflow although their result does not. An op computes the
// plain formula, notes the lanes where an intermediate left the normal range, and redoes only those with an exponent
// that has no such limits.

#include <cmath>
#include <limits>
#include <type_traits>

#include <tensorkit/math/arithmetic.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::math {

/// A double with an `int` for its exponent. Zeros, infinities and NaN behave as in IEEE arithmetic.
class Extended {
 public:
  __attribute__((host, device)) Extended(double x) : Extended(x, 0) {}

  __attribute__((host, device)) double value() const { return std::ldexp(significand_, exponent_); }

  __attribute__((host, device)) bool is_zero() const { return significand_ == 0; }

  __attribute__((host, device)) Extended operator-() const { return {-significand_, exponent_}; }

  friend __attribute__((host, device)) Extended operator*(Extended a, Extended b) {
    return {a.significand_ * b.significand_, a.exponent_ + b.exponent_};
  }

  friend __attribute__((host, device)) Extended operator/(Extended a, Extended b) {
    return {a.significand_ / b.significand_, a.exponent_ - b.exponent_};
  }

  friend __attribute__((host, device)) Extended operator+(Extended a, Extended b) {
    const int top = a.exponent_ > b.exponent_ ? a.exponent_ : b.exponent_;
    return {std::ldexp(a.significand_, a.exponent_ - top) + std::ldexp(b.significand_, b.exponent_ - top), top};
  }

  friend __attribute__((host, device)) Extended operator-(Extended a, Extended b) { return a + -b; }

  __attribute__((host, device)) Extended sqrt() const {
    const int odd = exponent_ & 1;
    return {std::sqrt(significand_ * (1 + odd)), (exponent_ - odd) / 2};
  }

  /// e to this power. A finite power saturates near 2^±4000, from where no three doubles lead back into range.
  __attribute__((host, device)) Extended exp() const {
    const double x = std::isfinite(significand_) ? minimum(maximum(value(), -2800.0), 2800.0) : significand_;
    return fourth_power(std::exp(x / 4));
  }

  /// Overflows or underflows only beyond about 2^±4000.
  __attribute__((host, device)) Extended pow(double power) const {
    const double base = value();
    if (base == 0 || !std::isfinite(base)) return std::pow(base, power);
    return fourth_power(std::pow(std::fabs(base), power / 4)) * std::pow(std::copysign(1.0, base), power);
  }

 private:
  /// Zero has so low an exponent that it never decides the scale of a sum.
  __attribute__((host, device)) Extended(double x, int scale) : significand_(x), exponent_(x == 0 ? -(1 << 20) : 0) {
    if (x != 0 && std::isfinite(x)) {
      significand_ = std::frexp(x, &exponent_);
      exponent_ += scale;
    }
  }

  __attribute__((host, device)) static Extended fourth_power(Extended x) { return (x * x) * (x * x); }

  double significand_;
  int exponent_;
};

namespace detail {

template <class T>
inline constexpr T least_normal = std::numeric_limits<T>::min();

/// `const` lets the compiler drop the call along with a gradient that nobody asked for.
template <auto Formula, class T, class... Ts>
__attribute__((host, device, noinline, const)) T in_extended_range(Ts... xs) {
  return static_cast<T>(Formula(Extended(xs)...).value());
}

__attribute__((host, device)) inline Extended extended_product(Extended a, Extended b, Extended c) { return a * b * c; }

__attribute__((host, device)) inline Extended extended_quotient(Extended a, Extended b, Extended c) {
  return a * b / c;
}

}  // namespace detail

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// Neither zero, subnormal, infinite nor NaN.
template <class V>
__attribute__((host, device)) Mask<V> isnormal(V x) {
  return abs(x) >= V(detail::least_normal<Scalar<V>>) && isfinite(x);
}

/// Whether `fma` of V rounds once. Otherwise its product may overflow before the sum brings it back.
template <class V>
inline constexpr bool fuses = true;

template <Packed V>
inline constexpr bool fuses<V> = V::Instructions::has_fma;

/// `result`, but `Formula(xs...)`, a function of Extended numbers, in the given lanes.
template <auto Formula, class V, class... Vs>
__attribute__((host, device)) V redo_where(Mask<V> lanes, V result, Vs... xs) {
  if (!rarely(lanes)) return result;
  if constexpr (Packed<V>) {
    Scalar<V> results[V::lanes];
    result.store(results);
    for (int i = 0; i < V::lanes; ++i) {
      if (lanes[i]) results[i] = detail::in_extended_range<Formula, Scalar<V>>(xs[i]...);
    }
    return V::load(results);
  } else {
    return detail::in_extended_range<Formula, V>(xs...);
  }
}

/// Whether `product`, which is a * b, has lost digits to overflow or underflow.
template <class V>
__attribute__((host, device)) Mask<V> left_range(V product, V a, V b) {
  return !isnormal(product) && a != V(0) && b != V(0);
}

/// a * b * c, even where a * b is out of range.
template <class V>
__attribute__((host, device)) V product(V a, V b, V c) {
  const V first = multiply(a, b);
  return redo_where<detail::extended_product>(left_range(first, a, b), multiply(first, c), a, b, c);
}

/// a * b / c, even where a * b is out of range.
template <class V>
__attribute__((host, device)) V product_over(V a, V b, V c) {
  const V first = multiply(a, b);
  return redo_where<detail::extended_quotient>(left_range(first, a, b), first / c, a, b, c);
}

/// scale * (a - b), even where the difference overflows.
template <class V>
__attribute__((host, device)) V times_difference(V scale, V a, V b) {
  const V difference = subtract(a, b);
  return select(isinf(difference), V(2) * multiply(scale, fma(V(0.5), a, V(-0.5) * b)), multiply(scale, difference));
}

#if defined(__clang__)
#pragma clang attribute pop
#endif

}  // namespace tensorkit::math

namespace tensorkit::detail {

using math::Extended;

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
