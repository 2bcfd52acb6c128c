#pragma once

// Stable sorting, top-k and the k-th value along rows, by one of four algorithms:
//
//   short rows                   rank by counting, in one launch with no scratch memory
//   a few elements of long rows  radix select, and then counting to order what it found
//   rows that fit in a block     CUB's block radix sort, also in one launch
//   anything else                CUB's radix sort of keys and indices
//
// All compare unsigned keys that are made from the elements' bits, so types of the same size share their kernels.

#include <cstddef>
#include <cstdint>

#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>

#include <tensorkit/backend/cuda/algorithms/select.cuh>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/backend/search.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

/// Each thread finds its element's rank by counting the elements of the row that come before it. If `labels` is not
/// null, it gives the index of each element.
template <class Bits>
__global__ void count_rank_kernel(Ranking<Bits> job, const std::int64_t* labels) {
  const std::int64_t own = thread_number();
  if (own >= job.rows * job.length) return;
  const std::int64_t row = own / job.length;
  const std::int64_t begin = row * job.length;
  const auto index_of = [&](int i) { return labels ? labels[begin + i] : i; };
  const Bits key = job.order.key_of(job.elements[own]);
  const std::int64_t index = index_of(static_cast<int>(own - begin));
  int rank = -static_cast<int>(job.first);
  for (int i = 0; i < static_cast<int>(job.length); ++i) {
    const Bits other = job.order.key_of(job.elements[begin + i]);
    rank += other < key || (other == key && index_of(i) < index);
  }
  if (rank < 0 || rank >= job.count) return;
  job.values[row * job.count + rank] = job.elements[own];
  job.indices[row * job.count + rank] = index;
}

/// The padding has the greatest key and comes last, so the stable sort leaves it there.
template <class Bits, int Items>
__global__ void __launch_bounds__(tuning::plain_threads) block_sort_kernel(Ranking<Bits> job) {
  using Sort = cub::BlockRadixSort<Bits, tuning::plain_threads, Items, std::uint16_t>;
  __shared__ typename Sort::TempStorage storage;
  const std::int64_t row = blockIdx.x;
  const Bits* const elements = job.elements + row * job.length;
  Bits keys[Items];
  std::uint16_t indices[Items];
  for (unsigned k = 0; k < Items; ++k) {
    indices[k] = static_cast<std::uint16_t>(threadIdx.x * Items + k);
    keys[k] = indices[k] < job.length ? job.order.key_of(elements[indices[k]]) : static_cast<Bits>(~Bits{0});
  }
  Sort(storage).SortBlockedToStriped(keys, indices);
  for (unsigned k = 0; k < Items; ++k) {
    const std::int64_t rank = k * tuning::plain_threads + threadIdx.x - job.first;
    if (rank < 0 || rank >= job.count) continue;
    job.values[row * job.count + rank] = job.order.bits_of(keys[k], elements + indices[k]);
    job.indices[row * job.count + rank] = indices[k];
  }
}

/// Calls `visit(row, index)` for this thread's elements. A block takes a piece of one row, which spares each element a
/// division.
template <class Visit>
__device__ void visit_piece(std::int64_t length, const Visit& visit) {
  constexpr int piece = tuning::sort_piece_elements;
  const auto pieces = static_cast<unsigned>((length + piece - 1) / piece);
  const std::int64_t first = std::int64_t{blockIdx.x % pieces} * piece + threadIdx.x;
#pragma unroll
  for (int k = 0; k < piece; k += tuning::plain_threads) {
    if (first + k < length) visit(std::int64_t{blockIdx.x / pieces}, first + k);
  }
}

/// Writes the keys, indices and row offsets that CUB sorts.
template <class Bits, class Index>
__global__ void encode_kernel(Ranking<Bits> job, Bits* __restrict__ keys, Index* __restrict__ indices,
                              int* row_starts) {
  visit_piece(job.length, [&](std::int64_t row, std::int64_t i) {
    const std::int64_t at = row * job.length + i;
    keys[at] = job.order.key_of(__ldg(job.elements + at));
    indices[at] = static_cast<Index>(i);
    if (i < 2 && job.rows > 1) row_starts[row + i] = static_cast<int>((row + i) * job.length);
  });
}

/// Converts the wanted range of the sorted keys back to values.
template <class Bits, class Index>
__global__ void decode_kernel(Ranking<Bits> job, const Bits* __restrict__ keys, const Index* __restrict__ indices) {
  visit_piece(job.count, [&](std::int64_t row, std::int64_t i) {
    const std::int64_t at = row * job.length + job.first + i;
    const auto index = static_cast<std::int64_t>(indices[at]);
    job.values[row * job.count + i] = job.order.bits_of(keys[at], job.elements + row * job.length + index);
    job.indices[row * job.count + i] = index;
  });
}

/// Sorts one row, or several rows that together have fewer than 2^31 elements.
template <class Index, class Bits>
void radix_sort(int device, const Ranking<Bits>& job) {
  const std::int64_t elements = job.rows * job.length;
  const DeviceArray<Bits> some_keys(device, elements);
  const DeviceArray<Bits> other_keys(device, elements);
  const DeviceArray<Index> some_indices(device, elements);
  const DeviceArray<Index> other_indices(device, elements);
  const DeviceArray<int> starts(device, job.rows + 1);
  cub::DoubleBuffer<Bits> keys(some_keys.data(), other_keys.data());
  cub::DoubleBuffer<Index> indices(some_indices.data(), other_indices.data());
  const auto blocks_for = [&](std::int64_t length) {
    return job.rows * divide_up(length, tuning::sort_piece_elements);
  };
  launch_blocks(&encode_kernel<Bits, Index>, blocks_for(job.length), tuning::plain_threads, job, keys.Current(),
                indices.Current(), starts.data());
  run_cub(device, "sorting", [&](void* scratch, std::size_t& bytes) {
    constexpr int bits = 8 * sizeof(Bits);
    if constexpr (sizeof(Index) == 4) {
      if (job.rows > 1) {
        return cub::DeviceSegmentedRadixSort::SortPairs(scratch, bytes, keys, indices, static_cast<int>(elements),
                                                        static_cast<int>(job.rows), starts.data(), starts.data() + 1, 0,
                                                        bits, current_stream());
      }
    }
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, indices, static_cast<Index>(elements), 0, bits,
                                           current_stream());
  });
  launch_blocks(&decode_kernel<Bits, Index>, blocks_for(job.count), tuning::plain_threads, job, keys.Current(),
                indices.Current());
}

template <class Bits>
void sort_rows(int device, const Ranking<Bits>& job) {
  // The segmented sort gives each row one block, which suits only many rows.
  const bool is_segmented = job.length <= job.rows * tuning::sort_length_for_each_row;
  const std::int64_t batches = divide_up(job.rows * job.length, tuning::sort_batch_elements);
  const std::int64_t batch = is_segmented ? max(job.rows / batches, 1) : 1;
  for (std::int64_t row = 0; row < job.rows; row += batch) {
    Ranking<Bits> part = job;
    part.rows = min(batch, job.rows - row);
    part.elements += row * job.length;
    part.values += row * job.count;
    part.indices += row * job.count;
    if (job.length >> 31 == 0) {
      radix_sort<std::uint32_t>(device, part);
    } else {
      radix_sort<std::uint64_t>(device, part);
    }
  }
}

template <class Bits>
void rank_dense(const Cuda& gpu, const Ranking<Bits>& job) {
  const DeviceScope scope(gpu.device);
  if (job.length <= tuning::max_counted_row) {
    launch_threads(&count_rank_kernel<Bits>, job.rows * job.length, job, nullptr);
  } else if (job.count == 1) {
    select_unordered(gpu.device, job);
  } else if (job.count * job.count <= job.length * tuning::max_counted_row / 8 && job.count <= tuning::max_selected) {
    const DeviceArray<Bits> values(gpu.device, job.rows * job.count);
    const DeviceArray<std::int64_t> indices(gpu.device, job.rows * job.count);
    Ranking<Bits> selection = job;
    selection.values = values.data();
    selection.indices = indices.data();
    select_unordered(gpu.device, selection);
    Ranking<Bits> ordering = job;
    ordering.elements = values.data();
    ordering.length = job.count;
    launch_threads(&count_rank_kernel<Bits>, job.rows * job.count, ordering, indices.data());
  } else if (job.length <= tuning::plain_threads * tuning::block_sort_items / 4) {
    launch_blocks(&block_sort_kernel<Bits, tuning::block_sort_items / 4>, job.rows, tuning::plain_threads, job);
  } else if (job.length <= tuning::plain_threads * tuning::block_sort_items) {
    launch_blocks(&block_sort_kernel<Bits, tuning::block_sort_items>, job.rows, tuning::plain_threads, job);
  } else {
    sort_rows(gpu.device, job);
  }
}

template <class T, class Answer>
__global__ void search_kernel(Searching<T, Answer> job) {
  const std::int64_t groups = job.template groups_in_row<tuning::searches_together>();
  const std::int64_t group = thread_number();
  const std::int64_t row = job.rows == 1 ? 0 : group / groups;
  if (group < job.rows * groups) job.template answer_group<tuning::searches_together>(row, group - row * groups);
}

template <class T, class Answer>
void search_dense(const Cuda& gpu, const Searching<T, Answer>& job) {
  const DeviceScope scope(gpu.device);
  launch_threads(&search_kernel<T, Answer>, job.rows * job.template groups_in_row<tuning::searches_together>(), job);
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The ops choose between these and the CPU's overloads by the type of the back end.
using cuda::rank_dense;
using cuda::search_dense;

}  // namespace tensorkit::detail
