#pragma once

// Tools that the approximations share: polynomials, error-free sums and products, powers of two.

#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

#include <tensorkit/math/arithmetic.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/coefficients.hpp>
#include <tensorkit/math/traits.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math::detail {

template <class V>
using Table = Coefficients<Scalar<V>>;

template <class V>
inline constexpr int exponent_bias = std::numeric_limits<Scalar<V>>::max_exponent - 1;

template <class V>
inline constexpr Scalar<V> not_a_number = std::numeric_limits<Scalar<V>>::quiet_NaN();

/// The constant that suits V's precision.
template <class V>
V by_precision(double for_float, double for_double) {
  return V(std::is_same_v<Scalar<V>, float> ? for_float : for_double);
}

/// Horner's rule from `start`, over every `Stride`-th coefficient.
template <std::size_t Stride, class V, std::size_t... I>
V horner(const V& start, const V& x, const Scalar<V>* coefficients, std::index_sequence<I...> /*steps*/) {
  V result = start;
  ((result = fma(result, x, V(coefficients[I * Stride]))), ...);
  return result;
}

/// The polynomial with coefficients `c`, highest power first.
template <class V, std::size_t N>
V polynomial(const V& x, const Scalar<V> (&c)[N]) {
  if constexpr (N < 8) {
    return horner<1>(V(c[0]), x, c + 1, std::make_index_sequence<N - 1>{});
  } else {
    // One long chain would wait on its own latency, so the higher terms form two. The lowest, which
    // decide the rounding error, stay in order.
    constexpr std::size_t pairs = (N - 2) / 2;
    const V square = x * x;
    const V odd = horner<2>(V(c[0]), square, c + 2, std::make_index_sequence<pairs - 1>{});
    const V even = horner<2>(V(c[1]), square, c + 3, std::make_index_sequence<pairs - 1>{});
    return horner<1>(fma(odd, x, even), x, c + (2 * pairs), std::make_index_sequence<N - (2 * pairs)>{});
  }
}

/// Coefficients that have all been multiplied by one factor.
template <class T, std::size_t N>
struct Scaled {
  T values[N]{};

  constexpr Scaled(const T (&c)[N], T factor) {
    for (std::size_t i = 0; i < N; ++i) values[i] = c[i] * factor;
  }
};

/// A number with twice the precision, as an unevaluated sum.
template <class V>
struct Wide {
  V high;
  V low;
};

/// `a + b` exactly, if `a` is zero or at least as large as `b`.
template <class V>
Wide<V> exact_sum(const V& a, const V& b) {
  const V sum = hidden(a + b);
  return {sum, hidden(a - sum) + b};
}

/// Halves so short that their products are exact (Veltkamp's splitting).
template <class V>
Wide<V> halves(const V& x) {
  const V scaled = x * by_precision<V>(0x1p12 + 1, 0x1p27 + 1);
  const V high = hidden(scaled - hidden(scaled - x));
  return {high, hidden(x - high)};
}

/// `a * b` exactly, away from overflow and underflow.
template <class V>
Wide<V> exact_product(const V& a, const V& b) {
  const V product = a * b;
  if constexpr (V::Instructions::has_fma) {
    return {product, fma(a, b, -product)};
  } else {
    const Wide<V> x = halves(a);
    const Wide<V> y = halves(b);
    return {product, hidden(hidden(hidden((x.high * y.high) - product) + (x.high * y.low)) + (x.low * y.high)) +
                         (x.low * y.low)};
  }
}

/// A whole number twice over: as a float, and in the low bits of an integer with `Offset` added.
/// Converting would cost more, and 64-bit lanes have no instruction for it before AVX-512.
/// With `Parts` above 1, the integer counts those parts of a unit, and the float is their sum.
template <class V, int Offset, int Parts = 1>
struct Whole {
  /// Floats this large have no finer fraction, so adding it rounds.
  static constexpr auto shifter = static_cast<Scalar<V>>((3LL << (fraction_bits<V> - 1)) + Offset) / Parts;

  V value;
  Bits<V> bits;

  static Whole nearest(const V& x) { return from_shifted(hidden(x + shifter)); }

  static Whole nearest_product(const V& a, const V& b) { return from_shifted(hidden(fma(a, b, shifter))); }

 private:
  static Whole from_shifted(const V& shifted) { return {hidden(shifted - shifter), to_bits(shifted)}; }
};

/// A whole number n for which 2^n is a normal float.
template <class V, int Shift = 0>
using NormalExponent = Whole<V, exponent_bias<V> + Shift>;

/// A whole number n for which 2^(n / 2) is a normal float.
template <class V, int Shift = 0>
using Exponent = Whole<V, (2 * exponent_bias<V>)+Shift>;

/// 2^(n + Shift), for a `NormalExponent<V, Shift>`.
template <class V, int Offset>
V power_of_two(const Whole<V, Offset>& n) {
  return from_bits<V>(n.bits << fraction_bits<V>);
}

/// x * 2^(n + Shift), for an `Exponent<V, Shift>`. Overflows and underflows as one product would.
template <class V, int Offset>
V scale(const V& x, const Whole<V, Offset>& n) {
  if constexpr (requires { V::Instructions::scale(x, x); }) {
    constexpr int shift = Offset - (2 * exponent_bias<V>);
    return V::Instructions::scale(x, shift == 0 ? n.value : n.value + shift);
  } else {
    const Bits<V> first = n.bits >> 1;
    return x * from_bits<V>(first << fraction_bits<V>) * from_bits<V>((n.bits - first) << fraction_bits<V>);
  }
}

/// Whether V's lanes can each pick a polynomial from a table, as quickly as they multiply.
template <class V>
concept TakesPieces = requires(V x, const Scalar<V>* table) { V::Instructions::look_up(table, to_bits(x)); };

/// The entries of such a table.
template <class V>
inline constexpr int piece_count = 128 / sizeof(Scalar<V>);

/// A function that levels off, at a `magnitude` of at least 0, from short polynomials about the multiples of `width`.
template <TakesPieces V, std::size_t N>
V in_pieces(const V& magnitude, const Scalar<V> (&table)[N], double width) {
  constexpr std::size_t pieces = piece_count<V>;
  const V a = at_most(magnitude, (pieces - 1) * width);
  const auto k = Whole<V, 0>::nearest_product(a, 1 / width);
  const V r = fma(k.value, -width, a);
  V result = V::Instructions::look_up(table, k.bits);
  [&]<std::size_t... Row>(std::index_sequence<Row...>) {
    ((result = fma(result, r, V::Instructions::look_up(table + (Row + 1) * pieces, k.bits))), ...);
  }(std::make_index_sequence<N / pieces - 1>{});
  return result;
}

}  // namespace tensorkit::math::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
