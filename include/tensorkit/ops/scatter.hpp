#pragma once

// Writing at indices, and picking by a mask. They evaluate at once, and give new contiguous tensors. An index out of
// range touches no memory, and is an IndexError: at once on the CPU, and at the stream's next wait on CUDA.

#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/scatter.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ops/derived_reduction.hpp>
#include <tensorkit/ops/division.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/row_addition.hpp>
#include <tensorkit/tensor/deferred.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/transfer.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/scatter.cuh>
#endif

namespace tensorkit {
namespace detail {

template <class X, class I, class S>
auto backend_for_scattering(const char* op, const X& input, const I& index, const S& values) {
  static_assert(
      kind_of<typename S::value_type> <= kind_of<typename X::value_type>,
      "floating values cannot be scattered into an integer tensor, nor numbers into a bool one: use cast<T>(e)");
  require_built_in_backend<typename X::backend_type>();
  const auto backend = backend_of(input, index, values);
  require_same_backend(op, backend, index.backend());
  require_same_backend(op, backend, values.backend());
  return backend;
}

/// A copy of `input` into which `values` have gone along `dim`. `index` has their shape.
template <bool Adds, class X, class I, class S>
auto scattered(const char* op, const X& input, int dim, const I& index, const S& values) {
  using T = typename X::value_type;
  using B = typename X::backend_type;
  const B backend = backend_for_scattering(op, input, index, values);
  const std::int64_t extent = extent_along(input.shape(), dim);
  Shape strides = row_major_strides(input.shape());
  const std::int64_t stride = input.dim() == 0 ? 0 : std::exchange(strides[dim], 0);
  const auto at = checked_once(op, index, extent, IndexUse::scatter);
  const auto offsets =
      eval(where(at >= 0 && at < extent, positions(values.shape(), strides, 0, backend) + at * stride, -1));
  const auto source = dense<std::conditional_t<Adds, Compute<T>, T>>(op, values);
  Tensor<T, B> result = eval(input);
  if (source.numel() == 0 || result.numel() == 0) return result;
  if constexpr (Adds) {
    RowAddition<T, B>{op, offsets, {op, source.view({-1})}, 0}.add_to({op, result.view({-1})});
  } else {
    scatter_dense(backend, Scattering<T>{used(result), result.numel(), used(offsets), used(source), source.numel()});
  }
  return result;
}

/// The addition of `alpha` times the slices of `source` to `input`. A source that is a tensor of the input's type is
/// read where it lies, if it can be.
template <class X, class I, class S, class Alpha>
auto addition_of_slices(const char* op, const X& input, int dim, const I& index, const S& source, Alpha alpha) {
  using T = typename X::value_type;
  using Addition = RowAddition<T, typename X::backend_type>;
  backend_for_scattering(op, input, index, source * alpha);
  const auto keys = eval(checked(op, index, extent_along(input.shape(), dim), IndexUse::scatter));
  if constexpr (is_tensor<S> && std::is_same_v<typename S::value_type, T>) {
    HeldTensor values(op, source);
    bool needs_copy = source.numel() > 0 && !row_strides(source.shape(), source.strides(), dim);
    if constexpr (is_tensor<X>)
      needs_copy |= may_overlap(values.slot, values.shape, access_of(op, input), input.shape());
    if (needs_copy) values = {op, contiguous_copy(op, source)};
    return Addition{op, keys, values, dim, static_cast<SumOf<T>>(math::convert<Compute<T>>(alpha))};
  } else {
    return Addition{op, keys, {op, dense<Compute<T>>(op, source * alpha)}, dim};
  }
}

template <bool Adds, class X, class I, class S>
auto scattered_by_element(const char* op, const X& input, Extent dim, const I& index, const S& source) {
  const int d = wrap_dim(op, dim, input.dim());
  const auto whole = at_least_1d(op, input);
  const auto at = at_least_1d(op, index);
  for (int other = 0; other < whole.dim(); ++other) {
    if (at.dim() != whole.dim() || (other != d && at.size(other) > whole.size(other))) {
      fail<ShapeError>(op, "an index of shape ", index.shape(), " does not fit shape ", input.shape(),
                       " along dimension ", d);
    }
  }
  if constexpr (Scalar<S>) {
    using T = typename X::value_type;
    const auto value = constant<T>(stored_scalar<T>(op, source), place_of_results(input.backend()));
    return scattered<Adds>(op, whole, d, at, value.expand(at.shape())).view(input.shape());
  } else {
    S part = source.dim() == 0 ? source.unsqueeze(0) : source;  // still a tensor, if it was, which spares a copy
    for (int other = 0; other < at.dim(); ++other) {
      if (part.dim() != at.dim() || at.size(other) > part.size(other)) {
        fail<ShapeError>(op, "an index of shape ", index.shape(), " does not fit a source of shape ", source.shape());
      }
      part = part.narrow(other, 0, at.size(other));
    }
    return scattered<Adds>(op, whole, d, at, part).view(input.shape());
  }
}

/// The row-major positions of the elements that are not zero. Waits for their number.
template <class E>
auto nonzero_positions(const char* op, const E& e) {
  require_built_in_backend<typename E::backend_type>();
  const auto backend = place_of_results(e.backend());
  const auto flags = dense<bool>(op, typed_as<bool>(op, e));
  auto result = empty<std::int64_t>({count_nonzero(flags).item()}, backend);
  if (result.numel() > 0) compact_dense(backend, used(flags), flags.numel(), used(result));
  return result;
}

}  // namespace detail

/// `input` with each element of `source` put at its `index` along `dim`. Of several for one place, the last wins.
template <Expression X, Expression I, Operand S>
auto scatter(const X& input, detail::Extent dim, const I& index, const S& source) {
  return detail::scattered_by_element<false>("scatter", input, dim, index, source);
}

/// `input` with each element of `source` added at its `index` along `dim`.
template <Expression X, Expression I, Operand S>
auto scatter_add(const X& input, detail::Extent dim, const I& index, const S& source) {
  return detail::scattered_by_element<true>("scatter_add", input, dim, index, source);
}

/// `input` with `alpha` times each slice of `source` along `dim` added to the slice that a 1-d `index` names.
/// `x.assign(index_add(x, ...))` touches only those slices.
template <Expression X, Expression I, Expression S, Scalar Alpha = bool>
auto index_add(const X& input, detail::Extent dim, const I& index, const S& source, Alpha alpha = true,
               [[maybe_unused]] detail::StatementEnd&& statement = {}) {
  using namespace detail;
  constexpr const char* op = "index_add";
  const int d = wrap_dim(op, dim, input.dim());
  Shape shape = input.shape();
  if (!shape.empty()) shape[d] = index.numel();
  if (index.dim() > 1 || source.shape() != shape || extent_along(shape, d) != index.numel()) {
    fail<ShapeError>(op, "an index of shape ", index.shape(), " and a source of shape ", source.shape(),
                     " do not fit shape ", input.shape(), " along dimension ", d);
  }
  const auto addition = addition_of_slices(op, input, d, index, source, alpha);
  if constexpr (is_tensor<X>) {
    return DeferredAddition<typename X::value_type, typename X::backend_type>::start({op, input}, addition, statement);
  } else {
    auto result = eval(input);
    addition.add_to({op, result});
    return result;
  }
}

/// The elements where `mask` holds, once the two are broadcast together, in row-major order. Waits for their number.
template <Expression E, Expression M>
auto masked_select(const E& e, const M& mask) {
  using namespace detail;
  constexpr const char* op = "masked_select";
  static_assert(std::is_same_v<typename M::value_type, bool>, "the mask must be of bools: compare it, as in mask != 0");
  require_same_backend(op, backend_of(e, mask), place_of_results(mask.backend()));
  const Shape shape = broadcast_shapes(op, e.shape(), mask.shape());
  const auto at = nonzero_positions(op, mask.expand(shape));
  return eval(reindexed(op, dense<typename E::value_type>(op, e.expand(shape)).view({shape.numel()}), 0, at));
}

/// A row of int64 indices for each element that is not zero, in row-major order. Waits for their number.
template <Expression E>
auto nonzero(const E& e) {
  const auto at = detail::nonzero_positions("nonzero", e);
  auto result = empty<std::int64_t>({at.numel(), e.dim()}, at.backend());
  const Shape strides = detail::row_major_strides(e.shape());
  for (int d = 0; d < e.dim(); ++d) result.select(1, d).assign(trunc_divide(at, strides[d]) % e.size(d));
  return result;
}

}  // namespace tensorkit
