#pragma once

// Writing at indices. An index out of range touches no memory, and is an IndexError: at once on the CPU, and at the
// stream's next wait on CUDA. The result is then the input.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/ops/advanced_indexing.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/placing.hpp>
#include <tensorkit/ops/row_addition.hpp>
#include <tensorkit/ops/scatter_reduction.hpp>
#include <tensorkit/tensor/deferred.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/transfer.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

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

/// `key` times `extent` plus `index`, or -1 if either is out of range.
struct NextKey : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V key, V index, V extent) const {
    return math::select(key >= V(0) && index >= V(0) && index < extent, math::fma(key, extent, index), V(-1));
  }
};

/// `start` plus `index` times `stride`, or -1 if the index is out of range.
struct OffsetOfIndex : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V start, V index, V stride, V extent) const {
    return math::select(index >= V(0) && index < extent, math::fma(index, stride, start), V(-1));
  }
};

/// `place(offsets, values)`, where the offsets say where in a row-major `input` each value goes, or are -1.
template <class X, class I, class S, class Place>
auto scattered_by_element(const char* op, const X& input, Extent dim, const I& index, const S& source,
                          const Place& place) {
  const int d = wrap_dim(op, dim, input.dim());
  const Shape whole = input.dim() == 0 ? Shape{1} : input.shape();
  const auto at = at_least_1d(op, index);
  for (int other = 0; other < whole.size(); ++other) {
    if (at.dim() != whole.size() || (other != d && at.size(other) > whole[other])) {
      fail<ShapeError>(op, "an index of shape ", index.shape(), " does not fit shape ", input.shape(),
                       " along dimension ", d);
    }
  }
  const auto values = [&] {
    if constexpr (Scalar<S>) {
      using T = typename X::value_type;
      return constant<T>(stored_scalar<T>(op, source), place_of_results(input.backend())).expand(at.shape());
    } else {
      S part = source.dim() == 0 ? source.unsqueeze(0) : source;  // still a tensor, if it was, which spares a copy
      for (int other = 0; other < at.dim(); ++other) {
        if (part.dim() != at.dim() || at.size(other) > part.size(other)) {
          fail<ShapeError>(op, "an index of shape ", index.shape(), " does not fit a source of shape ", source.shape());
        }
        part = part.narrow(other, 0, at.size(other));
      }
      return part;
    }
  }();
  Shape strides = row_major_strides(whole);
  const std::int64_t stride = std::exchange(strides[d], 0);
  const auto starts = positions(at.shape(), strides, 0, backend_for_scattering(op, input, index, values));
  return place(pointwise(op, OffsetOfIndex{}, starts, checked(op, at, whole[d], IndexUse::scatter), stride, whole[d]),
               values);
}

template <std::size_t D, class K, class... Ks>
auto joined_keys_from(const K& keys, const IndexedShape& shape, const std::tuple<Ks...>& taken) {
  if constexpr (D == sizeof...(Ks)) {
    return keys;
  } else {
    const auto next = pointwise("index_put", NextKey{}, keys, shape.keys(std::get<D>(taken), D), shape.extents()[D]);
    return joined_keys_from<D + 1>(next, shape, taken);
  }
}

template <class X, class V, class... Is>
auto put_at(const X& input, const V& values, bool accumulate, const Is&... indices) {
  constexpr const char* op = "index_put";
  (backend_for_scattering(op, input, indices, values), ...);
  IndexedShape shape(op, input.shape());
  const std::tuple<decltype(shape.take(indices))...> taken{shape.take(indices)...};  // Braces keep the order.
  const auto keys = joined_keys_from<0>(0, shape, taken);
  const Shape target = shape.with_rest(shape.chosen());
  V rows = values;
  while (rows.dim() > target.size() && rows.size(0) == 1) rows = rows[0];
  rows = rows.expand(expand_map(op, rows.shape(), target).shape);
  const Placing layout{shape.extents().numel(), shape.with_rest({}).numel()};
  if constexpr (Tracked<X> || Tracked<V>) {
    return either(
        accumulate, [&] { return staged(op, with_added_rows(op, input, keys, rows, layout)); },
        [&] { return staged(op, with_replaced_rows(op, input, keys, rows, layout)); });
  } else {
    return accumulate ? with_added_rows(op, input, keys, rows, layout)
                      : with_replaced_rows(op, input, keys, rows, layout);
  }
}

}  // namespace detail

/// `input` with each element of `source` put at its `index` along `dim`. Of several for one place, the last wins.
template <Expression X, Expression I, Operand S>
auto scatter(const X& input, detail::Extent dim, const I& index, const S& source) {
  return detail::scattered_by_element(
      "scatter", input, dim, index, source, [&](const auto& offsets, const auto& values) {
        return detail::with_replaced_rows("scatter", input, offsets, values, {input.numel(), 1});
      });
}

/// `input` with each element of `source` added at its `index` along `dim`.
template <Expression X, Expression I, Operand S>
auto scatter_add(const X& input, detail::Extent dim, const I& index, const S& source) {
  constexpr const char* op = "scatter_add";
  return detail::scattered_by_element(op, input, dim, index, source, [&](const auto& offsets, const auto& values) {
    return detail::with_added_rows(op, input, offsets, values, {input.numel(), 1});
  });
}

/// `input` with each element reduced together with those of `source` that `index` sends to it along `dim`. Without
/// `include_self`, an element that gets any is replaced by their reduction.
template <Expression X, Expression I, Expression S>
auto scatter_reduce(const X& input, detail::Extent dim, const I& index, const S& source, ScatterReduce reduce,
                    bool include_self = true) {
  return detail::scattered_by_element(
      "scatter_reduce", input, dim, index, source, [&](const auto& offsets, const auto& values) {
        return detail::with_reduced_elements(input, offsets, values, reduce, include_self);
      });
}

/// `input` after `input[indices] = values`, or `+=` with `accumulate`. The values broadcast to the shape of
/// `input[indices]`. Of several for one place, the last wins.
template <Expression X, Indices I, Operand V>
auto index_put(const X& input, const I& indices, const V& values, bool accumulate = false) {
  using namespace detail;
  if constexpr (Scalar<V>) {
    using T = typename X::value_type;
    const auto value = constant<T>(stored_scalar<T>("index_put", values), place_of_results(input.backend()));
    return index_put(input, indices, value, accumulate);
  } else {
    return std::apply([&](const auto&... each) { return put_at(input, values, accumulate, each...); },
                      index_tuple(indices));
  }
}

template <Expression X, Expression I, std::size_t N, Operand V>
auto index_put(const X& input, const I (&indices)[N], const V& values, bool accumulate = false) {
  return index_put(input, detail::index_tuple(indices), values, accumulate);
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
  if constexpr (Tracked<X> || Tracked<S>) {
    backend_for_scattering(op, input, index, source * alpha);
    const auto keys = checked(op, index, extent_along(input.shape(), d), IndexUse::scatter);
    const Shape around = around_dim(input.shape(), d);
    return with_added_rows(op, input, keys, source * alpha, {around[1], around[2], around[0]});
  } else if constexpr (is_tensor<X>) {
    const auto addition = addition_of_slices(op, input, d, index, source, alpha);
    return DeferredAddition<typename X::value_type, typename X::backend_type>::start({op, input}, addition, statement);
  } else {
    const auto addition = addition_of_slices(op, input, d, index, source, alpha);
    auto result = eval(input);
    addition.add_to({op, result});
    return result;
  }
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
