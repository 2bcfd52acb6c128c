#pragma once

// Criterions that ask one score or distance to beat another by a margin. As in PyTorch, the gradient passes exactly at
// the hinge, except in multi_margin_loss.

#include <cmath>
#include <cstdint>

#include <tensorkit/core/error.hpp>
#include <tensorkit/ops/activation.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/norm.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/reduce.hpp>

namespace tensorkit {

struct RankingOptions {
  double margin = 0;
  Reduction reduction = Reduction::mean;
};

struct TripletOptions {
  double margin = 1;
  double p = 2;
  double eps = 1e-6;
  /// Measure the negative from whichever of the anchor and the positive is nearer to it.
  bool swap = false;
  Reduction reduction = Reduction::mean;
};

struct MultiMarginOptions {
  int p = 1;
  double margin = 1;
  /// One for each class. The mean still divides by the count.
  AnyTensor weight = {};
  Reduction reduction = Reduction::mean;
};

namespace detail {

/// The last dimension of an input of one or several rows, with a target for each.
inline Over rows_with_targets(const char* op, const Shape& input, const Shape& target) {
  const bool fits = input.size() == 2 ? target == Shape{input[0]} : target.empty() || target == Shape{1};
  if (input.empty() || input.size() > 2 || !fits) {
    fail<ShapeError>(op, "an input of shape ", input, " and a target of shape ", target,
                     " are not [rows, columns] and [rows], nor [columns] and []");
  }
  return {1U << (input.size() - 1), true};
}

}  // namespace detail

/// `input` where the target is 1, and max(0, margin - input) where it is -1.
template <Expression X, Expression Y>
auto hinge_embedding_loss(const X& input, const Y& target, MarginOptions options = {}) {
  constexpr const char* op = "hinge_embedding_loss";
  detail::require_same_shape(op, input, target);
  const auto x = detail::typed_as<detail::AtLeastFloating<typename X::value_type>>(op, input);
  const auto losses = where(target != 1, clamp_min(options.margin - x, 0), 0) + where(target != -1, x, 0);
  return detail::reduce_loss(op, losses, options.reduction);
}

/// max(0, margin - target * (input1 - input2)), for targets of -1 and 1.
template <Expression A, Expression B, Expression Y>
auto margin_ranking_loss(const A& input1, const B& input2, const Y& target, RankingOptions options = {}) {
  constexpr const char* op = "margin_ranking_loss";
  const auto lead = detail::paired(op, detail::Subtract{}, input1, input2);
  const auto losses = clamp_min(detail::margin_shortfall(op, lead, target, options.margin), 0);
  return detail::reduce_loss(op, losses, options.reduction);
}

/// For the cosine of each pair of rows: 1 - cosine where the target is 1, and max(0, cosine - margin) where it is -1.
template <Expression A, Expression B, Expression Y>
auto cosine_embedding_loss(const A& input1, const B& input2, const Y& target, RankingOptions options = {}) {
  using namespace detail;
  constexpr const char* op = "cosine_embedding_loss";
  using T = AtLeastFloating<Common<A, B>>;
  require_same_shape(op, input1, input2);
  const Over row = rows_with_targets(op, input1.shape(), target.shape());
  const auto guard = [](const auto& squared, const auto& least) { return squared + least; };
  const auto cosine = staged(op, cosine_over(op, typed_as<Compute<T>>(op, input1), typed_as<Compute<T>>(op, input2),
                                             row, std::sqrt(double{tiny_guard}), guard))
                          .view(target.shape());
  const auto losses = where(target == 1, 1 - cosine, where(target == -1, clamp_min(cosine - options.margin, 0), 0));
  return reduce_loss(op, typed_as<T>(op, losses), options.reduction);
}

/// max(0, margin + d(anchor, positive) - d(anchor, negative)), where d(a, b) = norm(a - b + eps, p, -1).
template <Expression A, Expression P, Expression N>
auto triplet_margin_loss(const A& anchor, const P& positive, const N& negative, TripletOptions options = {}) {
  using namespace detail;
  using T = AtLeastFloating<Common<A, P, N>>;
  constexpr const char* op = "triplet_margin_loss";
  if (!(options.margin > 0)) fail<ValueError>(op, "the margin must be positive, not ", options.margin);
  const auto distance = [&](const auto& a, const auto& b) {
    const auto difference = paired(op, Subtract{}, typed_as<T>(op, a), b);
    return norm_over(op, difference + options.eps, options.p, over(op, a, -1, dropdim));
  };
  const auto near = distance(anchor, positive);
  auto from_anchor = distance(anchor, negative);
  const auto far = either(
      options.swap, [&] { return staged(op, minimum(from_anchor, distance(positive, negative))); },
      [&] { return from_anchor; });
  return reduce_loss(op, clamp_min(options.margin + (near - far), 0), options.reduction);
}

/// For each row, weight[target] * sum(max(0, margin - input[target] + input[j])^p) / classes, over the other classes j.
template <Expression X, Expression Y>
auto multi_margin_loss(const X& input, const Y& target, const MultiMarginOptions& options = {}) {
  using namespace detail;
  using T = AtLeastFloating<typename X::value_type>;
  constexpr const char* op = "multi_margin_loss";
  if (options.p != 1 && options.p != 2) fail<ValueError>(op, "p must be 1 or 2, not ", options.p);
  const Over row = rows_with_targets(op, input.shape(), target.shape());
  const std::int64_t classes = input.size(-1);
  if (options.weight.defined() && options.weight.shape() != Shape{classes}) {
    fail<ShapeError>(op, "the weight has shape ", options.weight.shape(), " where ", Shape{classes}, " is needed");
  }
  const auto x = typed_as<T>(op, input);
  const auto wanted = checked_once(op, target, classes, IndexUse::multi_margin_loss);
  const auto is_target = index_along(x.shape(), x.dim() - 1, backend_of(input, target)) ==
                         wanted.view(reduced_shape(x.shape(), row.dims, true));
  const auto of_target = [&](const auto& values) { return sum_over(op, where(is_target, values, 0), row); };
  auto shortfall = staged(op, where(is_target, 0, relu(options.margin + (x - of_target(x)))));
  const auto terms = either(options.p == 1, [&] { return shortfall; }, [&] { return staged(op, square(shortfall)); });
  const auto losses = mean_over(op, terms, row) * of_target(broadcast_weight<T>(op, "the weight", options.weight, x));
  return reduce_loss(op, losses.view(target.shape()), options.reduction);
}

}  // namespace tensorkit
