#pragma once

// Checked calls to the CUDA runtime, and what is known of each device.
//
// Each shared library may have a static runtime of its own, which knows only that library's kernels and last error. So
// a function that deals in either is hidden, or the dynamic linker could put another library's copy in its place.

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/driver.cuh>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/inline_vector.hpp>

namespace tensorkit::detail::cuda {

/// The runtime keeps each thread's last error until it is read, and CUB would take it for a failure of its own.
[[gnu::visibility("hidden")]] inline void clear_last_error() { cudaGetLastError(); }

[[gnu::noinline, gnu::visibility("hidden")]] inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  clear_last_error();
  fail<DeviceError>("cuda", action, " failed: ", cudaGetErrorString(status),
                    status == cudaErrorInvalidResourceHandle ? "; is the current stream another device's?" : "");
}

/// Returns whether a call succeeded, and clears its error. Destructors use it, because they cannot throw and may run
/// after the runtime has shut down.
[[gnu::visibility("hidden")]] inline bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) clear_last_error();
  return status == cudaSuccess;
}

[[gnu::noinline]] inline int count_devices() {
  static const int count = [] {
    int found = 0;
    return succeeded(cudaGetDeviceCount(&found)) ? found : 0;
  }();
  return count;
}

[[gnu::noinline]] inline void require_device(int device) {
  if (device < 0 || device >= count_devices()) {
    fail<DeviceError>("cuda", "there is no device ", device, ": the driver, if there is one, reports ",
                      count_devices());
  }
}

/// Makes a device current, and then restores the caller's. It pushes a context, because restoring with cudaSetDevice
/// would create a context on device 0 for a thread that had none. Most other runtime calls would do that too, so they
/// must be made inside a scope.
class DeviceScope {
 public:
  [[gnu::noinline]] explicit DeviceScope(int device) {
    require_device(device);
    const int bound = bound_device();
    if (bound == device) return;
    // The runtime would give this thread device 0 anyway, and leaving it there spares each later call a microsecond.
    const bool stays = bound < 0 && device == 0;
    check(driver().push_context(primary_context(device)), "selecting the device");
    pushed_ = !stays;
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  [[gnu::noinline]] ~DeviceScope() {
    CUcontext popped = nullptr;
    if (pushed_) driver().pop_context(&popped);
  }

 private:
  static CUcontext primary_context(int device) {
    static auto* const contexts = new std::atomic<CUcontext>[static_cast<std::size_t>(count_devices())];
    CUcontext context = contexts[device];
    if (!context) {
      check(driver().retain_primary_context(&context, device), "starting the device");
      contexts[device] = context;
    }
    return context;
  }

  bool pushed_ = false;
};

/// Allows this thread's housekeeping calls while a graph is being captured. They touch no captured stream.
class OutsideCapture {
 public:
  [[gnu::noinline]] OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  [[gnu::noinline]] ~OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  // Asking of the default stream fails while a stream that synchronises with it is capturing.
  return !succeeded(cudaStreamIsCapturing(stream, &status)) || status != cudaStreamCaptureStatusNone;
}

/// An empty kernel, whose attributes tell which architecture the program's kernels were compiled for.
template <int = 0>
__global__ void probe_kernel() {}

[[gnu::visibility("hidden")]] inline bool has_cluster_code(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes.ptxVersion >= 90;
}

/// Returns the most blocks that a cluster can have if each takes a whole multiprocessor. A MIG slice may allow fewer
/// than the portable 8.
[[gnu::visibility("hidden")]] inline int largest_cluster(const void* kernel, const DeviceProfile& gpu) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_bytes),
        "reserving shared memory");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(gpu.max_cluster));
  config.blockDim = dim3(tuning::max_threads);
  config.dynamicSmemBytes = static_cast<std::size_t>(gpu.block_bytes);
  int blocks = 0;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &config), "asking for the size of clusters");
  return blocks >= gpu.max_cluster ? gpu.max_cluster
                                   : static_cast<int>(std::bit_floor(static_cast<unsigned>(blocks) | 1U));
}

/// The devices that the program has used so far.
class UsedDevices {
 public:
  static UsedDevices& instance() {
    static auto* const devices = new UsedDevices;
    return *devices;
  }

  /// Opens the pools of the used devices to each other, which cudaDeviceEnablePeerAccess does not do.
  void add(int device, cudaMemPool_t pool) {
    const std::lock_guard lock(mutex_);
    for (const Entry& peer : entries_) {
      grant_access({device, pool}, peer.device);
      grant_access(peer, device);
    }
    entries_.push_back({device, pool});
  }

  /// Returns the first device that was used, or 0 if none has been.
  int first() {
    const std::lock_guard lock(mutex_);
    return entries_.empty() ? 0 : entries_[0].device;
  }

 private:
  struct Entry {
    int device;
    cudaMemPool_t pool;
  };

  static void grant_access(const Entry& owner, int peer) {
    int can_access = 0;
    check(cudaDeviceCanAccessPeer(&can_access, peer, owner.device), "asking about peer access");
    if (can_access == 0 || !owner.pool) return;
    cudaMemAccessDesc access{};
    access.location.type = cudaMemLocationTypeDevice;
    access.location.id = peer;
    access.flags = cudaMemAccessFlagsProtReadWrite;
    // A device takes only so many peers. Those beyond that go without, since tensorkit's own kernels need none.
    succeeded(cudaMemPoolSetAccess(owner.pool, &access, 1));
  }

  std::mutex mutex_;
  InlineVector<Entry, 8> entries_;
};

struct DeviceState {
  DeviceProfile profile;
  /// Whether the device reads pageable host memory in place, as on Grace Hopper, so that a copy need not stage it.
  bool reads_pageable_memory = false;
  /// The device's memory pool. It is null if the device has none, as on some virtual GPUs.
  cudaMemPool_t pool = nullptr;
  /// Frees memory that other streams have used, so that no stream of the caller's has to wait for another.
  cudaStream_t reclaimer = nullptr;
  /// Allocates memory for a stream that is being captured.
  cudaStream_t side_stream = nullptr;
  std::once_flag once;

  [[gnu::cold]] void set_up(int device) {
    const DeviceScope scope(device);
    const OutsideCapture outside;
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, which, device), "reading the device's properties");
      return value;
    };
    const auto* const probe = reinterpret_cast<const void*>(&probe_kernel<>);
    profile = profile_for(attribute(cudaDevAttrMultiProcessorCount), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                          attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
                          attribute(cudaDevAttrClusterLaunch) != 0 && has_cluster_code(probe));
    if (profile.max_cluster > 1) profile.max_cluster = largest_cluster(probe, profile);
    reads_pageable_memory = attribute(cudaDevAttrPageableMemoryAccessUsesHostPageTables) != 0;
    if (attribute(cudaDevAttrMemoryPoolsSupported) != 0) create_pool(device);
    check(cudaStreamCreateWithFlags(&reclaimer, cudaStreamNonBlocking), "creating a stream");
    check(cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking), "creating a stream");
    UsedDevices::instance().add(device, pool);
  }

  void create_pool(int device) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
    std::uint64_t keep_everything = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything), "setting up the pool");
  }
};

/// Returns a device's state, which is set up on first use. It is never destroyed, since static tensors may outlive any
/// other object.
[[gnu::noinline]] inline DeviceState& device_state(int device) {
  static DeviceState* const states = new DeviceState[static_cast<std::size_t>(count_devices()) + 1];
  require_device(device);
  // This must not be a lambda: std::call_once is always exported, so another library's copy of it would name that
  // library's `states`.
  std::call_once(states[device].once, &DeviceState::set_up, &states[device], device);
  return states[device];
}

}  // namespace tensorkit::detail::cuda
