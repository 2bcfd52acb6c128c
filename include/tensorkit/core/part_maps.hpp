#pragma once

// The views that take a tensor apart or rearrange it, as maps like those of view_map.hpp.

#include <cstdint>
#include <initializer_list>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>

namespace tensorkit::detail {

/// A braced list or a range of any number of integers.
struct Lengths {
  Lengths(std::initializer_list<Extent> lengths) : list(lengths) {}
  template <IntegerRange R>
  Lengths(const R& lengths) : list(std::begin(lengths), std::end(lengths)) {}

  std::vector<Extent> list;
};

/// Throws unless the lengths fill dimension `dim`.
inline void check_lengths(const Lengths& lengths, const Shape& shape, int dim) {
  std::int64_t left = shape[dim];
  for (const Extent length : lengths.list) {
    if (length.value < 0) fail<ValueError>("split", "the length ", length.value, " is negative");
    left = max(left - length.value, -1);
  }
  if (left != 0) fail<ShapeError>("split", "the lengths do not add up to dimension ", dim, " of shape ", shape);
}

inline ViewMap movedim_map(const Shape& shape, const Shape& sources, const Shape& destinations) {
  constexpr const char* op = "movedim";
  if (sources.size() != destinations.size())
    fail<ValueError>(op, "the sources ", sources, " and the destinations ", destinations, " differ in number");
  const DimSet moved = to_dim_set(op, sources, shape.size());
  const DimSet taken = to_dim_set(op, destinations, shape.size());
  Shape order = shape;
  for (int d = 0, next = 0; d < shape.size(); ++d) {
    while (contains(moved, next)) ++next;
    if (!contains(taken, d)) order[d] = next++;
  }
  for (int k = 0; k < sources.size(); ++k) order[wrap_dim(op, destinations[k], shape.size())] = sources[k];
  return permute_map(shape, order);
}

inline ViewMap diagonal_map(const Shape& shape, std::int64_t offset, Extent dim1, Extent dim2) {
  const int a = existing_dim("diagonal", dim1, shape.size());
  const int b = existing_dim("diagonal", dim2, shape.size());
  if (a == b) fail<ValueError>("diagonal", "both dimensions are ", a, ", in shape ", shape);
  ViewMap map;
  for (int d = 0; d < shape.size(); ++d) {
    if (d != a && d != b) map.add(shape[d], d);
  }
  map.start[a] = -max(min(offset, 0), -shape[a]);
  map.start[b] = min(max(offset, 0), shape[b]);
  map.add(min(shape[a] - map.start[a], shape[b] - map.start[b]), a);
  map.across = b;
  return map;
}

inline Shape unflattened_shape(const Shape& shape, Extent dim, const Shape& sizes) {
  const int at = existing_dim("unflatten", dim, shape.size());
  if (sizes.empty()) fail<ShapeError>("unflatten", "no sizes are given for dimension ", at, " of shape ", shape);
  Shape result;
  for (int d = 0; d < shape.size(); ++d) {
    for (const std::int64_t extent : d == at ? infer_shape("unflatten", {shape[d]}, sizes) : Shape{shape[d]})
      result.push_back(extent);
  }
  return result;
}

}  // namespace tensorkit::detail
