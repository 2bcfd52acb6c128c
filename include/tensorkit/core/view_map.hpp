#pragma once

// Each view as a map from its indices to its source's. Tensors and expressions apply the same maps.

#include <cstdint>
#include <limits>
#include <optional>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {

/// As the `stop` of a slice: to the end of the dimension.
inline constexpr std::int64_t end = std::numeric_limits<std::int64_t>::max();

namespace detail {

struct ViewMap {
  static constexpr int fresh = -1;

  Shape shape;
  /// The source dimension that each of the view's walks along, and by how much. A `fresh` one has `step` as its stride.
  int source[max_rank] = {};
  std::int64_t step[max_rank] = {};
  /// The source's index of the view's first element.
  std::int64_t start[max_rank] = {};
  /// For a diagonal, a second source dimension that the view's last one walks along.
  int across = fresh;

  void add(std::int64_t extent, int source_dim, std::int64_t by = 1) {
    shape.push_back(extent);
    source[shape.size() - 1] = source_dim;
    step[shape.size() - 1] = by;
  }

  void add_unchanged(const Shape& from, int first, int last) {
    for (int d = first; d < last; ++d) add(from[d], d);
  }

  /// How many elements the view's first lies after its source's.
  std::int64_t offset(const Shape& strides) const {
    std::int64_t total = 0;
    for (int d = 0; d < strides.size(); ++d) total += start[d] * strides[d];
    return shape.numel() == 0 ? 0 : total;
  }

  [[gnu::noinline]] Shape strides_from(const Shape& strides) const {
    Shape result = shape;
    for (int d = 0; d < shape.size(); ++d) result[d] = source[d] == fresh ? step[d] : step[d] * strides[source[d]];
    if (across != fresh) result[shape.size() - 1] += strides[across];
    return result;
  }
};

inline ViewMap identity_map(const Shape& shape) {
  ViewMap map;
  map.add_unchanged(shape, 0, shape.size());
  return map;
}

inline std::int64_t wrap_index(const char* op, std::int64_t index, const Shape& shape, int dim) {
  if (index < -shape[dim] || index >= shape[dim]) {
    fail<IndexError>(op, "index ", index, " is out of range for dimension ", dim, " of shape ", shape);
  }
  return index < 0 ? index + shape[dim] : index;
}

[[gnu::noinline]] inline ViewMap select_map(const Shape& shape, Extent dim, std::int64_t index) {
  const int d = existing_dim("select", dim, shape.size());
  ViewMap map;
  map.add_unchanged(shape, 0, d);
  map.add_unchanged(shape, d + 1, shape.size());
  map.start[d] = wrap_index("select", index, shape, d);
  return map;
}

[[gnu::noinline]] inline ViewMap slice_map(const Shape& shape, Extent dim, std::int64_t start, std::int64_t stop,
                                           std::int64_t step) {
  const int d = existing_dim("slice", dim, shape.size());
  if (step <= 0) fail<ValueError>("slice", "step must be positive, not ", step, "; flip reverses a dimension");
  const auto clip = [&](std::int64_t i) { return i < 0 ? max(i + shape[d], 0) : min(i, shape[d]); };
  ViewMap map = identity_map(shape);
  map.start[d] = clip(start);
  map.step[d] = min(step, max(shape[d], 1));
  map.shape[d] = divide_up(max(clip(stop) - clip(start), 0), map.step[d]);
  return map;
}

[[gnu::noinline]] inline ViewMap narrow_map(const Shape& shape, Extent dim, std::int64_t start, std::int64_t length) {
  const int d = existing_dim("narrow", dim, shape.size());
  const std::int64_t first = start == shape[d] ? start : wrap_index("narrow", start, shape, d);
  if (length < 0 || length > shape[d] - first) {
    fail<IndexError>("narrow", "length ", length, " from ", start, " is out of range for dimension ", d, " of shape ",
                     shape);
  }
  return slice_map(shape, d, first, first + length, 1);
}

[[gnu::noinline]] inline ViewMap permute_map(const Shape& shape, const Shape& order) {
  if (order.size() != shape.size()) {
    fail<ShapeError>("permute", "order ", order, " does not list each dimension of shape ", shape);
  }
  to_dim_set("permute", order, shape.size());
  ViewMap map;
  for (const std::int64_t dim : order) {
    const int d = wrap_dim("permute", dim, shape.size());
    map.add(shape[d], d);
  }
  return map;
}

inline ViewMap transpose_map(const Shape& shape, Extent dim0, Extent dim1) {
  const int a = wrap_dim("transpose", dim0, shape.size());
  const int b = wrap_dim("transpose", dim1, shape.size());
  Shape order;
  for (int d = 0; d < shape.size(); ++d) order.push_back(d == a ? b : d == b ? a : d);
  return permute_map(shape, order);
}

[[gnu::noinline]] inline ViewMap squeeze_map(const Shape& shape, DimSet dims) {
  ViewMap map;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 || !contains(dims, d)) map.add(shape[d], d);
  }
  return map;
}

[[gnu::noinline]] inline ViewMap unsqueeze_map(const Shape& shape, Extent dim) {
  const int d = wrap_dim("unsqueeze", dim, shape.size() + 1);
  ViewMap map;
  map.add_unchanged(shape, 0, d);
  // The new stride is never used; this choice of it is PyTorch's.
  d < shape.size() ? map.add(1, d, shape[d]) : map.add(1, ViewMap::fresh);
  map.add_unchanged(shape, d, shape.size());
  return map;
}

/// An extent of -1 in `target` keeps the source's.
[[gnu::noinline]] inline ViewMap expand_map(const char* op, const Shape& shape, const Shape& target) {
  const int added = target.size() - shape.size();
  if (added < 0) fail<ShapeError>(op, "shape ", shape, " does not broadcast to ", target, ", whose rank is lower");
  ViewMap map;
  for (int d = 0; d < target.size(); ++d) {
    if (d >= added && (target[d] == -1 || target[d] == shape[d - added])) {
      map.add(shape[d - added], d - added);
    } else if (d < added || shape[d - added] == 1) {
      map.add(target[d], ViewMap::fresh, 0);
    } else {
      fail<ShapeError>(op, "shape ", shape, " does not broadcast to ", target, " (dimension ", d, ": ",
                       shape[d - added], " against ", target[d], ")");
    }
  }
  check_shape(op, map.shape);
  return map;
}

[[gnu::noinline]] inline ViewMap flip_map(const Shape& shape, const Shape& dims) {
  const DimSet flipped = to_dim_set("flip", dims, shape.size());
  ViewMap map = identity_map(shape);
  for (int d = 0; d < shape.size(); ++d) {
    if (!contains(flipped, d)) continue;
    map.start[d] = max(shape[d] - 1, 0);
    map.step[d] = -1;
  }
  return map;
}

inline ViewMap unfold_map(const Shape& shape, Extent dim, std::int64_t size, std::int64_t step) {
  const int d = wrap_dim("unfold", dim, shape.size());
  if (step <= 0) fail<ValueError>("unfold", "step must be positive, not ", step);
  if (size < 0 || size > extent_along(shape, d)) {
    fail<ShapeError>("unfold", "a window of ", size, " does not fit dimension ", d, " of shape ", shape);
  }
  if (shape.empty()) return expand_map("unfold", shape, {size});
  ViewMap map = identity_map(shape);
  map.shape[d] = (shape[d] - size) / step + 1;
  map.step[d] = min(step, max(shape[d], 1));
  map.add(size, d);
  check_shape("unfold", map.shape);
  return map;
}

/// `target` with its -1, if any, replaced so that it has as many elements as `shape`.
[[gnu::noinline]] inline Shape infer_shape(const char* op, const Shape& shape, const Shape& target) {
  Shape result = target;
  int unknown = -1;
  for (int d = 0; d < result.size(); ++d) {
    if (result[d] != -1) continue;
    if (unknown >= 0) fail<ShapeError>(op, "shape ", target, " has more than one -1");
    unknown = d;
    result[d] = 1;
  }
  check_shape(op, result);
  const bool ambiguous = unknown >= 0 && result.numel() == 0;
  if (unknown >= 0 && !ambiguous) result[unknown] = shape.numel() / result.numel();
  if (ambiguous || result.numel() != shape.numel()) {
    fail<ShapeError>(op, "shape ", shape, " has ", shape.numel(), " elements, which do not make shape ", target);
  }
  return result;
}

inline Shape flattened_shape(const Shape& shape, Extent start_dim, Extent end_dim) {
  const int first = wrap_dim("flatten", start_dim, shape.size());
  const int last = wrap_dim("flatten", end_dim, shape.size());
  if (first > last) fail<ValueError>("flatten", "dimension ", first, " comes after dimension ", last);
  if (shape.empty()) return {1};
  Shape result;
  for (int d = 0; d < shape.size(); ++d) {
    if (d <= first || d > last) {
      result.push_back(shape[d]);
    } else {
      result[first] *= shape[d];
    }
  }
  return result;
}

/// The strides that show the same elements, in row-major order, under `target`; none if that takes a copy.
[[gnu::noinline]] inline std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                                               const Shape& target) {
  Shape result = row_major_strides(target);
  if (shape.numel() <= 1) return result;
  int source = shape.size();
  std::int64_t left = 1;  // of the evenly strided run of source dimensions that is being dealt out
  std::int64_t stride = 1;
  for (int d = target.size() - 1; d >= 0; --d) {
    while (left % target[d] != 0) {
      if (shape[--source] == 1) continue;
      if (left == 1) stride = strides[source];
      if (strides[source] != stride * left) return std::nullopt;
      left *= shape[source];
    }
    result[d] = stride;
    stride *= target[d];
    left /= target[d];
  }
  return result;
}

[[gnu::noinline]] inline Shape viewed_strides(const Shape& shape, const Shape& strides, const Shape& target) {
  const std::optional<Shape> result = reshaped_strides(shape, strides, target);
  if (!result) {
    fail<ShapeError>("view", "shape ", shape, " with strides ", strides, " cannot be seen as ", target,
                     " without a copy; use reshape");
  }
  return *result;
}

inline bool is_row_major(const Shape& shape, const Shape& strides) {
  std::int64_t expected = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return shape.numel() == 0;
    expected *= shape[d];
  }
  return true;
}

}  // namespace detail
}  // namespace tensorkit
