#pragma once

// Sorts the entries of a segmented sum. CUB would do, but takes too long to compile for the core header.
//
// It is a radix sort from the least significant digit, with two kernels for each digit of the keys. Each block has one
// range of the list. The first kernel counts the digits in that range. The second finds from all blocks' counts where
// its own entries go, and moves them there a tile at a time. A short list is instead ranked by counting, in one kernel.
//
// Everything is a template, so that only the programs that sort compile the kernels.

#include <cstdint>
#include <utility>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/runtime/launch.cuh>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cuda {

/// The geometry and the buffers of one digit's kernels.
struct RadixPass {
  static constexpr int digit_bits = 8;
  /// A block has one thread for each value of a digit.
  static constexpr int threads = 1 << digit_bits;
  static constexpr int warps = threads / 32;
  static constexpr int items = 8;
  static constexpr int tile = threads * items;
  /// Every block reads the counts of all blocks, so there must not be many.
  static constexpr int max_blocks = 256;
  /// Ranking by counting takes quadratic time, but up to this length that is less than the launches that it saves.
  static constexpr std::int64_t max_counted = 3072;

  EntryFormat format;
  std::int64_t count;
  /// The length of a block's range, which is a whole number of tiles.
  std::int64_t range;
  int shift;
  /// The first pass reads keys, and makes its entries from those.
  const SortEntry* from;
  SortEntry* to;
  /// One row for each block.
  unsigned* digit_counts;

  /// Beyond the list there is an entry that sorts last. There is no branch, so that a thread's loads overlap.
  __device__ SortEntry entry(std::int64_t i) const {
    const SortEntry read = from[i < count ? i : 0];
    const SortEntry own = shift == format.position_bits ? format.pack(static_cast<std::int64_t>(read), i) : read;
    return own | (i < count ? 0 : ~SortEntry{0});
  }
  __device__ unsigned digit(SortEntry entry) const { return static_cast<unsigned>(entry >> shift) % threads; }
  __device__ std::int64_t begin() const { return blockIdx.x * range; }
  __device__ std::int64_t end() const { return begin() + range < count ? begin() + range : count; }
};

/// The sum of `x` over the block's earlier threads. All threads must call it.
template <class V>
__device__ V sum_of_earlier_threads(V x) {
  __shared__ V warp_totals[RadixPass::warps];
  const unsigned lane = threadIdx.x % 32;
  V sum = x;
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const V earlier = __shfl_up_sync(~0U, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == 31) warp_totals[threadIdx.x / 32] = sum;
  __syncthreads();
  for (unsigned w = 0; w < threadIdx.x / 32; ++w) sum += warp_totals[w];
  __syncthreads();
  return sum - x;
}

/// Counts the warp's digits into `counts`, and returns how many equal digits came before this lane's.
__device__ inline unsigned rank_in_warp(unsigned digit, unsigned* counts) {
  unsigned peers = ~0U;
#pragma unroll
  for (int bit = 0; bit < RadixPass::digit_bits; ++bit) {
    const bool is_set = (digit >> bit & 1) != 0;
    const unsigned set = __ballot_sync(~0U, is_set);
    peers &= is_set ? set : ~set;
  }
  const unsigned before = counts[digit];
  const auto earlier_peers = static_cast<unsigned>(__popc(peers & ((1U << threadIdx.x % 32) - 1)));
  __syncwarp();
  if (earlier_peers == 0) counts[digit] = before + static_cast<unsigned>(__popc(peers));
  __syncwarp();
  return before + earlier_peers;
}

template <class Pass>
__global__ void __launch_bounds__(Pass::threads) count_digits_kernel(const Pass pass) {
  __shared__ unsigned counts[Pass::threads];
  counts[threadIdx.x] = 0;
  wait_for_earlier_kernels();
  __syncthreads();
  for (std::int64_t first = pass.begin() + threadIdx.x; first < pass.end(); first += Pass::tile) {
    SortEntry entries[Pass::items];
#pragma unroll
    for (int k = 0; k < Pass::items; ++k) entries[k] = pass.entry(first + k * Pass::threads);
#pragma unroll
    for (int k = 0; k < Pass::items; ++k) {
      if (first + k * Pass::threads < pass.count) atomicAdd(&counts[pass.digit(entries[k])], 1U);
    }
  }
  __syncthreads();
  pass.digit_counts[blockIdx.x * Pass::threads + threadIdx.x] = counts[threadIdx.x];
}

template <class Pass>
__global__ void __launch_bounds__(Pass::threads) move_entries_kernel(const Pass pass) {
  __shared__ unsigned warp_counts[Pass::warps][Pass::threads];
  __shared__ SortEntry sorted_tile[Pass::tile];
  // For each digit, an entry's place in the list less its place in the sorted tile.
  __shared__ std::int64_t displacements[Pass::threads];
  const unsigned own_digit = threadIdx.x;
  const unsigned warp = threadIdx.x / 32;
  wait_for_earlier_kernels();

  // This block's entries of a digit follow all entries of lesser digits, and earlier blocks' entries of that digit.
  std::int64_t total = 0;
  std::int64_t next_place = 0;
#pragma unroll 16
  for (unsigned block = 0; block < gridDim.x; ++block) {
    const unsigned count = pass.digit_counts[block * Pass::threads + own_digit];
    total += count;
    next_place += block < blockIdx.x ? count : 0;
  }
  next_place += sum_of_earlier_threads(total);

  for (std::int64_t first = pass.begin(); first < pass.end(); first += Pass::tile) {
    // Each warp ranks consecutive entries in their order, which makes the sort stable.
    SortEntry entries[Pass::items];
    unsigned ranks[Pass::items];
#pragma unroll
    for (int k = 0; k < Pass::items; ++k)
      entries[k] = pass.entry(first + (warp * Pass::items + k) * 32 + threadIdx.x % 32);
    for (int w = 0; w < Pass::warps; ++w) warp_counts[w][own_digit] = 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Pass::items; ++k) ranks[k] = rank_in_warp(pass.digit(entries[k]), warp_counts[warp]);
    __syncthreads();

    // Turn the counts into the places in the tile at which each warp's entries of each digit begin.
    unsigned in_tile = 0;
    for (int w = 0; w < Pass::warps; ++w) in_tile += warp_counts[w][own_digit];
    unsigned place = sum_of_earlier_threads(in_tile);
    displacements[own_digit] = next_place - place;
    next_place += in_tile;
    for (int w = 0; w < Pass::warps; ++w) {
      const unsigned count = warp_counts[w][own_digit];
      warp_counts[w][own_digit] = place;
      place += count;
    }
    __syncthreads();

    // The entries go by way of shared memory, so that neighbouring threads store to neighbouring addresses.
#pragma unroll
    for (int k = 0; k < Pass::items; ++k)
      sorted_tile[warp_counts[warp][pass.digit(entries[k])] + ranks[k]] = entries[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Pass::items; ++k) {
      const unsigned i = k * Pass::threads + threadIdx.x;
      if (first + i < pass.count) pass.to[displacements[pass.digit(sorted_tile[i])] + i] = sorted_tile[i];
    }
  }
}

/// Each warp counts the entries that are less than its own. No two are equal.
template <class Pass>
__global__ void __launch_bounds__(Pass::threads) rank_entries_kernel(const Pass pass) {
  wait_for_earlier_kernels();
  const auto count = static_cast<unsigned>(pass.count);
  const unsigned own = blockIdx.x * Pass::warps + threadIdx.x / 32;
  if (own >= count) return;
  const SortEntry entry = pass.entry(own);
  unsigned rank = 0;
#pragma unroll 8
  for (unsigned i = threadIdx.x % 32; i < count; i += 32) rank += pass.entry(i) < entry ? 1 : 0;
  for (int distance = 16; distance > 0; distance /= 2) rank += __shfl_xor_sync(~0U, rank, distance);
  if (threadIdx.x % 32 == 0) pass.to[rank] = entry;
}

/// The size, in entries, of the memory that `sort_entries` needs.
inline std::int64_t sort_scratch_entries(std::int64_t count) {
  return 2 * count + min(divide_up(count, RadixPass::tile), RadixPass::max_blocks) * RadixPass::threads / 2;
}

/// Returns the sorted entries of `keys`, which lie somewhere in `scratch`.
template <class Pass = RadixPass>
EntryList sort_entries(int device, const EntryFormat& format, const std::int64_t* keys, std::int64_t count,
                       SortEntry* scratch) {
  const std::int64_t range = round_up(divide_up(count, Pass::max_blocks), Pass::tile);
  auto* const digit_counts = reinterpret_cast<unsigned*>(scratch + 2 * count);
  Pass pass{format,  count,       range, format.position_bits, reinterpret_cast<const SortEntry*>(keys),
            scratch, digit_counts};
  if (count <= Pass::max_counted) {
    handle_of<&rank_entries_kernel<Pass>>()->launch(device, {divide_up(count, Pass::warps), Pass::threads}, &pass);
    return {format, pass.to, count};
  }
  const LaunchShape shape{divide_up(count, range), Pass::threads};
  for (SortEntry* spare = scratch + count; pass.shift < format.position_bits + format.key_bits;) {
    handle_of<&count_digits_kernel<Pass>>()->launch(device, shape, &pass);
    handle_of<&move_entries_kernel<Pass>>()->launch(device, shape, &pass);
    pass.from = pass.to;
    std::swap(pass.to, spare);
    pass.shift += Pass::digit_bits;
  }
  return {format, pass.from, count};
}

}  // namespace tensorkit::detail::cuda
