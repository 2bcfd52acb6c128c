#pragma once

// Activations built on exp. Their arguments are PyTorch's, by position. Integers and bools are taken as `float`.

#include <cstdint>
#include <numbers>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/concepts.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/exponential.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit {
namespace detail {

/// scale * x where x is positive, and depth * expm1(rate * x) elsewhere.
struct Elu : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V scale, V depth, V rate) const {
    return math::select(x > V(0), math::multiply(x, scale), math::multiply(math::expm1(x * rate), depth));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V x, V scale, V depth, V rate) const {
    return {grad * math::select(x <= V(0), depth * rate * math::exp(x * rate), scale), V(0), V(0), V(0)};
  }
};

/// x times the normal distribution function, or times (1 + tanh(u)) / 2, which is the cheaper sigmoid(2 u).
struct Gelu : FloatingOp {
  // 2 u = linear * x + cubic * x^3.
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;

  bool uses_tanh;

  __attribute__((host, device)) bool variant() const { return uses_tanh; }

  template <class V>
  __attribute__((host, device)) V gate(V x) const {
    if (uses_tanh) return Sigmoid{}(x * math::fma(x * x, V(cubic), V(linear)));
    return math::fma(math::erf(x * V(std::numbers::sqrt2 / 2)), V(0.5), V(0.5));
  }

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(x, gate(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V g = gate(x);
    if (uses_tanh) return grad * math::fma(x * g * (V(1) - g), math::fma(x * x, V(3 * cubic), V(linear)), g);
    return grad * math::fma(x * V(std::numbers::inv_sqrtpi / std::numbers::sqrt2), math::exp(V(-0.5) * x * x), g);
  }
};

struct Silu : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(x, Sigmoid{}(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V s = Sigmoid{}(x);
    return grad * s * math::fma(x, V(1) - s, V(1));
  }
};

struct Mish : FloatingOp {
  /// tanh(log(1 + e)) = n / (n + 2) for n = e (e + 2), which has rounded to 1 by x = 20.
  template <class V>
  __attribute__((host, device)) static V gate(V x) {
    const V e = math::exp(math::minimum(x, V(20)));
    const V n = math::multiply(e, e + V(2));
    return n / (n + V(2));
  }

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(x, gate(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V g = gate(x);
    return grad * math::fma(x * Sigmoid{}(x), (V(1) - g) * (V(1) + g), g);
  }
};

struct LogSigmoid : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::subtract(math::minimum(x, V(0)), math::log1p_of_fraction(math::exp(-math::abs(x))));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V odds = math::exp(-math::abs(x));
    return grad * math::select(x < V(0), V(1), odds) * math::rough_reciprocal(math::add(V(1), odds));
  }
};

struct Softplus : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V beta, V limit) const {
    const V z = math::multiply(x, beta);
    return math::select(z > limit, x,
                        math::add(math::maximum(z, V(0)), math::log1p_of_fraction(math::exp(-math::abs(z)))) / beta);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V beta, V limit) const {
    const V z = math::multiply(x, beta);
    return {math::select(z > limit, grad, grad * Sigmoid{}(z)), V(0), V(0)};
  }
};

struct Softsign : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return x / (V(1) + math::abs(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V x) const {
    const V divisor = V(1) + math::abs(x);
    return math::select(math::isnan(y), y, grad / (divisor * divisor));
  }
};

struct Tanhshrink : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::subtract(x, math::tanh(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V t = math::tanh(x);
    return grad * t * t;
  }
};

struct Glu : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V gate) const {
    return math::multiply(x, Sigmoid{}(gate));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V /*x*/, V gate) const {
    const V s = Sigmoid{}(gate);
    return {grad * s, grad * y * (V(1) - s)};
  }
};

}  // namespace detail

/// The form of gelu.
enum class Approximate : std::uint8_t { none, tanh };

/// `x` where it is positive, and alpha * (exp(x) - 1) elsewhere.
template <Expression E>
auto elu(const E& x, double alpha = 1) {
  return detail::pointwise("elu", detail::Elu{}, x, 1, alpha, 1);
}

/// 1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1.
template <Expression E>
auto selu(const E& x) {
  constexpr double scale = 1.0507009873554805;
  constexpr double alpha = 1.6732632423543772;
  return detail::pointwise("selu", detail::Elu{}, x, scale, scale * alpha, 1);
}

/// `x` where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.
template <Expression E>
auto celu(const E& x, double alpha = 1) {
  if (alpha == 0) detail::fail<ValueError>("celu", "alpha must not be 0");
  return detail::pointwise("celu", detail::Elu{}, x, 1, alpha, 1 / alpha);
}

/// x * (1 + erf(x / sqrt(2))) / 2, or with tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) for the erf. NaN at -inf.
template <Expression E>
auto gelu(const E& x, Approximate approximate = Approximate::none) {
  return detail::pointwise("gelu", detail::Gelu{{}, approximate == Approximate::tanh}, x);
}

/// x * sigmoid(x). NaN at -inf.
template <Expression E>
auto silu(const E& x) {
  return detail::pointwise("silu", detail::Silu{}, x);
}

/// x * tanh(softplus(x)). NaN at -inf.
template <Expression E>
auto mish(const E& x) {
  return detail::pointwise("mish", detail::Mish{}, x);
}

/// log(sigmoid(x)), without overflow: logsigmoid(-200) = -200.
template <Expression E>
auto logsigmoid(const E& x) {
  return detail::pointwise("logsigmoid", detail::LogSigmoid{}, x);
}

/// log(1 + exp(beta * x)) / beta, and `x` itself where beta * x is above `threshold`.
template <Expression E>
auto softplus(const E& x, double beta = 1, double threshold = 20) {
  return detail::pointwise("softplus", detail::Softplus{}, x, beta, threshold);
}

/// x / (1 + |x|). NaN at the infinities.
template <Expression E>
auto softsign(const E& x) {
  return detail::pointwise("softsign", detail::Softsign{}, x);
}

/// x - tanh(x).
template <Expression E>
auto tanhshrink(const E& x) {
  return detail::pointwise("tanhshrink", detail::Tanhshrink{}, x);
}

/// The first half of `x` along `dim`, times the sigmoid of the second half.
template <Expression E>
auto glu(const E& x, detail::Extent dim = -1) {
  const int d = detail::existing_dim("glu", dim, x.dim());
  if (x.size(d) % 2 != 0)
    detail::fail<ShapeError>("glu", "dimension ", d, " of shape ", x.shape(), " cannot be halved");
  const std::int64_t length = x.size(d) / 2;
  return detail::pointwise("glu", detail::Glu{}, x.narrow(d, 0, length), x.narrow(d, length, length));
}

}  // namespace tensorkit

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
