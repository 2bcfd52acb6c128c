#pragma once

// Moves tiles between global and shared memory. This is all that kernels know of layouts, and it does not depend on
// the formula or the element type.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/program.hpp>

namespace tensorkit::detail {

/// Where the block's current tile is.
struct Frame {
  std::int64_t origin[axis_count + 1];
  int extent[axis_count + 1];
  /// The block's place along the streamed axis, and the tile's among the block's own.
  int split;
  bool is_first;
  bool is_last;
  /// Each operand's first element: its address or position, leaving out irregular axes, and its place on chip.
  std::int64_t global[max_operands];
  int shared[max_operands];
};

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(cache_line_bytes) std::byte tensorkit_shared_memory[];
  return tensorkit_shared_memory;
}

/// This thread's number when counting begins at some warp, and wraps around.
__device__ __forceinline__ int thread_from(int first_warp) {
  return static_cast<int>((threadIdx.x - first_warp * warp_size) & (blockDim.x - 1));
}

/// Points the frame at the block's tile number `round` along the streamed axis. One thread works on each operand.
__device__ __forceinline__ void locate_tile(const GpuProgram& program, int round, Frame& frame) {
  const int o = static_cast<int>(threadIdx.x);
  if (o >= program.operand_count) return;
  const GpuOperand& operand = program.operand(o);
  std::int64_t first = operand.origin;
  std::int64_t block = blockIdx.x;
  bool is_last = true;
#pragma unroll
  for (const int a : program.block_order) {
    const GpuAxis axis = program.axes[a];
    const std::int64_t rest = axis.by_blocks.quotient(block);
    const int index = static_cast<int>(block - rest * axis.blocks);
    const bool streamed = a == program.streamed_axis;
    const std::int64_t origin = (index + (streamed ? round * axis.blocks : 0)) * axis.tile;
    const std::int64_t left = axis.extent - origin;
    first += origin * operand.step[a];
    block = rest;
    if (o != 0) continue;
    frame.origin[a] = origin;
    frame.extent[a] = left < 0 ? 0 : left < axis.tile ? static_cast<int>(left) : axis.tile;
    if (!streamed) continue;
    frame.split = index;
    is_last = left <= axis.blocks * axis.tile;
  }
  frame.global[o] = first;
  frame.shared[o] = operand.tile + (static_cast<int>(first) & operand.phase_mask);
  if (o != 0) return;
  frame.origin[no_axis] = 0;
  frame.extent[no_axis] = 1;
  frame.is_first = round == 0;
  frame.is_last = is_last;
}

/// The offset of an index along an axis of several dimensions.
__device__ __forceinline__ std::int64_t irregular_offset(const GpuProgram& program, const GpuOperand& operand, int axis,
                                                         std::int64_t index) {
  const auto* dims = program.table<GpuDim>(program.dims_at);
  const auto* strides = program.table<std::int64_t>(operand.strides_at);
  std::int64_t offset = 0;
  int d = program.axes[axis].last_dim;
#pragma unroll 1
  for (; d > program.axes[axis].first_dim; --d) {
    const std::int64_t rest = dims[d].by_extent.quotient(index);
    offset += (index - rest * dims[d].extent) * strides[d];
    index = rest;
  }
  return offset + index * strides[d];
}

/// Copies `Bytes`, of which the first `valid` are read. It may finish as late as wait_for_copies.
template <int Bytes>
__device__ __forceinline__ void copy_in(int to, std::int64_t from, int valid = Bytes) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared_memory())) + to;
  if constexpr (Bytes == chunk_bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(valid));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(address), "l"(from), "n"(Bytes));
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
  __device__ __forceinline__ TileMover(const GpuProgram& program, const Frame& frame, int o, int thread)
      : program_(program),
        frame_(frame),
        operand_(program.operand(o)),
        thread_(thread),
        global_(frame.global[o]),
        shared_(frame.shared[o]) {
#pragma unroll
    for (int i = 0; i < axis_count; ++i) extent_[i] = frame.extent[operand_.order[i]];
  }

  /// A chunk may begin up to 15 bytes before its line. That stays within the allocation, which is aligned further.
  __device__ __forceinline__ void load_chunks() const {
    const int log_width = operand_.log_width;
    const int stride = chunk_bytes << log_width;
    const int line_bytes = extent_[0] * operand_.line_bytes;
    const int lines = line_bytes == 0 ? 0 : operand_.count[1] * extent_[2];
#pragma unroll 1
    for (int line = thread_ >> log_width; line < lines; line += static_cast<int>(blockDim.x) >> log_width) {
      const int k = operand_.by_count[1].quotient(line);
      const int j = line - k * operand_.count[1];
      if (j >= extent_[1]) continue;
      const Spot spot = locate(0, j, k);
      int start = (thread_ * chunk_bytes & (stride - 1)) - (static_cast<int>(spot.global) & operand_.phase_mask);
      if (start <= -chunk_bytes) start += stride;
      int to = spot.shared + start;
      std::int64_t from = spot.global + start;
      int left = line_bytes - start;
#pragma unroll 1
      for (; left >= 3 * stride + chunk_bytes; left -= 4 * stride) {
#pragma unroll
        for (int i = 0; i < 4; ++i, to += stride, from += stride) copy_in<chunk_bytes>(to, from);
      }
#pragma unroll 1
      for (; left > 0; left -= stride, to += stride, from += stride) {
        copy_in<chunk_bytes>(to, from, ::min(left, chunk_bytes));
      }
    }
  }

  __device__ __forceinline__ void load_units() const {
    const int bytes = operand_.size << operand_.log_width;
    const bool is_numbers = operand_.transfer == Transfer::numbers;
    // Small elements cannot be copied asynchronously. Each is stored a round after it was asked for.
    int waiting_at = -1;
    unsigned waiting = 0;
    const auto put_waiting = [&] {
      if (waiting_at < 0) return;
      bytes == 2 ? put(waiting_at, static_cast<std::uint16_t>(waiting))
                 : put(waiting_at, static_cast<std::uint8_t>(waiting));
    };
    for_each_unit([&](Spot spot) {
      if (is_numbers) return put(spot.shared, spot.global);
      if (bytes == 4) return copy_in<4>(spot.shared, spot.global);
      if (bytes == 8) return copy_in<8>(spot.shared, spot.global);
      if (bytes == chunk_bytes) return copy_in<chunk_bytes>(spot.shared, spot.global);
      put_waiting();
      waiting_at = spot.shared;
      waiting = bytes == 2 ? *reinterpret_cast<const std::uint16_t*>(spot.global)
                           : *reinterpret_cast<const std::uint8_t*>(spot.global);
    });
    put_waiting();
  }

  __device__ __forceinline__ void store_units() const {
    const int bytes = operand_.size;
    for_each_unit([&](Spot spot) {
      if (bytes == 4) return copy_out<std::uint32_t>(spot);
      if (bytes == 2) return copy_out<std::uint16_t>(spot);
      if (bytes == 8) return copy_out<std::uint64_t>(spot);
      copy_out<std::uint8_t>(spot);
    });
  }

 private:
  struct Spot {
    std::int64_t global;
    int shared;
  };

  __device__ __forceinline__ Spot locate(int i, int j, int k) const {
    const auto& step = operand_.step_in_order;
    const auto& pitch = operand_.pitch_in_order;
    Spot spot{global_ + i * step[0] + j * step[1] + k * step[2], shared_ + i * pitch[0] + j * pitch[1] + k * pitch[2]};
    if (operand_.irregular == 0) return spot;
#pragma unroll 1
    for (int place = 0; place < axis_count; ++place) {
      const int a = operand_.order[place];
      if ((operand_.irregular >> a & 1) == 0) continue;
      spot.global += irregular_offset(program_, operand_, a, frame_.origin[a] + (place == 0 ? i : place == 1 ? j : k));
    }
    return spot;
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_unit(const Visit& visit) const {
    const int units = operand_.count[0] * operand_.count[1] * extent_[2];
#pragma unroll 1
    for (int unit = thread_; unit < units; unit += static_cast<int>(blockDim.x)) {
      const int line = operand_.by_count[0].quotient(unit);
      const int k = operand_.by_count[1].quotient(line);
      const int j = line - k * operand_.count[1];
      const int i = (unit - line * operand_.count[0]) << operand_.log_width;
      if (i < extent_[0] && j < extent_[1]) visit(locate(i, j, k));
    }
  }

  template <class T>
  __device__ __forceinline__ static void put(int at, T value) {
    *reinterpret_cast<T*>(shared_memory() + at) = value;
  }

  template <class T>
  __device__ __forceinline__ static void copy_out(Spot spot) {
    *reinterpret_cast<T*>(spot.global) = *reinterpret_cast<const T*>(shared_memory() + spot.shared);
  }

  const GpuProgram& program_;
  const Frame& frame_;
  const GpuOperand& operand_;
  int thread_;
  std::int64_t global_;
  int shared_;
  int extent_[axis_count];
};

}  // namespace tensorkit::detail
