#pragma once

// Making matrices, and masking their triangles.

#include <concepts>
#include <cstdint>

#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/factories.hpp>

namespace tensorkit {
namespace detail {

/// The number of the diagonal that each element is on, times `sign`.
template <class B>
auto diagonal_numbers(std::int64_t rows, std::int64_t columns, const B& backend, std::int64_t sign = 1) {
  return positions({rows, columns}, {-sign, sign}, 0, backend);
}

/// Keeps the diagonals up to `last` if `sign` is 1, and those from `last` on if it is -1.
template <class E>
auto triangle(const char* op, const E& e, std::int64_t last, std::int64_t sign) {
  if (e.dim() < 2) fail<ShapeError>(op, "shape ", e.shape(), " has no matrices");
  return where(diagonal_numbers(e.size(-2), e.size(-1), e.backend(), sign) <= sign * max(last, -end), e, false);
}

}  // namespace detail

/// A new matrix with ones on its diagonal and zeros elsewhere.
template <Element T = float, Backend B = Cpu>
Tensor<T, B> eye(std::integral auto rows, std::integral auto columns, const B& backend = {}) {
  const Shape shape{rows, columns};
  detail::check_shape("eye", shape);
  Tensor<T, B> result = zeros<T>(shape, backend);
  result.diagonal().assign(1);
  return result;
}

template <Element T = float, Backend B = Cpu>
Tensor<T, B> eye(std::integral auto size, const B& backend = {}) {
  return eye<T>(size, size, backend);
}

/// The matrices in the last two dimensions, with zeros above the given diagonal.
template <Expression E>
auto tril(const E& e, detail::Extent diagonal = 0) {
  return detail::triangle("tril", e, diagonal.value, 1);
}

/// The same with zeros below it.
template <Expression E>
auto triu(const E& e, detail::Extent diagonal = 0) {
  return detail::triangle("triu", e, diagonal.value, -1);
}

/// The square matrix that has a vector on the given diagonal, or that diagonal of a matrix.
template <Expression E>
auto diag(const E& e, detail::Extent diagonal = 0) {
  using namespace detail;
  constexpr const char* op = "diag";
  if (e.dim() != 1 && e.dim() != 2) fail<ShapeError>(op, "shape ", e.shape(), " is neither a vector nor a matrix");
  const auto embedded = [&] {
    const std::int64_t offset = min(max(diagonal.value, -end / 2), end / 2);
    const std::int64_t size = e.numel() + abs(offset);
    check_shape(op, {size, size});
    // As a stage, each row's element is fetched once.
    const auto of_row = staged(op, reindexed(op, e.unsqueeze(1), 0, counting(2, 0, size, min(offset, 0), e.backend())));
    return staged(op, where(diagonal_numbers(size, size, e.backend()) == offset, of_row, false));
  };
  return either(e.dim() == 1, embedded, [&] { return staged(op, e.diagonal(diagonal)); });
}

/// The product of each element of one vector with each of another.
template <Expression A, Expression B>
auto outer(const A& a, const B& b) {
  if (a.dim() != 1 || b.dim() != 1)
    detail::fail<ShapeError>("outer", "shapes ", a.shape(), " and ", b.shape(), " are not vectors");
  return a.unsqueeze(1) * b;
}

}  // namespace tensorkit
