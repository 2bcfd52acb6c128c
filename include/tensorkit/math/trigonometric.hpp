#pragma once

// sin, cos and tan of packs: |x| = n pi / 2 + r, with n whole and |r| at most pi / 4.

#include <tensorkit/math/approximation.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>

namespace tensorkit::math::detail {

/// Replaces the results of the arguments beyond `limit` with those of `exact`.
template <class T>
[[gnu::cold, gnu::noinline]] void redo_beyond(T limit, T (*exact)(T), const T* arguments, T* results, int count) {
  for (int i = 0; i < count; ++i) {
    if (abs(arguments[i]) > limit) {
      results[i] = exact(arguments[i]);
    }
  }
}

}  // namespace tensorkit::math::detail

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {
namespace detail {

template <class V>
struct Quadrant {
  Bits<V> n;  ///< Only the low bits count.
  V sin_r;
  V cos_r;
};

/// The largest magnitude that `find_quadrant` reduces accurately.
template <class V>
V quadrant_limit() {
  if constexpr (V::Instructions::has_fma) {
    return by_precision<V>(0x1p17, 0x1p30);
  } else {
    return V(1 << Table<V>::quadrant_bits);
  }
}

template <class V>
Quadrant<V> find_quadrant(const V& magnitude) {
  constexpr double two_over_pi = 0.6366197723675814;
  const auto n = Whole<V, 0>::nearest_product(magnitude, two_over_pi);
  V r;
  if constexpr (V::Instructions::has_fma) {
    const auto& pieces = Table<V>::half_pi;
    r = fma(n.value, -pieces[2], fma(n.value, -pieces[1], fma(n.value, -pieces[0], magnitude)));
  } else {
    const auto& pieces = Table<V>::half_pi_short;
    const Wide<V> first = exact_sum(hidden(fma(n.value, -pieces[0], magnitude)), n.value * -pieces[1]);
    const Wide<V> second = exact_sum(first.high, n.value * -pieces[2]);
    r = second.high + fma(n.value, -pieces[3], first.low + second.low);
  }
  const V z = r * r;
  return {n.bits, fma(polynomial(z, Table<V>::sin), z * r, r), fma(polynomial(z, Table<V>::cos), z, 1)};
}

/// Bit `Index` of n, in the place of a float's sign.
template <int Index, class B>
B bit_as_sign(const B& n) {
  return (n >> Index) << ((8 * sizeof(Scalar<B>)) - 1);
}

/// sin(n pi / 2 + r).
template <class V>
V sine_in(const Quadrant<V>& quadrant, const Bits<V>& n) {
  return flip_sign(select(signbit(from_bits<V>(bit_as_sign<0>(n))), quadrant.cos_r, quadrant.sin_r), bit_as_sign<1>(n));
}

/// `result`, with the C library's answer in the lanes that are too large to reduce here.
template <class V>
V patch_huge(const V& x, const V& result, Scalar<V> (*exact)(Scalar<V>)) {
  if (rarely(abs(x) > quadrant_limit<V>())) {
    Scalar<V> arguments[V::lanes];
    Scalar<V> results[V::lanes];
    x.store(arguments);
    result.store(results);
    redo_beyond(quadrant_limit<V>()[0], exact, arguments, results, V::lanes);
    return V::load(results);
  }
  return result;
}

}  // namespace detail

template <FloatingPack V>
V sin(const V& x) {
  const auto quadrant = detail::find_quadrant(abs(x));
  const V result = detail::flip_sign(detail::sine_in(quadrant, quadrant.n), detail::sign_of(x));
  return detail::patch_huge(x, result, &sin<Scalar<V>>);
}

template <FloatingPack V>
V cos(const V& x) {
  const auto quadrant = detail::find_quadrant(abs(x));
  return detail::patch_huge(x, detail::sine_in(quadrant, quadrant.n + 1), &cos<Scalar<V>>);
}

template <FloatingPack V>
V tan(const V& x) {
  const auto quadrant = detail::find_quadrant(abs(x));
  const auto odd_sign = detail::bit_as_sign<0>(quadrant.n);
  const Mask<V> odd = signbit(detail::from_bits<V>(odd_sign));
  const V ratio = select(odd, quadrant.cos_r, quadrant.sin_r) / select(odd, quadrant.sin_r, quadrant.cos_r);
  return detail::patch_huge(x, detail::flip_sign(ratio, odd_sign ^ detail::sign_of(x)), &tan<Scalar<V>>);
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
