#pragma once

// Scans in one launch.
//
// A long row is cut into tiles, one for each block. A block scans its own tile, publishes the total, and gets its
// prefix from the totals of earlier tiles. CUB's device-wide scan does that by decoupled look-back, whose grouping
// depends on timing, so its floats differ from run to run. Here the totals are combined in a fixed tree of radix 32.
// Tile 70, for example, adds the totals of tiles 64 to 69, and then those of the groups 0 to 31 and 32 to 63.
//
// Short columns, and many columns side by side, are scanned serially with a thread for each.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <cub/block/block_exchange.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/util_ptx.cuh>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/ir/scan_reducers.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// A value that one block publishes to others, in memory that starts as zeros. Each 32 bits of it are stored together
/// with their own ready flag, so no fence is needed.
template <class V>
struct Mailbox {
  static constexpr int count = sizeof(V) / 4;
  unsigned long long words[count];

  __device__ void post(V value) volatile {
    std::uint32_t parts[count];
    memcpy(parts, &value, sizeof(V));
    for (int h = 0; h < count; ++h) words[h] = 1ULL << 32U | parts[h];
  }

  __device__ V await() const volatile {
    std::uint32_t parts[count];
    for (;; __nanosleep(tuning::scan_poll_nanoseconds)) {
      bool has_arrived = true;
      for (int h = 0; h < count; ++h) {
        const unsigned long long word = words[h];
        has_arrived &= word != 0;
        parts[h] = static_cast<std::uint32_t>(word);
      }
      if (has_arrived) break;
    }
    V value;
    memcpy(&value, parts, sizeof(V));
    return value;
  }
};

/// Returns the size of a row's tree, which has a mailbox for each tile, then one for each 32 of those, and so on.
inline std::int64_t mailboxes_for(std::int64_t tiles) {
  return tiles > 1 ? tiles + mailboxes_for(divide_up(tiles, 32)) : 0;
}

/// The prefix callback of cub::BlockScan, which the block's first warp calls with the tile's total. At each level of
/// the tree the warp combines the earlier mailboxes of its group of 32, and the last of a group posts to the next
/// level. A tile waits only for earlier tiles, which have already started, so this cannot deadlock.
template <class Reducer, class V>
struct TreePrefix {
  volatile Mailbox<V>* mailboxes;
  unsigned tile;
  unsigned tiles;

  __device__ V operator()(V own) const {
    const Reducer reducer;
    V prefix = reducer.identity();
    bool posts = true;
    volatile Mailbox<V>* level = mailboxes;
    for (unsigned at = tile, count = tiles; count > 1; level += count, count = (count + 31) / 32, at /= 32) {
      if (posts && threadIdx.x == 0) level[at].post(own);
      const unsigned earlier = at % 32;
      V before = threadIdx.x < earlier ? level[at - earlier + threadIdx.x].await() : reducer.identity();
      for (unsigned gap = 16; gap > 0; gap /= 2) {
        before = reducer.combine(before, cub::ShuffleIndex<32>(before, static_cast<int>(threadIdx.x ^ gap), ~0U));
      }
      prefix = reducer.combine(before, prefix);
      own = reducer.combine(before, own);
      posts &= earlier == 31;
    }
    return prefix;
  }
};

template <class Reducer>
struct Combining {
  template <class V>
  __device__ V operator()(V a, V b) const {
    return Reducer{}.combine(a, b);
  }
};

template <class V>
inline constexpr int scan_items = tuning::scan_thread_bytes / static_cast<int>(sizeof(V));

template <class Reducer, class Out>
using ScannedElement = std::conditional_t<gives_indices<Reducer>, StateOf<Reducer>, Compute<Out>>;

template <class Reducer, int Threads, class In, class Out, class V = ScannedElement<Reducer, Out>>
__global__ void __launch_bounds__(Threads, tuning::min_scan_blocks)
    scan_rows_kernel(const In* in, Out* out, std::int64_t* indices, std::int64_t length, unsigned tiles,
                     Mailbox<StateOf<Reducer>>* mailboxes, std::int64_t row_mailboxes) {
  using State = StateOf<Reducer>;
  const Reducer reducer;
  constexpr int items = scan_items<V>;
  constexpr int size = Threads * items;
  using Exchange = cub::BlockExchange<V, Threads, items>;
  using Scan = cub::BlockScan<State, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Exchange::TempStorage exchange;
  __shared__ typename Scan::TempStorage scan;

  const unsigned row = blockIdx.x / tiles;
  const unsigned tile = blockIdx.x % tiles;
  const int own = static_cast<int>(threadIdx.x / 32 * 32 * items + threadIdx.x % 32);
  const std::int64_t left = length - std::int64_t{tile} * size;
  const int valid = static_cast<int>(left < size ? left : size) - own;
  const std::int64_t origin = row * length + std::int64_t{tile} * size + own;

  // Phase 1: load with coalesced accesses, and transpose so that each thread has consecutive elements.
  V values[items];
  for (int k = 0; k < items; ++k) {
    // The padding beyond the end of the row affects no result, so any value will do.
    const Compute<Out> x =
        32 * k < valid ? static_cast<Compute<Out>>(static_cast<Compute<In>>(in[origin + 32 * k])) : 1;
    values[k] = scanned_element<Reducer>(x, origin - row * length + 32 * k);
  }
  Exchange(exchange).WarpStripedToBlocked(values, values);

  // Phase 2: scan within each thread, across the block, and across the tiles.
  TreePrefix<Reducer, State> prefix{mailboxes + row * row_mailboxes, tile, tiles};
  const auto exclusive_scan = [&](const State& total) {
    State before;
    Scan(scan).ExclusiveScan(total, before, Combining<Reducer>{}, prefix);
    return before;
  };
  if constexpr (std::is_same_v<State, V>) {
    // The prefix is added last, so that a large total does not swallow small terms one by one.
    for (int k = 1; k < items; ++k) values[k] = reducer.combine(values[k - 1], values[k]);
    const V before = exclusive_scan(values[items - 1]);
    for (int k = 0; k < items; ++k) values[k] = reducer.combine(before, values[k]);
  } else {
    reducer.scan_several(values, exclusive_scan);
  }

  // Phase 3: transpose back and store.
  __syncwarp();
  Exchange(exchange).BlockedToWarpStriped(values, values);
  for (int k = 0; k < items; ++k) {
    if (32 * k < valid) store_scanned(values[k], out, indices, origin + 32 * k);
  }
}

/// Scans one column in each thread. A serial sum accumulates rounding error, so floats are accumulated in double.
template <class Reducer, class V, class In, class Out>
__global__ void scan_columns_kernel(const In* __restrict__ in, Out* __restrict__ out,
                                    std::int64_t* __restrict__ indices, ScanShape shape) {
  const std::int64_t column = thread_number();
  if (column >= shape.outer * shape.inner) return;
  const Reducer reducer;
  auto total = reducer.identity();
  std::int64_t at = column / shape.inner * shape.length * shape.inner + column % shape.inner;
#pragma unroll 8
  for (std::int64_t r = 0; r < shape.length; ++r, at += shape.inner) {
    total = reducer.accumulate(total, scanned_element<Reducer>(static_cast<V>(static_cast<Compute<In>>(in[at])), r));
    store_scanned(reducer.finish(total), out, indices, at);
  }
}

/// Returns whether a scan of this shape needs its dimension to be contiguous, because a thread for each column would be
/// too slow.
inline bool scans_only_rows(const Cuda& /*gpu*/, const ScanShape& shape) {
  const bool has_many_columns = shape.inner >= 8 && shape.outer * shape.inner >= tuning::min_scan_columns;
  return shape.length > tuning::max_serial_scan && !has_many_columns;
}

template <class Reducer, int Threads, class In, class Out>
void scan_rows(int device, const In* in, Out* out, std::int64_t* indices, const ScanShape& shape) {
  using V = ScannedElement<Reducer, Out>;
  const std::int64_t tiles = divide_up(shape.length, Threads * scan_items<V>);
  const DeviceArray<Mailbox<StateOf<Reducer>>> mailboxes(device, shape.outer * mailboxes_for(tiles));
  mailboxes.clear();
  launch_blocks(&scan_rows_kernel<Reducer, Threads, In, Out>, shape.outer * tiles, Threads, in, out, indices,
                shape.length, static_cast<unsigned>(tiles), mailboxes.data(), mailboxes_for(tiles));
}

template <template <class> class Reducer, class In, class Out>
void scan_dense(const Cuda& gpu, const In* in, Out* out, std::int64_t* indices, const ScanShape& shape) {
  using V = Compute<Out>;
  const DeviceScope scope(gpu.device);
  if (!scans_only_rows(gpu, shape)) {
    using Wide = std::conditional_t<Floating<V>, double, V>;
    launch_threads(&scan_columns_kernel<Reducer<Wide>, Wide, In, Out>, shape.outer * shape.inner, in, out, indices,
                   shape);
  } else if (shape.length < tuning::scan_threads * scan_items<ScannedElement<Reducer<V>, Out>>) {
    scan_rows<Reducer<V>, 32>(gpu.device, in, out, indices, shape);
  } else {
    scan_rows<Reducer<V>, tuning::scan_threads>(gpu.device, in, out, indices, shape);
  }
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The ops choose between these and the CPU's overloads by the type of the back end.
using cuda::scan_dense;
using cuda::scans_only_rows;

}  // namespace tensorkit::detail
