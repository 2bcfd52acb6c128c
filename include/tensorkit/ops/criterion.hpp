#pragma once

// What all criterions share, and Torch7's margin criterion.

#include <cstdint>

#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/activation.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// What a criterion does with the losses of its elements. `batchmean` is for kl_div only.
enum class Reduction : std::uint8_t { mean, sum, none, batchmean };

namespace detail {

/// Keeps a divisor from 0. PyTorch has it as a float, even for doubles.
inline constexpr float tiny_guard = 1e-12F;

/// What a sum of losses of the given shape is divided by.
inline double loss_divisor(const char* op, const Shape& shape, Reduction reduction) {
  if (reduction > Reduction::none) fail<ValueError>(op, "the reduction must be mean, sum or none");
  return reduction == Reduction::mean ? static_cast<double>(shape.numel()) : 1;
}

/// The losses themselves if `keep`, and otherwise their sum over `divisor`.
template <class E>
auto scaled_total(const char* op, const E& losses, bool keep, double divisor) {
  const auto plain = detached(losses);
  const auto value = either(
      keep, [&] { return map_stage<false>(op, plain, plain.shape()); },
      [&] { return total_of_losses(op, plain, divisor); });
  return with_pullback(value, losses, [divisor](const auto& grad) { return grad * (1 / divisor); });
}

/// Has one type for all reductions. A mean divides by the elements of `counted`.
template <class E>
auto reduce_loss(const char* op, const E& losses, Reduction reduction, const Shape& counted) {
  return scaled_total(op, losses, reduction == Reduction::none, loss_divisor(op, counted, reduction));
}

template <class E>
auto reduce_loss(const char* op, const E& losses, Reduction reduction) {
  return reduce_loss(op, losses, reduction, losses.shape());
}

/// `functor(input, target, more...)` in a floating type, for an input and a target of one shape.
template <class Op, class X, class Y, class... More>
auto paired(const char* op, const Op& functor, const X& input, const Y& target, const More&... more) {
  require_same_shape(op, input, target);
  return pointwise_in<AtLeastFloating<Common<X, Y>>>(op, functor, input, target, more...);
}

/// A weight with values of T, which must broadcast to the shape of `input`. It is 1 if there is none.
template <class T, class X>
auto broadcast_weight(const char* op, const char* field, const AnyTensor& weight, const X& input) {
  const Shape& shape = weight.shape();
  for (int back = 1; back <= shape.size(); ++back) {
    const std::int64_t extent = shape[shape.size() - back];
    if (back > input.dim() || (extent != 1 && extent != input.size(-back))) {
      fail<ShapeError>(op, field, " has shape ", shape, ", which does not broadcast to ", input.shape());
    }
  }
  return typed_as<T>(op, weight_or<T>(op, field, weight, 1, input.backend()));
}

/// A weight of 0 masks a loss and its gradient, even if they are not finite.
struct Weigh : FloatingOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V loss, V weight) const {
    return math::weigh(weight, loss);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*loss*/, V weight) const {
    return {math::weigh(weight, grad), V(0)};
  }
};

template <class E>
auto weighted(const char* op, const E& losses, const AnyTensor& weight) {
  return pointwise(op, Weigh{}, losses, broadcast_weight<typename E::value_type>(op, "the weight", weight, losses));
}

template <class X, class Y>
auto margin_shortfall(const char* op, const X& input, const Y& target, double margin) {
  return margin - paired(op, Multiply{}, input, target);
}

}  // namespace detail

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct MarginOptions {
  double margin = 1;
  Reduction reduction = Reduction::mean;
};

/// The hinge loss max(0, margin - input * target), for targets of -1 and 1.
template <Expression X, Expression Y>
auto margin_loss(const X& input, const Y& target, MarginOptions options = {}) {
  return detail::reduce_loss(
      "margin_loss", relu(detail::margin_shortfall("margin_loss", input, target, options.margin)), options.reduction);
}

/// The gradient of margin_loss for `input`; 0 at the hinge. `grad` is a scalar, or has the shape of the loss.
template <Operand G, Expression X, Expression Y>
auto margin_loss_backward(const G& grad, const X& input, const Y& target, MarginOptions options = {}) {
  constexpr const char* op = "margin_loss_backward";
  const auto shortfall = detail::margin_shortfall(op, input, target, options.margin);
  using T = typename decltype(shortfall)::value_type;
  if constexpr (Expression<G>) {
    if (options.reduction == Reduction::none ? grad.dim() != 0 && grad.shape() != input.shape() : grad.numel() != 1) {
      detail::fail<ShapeError>(op, "a gradient of shape ", grad.shape(), " does not fit the loss of shape ",
                               input.shape());
    }
  }
  auto scale = detail::computed_as<T>(op, grad, shortfall.backend()) *
               (-1 / detail::loss_divisor(op, input.shape(), options.reduction));
  if (options.reduction != Reduction::none) scale = scale.view({});
  return detail::typed_as<T>(op,
                             where(shortfall <= 0, 0, detail::pointwise_in<T>(op, detail::Multiply{}, scale, target)));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
