#pragma once

// Running sums, products and extremes. Their gradients are scans from the other end.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/scan.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ir/product_reducer.hpp>
#include <tensorkit/ir/scan_reducers.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/rounding.hpp>
#include <tensorkit/tensor/engine.hpp>
#include <tensorkit/tensor/transfer.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/scan.cuh>
#endif

namespace tensorkit {
namespace detail {

inline ScanShape scan_shape(const Shape& shape, int dim) {
  ScanShape result{1, 1, 1};
  for (int d = 0; d < shape.size(); ++d) (d < dim ? result.outer : d == dim ? result.length : result.inner) *= shape[d];
  return result;
}

/// Where a scan along `dim` takes place: that dimension is swapped with the last if the back end needs it there.
template <class E>
int place_of_scan(const E& e, int dim) {
  require_built_in_backend<typename E::backend_type>();
  const ScanShape shape = scan_shape(e.shape(), dim);
  return shape.inner > 1 && scans_only_rows(e.backend(), shape) ? e.dim() - 1 : dim;
}

/// A tensor of T, and one of indices if the reducer gives those.
template <template <class> class Reducer, class T, class E>
auto scanned_now(const char* op, const E& e, int dim) {
  using B = typename E::backend_type;
  constexpr bool has_indices = gives_indices<Reducer<float>>;
  // An expression is not rounded to 16 bits on its way in, unless its values are compared.
  using In = std::conditional_t<is_tensor<E> || has_indices, typename E::value_type, Compute<typename E::value_type>>;
  const B backend = place_of_results(e.backend());
  const int along = place_of_scan(e, dim);
  const auto in = dense<In>(op, e.transpose(dim, along));
  const auto in_place = [&](const auto& x) { return along == dim ? x : contiguous_copy(op, x.transpose(dim, along)); };
  const Tensor<T, B> out = empty<T>(in.shape(), backend);
  const Tensor<std::int64_t, B> indices =
      has_indices ? empty<std::int64_t>(in.shape(), backend) : Tensor<std::int64_t, B>();
  if (out.numel() > 0)
    scan_dense<Reducer>(backend, used(in), used(out), has_indices ? used(indices) : nullptr,
                        scan_shape(in.shape(), along));
  if constexpr (has_indices) {
    return ValuesAndIndices<Tensor<T, B>, Tensor<std::int64_t, B>>{in_place(out), in_place(indices)};
  } else {
    return in_place(out);
  }
}

/// Gives the indices if the reducer has any, and otherwise the values.
template <template <class> class Reducer, class In, class Out>
struct ScanJob {
  ScanShape shape;

  template <class B>
  void run(const B& backend, void* result, void* elements) const {
    const Shape extents{shape.outer, shape.length, shape.inner};
    const auto* const in = static_cast<const In*>(elements);
    if (extents.numel() == 0) return;
    if constexpr (gives_indices<Reducer<In>>) {
      const Tensor<In, B> values = empty<In>(extents, backend);
      scan_dense<Reducer>(backend, in, used(values), static_cast<Out*>(result), shape);
    } else {
      scan_dense<Reducer>(backend, in, static_cast<Out*>(result), nullptr, shape);
    }
  }
};

/// The same as a stage with values of T. Gradients do not pass.
template <template <class> class Reducer, class T, class E>
auto scan_stage(const char* op, const E& e, int dim) {
  const int along = place_of_scan(e, dim);
  const E in = e.transpose(dim, along);
  const ScanJob<Reducer, Compute<typename E::value_type>, Compute<T>> job{scan_shape(in.shape(), along)};
  return result_of_job<T>(op, job, in.shape(), in).transpose(dim, along);
}

template <template <class> class Reducer, class E>
auto scanned_from_end(const char* op, const E& e, int dim) {
  return scan_stage<Reducer, typename E::value_type>(op, e.flip(dim), dim).flip(dim);
}

/// `rule(cotangent, x, result, dim)` gives the cotangent of `x`.
template <template <class> class Reducer, class T, class E, class Rule>
auto scanned(const char* op, const E& e, Extent dim, [[maybe_unused]] const Rule& rule) {
  const int d = wrap_dim(op, dim, e.dim());
  if constexpr (Tracked<E>) {
    const auto y = scan_stage<Reducer, T>(op, e, d);
    return with_pullback(y, e, [rule, y, d, x = typed_as<Compute<T>>(op, detached(e))](const auto& grad) {
      return rule(typed_as<Compute<T>>("grad", grad), x, y, d);
    });
  } else {
    return scanned_now<Reducer, T>(op, e, d);
  }
}

template <template <class> class Reducer, class E>
auto running_extreme(const char* op, const E& e, Extent dim) {
  const int d = wrap_dim(op, dim, e.dim());
  if constexpr (Tracked<E>) {
    return with_values(op, e, d, scan_stage<Reducer, std::int64_t>(op, as_stored(op, e), d));
  } else {
    return scanned_now<Reducer, typename E::value_type>(op, e, d);
  }
}

}  // namespace detail

/// Integers and bools give int64.
template <Expression E>
auto cumsum(const E& e, detail::Extent dim) {
  using namespace detail;
  const auto rule = [](const auto& grad, const auto&, const auto&, int d) {
    return scanned_from_end<Sum>("cumsum", grad, d);
  };
  return scanned<Sum, Summed<typename E::value_type>>("cumsum", e, dim, rule);
}

/// Integers and bools give int64.
template <Expression E>
auto cumprod(const E& e, detail::Extent dim) {
  using namespace detail;
  constexpr const char* op = "cumprod";
  // The first zero of a row gets the products of the other factors, and whatever follows it gets nothing.
  const auto rule = []<class X>(const auto& grad, const X& x, const auto& y, int d) {
    const auto zeros = scan_stage<Sum, std::int64_t>(op, x == 0, d);
    const auto is_first_zero = x == 0 && zeros == 1;
    const auto others = scan_stage<Product, typename X::value_type>(op, where(is_first_zero, 1, x), d);
    return where(zeros == 0, scanned_from_end<Sum>(op, chained(grad, y), d) / x,
                 where(is_first_zero, scanned_from_end<Sum>(op, chained(grad, others), d), 0));
  };
  return scanned<Product, Summed<typename E::value_type>>(op, e, dim, rule);
}

/// The running log(sum(exp(e))), without overflow.
template <Expression E>
auto logcumsumexp(const E& e, detail::Extent dim) {
  using namespace detail;
  constexpr const char* op = "logcumsumexp";
  // The cotangents of each sign are summed as logarithms. An element of -inf adds nothing, and so gets nothing.
  const auto rule = []<class X>(const auto& grad, const X& x, const auto& y, int d) {
    constexpr auto nothing = worst<typename X::value_type, true>;
    const auto part = [&](int sign) {
      return exp(x + scanned_from_end<LogSumExp>(op, where(grad * sign <= 0, nothing, log(abs(grad)) - y), d));
    };
    return where(x == nothing, 0, part(1) - part(-1));
  };
  return scanned<LogSumExp, AtLeastFloating<typename E::value_type>>(op, e, dim, rule);
}

/// Has members `values` and `indices`. NaN wins, and of equal elements the last.
template <Expression E>
auto cummax(const E& e, detail::Extent dim) {
  return detail::running_extreme<detail::LastGreatest>("cummax", e, dim);
}

template <Expression E>
auto cummin(const E& e, detail::Extent dim) {
  return detail::running_extreme<detail::LastLeast>("cummin", e, dim);
}

}  // namespace tensorkit
