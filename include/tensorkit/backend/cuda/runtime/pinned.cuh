#pragma once

// Page-locked host memory. Copies to and from it are asynchronous, so a block is kept until the copies that use it have
// finished, even if its tensor is destroyed sooner.

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/block.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

/// Keeps freed blocks for reuse, because cudaFreeHost waits for every stream of the device.
class PinnedCache {
 public:
  /// Maps the size of each block to its address.
  using Blocks = std::multimap<std::size_t, void*>;

  static PinnedCache& instance() {
    static auto* const cache = new PinnedCache;
    return *cache;
  }

  /// Returns a block of at least `bytes` and at most about twice as many, from the cache if possible.
  [[gnu::cold]] Blocks::node_type take(std::size_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      const auto found = idle_.lower_bound(bytes);
      if (found != idle_.end() && found->first / 2 <= bytes) return idle_.extract(found);
    }
    // Any context will do, so none is created if the program has one.
    const DeviceScope scope(bound_device() >= 0 ? bound_device() : UsedDevices::instance().first());
    const OutsideCapture outside;
    free_idle_blocks_if_over(tuning::max_idle_pinned_bytes);
    void* data = nullptr;
    if (!succeeded(cudaHostAlloc(&data, bytes, cudaHostAllocPortable))) {
      free_idle_blocks_if_over(0);
      check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "allocating pinned memory");
    }
    return Blocks{{bytes, data}}.extract(bytes);
  }

  void give_back(Blocks::node_type block) {
    const std::lock_guard lock(mutex_);
    idle_.insert(std::move(block));
  }

 private:
  void free_idle_blocks_if_over(std::size_t limit) {
    Blocks freed;
    {
      const std::lock_guard lock(mutex_);
      std::size_t total = 0;
      for (const auto& [bytes, data] : idle_) total += bytes;
      if (total > limit) freed.swap(idle_);
    }
    for (const auto& [bytes, data] : freed) succeeded(cudaFreeHost(data));
  }

  std::mutex mutex_;
  Blocks idle_;
};

class PinnedMemory : public Storage {
 public:
  explicit PinnedMemory(PinnedCache::Blocks::node_type block) : Storage(block.mapped()), block_(std::move(block)) {}
  ~PinnedMemory() override { PinnedCache::instance().give_back(std::move(block_)); }

 private:
  PinnedCache::Blocks::node_type block_;
};

/// Pinned memory that releases its `owner` only after the copies that use it have finished.
class PinnedStorage : public TrackedStorage {
 public:
  explicit PinnedStorage(std::shared_ptr<Storage> owner) : TrackedStorage(block_owned_by(std::move(owner), 0)) {}

  /// These record nothing, because work on the CPU has finished when its call returns.
  void note_use() const override {}
  void note_result() const override {}

  /// Records that a copy to or from `device` is about to be queued.
  void note_copy(int device) const {
    note_use_on(device);
    const std::lock_guard lock(mutex_);
    block_->device = device;
  }
};

inline std::shared_ptr<Storage> borrow_pinned(std::shared_ptr<Storage> owner) {
  return std::make_shared<PinnedStorage>(std::move(owner));
}

inline std::shared_ptr<Storage> allocate_pinned(std::size_t bytes) {
  return borrow_pinned(std::make_shared<PinnedMemory>(PinnedCache::instance().take(bytes == 0 ? 1 : bytes)));
}

}  // namespace tensorkit::detail::cuda
