#pragma once

// Activations. Their arguments are PyTorch's, by position.

#include <tensorkit/core/error.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/concepts.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/comparison.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct Relu : PointwiseOp {
  static constexpr bool preserves_zero = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::maximum(x, V(0));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return math::only_where(!(x <= V(0)), grad);
  }
};

struct HardtanhBackward : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V x, V low, V high) const {
    return math::only_where(!(x <= low || x >= high), grad);
  }
};

struct Hardtanh : Clamp {
  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V low, V high) const {
    return {HardtanhBackward{}(grad, x, low, high), V(0), V(0)};
  }
};

/// A bound of hardtanh in the type that T computes in. An integer type takes the nearest value that it holds.
template <class T, Scalar S>
Compute<T> hardtanh_bound(S bound) {
  if constexpr (kind_of<S> == Kind::floating) {
    return math::convert<Compute<T>>(bound);
  } else {
    return static_cast<Compute<T>>(saturated_if_scalar<T>(bound));
  }
}

template <class T, class Op, Scalar Low, Scalar High, class... Xs>
auto between_bounds(const char* op, const Op& functor, Low min_val, High max_val, const Xs&... xs) {
  if (static_cast<long double>(min_val) > static_cast<long double>(max_val)) {
    fail<ValueError>(op, "min_val ", +min_val, " is greater than max_val ", +max_val);
  }
  return pointwise_in<T>(op, functor, xs..., hardtanh_bound<T>(min_val), hardtanh_bound<T>(max_val));
}

}  // namespace detail

/// max(x, 0). NaN stays. The gradient at 0 is 0.
template <Expression E>
auto relu(const E& x) {
  return detail::pointwise("relu", detail::Relu{}, x);
}

/// `x` clamped, in its own type. NaN stays. The gradient at a bound is 0.
template <Expression E, Scalar Low = int, Scalar High = int>
auto hardtanh(const E& x, Low min_val = -1, High max_val = 1) {
  return detail::between_bounds<typename E::value_type>("hardtanh", detail::Hardtanh{}, min_val, max_val, x);
}

/// `grad` where `x` is strictly between the bounds or is NaN, and 0 elsewhere.
template <Operand G, Expression E, Scalar Low = int, Scalar High = int>
auto hardtanh_backward(const G& grad, const E& x, Low min_val = -1, High max_val = 1) {
  return detail::between_bounds<detail::Common<G, E>>("hardtanh_backward", detail::HardtanhBackward{}, min_val, max_val,
                                                      grad, x);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
