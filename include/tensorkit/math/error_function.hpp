#pragma once

// erf and erfc of packs.

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

/// erf of a number that is not negative, which spares the handling of signs.
template <FloatingPack V>
V positive_erf(const V& x) {
  using Table = detail::Table<V>;
  if constexpr (detail::TakesPieces<V>) {
    return detail::in_pieces(x, Table::erf_pieces, Table::erf_width);
  } else {
    const V a = detail::at_most(x, Table::erf_limit);
    return -detail::short_expm1(fma(detail::polynomial(a, Table::erf), a, -a));
  }
}

template <FloatingPack V>
V erf(const V& x) {
  if constexpr (detail::TakesPieces<V>) {
    return detail::flip_sign(positive_erf(abs(x)), detail::sign_of(x));
  } else {
    return copysign(-positive_erf(abs(x)), x);  // The two negations cancel.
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
