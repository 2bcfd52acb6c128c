#pragma once

// Deterministic scatter, scatter-add and stream compaction.
//
// Floating-point atomics would make results depend on the order in which threads arrive, so only integers are changed
// atomically. A scatter first elects the last value for each target element with atomicMax, and then that value's
// thread stores. A scatter-add finds the largest magnitude that goes to each element, and then adds the values in fixed
// point at that scale, where addition is associative. Each phase is a launch of one kernel.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cub/device/device_select.cuh>
#include <thrust/iterator/counting_iterator.h>

#include <tensorkit/backend/cuda/runtime/copy.cuh>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/math/fixed_point.hpp>
#include <tensorkit/math/math.hpp>

namespace tensorkit::detail::cuda {

using AtomicWord = unsigned long long;

/// A sum of integers that threads may add to in any order. It starts as zeros.
template <class V>
struct SharedSum {
  AtomicWord total;

  __device__ void add(V x) { atomicAdd(&total, static_cast<AtomicWord>(x)); }
  template <class T>
  __device__ T added_to(T base) const {
    return static_cast<T>(static_cast<AtomicWord>(base) + total);
  }
};

/// A sum of floats in fixed point. Every term must be measured before any is added. If a term is not finite, the limbs
/// only record which signs of infinity there were.
template <Floating V>
struct SharedSum<V> {
  double largest;
  std::int64_t limbs[FixedPoint::limbs];

  __device__ void measure(double x) {
    auto& bits = reinterpret_cast<AtomicWord&>(largest);
    const auto own = static_cast<AtomicWord>(__double_as_longlong(x)) << 1U >> 1U;
    if (own > static_cast<volatile AtomicWord&>(bits)) atomicMax(&bits, own);
  }

  __device__ void add(double x) {
    if (!math::isfinite(largest)) {
      if (math::isinf(x)) limbs[x < 0] = 1;
      return;
    }
    const FixedPoint::Limbs parts = FixedPoint(largest).split(x);
    for (int k = 0; k < FixedPoint::limbs; ++k) {
      if (parts.of[k] != 0) atomicAdd(reinterpret_cast<AtomicWord*>(limbs + k), static_cast<AtomicWord>(parts.of[k]));
    }
  }

  template <class T>
  __device__ T added_to(T base) const {
    const double sum = math::isfinite(largest) ? FixedPoint(largest).join(limbs)
                                               : (limbs[0] != 0 ? largest : 0) - (limbs[1] != 0 ? largest : 0);
    return static_cast<T>(static_cast<Compute<T>>(base) + (math::isnan(largest) ? largest : sum));
  }
};

enum class ScatterPhase : std::uint8_t { claim, store, measure, add, finish };

/// Runs one phase, with a thread for each value. For each target element, `owners` has 1 plus the index of the last
/// value that goes there, and that value's thread writes the element. A bad index sets one extra entry of `owners`.
/// Nothing is then written, so that `x.assign(scatter(x, ...))` leaves x intact.
template <class T, class V>
__global__ void scatter_kernel(ScatterPhase phase, Scattering<T, V> job, AtomicWord* owners, SharedSum<V>* sums) {
  const std::int64_t i = thread_number();
  if (i >= job.count) return;
  const std::int64_t offset = job.offsets[i];
  if (phase == ScatterPhase::claim) {
    atomicMax(owners + (offset < 0 ? job.target_size : offset), static_cast<AtomicWord>(i + 1));
    return;
  }
  if (owners[job.target_size] != 0) return;
  const auto owner = static_cast<std::int64_t>(owners[offset] - 1);
  if (phase == ScatterPhase::store) {
    if (owner == i) job.target[offset] = static_cast<T>(job.values[i]);
    return;
  }
  if constexpr (std::is_same_v<V, Compute<T>>) {
    // There is a sum for each value or for each element, whichever are fewer.
    SharedSum<V>& sum = sums[job.count < job.target_size ? owner : offset];
    if constexpr (Floating<V>) {
      if (phase == ScatterPhase::measure) sum.measure(job.values[i]);
    }
    if (phase == ScatterPhase::add) sum.add(job.values[i]);
    if (phase == ScatterPhase::finish && owner == i) job.target[offset] = sum.added_to(job.target[offset]);
  }
}

template <class T, class V>
void run_scatter(int device, const Scattering<T, V>& job, bool adds) {
  const DeviceScope scope(device);
  const DeviceArray<AtomicWord> owners(device, job.target_size + 1);
  const DeviceArray<SharedSum<V>> sums(device, adds ? min(job.count, job.target_size) : 0);
  owners.clear();
  sums.clear();
  const auto run = [&](ScatterPhase phase) {
    launch_threads(&scatter_kernel<T, V>, job.count, phase, job, owners.data(), sums.data());
  };
  run(ScatterPhase::claim);
  if (!adds) return run(ScatterPhase::store);
  if (Floating<V>) run(ScatterPhase::measure);
  run(ScatterPhase::add);
  run(ScatterPhase::finish);
}

template <class T>
void scatter_dense(const Cuda& gpu, const Scattering<T, T>& job) {
  run_scatter(gpu.device, job, false);
}

template <class T>
void scatter_add_dense(const Cuda& gpu, const Scattering<T, Compute<T>>& job) {
  run_scatter(gpu.device, job, true);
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
using cuda::scatter_add_dense;
using cuda::scatter_dense;

}  // namespace tensorkit::detail
