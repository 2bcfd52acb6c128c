#pragma once

// Criterions for predicting numbers. Input and target must have one shape.

#include <cmath>
#include <limits>
#include <numbers>

#include <tensorkit/core/error.hpp>
#include <tensorkit/expr/any_tensor.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/build_index.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/rounding.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

struct WeightedErrorOptions {
  Reduction reduction = Reduction::mean;
  /// Has the shape of the input. The mean then divides by its sum.
  AnyTensor weight = {};
};

struct SmoothL1Options {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
  /// Has the shape of the input. The mean still divides by the count.
  AnyTensor weight = {};
};

struct PoissonOptions {
  bool log_input = true;
  bool full = false;
  double eps = 1e-8;
  Reduction reduction = Reduction::mean;
};

struct GaussianOptions {
  bool full = false;
  double eps = 1e-6;
  Reduction reduction = Reduction::mean;
};

namespace detail {

inline void require_weight_of_shape(const char* op, const AnyTensor& weight, const Shape& shape) {
  if (weight.defined() && weight.shape() != shape) {
    fail<ShapeError>(op, "the weight has shape ", weight.shape(), " where ", shape, " is needed");
  }
}

template <class E>
auto weighted_error(const char* op, const E& errors, const WeightedErrorOptions& options) {
  require_weight_of_shape(op, options.weight, errors.shape());
  const auto weight = broadcast_weight<typename E::value_type>(op, "the weight", options.weight, errors);
  const bool by_weight = options.weight.defined() && options.reduction == Reduction::mean;
  auto loss = reduce_loss(op, errors * weight, by_weight ? Reduction::sum : options.reduction);
  return either(by_weight, [&] { return staged(op, loss / sum(weight)); }, [&] { return loss; });
}

/// A parabola of the given curvature up to `width` from 0, and from there on a line of the given slope.
struct RoundedVee : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V width, V curvature, V slope) const {
    const V half_of(0.5);
    return math::select(math::abs(x) >= width, math::multiply(slope, math::fma(width, -half_of, math::abs(x))),
                        math::multiply(half_of * x, curvature * x));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V x, V width, V curvature, V slope) const {
    const V outer = math::only_where(x != V(0), math::copysign(slope, x));
    return {grad * math::select(math::abs(x) >= width, outer, curvature * x), V(0), V(0), V(0)};
  }
};

/// A variance raised to `eps`, whose gradient passes all the same. A negative one gives NaN.
struct FloorVariance : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V variance, V eps) const {
    return math::select(variance < V(0), V(not_a_number), math::maximum(variance, eps));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*variance*/, V /*eps*/) const {
    return {grad, V(0)};
  }

 private:
  static constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
};

/// The shape under which variances of shape `given` broadcast against an input.
inline Shape variance_shape(const char* op, const Shape& given, const Shape& input) {
  if (given == input) return given;
  for (int d = 0; d < input.size(); ++d) {
    const Shape shared = reduced_shape(input, 1U << d, true);
    if (given == shared || (d == input.size() - 1 && given == reduced_shape(input, 1U << d, false))) return shared;
  }
  fail<ShapeError>(op, "a variance of shape ", given, " does not fit the input of shape ", input);
}

}  // namespace detail

/// |input - target|.
template <Expression X, Expression Y>
auto l1_loss(const X& input, const Y& target, const WeightedErrorOptions& options = {}) {
  return detail::weighted_error("l1_loss", abs(detail::paired("l1_loss", detail::Subtract{}, input, target)), options);
}

/// (input - target)^2.
template <Expression X, Expression Y>
auto mse_loss(const X& input, const Y& target, const WeightedErrorOptions& options = {}) {
  constexpr const char* op = "mse_loss";
  return detail::weighted_error(op, square(detail::paired(op, detail::Subtract{}, input, target)), options);
}

/// With d = |input - target|: d^2 / (2 beta) below beta, and d - beta / 2 from there on.
template <Expression X, Expression Y>
auto smooth_l1_loss(const X& input, const Y& target, SmoothL1Options options = {}) {
  constexpr const char* op = "smooth_l1_loss";
  const double beta = options.beta;
  if (!(beta >= 0)) detail::fail<ValueError>(op, "beta must be at least 0, not ", beta);
  const auto error = detail::paired(op, detail::Subtract{}, input, target);
  const auto losses = detail::pointwise(op, detail::RoundedVee{}, error, beta, beta > 0 ? 1 / beta : 0, 1);
  return detail::reduce_loss(op, losses, options.reduction);
}

/// With d = |input - target|: d^2 / 2 below delta, and delta * (d - delta / 2) from there on.
template <Expression X, Expression Y>
auto huber_loss(const X& input, const Y& target, const HuberOptions& options = {}) {
  constexpr const char* op = "huber_loss";
  if (!(options.delta > 0)) detail::fail<ValueError>(op, "delta must be positive, not ", options.delta);
  const auto error = detail::paired(op, detail::Subtract{}, input, target);
  detail::require_weight_of_shape(op, options.weight, input.shape());
  const auto losses = detail::pointwise(op, detail::RoundedVee{}, error, options.delta, 1, options.delta);
  return detail::reduce_loss(op, detail::weighted(op, losses, options.weight), options.reduction);
}

/// exp(input) - target * input, or without `log_input`, input - target * log(input + eps). `full` adds Stirling's
/// approximation of log(target!) where the target is above 1.
template <Expression X, Expression Y>
auto poisson_nll_loss(const X& input, const Y& target, PoissonOptions options = {}) {
  using namespace detail;
  using T = AtLeastFloating<Common<X, Y>>;
  constexpr const char* op = "poisson_nll_loss";
  require_same_shape(op, input, target);
  const auto x = typed_as<T>(op, input);
  const auto k = typed_as<T>(op, target);
  auto losses = chosen(op, options.log_input, exp(x) - k * x, x - k * log(x + options.eps));
  const auto stirling = where(k <= 1, 0, (k + 0.5) * log(k) - k + std::log(2 * std::numbers::pi) / 2);
  const auto all_terms = either(options.full, [&] { return staged(op, losses + stirling); }, [&] { return losses; });
  return reduce_loss(op, all_terms, options.reduction);
}

/// (log(v) + (input - target)^2 / v) / 2, where v = max(var, eps); `full` adds log(2 pi) / 2. `var` is a scalar, or has
/// the input's shape, perhaps with one extent of 1 or without the last. A negative element of it gives NaN.
template <Expression X, Expression Y, Operand V>
auto gaussian_nll_loss(const X& input, const Y& target, const V& var, GaussianOptions options = {}) {
  using namespace detail;
  using T = AtLeastFloating<Common<X, Y, V>>;
  constexpr const char* op = "gaussian_nll_loss";
  require_same_shape(op, input, target);
  auto given = typed_as<T>(op, computed_as<T>(op, var, backend_of(input, target, var)));
  if constexpr (Expression<V>) {
    given = given.view(variance_shape(op, var.shape(), input.shape()));
  } else if (static_cast<double>(var) < 0) {
    fail<ValueError>(op, "the variance must be at least 0, not ", static_cast<double>(var));
  }
  const auto v = pointwise(op, FloorVariance{}, checked_values<T, Requirement::variance>(op, given), options.eps);
  const auto error = pointwise_in<T>(op, Subtract{}, input, target);
  const double constant_term = options.full ? std::log(2 * std::numbers::pi) : 0;
  return reduce_loss(op, 0.5 * (log(v) + square(error) / v + constant_term), options.reduction);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
