#pragma once

// What a formula can ask about its value type V, which is a scalar or a pack.

#include <type_traits>

#include <tensorkit/simd/abi.hpp>

namespace tensorkit::math {
namespace detail {

namespace simd = tensorkit::detail::simd;
using tensorkit::detail::Pack;

template <class V>
struct ValueTraits {
  static constexpr bool packed = false;
  using Element = V;
  template <class U>
  using With = U;
};

template <class T, class A>
struct ValueTraits<Pack<T, A>> {
  static constexpr bool packed = true;
  using Element = T;
  template <class U>
  using With = Pack<U, A>;
};

}  // namespace detail

/// The type of one lane of V.
template <class V>
using Scalar = typename detail::ValueTraits<std::remove_cvref_t<V>>::Element;

/// As many lanes as V, of type U.
template <class U, class V>
using Rebind = typename detail::ValueTraits<std::remove_cvref_t<V>>::template With<U>;

/// What comparing two V gives.
template <class V>
using Mask = Rebind<bool, V>;

template <class V>
concept Packed = detail::ValueTraits<std::remove_cvref_t<V>>::packed;

template <class V>
concept FloatingPack = Packed<V> && std::is_floating_point_v<Scalar<V>>;

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
concept Real = std::is_floating_point_v<T>;

}  // namespace tensorkit::math
