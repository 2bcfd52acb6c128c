#pragma once

// Sums for formulas. Unlike the operators on scalars they wrap, keep their type, and are never contracted with a
// product into an FMA, which would give one subexpression two values.

#include <cmath>
#include <type_traits>

#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

template <class V>
__attribute__((host, device)) V add(V a, V b) {
  if constexpr (std::is_same_v<Scalar<V>, bool>) {
    return a || b;
  } else if constexpr (std::is_integral_v<V>) {
    return fma(b, V(1), a);
#if defined(__CUDA_ARCH__)
  } else if constexpr (std::is_same_v<V, float>) {
    return __fadd_rn(a, b);
  } else if constexpr (std::is_same_v<V, double>) {
    return __dadd_rn(a, b);
#endif
  } else {
    return a + b;
  }
}

template <class V>
__attribute__((host, device)) V negate(V x) {
  if constexpr (std::is_integral_v<V>) {
    return multiply(x, static_cast<V>(-1));
  } else {
    return -x;
  }
}

template <class V>
__attribute__((host, device)) V subtract(V a, V b) {
  if constexpr (Packed<V>) {
    return a - b;
  } else {
    return add(a, negate(b));
  }
}

/// 1 / x for an x far from the ends of the exponent's range. On a GPU it may be one ulp off, and is much cheaper.
template <class V>
__attribute__((host, device)) V rough_reciprocal(V x) {
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<V, float>) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
  }
#endif
  return V(1) / x;
}

/// a / b for such a divisor. A CPU divides as quickly as it inverts.
template <class V>
__attribute__((host, device)) V rough_quotient(V a, V b) {
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<V, float>) return multiply(a, rough_reciprocal(b));
#endif
  return a / b;
}

/// The greater of two numbers, in one instruction. If `a` is NaN it is `b`; if only `b` is, it may be either.
template <class V>
__attribute__((host, device)) V quick_maximum(V a, V b) {
  if constexpr (Packed<V>) {
    return V::Instructions::max(a, b);
  } else {
    return std::fmax(a, b);
  }
}

/// `any`, for a branch that ordinary data does not take.
template <class M>
__attribute__((host, device)) bool rarely(const M& mask) {
  return __builtin_expect(static_cast<long>(any(mask)), 0) != 0;
}

/// `x` where `mask` is true, otherwise 0.
template <class V>
__attribute__((host, device)) V only_where(Mask<V> mask, V x) {
  return select(mask, x, V(0));
}

/// weight * x, but 0 where the weight is, even if `x` is not finite.
template <class V>
__attribute__((host, device)) V weigh(V weight, V x) {
  return only_where(weight != V(0), multiply(weight, x));
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
