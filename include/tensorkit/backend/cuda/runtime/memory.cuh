#pragma once

// Allocates device memory, and lends it to other libraries.
//
// Memory comes from a stream-ordered pool for each device (cudaMallocFromPoolAsync), so neither allocating nor freeing
// waits for the GPU. An AllocatorGuard substitutes the user's allocator. block.cuh decides when memory may be freed.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime/block.cuh>
#include <tensorkit/backend/cuda/runtime/capture.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>

namespace tensorkit {
namespace detail::cuda {

/// Returns this thread's allocator, or null for the pool. It is exported, or a shared library that hides its symbols
/// would not see its caller's AllocatorGuard.
[[gnu::visibility("default"), gnu::abi_tag("v2")]] inline const std::shared_ptr<const CudaAllocator>*&
current_allocator() {
  thread_local const std::shared_ptr<const CudaAllocator>* allocator = nullptr;
  return allocator;
}

/// Returns `data`, or null if `status` says that the device is out of memory. Throws for any other error.
inline void* memory_or_null(cudaError_t status, void* data) {
  if (status != cudaErrorMemoryAllocation) check(status, "allocating memory");
  return succeeded(status) ? data : nullptr;
}

/// Returns an allocator that calls cudaMalloc and cudaFree, for a device without memory pools.
inline const std::shared_ptr<const CudaAllocator>& synchronous_allocator() {
  static const auto* const allocator = new std::shared_ptr<const CudaAllocator>(
      new CudaAllocator{.allocate =
                            [](std::size_t bytes, int /*device*/, cudaStream_t /*stream*/) {
                              const OutsideCapture outside;
                              void* data = nullptr;
                              const cudaError_t status = cudaMalloc(&data, bytes);
                              return memory_or_null(status, data);
                            },
                        .deallocate =
                            [](void* data, std::size_t /*bytes*/, int /*device*/, cudaStream_t stream) {
                              check(cudaStreamSynchronize(stream), "waiting for the stream");
                              check(cudaFree(data), "freeing memory");
                            }});
  return *allocator;
}

inline void* allocate_from_pool(const DeviceState& state, std::size_t bytes, cudaStream_t stream) {
  const OutsideCapture outside;  // or a capture on another thread could forbid these calls
  void* data = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&data, bytes, state.pool, stream);
  if (status == cudaErrorMemoryAllocation) {
    // Frees that are still queued may make room.
    clear_last_error();
    Backlog::instance().retry();
    check(cudaStreamSynchronize(stream), "waiting for the stream");
    check(cudaStreamSynchronize(state.reclaimer), "waiting for memory to be freed");
    check(cudaMemPoolTrimTo(state.pool, 0), "trimming the pool");
    status = cudaMallocFromPoolAsync(&data, bytes, state.pool, stream);
  }
  return memory_or_null(status, data);
}

/// Returns memory for `block` that `stream` may use from now on, or null if there is none.
inline void* try_to_allocate(const DeviceState& state, const DeviceBlock& block, cudaStream_t stream) {
  if (!block.lender) return allocate_from_pool(state, block.bytes, stream);
  void* const data = block.lender->allocate(block.bytes, block.device, stream);
  if (!data) clear_last_error();
  if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0) {
    block.lender->deallocate(data, block.bytes, block.device, stream);
    fail<ValueError>("AllocatorGuard", "the allocator returned memory that is not aligned to 16 bytes");
  }
  return data;
}

inline void allocate_in_stream_order(const DeviceState& state, DeviceBlock& block) {
  block.first_use = current_use(block.device);
  block.data = try_to_allocate(state, block, current_stream());
  if (!block.data && StrandedUses::instance().wait_for_those_on(block.device)) {
    Backlog::instance().retry();
    block.data = try_to_allocate(state, block, current_stream());
  }
}

/// Allocates during a capture. A captured allocation would be repeated by each replay, and would fail if a tensor still
/// held the previous one. So the memory is allocated at once, outside the capture, and the graph keeps it alive.
[[gnu::cold]] inline void allocate_for_graph(const DeviceState& state, std::unique_ptr<DeviceBlock>& block) {
  block->graphs.push_back(CapturedGraph::current(block->device));
  block->captured_stream = current_stream();
  if (std::unique_ptr<DeviceBlock> spare = Backlog::instance().take_spare(*block)) {
    block = std::move(spare);
    return;
  }
  const OutsideCapture outside;
  block->data = try_to_allocate(state, *block, state.side_stream);
  check(cudaStreamSynchronize(state.side_stream), "allocating memory");
}

inline std::shared_ptr<Storage> allocate_on_device(int device, std::size_t bytes) {
  const DeviceScope scope(device);
  auto block = std::make_unique<DeviceBlock>();
  block->bytes = bytes;
  block->device = device;
  if (bytes > 0) {
    const DeviceState& state = device_state(device);
    if (current_allocator()) {
      block->lender = *current_allocator();
    } else if (!state.pool) {
      block->lender = synchronous_allocator();
    }
    is_current_stream_capturing(device) ? allocate_for_graph(state, block) : allocate_in_stream_order(state, *block);
    if (!block->data) {
      fail<DeviceError>("cuda", "device ", device, " is out of memory while allocating ", bytes, " bytes");
    }
  }
  return std::make_shared<TrackedStorage>(std::move(block));
}

inline std::shared_ptr<Storage> borrow_on_device(int device, std::shared_ptr<Storage> owner) {
  return std::make_shared<TrackedStorage>(block_owned_by(std::move(owner), device));
}

/// Keeps device memory alive while another library uses it on the stream `consumer`. tensorkit cannot see that work, so
/// it treats the memory as used on that stream from the loan's start to its end.
class Loan {
 public:
  Loan(std::shared_ptr<const Storage> storage, int device, cudaStream_t consumer)
      : storage_(std::move(storage)), consumer_(consumer) {
    const DeviceScope scope(device);
    if (consumer_.stream != current_stream()) {
      cudaEvent_t ready = nullptr;
      check(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming), "creating an event");
      cudaError_t status = cudaEventRecord(ready, current_stream());
      if (status == cudaSuccess) status = cudaStreamWaitEvent(consumer_.stream, ready);
      succeeded(cudaEventDestroy(ready));
      check(status, "ordering the consumer's stream");
    }
    note_use();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    try {
      note_use();    // the consumer may have begun or ended a capture since
    } catch (...) {  // NOLINT(bugprone-empty-catch): the context has failed or shut down, so nothing more will run
    }
  }

 private:
  void note_use() {
    const GuardScope scope(consumer_);
    storage_->note_use();
  }

  std::shared_ptr<const Storage> storage_;
  GuardState consumer_;
};

}  // namespace detail::cuda

/// While it lives, this thread's device memory, temporaries included, comes from `allocator`. Each block goes back to
/// the allocator that it came from, whenever it is freed. Guards nest.
class AllocatorGuard {
 public:
  explicit AllocatorGuard(CudaAllocator allocator) : allocator_(std::make_shared<CudaAllocator>(std::move(allocator))) {
    if (!allocator_->allocate || !allocator_->deallocate) {
      detail::fail<ValueError>("AllocatorGuard", "the allocator needs both allocate and deallocate");
    }
    outer_ = std::exchange(detail::cuda::current_allocator(), &allocator_);
  }
  AllocatorGuard(const AllocatorGuard&) = delete;
  AllocatorGuard& operator=(const AllocatorGuard&) = delete;
  ~AllocatorGuard() { detail::cuda::current_allocator() = outer_; }

 private:
  std::shared_ptr<const CudaAllocator> allocator_;
  const std::shared_ptr<const CudaAllocator>* outer_ = nullptr;
};

}  // namespace tensorkit
