#pragma once

// Helpers for the kernels of scans, sorts and scatters, which take ordinary parameters and not a program, and for calls
// to CUB's device-wide algorithms.

#include <cstddef>
#include <cstdint>
#include <memory>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/memory.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cuda {

/// Device memory that is freed in the order of the current stream.
template <class T>
class DeviceArray {
 public:
  DeviceArray(int device, std::int64_t count)
      : bytes_(static_cast<std::size_t>(count) * sizeof(T)), storage_(allocate_on_device(device, bytes_)) {}

  T* data() const { return static_cast<T*>(storage_->data()); }

  void clear() const {
    if (bytes_ > 0) check(cudaMemsetAsync(data(), 0, bytes_, current_stream()), "clearing memory");
  }

 private:
  std::size_t bytes_;
  std::shared_ptr<Storage> storage_;
};

/// Launches a kernel on the current stream. Each shared library may have its own CUDA runtime, which knows only that
/// library's kernels, so this function is hidden, and must be called from the function that names the kernel.
template <class... Parameters, class... Arguments>
[[gnu::visibility("hidden")]] void launch_blocks(void (*kernel)(Parameters...), std::int64_t blocks, int threads,
                                                 const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.stream = current_stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Launches at least `count` threads, which tell themselves apart by `thread_number()`.
template <class... Parameters, class... Arguments>
[[gnu::visibility("hidden")]] void launch_threads(void (*kernel)(Parameters...), std::int64_t count,
                                                  const Arguments&... arguments) {
  launch_blocks(kernel, divide_up(count, tuning::plain_threads), tuning::plain_threads, arguments...);
}

__device__ inline std::int64_t thread_number() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// Calls `algorithm(scratch, bytes)` once for the size of its scratch memory, and once to run. CUB fails if the
/// thread has a last error, even one that the caller or its allocator has dealt with.
template <class Algorithm>
[[gnu::visibility("hidden")]] void run_cub(int device, const char* action, const Algorithm& algorithm) {
  std::size_t bytes = 0;
  clear_last_error();
  check(algorithm(nullptr, bytes), action);
  const DeviceArray<std::byte> scratch(device, max(static_cast<std::int64_t>(bytes), 1));
  clear_last_error();
  check(algorithm(scratch.data(), bytes), action);
}

}  // namespace tensorkit::detail::cuda
