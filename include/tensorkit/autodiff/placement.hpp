#pragma once

// The geometry of the gradient of slices. Each slice's gradient belongs in a part of the sliced value. This divides
// that value into cells, each of which a slice covers entirely or not at all, so that a cell's gradient is a plain sum.
//
//   x[0:6] and x[4:8] of 10 elements    a a a a ab ab b b 0 0    four cells
//
// A slice with a step is a box too, once its dimension is seen as two: x[1::2] is column 1 of x as 5 rows of 2. Such a
// refined shape is called a grid. If the step does not divide the extent, the grid's last row overhangs the value.

#include <cstdint>
#include <optional>
#include <utility>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/ordered_set.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// The indices from `start` up to `stop` along each dimension.
struct Box {
  Shape start;
  Shape stop;

  bool operator==(const Box&) const = default;

  [[gnu::cold]] static Box around(const Shape& shape) {
    Box box{shape, shape};
    for (int d = 0; d < shape.size(); ++d) box.start[d] = 0;
    return box;
  }

  Shape shape() const { return within(*this).shape; }

  /// This box as a view of `outer`, which holds it.
  [[gnu::cold]] ViewMap within(const Box& outer) const {
    ViewMap map;
    for (int d = 0; d < start.size(); ++d) {
      map.add(stop[d] - start[d], d);
      map.start[d] = start[d] - outer.start[d];
    }
    return map;
  }

  [[gnu::cold]] std::pair<Box, Box> cut(int dim, std::int64_t at) const {
    std::pair halves{*this, *this};
    halves.first.stop[dim] = halves.second.start[dim] = at;
    return halves;
  }
};

struct Grid {
  Shape extents;
  /// In elements of the sliced value.
  Shape strides;
  /// The parts of the grid that lie beyond the value.
  InlineVector<Box, 1> overhangs;

  bool operator==(const Grid&) const = default;

  Region region_of(const Box& box) const {
    Access all;
    all.strides = strides;
    const ViewMap map = box.within(Box::around(extents));
    return {map.shape, viewed(all, map)};
  }
};

/// A slice's place in a grid, and its gradient over the shape of that box.
struct Slice {
  Box box;
  Binding gradient;
};

/// The view of a domain that has the strides of `view` positive and falling, and no dimension of extent 1.
[[gnu::cold]] inline ViewMap by_falling_stride(const Access& view, const Shape& domain) {
  std::int64_t keys[max_rank] = {};
  InlineVector<int, max_rank> order;
  for (int d = 0; d < domain.size(); ++d) {
    keys[d] = -abs(view.strides[d]);
    if (domain[d] > 1) order.push_back(d);
  }
  sort_by_keys(order.begin(), order.size(), keys);
  ViewMap map;
  for (const int d : order) {
    map.add(domain[d], d, view.strides[d] < 0 ? -1 : 1);
    if (view.strides[d] < 0) map.start[d] = domain[d] - 1;
  }
  return map;
}

/// The same, but it merges the dimensions that both the view and its gradient step through evenly, unless `kept` has
/// that stride.
[[gnu::cold]] inline ViewMap in_memory_order(const Access& view, const Access& gradient, const Shape& domain,
                                             const Shape& kept) {
  const ViewMap sorted = by_falling_stride(view, domain);
  ViewMap map = sorted;
  map.shape = {};
  for (int k = 0; k < sorted.shape.size(); ++k) {
    const int d = sorted.source[k];
    const std::int64_t sign = sorted.step[k];
    const int last = map.shape.size() - 1;
    const auto continues = [&](const Access& access) {
      return access.strides[map.source[last]] * map.step[last] == access.strides[d] * sign * domain[d];
    };
    bool merges = last >= 0 && continues(view) && continues(gradient);
    for (const std::int64_t stride : kept) merges &= stride != abs(view.strides[d]) * domain[d];
    if (merges) {
      map.shape[last] *= domain[d];
      map.source[last] = d;
      map.step[last] = sign;
    } else {
      map.add(domain[d], d, sign);
    }
  }
  return map;
}

/// Finds the grid of a value of `shape` in which `view` is a box. There is none if the view overlaps itself, as windows
/// do.
[[gnu::cold]] inline std::optional<std::pair<Grid, Slice>> find_grid(Access view, Binding gradient, const Shape& domain,
                                                                     const Shape& shape) {
  const Shape row_strides = row_major_strides(shape);
  const ViewMap order = in_memory_order(view, gradient, domain, row_strides);
  view.apply(order);
  gradient.apply(order);
  const std::optional<ViewMap> map = view.as_view_of(shape, order.shape);
  if (!map) return std::nullopt;

  Grid grid;
  Box box;
  Shape gradient_strides;
  std::int64_t ragged[max_rank] = {};  // Where the last row of each dimension of the grid ends, if it is not whole.
  for (int k = 0, d = 0; k < shape.size(); ++k) {
    const int first = grid.extents.size();
    // Each step of the view along dimension k divides it once more, down to a step of 1.
    for (std::int64_t span = shape[k]; span > 1;) {
      const bool is_in_view = d < order.shape.size() && map->source[d] == k;
      const std::int64_t step = is_in_view ? map->step[d] : 1;
      const int level = grid.extents.size() - first;
      const std::int64_t left_over = level == 1 ? shape[k] % span : 0;
      const std::int64_t start = map->start[k] % span / step;
      const std::int64_t stop = start + (is_in_view ? order.shape[d] : 1);
      if (grid.extents.size() == max_rank || stop > divide_up(span, step)) return std::nullopt;
      if (level > 0 && (span % step != 0 || left_over % step != 0)) return std::nullopt;
      if (left_over != 0) ragged[first] = left_over / step;
      grid.extents.push_back(divide_up(span, step));
      grid.strides.push_back(step * row_strides[k]);
      box.start.push_back(start);
      box.stop.push_back(stop);
      gradient_strides.push_back(is_in_view ? gradient.strides[d++] : 0);
      span = step;
    }
    if (d < order.shape.size() && map->source[d] == k) return std::nullopt;
  }
  for (int d = 0; d < max_rank; ++d) {
    if (ragged[d] == 0) continue;
    grid.overhangs.push_back(Box::around(grid.extents).cut(d, grid.extents[d] - 1).second.cut(d + 1, ragged[d]).second);
  }
  gradient.strides = gradient_strides;
  return std::pair{grid, Slice{box, gradient}};
}

/// Divides a grid into cells, as a k-d tree does.
class Partition {
 public:
  struct Cell {
    Box box;
    /// The range of `terms` that has the slices which cover it.
    int first_term;
    int end_term;
  };

  InlineVector<Cell, 4> cells;
  InlineVector<const Slice*, 8> terms;

  [[gnu::cold]] Partition(const Grid& grid, const Slice* first, const Slice* last)
      : most_terms_(spare_terms + terms_per_slice * (last - first)) {
    Members members;
    for (const Slice* slice = first; slice != last; ++slice) members.push_back({&slice->box, slice});
    for (const Box& overhang : grid.overhangs) members.push_back({&overhang, nullptr});
    divide(Box::around(grid.extents), members);
  }

  /// Whether the division was given up, because the slices overlap in too many ways. That never happens to one slice.
  bool is_too_fine() const { return terms.size() > most_terms_; }

 private:
  /// The limit on the terms of all cells' sums, each of which is a stage to plan. A stencil of 9 points is within it.
  static constexpr std::int64_t spare_terms = 128;
  static constexpr std::int64_t terms_per_slice = 4;

  struct Member {
    const Box* box;
    const Slice* slice;  // Null for an overhang.
  };

  using Members = InlineVector<Member, 8>;

  /// Every member meets `box`.
  [[gnu::cold]] void divide(const Box& box, const Members& members) {
    if (is_too_fine()) return;
    for (int d = 0; d < box.start.size(); ++d) {
      OrderedSet edges;
      for (const Member& member : members) {
        if (member.box->start[d] > box.start[d]) edges.insert({member.box->start[d], 0});
        if (member.box->stop[d] < box.stop[d]) edges.insert({member.box->stop[d], 0});
      }
      if (edges.empty()) continue;
      const std::int64_t at = edges.median().first;
      Members before;
      Members after;
      for (const Member& member : members) {
        if (member.box->start[d] < at) before.push_back(member);
        if (member.box->stop[d] > at) after.push_back(member);
      }
      divide(box.cut(d, at).first, before);
      return divide(box.cut(d, at).second, after);
    }
    for (const Member& member : members) {
      if (!member.slice) return;
    }
    cells.push_back({box, terms.size(), terms.size() + members.size()});
    for (const Member& member : members) terms.push_back(member.slice);
  }

  std::int64_t most_terms_;
};

}  // namespace tensorkit::detail
