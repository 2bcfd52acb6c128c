#pragma once

// Each thread's current stream, and the work that has been queued on it.

#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime.cuh>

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

  /// cudaStreamPerThread names another stream on each thread. Others reach this one's work through the legacy stream,
  /// which synchronises with it.
  cudaStream_t stream() const {
    return stream_ == cudaStreamPerThread && thread_ != std::this_thread::get_id() ? cudaStreamLegacy : stream_;
  }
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
    return open_ && is_capturing(stream());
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
    if (!is_capturing(stream()) && (event_ || succeeded(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)))) {
      succeeded(cudaEventRecord(event_, stream()));
    }
    if (current != device_) succeeded(cudaSetDevice(current));
  }

  cudaStream_t stream_;
  int device_;
  std::thread::id thread_ = std::this_thread::get_id();
  cudaEvent_t event_ = nullptr;
  bool open_ = true;
  std::mutex mutex_;
};

struct GuardState {
  cudaStream_t stream;
  /// By device, and made on first use. An event can be recorded only on a stream of its own device.
  std::vector<std::shared_ptr<StreamUse>> uses;
};

/// Exported, or a shared library that hides its symbols would not see its caller's guard. The tag keeps apart
/// libraries whose tensorkits disagree on the state: change it, here and on the other exports, with the layout.
[[gnu::visibility("default"), gnu::abi_tag("v1")]] inline GuardState*& current_guard() {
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
    guard.uses.resize(static_cast<std::size_t>(count_devices()));
    std::shared_ptr<StreamUse>& use = guard.uses[static_cast<std::size_t>(device)];
    if (!use) use = std::make_shared<StreamUse>(guard.stream, device);
    return use;
  }
  static const std::shared_ptr<StreamUse>* const defaults = [] {
    auto* uses = new std::shared_ptr<StreamUse>[static_cast<std::size_t>(count_devices())];
    for (int d = 0; d < count_devices(); ++d) uses[d] = std::make_shared<StreamUse>(cudaStreamLegacy, d);
    return uses;
  }();
  return defaults[device];
}

}  // namespace detail

/// While it lives, this thread's CUDA work goes to `stream`, which must outlive it. Guards nest.
class StreamGuard {
 public:
  explicit StreamGuard(cudaStream_t stream)
      : state_{stream == nullptr ? cudaStreamLegacy : stream, {}},
        outer_(std::exchange(detail::current_guard(), &state_)) {}
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard() {
    detail::current_guard() = outer_;
    for (const auto& use : state_.uses) {
      if (use.use_count() > 1) use->close();
    }
  }

 private:
  detail::GuardState state_;
  detail::GuardState* outer_;
};

}  // namespace tensorkit
