#pragma once

// Criterions on probabilities and on their logits. Input and target must have one shape.

#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/smooth_activation.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/reduce.hpp>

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
  static constexpr double exp_of_floor = 3.720075976020836e-44;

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
    // Where a logarithm is floored, PyTorch's guard stands in for the divisor. Elsewhere the slope is exact, but kept
    // finite, since the sigmoid that gave so small a p will scale it back.
    const V spread = (V(1) - p) * p;
    const V slope = (p - target) / math::select(spread < V(exp_of_floor), V(tiny_guard), spread);
    return {grad * Clamp{}(slope, V(math::detail::lowest<math::Scalar<V>>), V(math::detail::highest<math::Scalar<V>>)),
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
    return math::fma(math::add(yes, no), math::log1p_of_fraction(math::odds(x)),
                     math::weigh(math::select(x < V(0), yes, no), math::abs(x)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V target, V pos_weight) const {
    const V yes = pos_weight * target;
    const V no = V(1) - target;
    const V odds = math::odds(x);
    const V of_x =
        math::rough_quotient(math::select(x < V(0), math::fma(no, odds, -yes), math::fma(-yes, odds, no)), V(1) + odds);
    const V shared = math::log1p_of_fraction(odds);
    const V of_target = math::fma(pos_weight - V(1), shared, math::select(x < V(0), math::weigh(pos_weight, -x), -x));
    return {grad * of_x, grad * of_target, V(0)};
  }

  // Without a weight, the two outcomes' shares sum to 1.
  template <class V>
  __attribute__((host, device)) V operator()(V x, V target) const {
    return math::add(math::log1p_of_fraction(math::odds(x)),
                     math::weigh(math::select(x < V(0), target, V(1) - target), math::abs(x)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V y, V x, V target) const {
    return {backward(grad, y, x, target, V(1)).of[0], grad * -x};
  }
};

/// p * (log(p) - x), where the target is p or its logarithm. A class with p = 0 adds nothing and gets no gradient, even
/// if x is -inf there.
struct Divergence : FloatingOp {
  bool log_target;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V target) const {
    return times_probability(V(1), x, target, V(0));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V x, V target) const {
    if (log_target) return {-grad * math::exp(target), times_probability(grad, x, target, V(1))};
    return {-grad * target, math::only_where(target != V(0), grad * (math::log(target) - x + V(1)))};
  }

  __attribute__((host, device)) static Extended of_logarithms(Extended scale, Extended x, Extended target,
                                                              Extended offset) {
    return scale * target.exp() * (target - x + offset);
  }

 private:
  /// scale * p * (log(p) - x + offset), where `scale` and `offset` are 1 and 0 unless the target is a logarithm.
  template <class V>
  __attribute__((host, device)) V times_probability(V scale, V x, V target, V offset) const {
    const auto counts = target != V(log_target ? -math::detail::infinity<V> : 0) || math::isnan(x);
    if (!log_target) return math::only_where(counts, math::multiply(target, math::log(target) - x));
    const V p = math::exp(target);
    const V gap = math::subtract(target, x) + offset;
    const V term = math::multiply(p, gap);
    // A p that has underflowed matters only beside a wide gap.
    const auto is_lost = counts && (!math::isfinite(term) || (!math::isnormal(p) && math::abs(gap) > V(1024)));
    return math::redo_where<of_logarithms>(is_lost, math::only_where(counts, math::multiply(scale, term)), scale, x,
                                           target, offset);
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
  const auto plain = [&] { return reduce_loss(op, paired(op, LogisticLoss{}, input, target), options.reduction); };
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
  const auto losses = weighted(op, paired(op, LogisticLoss{}, input, target), options.weight);
  const Over classes{1U << existing_dim(op, -1, input.dim()), false};
  return reduce_loss(op, mean_over(op, losses, classes), options.reduction);
}

/// target * (log(target) - input), where `input` holds logarithms, and so does `target` if `log_target`.
/// Reduction::batchmean divides the sum by the first extent, which gives the mean divergence.
template <Expression X, Expression Y>
auto kl_div(const X& input, const Y& target, KlDivOptions options = {}) {
  using namespace detail;
  constexpr const char* op = "kl_div";
  const auto losses = paired(op, Divergence{{}, options.log_target}, input, target);
  const double divisor = options.reduction != Reduction::batchmean ? loss_divisor(op, input.shape(), options.reduction)
                         : input.dim() > 0                         ? static_cast<double>(input.size(0))
                                                                   : 1;
  return scaled_total(op, losses, options.reduction == Reduction::none, divisor);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
