#pragma once

// The four operations, with and without scale factors, and powers. Integers wrap.

#include <concepts>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/concepts.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct Add : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::add(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*a*/, V /*b*/) const {
    return {grad, grad};
  }
};

struct Subtract : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::subtract(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*a*/, V /*b*/) const {
    return {grad, -grad};
  }
};

struct Negate : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::negate(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V /*x*/) const {
    return -grad;
  }
};

struct Multiply : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::multiply(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {grad * b, grad * a};
  }
};

struct Divide : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return a / b;
  }

#if defined(__CUDACC__)
  /// Markstein's correction of a * (1 / b), which rounds correctly away from the ends of the exponent's range. When a
  /// row shares its divisor, all that depends on it alone leaves the loop.
  template <std::same_as<float> V>
  __device__ static V without_branches(bool& holds, V a, V b) {
    V inverse = math::rough_reciprocal(b);
    inverse = __fmaf_rn(__fmaf_rn(-b, inverse, 1), inverse, inverse);
    const V estimate = __fmul_rn(a, inverse);
    const bool is_moderate = (fabsf(b) >= 0x1p-40F) & (fabsf(b) <= 0x1p40F);
    // Twice the bits drop the sign. Less one, a zero wraps to the top: it keeps its sign only under a positive divisor.
    const bool is_not_tiny = 2 * __float_as_uint(a) - (b > 0) >= 2 * __float_as_uint(0x1p-80F);
    const V quotient = __fmaf_rn(-__fmaf_rn(b, estimate, -a), inverse, estimate);
    holds &= is_moderate & is_not_tiny & (quotient == quotient);
    return quotient;
  }
#endif

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V /*a*/, V b) const {
    return {grad / b, -grad * (y / b)};
  }
};

struct Square : PointwiseOp {
  template <class Promoted>
  using Argument = std::conditional_t<std::is_same_v<Promoted, bool>, std::int64_t, Promoted>;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(x, x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * (x + x);
  }
};

/// a + b * scale.
struct AddScaled : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b, V scale) const {
    if constexpr (std::is_floating_point_v<math::Scalar<V>>) {
      return math::fma(b, scale, a);
    } else {
      return math::add(a, math::multiply(b, scale));
    }
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V /*a*/, V b, V scale) const {
    return {grad, grad * scale, grad * b};
  }
};

/// Measured from the nearer end, so that weights of 0 and 1 are exact.
struct Lerp : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V start, V stop, V weight) const {
    const auto near_start = math::abs(weight) < V(0.5);
    return math::fma(math::select(near_start, weight, weight - V(1)), math::subtract(stop, start),
                     math::select(near_start, start, stop));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V start, V stop, V weight) const {
    return {grad * (V(1) - weight), grad * weight, grad * (stop - start)};
  }
};

struct Power : PointwiseOp {
  template <class V>
    requires std::is_floating_point_v<math::Scalar<V>>
  __attribute__((host, device)) V operator()(V base, V exponent) const {
    const auto squares = exponent == V(2);
    const V square = math::multiply(base, base);
    return math::all(squares) ? square : math::select(squares, square, math::pow(base, exponent));
  }

  /// A negative exponent gives the truncated reciprocal: 0 unless the base is 1 or -1.
  template <std::integral I>
  __attribute__((host, device)) I operator()(I base, I exponent) const {
    if constexpr (std::is_signed_v<I>) {
      if (exponent < 0) return base == 1 || base == -1 ? ((exponent & 1) != 0 ? base : I{1}) : I{0};
    }
    I result = 1;
    for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) result = math::multiply(result, base);
      base = math::multiply(base, base);
    }
    return result;
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V base, V exponent) const {
    const auto squares = exponent == V(2);
    const V lower = math::all(squares) ? base : math::select(squares, base, math::pow(base, exponent - V(1)));
    return {math::only_where(exponent != V(0), grad * (exponent * lower)),
            math::only_where(!(base == V(0) && exponent >= V(0)), grad * (y * math::log(base)))};
  }
};

template <class T, class Scale>
constexpr void check_scale() {
  static_assert(Floating<T> || kind_of<Scale> != Kind::floating,
                "a floating scale factor needs floating operands: use cast<float>, or write a + scale * b");
}

template <class T>
constexpr void check_subtraction() {
  static_assert(!std::is_same_v<T, bool>, "bools cannot be subtracted or negated: use != or !, or cast them");
}

}  // namespace detail

template <class A, class B>
  requires Operands<A, B>
auto add(const A& a, const B& b) {
  return detail::pointwise("add", detail::Add{}, a, b);
}

/// a + alpha * b.
template <class A, class B, Scalar S>
  requires Operands<A, B>
auto add(const A& a, const B& b, S alpha) {
  using T = detail::Common<A, B>;
  detail::check_scale<T, S>();
  return detail::pointwise_in<T>("add", detail::AddScaled{}, a, b, alpha);
}

template <class A, class B>
  requires Operands<A, B>
auto sub(const A& a, const B& b) {
  detail::check_subtraction<detail::Common<A, B>>();
  return detail::pointwise("sub", detail::Subtract{}, a, b);
}

/// a - alpha * b.
template <class A, class B, Scalar S>
  requires Operands<A, B>
auto sub(const A& a, const B& b, S alpha) {
  using T = detail::Common<A, B>;
  detail::check_subtraction<T>();
  detail::check_scale<T, S>();
  return detail::pointwise_in<T>("sub", detail::AddScaled{}, a, b,
                                 math::negate(math::convert<detail::Compute<T>>(alpha)));
}

template <Expression E>
auto neg(const E& x) {
  detail::check_subtraction<typename E::value_type>();
  return detail::pointwise("neg", detail::Negate{}, x);
}

template <class A, class B>
  requires Operands<A, B>
auto mul(const A& a, const B& b) {
  return detail::pointwise("mul", detail::Multiply{}, a, b);
}

/// True division: integers give `float`.
template <class A, class B>
  requires Operands<A, B>
auto div(const A& a, const B& b) {
  return detail::pointwise("div", detail::Divide{}, a, b);
}

template <Expression E>
auto square(const E& x) {
  return detail::pointwise("square", detail::Square{}, x);
}

/// Special values are C's: pow(-0, 0.5) is 0 and pow(-inf, 0.5) is inf.
template <class A, class B>
  requires Operands<A, B>
auto pow(const A& base, const B& exponent) {
  if constexpr (Scalar<B> && std::is_unsigned_v<detail::Common<A, B>>) {
    if (math::signbit(+exponent)) detail::fail<ValueError>("pow", "an unsigned base takes no exponent of ", +exponent);
  }
  return detail::pointwise("pow", detail::Power{}, base, exponent);
}

/// start + weight * (stop - start).
template <class A, class B, class W>
  requires Operands<A, B, W>
auto lerp(const A& start, const B& stop, const W& weight) {
  return detail::pointwise("lerp", detail::Lerp{}, start, stop, weight);
}

/// t + value * a * b.
template <class T, class A, class B, Scalar S = int>
  requires Operands<T, A, B>
auto addcmul(const T& t, const A& a, const B& b, S value = 1) {
  using C = detail::Common<T, A, B>;
  detail::check_scale<C, S>();
  const auto backend = detail::backend_of(t, a, b);
  const auto scaled =
      detail::pointwise_in<C>("addcmul", detail::Multiply{}, detail::computed_as<C>("addcmul", a, backend), value);
  return detail::pointwise_in<C>("addcmul", detail::AddScaled{}, t, scaled, b);
}

/// t + value * a / b, with true division.
template <class T, class A, class B, Scalar S = int>
  requires Operands<T, A, B>
auto addcdiv(const T& t, const A& a, const B& b, S value = 1) {
  using C = detail::AtLeastFloating<detail::Common<T, A, B>>;
  const auto backend = detail::backend_of(t, a, b);
  const auto scaled =
      detail::pointwise_in<C>("addcdiv", detail::Multiply{}, detail::computed_as<C>("addcdiv", a, backend), value);
  return detail::pointwise_in<C>("addcdiv", detail::Add{}, t,
                                 detail::pointwise_in<C>("addcdiv", detail::Divide{}, scaled, b));
}

template <class A, class B>
  requires Operands<A, B>
auto operator+(const A& a, const B& b) {
  return tensorkit::add(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator-(const A& a, const B& b) {
  return tensorkit::sub(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator*(const A& a, const B& b) {
  return tensorkit::mul(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator/(const A& a, const B& b) {
  return tensorkit::div(a, b);
}

template <Expression E>
auto operator-(const E& x) {
  return neg(x);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
