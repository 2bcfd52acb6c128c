#pragma once

// malloc and free, with a small cache of freed blocks in front. Without it, glibc gives a loop's temporaries back to
// the system after each iteration, and the next iteration takes a page fault for every 4 KB of them.

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdlib>

#include <tensorkit/backend/cpu/tuning.hpp>

namespace tensorkit::detail::cpu {

struct HostBlock {
  void* start = nullptr;
  std::size_t bytes = 0;
};

/// A thread that finds the cache busy goes to malloc, so none ever waits: not even the child of a fork, which may
/// inherit it busy. The cache has no destructor, and so still serves the destructors of static objects.
class BlockCache {
 public:
  /// Returns a block of at least `bytes`, or a null block if there is no memory.
  HostBlock allocate(std::size_t bytes) {
    if (!is_cached(bytes)) return {std::malloc(bytes), bytes};
    // Rounding up by at most an eighth lets similar sizes share blocks.
    const std::size_t granule = std::bit_floor(bytes) / 8;
    bytes = (bytes + granule - 1) / granule * granule;
    void* const found = take(bytes);
    return {found ? found : std::malloc(bytes), bytes};
  }

  void free(HostBlock block) {
    if (!is_cached(block.bytes) || !keep(block)) std::free(block.start);
  }

 private:
  static bool is_cached(std::size_t bytes) {
    return bytes >= tuning::min_cached_block_bytes && bytes <= tuning::max_cached_block_bytes;
  }

  /// Removes and returns the newest block of this size, which is the likeliest to be in the CPU's cache, or null.
  [[gnu::noinline]] void* take(std::size_t bytes) {
    if (busy_.exchange(true, std::memory_order_acquire)) return nullptr;
    int i = count_ - 1;
    while (i >= 0 && blocks_[i].bytes != bytes) --i;
    void* const found = i >= 0 ? remove(i) : nullptr;
    // A new block takes the place of old ones, so that a loop of changing sizes does not fill the cache.
    const std::size_t kept = bytes_ > tuning::spare_cached_bytes + bytes ? bytes_ - bytes : tuning::spare_cached_bytes;
    while (!found && bytes_ > kept) std::free(remove(0));
    busy_.store(false, std::memory_order_release);
    return found;
  }

  /// Caches a block, and frees the oldest ones to make room. Returns false if the cache is busy.
  [[gnu::noinline]] bool keep(HostBlock block) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    while (count_ == tuning::max_cached_blocks || bytes_ + block.bytes > tuning::max_cached_bytes) std::free(remove(0));
    blocks_[count_++] = block;
    bytes_ += block.bytes;
    busy_.store(false, std::memory_order_release);
    return true;
  }

  void* remove(int i) {
    const HostBlock block = blocks_[i];
    for (--count_; i < count_; ++i) blocks_[i] = blocks_[i + 1];
    bytes_ -= block.bytes;
    return block.start;
  }

  std::atomic<bool> busy_ = false;
  HostBlock blocks_[tuning::max_cached_blocks];
  int count_ = 0;
  std::size_t bytes_ = 0;
};

inline constinit BlockCache block_cache;

}  // namespace tensorkit::detail::cpu
