#pragma once

// erf and erfc of packs.

#include <numbers>

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

namespace detail {

/// -erf(a), for an `a` that is not negative.
template <class V>
V negated_erf(const V& magnitude) {
  const V a = at_most(magnitude, Table<V>::erf_limit);
  return short_expm1(fma(polynomial(a, Table<V>::erf), a, -a));
}

}  // namespace detail

template <FloatingPack V>
V erf(const V& x) {
  using Table = detail::Table<V>;
  if constexpr (detail::TakesPieces<V>) {
    return detail::flip_sign(detail::in_pieces(abs(x), Table::erf_pieces, Table::erf_width), detail::sign_of(x));
  } else {
    return copysign(detail::negated_erf(abs(x)), x);
  }
}

/// x * (1 + erf(sqrt(2) x)). Both x and erf are odd, so their product needs no signs.
template <FloatingPack V>
V times_one_plus_erf(const V& x) {
  using Table = detail::Table<V>;
  if constexpr (detail::TakesPieces<V>) {
    return fma(abs(x), detail::in_pieces(abs(x) * std::numbers::sqrt2, Table::erf_pieces, Table::erf_width), x);
  } else {
    const V negative = detail::negative_abs(x);
    return fma(negative, detail::negated_erf(negative * -std::numbers::sqrt2), x);
  }
}

template <FloatingPack V>
V erfc(const V& x) {
  using Table = detail::Table<V>;
  using detail::hidden;
  const V a = detail::at_most(abs(x), Table::erfc_limit);
  const V u = a / (a + Table::erfc_pivot);
  const V excess = u * detail::polynomial(fma(u, 2, -1), Table::erfc);

  // exp(a^2) erfc(a) = (1 + excess) / (1 + 2 a); one correction removes the roundings of both sums.
  const V inverse = 1 / fma(a, 2, 1);
  const V rough = fma(excess, inverse, inverse);
  const auto back = detail::exact_product(rough, a + a);
  const auto gap = detail::exact_sum(V(1), -back.high);
  const V residual = hidden(hidden(gap.high - rough) + excess) + (gap.low - back.low);
  const V scaled = fma(residual, inverse, rough);

  // Rounding a^2 would cost as many ulps as it is large.
  const auto square = detail::exact_product(a, a);
  const auto n = detail::Exponent<V>::nearest_product(square.high, -detail::log2_e);
  const V r = detail::exp_remainder(-square.high, n.value) - square.low;
  const V result = detail::scale(fma(detail::reduced_expm1(r), scaled, scaled), n);
  return select(x < 0, 2 - result, result);
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
