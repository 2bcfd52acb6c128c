#pragma once

// Finds a block's tile and a thread's seat in it, and copies the tile to shared memory. None of this depends on the
// formula or the element type.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>

namespace tensorkit::detail::cuda {

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(cache_line_bytes) std::byte tensorkit_shared_memory[];
  return tensorkit_shared_memory;
}

/// By offset: with __cvta_shared_to_generic here, nvcc 13.0 can loop for ever as it infers address spaces.
template <class T>
__device__ __forceinline__ T& shared_at(int offset) {
  return *reinterpret_cast<T*>(shared_memory() + offset);
}

/// What PTX takes for an address in shared memory.
__device__ __forceinline__ int shared_address(int offset) {
  return static_cast<int>(__cvta_generic_to_shared(shared_memory())) + offset;
}

/// The block's own copy.
__device__ __forceinline__ Program& current_program() { return *reinterpret_cast<Program*>(shared_memory()); }

__device__ __forceinline__ int bulk_barrier() { return shared_address(offsetof(Program, bulk_barrier)); }

/// Points the operands at the block's streamed tile number `round`. One thread works on each.
__device__ __forceinline__ void locate_tile(int round) {
  Program& program = current_program();
  const int o = static_cast<int>(threadIdx.x);
  if (o >= program.operand_count) return;
  TileOperand& operand = program.operand(o);
  const std::int64_t* grid_strides = program.table<std::int64_t>(program.grid_strides_at) + o * program.grid_dims;
  std::int64_t first =
      operand.is_on_chip ? reinterpret_cast<std::int64_t>(shared_memory() + operand.base) : operand.origin;
  int low = operand.full_low;
  int high = operand.full_high;
  int tile = round * program.splits;
  unsigned number = blockIdx.x;
  if (o == 0) *reinterpret_cast<int4*>(program.extent) = *reinterpret_cast<const int4*>(program.full_extent);
#pragma unroll 1
  for (int g = 0; g < program.grid_dims; ++g) {
    if (g == program.block_dims) number = tile;
    const GridDim dim = program.table<GridDim>(program.grid_at)[g];
    const unsigned rest = __umulhi(2 * number, dim.by_count.magic) >> dim.by_count.shift;
    const int index = static_cast<int>(number - rest * dim.count);
    number = rest;
    first += index * grid_strides[g];
    if (g == program.split_dim) tile += index;
    if (index != dim.count - 1) continue;
    const int tile_dim = dim.cut & (tile_rank - 1);
    const int shortfall = static_cast<int>(static_cast<unsigned>(dim.cut) / tile_rank);
    const int cut = (operand.segment_dims >> tile_dim & 1) != 0 ? shortfall * operand.pitch[tile_dim] : 0;
    low -= ::min(cut, 0);
    high -= ::max(cut, 0);
    if (o == 0) program.extent[tile_dim] -= shortfall;
  }
  operand.first = first;
  operand.shared = operand.base + ((static_cast<int>(first) + operand.bias) & operand.phase_mask);
  operand.low = low;
  operand.high = high;
  if (o != 0) return;
  program.round = round;
  program.is_last = tile + program.splits >= program.reduction_tiles;
}

/// This thread's first seat in a walk.
__device__ __forceinline__ int first_logical_thread(const ThreadLayout& layout) {
  const int coord = static_cast<int>(threadIdx.x) - layout.first_thread;
  return coord < 0 ? coord + static_cast<int>(blockDim.x) : coord;
}

struct ThreadCoord {
  int index[tile_rank];
  int team_rank;
  /// What is left of the sweep's side, from here.
  int left;
  /// Whether the walk has this seat, and whether the tile reaches it.
  bool in_layout;
  bool in_tile;

  ThreadCoord() = default;

  __device__ __forceinline__ ThreadCoord(const ThreadLayout& layout, int number)
      : left(1), in_layout(number < layout.size) {
    // Added to 2^23, a number's whole part is in the low bits of the float.
    constexpr float whole = 0x1p23F;
    const float middle = __int_as_float(__float_as_int(whole) + number) - (whole - 0.5F);
    const auto digit = [&](const ThreadLayout::Digit& of) {
      const unsigned above = __float_as_int(__fmaf_rd(middle, of.inverse, whole));
      const unsigned next = __float_as_int(__fmaf_rd(middle, of.next_inverse, whole));
      return static_cast<int>((above - next * of.count) & (ThreadLayout::max_size - 1));
    };
    team_rank = digit(layout.team);
    in_tile = in_layout;
#pragma unroll
    for (int s = 0; s < tile_rank; ++s) {
      const ThreadLayout::Digit tile_dim = layout.tile_dims[s];
      index[s] = digit(tile_dim);
      const int rest = current_program().extent[s] + tile_dim.halo - index[s];
      in_tile &= rest > 0;
      left = s == layout.outer ? rest : left;
    }
  }

  __device__ __forceinline__ int shared_offset(const TileOperand& operand) const {
    const int4 pitch = *reinterpret_cast<const int4*>(operand.pitch);
    return operand.shared + index[0] * pitch.x + index[1] * pitch.y + index[2] * pitch.z + index[3] * pitch.w;
  }

  /// An address in any memory, or a position.
  __device__ __forceinline__ std::int64_t address(const TileOperand& operand) const {
    // By halves, so that the two sums do not wait for each other.
    std::uint64_t low = operand.first;
    std::uint32_t high = 0;
#pragma unroll
    for (int s = 0; s < tile_rank; ++s) {
      low += static_cast<std::uint64_t>(static_cast<std::uint32_t>(index[s])) *
             static_cast<std::uint32_t>(operand.stride[s]);
      high += index[s] * static_cast<std::uint32_t>(operand.stride[s] >> 32);
    }
    return static_cast<std::int64_t>(low + (std::uint64_t{high} << 32));
  }
};

/// Copies a chunk. It may finish as late as wait_for_copies.
__device__ __forceinline__ void copy_in(int to, std::int64_t from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
#else
  shared_at<int4>(to) = *reinterpret_cast<const int4*>(from);
#endif
}

/// The same for a chunk that may pass the tensor's end, at `limit`. cp.async can be told to read less, but
/// compute-sanitizer would count the whole chunk.
__device__ __forceinline__ void copy_in(int to, std::int64_t from, std::int64_t limit) {
  if (__builtin_expect(from <= limit - chunk_bytes, true)) return copy_in(to, from);
#if __CUDA_ARCH__ >= 800
#pragma unroll 1
  for (; from <= limit - 4; to += 4, from += 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from));
  }
#endif
#pragma unroll 1
  for (; from < limit; ++to, ++from) shared_at<std::byte>(to) = *reinterpret_cast<const std::byte*>(from);
}

__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// One lane's chunks of a line. The first may begin up to 15 bytes early, which stays within the allocation.
__device__ __forceinline__ void load_segment(int to, std::int64_t from, int left, int start, int stride, int phase_mask,
                                             std::int64_t limit) {
  start -= static_cast<int>(from) & phase_mask;
  if (start <= -chunk_bytes) start += stride;
  to += start;
  from += start;
  left -= start;
#pragma unroll 1
  for (; left >= 3 * stride + chunk_bytes; left -= 4 * stride) {
#pragma unroll
    for (int i = 0; i < 4; ++i, to += stride, from += stride) copy_in(to, from);
  }
#pragma unroll 1
  for (; left > 0; left -= stride, to += stride, from += stride) copy_in(to, from, limit);
}

/// The copy engine takes whole chunks, so a last part of one is copied apart, lest it be read past the tensor's end.
__device__ __forceinline__ void load_segment_in_bulk(int to, std::int64_t from, int bytes, std::int64_t limit) {
  const int early = static_cast<int>(from) & (chunk_bytes - 1);
  const int whole = (bytes + early) & -chunk_bytes;
  if (whole > 0) copy_in_bulk(shared_address(to - early), from - early, whole, bulk_barrier());
  if (whole < bytes + early) copy_in(to - early + whole, from - early + whole, limit);
}

/// The same chunk of each of several lines that are aligned alike. None is further on than `reach`.
__device__ __forceinline__ void load_column(int to, std::int64_t from, int left, const Load& load, std::int64_t reach,
                                            std::int64_t limit) {
  const std::int64_t stride = load.outer_stride;
  const int pitch = load.outer_pitch;
  const int increment = load.layout.outer_increment;
  if (from + reach <= limit - chunk_bytes) {
#pragma unroll 1
    for (; left > 3 * increment; left -= 4 * increment) {
#pragma unroll
      for (int i = 0; i < 4; ++i, to += pitch, from += stride) copy_in(to, from);
    }
  }
#pragma unroll 1
  for (; left > 0; left -= increment, to += pitch, from += stride) copy_in(to, from, limit);
}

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
      const std::int64_t reach = load.outer_stride > 0 ? operand.stride[load.layout.outer] * (coord.left - 1) : 0;
      int start = coord.team_rank * chunk_bytes - (static_cast<int>(from) & phase_mask);
#pragma unroll 1
      for (start += start <= -chunk_bytes ? stride : 0; start < bytes; start += stride) {
        load_column(to + start, from + start, coord.left, load, reach, limit);
      }
      continue;
    }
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
      load.is_bulk ? load_segment_in_bulk(to + begin, from + begin, end - begin, limit)
                   : load_segment(to + begin, from + begin, end - begin, coord.team_rank * chunk_bytes, stride,
                                  phase_mask, limit);
    }
  }
}

}  // namespace tensorkit::detail::cuda
