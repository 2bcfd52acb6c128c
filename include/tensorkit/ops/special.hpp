#pragma once

// Functions of probability and statistics. Integers and bools are taken as `float`.

#include <limits>
#include <numbers>
#include <optional>

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

template <class V>
inline constexpr math::Scalar<V> quiet_nan = std::numeric_limits<math::Scalar<V>>::quiet_NaN();

/// The derivative of lgamma; NaN at the negative integers.
template <class V>
__attribute__((host, device)) V digamma(V x) {
  constexpr int steps = 10;
  const auto reflected = x < V(0);
  const V z = math::select(reflected, V(1) - x, x);

  // digamma(z) = digamma(z + 1) - 1 / z leads to where the series in Bernoulli numbers is accurate.
  V skipped = V(1) / z;
  for (int k = 1; k < steps; ++k) skipped = skipped + V(1) / (z + V(k));
  const V far = z + V(steps);
  const V w = V(1) / (far * far);
  V series = math::fma(w, V(1.0 / 12), V(-691.0 / 32760));
  series = math::fma(series, w, V(1.0 / 132));
  series = math::fma(series, w, V(-1.0 / 240));
  series = math::fma(series, w, V(1.0 / 252));
  series = math::fma(series, w, V(-1.0 / 120));
  series = math::fma(series, w, V(1.0 / 12));
  const V result = math::log(far) - math::fma(series, w, V(0.5) / far) - skipped;
  if (!math::any(reflected)) return result;

  // digamma(x) = digamma(1 - x) - pi / tan(pi x), whose period is taken out before pi rounds anything.
  const V pi = V(std::numbers::pi);
  const V offset = x - math::round(x);
  return math::select(reflected, math::select(offset == V(0), V(quiet_nan<V>), result - pi / math::tan(pi * offset)),
                      result);
}

struct Erf : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::erf(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * (V(2 * std::numbers::inv_sqrtpi) * math::exp(-x * x));
  }
};

struct Erfc : FloatingOp {
  static constexpr int cost = 40;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::erfc(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V x) const {
    return Erf{}.backward(-grad, y, x);
  }
};

struct Lgamma : FloatingOp {
  static constexpr int cost = 80;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    return math::lgamma(x);
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V /*y*/, V x) const {
    return grad * digamma(x);
  }
};

struct Logit : FloatingOp {
  static constexpr int cost = 30;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V eps) const {
    // The complement is bounded on its own, since 1 - eps may round to 1.
    const V p = math::select(x < eps, eps, math::minimum(x, V(1) - eps));
    const V complement = math::select(x < eps, V(1) - eps, math::maximum(V(1) - x, eps));
    return math::log(p / complement);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V x, V eps) const {
    const V inside = math::select(math::isnan(y), y, grad / math::abs(x * (V(1) - x)));
    return {math::only_where(!(x < eps || x > V(1) - eps || (x == V(1) && eps > V(0))), inside), V(0)};
  }
};

struct LogAddExp : FloatingOp {
  static constexpr int cost = 30;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    const V gap = math::only_where(a != b, math::abs(math::subtract(a, b)));  // Equal infinities have none.
    return math::add(math::maximum(a, b), math::log1p(math::exp(-gap)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    const V lead = math::only_where(a != b, math::subtract(a, b));
    return {grad * math::sigmoid(lead), grad * math::sigmoid(-lead)};
  }
};

struct Xlogy : FloatingOp {
  static constexpr int cost = 25;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::only_where(a != V(0) || math::isnan(b), math::multiply(a, math::log(b)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {math::only_where(!(a == V(0) && b <= V(0)), grad * math::log(b)),
            math::only_where(a != V(0) || math::isnan(b), math::product_over(grad, a, b))};
  }
};

}  // namespace detail

template <Expression E>
auto erf(const E& x) {
  return detail::pointwise("erf", detail::Erf{}, x);
}

/// 1 - erf(x), accurate for large x.
template <Expression E>
auto erfc(const E& x) {
  return detail::pointwise("erfc", detail::Erfc{}, x);
}

/// log|gamma(x)|, which is inf at 0 and the negative integers.
template <Expression E>
auto lgamma(const E& x) {
  return detail::pointwise("lgamma", detail::Lgamma{}, x);
}

/// log(x / (1 - x)), which is NaN outside [0, 1]. With `eps`, `x` is first clamped to [eps, 1 - eps].
template <Expression E>
auto logit(const E& x, std::optional<double> eps = {}) {
  const double bound = eps && *eps >= 0 ? *eps : -std::numeric_limits<double>::infinity();
  return detail::pointwise("logit", detail::Logit{}, x, bound);
}

/// log(exp(a) + exp(b)), without overflow.
template <class A, class B>
  requires Operands<A, B>
auto logaddexp(const A& a, const B& b) {
  return detail::pointwise("logaddexp", detail::LogAddExp{}, a, b);
}

/// a * log(b), but 0 where `a` is 0 and `b` is not NaN.
template <class A, class B>
  requires Operands<A, B>
auto xlogy(const A& a, const B& b) {
  return detail::pointwise("xlogy", detail::Xlogy{}, a, b);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
