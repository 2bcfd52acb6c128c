#pragma once

// Sorting and selecting. Equal elements keep their order, in either direction, and NaN is the greatest. While they are
// being differentiated, the values are a lookup at the indices.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/sort.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ops/classification.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/tensor/engine.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/transfer.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/sort.cuh>
#endif

namespace tensorkit {
namespace detail {

/// The `count` places from `first` on of each sorted row.
template <class T>
struct RankRows {
  std::int64_t rows;
  std::int64_t length;
  std::int64_t first;
  std::int64_t count;
  std::int64_t is_descending;

  template <class B>
  void rank(const B& backend, const T* elements, T* values, std::int64_t* indices) const {
    using Bits = BitsOf<T>;
    if (rows * count == 0) return;
    rank_dense(backend, Ranking<Bits>{reinterpret_cast<const Bits*>(elements), rows, length, first, count,
                                      Ordering<Bits>::template of<T>(is_descending != 0),
                                      reinterpret_cast<Bits*>(values), indices});
  }

  /// As a job, it gives the indices.
  template <class B>
  void run(const B& backend, void* indices, void* elements) const {
    const Tensor<T, B> values = empty<T>({rows, count}, backend);
    rank(backend, static_cast<const T*>(elements), used(values), static_cast<std::int64_t*>(indices));
  }
};

/// The `count` places from `first` on of `e` sorted along `dim`, and where they came from.
template <class E>
auto ranked(const char* op, const E& e, int dim, std::int64_t first, std::int64_t count, bool descending) {
  using T = typename E::value_type;
  using B = typename E::backend_type;
  require_built_in_backend<B>();
  const E rows = e.transpose(dim, -1);
  Shape shape = rows.shape();
  if (!shape.empty()) shape[shape.size() - 1] = count;
  const std::int64_t length = extent_along(e.shape(), dim);
  const RankRows<std::conditional_t<Tracked<E>, Compute<T>, T>> job{e.numel() / max(length, 1), length, first,
                                                                    shape.empty() ? 1 : count, descending};
  if constexpr (Tracked<E>) {
    return with_values(op, e, dim, result_of_job<std::int64_t>(op, job, shape, as_stored(op, rows)).transpose(dim, -1));
  } else {
    const B backend = place_of_results(e.backend());
    const auto elements = dense<T>(op, rows);
    const Tensor<T, B> values = empty<T>(shape, backend);
    const Tensor<std::int64_t, B> indices = empty<std::int64_t>(shape, backend);
    job.rank(backend, used(elements), used(values), used(indices));
    using Result = ValuesAndIndices<Tensor<T, B>, Tensor<std::int64_t, B>>;
    if (dim >= e.dim() - 1) return Result{values, indices};
    return Result{contiguous_copy(op, values.transpose(dim, -1)), contiguous_copy(op, indices.transpose(dim, -1))};
  }
}

template <class E>
auto sorted(const char* op, const E& e, Extent dim, bool descending) {
  const int d = wrap_dim(op, dim, e.dim());
  return ranked(op, e, d, 0, extent_along(e.shape(), d), descending);
}

/// An operand that is about to be read twice, as a tensor unless it is being differentiated.
template <class E>
auto dense_unless_tracked([[maybe_unused]] const char* op, const E& e) {
  if constexpr (Tracked<E>) {
    return e;
  } else {
    return dense<typename E::value_type>(op, e);
  }
}

/// Keeps the dimension.
template <class E>
auto lower_middle(const E& e, int dim) {
  constexpr const char* op = "median";
  const auto x = dense_unless_tracked(op, e);
  require_elements(op, x.shape(), over(op, x, dim, keepdim));
  auto middle = ranked(op, x, dim, (extent_along(x.shape(), dim) - 1) / 2, 1, false);
  if constexpr (Floating<typename E::value_type>) {
    const auto [greatest, at] = extreme_with_index<true>(op, detached(x), dim, keepdim);
    const auto indices = where(isnan(greatest), at, middle.indices);
    if constexpr (Tracked<E>) {
      return with_values(op, x, dim, indices);
    } else {
      assign(tie(middle.values, middle.indices), where(isnan(greatest), greatest, middle.values), indices);
      return middle;
    }
  } else {
    return middle;
  }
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
  auto middle = detail::lower_middle(e, d);
  const Shape shape = detail::reduced_shape(e.shape(), 1U << d, keep.value);
  return decltype(middle){middle.values.view(shape), middle.indices.view(shape)};
}

/// Of all elements. No floating elements give NaN. Elements that equal the median share its gradient.
template <Expression E>
auto median(const E& e) {
  using namespace detail;
  using T = typename E::value_type;
  constexpr const char* op = "median";
  if constexpr (Tracked<E>) {
    const auto value = either(
        e.numel() == 0, [&] { return constant_stage<T>(op, __builtin_nan(""), e.backend()); },
        [&] { return staged(op, detached(lower_middle(e.flatten(), 0).values)).view({}); });
    const auto rule = [value, x = detached(e)](const auto& grad) {
      return shared_by_ties(op, grad, x, value, {first_members(x.dim()), true});
    };
    return with_pullback(value, e, rule);
  } else {
    if constexpr (Floating<T>) {
      if (e.numel() == 0) return full<T>({}, __builtin_nan(""), place_of_results(e.backend()));
    }
    return lower_middle(dense<T>(op, e).view({e.numel()}), 0).values.view({});
  }
}

}  // namespace tensorkit
