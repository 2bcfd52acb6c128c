#pragma once

// Criterions for predicting numbers. Input and target must have one shape.

#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/rounding.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>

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

inline constexpr double half_log_2_pi = 0.9189385332046728;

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
  auto loss = reduce_loss(op, pointwise(op, Weigh{}, errors, weight), by_weight ? Reduction::sum : options.reduction);
  return either(by_weight, [&] { return staged(op, loss / sum(weight)); }, [&] { return loss; });
}

/// With d = input - target: d^2 / (2 softness) up to `width` from 0, and from there on a line of the given slope.
struct RoundedVee : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V input, V target, V width, V softness, V slope) const {
    const V d = math::subtract(input, target);
    const V half_width = V(0.5) * width;
    const V line = math::times_difference(slope, math::maximum(input, target), math::minimum(input, target));
    const V far = math::select(math::isinf(d), math::fma(-slope, half_width, line),
                               math::multiply(slope, math::abs(d) - half_width));
    return math::select(math::abs(d) >= width, far, math::multiply(V(0.5) * d, d / softness));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 5> backward(V grad, V /*y*/, V input, V target, V width, V softness,
                                                         V slope) const {
    const V d = math::subtract(input, target);
    const V outer = math::only_where(d != V(0), math::copysign(slope, d));
    const V of_input = grad * math::select(math::abs(d) >= width, outer, d / softness);
    return {of_input, -of_input, V(0), V(0), V(0)};
  }
};

/// rate - count * log(rate), for a rate of exp(x), or of x with `eps` added under the logarithm. A count of 0 has no
/// second term, even where the logarithm is infinite.
struct PoissonLoss : FloatingOp {
  bool log_input;
  bool full;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V count, V eps) const {
    const V rate = log_input ? math::exp(x) : x;
    V loss = math::subtract(rate, math::weigh(count, log_rate(x, eps)));
    if (full) loss = math::add(loss, stirling(count));
    const auto is_lost = !math::isfinite(loss);
    return math::redo_where<exactly>(is_lost, loss, x, count, eps, V(log_input), V(full));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V count, V eps) const {
    const V of_x = log_input ? math::exp(x) - count : V(1) - math::only_where(count != V(0), count / (x + eps));
    V of_count = -log_rate(x, eps);
    if (full) of_count = of_count + math::only_where(count > V(1), math::log(count) + V(0.5) / count);
    return {grad * of_x, grad * of_count, V(0)};
  }

  __attribute__((host, device)) static Extended exactly(Extended x, Extended count, Extended eps, Extended log_input,
                                                        Extended full) {
    if (x.value() == math::detail::infinity<double> && math::isfinite(count.value())) return x;
    const double k = count.value();
    const Extended logarithm = log_input.is_zero() ? Extended(math::log((x + eps).value())) : x;
    const Extended loss = (log_input.is_zero() ? x : x.exp()) - (k == 0 ? count : count * logarithm);
    if (full.is_zero() || k <= 1) return loss;
    return loss + (count + 0.5) * math::log(k) - count + half_log_2_pi;
  }

 private:
  template <class V>
  __attribute__((host, device)) V log_rate(V x, V eps) const {
    return log_input ? x : math::log(math::add(x, eps));
  }

  template <class V>
  __attribute__((host, device)) static V stirling(V k) {
    return math::only_where(k > V(1), math::fma(k + V(0.5), math::log(k), V(half_log_2_pi) - k));
  }
};

/// (log(variance) + (input - target)^2 / variance) / 2 + offset.
struct GaussianLoss : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V input, V target, V variance, V offset) const {
    const V d = math::subtract(input, target);
    const V quadratic = math::multiply(V(0.5) * d, d / variance);
    const V kept = math::redo_where<exact_quadratic>(!math::isfinite(quadratic), quadratic, input, target, variance);
    return math::add(math::fma(V(0.5), math::log(variance), offset), kept);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V input, V target, V variance,
                                                         V /*offset*/) const {
    const V d = math::subtract(input, target);
    const V pull = d / variance;
    const V slope = V(0.5) * math::fma(-pull, pull, V(1) / variance);
    const V of_input = math::redo_where<exact_of_input>(d != V(0) && !math::isnormal(pull), grad * pull, grad, input,
                                                        target, variance);
    const V of_variance =
        math::redo_where<exact_of_variance>(!math::isfinite(slope), grad * slope, grad, input, target, variance);
    return {of_input, -of_input, of_variance, V(0)};
  }

  __attribute__((host, device)) static Extended exact_quadratic(Extended input, Extended target, Extended variance) {
    return (input - target) * (input - target) / variance * 0.5;
  }

  __attribute__((host, device)) static Extended exact_of_input(Extended grad, Extended input, Extended target,
                                                               Extended variance) {
    return grad * (input - target) / variance;
  }

  __attribute__((host, device)) static Extended exact_of_variance(Extended grad, Extended input, Extended target,
                                                                  Extended variance) {
    return grad * (Extended(0.5) - exact_quadratic(input, target, variance)) / variance;
  }
};

/// A variance raised to `eps`, whose gradient passes all the same.
struct FloorVariance : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V variance, V eps) const {
    return math::maximum(variance, eps);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*variance*/, V /*eps*/) const {
    return {grad, V(0)};
  }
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
  const auto losses = detail::paired(op, detail::RoundedVee{}, input, target, beta, beta, 1);
  return detail::reduce_loss(op, losses, options.reduction);
}

/// With d = |input - target|: d^2 / 2 below delta, and delta * (d - delta / 2) from there on.
template <Expression X, Expression Y>
auto huber_loss(const X& input, const Y& target, const HuberOptions& options = {}) {
  constexpr const char* op = "huber_loss";
  if (!(options.delta > 0)) detail::fail<ValueError>(op, "delta must be positive, not ", options.delta);
  const auto losses = detail::paired(op, detail::RoundedVee{}, input, target, options.delta, 1, options.delta);
  detail::require_weight_of_shape(op, options.weight, input.shape());
  return detail::reduce_loss(op, detail::weighted(op, losses, options.weight), options.reduction);
}

/// exp(input) - target * input, or without `log_input`, input - target * log(input + eps). `full` adds Stirling's
/// approximation of log(target!) where the target is above 1.
template <Expression X, Expression Y>
auto poisson_nll_loss(const X& input, const Y& target, PoissonOptions options = {}) {
  constexpr const char* op = "poisson_nll_loss";
  const detail::PoissonLoss loss{{}, options.log_input, options.full};
  return detail::reduce_loss(op, detail::paired(op, loss, input, target, options.eps), options.reduction);
}

/// (log(v) + (input - target)^2 / v) / 2, where v = max(var, eps); `full` adds log(2 pi) / 2. `var` is a scalar, or has
/// the input's shape, perhaps with one extent of 1 or without the last. A negative element of it is a ValueError, which
/// is reported as a bad index is.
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
  const auto losses = pointwise_in<T>(op, GaussianLoss{}, input, target, v, options.full ? half_log_2_pi : 0);
  return reduce_loss(op, losses, options.reduction);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
