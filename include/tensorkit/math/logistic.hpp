#pragma once

// For logistic functions, whose odds exp(-|x|) are at most 1.

#include <type_traits>

#include <tensorkit/math/arithmetic.hpp>
#include <tensorkit/math/logarithm.hpp>
#include <tensorkit/math/scalar.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

/// log(1 + x) for x in [0, 1]. That range needs no reduction: in float it is the series of 2 atanh(x / (2 + x)).
template <class V>
__attribute__((host, device)) V log1p_of_fraction(V x) {
  if constexpr (std::is_same_v<Scalar<V>, float>) {
    const V twice = x * rough_reciprocal(fma(x, V(0.5), V(1)));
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
