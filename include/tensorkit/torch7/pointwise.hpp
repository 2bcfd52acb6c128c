#pragma once

// Torch7's pointwise functions, and cross.

#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/cross.hpp>
#include <tensorkit/ops/division.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/ops/rounding.hpp>
#include <tensorkit/ops/trigonometric.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/torch7/conventions.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Adding a half and rounding down would take 0.49999997 to 1.
struct RoundAway : Round {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    if constexpr (std::is_floating_point_v<math::Scalar<V>>) {
      const V whole = math::trunc(x);
      return math::select(math::abs(math::subtract(x, whole)) >= V(0.5), whole + math::copysign(V(1), x), whole);
    } else {
      return x;
    }
  }
};

/// A FloatingOp that keeps its operand's type: integers are taken as `double`, and the result is cast back.
template <class Op, class E>
auto in_own_type(const char* op, const Op& functor, const E& x) {
  using T = typename E::value_type;
  if constexpr (Floating<T>) {
    return pointwise(op, functor, x);
  } else {
    return typed_as<T>(op, pointwise_in<double>(op, functor, x));
  }
}

/// C's `/`.
template <class A, class B>
auto c_quotient(const char* op, const A& a, const B& b) {
  if constexpr (Floating<Common<A, B>>) {
    return pointwise(op, Divide{}, a, b);
  } else {
    return divide_whole(op, TruncDivide{}, a, b);
  }
}

}  // namespace detail

namespace torch7 {

// Unary functions. On integers, those with a real result truncate it, saturating, with 0 for NaN.

template <Expression E>
auto log(const E& x) {
  return detail::in_own_type("log", detail::Log{}, x);
}

template <Expression E>
auto log1p(const E& x) {
  return detail::in_own_type("log1p", detail::Log1p{}, x);
}

template <Expression E>
auto exp(const E& x) {
  return detail::in_own_type("exp", detail::Exp{}, x);
}

template <Expression E>
auto cos(const E& x) {
  return detail::in_own_type("cos", detail::Cos{}, x);
}

template <Expression E>
auto sin(const E& x) {
  return detail::in_own_type("sin", detail::Sin{}, x);
}

template <Expression E>
auto tan(const E& x) {
  return detail::in_own_type("tan", detail::Tan{}, x);
}

template <Expression E>
auto acos(const E& x) {
  return detail::in_own_type("acos", detail::Acos{}, x);
}

template <Expression E>
auto asin(const E& x) {
  return detail::in_own_type("asin", detail::Asin{}, x);
}

template <Expression E>
auto atan(const E& x) {
  return detail::in_own_type("atan", detail::Atan{}, x);
}

template <Expression E>
auto cosh(const E& x) {
  return detail::in_own_type("cosh", detail::Cosh{}, x);
}

template <Expression E>
auto sinh(const E& x) {
  return detail::in_own_type("sinh", detail::Sinh{}, x);
}

template <Expression E>
auto tanh(const E& x) {
  return detail::in_own_type("tanh", detail::Tanh{}, x);
}

template <Expression E>
auto sqrt(const E& x) {
  return detail::in_own_type("sqrt", detail::Sqrt{}, x);
}

template <Expression E>
auto rsqrt(const E& x) {
  return detail::in_own_type("rsqrt", detail::Rsqrt{}, x);
}

template <Expression E>
auto sigmoid(const E& x) {
  return detail::in_own_type("sigmoid", detail::Sigmoid{}, x);
}

/// 1 / x.
template <Expression E>
auto cinv(const E& x) {
  return detail::c_quotient("cinv", 1, x);
}

/// To the nearest whole number, with ties away from zero.
template <Expression E>
auto round(const E& x) {
  return detail::pointwise("round", detail::RoundAway{}, detail::as_stored("round", x));
}

// These already keep their type.
using tensorkit::abs;
using tensorkit::ceil;
using tensorkit::floor;
using tensorkit::frac;
using tensorkit::neg;
using tensorkit::sign;
using tensorkit::trunc;

// A tensor and scalars.

template <Expression E, Scalar S>
auto add(const E& x, S value) {
  return tensorkit::add(x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto sub(const E& x, S value) {
  return tensorkit::sub(x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto mul(const E& x, S value) {
  return tensorkit::mul(x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto div(const E& x, S value) {
  return detail::c_quotient("div", x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto pow(const E& x, S value) {
  return tensorkit::pow(x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto cmaxValue(const E& x, S value) {
  return tensorkit::maximum(x, detail::element_like<E>(value));
}

template <Expression E, Scalar S>
auto cminValue(const E& x, S value) {
  return tensorkit::minimum(x, detail::element_like<E>(value));
}

/// `value` to the power of each element.
template <Scalar S, Expression E>
auto tpow(S value, const E& x) {
  return tensorkit::pow(detail::element_like<E>(value), x);
}

template <Expression E, Scalar Low, Scalar High>
auto clamp(const E& x, Low min_value, High max_value) {
  return tensorkit::clamp(x, detail::element_like<E>(min_value), detail::element_like<E>(max_value));
}

// Several tensors.

/// a + value * b.
template <Expression A, Scalar S, Expression B>
auto cadd(const A& a, S value, const B& b) {
  return tensorkit::add(a, detail::paired_with("cadd", a, b), detail::element_like<A>(value));
}

template <Expression A, Expression B>
auto cadd(const A& a, const B& b) {
  return tensorkit::add(a, detail::paired_with("cadd", a, b));
}

/// a - value * b.
template <Expression A, Scalar S, Expression B>
auto csub(const A& a, S value, const B& b) {
  return tensorkit::sub(a, detail::paired_with("csub", a, b), detail::element_like<A>(value));
}

template <Expression A, Expression B>
auto csub(const A& a, const B& b) {
  return tensorkit::sub(a, detail::paired_with("csub", a, b));
}

template <Expression A, Expression B>
auto cmul(const A& a, const B& b) {
  return tensorkit::mul(a, detail::paired_with("cmul", a, b));
}

template <Expression A, Expression B>
auto cdiv(const A& a, const B& b) {
  return detail::c_quotient("cdiv", a, detail::paired_with("cdiv", a, b));
}

template <Expression A, Expression B>
auto cpow(const A& a, const B& b) {
  return tensorkit::pow(a, detail::paired_with("cpow", a, b));
}

template <Expression A, Expression B>
auto cmax(const A& a, const B& b) {
  return tensorkit::maximum(a, detail::paired_with("cmax", a, b));
}

template <Expression A, Expression B>
auto cmin(const A& a, const B& b) {
  return tensorkit::minimum(a, detail::paired_with("cmin", a, b));
}

/// a + weight * (b - a). On integers the weight is truncated, like any scalar.
template <Expression A, Expression B, Scalar S>
auto lerp(const A& a, const B& b, S weight) {
  const auto stop = detail::paired_with("lerp", a, b);
  if constexpr (Floating<typename A::value_type>) {
    return tensorkit::lerp(a, stop, detail::element_like<A>(weight));
  } else {
    return tensorkit::add(a, stop - a, detail::element_like<A>(weight));
  }
}

/// t + value * a * b.
template <Expression T, Scalar S, Expression A, Expression B>
auto addcmul(const T& t, S value, const A& a, const B& b) {
  return tensorkit::addcmul(t, detail::paired_with("addcmul", t, a), detail::paired_with("addcmul", t, b),
                            detail::element_like<T>(value));
}

template <Expression T, Expression A, Expression B>
auto addcmul(const T& t, const A& a, const B& b) {
  return torch7::addcmul(t, 1, a, b);
}

/// t + (value * a) / b. As in C, narrow integers are multiplied and divided as `int`.
template <Expression T, Scalar S, Expression A, Expression B>
auto addcdiv(const T& t, S value, const A& a, const B& b) {
  using V = typename T::value_type;
  if constexpr (Floating<V>) {
    return tensorkit::addcdiv(t, detail::paired_with("addcdiv", t, a), detail::paired_with("addcdiv", t, b),
                              detail::element_like<T>(value));
  } else {
    using Wide = std::conditional_t<(Integer<V> && sizeof(V) < sizeof(int)), int, V>;
    const auto scaled = detail::pointwise_in<Wide>("addcdiv", detail::Multiply{}, detail::paired_with("addcdiv", t, a),
                                                   detail::element_like<T>(value));
    const auto quotient = detail::c_quotient("addcdiv", scaled, detail::paired_with("addcdiv", t, b));
    return detail::pointwise_in<V>("addcdiv", detail::Add{}, t, quotient);
  }
}

template <Expression T, Expression A, Expression B>
auto addcdiv(const T& t, const A& a, const B& b) {
  return torch7::addcdiv(t, 1, a, b);
}

/// The cross product along `dim`. A negative one means the first dimension of extent 3.
template <Expression A, Expression B>
auto cross(const A& a, const B& b, detail::Extent dim = -1) {
  const auto other = detail::paired_with("cross", a, b);
  if (dim.value >= 0) return tensorkit::cross(a, other, dim);
  for (int d = 0; d < a.dim(); ++d) {
    if (a.size(d) == 3) return tensorkit::cross(a, other, d);
  }
  detail::fail<ShapeError>("cross", "shape ", a.shape(), " has no dimension of extent 3");
}

}  // namespace torch7
}  // namespace tensorkit

#pragma GCC diagnostic pop
