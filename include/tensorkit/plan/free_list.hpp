#pragma once

// A best-fit allocator of offsets in a block of memory that can grow at its end.

#include <cstdint>
#include <optional>

#include <tensorkit/core/ordered_set.hpp>

namespace tensorkit::detail {

class FreeList {
 public:
  /// Takes the smallest gap that is large enough, so that small blocks do not break up the places of large ones.
  [[gnu::cold]] std::int64_t allocate(std::int64_t size) {
    const std::optional<OrderedSet::Key> gap = by_size_.first_from({size, 0});
    if (!gap) return (top_ += size) - size;
    const std::int64_t start = gap->second;
    remove_gap(start, start + gap->first);
    release(start + size, start + gap->first);
    return start;
  }

  /// Makes a gap, and joins it with its neighbours.
  [[gnu::cold]] void release(std::int64_t start, std::int64_t end) {
    if (start == end) return;
    if (const auto before = by_start_.before({start, 0}); before && before->second == start) {
      remove_gap(before->first, start);
      start = before->first;
    }
    if (const auto after = by_start_.first_from({end, 0}); after && after->first == end) {
      remove_gap(end, after->second);
      end = after->second;
    }
    if (end == top_) {
      top_ = start;
    } else {
      by_start_.insert({start, end});
      by_size_.insert({end - start, start});
    }
  }

 private:
  [[gnu::cold]] void remove_gap(std::int64_t start, std::int64_t end) {
    by_start_.erase({start, end});
    by_size_.erase({end - start, start});
  }

  /// The gaps between blocks, as (start, end) and as (size, start). There is no block from `top_` on.
  OrderedSet by_start_;
  OrderedSet by_size_;
  std::int64_t top_ = 0;
};

}  // namespace tensorkit::detail
