#pragma once

// cat and stack. Braces, as in `cat({a, b}, 1)`, need parts of one C++ type; `cat(std::tuple{a, -b}, 1)` takes any.
// Both are lazy. A range of run-time length is evaluated at once, into a tensor.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/evaluate.hpp>

namespace tensorkit {
namespace detail {

/// Extends `joined` by a part's shape.
inline void add_part(const char* op, Shape& joined, const Shape& first, const Shape& part, int dim) {
  if (part.size() != first.size() || reduced_shape(part, 1U << dim, true) != reduced_shape(first, 1U << dim, true)) {
    fail<ShapeError>(op, "shapes ", first, " and ", part, " cannot be joined along dimension ", dim);
  }
  joined[dim] += part[dim];
  check_shape(op, joined);
}

/// The parts from `start` on, along a dimension of `total` elements.
template <class E, class... Rest>
auto joined_from(const char* op, int dim, std::int64_t start, std::int64_t total, const E& part, const Rest&... rest) {
  const auto index = counting(part.dim(), dim, total, -start, part.backend());
  auto placed = reindexed(op, part, dim, index);
  if constexpr (sizeof...(Rest) == 0) {
    return placed;
  } else {
    // `index < size` would carry two flags for bounds outside the type, which cost the GPU instructions.
    const auto is_in_part = apply<bool>(op, Less{}, index, constant<std::int64_t>(part.size(dim), part.backend()));
    return where(is_in_part, placed, joined_from(op, dim, start + part.size(dim), total, rest...));
  }
}

template <class E, class... Rest>
auto joined(const char* op, Extent dim, const E& first, const Rest&... rest) {
  const int d = existing_dim(op, dim, first.dim());
  Shape shape = first.shape();
  (add_part(op, shape, first.shape(), rest.shape(), d), ...);
  return moved(op, [&](const auto&... parts) { return joined_from(op, d, 0, shape[d], parts...); }, first, rest...);
}

template <class E>
auto joined_now(const char* op, const std::vector<E>& parts, Extent dim) {
  if (parts.empty()) fail<ValueError>(op, "there is nothing to join");
  const E& first = parts.front();
  const int d = existing_dim(op, dim, first.dim());
  Shape shape = first.shape();
  shape[d] = 0;
  for (const E& part : parts) add_part(op, shape, first.shape(), part.shape(), d);
  auto result = empty<typename E::value_type>(shape, place_of_results(first.backend()));
  std::int64_t start = 0;
  for (const E& part : parts) result.narrow(d, std::exchange(start, start + part.size(d)), part.size(d)).assign(part);
  return result;
}

/// A part of a stack, with its new dimension.
template <class E>
E stackable(const E& part, const Shape& first, Extent dim) {
  if (part.shape() != first) fail<ShapeError>("stack", "shapes ", first, " and ", part.shape(), " differ");
  return part.unsqueeze(wrap_dim("stack", dim, first.size() + 1));
}

template <class E, std::size_t... I>
auto as_tuple(const E* parts, std::index_sequence<I...> /*indices*/) {
  return std::make_tuple(parts[I]...);
}

template <class R>
concept ExpressionRange =
    !std::is_array_v<R> && requires(const R& range) { requires Expression<decltype(*std::begin(range))>; };

}  // namespace detail

template <Expression... Es>
auto cat(const std::tuple<Es...>& parts, detail::Extent dim = 0) {
  return std::apply([&](const auto&... part) { return detail::joined("cat", dim, part...); }, parts);
}

template <Expression E, std::size_t N>
auto cat(const E (&parts)[N], detail::Extent dim = 0) {
  return cat(detail::as_tuple(parts, std::make_index_sequence<N>{}), dim);
}

template <detail::ExpressionRange R>
auto cat(const R& parts, detail::Extent dim = 0) {
  return detail::joined_now("cat", std::vector(std::begin(parts), std::end(parts)), dim);
}

/// Joins parts of one shape along a new dimension.
template <Expression... Es>
auto stack(const std::tuple<Es...>& parts, detail::Extent dim = 0) {
  const Shape& first = std::get<0>(parts).shape();
  return std::apply(
      [&](const auto&... part) { return detail::joined("stack", dim, detail::stackable(part, first, dim)...); }, parts);
}

template <Expression E, std::size_t N>
auto stack(const E (&parts)[N], detail::Extent dim = 0) {
  return stack(detail::as_tuple(parts, std::make_index_sequence<N>{}), dim);
}

template <detail::ExpressionRange R>
auto stack(const R& parts, detail::Extent dim = 0) {
  std::vector list(std::begin(parts), std::end(parts));
  const Shape first = list.empty() ? Shape{} : list.front().shape();
  for (auto& part : list) part = detail::stackable(part, first, dim);
  return detail::joined_now("stack", list, dim);
}

}  // namespace tensorkit
