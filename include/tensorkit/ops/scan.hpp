#pragma once

// Running sums and products. They evaluate at once, and give new contiguous tensors.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/scan.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/ir/product_reducer.hpp>
#include <tensorkit/ops/reduction.hpp>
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

template <template <class> class Reducer, class E>
auto scanned(const char* op, const E& e, Extent dim) {
  using B = typename E::backend_type;
  using T = Summed<typename E::value_type>;
  // An expression is not rounded to 16 bits on its way in.
  using In = std::conditional_t<is_tensor<E>, typename E::value_type, Compute<typename E::value_type>>;
  require_built_in_backend<B>();
  const B backend = place_of_results(e.backend());
  const int d = wrap_dim(op, dim, e.dim());
  const ScanShape shape = scan_shape(e.shape(), d);
  const int along = shape.inner > 1 && scans_only_rows(backend, shape) ? e.dim() - 1 : d;
  const auto in = dense<In>(op, along == d ? e : e.transpose(d, along));
  const Tensor<T, B> out = empty<T>(in.shape(), backend);
  if (out.numel() > 0) scan_dense<Reducer>(backend, used(in), used(out), scan_shape(in.shape(), along));
  return along == d ? out : contiguous_copy(op, out.transpose(d, along));
}

}  // namespace detail

/// Integers and bools give int64.
template <Expression E>
auto cumsum(const E& e, detail::Extent dim) {
  return detail::scanned<detail::Sum>("cumsum", e, dim);
}

/// Integers and bools give int64.
template <Expression E>
auto cumprod(const E& e, detail::Extent dim) {
  return detail::scanned<detail::Product>("cumprod", e, dim);
}

}  // namespace tensorkit
