#pragma once

// Logarithms of packs: x = 2^n (1 + f), with n whole and 1 + f between sqrt(1/2) and sqrt(2).

#include <limits>
#include <type_traits>

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

template <class V>
struct LogArgument {
  V n;
  V f;
  Bits<V> n_field;  ///< n, in the place of a float's exponent field.
};

/// For positive, normal, finite x.
template <class V>
LogArgument<V> split_normal(const V& x) {
  constexpr int width = fraction_bits<V>;
  const Bits<V> one = to_bits(V(1));
  // The offset carries into the exponent just when the significand reaches sqrt(2).
  const Bits<V> biased = (to_bits(x) + (one - to_bits(V(0.7071067811865476)))) >> width;
  const Bits<V> n_field = (biased << width) - one;
  const V n = from_bits<V>(biased | to_bits(V(1LL << width))) - ((1LL << width) + exponent_bias<V>);
  return {hidden(n), hidden(from_bits<V>(to_bits(x) - n_field) - 1), n_field};
}

/// The logarithm of zero, infinity, NaN or a negative number.
template <class V>
V log_of_special(const V& x) {
  return select(x == 0, V(-infinity<V>), select(x > 0, x, V(not_a_number<V>)));
}

/// For any x. Where the logarithm is not finite, n holds it and f is 0.
template <class V>
LogArgument<V> split_for_log(const V& x) {
  constexpr Scalar<V> least_normal = std::numeric_limits<Scalar<V>>::min();
  if (rarely(!(x >= least_normal && x < infinity<V>))) {
    const Mask<V> ordinary = x > 0 && x < infinity<V>;
    const Mask<V> subnormal = x < least_normal;
    LogArgument<V> parts = split_normal(select(ordinary, select(subnormal, x * 0x1p60, x), V(1)));
    parts.n = select(ordinary, select(subnormal, parts.n - 60, parts.n), log_of_special(x));
    return parts;
  }
  return split_normal(x);
}

/// log(1 + f) - f.
template <class V>
V log_tail(const V& f) {
  if constexpr (std::is_same_v<Scalar<V>, float>) {
    return f * f * polynomial(f, Table<V>::log);
  } else {
    // A division saves a dozen terms. With this s, 2 s = f - s f and s f = (1 - s) f^2 / 2.
    const V s = f / (f + 2);
    const V z = s * s;
    const V half_square = f * f * 0.5;
    return fma(s, fma(z, polynomial(z, Table<V>::log), half_square), -half_square);
  }
}

/// n log(2) + log(1 + f). Both pieces of log(2) are positive, so an infinite n stays infinite.
template <class V>
V natural_log(const V& n, const V& f) {
  return fma(n, Table<V>::ln2[0], hidden(f + hidden(fma(n, Table<V>::ln2[1], log_tail(f)))));
}

/// log(x) for any x, with a fraction from a table in n, so that f is small. The first and last pieces leave n whole:
/// next to 1, it is zero and f is exact.
template <TakesPieces V>
V log_in_pieces(const V& x) {
  constexpr int last = piece_count<V> - 1;
  const V significand = V::Instructions::significand(x);
  const Bits<V> piece = Whole<V, -last>::nearest_product(significand, last).bits;
  const V n = V::Instructions::exponent(x) + V::Instructions::look_up(Table<V>::log_steps, piece);
  const V f = fma(significand, V::Instructions::look_up(Table<V>::log_factors, piece), -1);
  const V tail = fma(f * f, polynomial(f, Table<V>::piece_log), n * Table<V>::ln2[1]);
  return fma(n, Table<V>::ln2[0], hidden(f + hidden(tail)));
}

}  // namespace detail

template <FloatingPack V>
V log(const V& x) {
  if constexpr (detail::TakesPieces<V>) {
    return detail::log_in_pieces(x);
  } else {
    const auto parts = detail::split_for_log(x);
    return detail::natural_log(parts.n, parts.f);
  }
}

template <FloatingPack V>
V log2(const V& x) {
  const auto parts = detail::split_for_log(x);
  return parts.n + fma(parts.f, detail::log2_e, detail::log_tail(parts.f) * detail::log2_e);
}

template <FloatingPack V>
V log10(const V& x) {
  constexpr double log10_e = 0.4342944819032518;
  const auto& log10_2 = detail::Table<V>::log10_2;
  const auto parts = detail::split_for_log(x);
  const V small = fma(detail::log_tail(parts.f), log10_e, parts.n * log10_2[1]);
  return fma(parts.n, log10_2[0], fma(parts.f, log10_e, small));
}

template <FloatingPack V>
V log1p(const V& x) {
  using detail::from_bits;
  using detail::to_bits;
  const V sum = x + 1;
  const auto parts = detail::split_normal(sum);
  // The sum was rounded, so take f = x 2^-n + (2^-n - 1) from x itself. 4 * 2^-n is always normal.
  const V offset = detail::hidden(fma(from_bits<V>(to_bits(V(4)) - parts.n_field), 0.25, -1));
  const V f = from_bits<V>(to_bits(x) - parts.n_field) + offset;
  const V result = from_bits<V>(to_bits(detail::natural_log(parts.n, f)) | detail::sign_of(x));  // Keeps -0.
  const Mask<V> special = !(sum > 0 && sum < detail::infinity<V>);
  if (rarely(special)) {
    return select(special, detail::log_of_special(sum), result);
  }
  return result;
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
