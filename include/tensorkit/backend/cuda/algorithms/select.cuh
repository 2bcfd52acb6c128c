#pragma once

// Radix select, which finds the element of a given rank in each row without sorting. It serves top-k and the k-th
// value.
//
// Each launch makes a histogram of one more digit of the keys, from the most significant, over the elements that match
// the digits found so far. The bin that holds the wanted rank gives the next digit. An element's index is treated as
// further digits after its key, which breaks ties as a stable sort would. A last launch collects the elements.

#include <bit>
#include <cstdint>

#include <cub/block/block_scan.cuh>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>

namespace tensorkit::detail::cuda {

/// What is known so far about the element that is sought in one row. It starts as zeros.
struct Sought {
  /// The digits that have been found, and masks of their bits.
  std::uint64_t key, key_mask;
  std::uint64_t index, index_mask;
  /// The number of elements that are known to come before all that match those digits.
  std::int64_t preceding;
  /// Set once only one element matches, after which the remaining launches do nothing for this row.
  unsigned is_found;
  /// The number of blocks that have added their histograms, and the number of elements that have been collected.
  unsigned arrived;
  unsigned taken;
};

struct RadixDigit {
  bool of_index;
  int shift;
  unsigned mask;
};

/// Each row is divided among `count` blocks, in parts of `length` elements.
struct RowParts {
  unsigned count;
  std::int64_t length;
};

inline constexpr int select_bins = 1 << tuning::select_digit_bits;

/// Calls `visit(bits, key, index)` for each element of this block's part.
template <class Bits, class Visit>
__device__ void visit_part(const Ranking<Bits>& job, const RowParts& parts, const Visit& visit) {
  constexpr int batch = 8;
  constexpr int threads = tuning::plain_threads;
  const std::int64_t begin = blockIdx.x % parts.count * parts.length;
  const int size = static_cast<int>(job.length - begin < parts.length ? job.length - begin : parts.length);
  const Bits* const elements = job.elements + blockIdx.x / parts.count * job.length + begin;
  for (int i = static_cast<int>(threadIdx.x); i < size; i += batch * threads) {
    Bits bits[batch];
    for (int k = 0; k < batch; ++k) bits[k] = i + k * threads < size ? elements[i + k * threads] : Bits{0};
    for (int k = 0; k < batch; ++k) {
      if (i + k * threads >= size) break;
      visit(bits[k], job.order.key_of(bits[k]), static_cast<std::uint64_t>(begin + i + k * threads));
    }
  }
}

/// Finds one more digit of each row's sought element.
template <class Bits>
__global__ void __launch_bounds__(tuning::plain_threads)
    histogram_kernel(Ranking<Bits> job, RowParts parts, RadixDigit digit, Sought* all_sought,
                     unsigned long long* totals) {
  constexpr int threads = tuning::plain_threads;
  constexpr int share = select_bins / threads;
  using Scan = cub::BlockScan<std::int64_t, threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ unsigned bins[select_bins];

  const std::int64_t row = blockIdx.x / parts.count;
  Sought& sought = all_sought[row];
  if (sought.is_found != 0) return;
  const auto key = static_cast<Bits>(sought.key);
  const auto key_mask = static_cast<Bits>(sought.key_mask);
  const std::uint64_t index = sought.index;
  const std::uint64_t index_mask = sought.index_mask;
  const std::int64_t rank = job.first + job.count - 1 - sought.preceding;

  // Phase 1: make a histogram of this block's part in shared memory.
  const unsigned first_bin = threadIdx.x * share;
  for (int k = 0; k < share; ++k) bins[k * threads + threadIdx.x] = 0;
  __syncthreads();
  if (digit.of_index) {
    visit_part(job, parts, [&](Bits /*bits*/, Bits its_key, std::uint64_t at) {
      if (its_key == key && (at & index_mask) == index) atomicAdd(&bins[at >> digit.shift & digit.mask], 1U);
    });
  } else {
    visit_part(job, parts, [&](Bits /*bits*/, Bits its_key, std::uint64_t /*at*/) {
      if ((its_key & key_mask) == key) atomicAdd(&bins[its_key >> digit.shift & digit.mask], 1U);
    });
  }
  __syncthreads();

  // Phase 2: add up the histograms of the row's blocks.
  std::int64_t counts[share];
  for (int k = 0; k < share; ++k) counts[k] = bins[first_bin + k];
  if (parts.count > 1) {
    // The last block to arrive takes the row's counts, and leaves zeros for the next launch.
    unsigned long long* const own = totals + row * select_bins + threadIdx.x;
    for (int k = 0; k < share; ++k) {
      if (counts[k] != 0) atomicAdd(own + k * threads, static_cast<unsigned long long>(counts[k]));
    }
    __threadfence();
    __syncthreads();
    if (__syncthreads_or(threadIdx.x == 0 && atomicInc(&sought.arrived, parts.count - 1) == parts.count - 1) == 0)
      return;
    __threadfence();
    for (int k = 0; k < share; ++k) counts[k] = static_cast<std::int64_t>(atomicExch(own + k * threads, 0));
  }

  // Phase 3: scan the counts to find the bin that holds the rank.
  std::int64_t before[share];
  Scan(scan).ExclusiveSum(counts, before);
  for (int k = 0; k < share; ++k) {
    if (rank < before[k] || rank >= before[k] + counts[k]) continue;
    (digit.of_index ? sought.index : sought.key) |= std::uint64_t{first_bin + k} << digit.shift;
    (digit.of_index ? sought.index_mask : sought.key_mask) |= std::uint64_t{digit.mask} << digit.shift;
    sought.preceding += before[k];
    sought.is_found = counts[k] == 1;
  }
}

/// Writes the element that was found and, if `job.first` is 0, all elements before it, in any order.
template <class Bits>
__global__ void __launch_bounds__(tuning::plain_threads)
    collect_kernel(Ranking<Bits> job, RowParts parts, Sought* all_sought) {
  const std::int64_t row = blockIdx.x / parts.count;
  Sought& sought = all_sought[row];
  const auto key = static_cast<Bits>(sought.key);
  const auto key_mask = static_cast<Bits>(sought.key_mask);
  const std::uint64_t index = sought.index;
  const std::uint64_t index_mask = sought.index_mask;
  visit_part(job, parts, [&](Bits bits, Bits its_key, std::uint64_t at) {
    const auto known = static_cast<Bits>(its_key & key_mask);
    if (known > key || (known == key && (at & index_mask) > index)) return;
    if (job.first > 0 && (known != key || (at & index_mask) != index)) return;
    const std::int64_t place = row * job.count + atomicAdd(&sought.taken, 1U);
    job.values[place] = bits;
    job.indices[place] = static_cast<std::int64_t>(at);
  });
}

/// Finds the elements that `job` asks for, but leaves each row's results in any order.
template <class Bits>
void select_unordered(int device, const Ranking<Bits>& job) {
  const std::int64_t blocks = tuning::select_blocks_each * std::int64_t{device_state(device).profile.multiprocessors};
  const std::int64_t fewest = divide_up(job.length, std::int64_t{1} << 30);
  const std::int64_t wanted = max(min(blocks / job.rows, job.length / tuning::min_select_part), fewest);
  const std::int64_t part = round_up(divide_up(job.length, wanted), tuning::plain_threads);
  const RowParts parts{static_cast<unsigned>(divide_up(job.length, part)), part};
  const DeviceArray<Sought> sought(device, job.rows);
  const DeviceArray<unsigned long long> totals(device, parts.count > 1 ? job.rows * select_bins : 0);
  sought.clear();
  totals.clear();
  for (const bool of_index : {false, true}) {
    auto left =
        static_cast<int>(of_index ? std::bit_width(static_cast<std::uint64_t>(job.length - 1)) : 8 * sizeof(Bits));
    while (left > 0) {
      const auto bits = static_cast<int>(min(left, tuning::select_digit_bits));
      left -= bits;
      launch_blocks(&histogram_kernel<Bits>, job.rows * parts.count, tuning::plain_threads, job, parts,
                    RadixDigit{of_index, left, (1U << bits) - 1}, sought.data(), totals.data());
    }
  }
  launch_blocks(&collect_kernel<Bits>, job.rows * parts.count, tuning::plain_threads, job, parts, sought.data());
}

}  // namespace tensorkit::detail::cuda
