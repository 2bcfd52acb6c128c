#pragma once

// The four operations, with and without scale factors, and powers. Integers wrap.

#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct Add : PointwiseOp {
  static constexpr bool is_linear = true;
  static constexpr bool passes_cotangent = true;
  static constexpr std::array<std::uint32_t, 2> gradient_reads{0, 0};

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
  static constexpr bool is_linear = true;
  static constexpr std::array<std::uint32_t, 2> gradient_reads{0, 0};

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
  static constexpr bool is_linear = true;
  static constexpr std::array<std::uint32_t, 1> gradient_reads{0};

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
  static constexpr std::array<std::uint32_t, 2> gradient_reads{0b10, 0b01};

  static constexpr bool multiplies = true;
  /// A constant factor of 0 masks the other operand's gradient, as `where` does.
  static constexpr bool scales = true;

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
  static constexpr int cost = 9;
  static constexpr std::array<std::uint32_t, 2> gradient_reads{0b10, ~0U};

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
    const V quotient = __fmaf_rn(-__fmaf_rn(b, estimate, -a), inverse, estimate);
    // Twice the bits drop the sign. Less one, a zero wraps to the top. A tiny divisor makes the quotient infinite.
    const bool is_not_tiny = 2 * __float_as_uint(a) - 1 >= 2 * __float_as_uint(0x1p-80F);
    holds &= is_not_tiny & (fabsf(b) <= 0x1p40F) & (fabsf(quotient) < math::detail::infinity<V>);
    return copysignf(quotient, estimate);  // The correction may lose the sign of a zero.
  }

  /// The same for the gradient of operand K.
  template <std::size_t K, std::same_as<float> V, class... Known>
  __device__ static V backward_without_branches(bool& holds, V grad, V y, [[maybe_unused]] V a, V b, Known... /*y*/) {
    if constexpr (K == 0) {
      return without_branches(holds, grad, b);
    } else {
      const V slope = without_branches(holds, y, b);
      holds &= (a == 0) | (y != 0);  // Unless it is 0, y and the slope are then normal.
      return -grad * slope;
    }
  }
#endif

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V a, V b) const {
    const V slope = y / b;
    const auto is_lost = a != V(0) && !(math::isnormal(y) && math::isnormal(slope));
    return {grad / b, math::redo_where<of_divisor>(is_lost, -grad * slope, grad, a, b)};
  }

  __attribute__((host, device)) static Extended of_divisor(Extended grad, Extended a, Extended b) {
    return -grad * a / (b * b);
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
    return (grad * x) * V(2);
  }
};

/// a + b * scale.
struct AddScaled : PointwiseOp {
  static constexpr std::array<std::uint32_t, 3> gradient_reads{0, 0b100, 0b010};

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b, V scale) const {
    if constexpr (std::is_floating_point_v<math::Scalar<V>>) {
      const V result = math::fma(b, scale, a);
      if constexpr (math::fuses<V>)
        return result;
      else
        return math::redo_where<exactly>(!math::isfinite(result), result, a, b, scale);
    } else {
      return math::add(a, math::multiply(b, scale));
    }
  }

  __attribute__((host, device)) static Extended exactly(Extended a, Extended b, Extended scale) {
    return a + b * scale;
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V /*a*/, V b, V scale) const {
    return {grad, grad * scale, grad * b};
  }
};

/// t + scale * a * b.
struct AddProduct : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V t, V a, V b, V scale) const {
    const V scaled = math::multiply(a, scale);
    if constexpr (std::is_floating_point_v<math::Scalar<V>>) {
      const V result = math::fma(scaled, b, t);
      const auto is_lost = math::left_range(scaled, a, scale) || !math::isfinite(result);
      return math::redo_where<exactly>(is_lost, result, t, a, b, scale);
    } else {
      return math::add(t, math::multiply(scaled, b));
    }
  }

  __attribute__((host, device)) static Extended exactly(Extended t, Extended a, Extended b, Extended scale) {
    return t + scale * a * b;
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V /*t*/, V a, V b, V scale) const {
    return {grad, math::product(grad, scale, b), math::product(grad, scale, a), V(0)};
  }
};

/// t + scale * a / b.
struct AddQuotient : FloatingOp {
  static constexpr int cost = 10;

  template <class V>
  __attribute__((host, device)) V operator()(V t, V a, V b, V scale) const {
    const V scaled = math::multiply(a, scale);
    const V result = math::add(t, scaled / b);
    const auto is_lost = math::left_range(scaled, a, scale) || !math::isfinite(result);
    return math::redo_where<exactly>(is_lost, result, t, a, b, scale);
  }

  __attribute__((host, device)) static Extended exactly(Extended t, Extended a, Extended b, Extended scale) {
    return t + scale * a / b;
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V /*t*/, V a, V b, V scale) const {
    const V of_a = math::product_over(grad, scale, b);
    const V quotient = a / b;
    const auto is_lost = a != V(0) && !(math::isnormal(of_a) && math::isnormal(quotient)) && grad != V(0);
    return {grad, of_a, math::redo_where<of_divisor>(is_lost, math::weigh(-quotient, of_a), grad, a, b, scale), V(0)};
  }

  __attribute__((host, device)) static Extended of_divisor(Extended grad, Extended a, Extended b, Extended scale) {
    return Divide::of_divisor(grad * scale, a, b);
  }
};

/// Measured from the nearer end, so that weights of 0 and 1 are exact.
struct Lerp : FloatingOp {
  static constexpr int cost = 5;

  template <class V>
  __attribute__((host, device)) V operator()(V start, V stop, V weight) const {
    const V result = from_nearer_end(start, stop, weight);
    if (!math::rarely(math::isnan(math::subtract(result, result)))) return result;  // the quickest test of finiteness
    // The distance between finite ends may have overflowed. An infinite end decides unless its weight is 0.
    const V halved = from_nearer_end(V(0.5) * start, V(0.5) * stop, weight);
    const V mixed = math::add(math::only_where(math::isinf(start) || weight == V(0), math::weigh(V(1) - weight, start)),
                              math::only_where(math::isinf(stop) || weight == V(1), math::weigh(weight, stop)));
    const V redone = math::select(math::isinf(start) || math::isinf(stop), mixed, halved + halved);
    const auto stands = math::isfinite(result) || math::isnan(start) || math::isnan(stop) || math::isinf(weight);
    return math::select(stands, result, redone);
  }

  template <class V>
  __attribute__((host, device)) static V without_branches(bool& holds, V start, V stop, V weight) {
    const V result = from_nearer_end(start, stop, weight);
    holds &= math::abs(result) < math::detail::infinity<V>;
    return result;
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V start, V stop, V weight) const {
    return {grad * (V(1) - weight), grad * weight, math::times_difference(grad, stop, start)};
  }

 private:
  template <class V>
  __attribute__((host, device)) static V from_nearer_end(V start, V stop, V weight) {
    const auto near_start = math::abs(weight) < V(0.5);
    return math::fma(math::select(near_start, weight, weight - V(1)), math::subtract(stop, start),
                     math::select(near_start, start, stop));
  }
};

struct Power : PointwiseOp {
  static constexpr int cost = 40;
  static constexpr bool backward_reads_result = true;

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
    return {of_base(grad, y, base, exponent), of_exponent(grad, y, base, exponent)};
  }

  __attribute__((host, device)) static Extended exact_of_base(Extended grad, Extended base, Extended exponent) {
    const double power = exponent.value();
    // exponent - 1 would round, so it is taken only where an operand is 0 or infinite.
    const bool divides = !base.is_zero() && math::isfinite(base.value()) && math::isfinite(power);
    const Extended lower = divides ? base.pow(power) / base : base.pow(power - 1);
    return lower.is_zero() ? lower : grad * exponent * lower;
  }

  __attribute__((host, device)) static Extended exact_of_exponent(Extended grad, Extended base, Extended exponent) {
    const Extended y = base.pow(exponent.value());
    return y.is_zero() && base.value() > 0 ? y : grad * y * math::log(base.value());
  }

 private:
  template <class V>
  __attribute__((host, device)) static V of_base(V grad, V y, V base, V exponent) {
    const auto squares = exponent == V(2);
    const V of_square = Square{}.backward(grad, y, base);
    if (math::all(squares)) return of_square;
    const V lower = math::select(exponent == V(1), V(1), y / base);
    const V slope = exponent * lower;
    const auto is_flat = exponent == V(0) || (base == V(0) && exponent > V(1));
    const auto is_plain = is_flat || squares || (math::isnormal(y) && math::isnormal(lower) && math::isnormal(slope));
    const V plain = math::select(squares, of_square, math::only_where(!is_flat, grad * slope));
    return math::redo_where<exact_of_base>(!is_plain, plain, grad, base, exponent);
  }

  template <class V>
  __attribute__((host, device)) static V of_exponent(V grad, V y, V base, V exponent) {
    const V slope = y * math::log(base);
    const auto is_flat = base == V(0) && exponent >= V(0);
    const auto is_lost = base > V(0) && base != V(1) && !(math::isnormal(y) && math::isnormal(slope));
    return math::redo_where<exact_of_exponent>(is_lost, math::only_where(!is_flat, grad * slope), grad, base, exponent);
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
  return detail::keeping_digits<detail::Common<A, B>>("add", detail::Add{}, a, b);
}

/// a + alpha * b.
template <class A, class B, Scalar S>
  requires Operands<A, B>
auto add(const A& a, const B& b, S alpha) {
  using T = detail::Common<A, B>;
  detail::check_scale<T, S>();
  return detail::keeping_digits<T>("add", detail::AddScaled{}, a, b, alpha);
}

template <class A, class B>
  requires Operands<A, B>
auto sub(const A& a, const B& b) {
  detail::check_subtraction<detail::Common<A, B>>();
  return detail::keeping_digits<detail::Common<A, B>>("sub", detail::Subtract{}, a, b);
}

/// a - alpha * b.
template <class A, class B, Scalar S>
  requires Operands<A, B>
auto sub(const A& a, const B& b, S alpha) {
  using T = detail::Common<A, B>;
  detail::check_subtraction<T>();
  detail::check_scale<T, S>();
  using Wide = std::conditional_t<Floating<T>, double, detail::Compute<T>>;
  return detail::keeping_digits<T>("sub", detail::AddScaled{}, a, b, math::negate(math::convert<Wide>(alpha)));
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
  // Unlike a base, an exponent does not survive wrapping.
  if constexpr (Scalar<B>) detail::stored_scalar<detail::Common<A, B>>("pow", exponent);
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
  return detail::pointwise_in<C>("addcmul", detail::AddProduct{}, t, a, b, value);
}

/// t + value * a / b, with true division.
template <class T, class A, class B, Scalar S = int>
  requires Operands<T, A, B>
auto addcdiv(const T& t, const A& a, const B& b, S value = 1) {
  using C = detail::AtLeastFloating<detail::Common<T, A, B>>;
  return detail::pointwise_in<C>("addcdiv", detail::AddQuotient{}, t, a, b, value);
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
