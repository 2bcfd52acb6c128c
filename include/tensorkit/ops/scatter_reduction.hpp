#pragma once

// The work of `scatter_reduce`, and its gradient, once each value has the offset of its place.

#include <cstdint>
#include <type_traits>

#include <tensorkit/autodiff/pullback.hpp>
#include <tensorkit/ops/division.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/histogram.hpp>
#include <tensorkit/ops/placing.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

enum class ScatterReduce : std::uint8_t { sum, prod, mean, amax, amin };

namespace detail {

inline constexpr const char* scatter_reduce_op = "scatter_reduce";

/// V has at least the 4 bytes that a GPU's atomics take. Either all keys are negative or none.
template <class V>
struct ReduceAtKeys {
  std::int64_t size;
  std::int64_t count;
  std::int64_t reduce;
  std::int64_t includes_self;

  template <class B>
  void update(const Tensor<V, B>& table, const Tensor<const std::int64_t, B>& keys,
              const Tensor<const V, B>& values) const {
    using enum ScatterReduce;
    using enum Combination::Kind;
    if (size == 0 || count == 0) return;
    const auto mode = static_cast<ScatterReduce>(reduce);
    const bool adds = mode == sum || mode == mean;
    const Combination combine{mode == prod ? product : mode == amax ? maximum : minimum};
    Tensor<std::int64_t, B> counts;
    if (mode == mean || includes_self == 0) counts = counted(keys, OwnBin{}, size).view(table.shape());
    if (includes_self == 0) table.assign(where(counts > 0, adds ? V{0} : combine.identity<V>(), table));
    if (!adds)
      return combine_dense(table.backend(), Scattering<V>{used(table), size, used(keys), used(values), count}, combine);
    add_rows(scatter_reduce_op, table, keys, values, {size, 1});
    if (mode != mean) return;
    const auto divisor = typed_as<V>(scatter_reduce_op, clamp_min(counts + includes_self, 1));
    if constexpr (Floating<V>) {
      table /= divisor;
    } else {
      table.assign(floor_divide(table, divisor));
    }
  }

  template <class B>
  void run(const B& backend, void* result, void* input, void* keys, void* values) const {
    update<B>(array_at<V>(result, {size}, backend).assign(array_at<V>(input, {size}, backend)),
              array_at<std::int64_t>(keys, {count}, backend), array_at<V>(values, {count}, backend));
  }
};

/// 1 for the values of a place that its gradient counts: the zeros of a product, the ties of an extreme, or all.
struct IsCounted : PointwiseOp {
  ScatterReduce mode;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V result) const {
    if (mode == ScatterReduce::sum || mode == ScatterReduce::mean) return V(1);
    return math::only_where(mode == ScatterReduce::prod ? x == V(0) : x == result || math::isnan(x), V(1));
  }
};

/// What a value gets of its place's gradient. For a product, `result` is that of the factors which are not zero.
struct ShareOfPlace : IsCounted {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V x, V result, V counted) const {
    const V own = IsCounted::operator()(x, result);
    if (mode == ScatterReduce::sum) return grad;
    if (mode != ScatterReduce::prod) return math::only_where(own != V(0), grad / counted);
    return math::only_where(counted == own && grad != V(0), grad * (result / (x + own)));
  }
};

template <class X, class K, class E>
auto differentiable_reduction(const X& input, const K& keys, const E& values, ScatterReduce mode, bool include_self) {
  using T = typename X::value_type;
  using V = Compute<T>;
  constexpr const char* op = scatter_reduce_op;
  const Placing layout{input.numel(), 1};
  const Shape& shape = input.shape();
  const ReduceAtKeys<V> job{input.numel(), keys.numel(), static_cast<std::int64_t>(mode), include_self};
  const auto plain = [](const auto& e) { return typed_as<V>(op, as_stored(op, detached(e))); };
  const auto x = plain(input);
  const auto v = plain(values);
  const auto at_keys = [=](const auto& table) { return rows_at(op, table, keys, layout, keys.shape()); };

  const auto without_zeros = [&](const auto& e) { return where(e == 0, mode == ScatterReduce::prod ? 1 : 0, e); };
  const auto result = result_of_job<V>(op, job, shape, without_zeros(x), keys, without_zeros(v));
  const auto gets_none = [&] {
    return staged(op, row_sums(op, keys, constant<V>(1, x.backend()).expand(keys.shape()), layout, shape) == 0);
  };
  const auto takes_part = either(include_self, [&] { return constant_stage<bool>(op, true, x.backend()); }, gets_none);
  const IsCounted is_counted{{}, mode};
  const auto counted = staged(op, where(takes_part, pointwise(op, is_counted, x, result), 0) +
                                      row_sums(op, keys, pointwise(op, is_counted, v, at_keys(result)), layout, shape));
  const ShareOfPlace share{is_counted};
  const auto to_input = [=](const auto& grad) {
    return where(takes_part, pointwise(op, share, grad, x, result, counted), 0);
  };
  const auto to_values = [=](const auto& grad) {
    return pointwise(op, share, at_keys(grad), v, at_keys(result), at_keys(counted));
  };
  return with_pullbacks(result_of_job<T>(op, job, shape, x, keys, v), lazy(op, input), to_input, values, to_values);
}

template <class X, class K, class E>
auto with_reduced_elements(const X& input, const K& offsets, const E& values, ScatterReduce mode, bool include_self) {
  using T = typename X::value_type;
  using B = typename X::backend_type;
  using V = std::conditional_t<sizeof(Compute<T>) < 4, std::int32_t, Compute<T>>;
  constexpr const char* op = scatter_reduce_op;
  // On a GPU the work goes on after a bad index, and must then change nothing.
  const auto keys = [&] {
    if constexpr (std::is_same_v<B, Cpu>) {
      return offsets;
    } else {
      return where(extreme_stage<false>(op, offsets, {first_members(offsets.dim()), false}) < 0, -1, offsets);
    }
  }();
  if constexpr (Tracked<X> || Tracked<E>) {
    return differentiable_reduction(input, map_stage<false>(op, keys, keys.shape(), Keep::in_memory),
                                    typed_as<T>(op, values), mode, include_self);
  } else {
    const auto at = dense<std::int64_t>(op, keys);
    const auto source = dense<V>(op, values);
    Tensor<V, B> table = evaluate_as<V, B>(input);
    ReduceAtKeys<V>{table.numel(), at.numel(), static_cast<std::int64_t>(mode), include_self}.update(table, at, source);
    if constexpr (std::is_same_v<T, V>) {
      return table;
    } else {
      return eval(typed_as<T>(op, table));
    }
  }
}

}  // namespace detail
}  // namespace tensorkit

#pragma GCC diagnostic pop
