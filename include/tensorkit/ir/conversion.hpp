#pragma once

// Conversions to and from the 16-bit floats, whose values a formula carries as unrounded floats.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit::detail {

/// Rounds to a 16-bit type, and goes on in float.
template <class T>
struct RoundTo : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    if constexpr (math::Packed<V> && OneOf<T, float8_e4m3fn, float8_e5m2>) {
      return simd::round_to_float8<T>(x);
    } else if constexpr (math::Packed<V> && std::is_same_v<T, bfloat16>) {
      return simd::round_to_bfloat16(x);
    } else if constexpr (math::Packed<V>) {
      T rounded[V::lanes];
      x.store(rounded);
      return V::load(rounded);
    } else {
      return T(x);
    }
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V /*x*/) const {
    return grad;
  }
};

/// Whether every value of a formula is known to be one that the 16-bit type T holds.
template <class T, class F>
inline constexpr bool is_rounded_to = false;

template <class T, bool Uniform>
inline constexpr bool is_rounded_to<T, Slot<T, T, Uniform>> = true;

template <class T, class Node>
inline constexpr bool is_rounded_to<T, Apply<T, RoundTo<T>, Node>> = true;

template <class T, class F>
  requires requires { typename F::SourceNode; }
inline constexpr bool is_rounded_to<T, F> = is_rounded_to<T, typename F::SourceNode>;

/// Whether storing a formula's values may change them.
template <class F>
inline constexpr bool is_unrounded = NarrowFloat<typename F::value_type> && !is_rounded_to<typename F::value_type, F>;

/// Converts to an integer or bool what storing as the 16-bit type From would give.
template <class From, class To>
struct ConvertRounded : PointwiseOp {
  template <class V>
  __attribute__((host, device)) auto operator()(V x) const {
    return math::convert<To>(RoundTo<From>{}(x));
  }
};

/// Converts to a float that will later be rounded to 16 bits. Rounding to nearest twice can land on a false tie;
/// rounding to odd first cannot.
struct ConvertToOdd : Convert<float> {
  template <class V>
  __attribute__((host, device)) math::Rebind<float, V> operator()(V x) const {
    if constexpr (std::is_same_v<math::Scalar<V>, double>) {
      const auto nearest = math::convert<float>(x);
      const V back = math::convert<double>(nearest);
      const auto truncated =
          math::bit_cast<std::uint32_t>(nearest) - math::convert<std::uint32_t>(math::abs(back) > math::abs(x));
      return math::bit_cast<float>(truncated | math::convert<std::uint32_t>(back != x));
    } else if constexpr (sizeof(math::Scalar<V>) == 8) {
      return (*this)(folded<double, 53>(x));
    } else {
      return folded<float, 24>(x);
    }
  }

 private:
  /// An integer as a floating type of `Digits` bits. The low bits that might be dropped are folded into the next one.
  template <class Real, int Digits, class V>
  __attribute__((host, device)) static math::Rebind<Real, V> folded(V x) {
    using R = math::Rebind<Real, V>;
    constexpr int sticky = 1 << (8 * sizeof(Real) - Digits);
    const V low = x & V(sticky - 1);
    const auto is_long = math::abs(math::convert<Real>(x)) >= R(std::int64_t{1} << Digits);
    return math::convert<Real>(math::select(is_long && low != V(0), V((x ^ low) | V(sticky)), x));
  }
};

/// The functor that takes the values of formula F to the type in which T is computed.
template <class T, class F>
constexpr auto conversion() {
  using From = typename Plain<typename F::value_type>::type;
  using To = typename Plain<Compute<T>>::type;
  if constexpr (is_unrounded<F> && !Floating<T>) {
    return ConvertRounded<From, To>{};
  } else if constexpr (NarrowFloat<T> &&
                       (std::is_same_v<From, double> || (sizeof(From) >= 4 && !std::is_same_v<T, half>))) {
    return ConvertToOdd{};  // An integer that a float does not hold overflows half in any case.
  } else {
    return Convert<To>{};
  }
}

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
