#pragma once

// Criterions on probabilities and on their logits. Input and target must have one shape.

#include <tensorkit/core/error.hpp>
#include <tensorkit/expr/any_tensor.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/build_index.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/expr/reduce.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/smooth_activation.hpp>
#include <tensorkit/ops/special.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

struct WeightedLossOptions {
  /// Broadcasts to the shape of the input.
  AnyTensor weight = {};
  Reduction reduction = Reduction::mean;
};

struct LogitsLossOptions {
  /// Broadcasts to the shape of the input.
  AnyTensor weight = {};
  Reduction reduction = Reduction::mean;
  /// Scales the loss of the positive outcome only. Broadcasts likewise.
  AnyTensor pos_weight = {};
};

struct KlDivOptions {
  Reduction reduction = Reduction::mean;
  bool log_target = false;
};

namespace detail {

struct BinaryCrossEntropy : FloatingOp {
  template <class V>
  __attribute__((host, device)) static V floored(V logarithm) {
    return math::maximum(logarithm, V(-100));
  }

  template <class V>
  __attribute__((host, device)) V operator()(V p, V target) const {
    return math::fma(target - V(1), floored(math::log1p(-p)), math::multiply(-target, floored(math::log(p))));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V p, V target) const {
    return {grad * (p - target) / math::maximum((V(1) - p) * p, V(tiny_guard)),
            grad * (floored(math::log1p(-p)) - floored(math::log(p)))};
  }
};

/// pos_weight * target * softplus(-x) + (1 - target) * softplus(x). Both terms share log1p(exp(-|x|)), and nothing
/// cancels.
struct LogisticLoss : FloatingOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V target, V pos_weight) const {
    const V yes = math::multiply(pos_weight, target);
    const V no = V(1) - target;
    return math::fma(math::add(yes, no), math::log1p_of_fraction(math::exp(-math::abs(x))),
                     math::multiply(math::abs(x), math::select(x < V(0), yes, no)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V target, V pos_weight) const {
    const V yes = pos_weight * target;
    const V no = V(1) - target;
    const V odds = math::exp(-math::abs(x));
    const V of_x = math::select(x < V(0), math::fma(no, odds, -yes), math::fma(-yes, odds, no)) *
                   math::rough_reciprocal(V(1) + odds);
    const V of_yes = math::maximum(-x, V(0)) + math::log1p_of_fraction(odds);
    return {grad * of_x, grad * math::fma(pos_weight - V(1), of_yes, -x), grad * target * of_yes};
  }
};

}  // namespace detail

/// -(target * log(input) + (1 - target) * log(1 - input)), with each logarithm at least -100. An input or target
/// outside [0, 1] is a ValueError, which is reported as a bad index is.
template <Expression X, Expression Y>
auto binary_cross_entropy(const X& input, const Y& target, const WeightedLossOptions& options = {}) {
  constexpr const char* op = "binary_cross_entropy";
  using T = detail::AtLeastFloating<detail::Common<X, Y>>;
  const auto losses = detail::paired(op, detail::BinaryCrossEntropy{},
                                     detail::checked_values<T, detail::Requirement::input_probability>(op, input),
                                     detail::checked_values<T, detail::Requirement::target_probability>(op, target));
  return detail::reduce_loss(op, detail::weighted(op, losses, options.weight), options.reduction);
}

/// The binary cross entropy of sigmoid(input), finite for any finite logit.
template <Expression X, Expression Y>
auto binary_cross_entropy_with_logits(const X& input, const Y& target, const LogitsLossOptions& options = {}) {
  using namespace detail;
  constexpr const char* op = "binary_cross_entropy_with_logits";
  const auto plain = [&] { return reduce_loss(op, paired(op, LogisticLoss{}, input, target, 1), options.reduction); };
  const auto with_weights = [&] {
    const auto positive = broadcast_weight<AtLeastFloating<Common<X, Y>>>(op, "pos_weight", options.pos_weight, input);
    const auto losses = paired(op, LogisticLoss{}, input, target, positive);
    return reduce_loss(op, weighted(op, losses, options.weight), options.reduction);
  };
  return either(options.weight.defined() || options.pos_weight.defined(), with_weights, plain);
}

/// log(1 + exp(-input * target)), for targets of -1 and 1. Finite for any finite input.
template <Expression X, Expression Y>
auto soft_margin_loss(const X& input, const Y& target, LossOptions options = {}) {
  constexpr const char* op = "soft_margin_loss";
  return detail::reduce_loss(op, -logsigmoid(detail::paired(op, detail::Multiply{}, input, target)), options.reduction);
}

/// The mean of binary_cross_entropy_with_logits over the last dimension, which holds the classes.
template <Expression X, Expression Y>
auto multilabel_soft_margin_loss(const X& input, const Y& target, const WeightedLossOptions& options = {}) {
  using namespace detail;
  constexpr const char* op = "multilabel_soft_margin_loss";
  const auto losses = weighted(op, paired(op, LogisticLoss{}, input, target, 1), options.weight);
  const Over classes{1U << existing_dim(op, -1, input.dim()), false};
  return reduce_loss(op, mean_over(op, losses, classes), options.reduction);
}

/// target * (log(target) - input), where `input` holds logarithms, and so does `target` if `log_target`.
/// Reduction::batchmean divides the sum by the first extent, which gives the mean divergence.
template <Expression X, Expression Y>
auto kl_div(const X& input, const Y& target, KlDivOptions options = {}) {
  using namespace detail;
  using T = AtLeastFloating<Common<X, Y>>;
  constexpr const char* op = "kl_div";
  require_same_shape(op, input, target);
  const auto x = typed_as<T>(op, input);
  const auto p = typed_as<T>(op, target);
  const double divisor = options.reduction != Reduction::batchmean ? loss_divisor(op, x.shape(), options.reduction)
                         : x.dim() > 0                             ? static_cast<double>(x.size(0))
                                                                   : 1;
  const auto losses = chosen(op, options.log_target, exp(p) * (p - x), xlogy(p, p) - p * x);
  return scaled_total(op, losses, options.reduction == Reduction::none, divisor);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
