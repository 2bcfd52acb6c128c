#pragma once

// Sorting and selecting. They evaluate at once, and give new contiguous tensors. Equal elements keep their order, in
// either direction, and NaN is the greatest.

#include <cstdint>

#include <tensorkit/backend/cpu/sort.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ops/classification.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/transfer.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/sort.cuh>
#endif

namespace tensorkit {
namespace detail {

template <class E>
using Ranked = ValuesAndIndices<Tensor<typename E::value_type, typename E::backend_type>,
                                Tensor<std::int64_t, typename E::backend_type>>;

/// The `count` places from `first` on of `e` sorted along `dim`, and where they came from.
template <class E>
Ranked<E> ranked(const char* op, const E& e, int dim, std::int64_t first, std::int64_t count, bool descending) {
  using T = typename E::value_type;
  using Bits = BitsOf<T>;
  require_built_in_backend<typename E::backend_type>();
  const auto backend = place_of_results(e.backend());
  const bool is_last = dim >= e.dim() - 1;
  const auto rows = dense<T>(op, is_last ? e : e.transpose(dim, -1));
  Shape shape = rows.shape();
  if (!shape.empty()) shape[shape.size() - 1] = count;
  Ranked<E> result{empty<T>(shape, backend), empty<std::int64_t>(shape, backend)};
  if (shape.numel() > 0) {
    const std::int64_t length = extent_along(e.shape(), dim);
    rank_dense(backend, Ranking<Bits>{reinterpret_cast<const Bits*>(used(rows)), rows.numel() / length, length, first,
                                      shape.empty() ? 1 : count, Ordering<Bits>::template of<T>(descending),
                                      reinterpret_cast<Bits*>(used(result.values)), used(result.indices)});
  }
  if (is_last) return result;
  return {contiguous_copy(op, result.values.transpose(dim, -1)),
          contiguous_copy(op, result.indices.transpose(dim, -1))};
}

template <class E>
Ranked<E> sorted(const char* op, const E& e, Extent dim, bool descending) {
  const int d = wrap_dim(op, dim, e.dim());
  return ranked(op, e, d, 0, extent_along(e.shape(), d), descending);
}

/// Keeps the dimension.
template <class T, class B>
auto lower_middle(const Tensor<T, B>& x, int dim) {
  constexpr const char* op = "median";
  const Over row = over(op, x, dim, keepdim);
  require_elements(op, x.shape(), row);
  auto middle = ranked(op, x, dim, (extent_along(x.shape(), dim) - 1) / 2, 1, false);
  if constexpr (Floating<typename Tensor<T, B>::value_type>) {
    const auto [greatest, at] = extreme_with_index<true>(op, x, dim, keepdim);
    assign(tie(middle.values, middle.indices), where(isnan(greatest), greatest, middle.values),
           where(isnan(greatest), at, middle.indices));
  }
  return middle;
}

}  // namespace detail

/// Has members `values` and `indices`.
template <Expression E>
auto sort(const E& e, detail::Extent dim = -1, bool descending = false) {
  return detail::sorted("sort", e, dim, descending);
}

template <Expression E>
auto argsort(const E& e, detail::Extent dim = -1, bool descending = false) {
  return detail::sorted("argsort", e, dim, descending).indices;
}

/// The first `k` of `sort(e, dim, largest)`. They are in order whatever `sorted` says.
template <Expression E>
auto topk(const E& e, detail::Extent k, detail::Extent dim = -1, bool largest = true,
          [[maybe_unused]] bool sorted = true) {
  const int d = detail::wrap_dim("topk", dim, e.dim());
  if (k.value < 0 || k.value > detail::extent_along(e.shape(), d)) {
    detail::fail<ValueError>("topk", "k = ", k.value, " is out of range for dimension ", d, " of shape ", e.shape());
  }
  return detail::ranked("topk", e, d, 0, k.value, largest);
}

/// The lower of the middle values and its index, or the first NaN if there is one.
template <Expression E, Integer I>
auto median(const E& e, I dim, KeepDim keep = detail::dropdim) {
  const int d = detail::wrap_dim("median", dim, e.dim());
  const auto middle = detail::lower_middle(detail::dense<typename E::value_type>("median", e), d);
  const Shape shape = detail::reduced_shape(e.shape(), 1U << d, keep.value);
  return detail::Ranked<E>{middle.values.view(shape), middle.indices.view(shape)};
}

/// Of all elements. No floating elements give NaN.
template <Expression E>
auto median(const E& e) {
  using T = typename E::value_type;
  const auto all = detail::dense<T>("median", e).view({e.numel()});
  if constexpr (Floating<T>) {
    if (all.numel() == 0) return full<T>({}, __builtin_nan(""), detail::place_of_results(e.backend()));
  }
  return detail::lower_middle(all, 0).values.view({});
}

}  // namespace tensorkit
