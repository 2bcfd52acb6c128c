#pragma once

// Finding and replacing NaNs and infinities, and comparing within a tolerance.

#include <limits>
#include <optional>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct IsNan : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x) const {
    return math::isnan(x);
  }
};

struct IsInf : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x) const {
    return math::isinf(x);
  }
};

struct IsFinite : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x) const {
    return math::isfinite(x);
  }
};

struct IsClose : PointwiseOp {
  bool equal_nan;

  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b, V rtol, V atol) const {
    const V error = math::abs(math::subtract(a, b));
    const V allowed = math::add(atol, math::multiply(rtol, math::abs(b)));
    return a == b || (math::isfinite(error) && error <= allowed) ||
           (math::Mask<V>(equal_nan) && math::isnan(a) && math::isnan(b));
  }
};

/// For operands that are each a 64-bit integer or a double, and not both doubles.
struct IsCloseToInteger : PointwiseOp {
  template <class A, class B, class V>
  __attribute__((host, device)) math::Mask<V> operator()(A a, B b, V rtol, V atol) const {
    const V error = math::abs(ExactDifference{}(a, b));
    return math::isfinite(error) && error <= math::add(atol, math::multiply(rtol, math::abs(math::convert<double>(b))));
  }
};

struct NanToNum : PointwiseOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V nan, V posinf, V neginf) const {
    return math::select(math::isfinite(x), x,
                        math::select(math::isnan(x), nan, math::select(x > V(0), posinf, neginf)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V x, V /*nan*/, V /*posinf*/,
                                                         V /*neginf*/) const {
    return {math::only_where(math::isfinite(x), grad), V(0), V(0), V(0)};
  }
};

}  // namespace detail

template <Expression E>
auto isnan(const E& x) {
  return detail::pointwise("isnan", detail::IsNan{}, x);
}

template <Expression E>
auto isinf(const E& x) {
  return detail::pointwise("isinf", detail::IsInf{}, detail::as_stored("isinf", x));
}

template <Expression E>
auto isfinite(const E& x) {
  return detail::pointwise("isfinite", detail::IsFinite{}, detail::as_stored("isfinite", x));
}

/// |a - b| <= atol + rtol * |b|. An infinity is close only to itself. An integer's difference is exact.
template <class A, class B>
  requires Operands<A, B>
auto isclose(const A& a, const B& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) {
  using namespace detail;
  constexpr const char* op = "isclose";
  if (!(rtol >= 0 && atol >= 0)) fail<ValueError>(op, "rtol ", rtol, " and atol ", atol, " must be at least 0");
  if constexpr (Whole<A> || Whole<B>) {
    const auto backend = backend_of(a, b);
    return detail::apply<bool>(op, IsCloseToInteger{}, as_64_bits(op, a, backend), as_64_bits(op, b, backend),
                               constant<double>(rtol, backend), constant<double>(atol, backend));
  } else {
    using T = Common<A, B>;
    return pointwise_in<T>(op, IsClose{{}, equal_nan}, compared_as<T>(op, a), compared_as<T>(op, b), rtol, atol);
  }
}

/// Replaces NaN and the infinities, by default with 0 and the type's greatest and least finite values.
template <Expression E>
auto nan_to_num(const E& x, double nan = 0, std::optional<double> posinf = {}, std::optional<double> neginf = {}) {
  using T = typename E::value_type;
  const auto greatest = static_cast<double>(std::numeric_limits<T>::max());
  return detail::pointwise_in<T>("nan_to_num", detail::NanToNum{}, detail::as_stored("nan_to_num", x),
                                 detail::passed_as<T>(nan), detail::passed_as<T>(posinf.value_or(greatest)),
                                 detail::passed_as<T>(neginf.value_or(-greatest)));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
