#pragma once

// Rounding and signs. Each keeps its operand's type, and sees a 16-bit operand as it would be stored.

#include <type_traits>

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

template <class V>
#if defined(__clang__)
[[clang::always_inline]]
#endif
__attribute__((host, device)) V signum(V x) {
  if constexpr (std::is_signed_v<math::Scalar<V>>) {
    return math::select(x > V(0), V(1), math::only_where(x < V(0), V(-1)));
  } else {
    return math::only_where(x != V(0), V(1));
  }
}

struct Ceil : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::ceil(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V /*grad*/, V /*y*/, V /*x*/) const {
    return V(0);
  }
};

struct Floor : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::floor(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V /*grad*/, V /*y*/, V /*x*/) const {
    return V(0);
  }
};

struct Trunc : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::trunc(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V /*grad*/, V /*y*/, V /*x*/) const {
    return V(0);
  }
};

struct Round : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::round(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V /*grad*/, V /*y*/, V /*x*/) const {
    return V(0);
  }
};

struct Frac : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::subtract(x, math::trunc(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V /*x*/) const {
    return grad;
  }
};

struct Sign : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return signum(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V /*grad*/, V /*y*/, V /*x*/) const {
    return V(0);
  }
};

struct Abs : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::abs(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * signum(x);
  }
};

struct Copysign : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V magnitude, V sign) const {
    return math::copysign(magnitude, sign);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V magnitude, V sign) const {
    return {grad * math::select(math::isnan(magnitude), magnitude, signum(magnitude) * math::copysign(V(1), sign)),
            V(0)};
  }
};

struct Signbit : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x) const {
    return math::signbit(x);
  }
};

/// Neighbouring floats of one sign have neighbouring bits.
template <class T>
struct NextAfter : PointwiseOp {
  static constexpr bool scalar_only = NarrowFloat<T>;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    using Stored = math::Rebind<T, V>;
    using Bits = math::Rebind<SignedOf<sizeof(T)>, V>;
    const V start = math::select(a == V(0), math::copysign(a, b), a);
    const auto bits = math::bit_cast<SignedOf<sizeof(T)>>(Stored(start));
    const auto grows = math::select(math::signbit(start), -b, b) > math::abs(a);
    const V next = math::bit_cast<T>(math::add(bits, math::select(grows, Bits(1), Bits(-1))));
    return math::select(math::isnan(a), a, math::select(a == b || math::isnan(b), b, next));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {math::only_where(a != b, grad), V(0)};
  }
};

}  // namespace detail

template <Expression E>
auto ceil(const E& x) {
  return detail::pointwise("ceil", detail::Ceil{}, detail::as_stored("ceil", x));
}

template <Expression E>
auto floor(const E& x) {
  return detail::pointwise("floor", detail::Floor{}, detail::as_stored("floor", x));
}

template <Expression E>
auto trunc(const E& x) {
  return detail::pointwise("trunc", detail::Trunc{}, detail::as_stored("trunc", x));
}

/// To the nearest whole number, with ties to even.
template <Expression E>
auto round(const E& x) {
  return detail::pointwise("round", detail::Round{}, detail::as_stored("round", x));
}

/// x - trunc(x), so frac(-2.75) = -0.75 and frac(inf) is NaN.
template <Expression E>
auto frac(const E& x) {
  return detail::pointwise("frac", detail::Frac{}, detail::as_stored("frac", x));
}

/// -1, 0 or 1; 0 for NaN.
template <Expression E>
auto sign(const E& x) {
  return detail::pointwise("sign", detail::Sign{}, detail::as_stored("sign", x));
}

/// The lowest signed integer wraps to itself.
template <Expression E>
auto abs(const E& x) {
  return detail::piecewise<typename E::value_type, detail::Abs>("abs", x);
}

/// |a| with the sign of `b`, even of a zero. Integers and bools are taken as `float`.
template <class A, class B>
  requires Operands<A, B>
auto copysign(const A& a, const B& b) {
  return detail::pointwise("copysign", detail::Copysign{}, a, b);
}

/// Whether the sign bit is set, as it is in -0.
template <Expression E>
auto signbit(const E& x) {
  return detail::pointwise("signbit", detail::Signbit{}, x);
}

/// The neighbour of `a` in the direction of `b`, among the values of their type.
template <class A, class B>
  requires Operands<A, B>
auto nextafter(const A& a, const B& b) {
  using namespace detail;
  using T = typename Plain<AtLeastFloating<Common<A, B>>>::type;
  constexpr const char* op = "nextafter";
  return pointwise_in<T>(op, NextAfter<T>{}, rounded_to<T>(op, a), rounded_to<T>(op, b));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
