#pragma once

// Launches kernels on the current stream. Those that were compiled for sm_90 or later may get programmatic dependent
// launch, which overlaps their start with the previous kernel, and clusters.

#include <cstddef>
#include <cstdint>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/error.hpp>

namespace tensorkit::detail::cuda {

struct LaunchShape {
  std::int64_t blocks;
  int threads;
  std::int64_t shared_bytes = 0;
  int cluster = 1;
};

/// Whether a grid may start beside the last blocks of the previous kernel.
inline bool may_start_early(int device, const LaunchShape& shape) {
  if (shape.shared_bytes == 0) return true;
  const double waves = device_state(device).profile.waves_of(shape.blocks, shape.shared_bytes);
  return waves < tuning::min_crowded_waves || waves > tuning::max_crowded_waves;
}

/// A kernel, with the functions of the CUDA runtime that it is registered in.
class KernelHandle {
 public:
  /// Each shared library may have its own runtime. The constructor is hidden, so that it takes the functions of the
  /// library that has the kernel, whichever library's code launches it later.
  [[gnu::visibility("hidden")]] explicit constexpr KernelHandle(const void* kernel)
      : kernel_(kernel),
        set_attribute_(&cudaFuncSetAttribute),
        launch_kernel_(&cudaLaunchKernelExC),
        has_cluster_code_(&has_cluster_code) {}

  void launch(int device, const LaunchShape& shape, void* parameter) {
    const bool is_modern = this->is_modern(device);
    if (shape.cluster > 1 && !is_modern) {
      fail<DeviceError>("cuda", "some files of the program were compiled for sm_90 or later and others were not");
    }
    if (shape.shared_bytes > tuning::ordinary_bytes) {
      // The limit is always set to the maximum, because other threads may be launching the same kernel.
      check(set_attribute_(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           device_state(device).profile.block_bytes),
            "reserving shared memory");
    }
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = may_start_early(device, shape);
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim.x = static_cast<unsigned>(shape.cluster);
    attributes[1].val.clusterDim.y = attributes[1].val.clusterDim.z = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
    config.blockDim = dim3(static_cast<unsigned>(shape.threads));
    config.dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes);
    config.stream = current_stream();
    config.attrs = attributes;
    config.numAttrs = shape.cluster > 1 ? 2 : is_modern ? 1 : 0;
    check(launch_kernel_(&config, kernel_, &parameter), "launching a kernel");
  }

  /// Returns whether the kernel's code for `device` was compiled for sm_90 or later.
  bool is_modern(int device) {
    int known = __atomic_load_n(&known_, __ATOMIC_RELAXED);
    if (known >> 1 != device) {
      known = 2 * device + has_cluster_code_(kernel_);
      __atomic_store_n(&known_, known, __ATOMIC_RELAXED);
    }
    return (known & 1) != 0;
  }

 private:
  const void* kernel_;
  cudaError_t (*set_attribute_)(const void*, cudaFuncAttribute, int);
  cudaError_t (*launch_kernel_)(const cudaLaunchConfig_t*, const void*, void**);
  bool (*has_cluster_code_)(const void*);
  /// Caches `is_modern` for the latest device, as twice the device plus the answer.
  int known_ = -2;
};

template <auto Kernel>
KernelHandle* handle_of() {
  static KernelHandle handle(reinterpret_cast<const void*>(Kernel));
  return &handle;
}

}  // namespace tensorkit::detail::cuda
