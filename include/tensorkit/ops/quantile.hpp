#pragma once

// quantile, as two lookups in the sorted rows.

#include <cstdint>
#include <optional>
#include <type_traits>

#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/rounding.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// What a quantile that lies between two elements is.
enum class Interpolation : std::uint8_t { linear, lower, higher, nearest, midpoint };

namespace detail {

/// Where a quantile lies in a sorted row, whose last index is given.
struct RankOfQuantile : PointwiseOp {
  Interpolation mode;
  /// A `float` 0.3 is a little more than 0.3, but ten times it rounds to 3.
  bool rounds_to_float;

  template <class V>
  __attribute__((host, device)) V operator()(V q, V last) const {
    const V exact = math::multiply(q, last);
    const V rank = rounds_to_float ? math::convert<double>(math::convert<float>(exact)) : exact;
    switch (mode) {
      case Interpolation::lower: return math::floor(rank);
      case Interpolation::higher: return math::ceil(rank);
      case Interpolation::nearest: return math::round(rank);
      case Interpolation::midpoint: return (math::floor(rank) + math::ceil(rank)) * V(0.5);
      default: return rank;
    }
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V /*q*/, V last) const {
    return {mode == Interpolation::linear ? grad * last : V(0), V(0)};
  }
};

}  // namespace detail

/// The quantile `q` along `dim`, or of all elements. A vector of quantiles adds a first dimension. A row with a NaN
/// gives NaN.
template <Expression E, Operand Q>
auto quantile(const E& e, const Q& q, std::optional<std::int64_t> dim = {}, KeepDim keep = detail::dropdim,
              Interpolation interpolation = Interpolation::linear) {
  using namespace detail;
  using T = AtLeastFloating<typename E::value_type>;
  constexpr const char* op = "quantile";
  const Over row = dim ? over(op, e, *dim, keep) : over(op, e, all_dims, keep);
  require_elements(op, e.shape(), row);
  const std::int64_t length = row.count(e.shape());
  const auto given = computed_as<double>(op, q, backend_of(e, q));
  if (given.dim() > 1) fail<ShapeError>(op, "q must be a number or a vector, not of shape ", given.shape());
  if constexpr (Scalar<Q>) {
    if (!(q >= 0 && q <= 1)) fail<ValueError>(op, "q must be between 0 and 1, not ", static_cast<double>(q));
  }
  Shape shape = given.shape();
  for (const std::int64_t extent : reduced_shape(e.shape(), row.dims, row.keep)) shape.push_back(extent);

  const auto rows = e.movedim(dim.value_or(-1), -1).reshape({e.numel() / length, length});
  const auto columns = sorted(op, rows, 1, false).values.t();
  bool is_float = false;
  if constexpr (Expression<Q>) is_float = sizeof(typename Q::value_type) < sizeof(double) && length < (1 << 24);
  const auto fractions = checked_values<double, Requirement::quantile>(op, given).view({given.numel(), 1});
  const auto ranks = pointwise(op, RankOfQuantile{{}, interpolation, is_float}, fractions, length - 1);
  const auto at = [&](const auto& whole) {
    const auto places = map_stage<true>(op, typed_as<std::int64_t>(op, whole), whole.shape());
    return typed_as<T>(op, reindexed(op, columns, 0, places));
  };
  const auto weights = staged(op, typed_as<Compute<T>>(op, ranks - floor(detached(ranks))));
  const auto greatest = columns.slice(0, -1);
  const auto result = choose<T>(op, isnan(greatest), greatest, lerp(at(floor(ranks)), at(ceil(ranks)), weights));
  return now_unless_tracked(result).reshape(shape);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
