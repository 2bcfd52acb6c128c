#pragma once

// Piecewise activations; smooth_activation.hpp has the others. Their arguments are PyTorch's, by position. Those that
// do not say that they keep their type take integers and bools as `float`.

#include <cstdint>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit {
namespace detail {

struct Relu : PointwiseOp {
  static constexpr bool chooses = true;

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

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V outer, V /*y*/, V /*grad*/, V x, V low, V high) const {
    return {(*this)(outer, x, low, high), V(0), V(0), V(0)};
  }
};

struct Hardtanh : Clamp {
  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V low, V high) const {
    return {HardtanhBackward{}(grad, x, low, high), V(0), V(0)};
  }
};

/// A bound of hardtanh in the type that T computes in. For an integer type it is truncated, and saturates.
template <class T, Scalar S>
Compute<T> hardtanh_bound(const char* op, S bound) {
  if constexpr (kind_of<S> == Kind::floating) {
    return math::convert<Compute<T>>(passed_as<T>(bound));
  } else {
    return static_cast<Compute<T>>(bound_as<T>(op, bound));
  }
}

template <Scalar Low, Scalar High>
void require_ordered_bounds(const char* op, Low min_val, High max_val) {
  if (static_cast<long double>(min_val) > static_cast<long double>(max_val)) {
    fail<ValueError>(op, "min_val ", +min_val, " is greater than max_val ", +max_val);
  }
}

template <class E, Scalar Low, Scalar High>
auto between_bounds(const char* op, const E& x, Low min_val, High max_val) {
  using T = typename E::value_type;
  require_ordered_bounds(op, min_val, max_val);
  return piecewise<T, Hardtanh>(op, x, hardtanh_bound<T>(op, min_val), hardtanh_bound<T>(op, max_val));
}

/// `piecewise` for an activation that takes integers as `float`.
template <class Op, unsigned Compared = ~0U, class... Xs>
auto floating_piecewise(const char* op, const Xs&... xs) {
  return piecewise<AtLeastFloating<Common<Xs...>>, Op, Compared>(op, xs...);
}

struct LeakyRelu : FloatingOp {
  static constexpr int cost = 3;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V slope) const {
    const V finite = math::select(slope == V(0), math::maximum(x, V(-1)), x);  // No slope takes -inf to 0 as well.
    return math::select(x > V(0), x, math::multiply(finite, slope));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V x, V slope) const {
    return {math::select(x > V(0), grad, grad * slope), math::only_where(!(x > V(0)), grad * x)};
  }
};

struct Hardsigmoid : FloatingOp {
  static constexpr int cost = 4;
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(Clamp{}(math::add(x, V(3)), V(0), V(6)), V(1.0 / 6));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return math::only_where(math::abs(x) < V(3), grad * V(1.0 / 6));
  }
};

struct Hardswish : FloatingOp {
  static constexpr int cost = 5;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(math::maximum(x, V(-3)), Hardsigmoid{}(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return math::only_where(!(x <= V(-3)), math::select(x < V(3), grad * math::fma(x, V(1.0 / 3), V(0.5)), grad));
  }
};

struct Hardshrink : FloatingOp {
  static constexpr int cost = 3;
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V lambd) const {
    return math::only_where(!(math::abs(x) <= lambd), x);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V x, V lambd) const {
    return {math::only_where(!(math::abs(x) <= lambd), grad), V(0)};
  }
};

struct Softshrink : Hardshrink {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V lambd) const {
    return math::only_where(!(math::abs(x) <= lambd), math::subtract(x, math::copysign(lambd, x)));
  }
};

struct Threshold : PointwiseOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V limit, V value) const {
    return math::select(x <= limit, value, x);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V limit, V /*value*/) const {
    return {math::only_where(!(x <= limit), grad), V(0), V(0)};
  }
};

}  // namespace detail

/// max(x, 0), in its own type. NaN stays. The gradient at 0 is 0.
template <Expression E>
auto relu(const E& x) {
  return detail::piecewise<typename E::value_type, detail::Relu>("relu", x);
}

/// `x` clamped, in its own type. NaN stays. The gradient at a bound is 0.
template <Expression E, Scalar Low = int, Scalar High = int>
auto hardtanh(const E& x, Low min_val = -1, High max_val = 1) {
  return detail::between_bounds("hardtanh", x, min_val, max_val);
}

/// `grad` where `x` is strictly between the bounds or is NaN, and 0 elsewhere.
template <Operand G, Expression E, Scalar Low = int, Scalar High = int>
auto hardtanh_backward(const G& grad, const E& x, Low min_val = -1, High max_val = 1) {
  using namespace detail;
  using T = Common<G, E>;
  constexpr const char* op = "hardtanh_backward";
  require_ordered_bounds(op, min_val, max_val);
  return pointwise_in<T>(op, HardtanhBackward{}, passed_as<T>(grad), as_stored(op, x),
                         compared_as<T>(op, hardtanh_bound<T>(op, min_val)),
                         compared_as<T>(op, hardtanh_bound<T>(op, max_val)));
}

/// hardtanh(x, 0, 6).
template <Expression E>
auto relu6(const E& x) {
  return detail::between_bounds("relu6", x, 0, 6);
}

/// `x` where it is positive, and negative_slope * x elsewhere. The gradient at 0 is the slope.
template <Expression E>
auto leaky_relu(const E& x, double negative_slope = 0.01) {
  return detail::floating_piecewise<detail::LeakyRelu, 1>("leaky_relu", x, negative_slope);
}

/// leaky_relu with learnt slopes: one for all of `x`, or one for each channel, which is dimension 1.
template <Expression E, Expression W>
auto prelu(const E& x, const W& weight) {
  const std::int64_t channels = x.dim() > 1 ? x.size(1) : 1;
  if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    detail::fail<ShapeError>("prelu", "a weight of shape ", weight.shape(),
                             " has neither one slope nor one for each channel of shape ", x.shape());
  }
  const Shape slopes = weight.numel() == 1 ? Shape{} : detail::reduced_shape(x.shape(), ~(1U << 1), true);
  return detail::floating_piecewise<detail::LeakyRelu, 1>("prelu", x, detail::lazy("prelu", weight).view(slopes));
}

/// clamp(x / 6 + 1 / 2, 0, 1). The gradient at -3 and 3 is 0.
template <Expression E>
auto hardsigmoid(const E& x) {
  return detail::floating_piecewise<detail::Hardsigmoid>("hardsigmoid", x);
}

/// x * hardsigmoid(x). The gradient is 0 at -3, and 1 at 3.
template <Expression E>
auto hardswish(const E& x) {
  return detail::floating_piecewise<detail::Hardswish>("hardswish", x);
}

/// 0 where |x| <= lambd, and `x` elsewhere.
template <Expression E>
auto hardshrink(const E& x, double lambd = 0.5) {
  using T = typename E::value_type;
  constexpr const char* op = "hardshrink";
  return detail::pointwise(op, detail::Hardshrink{}, detail::as_stored(op, x), detail::compared_as<T>(op, lambd));
}

/// `x` moved toward 0 by `lambd`, but not past it.
template <Expression E>
auto softshrink(const E& x, double lambd = 0.5) {
  if (!(lambd >= 0)) detail::fail<ValueError>("softshrink", "lambd ", lambd, " must be at least 0");
  return detail::floating_piecewise<detail::Softshrink>("softshrink", x, lambd);
}

/// `value` where x <= limit, and `x` elsewhere, in its own type. NaN stays.
template <Expression E, Scalar Limit, Scalar S>
auto threshold(const E& x, Limit limit, S value) {
  using T = typename E::value_type;
  constexpr const char* op = "threshold";
  if constexpr (Floating<T>) {
    return detail::pointwise_in<T>(op, detail::Threshold{}, detail::as_stored(op, x), detail::compared_as<T>(op, limit),
                                   detail::passed_as<T>(value));
  } else {
    // The limit may have a fraction, or lie outside T.
    return detail::choose<T>(op, x <= limit, value, x);
  }
}

}  // namespace tensorkit

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
