#pragma once

// Views between tensors and std::span, without copies.

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include <tensorkit/tensorkit.hpp>

namespace tensorkit {

/// The elements of `values` in row-major order, under `shape`. The memory stays the caller's to keep alive.
template <class T, std::size_t N, Backend B = Cpu>
  requires Element<std::remove_const_t<T>>
Tensor<T, B> from_span(std::span<T, N> values, const Shape& shape, const B& backend = {}) {
  detail::check_shape("from_span", shape);
  if (std::cmp_not_equal(values.size(), shape.numel())) {
    detail::fail<ShapeError>("from_span", values.size(), " values do not fill shape ", shape);
  }
  return from_blob(values.data(), shape, backend);
}

/// The same with one dimension, on the CPU.
template <class T, std::size_t N>
  requires Element<std::remove_const_t<T>>
Tensor<T> from_span(std::span<T, N> values) {
  return from_span(values, {values.size()});
}

/// The elements of a contiguous tensor, in its back end's memory. The span does not keep them alive.
template <class T, class B>
std::span<T> to_span(const Tensor<T, B>& tensor) {
  if (!tensor.defined()) detail::fail<ValueError>("to_span", "the tensor is not defined");
  if (!tensor.is_contiguous()) {
    detail::fail<ValueError>("to_span", "shape ", tensor.shape(), " with strides ", tensor.strides(),
                             " is not contiguous");
  }
  return {tensor.data(), static_cast<std::size_t>(tensor.numel())};
}

}  // namespace tensorkit
