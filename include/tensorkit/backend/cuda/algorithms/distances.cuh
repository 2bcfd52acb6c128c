#pragma once

// The distances of backend/distances.hpp on a GPU. A block takes a square tile, and brings a few coordinates of its
// points to shared memory at a time. A thread has 2 by 2 groups of neighbouring results, each group 16 bytes wide.

#include <cstdint>

#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/distances.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

template <class V>
struct DistanceTile {
  static constexpr int threads = 256;
  static constexpr int width = 16 / sizeof(V);
  static constexpr int side = 32 * width;
  static constexpr int depth = 16;

  struct alignas(16) Group {
    V of[width];
  };

  /// Where a thread's result number `i` lies along a side.
  __device__ static int place(unsigned thread, int i) {
    return static_cast<int>(i / width * 16 + thread) * width + i % width;
  }
};

template <class V, class Tile = DistanceTile<V>>
__global__ void __launch_bounds__(Tile::threads, 2) distance_kernel(const __grid_constant__ Distances<V> job) {
  constexpr int own = 2 * Tile::width;
  __shared__ typename Tile::Group points[2][Tile::depth][32];
  const auto across = static_cast<unsigned>((job.columns + Tile::side - 1) / Tile::side);
  const auto down = static_cast<unsigned>((job.rows + Tile::side - 1) / Tile::side);
  const std::int64_t n = blockIdx.x / across / down;
  const std::int64_t top = std::int64_t{blockIdx.x / across % down} * Tile::side;
  const std::int64_t left = std::int64_t{blockIdx.x % across} * Tile::side;
  const unsigned y = threadIdx.x / 16;
  const unsigned x = threadIdx.x % 16;

  V totals[own][own] = {};
  for (std::int64_t first = 0; first < job.depth; first += Tile::depth) {
    __syncthreads();
#pragma unroll
    for (unsigned e = threadIdx.x; e < Tile::depth * Tile::side; e += Tile::threads) {
      const unsigned k = e / Tile::side;
      const unsigned i = e % Tile::side;
      const bool exists = first + k < job.depth;
      const std::int64_t line = n * job.depth + first + k;
      points[0][k][i / Tile::width].of[i % Tile::width] =
          exists && top + i < job.rows ? job.a[line * job.rows + top + i] : 0;
      points[1][k][i / Tile::width].of[i % Tile::width] =
          exists && left + i < job.columns ? job.b[line * job.columns + left + i] : 0;
    }
    __syncthreads();
    const int count = job.depth - first < Tile::depth ? static_cast<int>(job.depth - first) : Tile::depth;
#pragma unroll 2
    for (int k = 0; k < count; ++k) {
      const typename Tile::Group a[] = {points[0][k][y], points[0][k][y + 16]};
      const typename Tile::Group b[] = {points[1][k][x], points[1][k][x + 16]};
#pragma unroll
      for (int t = 0; t < own * own; ++t) {
        const V gap = a[t / own / Tile::width].of[t / own % Tile::width] - b[t % own / Tile::width].of[t % Tile::width];
        totals[t / own][t % own] = math::fma(gap, gap, totals[t / own][t % own]);
      }
    }
  }

  // The rare careful results come last, so that their calls spill no totals.
  std::uint64_t unsafe = 0;
  V* const out = job.result + (n * job.rows + top) * job.columns + left;
#pragma unroll
  for (int t = 0; t < own * own; ++t) {
    const int row = Tile::place(y, t / own);
    const int column = Tile::place(x, t % own);
    if (top + row >= job.rows || left + column >= job.columns) continue;
    out[row * job.columns + column] = math::sqrt(totals[t / own][t % own]);
    if (!job.is_safe(totals[t / own][t % own])) unsafe |= 1ULL << t;
  }
  for (; unsafe != 0; unsafe &= unsafe - 1) {
    const int t = __ffsll(static_cast<long long>(unsafe)) - 1;
    const int row = Tile::place(y, t / own);
    const int column = Tile::place(x, t % own);
    out[row * job.columns + column] = job.carefully(n, top + row, left + column);
  }
}

template <class V>
void find_distances(const Cuda& gpu, const Distances<V>& job) {
  using Tile = DistanceTile<V>;
  const DeviceScope scope(gpu.device);
  launch_blocks(&distance_kernel<V>, job.batch * divide_up(job.rows, Tile::side) * divide_up(job.columns, Tile::side),
                Tile::threads, job);
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// The op chooses between this and the CPU's overload by the type of the back end.
using cuda::find_distances;

}  // namespace tensorkit::detail
