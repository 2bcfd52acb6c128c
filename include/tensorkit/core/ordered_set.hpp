#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

namespace tensorkit::detail {

/// Pairs of integers in lexicographic order. The planner keeps all its queues and free lists in this one type, so that
/// a program compiles only one search tree for them.
class OrderedSet {
 public:
  using Key = std::pair<std::int64_t, std::int64_t>;

  [[gnu::cold, gnu::noinline]] ~OrderedSet() = default;

  [[gnu::cold, gnu::noinline]] void insert(Key key) { keys_.insert(key); }
  [[gnu::cold, gnu::noinline]] void erase(Key key) { keys_.erase(key); }
  [[gnu::cold, gnu::noinline]] void clear() { keys_.clear(); }

  /// The least key that is not below `key`.
  [[gnu::cold, gnu::noinline]] std::optional<Key> first_from(Key key) const {
    const auto at = keys_.lower_bound(key);
    return at == keys_.end() ? std::nullopt : std::optional(*at);
  }

  bool empty() const { return keys_.empty(); }
  Key median() const { return *std::next(keys_.begin(), std::ssize(keys_) / 2); }
  std::optional<Key> first() const { return first_from({INT64_MIN, INT64_MIN}); }
  std::optional<Key> after(Key key) const { return first_from({key.first, key.second + 1}); }

  /// The greatest key that is below `key`.
  [[gnu::cold, gnu::noinline]] std::optional<Key> before(Key key) const {
    const auto at = keys_.lower_bound(key);
    return at == keys_.begin() ? std::nullopt : std::optional(*std::prev(at));
  }

 private:
  std::set<Key> keys_;
};

}  // namespace tensorkit::detail
