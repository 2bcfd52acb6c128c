#pragma once

// Stream-ordered device memory, and pinned host memory. Neither is freed while a stream may still use it.

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <cuda_runtime.h>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cuda/runtime.cuh>
#include <tensorkit/backend/cuda/stream.cuh>
#include <tensorkit/core/error.hpp>

namespace tensorkit {

/// A source of device memory other than tensorkit's pool.
struct CudaAllocator {
  /// Memory aligned to 16 bytes that work queued on `stream` from now on may use. Throws, or returns null, on failure.
  std::function<void*(std::size_t bytes, int device, cudaStream_t stream)> allocate;
  /// Called once all use of the memory is ordered before later work on the stream that it was allocated for.
  std::function<void(void* data, std::size_t bytes, int device, cudaStream_t stream)> deallocate;
};

namespace detail {

/// Exported, like `current_guard`.
[[gnu::visibility("default"), gnu::abi_tag("v1")]] inline const std::shared_ptr<const CudaAllocator>*&
current_allocator() {
  thread_local const std::shared_ptr<const CudaAllocator>* allocator = nullptr;
  return allocator;
}

using StreamUses = std::vector<std::shared_ptr<StreamUse>>;

/// Adds `use` unless it is there. Returns whether its stream is new to the list.
inline bool add_use(StreamUses& uses, const std::shared_ptr<StreamUse>& use) {
  bool is_new = true;
  for (const auto& known : uses) {
    if (known == use) return false;
    is_new &= known->stream() != use->stream();
  }
  if (uses.size() >= 8) {
    const OutsideCapture outside;
    std::erase_if(uses, [](const auto& known) { return known->is_finished(); });
  }
  uses.push_back(use);
  return is_new;
}

/// Waits on the host, unless a capture makes that impossible for now.
inline bool try_to_wait(const StreamUses& uses) {
  for (const auto& use : uses) {
    if (use->is_being_captured()) return false;
  }
  const OutsideCapture outside;
  for (const auto& use : uses) use->wait();
  return true;
}

/// A block of device memory and everything that must finish before it is freed.
struct DeviceBlock {
  void* data = nullptr;
  std::size_t bytes = 0;
  int device = 0;
  bool made_in_capture = false;
  std::shared_ptr<const CudaAllocator> lender;
  std::shared_ptr<StreamUse> first_use;
  StreamUses other_uses;
  /// Set for pinned memory and that from `from_blob`, which have no first use. Letting go of this frees them.
  std::shared_ptr<Storage> owner;

  /// False if that has to wait for a capture to end.
  bool try_to_free() const {
    if (owner) return try_to_wait(other_uses);
    const DeviceScope scope(device);
    const bool is_local = other_uses.empty() && first_use == current_use(device);
    bool capturing = first_use->is_being_captured();
    for (const auto& use : other_uses) capturing |= use->is_being_captured();
    if (capturing && !(made_in_capture && is_local)) return false;
    const OutsideCapture outside;
    if (lender) {
      // Its stream may be gone, so the only sure order is the host's.
      for (const auto& use : other_uses) use->wait();
      lender->deallocate(data, bytes, device, first_use->stream());
    } else if (is_local) {
      succeeded(cudaFreeAsync(data, first_use->stream()));
    } else {
      cudaStream_t reclaimer = device_state(device).reclaimer;
      first_use->precede(reclaimer);
      for (const auto& use : other_uses) use->precede(reclaimer);
      succeeded(cudaFreeAsync(data, reclaimer));
    }
    return true;
  }
};

/// Frees `block`, if any, and those that earlier calls had to leave.
inline void free_blocks(DeviceBlock* block) {
  struct Backlog {
    std::mutex mutex;
    std::vector<DeviceBlock> blocks;
  };
  static auto* const backlog = new Backlog;
  const bool is_left = block && !block->try_to_free();
  std::vector<std::shared_ptr<Storage>> owners;  // let go after the lock, since a deleter may free other tensors
  const std::lock_guard lock(backlog->mutex);
  for (std::size_t i = backlog->blocks.size(); i-- > 0;) {
    if (!backlog->blocks[i].try_to_free()) continue;
    if (backlog->blocks[i].owner) owners.push_back(std::move(backlog->blocks[i].owner));
    backlog->blocks.erase(backlog->blocks.begin() + static_cast<std::ptrdiff_t>(i));
  }
  if (is_left) backlog->blocks.push_back(std::move(*block));
}

class DeviceStorage : public Storage {
 public:
  explicit DeviceStorage(DeviceBlock block) : Storage(block.data), block_(std::move(block)) {}

  ~DeviceStorage() override {
    try {
      if (block_.data) free_blocks(&block_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the runtime has shut down, and the memory has gone with it
    }
  }

  void note_use() const override {
    const std::shared_ptr<StreamUse>& use = current_use(block_.device);
    if (use == block_.first_use || !block_.data) return;
    const std::lock_guard lock(mutex_);
    // The block may have had another owner, whose work is only ordered before the stream that it was allocated for.
    if (add_use(block_.other_uses, use) && use->stream() != block_.first_use->stream() &&
        !is_capturing(use->stream())) {
      block_.first_use->precede(use->stream());
    }
  }

 private:
  mutable DeviceBlock block_;
  mutable std::mutex mutex_;
};

/// Device memory whose owner frees it on the host, and so only once the streams that used it have caught up.
class BorrowedStorage : public Storage {
 public:
  BorrowedStorage(std::shared_ptr<Storage> owner, int device) : Storage(owner->data()) {
    block_.device = device;
    block_.owner = std::move(owner);
  }

  ~BorrowedStorage() override {
    try {
      if (!block_.other_uses.empty()) free_blocks(&block_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the runtime has shut down, so nothing is queued
    }
  }

  void note_use() const override {
    if (block_.device < 0 || block_.device >= count_devices()) return;  // the evaluation is about to say so
    const std::lock_guard lock(mutex_);
    add_use(block_.other_uses, current_use(block_.device));
  }

 private:
  mutable DeviceBlock block_;
  mutable std::mutex mutex_;
};

/// A share in device memory that another library uses on the stream `consumer`, out of tensorkit's sight.
class Loan {
 public:
  Loan(std::shared_ptr<const Storage> storage, int device, cudaStream_t consumer)
      : storage_(std::move(storage)), consumer_(consumer == nullptr ? cudaStreamLegacy : consumer) {
    const DeviceScope scope(device);
    if (consumer_ == current_stream()) return;
    cudaEvent_t ready = nullptr;
    check(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming), "creating an event");
    cudaError_t status = cudaEventRecord(ready, current_stream());
    if (status == cudaSuccess) status = cudaStreamWaitEvent(consumer_, ready);
    succeeded(cudaEventDestroy(ready));
    check(status, "ordering the consumer's stream");
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    const StreamGuard guard{consumer_};
    storage_->note_use();
  }

 private:
  std::shared_ptr<const Storage> storage_;
  cudaStream_t consumer_;
};

inline void* allocate_from_pool(int device, std::size_t bytes, cudaStream_t stream) {
  const DeviceState& state = device_state(device);
  const OutsideCapture outside;  // or a capture on another thread could forbid these calls
  void* data = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&data, bytes, state.pool, stream);
  if (status == cudaErrorMemoryAllocation && !is_capturing(stream)) {
    // Frees that are still queued may make room.
    cudaGetLastError();
    free_blocks(nullptr);
    check(cudaStreamSynchronize(stream), "waiting for the stream");
    check(cudaStreamSynchronize(state.reclaimer), "waiting for memory to be freed");
    check(cudaMemPoolTrimTo(state.pool, 0), "trimming the pool");
    status = cudaMallocFromPoolAsync(&data, bytes, state.pool, stream);
  }
  if (status != cudaErrorMemoryAllocation) check(status, "allocating memory");
  return succeeded(status) ? data : nullptr;
}

inline std::shared_ptr<Storage> allocate_on_device(int device, std::size_t bytes) {
  const DeviceScope scope(device);
  DeviceBlock block;
  block.bytes = bytes;
  block.device = device;
  block.first_use = current_use(device);
  cudaStream_t stream = block.first_use->stream();
  if (bytes > 0) {
    block.made_in_capture = stream != cudaStreamLegacy && is_capturing(stream);
    if (current_allocator()) block.lender = *current_allocator();
    block.data =
        block.lender ? block.lender->allocate(bytes, device, stream) : allocate_from_pool(device, bytes, stream);
    if (!block.data)
      fail<DeviceError>("cuda", "device ", device, " is out of memory while allocating ", bytes, " bytes");
  }
  return std::make_shared<DeviceStorage>(std::move(block));
}

class PinnedMemory : public Storage {
 public:
  explicit PinnedMemory(std::size_t bytes) : Storage(allocate(bytes)) {}

  ~PinnedMemory() override {
    const OutsideCapture outside;
    succeeded(cudaFreeHost(data()));
  }

 private:
  static void* allocate(std::size_t bytes) {
    const OutsideCapture outside;
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes == 0 ? 1 : bytes, cudaHostAllocPortable), "allocating pinned memory");
    return data;
  }
};

/// Lets go of `owner` only after the copies that use it, which cannot be waited for while their stream is captured.
class PinnedStorage : public Storage {
 public:
  explicit PinnedStorage(std::shared_ptr<Storage> owner) : Storage(owner->data()) { block_.owner = std::move(owner); }

  ~PinnedStorage() override {
    try {
      if (!block_.other_uses.empty()) free_blocks(&block_);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the runtime has shut down, so nothing is queued
    }
  }

  /// A copy to or from `device` is about to be queued.
  void note_copy(int device) const {
    if (device < 0 || device >= count_devices()) return;  // the copy is about to say so
    const std::lock_guard lock(mutex_);
    add_use(block_.other_uses, current_use(device));
  }

 private:
  mutable DeviceBlock block_;
  mutable std::mutex mutex_;
};

inline std::shared_ptr<Storage> allocate_pinned(std::size_t bytes) {
  return std::make_shared<PinnedStorage>(std::make_shared<PinnedMemory>(bytes));
}

inline std::shared_ptr<Storage> borrow_pinned(std::shared_ptr<Storage> owner) {
  return std::make_shared<PinnedStorage>(std::move(owner));
}

}  // namespace detail

/// While it lives, this thread's device memory, temporaries included, comes from `allocator`. Each block goes back to
/// the allocator that it came from, whenever it is freed. Guards nest.
class AllocatorGuard {
 public:
  explicit AllocatorGuard(CudaAllocator allocator) : allocator_(std::make_shared<CudaAllocator>(std::move(allocator))) {
    if (!allocator_->allocate || !allocator_->deallocate) {
      detail::fail<ValueError>("AllocatorGuard", "the allocator needs both allocate and deallocate");
    }
    outer_ = std::exchange(detail::current_allocator(), &allocator_);
  }
  AllocatorGuard(const AllocatorGuard&) = delete;
  AllocatorGuard& operator=(const AllocatorGuard&) = delete;
  ~AllocatorGuard() { detail::current_allocator() = outer_; }

 private:
  std::shared_ptr<const CudaAllocator> allocator_;
  const std::shared_ptr<const CudaAllocator>* outer_ = nullptr;
};

}  // namespace tensorkit
