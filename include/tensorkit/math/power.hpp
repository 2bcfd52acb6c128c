#pragma once

// pow and hypot of packs.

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

/// n log(2) + log(1 + f) with a dozen bits to spare, which the exponential in pow will use up.
template <class V>
Wide<V> wide_log(const V& n, const V& f) {
  const auto& two_thirds = Table<V>::two_thirds;

  // s = f / (2 + f), so that log(1 + f) = 2 s + 2/3 s^3 + ...
  const Wide<V> divisor = exact_sum(V(2), f);
  const V inverse = 1 / divisor.high;
  const V s = f * inverse;
  const Wide<V> back = exact_product(s, divisor.high);
  const V s_low = fma(-s, divisor.low, hidden(f - back.high) - back.low) * inverse;

  const Wide<V> square = exact_product(s, s);
  const V z = square.high;
  const Wide<V> cube = exact_product(z, s);
  const Wide<V> cubic = exact_product(cube.high, V(two_thirds[0]));

  // The slope 2 / (1 - s^2) carries s_low into the result.
  V low = fma(s_low * 2, fma(z, z, z) + 1, cubic.low);
  low = fma(fma(square.low, s, cube.low), two_thirds[0], low);
  low = fma(cube.high, fma(z, polynomial(z, Table<V>::pow_log), two_thirds[1]), low);
  low = fma(n, Table<V>::ln2[1], low);

  const Wide<V> first = exact_sum(n * Table<V>::ln2[0], s + s);
  const Wide<V> second = exact_sum(first.high, cubic.high);
  return exact_sum(second.high, low + (first.low + second.low));
}

}  // namespace detail

template <FloatingPack V>
V pow(const V& x, const V& y) {
  using detail::at_least;
  using detail::at_most;
  // Beyond this bound y is even and the result is 0, 1 or infinite; within it no product overflows.
  const V exponent = at_most(at_least(y, -0x1p70), 0x1p70);
  const auto parts = detail::split_for_log(abs(x));
  const auto logarithm = detail::wide_log(parts.n, parts.f);
  const auto product = detail::exact_product(exponent, select(isfinite(parts.n), logarithm.high, parts.n));
  const V low = select(abs(product.high) < detail::exp_limit<V>(), fma(exponent, logarithm.low, product.low), V(0));
  const V high = detail::clamp_for_exp(product.high);
  const auto n = detail::Exponent<V>::nearest_product(high, detail::log2_e);
  V result = detail::scale(detail::reduced_exp(detail::exp_remainder(high, n.value) + low), n);

  const Mask<V> negative = signbit(x);
  if (any(negative)) {
    const Mask<V> whole = round(exponent) == exponent;
    const Mask<V> odd = whole && round(exponent * 0.5) != exponent * 0.5;
    result = select(negative && odd, -result, result);
    result = select(negative && !whole && isfinite(parts.n), V(detail::not_a_number<V>), result);
  }
  return select(x == 1 || y == 0, V(1), result);
}

template <FloatingPack V>
V hypot(const V& a, const V& b) {
  using detail::by_precision;
  // Scaling by a power of two keeps the squares from overflowing and underflowing.
  const V larger = detail::at_least(abs(a), abs(b));
  const Mask<V> huge = larger > by_precision<V>(0x1p40, 0x1p400);
  const Mask<V> tiny = larger < by_precision<V>(0x1p-40, 0x1p-400);
  const V up = by_precision<V>(0x1p90, 0x1p700);
  const V down = by_precision<V>(0x1p-90, 0x1p-700);
  const V factor = select(huge, down, select(tiny, up, V(1)));
  const V x = a * factor;
  const V y = b * factor;
  const V result = sqrt(fma(x, x, y * y)) * select(huge, up, select(tiny, down, V(1)));
  return select(isinf(a) || isinf(b), V(detail::infinity<V>), result);
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
