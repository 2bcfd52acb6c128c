#pragma once

// What all scatters come down to: rows of values replace, or are added to, the rows of a table that their keys name. A
// key that names no row has been reported, and then nothing changes.
//
// They work on a copy of the input at once. While they are being differentiated they are formulas instead, over a stage
// that finds the last key of each row, or the sum of its values.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/scatter.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/row_addition.hpp>
#include <tensorkit/tensor/engine.hpp>
#include <tensorkit/tensor/sharing.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/scatter.cuh>
#endif

namespace tensorkit::detail {

/// The table is [outer, rows, width] in row-major order, and the values [outer, keys, width].
struct Placing {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t outer = 1;

  Shape with_rows(std::int64_t count) const { return {outer, count, width}; }
};

template <class T, class B>
void replace_rows(const Tensor<T, B>& table, const Tensor<const std::int64_t, B>& keys,
                  const Tensor<const T, B>& values, const Placing& layout, bool may_conflict = true) {
  if (table.numel() == 0 || values.numel() == 0) return;
  scatter_dense(table.backend(), Scattering<T>{used(table), layout.rows, used(keys), used(values), keys.numel(),
                                               layout.width, may_conflict});
}

template <class T, class V, class B>
void add_rows(const char* op, const Tensor<T, B>& table, const Tensor<const std::int64_t, B>& keys,
              const Tensor<V, B>& values, const Placing& layout) {
  const RowAddition<T, B> addition{op, keys, {op, values.view(layout.with_rows(keys.numel()))}, 1};
  addition.add_to({op, table.view(layout.with_rows(layout.rows))});
}

/// For each row, the number of the last key that names it, or -1.
struct FindLastKeys {
  std::int64_t rows;
  std::int64_t count;

  template <class B>
  void run(const B& backend, void* result, void* keys, void* numbers) const {
    const auto last = array_at<std::int64_t>(result, {rows}, backend).assign(-1);
    replace_rows<std::int64_t, B>(last, array_at<std::int64_t>(keys, {count}, backend),
                                  array_at<std::int64_t>(numbers, {count}, backend), {rows, 1});
  }
};

template <class V>
struct SumRows {
  Placing layout;
  std::int64_t count;

  template <class B>
  void run(const B& backend, void* result, void* keys, void* values) const {
    const auto table = array_at<V>(result, layout.with_rows(layout.rows), backend).assign(0);
    add_rows<V, V, B>("scatter", table, array_at<std::int64_t>(keys, {count}, backend),
                      array_at<V>(values, layout.with_rows(count), backend), layout);
  }
};

/// The rows of `table` that `keys` name, in the given shape.
template <class E, class K>
auto rows_at(const char* op, const E& table, const K& keys, const Placing& layout, const Shape& shape) {
  const auto column = map_stage<true>(op, keys, keys.shape()).view({keys.numel(), 1});
  return reindexed(op, cut_if<true>(op, table).view(layout.with_rows(layout.rows)), 1, column).reshape(shape);
}

/// A table of the given shape with the sum of the values for each row, lazily.
template <class K, class E>
auto row_sums(const char* op, const K& keys, const E& values, const Placing& layout, const Shape& shape) {
  using T = typename E::value_type;
  const auto sums = result_of_job<T>(op, SumRows<Compute<T>>{layout, keys.numel()}, shape, keys, values);
  return with_pullback(sums, values,
                       [=, own = values.shape()](const auto& grad) { return rows_at(op, grad, keys, layout, own); });
}

template <class X, class K, class E>
auto with_replaced_rows(const char* op, const X& input, const K& keys, const E& values, const Placing& layout) {
  using T = typename X::value_type;
  if constexpr (Tracked<X> || Tracked<E>) {
    const FindLastKeys job{layout.rows, keys.numel()};
    const auto last = result_of_job<std::int64_t>(op, job, {layout.rows, 1}, keys, iota(keys.numel(), keys.backend()));
    const auto found = reindexed(op, typed_as<T>(op, values).reshape({keys.numel(), layout.width}), 0, last);
    return where(last >= 0, found, lazy(op, input).reshape({layout.rows, layout.width})).reshape(input.shape());
  } else {
    const auto at = dense<std::int64_t>(op, keys);
    const auto source = dense<T>(op, values);
    auto result = eval(input);
    const auto formula = lazy(op, values);
    const Shape varying = varying_shape(values.shape(), data_of(formula).slots, FormulaOf<E>::outline.slots);
    replace_rows(result, at, source, layout, varying.numel() > 1);
    return result;
  }
}

template <class X, class K, class E>
auto with_added_rows(const char* op, const X& input, const K& keys, const E& values, const Placing& layout) {
  using T = typename X::value_type;
  if constexpr (Tracked<X> || Tracked<E>) {
    return input + row_sums(op, keys, typed_as<T>(op, values), layout, input.shape());
  } else {
    const auto at = dense<std::int64_t>(op, keys);
    const auto source = dense<Compute<T>>(op, values);
    auto result = eval(input);
    add_rows(op, result, at, source, layout);
    return result;
  }
}

}  // namespace tensorkit::detail
