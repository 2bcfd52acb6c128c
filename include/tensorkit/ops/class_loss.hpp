#pragma once

// Losses over classes. The input is [C], [N, C] or [N, C, ...]; a target of class indices lacks the dimension of C.
//
// Each row's own numbers are gathered first, so that the pass over the logits is their last reader and may write the
// gradient over them. That gradient is in closed form, and takes one step of the same pass.

#include <cmath>
#include <cstdint>

#include <tensorkit/autodiff/closed_form.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

struct NllLossOptions {
  /// One for each class. The mean divides by the total weight of the targets.
  AnyTensor weight = {};
  /// Targets of this value count for nothing.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

struct CrossEntropyOptions {
  AnyTensor weight = {};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The part of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

namespace detail {

/// weight * x, but 0 where the weight is, even if x is masked with an infinity.
struct WeighByTarget : Chain {
  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V weight, V x) const {
    return {grad * x, grad * weight};
  }
};

/// A row's factor times one of its powers, which are at most 1. A power that is NaN counts as 1, so a factor of 0 gives
/// 0; any other factor of such a row is NaN already.
struct ScalePower : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V factor, V power) const {
    if constexpr (math::Packed<V>) {
      return factor * math::detail::at_most(V(1), power);
    } else {
      return math::multiply(factor, std::fmin(power, V(1)));
    }
  }
};

inline int class_dim(const char* op, const Shape& input) {
  if (input.empty()) fail<ShapeError>(op, "an input of shape [] has no dimension of classes");
  return input.size() == 1 ? 0 : 1;
}

inline void require_smoothing(const char* op, double smoothing) {
  if (!(smoothing >= 0 && smoothing <= 1))
    fail<ValueError>(op, "label_smoothing must be between 0 and 1, not ", smoothing);
}

/// The weight of each class, in a shape that broadcasts against the input.
template <class X>
auto class_weights(const char* op, const X& input, const AnyTensor& weight) {
  const int dim = class_dim(op, input.shape());
  const Shape classes{input.size(dim)};
  if (weight.defined() && weight.shape() != classes) {
    fail<ShapeError>(op, "a weight of shape ", weight.shape(), " does not fit an input of shape ", input.shape());
  }
  return weight_or<typename X::value_type>(op, "the weight", weight, 1, input.backend())
      .expand(classes)
      .view(reduced_shape(input.shape(), ~(1U << dim), true));
}

/// For each row, with the dimension of classes kept: its class, or -1 if ignored; that class's weight; and its input.
template <class Index, class Weight, class Picked>
struct RowTargets {
  Index index;
  Weight weight;
  Picked picked;
};

template <class X, class Target, class W>
auto row_targets(const char* op, IndexUse use, const X& x, const Target& target, const W& weights,
                 std::int64_t ignored) {
  const int dim = class_dim(op, x.shape());
  if (target.shape() != reduced_shape(x.shape(), 1U << dim, false)) {
    fail<ShapeError>(op, "a target of shape ", target.shape(), " does not fit an input of shape ", x.shape());
  }
  const auto keep = [&](const auto& e) { return map_stage<true>(op, e, e.shape(), Keep::in_memory); };
  const auto given = lazy(op, target).unsqueeze(dim);
  const auto counts = given != ignored;
  const auto index = where(counts, checked(op, where(counts, given, 0), x.size(dim), use), -1);
  const auto at_class = [&](const auto& e) {
    return keep(where(counts, reindexed(op, e, dim, typed_as<std::int64_t>(op, given)), 0));
  };
  return RowTargets{keep(index), at_class(weights), at_class(x)};
}

/// Reduces the rows' losses. `rule(cotangent of each row)` gives the cotangent of `input`.
template <class X, class Losses, class Weight, class Rule>
auto reduce_rows(const char* op, const X& input, const Losses& losses, const Weight& weight, Reduction reduction,
                 const Rule& rule) {
  using T = typename X::value_type;
  loss_divisor(op, losses.shape(), reduction);
  const int dim = class_dim(op, input.shape());
  const Over all{first_members(input.dim()), false};
  const auto divisor = either(
      reduction == Reduction::mean, [&] { return sum_over(op, weight, all); },
      [&] { return constant_stage<Compute<T>>(op, 1, input.backend()); });
  const bool keep_rows = reduction == Reduction::none;
  const Shape shape = keep_rows ? reduced_shape(input.shape(), 1U << dim, false) : Shape{};
  const double bound = reduction == Reduction::mean ? bound_on_count(losses.numel()) : 1;
  const auto value = either(
      keep_rows, [&] { return map_stage<true>(op, typed_as<T>(op, losses), shape); },
      [&] {
        return map_stage<true>(op, typed_as<T>(op, total_of_losses(op, losses, bound) / (divisor / bound)), shape);
      });
  return with_pullback(value, input,
                       [=](const auto& grad) { return rule((keep_rows ? grad.unsqueeze(dim) : grad) / divisor); });
}

template <class X, class Target>
auto cross_entropy_of_classes(const char* op, const X& input, const Target& target,
                              const CrossEntropyOptions& options) {
  using V = Compute<typename X::value_type>;
  const auto x = detached(input);
  const int dim = class_dim(op, x.shape());
  const Over row{1U << dim, true};
  const auto weights = class_weights(op, x, options.weight);
  const auto rows = row_targets(op, IndexUse::cross_entropy, x, target, weights, options.ignore_index);
  const auto greatest = extreme_stage<true>(op, x, row);
  const auto total = sum_over(op, exp(x - greatest), row);

  const double own = 1 - options.label_smoothing;
  const double spread = options.label_smoothing / static_cast<double>(max(x.size(dim), 1));
  const auto if_smoothed = [&](const auto& e) {
    return either(
        options.label_smoothing > 0, [&] { return sum_over(op, e, row); },
        [&] { return constant_stage<V>(op, 0, x.backend()); });
  };
  // The weight of the whole smoothed target, which multiplies the logarithm of the total.
  const auto mass = own * rows.weight + if_smoothed(spread * weights);
  const auto losses = chained(own * rows.weight, greatest - rows.picked) +
                      if_smoothed(chained(spread * weights, greatest - x)) + chained(mass, log(total));
  const auto counts = rows.index >= 0;

  return reduce_rows(op, input, where(counts, losses, 0), rows.weight, options.reduction, [=](const auto& grad) {
    const auto for_row = [&](const auto& e) {
      return map_stage<true>(op, where(counts, chained(grad, e), 0), total.shape());
    };
    const auto powers = pointwise(op, ScalePower{}, for_row(chained(mass, reciprocal(total))), exp(x - greatest));
    const auto plain = at_indices(for_row(-own * rows.weight), rows.index, x.shape(), dim, powers);
    const auto stage = [&](const auto& e) {
      return map_stage<false>(op, typed_as<typename X::value_type>(op, e), x.shape());
    };
    return either(spread > 0, [&] { return stage(plain - for_row(spread) * weights); }, [&] { return stage(plain); });
  });
}

template <class X, class Target>
auto cross_entropy_of_probabilities(const char* op, const X& input, const Target& target,
                                    const CrossEntropyOptions& options) {
  require_same_shape(op, input, target);
  if (options.ignore_index >= 0) fail<ValueError>(op, "ignore_index does not apply to class probabilities");
  const int dim = class_dim(op, input.shape());
  const auto smoothed =
      target * (1 - options.label_smoothing) + options.label_smoothing / static_cast<double>(input.size(dim));
  const auto terms =
      pointwise(op, WeighByTarget{}, smoothed * class_weights(op, input, options.weight), log_softmax(input, dim));
  const auto losses = typed_as<Common<X, Target>>(op, -sum_over(op, terms, {1U << dim, false}));
  // As in PyTorch, rows without classes do not count, so their mean is NaN.
  return reduce_loss(op, losses, options.reduction, input.size(dim) == 0 ? input.shape() : losses.shape());
}

}  // namespace detail

/// Minus the input at each row's target class. The input holds log-probabilities.
template <Expression X, Expression Target>
auto nll_loss(const X& input, const Target& target, const NllLossOptions& options = {}) {
  static_assert(Floating<typename X::value_type>, "the input of nll_loss must be floating");
  constexpr const char* op = "nll_loss";
  const auto x = detail::detached(input);
  const auto rows = detail::row_targets(op, detail::IndexUse::nll_loss, x, target,
                                        detail::class_weights(op, x, options.weight), options.ignore_index);
  const auto rule = [rows, shape = x.shape()](const auto& grad) {
    return detail::at_indices(-grad * rows.weight, rows.index, shape, detail::class_dim(op, shape));
  };
  // Reading the index is what checks it.
  const auto losses = where(rows.index >= 0, 0 - detail::chained(rows.weight, rows.picked), 0);
  return detail::reduce_rows(op, detail::lazy(op, input), losses, rows.weight, options.reduction, rule);
}

/// nll_loss of log_softmax. An integer target holds class indices, and a floating one a probability for each class.
template <Expression X, Expression Target>
auto cross_entropy(const X& input, const Target& target, const CrossEntropyOptions& options = {}) {
  static_assert(Floating<typename X::value_type>, "the input of cross_entropy must be floating");
  constexpr const char* op = "cross_entropy";
  detail::require_smoothing(op, options.label_smoothing);
  if constexpr (Floating<typename Target::value_type>) {
    return detail::cross_entropy_of_probabilities(op, detail::lazy(op, input), target, options);
  } else {
    return detail::cross_entropy_of_classes(op, detail::lazy(op, input), target, options);
  }
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
