#pragma once

// Activations built on exp. Their arguments are PyTorch's, by position. Integers and bools are taken as `float`.

#include <cstdint>
#include <numbers>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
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

/// `x`, limited to where a smooth activation has long been straight, so that no infinity meets a gate of 0.
template <class V>
#if defined(__clang__)
[[clang::always_inline]]
#endif
__attribute__((host, device)) V within_bend(V x) {
  return math::minimum(math::maximum(x, V(-1000)), V(1000));
}

/// scale * x where x is positive, and depth * expm1(rate * x) elsewhere.
struct Elu : FloatingOp {
  static constexpr int cost = 20;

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
  static constexpr int cost = 25;

  // 2 u = linear * x + cubic * x^3.
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715 * linear;

  bool uses_tanh;

  __attribute__((host, device)) bool variant() const { return uses_tanh; }

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    if (uses_tanh) return math::gated(x, logit(x));
    const V result = math::times_one_plus_erf(V(0.5) * x);
    if (!math::rarely(x < V(tail))) return result;
    return math::select(x < V(tail), math::multiply(within_bend(x), normal_cdf(x)), result);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V operand) const {
    const V x = within_bend(operand);
    if (uses_tanh) {
      const V z = logit(x);
      return grad * math::fma(x * math::sigmoid_slope(z), math::fma(x * x, V(3 * cubic), V(linear)), math::sigmoid(z));
    }
    V gate = math::fma(math::erf(x * V(std::numbers::sqrt2 / 2)), V(0.5), V(0.5));
    if (math::rarely(x < V(tail))) gate = math::select(x < V(tail), normal_cdf(x), gate);
    return grad * math::fma(x * V(std::numbers::inv_sqrtpi / std::numbers::sqrt2), math::exp(V(-0.5) * x * x), gate);
  }

 private:
  /// Below this, 1 + erf has lost 12 bits, and the slower erfc takes over.
  static constexpr double tail = -3.5;

  template <class V>
  __attribute__((host, device)) static V logit(V x) {
    return math::multiply(x, math::fma(x * x, V(cubic), V(linear)));
  }

  template <class V>
  __attribute__((host, device)) static V normal_cdf(V x) {
    return V(0.5) * math::erfc(x * V(-std::numbers::sqrt2 / 2));
  }
};

struct Silu : FloatingOp {
  static constexpr int cost = 14;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::gated(x, x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::fma(within_bend(x), math::sigmoid_slope(x), math::sigmoid(x));
  }
};

struct Mish : FloatingOp {
  static constexpr int cost = 25;

  /// tanh(log(1 + e)) = n / (n + 2) for n = e (e + 2), which has rounded to 1 by x = 20.
  template <class V>
  __attribute__((host, device)) static V gate(V x) {
    const V e = math::exp(math::minimum(x, V(20)));
    const V n = math::multiply(e, e + V(2));
    return n / (n + V(2));
  }

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::multiply(math::maximum(x, V(-1000)), gate(x));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V g = gate(x);
    return grad * math::fma(within_bend(x) * math::sigmoid(x), (V(1) - g) * (V(1) + g), g);
  }
};

struct LogSigmoid : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::subtract(math::minimum(x, V(0)), math::log1p_of_fraction(math::odds(x)));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * math::sigmoid(-x);
  }
};

struct Softplus : FloatingOp {
  static constexpr int cost = 30;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V beta, V limit) const {
    const V z = math::multiply(x, beta);
    const V excess = math::log1p_of_fraction(math::odds(z)) / beta;
    return math::select(z > limit, x, math::add(math::only_where(z > V(0), x), excess));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V beta, V limit) const {
    const V z = math::multiply(x, beta);
    return {math::select(z > limit, grad, grad * math::sigmoid(z)), V(0), V(0)};
  }
};

struct Softsign : FloatingOp {
  static constexpr int cost = 10;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::select(math::isinf(x), math::copysign(V(1), x), x / (V(1) + math::abs(x)));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V divisor = V(1) + math::abs(x);
    return grad / divisor / divisor;
  }
};

struct Tanhshrink : FloatingOp {
  static constexpr int cost = 20;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    // Below 1 the difference cancels. There tanh(x) = x / (1 + c), for Lambert's continued fraction
    // c = x^2 / (3 + x^2 / (5 + ...)), which is built from its end as a ratio of positive terms.
    const auto is_small = math::abs(x) < V(1);
    const V square = math::only_where(is_small, x * x);
    V numerator(0);
    V denominator(1);
    for (int odd = sizeof(math::Scalar<V>) == 4 ? 13 : 21; odd >= 3; odd -= 2) {
      const V next = math::fma(V(odd), denominator, numerator);
      numerator = square * denominator;
      denominator = next;
    }
    return math::select(is_small, math::multiply(x, numerator / (numerator + denominator)),
                        math::subtract(x, math::tanh(x)));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    const V t = math::tanh(x);
    return grad * t * t;
  }
};

struct Glu : FloatingOp {
  static constexpr int cost = 15;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V gate) const {
    return times_gate(x, gate);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V x, V gate) const {
    const V slope = math::sigmoid_slope(gate);
    const V scaled = math::multiply(x, slope);
    const auto is_lost = x != V(0) && !(math::isnormal(slope) && math::isnormal(scaled));
    return {times_gate(grad, gate), math::redo_where<of_gate>(is_lost, grad * scaled, grad, x, gate)};
  }

  __attribute__((host, device)) static Extended exactly(Extended x, Extended gate) { return x / ((-gate).exp() + 1); }

  __attribute__((host, device)) static Extended of_gate(Extended grad, Extended x, Extended gate) {
    return exactly(exactly(grad * x, gate), -gate);
  }

 private:
  template <class V>
  __attribute__((host, device)) static V times_gate(V x, V gate) {
    const V share = math::sigmoid(gate);
    return math::redo_where<exactly>(!math::isnormal(share) && math::abs(x) > V(1), math::multiply(x, share), x, gate);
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

/// x * (1 + erf(x / sqrt(2))) / 2, or with tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) for the erf.
template <Expression E>
auto gelu(const E& x, Approximate approximate = Approximate::none) {
  return detail::pointwise("gelu", detail::Gelu{{}, approximate == Approximate::tanh}, x);
}

/// x * sigmoid(x).
template <Expression E>
auto silu(const E& x) {
  return detail::pointwise("silu", detail::Silu{}, x);
}

/// x * tanh(softplus(x)).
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

/// x / (1 + |x|).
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
