#pragma once

// Each thread keeps the blueprints of its recent evaluations, so that a repeated one is not planned again. A cache for
// each thread needs no lock, and lets a blueprint be patched in place.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/plan/blueprint.hpp>
#include <tensorkit/plan/signature.hpp>

namespace tensorkit::detail {

class PlanCache {
 public:
  /// A cache that would pass either limit starts again from nothing.
  static constexpr std::size_t max_entries = 1024;
  static constexpr std::size_t max_bytes = std::size_t{32} << 20;

  /// Null once the thread has destroyed its cache, as it has when the destructors of static objects evaluate.
  [[gnu::noinline]] static PlanCache* of_this_thread() {
    if (is_closed()) return nullptr;
    thread_local PlanCache cache;
    return &cache;
  }

  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  [[gnu::cold]] ~PlanCache() { is_closed() = true; }

  /// Returns the place of the blueprint for `signature`, or null.
  [[gnu::noinline]] const std::shared_ptr<Blueprint>* find(const Signature& signature) const {
    const Signature::Words& words = signature.words();
    const int found = table_.find(hash_of(words), [&](int index) {
      const Signature::Words& known = entries_[static_cast<std::size_t>(index)]->key;
      return known.size() == words.size() && std::memcmp(known.begin(), words.begin(), bytes_of(words)) == 0;
    });
    return found == IndexTable::absent ? nullptr : &entries_[static_cast<std::size_t>(found)];
  }

  [[gnu::cold]] void insert(const std::shared_ptr<Blueprint>& blueprint) {
    const std::size_t bytes = blueprint->bytes();
    if (bytes > max_bytes) return;
    if (entries_.size() == max_entries || bytes_ + bytes > max_bytes) {
      entries_.clear();
      table_.clear();
      bytes_ = 0;
    }
    entries_.push_back(blueprint);
    table_.insert(hash_of(blueprint->key), static_cast<int>(entries_.size()) - 1);
    bytes_ += bytes;
  }

 private:
  PlanCache() = default;

  static bool& is_closed() {
    thread_local bool closed = false;
    return closed;
  }

  static std::size_t bytes_of(const Signature::Words& words) {
    return sizeof(words[0]) * static_cast<std::size_t>(words.size());
  }

  /// The words are mixed apart from each other, so that the multiplications overlap.
  [[gnu::noinline]] static Hash hash_of(const Signature::Words& words) {
    Hash hash = 0;
    for (int w = 0; w < words.size(); ++w) hash += mixed(static_cast<Hash>(words[w]), static_cast<Hash>(w) << 40U);
    return hash;
  }

  std::vector<std::shared_ptr<Blueprint>> entries_;
  IndexTable table_;
  std::size_t bytes_ = 0;
};

}  // namespace tensorkit::detail
