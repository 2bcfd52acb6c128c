#pragma once

// Hashing for the planner, which looks up nodes, addresses and whole graphs on every evaluation.

#include <cstdint>

#include <tensorkit/core/inline_vector.hpp>

namespace tensorkit::detail {

using Hash = std::uint64_t;

inline Hash mixed(Hash hash, Hash more) {
  const Hash product = (hash + more) * 0x9E3779B97F4A7C15U;
  return (product ^ product >> 29U) * 0xBF58476D1CE4E5B9U + 1;
}

inline Hash bits_of_address(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

/// Maps 64-bit keys to indices, by open addressing. A key may have several indices, as when it is itself a hash. A
/// small table allocates nothing.
class IndexTable {
 public:
  static constexpr int absent = -1;

  /// Returns an index under `key` that `accepts(index)`, or `absent`.
  template <class Accepts>
  int find(std::uint64_t key, const Accepts& accepts) const {
    for (int at = next_with(key, absent); at != absent; at = next_with(key, at)) {
      if (accepts(entries_[at].index)) return entries_[at].index;
    }
    return absent;
  }

  int find(std::uint64_t key) const {
    const int at = next_with(key, absent);
    return at == absent ? absent : entries_[at].index;
  }

  bool contains(std::uint64_t key) const { return next_with(key, absent) != absent; }
  bool empty() const { return count_ == 0; }

  void clear() {
    entries_.truncate(0);
    count_ = 0;
  }

  [[gnu::noinline]] void insert(std::uint64_t key, int index) {
    // The count changes last, so that the table stays whole if there is no memory to grow.
    if (2 * (count_ + 1) > entries_.size()) grow();
    place({key, index});
    ++count_;
  }

  /// Returns the index under `key`, which becomes `index` if there is none.
  [[gnu::noinline]] int find_or_insert(std::uint64_t key, int index) {
    if (const int found = find(key); found != absent) return found;
    insert(key, index);
    return index;
  }

 private:
  struct Entry {
    std::uint64_t key;
    int index;
  };

  int home_of(std::uint64_t key) const { return static_cast<int>(mixed(0, key) >> 33U) & (entries_.size() - 1); }
  int after(int at) const { return (at + 1) & (entries_.size() - 1); }

  /// Returns the place of the next entry with `key` after `previous`, or of the first if that is `absent`.
  [[gnu::noinline]] int next_with(std::uint64_t key, int previous) const {
    if (count_ == 0) return absent;
    for (int at = previous == absent ? home_of(key) : after(previous); entries_[at].index != absent; at = after(at)) {
      if (entries_[at].key == key) return at;
    }
    return absent;
  }

  [[gnu::noinline]] void place(const Entry& entry) {
    int at = home_of(entry.key);
    while (entries_[at].index != absent) at = after(at);
    entries_[at] = entry;
  }

  [[gnu::noinline]] void grow() {
    const InlineVector<Entry, 64> old = entries_;
    entries_.assign(old.empty() ? 16 : 4 * old.size(), {0, absent});
    for (const Entry& entry : old) {
      if (entry.index != absent) place(entry);
    }
  }

  InlineVector<Entry, 64> entries_;
  int count_ = 0;
};

}  // namespace tensorkit::detail
