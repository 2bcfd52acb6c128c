#pragma once

// Copies the tile of an input from global to shared memory, asynchronously and without using registers.
//
// The tile is a set of segments, which are contiguous ranges of bytes. The host has given each segment the same
// alignment in shared memory as in global memory, so it can be moved in aligned 16-byte chunks whatever its element
// type or start. A segment of the bytes 20 to 59, for example, is copied as the three chunks from 16 to 63. Reading
// early is safe because allocations are aligned. Reading late is not, so the tensor's last chunk is cut at `limit`.
//
// The loops take the copy instructions as the template parameter Copy, so that a test can run them on the host.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>

namespace tensorkit::detail::cuda {

/// The copy instructions. `to` is an offset in shared memory and `from` is a global address, both multiples of 16.
struct AsyncCopy {
  /// Copies 16 bytes. The copy may finish as late as `wait_for_copies`.
  __device__ __forceinline__ static void chunk(int to, std::int64_t from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
#else
    shared_at<int4>(to) = *reinterpret_cast<const int4*>(from);
#endif
  }

  /// Copies those of 16 bytes that lie before `limit`. cp.async can be told to read fewer bytes itself, but
  /// compute-sanitizer would still report the whole chunk.
  __device__ __forceinline__ static void bounded_chunk(int to, std::int64_t from, std::int64_t limit) {
    if (__builtin_expect(from <= limit - chunk_bytes, true)) return chunk(to, from);
#if __CUDA_ARCH__ >= 800
#pragma unroll 1
    for (; from <= limit - 4; to += 4, from += 4) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from));
    }
#endif
#pragma unroll 1
    for (; from < limit; ++to, ++from) shared_at<std::byte>(to) = *reinterpret_cast<const std::byte*>(from);
  }

  /// Hands a multiple of 16 bytes to the Tensor Memory Accelerator.
  __device__ __forceinline__ static void bulk(int to, std::int64_t from, int bytes) {
    copy_in_bulk(shared_address(to), from, bytes, bulk_barrier());
  }
};

__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// Copies one thread's share of a segment of `left` bytes: the chunk `start` bytes in, and then one every `stride`
/// bytes.
template <class Copy>
__device__ __forceinline__ void load_segment(int to, std::int64_t from, int left, int start, int stride, int phase_mask,
                                             std::int64_t limit) {
  // Count from the aligned address before the segment, and skip a chunk that lies wholly before it.
  start -= static_cast<int>(from) & phase_mask;
  if (start <= -chunk_bytes) start += stride;
  to += start;
  from += start;
  left -= start;
  // The body is unrolled, and its chunks need no bounds check.
#pragma unroll 1
  for (; left >= 3 * stride + chunk_bytes; left -= 4 * stride) {
#pragma unroll
    for (int i = 0; i < 4; ++i, to += stride, from += stride) Copy::chunk(to, from);
  }
#pragma unroll 1
  for (; left > 0; left -= stride, to += stride, from += stride) Copy::bounded_chunk(to, from, limit);
}

/// Copies a segment in bulk. A final partial chunk is copied separately, so that nothing past the tensor's end is read.
template <class Copy>
__device__ __forceinline__ void load_segment_in_bulk(int to, std::int64_t from, int bytes, std::int64_t limit) {
  const int early = static_cast<int>(from) & (chunk_bytes - 1);
  const int whole = (bytes + early) & -chunk_bytes;
  if (whole > 0) Copy::bulk(to - early, from - early, whole);
  if (whole < bytes + early) Copy::bounded_chunk(to - early + whole, from - early + whole, limit);
}

/// Copies the same chunk of each of a thread's segments, which are aligned alike. No chunk starts after `from + reach`.
template <class Copy>
__device__ __forceinline__ void load_column(int to, std::int64_t from, int left, const Load& load, std::int64_t reach,
                                            std::int64_t limit) {
  const std::int64_t stride = load.outer_stride;
  const int pitch = load.outer_pitch;
  const int increment = load.layout.outer_increment;
  if (from + reach <= limit - chunk_bytes) {
#pragma unroll 1
    for (; left > 3 * increment; left -= 4 * increment) {
#pragma unroll
      for (int i = 0; i < 4; ++i, to += pitch, from += stride) Copy::chunk(to, from);
    }
  }
#pragma unroll 1
  for (; left > 0; left -= increment, to += pitch, from += stride) Copy::bounded_chunk(to, from, limit);
}

/// Copies a thread's share of many short segments. The loop over segments is innermost, because it is the longer one.
template <class Copy>
__device__ __forceinline__ void load_by_columns(const Load& load, const TileOperand& operand, const ThreadCoord& coord,
                                                int to, std::int64_t from, int bytes, int stride, int phase_mask,
                                                std::int64_t limit) {
  const std::int64_t reach = load.outer_stride > 0 ? operand.stride[load.layout.outer] * (coord.left - 1) : 0;
  int start = coord.team_rank * chunk_bytes - (static_cast<int>(from) & phase_mask);
#pragma unroll 1
  for (start += start <= -chunk_bytes ? stride : 0; start < bytes; start += stride) {
    load_column<Copy>(to + start, from + start, coord.left, load, reach, limit);
  }
}

/// Copies a thread's share of one segment after another, clipping a halo to the tensor if necessary.
template <class Copy>
__device__ __forceinline__ void load_by_segments(const Load& load, const TileOperand& operand, const ThreadCoord& coord,
                                                 int to, std::int64_t from, int bytes, int stride, int phase_mask,
                                                 std::int64_t limit) {
  const std::int64_t outer_stride = load.outer_stride;
  const int outer_pitch = load.outer_pitch;
  const int outer_increment = load.layout.outer_increment;
  const bool is_clipped = load.is_clipped;
#pragma unroll 1
  for (int left = coord.left; left > 0; left -= outer_increment, to += outer_pitch, from += outer_stride) {
    int begin = 0;
    int end = bytes;
    if (__builtin_expect(is_clipped, false)) {
      const auto within_segment = [&](std::int64_t at) {
        return at < 0 ? 0 : at < bytes ? static_cast<int>(at) : bytes;
      };
      begin = within_segment(operand.origin + load.lowest - from);
      end = within_segment(limit - from);
      if (end <= begin) continue;
    }
    load.is_bulk ? load_segment_in_bulk<Copy>(to + begin, from + begin, end - begin, limit)
                 : load_segment<Copy>(to + begin, from + begin, end - begin, coord.team_rank * chunk_bytes, stride,
                                      phase_mask, limit);
  }
}

/// Starts this thread's part of a load.
template <class Copy>
__device__ __forceinline__ void start_load(const Load& load) {
  const TileOperand& operand = current_program().operand(load.operand);
#pragma unroll 1
  for (int number = first_logical_thread(load.layout); number < load.layout.size;
       number += static_cast<int>(blockDim.x)) {
    const ThreadCoord coord(load.layout, number);
    if (!coord.in_tile) continue;
    int to = coord.shared_offset(operand) + load.shared_corner + operand.low;
    std::int64_t from = coord.address(operand) + load.corner + operand.low;
    const int bytes = operand.high - operand.low;
    const int stride = load.layout.team.count * chunk_bytes;
    const int phase_mask = operand.phase_mask;
    const std::int64_t limit = operand.origin + load.highest;
    if (load.is_by_columns) {
      load_by_columns<Copy>(load, operand, coord, to, from, bytes, stride, phase_mask, limit);
    } else {
      load_by_segments<Copy>(load, operand, coord, to, from, bytes, stride, phase_mask, limit);
    }
  }
}

}  // namespace tensorkit::detail::cuda
