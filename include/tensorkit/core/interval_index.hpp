#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <utility>

namespace tensorkit::detail {

/// The addresses from `first` up to, but not including, `end`.
struct ByteRange {
  std::int64_t first = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - first; }
};

/// Values by the range of bytes that each concerns. Ranges are grouped by the logarithm of their size, so that a search
/// looks only a little before its own range, however large some other range is.
template <class Value>
class IntervalIndex {
  using Key = std::pair<int, std::int64_t>;

  struct Entry {
    std::int64_t end;
    Value value;
  };

 public:
  using Place = typename std::multimap<Key, Entry>::iterator;

  Place insert(ByteRange range, const Value& value) { return entries_.emplace(key_of(range), Entry{range.end, value}); }
  void erase(Place place) { entries_.erase(place); }
  void clear() {
    if (!entries_.empty()) entries_.clear();
  }

  /// Erases the values that have this very range and satisfy `matches`.
  template <class Predicate>
  void erase_if(ByteRange range, const Predicate& matches) {
    for (auto [at, end] = entries_.equal_range(key_of(range)); at != end;) {
      at = at->second.end == range.end && matches(at->second.value) ? entries_.erase(at) : std::next(at);
    }
  }

  /// Calls `visit` with each value whose range intersects `range`.
  template <class Visit>
  void for_each(ByteRange range, const Visit& visit) const {
    for (auto group = entries_.begin(); group != entries_.end();) {
      const int bits = group->first.first;
      const auto end = entries_.lower_bound({bits, range.end});
      for (auto at = entries_.lower_bound({bits, range.first - (std::int64_t{1} << bits)}); at != end; ++at) {
        if (at->second.end > range.first) visit(at->second.value);
      }
      group = entries_.lower_bound({bits + 1, INT64_MIN});
    }
  }

 private:
  static Key key_of(ByteRange range) {
    return {static_cast<int>(std::bit_width(static_cast<std::uint64_t>(range.size()) >> 1U)) + 1, range.first};
  }

  std::multimap<Key, Entry> entries_;
};

}  // namespace tensorkit::detail
