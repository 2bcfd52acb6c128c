#pragma once

// Turns a block's index into a tile, and a thread's index into a coordinate within that tile.
//
// Both are mixed-radix decodings with radices that are known only at run time, and a GPU has no integer divider. The
// host therefore supplies reciprocals. A tile is located once for each operand, by one thread, which leaves the result
// in shared memory for the rest of the block. None of this code depends on the formula or the element type.

#include <cstdint>

#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>

namespace tensorkit::detail::cuda {

/// Points the operands at the block's tile number `round`, and sets that tile's extents. Thread o handles operand o.
/// The block must synchronise before it uses the results.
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
    // The remaining digits are those of the tile's number along the cross-tile axis.
    if (g == program.block_dims) number = tile;
    const GridDim dim = program.table<GridDim>(program.grid_at)[g];
    const unsigned rest = __umulhi(2 * number, dim.by_count.magic) >> dim.by_count.shift;
    const int index = static_cast<int>(number - rest * dim.count);
    number = rest;
    first += index * grid_strides[g];
    if (g == program.split_dim) tile += index;
    // The last tile along a dimension may be short, and so may its segments.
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

/// Returns the first logical thread of a layout that this thread acts as. Any others follow at intervals of blockDim.x.
__device__ __forceinline__ int first_logical_thread(const ThreadLayout& layout) {
  const int number = static_cast<int>(threadIdx.x) - layout.first_thread;
  return number < 0 ? number + static_cast<int>(blockDim.x) : number;
}

/// A logical thread's coordinate in the current tile.
struct ThreadCoord {
  int index[tile_rank];
  /// The thread's rank among those that share its inner loop.
  int team_rank;
  /// The extent that remains along the outer loop's dimension, from this coordinate on.
  int left;
  /// Whether the layout has this logical thread, and whether its coordinate is also inside the tile.
  bool in_layout;
  bool in_tile;

  ThreadCoord() = default;

  __device__ __forceinline__ ThreadCoord(const ThreadLayout& layout, int number)
      : left(1), in_layout(number < layout.size) {
    // A digit is floor(n / weight) - count * floor(n / next weight). Each floor is one FMA that rounds down: adding
    // 2^23 leaves the integer part in the low bits of the float. Using n + 0.5 absorbs the error of the reciprocals.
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

  /// Returns the offset in shared memory of the operand's element at this coordinate.
  __device__ __forceinline__ int shared_offset(const TileOperand& operand) const {
    const int4 pitch = *reinterpret_cast<const int4*>(operand.pitch);
    return operand.shared + index[0] * pitch.x + index[1] * pitch.y + index[2] * pitch.z + index[3] * pitch.w;
  }

  /// Returns the generic address of the operand's element at this coordinate, or the value of a position operand.
  __device__ __forceinline__ std::int64_t address(const TileOperand& operand) const {
    // The low and high halves of the strides are summed apart, so that the two sums do not wait for each other.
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

}  // namespace tensorkit::detail::cuda
