#pragma once

// The geometry of the gradients of views that are not slices, such as the overlapping windows of `unfold`.
//
// Windows are folded by overlap-add. Their gradients are laid out askew in rows of zeros, so that those of one element
// lie in one column, and the columns are summed. For the windows a, b, c and d, of 3 elements and a step of 1:
//
//   a0 b0 c0 d0 0  0
//   0  a1 b1 c1 d1 0
//   0  0  a2 b2 c2 d2
//
// That takes at most twice the memory of the windows, and only stages that every gradient has.

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// The strides of a view that stays on one element throughout `domain`.
inline Shape zero_strides(const Shape& domain) { return row_major(reduced_shape(domain, ~0U, true)).strides; }

/// A gradient over a domain, and the slots over that domain which together say where each element of it belongs.
struct Reading {
  Shape domain;
  Binding gradient;
  BindingList slots;

  [[gnu::cold]] Reading part(const ViewMap& map) const {
    Reading result{map.shape, viewed(gradient, map), slots};
    for (Binding& slot : result.slots) slot.apply(map);
    return result;
  }

  [[gnu::cold]] Reading without_unit_dims() const {
    ViewMap map;
    for (int d = 0; d < domain.size(); ++d) {
      if (domain[d] != 1) map.add(domain[d], d);
    }
    return part(map);
  }

  /// Every `period`th index along `dim`, from each start in turn.
  [[gnu::cold]] std::vector<Reading> phases(int dim, std::int64_t period) const {
    std::vector<Reading> parts;
    parts.reserve(static_cast<std::size_t>(min(period, domain[dim])));
    for (std::int64_t start = 0; start < min(period, domain[dim]); ++start) {
      parts.push_back(part(slice_map(domain, dim, start, end, period)));
    }
    return parts;
  }

  /// Parts of one dimension fewer.
  [[gnu::cold]] std::vector<Reading> along_shortest_dim() const {
    int shortest = 0;
    for (int d = 1; d < domain.size(); ++d) shortest = domain[d] < domain[shortest] ? d : shortest;
    return phases(shortest, domain[shortest]);
  }
};

/// Two dimensions that overlap: in every slot, one step `across` the windows goes as far as `step` steps `along` one.
struct Windows {
  int across;
  int along;
  std::int64_t step;

  /// The domain must have no dimension of extent 1.
  [[gnu::cold]] static std::optional<Windows> find(const Reading& reading) {
    for (int across = 0; across < reading.domain.size(); ++across) {
      for (int along = 0; along < reading.domain.size(); ++along) {
        std::int64_t step = 0;
        for (const Binding& slot : reading.slots) {
          if (slot.strides[along] != 0) step = slot.strides[across] / slot.strides[along];
        }
        bool overlaps = across != along && step != 0 && abs(step) < reading.domain[along];
        for (const Binding& slot : reading.slots) overlaps &= slot.strides[across] == step * slot.strides[along];
        if (overlaps) return Windows{across, along, step};
      }
    }
    return std::nullopt;
  }
};

/// The layout that folds windows whose step is positive and divides their length.
struct Skew {
  /// The view of the domain that cuts each window into steps, and where its elements go among the rows.
  ViewMap steps;
  Access place;
  /// The shape of the rows, and the dimension that counts them.
  Shape rows;
  int row_dim;
  /// The domain once the rows are summed, as a view of the old one.
  ViewMap folded;

  [[gnu::cold]] Skew(const Shape& domain, const Windows& windows)
      : row_dim(static_cast<int>(min(windows.across, windows.along))) {
    const std::int64_t count = domain[windows.across];
    const std::int64_t length = domain[windows.along] / windows.step;
    for (int d = 0; d < domain.size(); ++d) {
      if (d == row_dim) {
        // A row is one step of each window, or one whole window, whichever makes fewer rows.
        if (length <= count) steps.add(length, windows.along, windows.step);
        steps.add(count, windows.across);
        if (length > count) steps.add(length, windows.along, windows.step);
        steps.add(windows.step, windows.along);
        rows.push_back(min(length, count));
        rows.push_back((count + length - 1) * windows.step);
        folded.add(1, ViewMap::fresh, 0);
        folded.add(rows[d + 1], windows.along);
      } else if (d != windows.across && d != windows.along) {
        steps.add(domain[d], d);
        rows.push_back(domain[d]);
        folded.add(domain[d], d);
      }
    }
    const Shape row_strides = row_major_strides(rows);
    const std::int64_t one_step = windows.step * row_strides[row_dim + 1];
    Shape strides;
    for (int d = 0; d < rows.size(); ++d) {
      strides.push_back(row_strides[d] + (d == row_dim ? one_step : 0));
      if (d == row_dim) strides.push_back(one_step);
    }
    place.set_strides(steps.shape, strides);
  }
};

/// For a reading of one view with falling strides and no windows: parts that come nearer to being nested, or none if it
/// is. In a nested view, each stride steps over all that the later dimensions span. Dilated windows are not nested.
[[gnu::cold]] inline std::vector<Reading> nearer_to_nested(const Reading& reading) {
  const Shape& domain = reading.domain;
  const Shape& strides = reading.slots[0].strides;
  if (domain.size() == max_rank) return reading.along_shortest_dim();  // which leaves a dimension for the gaps
  std::int64_t span = 1;
  for (int d = domain.size() - 1; d >= 0; span += strides[d] * (domain[d] - 1), --d) {
    if (strides[d] >= span) continue;
    const std::int64_t period = strides[d + 1] / std::gcd(strides[d], strides[d + 1]);
    return domain[d + 1] < min(period, domain[d]) ? reading.phases(d + 1, domain[d + 1]) : reading.phases(d, period);
  }
  return {};
}

/// The elements of an array of `count` that a nested view with falling strides leaves out.
[[gnu::cold]] inline std::vector<Region> gaps_around(const Access& view, const Shape& domain, std::int64_t count) {
  std::vector<Region> gaps;
  // After each index of the first `dims` dimensions, but the last index of the last of them.
  const auto add_gap = [&](int dims, std::int64_t origin, std::int64_t length) {
    if (length == 0) return;
    Region gap;
    Shape strides;
    for (int d = 0; d <= dims; ++d) {
      gap.shape.push_back(d == dims ? length : d + 1 == dims ? domain[d] - 1 : domain[d]);
      strides.push_back(d == dims ? 1 : view.strides[d]);
    }
    gap.view.origin = origin;
    gap.view.set_strides(gap.shape, strides);
    gaps.push_back(gap);
  };
  std::int64_t span = 1;
  for (int d = domain.size() - 1; d >= 0; span += view.strides[d] * (domain[d] - 1), --d) {
    if (domain[d] > 1) add_gap(d + 1, view.origin + span, view.strides[d] - span);
  }
  add_gap(0, 0, view.origin);
  add_gap(0, view.origin + span, count - view.origin - span);
  return gaps;
}

}  // namespace tensorkit::detail
