#pragma once

// Where the elements that a formula reads or writes are. All counts are in elements.

#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>

namespace tensorkit::detail {

/// The offsets at which an indexing op may read around one element: `low`, plus up to `last` times each stride.
struct Reach {
  struct Term {
    std::int64_t stride = 0;
    std::int64_t last = 0;

    bool operator==(const Term&) const = default;
  };

  std::int64_t low = 0;
  Term inner;
  Term outer;

  bool operator==(const Reach&) const = default;

  /// Adds an indexed dimension. A third one is merged with another, which may overstate the reach.
  [[gnu::noinline]] void add(std::int64_t stride, std::int64_t extent) {
    if (stride == 0 || extent <= 1) return;
    if (stride < 0) low += stride * (extent - 1);
    Term term{abs(stride), extent - 1};
    if (inner.last == 0 || term.stride < inner.stride) std::swap(term, inner);
    if (term.last == 0) return;
    if (outer.last == 0 || term.stride > outer.stride) std::swap(term, outer);
    if (term.last == 0) return;
    Term& into = term.stride <= inner.stride * (inner.last + 1) ? inner : outer;
    const std::int64_t common = std::gcd(into.stride, term.stride);
    into = {common, (into.stride * into.last + term.stride * term.last) / common};
  }
};

/// A strided view of memory, of a stage's result, or of bare positions, over the domain of a formula.
struct Access {
  enum class Source : std::uint8_t { memory, position, stage };

  Source source = Source::position;
  std::uint8_t size = 8;
  /// The formula gets addresses, and fetches for itself from within `reach` of each.
  bool addressed = false;
  /// The first element: its address, its value, or its offset in the stage's row-major result.
  std::int64_t origin = 0;
  /// 0 for dimensions of extent 1, so that equal views compare equal.
  Shape strides;
  Reach reach;

  bool operator==(const Access&) const = default;

  [[gnu::noinline]] void set_strides(const Shape& shape, const Shape& new_strides) {
    strides = new_strides;
    for (int d = 0; d < shape.size(); ++d) strides[d] = shape[d] == 1 ? 0 : strides[d];
  }

  [[gnu::noinline]] void apply(const ViewMap& map) {
    origin += map.offset(strides);
    set_strides(map.shape, map.strides_from(strides));
  }

  /// The dimensions along which the view stays on one element. Those of extent 1 are among them.
  DimSet broadcast_dims() const {
    DimSet dims = 0;
    for (int d = 0; d < strides.size(); ++d) dims |= strides[d] == 0 ? 1U << d : 0;
    return dims;
  }

  /// These offsets, over `domain`, as a view of a row-major array of `shape`, which has elements. There is none if a
  /// dimension of the domain runs across two dimensions of the array.
  [[gnu::cold]] std::optional<ViewMap> as_view_of(const Shape& shape, const Shape& domain) const {
    const Shape logical = row_major_strides(shape);
    ViewMap map;
    Shape low = shape;
    for (int k = 0; k < shape.size(); ++k) map.start[k] = low[k] = origin / logical[k] % shape[k];
    Shape high = low;
    for (int d = 0; d < domain.size(); ++d) {
      if (strides[d] == 0) {
        map.add(domain[d], ViewMap::fresh, 0);
        continue;
      }
      int k = 0;
      while (logical[k] > abs(strides[d])) ++k;
      const std::int64_t step = strides[d] / logical[k];
      (step < 0 ? low : high)[k] += step * (domain[d] - 1);
      if (strides[d] % logical[k] != 0 || low[k] < 0 || high[k] >= shape[k]) return std::nullopt;
      map.add(domain[d], k, step);
    }
    return map;
  }

  /// If these offsets, over `domain`, are those below `count`, once each: the view of the domain that lists them in
  /// order.
  [[gnu::cold]] std::optional<ViewMap> inverse(const Shape& domain, std::int64_t count) const {
    ViewMap map;
    for (std::int64_t span = count; span > 1;) {
      int d = 0;
      while (d < domain.size() && (domain[d] == 1 || abs(strides[d]) * domain[d] != span)) ++d;
      if (d == domain.size()) return std::nullopt;
      map.add(domain[d], d, strides[d] < 0 ? -1 : 1);
      if (strides[d] < 0) map.start[d] = domain[d] - 1;
      span /= domain[d];
    }
    return domain.numel() == count ? std::optional(map) : std::nullopt;
  }
};

/// The offsets of a row-major array.
inline Access row_major(const Shape& shape) {
  Access access;
  access.set_strides(shape, row_major_strides(shape));
  return access;
}

template <class View>
View viewed(View view, const ViewMap& map) {
  view.apply(map);
  return view;
}

}  // namespace tensorkit::detail
