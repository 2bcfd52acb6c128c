#pragma once

// The CUDA back end: launches a scheduled pass on the current stream.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include <cuda_runtime.h>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cuda/encoder.hpp>
#include <tensorkit/backend/cuda/kernels.cuh>
#include <tensorkit/backend/cuda/memory.cuh>
#include <tensorkit/backend/cuda/runtime.cuh>
#include <tensorkit/backend/cuda/schedule.hpp>
#include <tensorkit/backend/cuda/stream.cuh>
#include <tensorkit/backend/kernel.hpp>

namespace tensorkit {
namespace detail {

inline const bool cuda_is_linked = [] {
  cuda_hooks = {&count_devices, &allocate_pinned, &borrow_pinned};
  return true;
}();

template <class Stage>
const void* merge_kernel_of() {
  if constexpr (Stage::reduces) {
    return reinterpret_cast<const void*>(&merge_kernel<typename Stage::value_type, typename Stage::Reducer>);
  } else {
    return nullptr;
  }
}

inline void launch(const void* kernel, std::int64_t blocks, int threads, std::int64_t shared_bytes, int cluster,
                   void** arguments) {
  if (blocks > std::numeric_limits<int>::max())
    fail<DeviceError>("cuda", blocks, " blocks are too many for one launch");
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim.x = static_cast<unsigned>(cluster);
  attribute.val.clusterDim.y = attribute.val.clusterDim.z = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.dynamicSmemBytes = static_cast<std::size_t>(shared_bytes);
  config.stream = current_stream();
  config.attrs = &attribute;
  config.numAttrs = cluster > 1 ? 1 : 0;
  check(cudaLaunchKernelExC(&config, kernel, arguments), "launching a kernel");
}

[[gnu::noinline]] inline void run_on_gpu(int device, const Pass& pass, StageTable table, const void* kernel,
                                         const void* const* merge_kernels) {
  const DeviceScope scope(device);
  const GpuProfile& gpu = device_state(device).profile;
  const GpuSchedule schedule(pass, gpu);
  if (schedule.blocks == 0) return;
  IndexFault* fault = nullptr;
  for (const Step& step : pass.steps) {
    if (step.info->outline.checks_indices) fault = FaultTable::instance().for_current_stream(device);
  }
  const std::shared_ptr<Storage> partials =
      schedule.splits > 1 ? allocate_on_device(device, schedule.partial_bytes()) : nullptr;
  Encoder encoder(pass, schedule, table, partials ? static_cast<std::byte*>(partials->data()) : nullptr, fault);

  if (schedule.shared_bytes > gpu_tuning::short_row_bytes) {
    // Always the same amount, because other threads may be launching the same kernel.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               gpu.block_bytes - GpuProfile::reserved_bytes),
          "reserving shared memory");
  }
  if (schedule.cluster > 1 && !has_cluster_code(kernel)) {
    fail<DeviceError>("cuda", "some files of the program were compiled for sm_90 or later and others were not");
  }
  void* arguments[] = {&encoder.launch};
  launch(kernel, schedule.blocks, schedule.threads, schedule.shared_bytes, schedule.cluster, arguments);

  for (int s = 0; s < pass.steps.size() && schedule.splits > 1; ++s) {
    const Step& step = pass.steps[s];
    if (!pass.streams(step)) continue;
    std::int64_t results = pass.numel(step.result_axes());
    int reducer_word = step.info->outline.words;
    int place = encoder.place_of(s);
    void* merge_arguments[] = {&encoder.launch, &place, &reducer_word, &results};
    const int per_block = merges_by_block(schedule.splits) ? 1 : gpu_tuning::merge_threads / warp_size;
    launch(merge_kernels[table.index_of(step)], divide_up(results, per_block), gpu_tuning::merge_threads, 0, 1,
           merge_arguments);
  }
}

}  // namespace detail

template <>
struct backend_traits<Cuda> {
  static std::string name(const Cuda& gpu) { return "cuda:" + std::to_string(gpu.device); }

  static std::shared_ptr<Storage> allocate(const Cuda& gpu, std::size_t bytes) {
    return detail::allocate_on_device(gpu.device, bytes);
  }

  static std::shared_ptr<Storage> borrow(const Cuda& gpu, const std::shared_ptr<Storage>& owner) {
    return std::make_shared<detail::BorrowedStorage>(owner, gpu.device);
  }

  static void upload(const Cuda& gpu, void* to, const void* from, std::size_t bytes) {
    const detail::DeviceScope scope(gpu.device);
    detail::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, current_stream()), "copying to the device");
  }

  static void download(const Cuda& gpu, void* to, const void* from, std::size_t bytes) {
    const detail::DeviceScope scope(gpu.device);
    detail::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, current_stream()), "copying to the host");
  }

  /// Keeps pinned memory from being freed under a copy that is about to be queued.
  static void note_copy(const Cuda& gpu, const Storage& host) {
    if (const auto* pinned = dynamic_cast<const detail::PinnedStorage*>(&host)) pinned->note_copy(gpu.device);
  }

  static void synchronize(const Cuda& gpu) {
    const detail::DeviceScope scope(gpu.device);
    detail::check(cudaStreamSynchronize(current_stream()), "waiting for the stream");
    detail::FaultTable::instance().throw_pending(gpu.device);
  }

  static void check_errors(const Cuda& gpu) {
    const detail::DeviceScope scope(gpu.device);
    if (!detail::is_capturing(current_stream())) {
      const cudaError_t status = cudaStreamQuery(current_stream());
      if (status != cudaErrorNotReady) detail::check(status, "earlier work on the stream");
    }
    detail::FaultTable::instance().throw_pending(gpu.device);
  }

  static bool can_fuse(const Cuda& gpu, const detail::Pass& pass) {
    return detail::GpuSchedule(pass, detail::device_state(gpu.device).profile).fits;
  }

  static PassCost cost(const Cuda& gpu, const detail::Pass& pass) {
    return detail::GpuSchedule(pass, detail::device_state(gpu.device).profile).cost();
  }

  template <class... Stages>
  static void run(const Cuda& gpu, const Kernel<Stages...>& kernel) {
    const void* const merge_kernels[] = {detail::merge_kernel_of<Stages>()...};
    detail::run_on_gpu(gpu.device, pass_of(kernel), detail::stage_table<Stages...>,
                       reinterpret_cast<const void*>(&detail::tile_kernel<Stages...>), merge_kernels);
  }
};

}  // namespace tensorkit
