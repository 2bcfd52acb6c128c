#pragma once

// An exact record of which parts of an allocation were written at which version.

#include <cstdint>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/interval_index.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// A count of the logged writes to one allocation.
using Version = std::int64_t;

/// Later than every write, and so the version of a reader that accepts any values.
inline constexpr Version any_version = INT64_MAX;

/// The least range that holds a view, which is not empty.
[[gnu::noinline]] inline ByteRange bytes_spanned(const Access& view, const Shape& shape) {
  const Reach& reach = view.reach;
  std::int64_t low = view.origin + reach.low;
  std::int64_t high = low + reach.inner.stride * reach.inner.last + reach.outer.stride * reach.outer.last;
  for (int d = 0; d < shape.size(); ++d) (view.strides[d] < 0 ? low : high) += view.strides[d] * (shape[d] - 1);
  return {low * view.size, (high + 1) * view.size};
}

/// The view of single bytes that, over the shape `{bytes.size()}`, shows them all.
[[gnu::noinline]] inline Access view_of(ByteRange bytes) {
  return {.source = Access::Source::memory, .size = 1, .origin = bytes.first, .strides = {1}, .reach = {}};
}

/// A loop over rows or columns takes one entry, and a view that is written again
/// takes no more.
class PartialWrites {
 public:
  /// `is_oldest` says that no reader is left to ask about earlier writes.
  [[gnu::noinline]] void add(const Access& view, const Shape& shape, Version version, bool is_oldest) {
    if (latest_.has_layout(view, shape)) return add_alike(view.origin, version, is_oldest);
    start_series(view.origin, version, is_oldest);
    latest_.view = view;
    latest_.shape = shape;
  }

  /// The same for contiguous bytes. Small writes are mostly of this kind, so it builds a view only if it must.
  void add(ByteRange bytes, Version version, bool is_oldest) {
    const bool is_alike = latest_.shape.size() == 1 && latest_.shape[0] == bytes.size() && latest_.view.size == 1 &&
                          latest_.view.strides[0] == 1;
    is_alike ? add_alike(bytes.first, version, is_oldest) : add(view_of(bytes), {bytes.size()}, version, is_oldest);
  }

  [[gnu::cold]] bool touch(Version since, const Access& view, const Shape& shape) const {
    bool found = latest_.touches(since, view, shape);
    earlier_.for_each(bytes_spanned(view, shape),
                      [&](const Series& series) { found = found || series.touches(since, view, shape); });
    return found;
  }

 private:
  /// `count` writes with consecutive versions from `first`, each `step` elements after the one before.
  struct Series {
    Access view;
    Shape shape;
    Version first = 0;
    std::int64_t count = 0;
    std::int64_t step = 0;

    bool has_layout(const Access& other, const Shape& other_shape) const {
      return other.size == view.size && other_shape == shape && other.strides == view.strides;
    }

    bool try_to_extend(std::int64_t origin, Version version) {
      if (count == 0 || version != first + count) return false;
      if (count == 1) step = origin - view.origin;
      if (origin != view.origin + count * step) return false;
      ++count;
      return true;
    }

    /// One view of the writes from number `skipped` on.
    Access from(std::int64_t skipped) const {
      Access rest = view;
      rest.origin += skipped * step;
      rest.reach.add(step, count - skipped);
      return rest;
    }

    bool touches(Version since, const Access& read, const Shape& read_shape) const {
      const std::int64_t seen = max(since + 1 - first, 0);
      return seen < count && may_overlap(from(seen), shape, read, read_shape);
    }
  };

  void add_alike(std::int64_t origin, Version version, bool is_oldest) {
    if (is_oldest || !latest_.try_to_extend(origin, version)) start_series(origin, version, is_oldest);
  }

  void start_series(std::int64_t origin, Version version, bool is_oldest) {
    is_oldest ? earlier_.clear() : retire_latest();
    latest_.view.origin = origin;
    latest_.first = version;
    latest_.count = 1;
  }

  [[gnu::cold]] void retire_latest() {
    // Any two writes of one layout make a series, so pairs would seldom repeat.
    if (latest_.count == 2) {
      retire({latest_.view, latest_.shape, latest_.first, 1});
      retire({latest_.from(1), latest_.shape, latest_.first + 1, 1});
    } else if (latest_.count > 0) {
      retire(latest_);
    }
  }

  /// Series must be retired in order, since each replaces an earlier one of the same elements.
  [[gnu::cold]] void retire(const Series& series) {
    const Access all = series.from(0);
    const ByteRange range = bytes_spanned(all, series.shape);
    earlier_.erase_if(range, [&](const Series& old) { return old.shape == series.shape && old.from(0) == all; });
    earlier_.insert(range, series);
  }

  Series latest_;
  IntervalIndex<Series> earlier_;
};

}  // namespace tensorkit::detail
