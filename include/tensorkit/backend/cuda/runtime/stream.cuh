#pragma once

// Each thread's current stream, and the tracking of work that has been queued on it.
//
// The user owns the streams, and may destroy one as soon as its StreamGuard ends, while tensors that it used live on.
// So tensors refer to a StreamUse and not to the stream. When a guard ends, it records one event that stands for all
// its work, which is far cheaper than an event for each kernel.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <cuda_runtime.h>
#include <pthread.h>

#include <tensorkit/backend/cuda/runtime/runtime.cuh>

namespace tensorkit {
namespace detail::cuda {

/// Set when memory that could not be freed earlier may have become freeable.
inline std::atomic<bool> has_frees_to_retry = false;

// Every CUDA file compiles this runtime. <algorithm> and its unrolled searches would cost each of them a second.
template <class T>
bool is_among(const T& value, const std::vector<T>& list) {
  for (const T& member : list) {
    if (member == value) return true;
  }
  return false;
}

/// Removes the members that satisfy `test`, and reorders the rest. Returns whether there were any.
template <class T, class Test>
bool drop_if(std::vector<T>& list, const Test& test) {
  const std::size_t size = list.size();
  for (std::size_t i = size; i-- > 0;) {
    if (!test(list[i])) continue;
    list[i] = list.back();
    list.pop_back();
  }
  return list.size() < size;
}

/// The work queued on a stream under one guard. It can be waited for even after the stream has been destroyed.
class StreamUse {
 public:
  /// Stands for the legacy default stream of `device`.
  explicit StreamUse(int device) : stream_(cudaStreamLegacy), device_(device) {}

  /// `stream` must not be capturing. Unless it is cudaStreamPerThread, it may be another device's than `device`.
  StreamUse(cudaStream_t stream, int device) : stream_(stream) {
    const DeviceScope scope(device);
    const OutsideCapture outside;
    check(cudaStreamGetId(stream, &id_), "identifying the stream");
    device_ = device_of(stream);
  }

  StreamUse(const StreamUse&) = delete;
  StreamUse& operator=(const StreamUse&) = delete;
  ~StreamUse() {
    if (!event_) return;
    try {
      const DeviceScope scope(device_);
      succeeded(cudaEventDestroy(event_));
    } catch (...) {  // NOLINT(bugprone-empty-catch): the driver has shut down, and the event has gone with it
    }
  }

  /// Returns the stream. cudaStreamPerThread means a different stream on each thread, so other threads get the legacy
  /// stream, which synchronises with it.
  cudaStream_t stream() const {
    return stream_ == cudaStreamPerThread && thread_ != pthread_self() ? cudaStreamLegacy : stream_;
  }
  int device() const { return device_; }
  /// Returns the stream's unique id, or 0 for the legacy default stream.
  unsigned long long id() const { return id_; }

  /// A new stream may get a destroyed one's handle, but never its id.
  bool shares_stream_with(const StreamUse& other) const {
    return stream_ == other.stream_ && id_ == other.id_ && device_ == other.device_;
  }

  /// Marks the end of the work with an event. The stream must be alive now, and need not be afterwards. Without an
  /// event, which a capturing stream cannot take, the use is left stranded: nothing tells when its work is done.
  [[gnu::noinline]] void close() noexcept {
    const std::lock_guard lock(mutex_);
    try {
      const DeviceScope scope(device_);
      state_ = record() ? State::closed : State::stranded;
    } catch (...) {
      state_ = State::stranded;
    }
  }

  bool is_open() const { return state_ == State::open; }
  bool is_stranded() const { return state_ == State::stranded; }

  /// Ends a stranded use once the whole device has been waited for.
  void mark_finished() { state_ = State::closed; }

  /// Whether the work cannot be waited for just now, because its stream is being captured.
  bool is_being_captured() {
    const std::lock_guard lock(mutex_);
    if (state_ != State::open) return false;
    const DeviceScope scope(device_);
    return is_capturing(stream());
  }

  [[gnu::noinline]] bool is_finished() {
    if (state_ != State::closed) return false;
    const DeviceScope scope(device_);
    const OutsideCapture outside;
    return !event_ || succeeded(cudaEventQuery(event_));
  }

  /// Makes `waiter`, a stream of the current device, wait for the work queued so far.
  void precede(cudaStream_t waiter) {
    if (cudaEvent_t event = latest_event()) check(cudaStreamWaitEvent(waiter, event), "ordering two streams");
  }

  [[gnu::noinline]] void wait() {
    const DeviceScope scope(device_);
    const OutsideCapture outside;
    if (cudaEvent_t event = latest_event()) check(cudaEventSynchronize(event), "waiting for a stream");
  }

 private:
  enum class State : std::uint8_t { open, closed, stranded };

  [[gnu::noinline]] cudaEvent_t latest_event() {
    const std::lock_guard lock(mutex_);
    const DeviceScope scope(device_);
    if (state_ == State::open) record();
    return event_;
  }

  /// False if the stream is capturing.
  bool record() {
    if (is_capturing(stream())) return false;
    if (!event_) check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
    check(cudaEventRecord(event_, stream()), "recording an event");
    return true;
  }

  cudaStream_t stream_;
  unsigned long long id_ = 0;
  int device_ = 0;
  pthread_t thread_ = pthread_self();
  cudaEvent_t event_ = nullptr;
  std::atomic<State> state_ = State::open;
  std::mutex mutex_;
};

/// Holds the uses whose guard ended during a capture, and so could record no event. Their streams may have been
/// destroyed since, and waiting for the whole device would break any capture on it. Their memory is therefore held
/// until the stream is seen again or the device runs out of memory.
class StrandedUses {
 public:
  static StrandedUses& instance() {
    static auto* const uses = new StrandedUses;
    return *uses;
  }

  void add(const std::shared_ptr<StreamUse>& use) {
    const std::lock_guard lock(mutex_);
    uses_.push_back(use);
  }

  /// Closes the uses of the same stream as `live`, which proves that the stream still exists.
  [[gnu::noinline]] void close_those_on(const StreamUse& live) {
    const std::lock_guard lock(mutex_);
    for (const auto& use : uses_) {
      if (use->shares_stream_with(live)) use->close();
    }
    drop_closed();
  }

  /// Waits for the whole of `device`, which is current and out of memory, if it has stranded uses. Returns whether it
  /// had any.
  [[gnu::noinline]] bool wait_for_those_on(int device) {
    const std::lock_guard lock(mutex_);
    bool has_waited = false;
    for (const auto& use : uses_) {
      if (use->device() != device) continue;
      if (!std::exchange(has_waited, true)) check(cudaDeviceSynchronize(), "waiting for the device");
      use->mark_finished();
    }
    drop_closed();
    return has_waited;
  }

 private:
  void drop_closed() {
    if (drop_if(uses_, [](const auto& use) { return !use->is_stranded(); })) has_frees_to_retry = true;
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<StreamUse>> uses_;
};

/// Distinguishes a captured stream from later streams that get the same handle. Asking for the stream's id would break
/// the capture, so that is put off until the guard ends.
struct StreamIdentity {
  int device = 0;
  std::atomic<unsigned long long> id = 0;

  bool may_have_id(unsigned long long other) const { return id == 0 || id == other; }

  void learn(cudaStream_t stream) noexcept {
    try {
      const DeviceScope scope(device);
      if (!is_capturing(stream)) id = StreamUse(stream, device).id();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the context has failed or shut down, so nothing more will run
    }
  }
};

struct GuardState {
  explicit GuardState(cudaStream_t handle) : stream(handle == nullptr ? cudaStreamLegacy : handle) {}
  GuardState(const GuardState&) = delete;
  GuardState& operator=(const GuardState&) = delete;
  ~GuardState() {
    if (identity) identity->learn(stream);
    for (const auto& use : uses) {
      if (use.use_count() <= 1) continue;
      use->close();
      use->is_stranded() ? StrandedUses::instance().add(use) : StrandedUses::instance().close_those_on(*use);
    }
  }

  const std::shared_ptr<StreamIdentity>& identity_on(int device) {
    if (!identity) identity = std::make_shared<StreamIdentity>();
    identity->device = device;
    return identity;
  }

  cudaStream_t stream;
  std::shared_ptr<StreamIdentity> identity;
  /// The guard's use of each device, which is created on first use outside a capture.
  std::vector<std::shared_ptr<StreamUse>> uses;
};

/// Returns this thread's innermost guard. It is exported, or a shared library that hides its symbols would not see its
/// caller's guard. The ABI tag separates libraries that were built with different layouts of this state, so change it,
/// here and on the other exports, whenever the layout changes.
[[gnu::visibility("default"), gnu::abi_tag("v2")]] inline GuardState*& current_guard() {
  thread_local GuardState* guard = nullptr;
  return guard;
}

/// Makes `state` this thread's current guard while it lives.
class GuardScope {
 public:
  explicit GuardScope(GuardState& state) : outer_(std::exchange(current_guard(), &state)) {}
  GuardScope(const GuardScope&) = delete;
  GuardScope& operator=(const GuardScope&) = delete;
  ~GuardScope() { current_guard() = outer_; }

 private:
  GuardState* outer_;
};

}  // namespace detail::cuda

/// The stream that this thread's CUDA work goes to, for launching one's own kernels in order with it.
inline cudaStream_t current_stream() {
  return detail::cuda::current_guard() ? detail::cuda::current_guard()->stream : cudaStreamLegacy;
}

namespace detail::cuda {

/// Returns the use that new work on `device` belongs to. The current stream must not be capturing.
[[gnu::noinline]] inline const std::shared_ptr<StreamUse>& current_use(int device) {
  if (current_stream() != cudaStreamLegacy) {
    GuardState& guard = *current_guard();
    guard.uses.resize(static_cast<std::size_t>(count_devices()));
    std::shared_ptr<StreamUse>& use = guard.uses[static_cast<std::size_t>(device)];
    if (!use) {
      use = std::make_shared<StreamUse>(guard.stream, device);
      StrandedUses::instance().close_those_on(*use);
    }
    return use;
  }
  static const std::shared_ptr<StreamUse>* const defaults = [] {
    auto* uses = new std::shared_ptr<StreamUse>[static_cast<std::size_t>(count_devices())];
    for (int d = 0; d < count_devices(); ++d) uses[d] = std::make_shared<StreamUse>(d);
    return uses;
  }();
  return defaults[device];
}

/// Whether this thread can be sure that the stream of `use` is alive: it is a default stream, or the current guard's.
inline bool is_at_hand(const std::shared_ptr<StreamUse>& use) {
  if (use->stream() == cudaStreamLegacy) return true;
  const GuardState* const guard = current_guard();
  return guard && is_among(use, guard->uses);
}

}  // namespace detail::cuda

/// While it lives, this thread's CUDA work goes to `stream`, which must outlive it. Guards nest.
class StreamGuard {
 public:
  explicit StreamGuard(cudaStream_t stream) : state_(stream) {}

 private:
  detail::cuda::GuardState state_;
  detail::cuda::GuardScope scope_{state_};
};

}  // namespace tensorkit
