#pragma once

// Deterministic scatters, histograms and stream compaction.
//
// Plain stores would make the result depend on the order in which threads arrive. So one launch elects the last value
// for each target element with atomicMax, and in a second that value's thread stores. Where no two values can
// conflict, the first launch only looks for bad indices.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cub/device/device_select.cuh>
#include <thrust/iterator/counting_iterator.h>

#include <tensorkit/backend/cuda/algorithms/sort_entries.cuh>
#include <tensorkit/backend/cuda/runtime/copy.cuh>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

using AtomicWord = unsigned long long;

enum class ScatterPhase : std::uint8_t { reset, claim, store };

template <class T>
__host__ __device__ std::int64_t contested_rows(const Scattering<T>& job) {
  return job.may_conflict ? job.rows : 0;
}

/// Takes one key through a phase, or in the last one element. A bad index sets the last entry of `owners`. Nothing is
/// then written, so that `x.assign(scatter(x, ...))` leaves x intact. Each entry before it is for a contested row, and
/// has 1 plus the index of the last key that names that row.
template <class T, class Word>
__device__ void scatter_one(ScatterPhase phase, const Scattering<T>& job, Word* owners, std::int64_t own) {
  const std::int64_t i = phase == ScatterPhase::store && job.width > 1 ? own / job.width : own;
  if (i >= job.count) return;
  const std::int64_t key = job.keys[i];
  Word* const failed = owners + contested_rows(job);
  if (phase == ScatterPhase::reset) {
    if (i == 0) *failed = 0;
    if (key >= 0 && job.may_conflict) owners[key] = 0;
  } else if (phase == ScatterPhase::claim) {
    if (key < 0 || job.may_conflict) atomicMax(key < 0 ? failed : owners + key, static_cast<Word>(i + 1));
  } else if (*failed == 0 && (!job.may_conflict || owners[key] == static_cast<Word>(i + 1))) {
    job.target[own + (key - i) * job.width] = job.values[own];
  }
}

template <class T, class Word>
__global__ void scatter_kernel(ScatterPhase phase, Scattering<T> job, Word* owners) {
  scatter_one(phase, job, owners, thread_number());
}

/// One block runs all phases of a small scatter.
template <class T>
__global__ void small_scatter_kernel(Scattering<T> job, unsigned* owners) {
  for (int number = 0; number < 3; ++number) {
    const auto phase = static_cast<ScatterPhase>(number);
    for (std::int64_t own = threadIdx.x; own < job.count * (phase == ScatterPhase::store ? job.width : 1);
         own += blockDim.x)
      scatter_one(phase, job, owners, own);
    __syncthreads();
  }
}

template <class Word, class T>
void scatter_in_phases(int device, const Scattering<T>& job) {
  const DeviceArray<Word> owners(device, contested_rows(job) + 1);
  if (contested_rows(job) / tuning::rows_cleared_for_each_key > job.count) {
    launch_threads(&scatter_kernel<T, Word>, job.count, ScatterPhase::reset, job, owners.data());
  } else {
    owners.clear();
  }
  launch_threads(&scatter_kernel<T, Word>, job.count, ScatterPhase::claim, job, owners.data());
  launch_threads(&scatter_kernel<T, Word>, job.count * job.width, ScatterPhase::store, job, owners.data());
}

/// Elements move as bits, so that all types of one size share their kernels. Wide rows move in wider units.
template <class T>
void scatter_dense(const Cuda& gpu, const Scattering<T>& job) {
  const auto in_units = [&]<class Unit>(Unit /*unit*/) {
    const Scattering<Unit> moves{reinterpret_cast<Unit*>(job.target),
                                 job.rows,
                                 job.keys,
                                 reinterpret_cast<const Unit*>(job.values),
                                 job.count,
                                 job.width / std::int64_t{sizeof(Unit) / sizeof(T)},
                                 job.may_conflict};
    if (moves.count * moves.width <= tuning::max_scattered_by_a_block) {
      const DeviceArray<unsigned> owners(gpu.device, contested_rows(job) + 1);
      launch_blocks(&small_scatter_kernel<Unit>, 1, tuning::counting_threads, moves, owners.data());
    } else if (job.count >> 31 == 0) {
      scatter_in_phases<unsigned>(gpu.device, moves);
    } else {
      scatter_in_phases<AtomicWord>(gpu.device, moves);
    }
  };
  const DeviceScope scope(gpu.device);
  const std::uintptr_t low_bits = reinterpret_cast<std::uintptr_t>(job.target) |
                                  reinterpret_cast<std::uintptr_t>(job.values) |
                                  static_cast<std::uintptr_t>(job.width) * sizeof(T);
  low_bits % sizeof(uint4) == 0 ? in_units(uint4{}) : in_units(BitsOf<T>{});
}

/// For a combination whose order does not matter. Most values change no maximum, and need no atomic.
template <class V>
__global__ void combine_kernel(Scattering<V> job, Combination combine) {
  using Word = std::conditional_t<sizeof(V) == 4, unsigned, AtomicWord>;
  const std::int64_t i = thread_number();
  if (i >= job.count || job.keys[i] < 0) return;
  auto* const word = reinterpret_cast<Word*>(job.target + job.keys[i]);
  for (Word seen = *static_cast<volatile Word*>(word);;) {
    const Word expected = seen;
    const auto wanted = math::bit_cast<Word>(combine(math::bit_cast<V>(seen), job.values[i]));
    if (wanted != expected) seen = atomicCAS(word, expected, wanted);
    if (seen == expected) return;
  }
}

/// The thread of a key's first entry combines all its values in order.
template <class V>
__global__ void combine_in_order_kernel(Scattering<V> job, Combination combine, EntryList list) {
  std::int64_t i = thread_number();
  if (i >= list.count) return;
  const std::int64_t key = list.key_at(i);
  if (key == list.format.no_row || list.key_across(i) == key) return;
  V result = job.target[key];
  for (; i < list.count && list.key_at(i) == key; ++i)
    result = combine(result, job.values[list.format.position(list.entries[i])]);
  job.target[key] = result;
}

/// Combines single values with their targets. Negative keys are skipped.
template <class V>
void combine_dense(const Cuda& gpu, const Scattering<V>& job, Combination combine) {
  const DeviceScope scope(gpu.device);
  if constexpr (Floating<V>) {
    if (combine.kind == Combination::Kind::product) {
      const DeviceArray<SortEntry> scratch(gpu.device, sort_scratch_entries(job.count));
      const EntryFormat format = EntryFormat::of(job.count, job.rows);
      const EntryList list = sort_entries(gpu.device, format, job.keys, job.count, scratch.data());
      return launch_threads(&combine_in_order_kernel<V>, job.count, job, combine, list);
    }
  }
  launch_threads(&combine_kernel<V>, job.count, job, combine);
}

/// Integer atomics are exact in any order. Each block counts the first bins in shared memory.
template <class T, class BinOf>
__global__ void count_kernel(Counting<T, BinOf> job) {
  __shared__ unsigned own[tuning::shared_bins];
  auto* const counts = reinterpret_cast<AtomicWord*>(job.counts);
  const auto shared = static_cast<unsigned>(job.bins < tuning::shared_bins ? job.bins : tuning::shared_bins);
  for (unsigned bin = threadIdx.x; bin < shared; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  constexpr int batch = 4;
  const std::int64_t stride = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t first = thread_number(); first < job.count; first += batch * stride) {
    T elements[batch];
    for (int k = 0; k < batch; ++k)
      elements[k] = job.elements[first + k * stride < job.count ? first + k * stride : first];
    for (int k = 0; k < batch; ++k) {
      const std::int64_t bin = first + k * stride < job.count ? job.bin_of(elements[k]) : -1;
      if (bin >= shared) {
        atomicAdd(counts + bin, AtomicWord{1});
      } else if (bin >= 0) {
        atomicAdd(own + bin, 1U);
      }
    }
  }
  __syncthreads();
  for (unsigned bin = threadIdx.x; bin < shared; bin += blockDim.x) {
    if (own[bin] != 0) atomicAdd(counts + bin, AtomicWord{own[bin]});
  }
}

template <class T, class BinOf>
void count_dense(const Cuda& gpu, const Counting<T, BinOf>& job) {
  const DeviceScope scope(gpu.device);
  check(cudaMemsetAsync(job.counts, 0, static_cast<std::size_t>(job.bins) * sizeof(std::int64_t), current_stream()),
        "clearing memory");
  const std::int64_t blocks = min(job.count / tuning::min_counted_by_a_block + 1, tuning::max_counting_blocks);
  launch_blocks(&count_kernel<T, BinOf>, blocks, tuning::counting_threads, job);
}

/// Writes the positions of the flags that are set. It is a template so that CUB's kernels are compiled only where it is
/// used.
template <class Flag>
void compact_dense(const Cuda& gpu, const Flag* flags, std::int64_t count, std::int64_t* positions,
                   std::int64_t /*found*/) {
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
using cuda::combine_dense;
using cuda::compact_dense;
using cuda::count_dense;
using cuda::scatter_dense;

}  // namespace tensorkit::detail
