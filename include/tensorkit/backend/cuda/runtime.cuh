#pragma once

// Checked calls to the CUDA runtime, and what is known of each device.
//
// Each shared library may have a static runtime of its own, which knows only that library's kernels and last error. So
// a function that deals in either is hidden, or the dynamic linker could put another library's copy in its place.

#include <cstdint>
#include <memory>
#include <mutex>

#include <cuda_runtime.h>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/core/error.hpp>

namespace tensorkit::detail {

[[gnu::visibility("hidden")]] inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would report it again
  fail<DeviceError>("cuda", action, " failed: ", cudaGetErrorString(status));
}

/// For destructors, which cannot throw, and may run after the runtime has shut down.
[[gnu::visibility("hidden")]] inline bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

inline int count_devices() {
  static const int count = [] {
    int found = 0;
    return succeeded(cudaGetDeviceCount(&found)) ? found : 0;
  }();
  return count;
}

/// Makes a device current, and restores the caller's.
class DeviceScope {
 public:
  explicit DeviceScope(int device) {
    if (device < 0 || device >= count_devices()) {
      fail<DeviceError>("cuda", "there is no device ", device, ": the driver, if there is one, reports ",
                        count_devices());
    }
    check(cudaGetDevice(&previous_), "asking for the current device");
    switched_ = previous_ != device;
    if (switched_) check(cudaSetDevice(device), "selecting the device");
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (switched_) succeeded(cudaSetDevice(previous_));
  }

 private:
  int previous_ = 0;
  bool switched_ = false;
};

/// Allows this thread's housekeeping calls while a graph is being captured. They touch no captured stream.
class OutsideCapture {
 public:
  OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { succeeded(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  // Asking of the default stream fails while a stream that synchronises with it is capturing.
  return !succeeded(cudaStreamIsCapturing(stream, &status)) || status != cudaStreamCaptureStatusNone;
}

/// Only there to be asked which architecture the program's kernels were compiled for.
template <int = 0>
__global__ void probe_kernel() {}

[[gnu::visibility("hidden")]] inline bool has_cluster_code(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  return attributes.ptxVersion >= 90;
}

struct DeviceState {
  GpuProfile profile;
  cudaMemPool_t pool = nullptr;
  /// Frees memory that other streams have used, so that no stream of the caller's has to wait for another.
  cudaStream_t reclaimer = nullptr;
  std::once_flag once;

  void set_up(int device) {
    const DeviceScope scope(device);
    const OutsideCapture outside;
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, which, device), "reading the device's properties");
      return value;
    };
    profile = profile_for(
        attribute(cudaDevAttrMultiProcessorCount), attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        attribute(cudaDevAttrClusterLaunch) != 0 && has_cluster_code(reinterpret_cast<const void*>(&probe_kernel<>)));
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
    std::uint64_t keep_everything = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything), "setting up the pool");
    check(cudaStreamCreateWithFlags(&reclaimer, cudaStreamNonBlocking), "creating a stream");
  }
};

/// Never destroyed, since static tensors may outlive any other object.
inline DeviceState& device_state(int device) {
  static DeviceState* const states = new DeviceState[static_cast<std::size_t>(count_devices()) + 1];
  if (device < 0 || device >= count_devices()) DeviceScope{device};  // throws
  // Not a lambda: std::call_once is always exported, so another library's copy of it would name that one's `states`.
  std::call_once(states[device].once, &DeviceState::set_up, &states[device], device);
  return states[device];
}

}  // namespace tensorkit::detail
