#pragma once

// Moves tiles between global and shared memory. This is all that kernels know of layouts, and it does not depend on
// the formula or the element type.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/program.hpp>

namespace tensorkit::detail {

/// Where the block's current tile is.
struct Frame {
  std::int64_t origin[axis_count];
  std::int64_t split;
  int extent[axis_count];
  /// Each operand's first element: its address or position, leaving out irregular axes, and its place on chip.
  std::int64_t global[max_operands];
  int shared[max_operands];

  __device__ int count(unsigned axes, int axis) const { return (axes >> axis & 1) != 0 ? extent[axis] : 1; }
};

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(chunk_bytes) std::byte tensorkit_shared_memory[];
  return tensorkit_shared_memory;
}

/// Points the frame at the block's tile number `step` along the streamed axis. One thread works on each operand.
__device__ __forceinline__ void locate_tile(const GpuProgram& program, int step, Frame& frame) {
  const int o = static_cast<int>(threadIdx.x);
  if (o >= program.operand_count) return;
  const GpuOperand& operand = program.operands[o];
  std::int64_t first = operand.origin;
  std::int64_t block = blockIdx.x;
#pragma unroll 1
  for (const int a : program.block_order) {
    const GpuAxis& axis = program.axes[a];
    const std::int64_t rest = axis.by_blocks.quotient(block);
    const std::int64_t index = block - rest * axis.blocks;
    const bool streamed = a == program.streamed_axis;
    const std::int64_t origin = (streamed ? index * program.tiles_per_block + step : index) * axis.tile;
    first += origin * operand.step[a];
    block = rest;
    if (o != 0) continue;
    const std::int64_t left = axis.extent - origin;
    frame.origin[a] = origin;
    frame.extent[a] = left < 0 ? 0 : left < axis.tile ? static_cast<int>(left) : axis.tile;
    if (streamed) frame.split = index;
  }
  frame.global[o] = first;
  frame.shared[o] =
      operand.tile + (operand.transfer == Transfer::chunks ? static_cast<int>(first) & (chunk_bytes - 1) : 0);
}

/// The offset of an index along an axis, which may have several dimensions.
__device__ __forceinline__ std::int64_t offset_along(const GpuProgram& program, const GpuOperand& operand, int axis,
                                                     std::int64_t index) {
  std::int64_t offset = 0;
  int d = program.axes[axis].last_dim;
#pragma unroll 1
  for (; d > program.axes[axis].first_dim; --d) {
    const std::int64_t rest = program.by_extent[d].quotient(index);
    offset += (index - rest * program.extents[d]) * operand.strides[d];
    index = rest;
  }
  return d < 0 ? 0 : offset + index * operand.strides[d];
}

/// Copies `Bytes`, of which the first `valid` are read. It may finish as late as wait_for_copies.
template <int Bytes>
__device__ __forceinline__ void copy_in(int to, std::int64_t from, int valid = Bytes) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared_memory())) + to;
  if constexpr (Bytes == chunk_bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(valid) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(Bytes) : "memory");
  }
#else
  struct alignas(Bytes) Piece {
    std::byte bytes[Bytes];
  };
  if (valid == Bytes) {
    *reinterpret_cast<Piece*>(shared_memory() + to) = *reinterpret_cast<const Piece*>(from);
    return;
  }
#pragma unroll 1
  for (int i = 0; i < valid; ++i) shared_memory()[to + i] = reinterpret_cast<const std::byte*>(from)[i];
#endif
}

__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// One operand's part of the current tile.
class TileMover {
 public:
  __device__ __forceinline__ TileMover(const GpuProgram& program, const Frame& frame, int o)
      : program_(program),
        frame_(frame),
        operand_(program.operands[o]),
        global_(frame.global[o]),
        shared_(frame.shared[o]) {
#pragma unroll
    for (int i = 0; i < axis_count; ++i) {
      const int a = operand_.order[i];
      extent_[i] = frame.count(operand_.counted, a);
      step_[i] = operand_.step[a];
      pitch_[i] = operand_.pitch[a];
    }
  }

  /// A chunk may begin up to 15 bytes before its line. That stays within the allocation, which is aligned further.
  __device__ __forceinline__ void load_chunks() const {
    const int width = 1 << operand_.log_width;
    const int line_bytes = extent_[0] * operand_.line_factor * operand_.size;
    const int lines = line_bytes == 0 ? 0 : operand_.count[1] * extent_[2];
#pragma unroll 1
    for (int line = threadIdx.x >> operand_.log_width; line < lines; line += blockDim.x >> operand_.log_width) {
      const int k = operand_.by_count[1].quotient(line);
      const int j = line - k * operand_.count[1];
      if (j >= extent_[1]) continue;
      const Spot spot = locate(0, j, k);
      const int phase = static_cast<int>(spot.global) & (chunk_bytes - 1);
#pragma unroll 2
      for (int at = (threadIdx.x & (width - 1)) * chunk_bytes - phase; at < line_bytes; at += width * chunk_bytes) {
        copy_in<chunk_bytes>(spot.shared + at, spot.global + at, ::min(line_bytes - at, chunk_bytes));
      }
    }
  }

  /// Every other kind of transfer.
  __device__ __forceinline__ void move_units() const {
    const int bytes = operand_.size << operand_.log_width;
    const int units = operand_.count[0] * operand_.count[1] * extent_[2];
    const Transfer transfer = operand_.transfer;
    // Small elements cannot be copied asynchronously. Each is stored a round after it was asked for.
    int waiting_at = -1;
    unsigned waiting = 0;
#pragma unroll 1
    for (int unit = threadIdx.x; unit < units; unit += blockDim.x) {
      const int line = operand_.by_count[0].quotient(unit);
      const int k = operand_.by_count[1].quotient(line);
      const int j = line - k * operand_.count[1];
      const int i = (unit - line * operand_.count[0]) << operand_.log_width;
      if (i >= extent_[0] || j >= extent_[1]) continue;
      const Spot spot = locate(i, j, k);
      if (transfer == Transfer::numbers) {
        *reinterpret_cast<std::int64_t*>(shared_memory() + spot.shared) = spot.global;
      } else if (transfer == Transfer::store) {
        copy_out(spot, bytes);
      } else if (bytes == 4) {
        copy_in<4>(spot.shared, spot.global);
      } else if (bytes == 8) {
        copy_in<8>(spot.shared, spot.global);
      } else if (bytes == chunk_bytes) {
        copy_in<chunk_bytes>(spot.shared, spot.global);
      } else {
        put_small(waiting_at, waiting, bytes);
        waiting_at = spot.shared;
        waiting = bytes == 2 ? *reinterpret_cast<const std::uint16_t*>(spot.global)
                             : *reinterpret_cast<const std::uint8_t*>(spot.global);
      }
    }
    put_small(waiting_at, waiting, bytes);
  }

 private:
  struct Spot {
    std::int64_t global;
    int shared;
  };

  __device__ __forceinline__ Spot locate(int i, int j, int k) const {
    Spot spot{global_ + i * step_[0] + j * step_[1] + k * step_[2],
              shared_ + i * pitch_[0] + j * pitch_[1] + k * pitch_[2]};
    if (operand_.irregular == 0) return spot;
#pragma unroll 1
    for (int place = 0; place < axis_count; ++place) {
      const int a = operand_.order[place];
      if ((operand_.irregular >> a & 1) == 0) continue;
      spot.global += offset_along(program_, operand_, a, frame_.origin[a] + (place == 0 ? i : place == 1 ? j : k));
    }
    return spot;
  }

  __device__ __forceinline__ static void put_small(int at, unsigned value, int bytes) {
    if (at < 0) return;
    if (bytes == 2) {
      *reinterpret_cast<std::uint16_t*>(shared_memory() + at) = static_cast<std::uint16_t>(value);
    } else {
      *reinterpret_cast<std::uint8_t*>(shared_memory() + at) = static_cast<std::uint8_t>(value);
    }
  }

  template <class T>
  __device__ __forceinline__ static void copy_out_as(Spot spot) {
    *reinterpret_cast<T*>(spot.global) = *reinterpret_cast<const T*>(shared_memory() + spot.shared);
  }

  __device__ __forceinline__ static void copy_out(Spot spot, int bytes) {
    if (bytes == 4) return copy_out_as<std::uint32_t>(spot);
    if (bytes == 2) return copy_out_as<std::uint16_t>(spot);
    if (bytes == 8) return copy_out_as<std::uint64_t>(spot);
    copy_out_as<std::uint8_t>(spot);
  }

  const GpuProgram& program_;
  const Frame& frame_;
  const GpuOperand& operand_;
  std::int64_t global_;
  int shared_;
  int extent_[axis_count];
  std::int64_t step_[axis_count];
  int pitch_[axis_count];
};

}  // namespace tensorkit::detail
