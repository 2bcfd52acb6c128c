#pragma once

// Normalisations. None has a kernel of its own: the plan fuses these formulas as it would anyone's.

#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include <tensorkit/autodiff/closed_form.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/moment_reducers.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/powers.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// A weight or bias, or `std::nullopt` for none.
template <class T>
concept OptionalExpression = Expression<T> || std::is_same_v<T, std::nullopt_t>;

namespace detail {

/// `e` in a floating type, perhaps shifted along the row. Gradients do not pass.
template <class E>
auto as_logits(const char* op, const E& e, Over row) {
  return typed_as<AtLeastFloating<typename E::value_type>>(op, up_to_shift(op, detached(e), row));
}

/// `grad`, but 0 at a logit of -inf. The probability there is exactly 0, and its cotangent is often not finite.
struct UnlessMasked : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V logit) const {
    return math::only_where(logit != V(-SafeRange<V>::infinity), grad);
  }
};

/// The last dimensions of `e`, which must have the extents `normalized_shape`.
template <class E>
Over trailing_dims(const char* op, const E& e, const Shape& normalized_shape) {
  const int first = e.dim() - normalized_shape.size();
  if (normalized_shape.empty() || first < 0 ||
      reduced_shape(e.shape(), first_members(first), false) != normalized_shape) {
    fail<ShapeError>(op, "shape ", e.shape(), " does not end in ", normalized_shape);
  }
  return {first_members(e.dim()) & ~first_members(first), true};
}

/// `x` with zero mean and unit variance, given its half deviations and twice the inverse of its standard deviation.
/// `mean_of` takes the mean of a row, or gives 0 if those statistics do not depend on `x`.
template <class E, class Halves, class Scale, class Mean>
auto standardized(const char* op, const E& x, const Halves& halves, const Scale& scale, const Mean& mean_of) {
  const auto rule = [=](const auto& grad, const auto& y) {
    return chained((grad - mean_of(grad) - chained(mean_of(chained(grad, y)), y)) * 0.5, scale);
  };
  return with_closed_form(op, halves * scale, x, rule);
}

/// The same by the row's own statistics. The variance takes a second look at the row, which by then is on chip.
template <class E>
auto standardized(const char* op, const E& e, Over row, double eps) {
  using T = MomentOf<typename E::value_type>;
  const auto x = up_to_shift(op, e, row);
  const RowMean mean_of{op, row};
  const auto halves = half_deviations(op, x, centring_offset(op, x, row), mean_of);
  const auto scale = reduce_stage<T>(op, InverseRms<Compute<T>>::of(row.count(x.shape()), eps / 4), halves, row);
  return typed_as<AtLeastFloating<typename E::value_type>>(op, standardized(op, x, halves, scale, mean_of));
}

/// A parameter, which must have shape `expected`, seen as `seen_as`.
template <class P>
auto parameter(const char* op, const char* name, const P& p, const Shape& expected, const Shape& seen_as) {
  if (p.shape() != expected) fail<ShapeError>(op, name, " has shape ", p.shape(), " where ", expected, " is needed");
  return lazy(op, p).view(seen_as);
}

/// `x * weight + bias`, in the type of `x`, leaving out what is absent.
template <class E, class W, class B>
auto affine(const char* op, const E& x, const W& weight, const B& bias, const Shape& expected, const Shape& seen_as) {
  if constexpr (Expression<W> && Expression<B>) {
    const auto scale = parameter(op, "the weight", weight, expected, seen_as);
    const auto shift = parameter(op, "the bias", bias, expected, seen_as);
    return typed_as<typename E::value_type>(op, pointwise(op, AddScaled{}, shift, x, scale));
  } else if constexpr (Expression<W>) {
    return typed_as<typename E::value_type>(op, x * parameter(op, "the weight", weight, expected, seen_as));
  } else if constexpr (Expression<B>) {
    return typed_as<typename E::value_type>(op, x + parameter(op, "the bias", bias, expected, seen_as));
  } else {
    return x;
  }
}

/// The shape of a value for each channel, which is dimension 1.
inline Shape per_channel(const char* op, const Shape& shape) {
  if (shape.size() < 2) fail<ShapeError>(op, "shape ", shape, " has no dimension of channels");
  return reduced_shape(shape, ~2U, true);
}

}  // namespace detail

template <Expression E>
auto softmax(const E& x, detail::Extent dim) {
  const detail::Over row = detail::over("softmax", x, dim.value, keepdim);
  const auto logits = detail::as_logits("softmax", x, row);
  const auto powers = exp(logits - detail::extreme_stage<true>("softmax", logits, row));
  const auto rule = [row, logits]<class G>(const G& cotangent, const auto& y) {
    const auto grad = detail::pointwise("softmax", detail::Each<detail::UnlessMasked, G>{}, cotangent, logits);
    return detail::chained(grad - detail::sum_over("softmax", detail::chained(grad, y), row), y);
  };
  const auto scale = detail::total_of_powers<detail::ReciprocalOfSum>("softmax", powers, logits, row);
  return detail::with_closed_form("softmax", powers * scale, x, rule);
}

template <Expression E>
auto log_softmax(const E& x, detail::Extent dim) {
  const detail::Over row = detail::over("log_softmax", x, dim.value, keepdim);
  const auto logits = detail::as_logits("log_softmax", x, row);
  const auto shifted = logits - detail::extreme_stage<true>("log_softmax", logits, row);
  const auto rule = [row](const auto& grad, const auto& y) {
    return grad - detail::chained(detail::sum_over("log_softmax", grad, row), exp(y));
  };
  const auto value = shifted - log(detail::total_of_powers<detail::Sum>("log_softmax", exp(shifted), logits, row));
  return detail::with_closed_form("log_softmax", value, x, rule);
}

template <Expression E, OptionalExpression W = std::nullopt_t, OptionalExpression B = std::nullopt_t>
auto layer_norm(const E& x, const Shape& normalized_shape, const W& weight = std::nullopt, const B& bias = std::nullopt,
                double eps = 1e-5) {
  const detail::Over row = detail::trailing_dims("layer_norm", x, normalized_shape);
  return detail::affine("layer_norm", detail::standardized("layer_norm", x, row, eps), weight, bias, normalized_shape,
                        normalized_shape);
}

/// `eps` defaults to the epsilon of the type that `x` computes in.
template <Expression E, OptionalExpression W = std::nullopt_t>
auto rms_norm(
    const E& x, const Shape& normalized_shape, const W& weight = std::nullopt,
    double eps = std::numeric_limits<detail::Compute<detail::AtLeastFloating<typename E::value_type>>>::epsilon()) {
  using namespace detail;
  using T = AtLeastFloating<typename E::value_type>;
  constexpr const char* op = "rms_norm";
  const Over row = trailing_dims(op, x, normalized_shape);
  const auto real = typed_as<T>(op, x);
  const auto scale = reduce_stage<T>(op, InverseRms<Compute<T>>::of(row.count(x.shape()), eps), detached(real), row);
  const auto rule = [=](const auto& grad, const auto& y) {
    return chained(grad - chained(mean_over(op, chained(grad, y), row), y), scale);
  };
  const auto scaled = with_closed_form(op, detached(real) * scale, real, rule);
  return affine(op, scaled, weight, std::nullopt, normalized_shape, normalized_shape);
}

/// `x` is [samples, channels, ...]; the weight and bias have one value for each channel.
template <Expression E, OptionalExpression W = std::nullopt_t, OptionalExpression B = std::nullopt_t>
auto group_norm(const E& x, std::int64_t num_groups, const W& weight = std::nullopt, const B& bias = std::nullopt,
                double eps = 1e-5) {
  const std::int64_t channels = detail::per_channel("group_norm", x.shape())[1];
  if (num_groups <= 0 || channels % num_groups != 0) {
    detail::fail<ShapeError>("group_norm", "the channels of shape ", x.shape(), " do not make ", num_groups, " groups");
  }
  if (x.dim() == max_rank)
    detail::fail<ShapeError>("group_norm", "shape ", x.shape(), " has no room for a dimension of groups");
  Shape grouped{x.size(0), num_groups, channels / num_groups};
  for (int d = 2; d < x.dim(); ++d) grouped.push_back(x.size(d));
  const detail::Over group{detail::first_members(grouped.size()) & ~3U, true};
  const auto normal = detail::standardized("group_norm", detail::lazy("group_norm", x).view(grouped), group, eps);
  return detail::affine("group_norm", normal, weight, bias, {channels}, detail::reduced_shape(grouped, ~6U, true))
      .reshape(x.shape());
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
