#pragma once

// Taking tensors apart, rearranging them and repeating them. Those that are also members give views.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/core/part_maps.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/concatenation.hpp>
#include <tensorkit/tensor/build.hpp>

namespace tensorkit {

/// `xy` swaps the first two dimensions of a grid, so that the first coordinate runs along rows.
enum class Indexing : bool { ij, xy };

namespace detail {

/// A repetition as a broadcast: the input is viewed as `spread`, expanded, and reshaped to `result`.
struct Repetition {
  Shape spread;
  Shape expanded;
  Shape result;

  /// Adds a dimension, which is repeated as a whole or element by element.
  void add(const char* op, std::int64_t extent, std::int64_t count, bool interleaves) {
    if (count < 0) fail<ValueError>(op, "the number of repeats is negative: ", count);
    check_shape(op, {extent, count});
    result.push_back(extent * count);
    for (const bool is_copies : {!interleaves, interleaves}) {
      if ((is_copies ? count : extent) == 1) continue;
      if (spread.size() == max_rank)
        fail<ShapeError>(op, "the rank and the number of repeated dimensions may add up to at most ", max_rank);
      spread.push_back(is_copies ? 1 : extent);
      expanded.push_back(is_copies ? count : extent);
    }
  }

  template <class E>
  auto of(const char* op, const E& e) const {
    return staged(op, lazy(op, e).view(spread).expand(expanded)).view(result);
  }
};

/// `repeats` and the shape are aligned at their ends.
template <class E>
auto repeated(const char* op, const E& e, const Shape& repeats) {
  Repetition repetition;
  for (auto back = static_cast<int>(max(e.dim(), repeats.size())); back > 0; --back) {
    repetition.add(op, back <= e.dim() ? e.size(-back) : 1, back <= repeats.size() ? repeats[repeats.size() - back] : 1,
                   false);
  }
  return repetition.of(op, e);
}

template <std::size_t... I, class... Es>
auto grid_of(Indexing indexing, std::index_sequence<I...> /*places*/, const Es&... lines) {
  const auto dim_of = [&](int place) {
    return indexing == Indexing::xy && place < 2 && sizeof...(I) > 1 ? 1 - place : place;
  };
  Shape grid{lines.numel()...};
  ((grid[dim_of(I)] = lines.numel()), ...);
  const auto spread = [&](const auto& line, int dim) {
    if (line.dim() > 1) fail<ShapeError>("meshgrid", "shape ", line.shape(), " is neither a vector nor one value");
    return line.view(reduced_shape(grid, ~(1U << dim), true)).expand(grid);
  };
  return std::tuple{spread(lines, dim_of(I))...};
}

}  // namespace detail

template <Expression E>
auto split(const E& e, std::integral auto length, detail::Extent dim = 0) {
  return e.split(length, dim);
}

template <Expression E>
auto split(const E& e, const detail::Lengths& lengths, detail::Extent dim = 0) {
  return e.split(lengths, dim);
}

template <Expression E>
auto chunk(const E& e, detail::Extent count, detail::Extent dim = 0) {
  return e.chunk(count, dim);
}

template <Expression E>
auto unbind(const E& e, detail::Extent dim = 0) {
  return e.unbind(dim);
}

template <Expression E>
E movedim(const E& e, std::integral auto source, std::integral auto destination) {
  return e.movedim(source, destination);
}

template <Expression E>
E movedim(const E& e, const Shape& sources, const Shape& destinations) {
  return e.movedim(sources, destinations);
}

template <Expression E>
E unflatten(const E& e, detail::Extent dim, const Shape& sizes) {
  return e.unflatten(dim, sizes);
}

template <Expression E>
E diagonal(const E& e, detail::Extent offset = 0, detail::Extent dim1 = 0, detail::Extent dim2 = 1) {
  return e.diagonal(offset, dim1, dim2);
}

/// Copies of `e`, side by side along each dimension. More numbers than dimensions add new ones at the front.
template <Expression E>
auto repeat(const E& e, const Shape& repeats) {
  if (repeats.size() < e.dim())
    detail::fail<ShapeError>("repeat", "the repeats ", repeats, " are too few for shape ", e.shape(),
                             "; tile allows that");
  return detail::repeated("repeat", e, repeats);
}

/// The same, where fewer numbers than dimensions are those of the last ones.
template <Expression E>
auto tile(const E& e, const Shape& repeats) {
  return detail::repeated("tile", e, repeats);
}

/// Each slice along `dim`, several times in a row. Without `dim` it is each element, and the result is a vector.
template <Expression E>
auto repeat_interleave(const E& e, std::integral auto repeats, std::optional<std::int64_t> dim = {}) {
  using namespace detail;
  constexpr const char* op = "repeat_interleave";
  const int along = dim ? existing_dim(op, *dim, e.dim()) : static_cast<int>(max(e.dim() - 1, 0));
  Repetition repetition;
  for (int d = 0; d < max(e.dim(), 1); ++d)
    repetition.add(op, extent_along(e.shape(), d), d == along ? Extent(repeats).value : 1, true);
  check_shape(op, repetition.result);
  if (!dim) repetition.result = {repetition.result.numel()};
  return repetition.of(op, e);
}

/// A tuple of views, with each vector expanded to the grid that they span.
template <Expression... Es>
auto meshgrid(const std::tuple<Es...>& lines, Indexing indexing = Indexing::ij) {
  return std::apply(
      [&](const Es&... line) { return detail::grid_of(indexing, std::index_sequence_for<Es...>{}, line...); }, lines);
}

template <Expression E, std::size_t N>
auto meshgrid(const E (&lines)[N], Indexing indexing = Indexing::ij) {
  return meshgrid(detail::as_tuple(lines, std::make_index_sequence<N>{}), indexing);
}

template <Expression... Es>
auto meshgrid(const Es&... lines) {
  return meshgrid(std::tuple{lines...});
}

/// The differences of neighbours along `dim`, taken `n` times over. Those of bools say whether they differ.
template <Expression E>
auto diff(const E& e, detail::Extent n = 1, detail::Extent dim = -1) {
  using namespace detail;
  constexpr const char* op = "diff";
  const int d = existing_dim(op, dim, e.dim());
  if (n.value < 0) fail<ValueError>(op, "the order is negative: ", n.value);
  const auto step = [&](const auto& x, std::int64_t /*number*/) {
    if constexpr (std::is_same_v<typename E::value_type, bool>) {
      return staged(op, x.slice(d, 1) != x.slice(d, 0, -1));
    } else {
      return staged(op, x.slice(d, 1) - x.slice(d, 0, -1));
    }
  };
  return either(
      n.value == 0, [&] { return staged(op, e); }, [&] { return iterated(e, min(n.value, e.size(d)), step); });
}

}  // namespace tensorkit
