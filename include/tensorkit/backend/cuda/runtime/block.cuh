#pragma once

// Decides when a block of memory may be freed: after the work of every stream that used it, and once no graph that
// holds its address can run.
//
// Each block records the streams and graphs that use it. Usually there is one stream, and the block is freed in that
// stream's order at no cost. If there are several, a separate stream waits for them all and frees it, so that none of
// the user's streams waits for another. A block that cannot be freed yet goes to a backlog, which is retried later.

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime/capture.cuh>
#include <tensorkit/backend/cuda/runtime/faults.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/inline_vector.hpp>

namespace tensorkit {

/// A source of device memory other than tensorkit's pool.
struct CudaAllocator {
  /// Memory aligned to 16 bytes that work queued on `stream` from now on may use. Throws, or returns null, on failure.
  std::function<void*(std::size_t bytes, int device, cudaStream_t stream)> allocate;
  /// Called once all use of the memory is ordered before later work on `stream`, and on the stream that it was
  /// allocated for. They are the same unless that one may have been destroyed.
  std::function<void(void* data, std::size_t bytes, int device, cudaStream_t stream)> deallocate;
};

namespace detail::cuda {

struct DeviceBlock {
  void* data = nullptr;
  std::size_t bytes = 0;
  int device = 0;
  /// The allocator that the block came from, or null for the device's pool.
  std::shared_ptr<const CudaAllocator> lender;
  /// The owner of pinned memory or of memory from `from_blob`. Releasing the owner frees the memory.
  std::shared_ptr<Storage> owner;
  /// The stream in whose order the block was allocated. Null if it was ready for every stream from the start.
  std::shared_ptr<StreamUse> first_use;
  std::vector<std::shared_ptr<StreamUse>> other_uses;
  std::vector<std::shared_ptr<CapturedGraph>> graphs;
  /// Set if the block was allocated during a capture of this stream, and has been used nowhere else.
  cudaStream_t captured_stream = nullptr;

  [[gnu::noinline]] ~DeviceBlock() = default;

  [[gnu::cold, gnu::noinline]] void add_use(const std::shared_ptr<StreamUse>& use) {
    captured_stream = nullptr;
    if (is_among(use, other_uses)) return;
    bool is_ordered = !first_use || first_use->shares_stream_with(*use);
    for (auto& known : other_uses) {
      if (!known->shares_stream_with(*use)) continue;
      is_ordered = true;
      if (known->is_open()) continue;
      known = use;  // whose work comes later on the same stream
      return;
    }
    if (!is_ordered) {
      // The block may have had another owner, whose work is only ordered before the stream that it was allocated for.
      const DeviceScope scope(use->device());
      first_use->precede(use->stream());
    }
    if (other_uses.size() >= 8) drop_if(other_uses, [](const auto& known) { return known->is_finished(); });
    other_uses.push_back(use);
  }

  [[gnu::cold, gnu::noinline]] void add_graph(const std::shared_ptr<CapturedGraph>& graph) {
    const bool is_known = is_among(graph, graphs);
    if (!is_known || captured_stream != current_stream()) captured_stream = nullptr;
    if (is_known) return;
    // A graph cannot be ordered after the stream that the block was allocated for, so the host waits in its place.
    if (first_use && first_use->stream() != current_stream()) first_use->wait();
    drop_if(graphs, [](const auto& known) { return !known->can_run(); });
    graphs.push_back(graph);
  }

  /// Returns whether a graph or a stranded use holds the block, so that freeing it must wait for `has_frees_to_retry`.
  [[gnu::noinline]] bool is_held() const {
    for (const auto& graph : graphs) {
      if (graph->can_run()) return true;
    }
    return any_use([](const StreamUse& use) { return use.is_stranded(); });
  }

  /// Frees the block, or returns false if that must be put off. After success the caller releases `owner`.
  bool try_to_free() const {
    if (owner && other_uses.empty() && graphs.empty()) return true;
    const DeviceScope scope(device);
    if (is_held() || any_use([](StreamUse& use) { return use.is_being_captured(); })) return false;
    if (owner || lender) {
      if (is_current_stream_capturing(device)) return false;  // a deleter that calls cudaFree would break the capture
      // Other owners than the pool may reuse the memory on any stream, so the only sure order is the host's.
      for (const auto& use : other_uses) use->wait();
    }
    if (owner) return true;
    const OutsideCapture outside;
    if (lender) {
      lender->deallocate(data, bytes, device, stream_after_uses());
    } else {
      check(cudaFreeAsync(data, stream_after_uses()), "freeing memory");
    }
    return true;
  }

 private:
  template <class Test>
  bool any_use(Test test) const {
    for (const auto& use : other_uses) {
      if (test(*use)) return true;
    }
    return first_use && test(*first_use);
  }

  /// Returns a live stream whose later work follows all the uses that the host has not waited for.
  cudaStream_t stream_after_uses() const {
    if (!first_use && lender) return device_state(device).side_stream;
    if (first_use && (lender || other_uses.empty()) && is_at_hand(first_use)) return first_use->stream();
    cudaStream_t reclaimer = device_state(device).reclaimer;
    if (first_use) first_use->precede(reclaimer);
    if (!lender) {
      for (const auto& use : other_uses) use->precede(reclaimer);
    }
    return reclaimer;
  }
};

/// Holds the blocks that no tensor refers to any longer, but that could not be freed yet.
class Backlog {
 public:
  static Backlog& instance() {
    static auto* const backlog = new Backlog;
    return *backlog;
  }

  /// Frees `block`, or keeps it for `retry`.
  [[gnu::noinline]] void release(std::unique_ptr<DeviceBlock> block) noexcept {
    try {
      if (block->try_to_free()) return;
      const std::lock_guard lock(mutex_);
      if (!block->is_held()) has_frees_to_retry = true;
      blocks_.push_back(nullptr);  // first, since this may throw
      blocks_.back() = block.release();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the context has failed or shut down, so nothing more will run
    }
  }

  void retry() {
    if (has_frees_to_retry && has_frees_to_retry.exchange(false)) release_those_not_held();
  }

  /// Returns a block that earlier work in the same capture of the same stream has finished with, so that a graph reuses
  /// its temporaries. It is the smallest that can stand in for `wanted`, and at most twice its size. Null if none fits.
  [[gnu::cold]] std::unique_ptr<DeviceBlock> take_spare(const DeviceBlock& wanted) {
    const std::lock_guard lock(mutex_);
    DeviceBlock** best = nullptr;
    for (DeviceBlock*& block : blocks_) {
      const bool fits = block->captured_stream == wanted.captured_stream && block->graphs == wanted.graphs &&
                        block->device == wanted.device && block->lender == wanted.lender &&
                        block->bytes >= wanted.bytes && block->bytes / 2 <= wanted.bytes;
      if (fits && (!best || block->bytes < (*best)->bytes)) best = &block;
    }
    if (!best) return nullptr;
    std::unique_ptr<DeviceBlock> spare(std::exchange(*best, blocks_.back()));
    blocks_.truncate(blocks_.size() - 1);
    return spare;
  }

 private:
  using Blocks = InlineVector<DeviceBlock*, 8>;

  [[gnu::cold, gnu::noinline]] void release_those_not_held() {
    Blocks ready;  // freed after the lock, since a deleter may free other tensors
    {
      const std::lock_guard lock(mutex_);
      int kept = 0;
      for (DeviceBlock* const block : blocks_) {
        if (block->is_held()) {
          blocks_[kept++] = block;
        } else {
          ready.push_back(block);
        }
      }
      blocks_.truncate(kept);
    }
    for (DeviceBlock* const block : ready) release(std::unique_ptr<DeviceBlock>(block));
  }

  std::mutex mutex_;
  Blocks blocks_;  // It owns them.
};

/// Storage that notes the streams and graphs which use its block, and the checks that its values depend on.
class TrackedStorage : public Storage {
 public:
  explicit TrackedStorage(std::unique_ptr<DeviceBlock> block) : Storage(block->data), block_(std::move(block)) {}

  ~TrackedStorage() override {
    if (!block_->data) return;
    Backlog::instance().release(std::move(block_));
    Backlog::instance().retry();
  }

  void note_use() const override {
    note_use_on(block_->device);
    FaultTable::instance().inherit(block_->device, suspects_);
  }

  void note_result() const override {
    if (block_->data) FaultTable::instance().pass_on(block_->device, suspects_);
  }

 protected:
  /// Records that work which uses the memory is about to be queued on the current stream of `device`.
  void note_use_on(int device) const {
    if (!block_->data) return;
    require_device(device);
    if (is_current_stream_capturing(device)) {
      const std::shared_ptr<CapturedGraph> graph = CapturedGraph::current(device);
      const std::lock_guard lock(mutex_);
      block_->add_graph(graph);
    } else if (const std::shared_ptr<StreamUse>& use = current_use(device); use != block_->first_use) {
      const std::lock_guard lock(mutex_);
      block_->add_use(use);
    }
  }

  std::unique_ptr<DeviceBlock> block_;
  mutable std::mutex mutex_;

 private:
  mutable Suspects suspects_;
};

/// Returns a block for memory that `owner` frees on the host.
inline std::unique_ptr<DeviceBlock> block_owned_by(std::shared_ptr<Storage> owner, int device) {
  auto block = std::make_unique<DeviceBlock>();
  block->data = owner->data();
  block->device = device;
  block->owner = std::move(owner);
  return block;
}

}  // namespace detail::cuda
}  // namespace tensorkit
