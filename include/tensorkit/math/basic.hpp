#pragma once

// The exact functions of packs: selection, signs, classification, rounding and square roots.

#include <limits>
#include <type_traits>

#include <tensorkit/math/convert.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>
#include <tensorkit/simd/pack.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

template <class V>
inline constexpr Scalar<V> infinity = std::numeric_limits<Scalar<V>>::infinity();

template <class V>
inline constexpr int fraction_bits = std::numeric_limits<Scalar<V>>::digits - 1;

/// The unsigned lanes that hold the bits of V.
template <class V>
using Bits = Rebind<simd::Unsigned<sizeof(Scalar<V>)>, V>;

template <class V>
Bits<V> to_bits(const V& x) {
  return bit_cast<Scalar<Bits<V>>>(x);
}

template <class V>
V from_bits(const Bits<V>& bits) {
  return bit_cast<Scalar<V>>(bits);
}

/// Only the sign bit of `x`.
template <class V>
Bits<V> sign_of(const V& x) {
  return to_bits(x) & to_bits(V(-0.0));
}

/// `x`, negated where `sign` has its sign bit set.
template <class V>
V flip_sign(const V& x, const Bits<V>& sign) {
  return from_bits<V>(to_bits(x) ^ sign);
}

/// -|x|.
template <class V>
V negative_abs(const V& x) {
  return from_bits<V>(to_bits(x) | to_bits(V(-0.0)));
}

/// `x`, but not open to algebra: -ffast-math would turn (x + c) - c into x.
template <class V>
V hidden(const V& x) {
  V result = x;
  V::Instructions::hide(result.data);
  return result;
}

/// `x`, or `limit` if that is less. NaN stays.
template <class V>
V at_most(const V& x, const std::type_identity_t<V>& limit) {
  return V::Instructions::min(limit, x);
}

/// `x`, or `limit` if that is greater. NaN stays.
template <class V>
V at_least(const V& x, const std::type_identity_t<V>& limit) {
  return V::Instructions::max(limit, x);
}

template <simd::Rounding R, class V>
V round_toward(const V& x) {
  if constexpr (!FloatingPack<V>) {
    return x;
  } else if constexpr (V::Instructions::has_rounding) {
    return V::Instructions::template round<R>(x);
  } else {
    // From here on all values are whole, so adding this rounds the fraction away.
    const V whole(1ULL << fraction_bits<V>);
    const Bits<V> sign = sign_of(x);
    const V magnitude = flip_sign(x, sign);
    V result = (magnitude < whole).select(hidden(magnitude + whole) - whole, magnitude);
    if constexpr (R == simd::Rounding::toward_zero) {
      result = result - convert<Scalar<V>>(result > magnitude);
    } else if constexpr (R == simd::Rounding::down) {
      result = flip_sign(result, sign);
      result = result - convert<Scalar<V>>(result > x);
    } else if constexpr (R == simd::Rounding::up) {
      result = flip_sign(result, sign);
      result = result + convert<Scalar<V>>(result < x);
    }
    return from_bits<V>(to_bits(result) | sign);
  }
}

}  // namespace detail

template <Packed V>
V select(const Mask<V>& mask, const V& a, const V& b) {
  return mask.select(a, b);
}

template <class A>
bool any(const detail::Pack<bool, A>& mask) {
  return mask.any();
}

template <class A>
bool all(const detail::Pack<bool, A>& mask) {
  return !any(!mask);
}

template <Packed V>
V multiply(const V& a, const V& b) {
  if constexpr (std::is_same_v<Scalar<V>, bool>) {
    return a && b;
  } else {
    return a * b;
  }
}

/// `a * b + c`, rounded once except on x86-64's baseline, which has no such instruction.
template <Packed V>
V fma(const V& a, const std::type_identity_t<V>& b, const std::type_identity_t<V>& c) {
  if constexpr (FloatingPack<V>) {
    return V::Instructions::fma(a, b, c);
  } else {
    return (a * b) + c;
  }
}

template <Packed V>
V abs(const V& x) {
  if constexpr (FloatingPack<V>) {
    return detail::from_bits<V>(detail::to_bits(x) & ~detail::to_bits(V(-0.0)));
  } else if constexpr (std::is_signed_v<Scalar<V>>) {
    return V::Instructions::max(x, -x);
  } else {
    return x;
  }
}

template <FloatingPack V>
V copysign(const V& magnitude, const V& sign) {
  return detail::flip_sign(abs(magnitude), detail::sign_of(sign));
}

template <Packed V>
Mask<V> signbit(const V& x) {
  if constexpr (std::is_signed_v<Scalar<V>>) {
    return bit_cast<detail::simd::Signed<sizeof(Scalar<V>)>>(x) < 0;
  } else {
    return false;
  }
}

template <Packed V>
Mask<V> isnan(const V& x) {
  if constexpr (FloatingPack<V>) {
    return x != x;
  } else {
    return false;
  }
}

template <Packed V>
Mask<V> isinf(const V& x) {
  if constexpr (FloatingPack<V>) {
    return abs(x) == detail::infinity<V>;
  } else {
    return false;
  }
}

template <Packed V>
Mask<V> isfinite(const V& x) {
  if constexpr (FloatingPack<V>) {
    return abs(x) < detail::infinity<V>;
  } else {
    return true;
  }
}

template <Packed V>
V minimum(const V& a, const V& b) {
  if constexpr (std::is_same_v<Scalar<V>, bool>) {
    return a && b;
  } else if constexpr (FloatingPack<V>) {
    return select(isnan(a), a, V::Instructions::min(a, b));
  } else {
    return V::Instructions::min(a, b);
  }
}

template <Packed V>
V maximum(const V& a, const V& b) {
  if constexpr (std::is_same_v<Scalar<V>, bool>) {
    return a || b;
  } else if constexpr (FloatingPack<V>) {
    return select(isnan(a), a, V::Instructions::max(a, b));
  } else {
    return V::Instructions::max(a, b);
  }
}

template <Packed V>
V floor(const V& x) {
  return detail::round_toward<detail::simd::Rounding::down>(x);
}

template <Packed V>
V ceil(const V& x) {
  return detail::round_toward<detail::simd::Rounding::up>(x);
}

template <Packed V>
V trunc(const V& x) {
  return detail::round_toward<detail::simd::Rounding::toward_zero>(x);
}

template <Packed V>
V round(const V& x) {
  return detail::round_toward<detail::simd::Rounding::nearest>(x);
}

template <FloatingPack V>
V sqrt(const V& x) {
  return V::Instructions::sqrt(x);
}

template <FloatingPack V>
V rsqrt(const V& x) {
  return 1 / sqrt(x);
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
