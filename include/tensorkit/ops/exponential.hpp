#pragma once

// Exponentials, logarithms and roots. Integers and bools are taken as `float`; special values are C's.

#include <numbers>

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit {
namespace detail {

struct Exp : FloatingOp {
  static constexpr int cost = 7;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::exp(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad * y;
  }
};

/// For operands of a 16-bit type. Otherwise exp, and not memory, would limit a softmax of them.
struct ExpOfFloat16 : Exp {
  static constexpr int cost = 3;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
#if defined(__CUDA_ARCH__)
    // The relative error is below (5 + 1.3 |x|) / 2^24. Squaring a root reaches the subnormals.
    float root;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(__fmul_rn(x, std::numbers::log2e_v<float> / 2)));
    return __fmul_rn(root, root);
#else
    return math::detail::rough_exp(x);
#endif
  }
};

struct Exp2 : FloatingOp {
  static constexpr int cost = 4;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::exp2(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad * (y * V(std::numbers::ln2));
  }
};

struct Expm1 : FloatingOp {
  static constexpr int cost = 20;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::expm1(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::exp(x);
  }
};

struct Log : FloatingOp {
  static constexpr int cost = 20;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::log(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / x;
  }
};

struct Log2 : FloatingOp {
  static constexpr int cost = 20;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::log2(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / x * V(std::numbers::log2e);
  }
};

struct Log10 : FloatingOp {
  static constexpr int cost = 20;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::log10(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * V(std::numbers::log10e) / x;
  }
};

struct Log1p : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::log1p(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad / (x + V(1));
  }
};

struct Sqrt : FloatingOp {
  static constexpr int cost = 8;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::sqrt(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad / (y + y);
  }
};

struct Rsqrt : FloatingOp {
  static constexpr int cost = 4;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::rsqrt(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V /*x*/) const {
    return grad * (V(-0.5) * y) * y * y;  // Each product lies between `grad` and the result.
  }
};

struct Reciprocal : FloatingOp {
  static constexpr int cost = 8;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return V(1) / x;
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return -grad / x / x;
  }
};

struct Sigmoid : FloatingOp {
  static constexpr int cost = 14;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::sigmoid(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::sigmoid_slope(x);
  }
};

}  // namespace detail

template <Expression E>
auto exp(const E& x) {
  if constexpr (detail::NarrowFloat<typename E::value_type>) {
    return detail::pointwise("exp", detail::ExpOfFloat16{}, x);
  } else {
    return detail::pointwise("exp", detail::Exp{}, x);
  }
}

template <Expression E>
auto exp2(const E& x) {
  return detail::pointwise("exp2", detail::Exp2{}, x);
}

/// exp(x) - 1, accurate near 0.
template <Expression E>
auto expm1(const E& x) {
  return detail::pointwise("expm1", detail::Expm1{}, x);
}

template <Expression E>
auto log(const E& x) {
  return detail::pointwise("log", detail::Log{}, x);
}

template <Expression E>
auto log2(const E& x) {
  return detail::pointwise("log2", detail::Log2{}, x);
}

template <Expression E>
auto log10(const E& x) {
  return detail::pointwise("log10", detail::Log10{}, x);
}

/// log(1 + x), accurate near 0.
template <Expression E>
auto log1p(const E& x) {
  return detail::pointwise("log1p", detail::Log1p{}, x);
}

template <Expression E>
auto sqrt(const E& x) {
  return detail::pointwise("sqrt", detail::Sqrt{}, x);
}

/// 1 / sqrt(x).
template <Expression E>
auto rsqrt(const E& x) {
  return detail::pointwise("rsqrt", detail::Rsqrt{}, x);
}

template <Expression E>
auto reciprocal(const E& x) {
  return detail::pointwise("reciprocal", detail::Reciprocal{}, x);
}

/// The logistic function. sigmoid(-inf) = 0, sigmoid(inf) = 1.
template <Expression E>
auto sigmoid(const E& x) {
  return detail::pointwise("sigmoid", detail::Sigmoid{}, x);
}

}  // namespace tensorkit

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
