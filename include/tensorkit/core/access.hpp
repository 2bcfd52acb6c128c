#pragma once

// Where the elements that a formula reads or writes are. All counts are in elements.

#include <cstdint>
#include <numeric>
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
};

}  // namespace tensorkit::detail
