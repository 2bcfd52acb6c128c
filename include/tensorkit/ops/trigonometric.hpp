#pragma once

// Circular and hyperbolic functions. Integers and bools are taken as `float`; special values are C's.

#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/concepts.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct Sin : FloatingOp {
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
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::atan(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / (V(1) + x * x);
  }
};

struct Sinh : FloatingOp {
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
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::tanh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad * (V(1) - y * y);
  }
};

struct Asinh : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::asinh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::rsqrt(x * x + V(1));
  }
};

struct Acosh : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::acosh(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::rsqrt(math::fma(x - V(1), x + V(1), V(0)));
  }
};

struct Atanh : FloatingOp {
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
  template <class V>
  __attribute__((host, device)) V operator()(V rise, V run) const {
    return math::atan2(rise, run);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V rise, V run) const {
    const V square = rise * rise + run * run;
    const V scale = math::only_where(square != V(0), grad / square);
    return {scale * run, -scale * rise};
  }
};

struct Hypot : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::hypot(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V a, V b) const {
    return {grad * (a / y), grad * (b / y)};
  }
};

}  // namespace detail

template <Expression E>
auto sin(const E& x) {
  return detail::pointwise("sin", detail::Sin{}, x);
}

template <Expression E>
auto cos(const E& x) {
  return detail::pointwise("cos", detail::Cos{}, x);
}

template <Expression E>
auto tan(const E& x) {
  return detail::pointwise("tan", detail::Tan{}, x);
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
