#pragma once

// The least and greatest elements and their indices. NaN wins, and of equal elements the first.

#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/classification.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Accepts no elements, and gives the reducer's identity for them. Gradients do not pass.
template <bool Greatest, class E>
auto extreme_stage(const char* op, const E& e, Over dims) {
  using T = typename E::value_type;
  return reduce_stage<T>(op, Extreme<Compute<T>, Greatest>{}, e, dims);
}

/// The cotangent of `x`, where `y` is one of the elements of each row, and those that equal it share its `grad`.
template <class G, class X, class Y>
auto shared_by_ties(const char* op, const G& grad, const X& x, const Y& y, Over row) {
  const auto is_chosen = where(isnan(x), true, x == y);
  return where(is_chosen, grad / sum_over(op, is_chosen, row), 0);
}

/// Ties share the gradient. Rounding keeps order, so the extreme of unrounded 16-bit values stores as that of the
/// rounded ones would, and `x - amin(x)` is never negative.
template <bool Greatest, class E>
auto extreme_over(const char* op, const E& e, Over dims) {
  using T = typename E::value_type;
  require_elements(op, e.shape(), dims);
  const auto rule = [op, over = dims.kept()](const auto& grad, const auto& x, const auto& y) {
    return shared_by_ties(op, grad, x, y, over);
  };
  return reduce_with<T>(op, Extreme<Compute<T>, Greatest>{}, e, dims, rule);
}

template <bool Greatest, class E>
auto index_of_extreme(const char* op, const E& e, Over dims) {
  require_elements(op, e.shape(), dims);
  return reduce_stage<std::int64_t>(op, IndexOfExtreme<Compute<typename E::value_type>, Greatest>{},
                                    as_stored(op, detached(e)), dims);
}

struct AddAtIndex : PointwiseOp {
  static constexpr bool chooses = true;

  template <class I, class V>
  __attribute__((host, device)) V operator()(V base, I position, I index, V value) const {
    return math::select(position == index, math::add(base, value), base);
  }

  template <class I, class V>
  __attribute__((host, device)) Gradients<V, 4> backward(V grad, V /*y*/, V /*base*/, I position, I index,
                                                         V /*value*/) const {
    return {grad, V(0), V(0), math::only_where(position == index, grad)};
  }

  /// Nearly always, the low halves alone show that the index is elsewhere.
  template <class V>
  __attribute__((host, device)) static V without_branches(bool& holds, V base, std::int64_t position,
                                                          std::int64_t index, V /*value*/) {
    holds &= static_cast<std::uint32_t>(position) != static_cast<std::uint32_t>(index);
    return base;
  }
};

/// `base` with `grad` added at `indices` along `dim` of `shape`. Those two have that dimension with extent 1.
template <class G, class I, class Base = bool>
auto at_indices(const G& grad, const I& indices, const Shape& shape, int dim, const Base& base = false) {
  constexpr const char* op = "at_indices";
  using T = Common<G, Base>;
  const auto backend = backend_of(indices, grad, base);
  return apply<T>(op, AddAtIndex{}, computed_as<T>(op, base, backend), index_along(shape, dim, backend), indices,
                  computed_as<T>(op, grad, backend));
}

/// The gradient goes to the index that is returned.
template <bool Greatest, class E>
auto extreme_with_index(const char* op, const E& e, Extent dim, KeepDim keep) {
  using T = typename E::value_type;
  const int d = wrap_dim(op, dim, e.dim());
  const Over dims = over(op, e, d, keep);
  const auto indices = index_of_extreme<Greatest>(op, e, dims.kept());
  const auto rule = [indices, d](const auto& grad, const auto& x, const auto&) {
    return at_indices(grad, indices, x.shape(), d);
  };
  auto values = reduce_with<T>(op, Extreme<Compute<T>, Greatest>{}, e, dims, rule);
  return ValuesAndIndices<decltype(values), std::remove_const_t<decltype(indices)>>{values,
                                                                                    drop_reduced(indices, dims)};
}

template <class G, class I>
auto extreme_backward(const char* op, const G& grad, const I& indices, const Shape& shape, Extent dim) {
  static_assert(Integer<typename I::value_type>, "indices must be integers");
  check_shape(op, shape);
  const int d = wrap_dim(op, dim, shape.size());
  const Shape kept = reduced_shape(shape, 1U << d, true);
  const auto with_dim = [&](const auto& e) {
    if (e.shape() != kept && e.shape() != reduced_shape(shape, 1U << d, false)) {
      fail<ShapeError>(op, "shape ", e.shape(), " is not that of ", shape, " reduced along dimension ", d);
    }
    return lazy(op, e).view(kept);
  };
  const auto checked = checked_once(op, with_dim(indices), extent_along(shape, d), IndexUse::extreme_backward);
  if constexpr (Scalar<G>) {
    return at_indices(static_cast<float>(grad), checked, shape, d);
  } else {
    return at_indices(grad.dim() == 0 ? lazy(op, grad) : with_dim(grad), checked, shape, d);
  }
}

}  // namespace detail

template <Expression E>
auto amin(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_over<false>("amin", e, detail::over("amin", e, dims, keep));
}

/// Over several dimensions, the index counts their elements in row-major order.
template <Expression E>
auto argmin(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::index_of_extreme<false>("argmin", e, detail::over("argmin", e, dims, keep));
}

template <Expression E>
auto min(const E& e) {
  return detail::extreme_over<false>("min", e, detail::over("min", e, detail::all_dims, detail::dropdim));
}

/// Has members `values` and `indices`. For the pointwise op, see minimum.
template <Expression E, Integer I>
auto min(const E& e, I dim, KeepDim keep = detail::dropdim) {
  return detail::extreme_with_index<false>("min", e, dim, keep);
}

template <Expression A, Expression B>
auto min(const A& /*a*/, const B& /*b*/) {
  static_assert(detail::never<A>, "min reduces one tensor: for the lesser of two, use minimum(a, b)");
}

/// The gradient of `min(x, dim).values` for an `x` of `input_shape`. `grad` and `indices` may have kept the dimension.
template <Operand G, Expression I>
auto min_backward(const G& grad, const I& indices, const Shape& input_shape, detail::Extent dim) {
  return detail::extreme_backward("min_backward", grad, indices, input_shape, dim);
}

template <Expression E>
auto amax(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_over<true>("amax", e, detail::over("amax", e, dims, keep));
}

/// Over several dimensions, the index counts their elements in row-major order.
template <Expression E>
auto argmax(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::index_of_extreme<true>("argmax", e, detail::over("argmax", e, dims, keep));
}

template <Expression E>
auto max(const E& e) {
  return detail::extreme_over<true>("max", e, detail::over("max", e, detail::all_dims, detail::dropdim));
}

/// Has members `values` and `indices`. For the pointwise op, see maximum.
template <Expression E, Integer I>
auto max(const E& e, I dim, KeepDim keep = detail::dropdim) {
  return detail::extreme_with_index<true>("max", e, dim, keep);
}

template <Expression A, Expression B>
auto max(const A& /*a*/, const B& /*b*/) {
  static_assert(detail::never<A>, "max reduces one tensor: for the greater of two, use maximum(a, b)");
}

/// The gradient of `max(x, dim).values` for an `x` of `input_shape`. `grad` and `indices` may have kept the dimension.
template <Operand G, Expression I>
auto max_backward(const G& grad, const I& indices, const Shape& input_shape, detail::Extent dim) {
  return detail::extreme_backward("max_backward", grad, indices, input_shape, dim);
}

/// A tuple of `amin` and `amax`. Evaluated together they share one read.
template <Expression E>
auto aminmax(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  const detail::Over over = detail::over("aminmax", e, dims, keep);
  return std::make_tuple(detail::extreme_over<false>("aminmax", e, over),
                         detail::extreme_over<true>("aminmax", e, over));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
