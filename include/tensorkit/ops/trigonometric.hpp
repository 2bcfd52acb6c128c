#pragma once

// Circular and hyperbolic functions. Integers and bools are taken as `float`; special values are C's.

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Whether x^2 + 1 rounds to x^2, which may then overflow.
template <class V>
#if defined(__clang__)
[[clang::always_inline]]
#endif
__attribute__((host, device)) math::Mask<V> dwarfs_one(V x) {
  return math::abs(x) > V(0x1p30);
}

struct Sin : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::sin(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::cos(x);
  }
};

struct Cos : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::cos(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return -grad * math::sin(x);
  }
};

struct Tan : FloatingOp {
  static constexpr int cost = 35;
  static constexpr bool backward_reads_result = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::tan(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad * (V(1) + y * y);
  }
};

struct Asin : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::asin(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::rsqrt((V(1) - x) * (V(1) + x));
  }
};

struct Acos : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::acos(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return -grad * math::rsqrt((V(1) - x) * (V(1) + x));
  }
};

struct Atan : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::atan(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const auto is_huge = dwarfs_one(x);
    return grad / math::select(is_huge, x, math::fma(x, x, V(1))) / math::select(is_huge, x, V(1));
  }
};

struct Sinh : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::sinh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::cosh(x);
  }
};

struct Cosh : FloatingOp {
  static constexpr int cost = 15;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::cosh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::sinh(x);
  }
};

struct Tanh : FloatingOp {
  static constexpr int cost = 16;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::tanh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * (V(4) * math::sigmoid_slope(math::add(x, x)));
  }
};

struct Asinh : FloatingOp {
  static constexpr int cost = 40;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::asinh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / math::select(dwarfs_one(x), math::abs(x), math::sqrt(math::fma(x, x, V(1))));
  }
};

struct Acosh : FloatingOp {
  static constexpr int cost = 40;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::acosh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / math::select(dwarfs_one(x), math::abs(x), math::sqrt(math::fma(x - V(1), x + V(1), V(0))));
  }
};

struct Atanh : FloatingOp {
  static constexpr int cost = 35;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::atanh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / ((V(1) - x) * (V(1) + x));
  }
};

struct Atan2 : FloatingOp {
  static constexpr int cost = 45;

  template <class V>
  __attribute__((host, device)) V operator()(V rise, V run) const {
    return math::atan2(rise, run);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V rise, V run) const {
    return {over_square(grad, run, rise), over_square(-grad, rise, run)};
  }

  __attribute__((host, device)) static Extended exact_over_square(Extended grad, Extended a, Extended b) {
    return grad * a / (a * a + b * b);
  }

 private:
  /// grad * a / (a^2 + b^2), which is 0 at the origin and at infinity.
  template <class V>
  __attribute__((host, device)) static V over_square(V grad, V a, V b) {
    const V square = math::fma(a, a, b * b);
    const V slope = a / square;
    const auto is_flat = (a == V(0) || math::isinf(a)) && !math::isnan(b);
    const auto is_plain = is_flat || (math::isnormal(square) && math::isnormal(slope));
    return math::redo_where<exact_over_square>(!is_plain, math::only_where(!is_flat, grad * slope), grad, a, b);
  }
};

struct Hypot : FloatingOp {
  static constexpr int cost = 20;
  static constexpr bool backward_reads_result = true;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::hypot(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V a, V b) const {
    return {of_side(grad, y, a, b), of_side(grad, y, b, a)};
  }

  __attribute__((host, device)) static Extended exact_of_side(Extended grad, Extended a, Extended b) {
    if (math::isinf(a.value()) && math::isfinite(b.value())) return grad * math::copysign(1.0, a.value());
    return grad * a / (a * a + b * b).sqrt();
  }

 private:
  /// At the origin it is 0, as for `abs` and `norm`.
  template <class V>
  __attribute__((host, device)) static V of_side(V grad, V y, V a, V b) {
    const V slope = a / y;
    const auto is_lost = a != V(0) && !(math::isnormal(y) && math::isnormal(slope));
    return math::redo_where<exact_of_side>(is_lost, math::only_where(y != V(0), grad * slope), grad, a, b);
  }
};

}  // namespace detail

template <Expression E>
auto sin(const E& x) {
  return detail::keeping_digits<detail::AtLeastFloating<typename E::value_type>>("sin", detail::Sin{}, x);
}

template <Expression E>
auto cos(const E& x) {
  return detail::keeping_digits<detail::AtLeastFloating<typename E::value_type>>("cos", detail::Cos{}, x);
}

template <Expression E>
auto tan(const E& x) {
  return detail::keeping_digits<detail::AtLeastFloating<typename E::value_type>>("tan", detail::Tan{}, x);
}

template <Expression E>
auto asin(const E& x) {
  return detail::pointwise("asin", detail::Asin{}, x);
}

template <Expression E>
auto acos(const E& x) {
  return detail::pointwise("acos", detail::Acos{}, x);
}

template <Expression E>
auto atan(const E& x) {
  return detail::pointwise("atan", detail::Atan{}, x);
}

template <Expression E>
auto sinh(const E& x) {
  return detail::pointwise("sinh", detail::Sinh{}, x);
}

template <Expression E>
auto cosh(const E& x) {
  return detail::pointwise("cosh", detail::Cosh{}, x);
}

template <Expression E>
auto tanh(const E& x) {
  return detail::pointwise("tanh", detail::Tanh{}, x);
}

template <Expression E>
auto asinh(const E& x) {
  return detail::pointwise("asinh", detail::Asinh{}, x);
}

template <Expression E>
auto acosh(const E& x) {
  return detail::pointwise("acosh", detail::Acosh{}, x);
}

template <Expression E>
auto atanh(const E& x) {
  return detail::pointwise("atanh", detail::Atanh{}, x);
}

/// The angle of the point (x, y), from -pi to pi.
template <class A, class B>
  requires Operands<A, B>
auto atan2(const A& y, const B& x) {
  return detail::pointwise("atan2", detail::Atan2{}, y, x);
}

/// sqrt(a^2 + b^2), without overflow or underflow in the squares.
template <class A, class B>
  requires Operands<A, B>
auto hypot(const A& a, const B& b) {
  return detail::pointwise("hypot", detail::Hypot{}, a, b);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
