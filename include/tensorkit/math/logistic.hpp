#pragma once

// For logistic functions, whose odds exp(-|x|) are at most 1.

#include <type_traits>

#include <tensorkit/math/arithmetic.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/logarithm.hpp>
#include <tensorkit/math/scalar.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

/// exp(-|x|). Every logistic function starts from this, so that a formula with several of them computes one exp.
template <class V>
__attribute__((host, device)) V odds(V x) {
  if constexpr (Packed<V>) {
    return detail::exp_of_negative(detail::negative_abs(x));
  } else {
    return exp(-abs(x));
  }
}

template <class V>
__attribute__((host, device)) V sigmoid(V x) {
  const V e = odds(x);
  return rough_quotient(select(x < V(0), e, V(1)), add(V(1), e));
}

/// sigmoid(x) * (1 - sigmoid(x)), whose second factor would round to 0 long before it underflows.
template <class V>
__attribute__((host, device)) V sigmoid_slope(V x) {
  const V e = odds(x);
  const V total = add(V(1), e);
  return rough_quotient(e, multiply(total, total));
}

/// x * sigmoid(z) for a `z` with the sign of `x`, which is 0 at -inf. It is NaN only if `z` is.
template <class V>
__attribute__((host, device)) V gated(V x, V z) {
  const V e = odds(z);
  const V finite = quick_maximum(x, V(-0x1p20));
  // The odds are at most 1, so this takes the product just where x is negative.
  return rough_quotient(quick_maximum(multiply(finite, e), finite), add(V(1), e));
}

/// log(1 + x) for x in [0, 1]. That range needs no reduction: in float it is the series of 2 atanh(x / (2 + x)).
template <class V>
__attribute__((host, device)) V log1p_of_fraction(V x) {
  if constexpr (std::is_same_v<Scalar<V>, float>) {
    const V twice = rough_quotient(x, fma(x, V(0.5), V(1)));
    const V square = twice * twice;
    const auto term = [&](V higher, int power) { return fma(higher, square, V(1.0 / ((power + 1) << power))); };
    const V series = term(term(term(term(term(V(1.0 / (13 << 12)), 10), 8), 6), 4), 2);
    return fma(series * square, twice, twice);
  } else {
    return log1p(x);
  }
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
