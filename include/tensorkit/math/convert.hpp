#pragma once

// Conversions between packs of different element types.

#include <cstdint>
#include <type_traits>

#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>
#include <tensorkit/simd/pack.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

/// `static_cast` of each lane, between types of 4 and 8 bytes of which at least one is floating.
template <class U, class T, class A>
Pack<U, A> cast_lanes(const Pack<T, A>& x) {
  if constexpr (sizeof(U) == sizeof(T)) {
    Pack<U, A> result;
    result.data = __builtin_convertvector(x.data, typename Pack<U, A>::Register);
    return result;
  } else {
    return Pack<T, A>::Instructions::template cast<U>(x);
  }
}

template <class U, class T, class A>
Pack<U, A> saturate(const Pack<T, A>& x) {
  using V = Pack<T, A>;
  using Ops = typename V::Instructions;
  const V number = (x == x).select(x, V(0));
  const V floored = Ops::max(number, V(lowest<U>));
  if constexpr (sizeof(U) < sizeof(T)) {
    // T holds both ends of U's range exactly.
    using Whole = std::conditional_t<std::is_same_v<U, std::uint32_t>, std::int64_t, std::int32_t>;
    return Ops::template resize<U>(cast_lanes<Whole>(Ops::min(floored, V(highest<U>))));
  } else {
    const auto above = x >= above_range<U, T>;
    return above.select(Pack<U, A>(highest<U>), cast_lanes<U>(above.select(V(0), floored)));
  }
}

}  // namespace detail

template <class U, Packed V>
Rebind<U, V> bit_cast(const V& x) {
  return detail::simd::reinterpret<U>(x);
}

/// `static_cast` of each lane, except that a float saturates to an integer's range and NaN gives 0.
template <class U, Packed V>
Rebind<U, V> convert(const V& x) {
  using T = Scalar<V>;
  if constexpr (std::is_same_v<U, T>) {
    return x;
  } else if constexpr (std::is_same_v<U, bool>) {
    return x != 0;
  } else if constexpr (std::is_same_v<T, bool>) {
    return x.template ones<U>();
  } else if constexpr (std::is_integral_v<T> && std::is_integral_v<U>) {
    return V::Instructions::template resize<U>(x);
  } else if constexpr (std::is_integral_v<U> && sizeof(U) > sizeof(T)) {
    return convert<U>(convert<double>(x));
  } else if constexpr (std::is_integral_v<U>) {
    return detail::saturate<U>(x);
  } else if constexpr (sizeof(T) < 4) {
    return convert<U>(convert<std::int32_t>(x));
  } else {
    return detail::cast_lanes<U>(x);
  }
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
