#pragma once

// Each thread's current stream, and the bad indices that kernels report on each stream.

#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime.cuh>
#include <tensorkit/expr/reindex.hpp>

namespace tensorkit {
namespace detail {

/// The work queued on a stream under one guard. It can be waited for even after the stream has been destroyed.
class StreamUse {
 public:
  StreamUse(cudaStream_t stream, int device) : stream_(stream), device_(device) {}
  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse() {
    if (event_) succeeded(cudaEventDestroy(event_));
  }

  cudaStream_t stream() const { return stream_; }
  int device() const { return device_; }

  /// The guard is ending: after this the stream is not touched.
  void close() {
    const std::lock_guard lock(mutex_);
    record();
    open_ = false;
  }

  /// Whether the work cannot be waited for just now, because its stream is being captured.
  bool is_being_captured() {
    const std::lock_guard lock(mutex_);
    return open_ && is_capturing(stream_);
  }

  bool is_finished() {
    const std::lock_guard lock(mutex_);
    return !open_ && (!event_ || succeeded(cudaEventQuery(event_)));
  }

  /// Makes `waiter` wait for the work queued so far.
  void precede(cudaStream_t waiter) {
    const std::lock_guard lock(mutex_);
    if (open_) record();
    if (event_) succeeded(cudaStreamWaitEvent(waiter, event_));
  }

  void wait() {
    const std::lock_guard lock(mutex_);
    if (open_) record();
    if (event_) succeeded(cudaEventSynchronize(event_));
  }

 private:
  void record() {
    int current = device_;
    if (!succeeded(cudaGetDevice(&current)) || (current != device_ && !succeeded(cudaSetDevice(device_)))) return;
    if (!is_capturing(stream_) && (event_ || succeeded(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)))) {
      succeeded(cudaEventRecord(event_, stream_));
    }
    if (current != device_) succeeded(cudaSetDevice(current));
  }

  cudaStream_t stream_;
  int device_;
  cudaEvent_t event_ = nullptr;
  bool open_ = true;
  std::mutex mutex_;
};

struct GuardState {
  cudaStream_t stream;
  std::shared_ptr<StreamUse> use;  // made on first use
};

inline GuardState*& current_guard() {
  thread_local GuardState* guard = nullptr;
  return guard;
}

}  // namespace detail

/// The stream that this thread's CUDA work goes to, for launching one's own kernels in order with it.
inline cudaStream_t current_stream() {
  return detail::current_guard() ? detail::current_guard()->stream : cudaStreamLegacy;
}

namespace detail {

inline const std::shared_ptr<StreamUse>& current_use(int device) {
  if (current_stream() != cudaStreamLegacy) {
    GuardState& guard = *current_guard();
    if (!guard.use) guard.use = std::make_shared<StreamUse>(guard.stream, device);
    return guard.use;
  }
  static const std::shared_ptr<StreamUse>* const defaults = [] {
    auto* uses = new std::shared_ptr<StreamUse>[static_cast<std::size_t>(count_devices())];
    for (int d = 0; d < count_devices(); ++d) uses[d] = std::make_shared<StreamUse>(cudaStreamLegacy, d);
    return uses;
  }();
  return defaults[device];
}

/// One IndexFault for each stream that has run a kernel with checked indices. They are in host memory that kernels
/// write to directly, so looking at one waits for nothing.
class FaultTable {
 public:
  static FaultTable& instance() {
    static auto* const table = new FaultTable;
    return *table;
  }

  IndexFault* for_current_stream(int device) {
    const std::lock_guard lock(mutex_);
    if (IndexFault* fault = find(device)) return fault;
    constexpr std::size_t per_page = 256;
    if (entries_.size() % per_page == 0) {
      const OutsideCapture outside;
      check(cudaHostAlloc(&page_, per_page * sizeof(IndexFault), cudaHostAllocMapped | cudaHostAllocPortable),
            "allocating pinned memory");
    }
    entries_.push_back({current_stream(), device, new (page_ + entries_.size() % per_page) IndexFault});
    return entries_.back().fault;
  }

  /// Throws the current stream's fault, if any, once.
  void throw_pending(int device) {
    const std::lock_guard lock(mutex_);
    volatile IndexFault* fault = find(device);
    if (!fault || fault->code == 0) return;
    const IndexFault found{fault->index, fault->code};
    fault->code = 0;
    found.throw_if_set();
  }

 private:
  struct Entry {
    cudaStream_t stream;
    int device;
    IndexFault* fault;
  };

  IndexFault* find(int device) const {
    for (const Entry& entry : entries_) {
      if (entry.stream == current_stream() && entry.device == device) return entry.fault;
    }
    return nullptr;
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  IndexFault* page_ = nullptr;
};

}  // namespace detail

/// While it lives, this thread's CUDA work goes to `stream`, which must outlive it. Guards nest.
class StreamGuard {
 public:
  explicit StreamGuard(cudaStream_t stream)
      : state_{stream == nullptr ? cudaStreamLegacy : stream, nullptr},
        outer_(std::exchange(detail::current_guard(), &state_)) {}
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard() {
    detail::current_guard() = outer_;
    if (state_.use.use_count() > 1) state_.use->close();
  }

 private:
  detail::GuardState state_;
  detail::GuardState* outer_;
};

}  // namespace tensorkit
