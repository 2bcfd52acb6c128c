#pragma once

// Deterministic scatter and stream compaction.
//
// Plain stores would make the result depend on the order in which threads arrive. So one launch elects the last value
// for each target element with atomicMax, and in a second that value's thread stores.

#include <cstddef>
#include <cstdint>

#include <cub/device/device_select.cuh>
#include <thrust/iterator/counting_iterator.h>

#include <tensorkit/backend/cuda/runtime/copy.cuh>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

using AtomicWord = unsigned long long;

enum class ScatterPhase : std::uint8_t { claim, store };

/// Runs one phase, with a thread for each value. For each target element, `owners` has 1 plus the index of the last
/// value that goes there, and that value's thread writes the element. A bad index sets one extra entry of `owners`.
/// Nothing is then written, so that `x.assign(scatter(x, ...))` leaves x intact.
template <class T>
__global__ void scatter_kernel(ScatterPhase phase, Scattering<T> job, AtomicWord* owners) {
  const std::int64_t i = thread_number();
  if (i >= job.count) return;
  const std::int64_t offset = job.offsets[i];
  if (phase == ScatterPhase::claim) {
    atomicMax(owners + (offset < 0 ? job.target_size : offset), static_cast<AtomicWord>(i + 1));
  } else if (owners[job.target_size] == 0 && owners[offset] == static_cast<AtomicWord>(i + 1)) {
    job.target[offset] = job.values[i];
  }
}

template <class T>
void scatter_dense(const Cuda& gpu, const Scattering<T>& job) {
  const DeviceScope scope(gpu.device);
  const DeviceArray<AtomicWord> owners(gpu.device, job.target_size + 1);
  owners.clear();
  for (const ScatterPhase phase : {ScatterPhase::claim, ScatterPhase::store}) {
    launch_threads(&scatter_kernel<T>, job.count, phase, job, owners.data());
  }
}

/// Writes the positions of the flags that are set. It is a template so that CUB's kernels are compiled only where it is
/// used.
template <class Flag>
void compact_dense(const Cuda& gpu, const Flag* flags, std::int64_t count, std::int64_t* positions) {
  const DeviceScope scope(gpu.device);
  const DeviceArray<std::int64_t> selected(gpu.device, 1);
  // CUB takes the count as an int before CUDA 12.9.
  constexpr std::int64_t piece = std::int64_t{1} << 30;
  for (std::int64_t first = 0;; first += piece) {
    run_cub(gpu.device, "compacting", [&](void* scratch, std::size_t& bytes) {
      return cub::DeviceSelect::Flagged(scratch, bytes, thrust::counting_iterator<std::int64_t>(first), flags + first,
                                        positions, selected.data(), static_cast<int>(min(count - first, piece)),
                                        current_stream());
    });
    if (count - first <= piece) return;
    std::int64_t found = 0;
    download_from_device(gpu.device, &found, selected.data(), sizeof(found));
    check(cudaStreamSynchronize(current_stream()), "waiting for the stream");
    positions += found;
  }
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The ops choose between these and the CPU's overloads by the type of the back end.
using cuda::compact_dense;
using cuda::scatter_dense;

}  // namespace tensorkit::detail
