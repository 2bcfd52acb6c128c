#pragma once

// Copies between the host and a GPU, on the current stream. Whether cudaMemcpyAsync is done with host memory when it
// returns depends on how that memory was allocated, which the caller may not know.

#include <cstddef>
#include <cstring>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/capture.cuh>
#include <tensorkit/backend/cuda/runtime/pinned.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

inline constexpr const char* how_to_capture_a_copy =
    ": copy outside the capture, or call tk::copy with a contiguous pinned tensor of the same type and shape";

/// Copies host memory to the device. The caller may change or free `from` as soon as this returns.
inline void upload_to_device(int device, void* to, const void* from, std::size_t bytes) {
  const DeviceScope scope(device);
  refuse_capture(device, "this copy from the host", how_to_capture_a_copy);
  // The driver stages pageable memory before it returns, but reads any other kind only when the stream reaches the
  // copy. Copying a few bytes to the stack, which is pageable, is quicker than asking which kind they are in.
  std::byte few[tuning::small_upload_bytes];
  cudaPointerAttributes source{};
  if (bytes <= sizeof(few)) {
    from = std::memcpy(few, from, bytes);
  } else {
    check(cudaPointerGetAttributes(&source, from), "copying to the device");
  }
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, current_stream()), "copying to the device");
  if (source.type == cudaMemoryTypeUnregistered && !device_state(device).reads_pageable_memory) return;
  const OutsideCapture outside;
  check(cudaStreamSynchronize(current_stream()), "copying to the device");
}

/// Queues a copy to the host. The caller must wait for the stream before it reads `to`.
inline void download_from_device(int device, void* to, const void* from, std::size_t bytes) {
  const DeviceScope scope(device);
  refuse_capture(device, "this copy to the host", how_to_capture_a_copy);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, current_stream()), "copying to the host");
}

/// Queues a copy in either direction, where `host` holds the pinned memory. It waits for the copy only if tensorkit
/// does not manage that memory, and so cannot keep it alive.
inline void copy_pinned(int device, void* to, const void* from, std::size_t bytes, const Storage& host) {
  const DeviceScope scope(device);
  const auto* const kept = dynamic_cast<const PinnedStorage*>(&host);
  if (kept) kept->note_copy(device);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, current_stream()), "copying pinned memory");
  if (kept || is_current_stream_capturing(device)) return;
  const OutsideCapture outside;
  check(cudaStreamSynchronize(current_stream()), "copying pinned memory");
}

}  // namespace tensorkit::detail::cuda
