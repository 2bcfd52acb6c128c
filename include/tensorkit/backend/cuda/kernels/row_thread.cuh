#pragma once

// Where a thread of the row kernel is in its tile, and how it finds its commands and its registers.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ unsigned team_index(const RowGrid& grid) {
  return blockIdx.x * (blockDim.x >> grid.log_team_size) + (threadIdx.x >> grid.log_team_size);
}

__device__ __forceinline__ unsigned quotient(unsigned number, Divider by) {
  return __umulhi(2 * number, by.magic) >> by.shift;
}

/// The coordinate of the team's first tile along a dimension.
__device__ __forceinline__ int first_tile(const RowGrid& grid, int d) {
  const unsigned above = quotient(team_index(grid), grid.dims[d].by_below);
  return static_cast<int>(above - quotient(above, grid.dims[d].by_tiles) * grid.dims[d].tiles);
}

/// `sum + a * b`, in one instruction. Given in C++, the compiler would widen the factors once and then multiply in 64
/// bits. Given `mad.wide`, ptxas 13.0 would split off the addition, which takes two more.
__device__ __forceinline__ std::int64_t add_product(std::int64_t sum, int a, int b) {
#if defined(__CUDA_ARCH__)
  asm("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.s32 low, %1, %2, low; madc.hi.s32 high, %1, %2, high;"
      "mov.b64 %0, {low, high};}"
      : "+l"(sum)
      : "r"(a), "r"(b));
  return sum;
#else
  return sum + std::int64_t{a} * b;
#endif
}

/// Reads a record of the program from a shared address.
template <class T>
__device__ __forceinline__ T record_at(int address) {
  std::uint32_t words[sizeof(T) / 4];
#pragma unroll
  for (int at = 0; at < static_cast<int>(sizeof(T)); at += chunk_bytes)
    load_vector<chunk_bytes>(words + at / 4, address + at);
  T record;
  std::memcpy(&record, words, sizeof(T));
  return record;
}

/// A thread's part of a register, in shared memory.
struct RowPlace {
  int at;
  int pitch;

  __device__ __forceinline__ int of(int k) const { return at + k * pitch; }
};

/// A thread's part of the current tile, and all else that it needs to run a command.
struct RowThread {
  /// The coordinates of its first element.
  int at[row_rank];
  /// One byte for each `RowCommand::shape`, which counts the thread's fragments that begin inside the pass.
  unsigned counts;
  /// How many of its fragments end inside the row, and the last lane of the others that is inside.
  int whole;
  int last;
  /// The address of the block's shared memory, and the thread's own offset in a register.
  int origin;
  int offset;
  int round;
  /// The last round in which the team has a tile, and the last in which that is whole.
  int last_round[2];

  /// Puts the thread in its team's first tile.
  template <int N>
  __device__ __forceinline__ void start(const RowGrid& grid) {
    round = 0;
    int moved = 0;
#pragma unroll
    for (int d = 0; d < row_rank; ++d) {
      const int tile = d < grid.rank ? first_tile(grid, d) : 0;
      at[d] = tile * grid.dims[d].length;
      moved = d == grid.moving_dim ? tile : moved;
    }
    at[0] += (thread_index() >> grid.thread_shift[0] & grid.thread_mask[0]) * grid.spacing;
    at[1] += thread_index() >> grid.thread_shift[1] & grid.thread_mask[1];
#pragma unroll
    for (int kind = 0; kind < 2; ++kind) {
      const bool has_any = team_index(grid) < grid.teams && moved < grid.moves[kind];
      last_round[kind] = has_any ? static_cast<int>(quotient(grid.moves[kind] - 1 - moved, grid.by_carriers)) : -1;
    }
    offset = thread_index() / warp_size * grid.warp_bytes + thread_index() % warp_size * chunk_bytes;
    measure<N>(grid);
  }

  /// Puts it in the tile of its round.
  template <int N>
  __device__ __forceinline__ void advance(const RowGrid& grid) {
    if (round <= last_round[0]) {
#pragma unroll
      for (int d = 0; d < row_rank; ++d) at[d] += grid.steps[d];
    }
    if (round > last_round[1]) measure<N>(grid);
  }

  __device__ __forceinline__ int count(RowControls command) const {
    return static_cast<int>(counts >> command.shape & 0xff);
  }

  /// The last lane of fragment k that lies inside the row. The lanes after it repeat it, so that a formula only ever
  /// sees values that it was given.
  template <int N>
  __device__ __forceinline__ int last_lane(int k) const {
    return k < whole ? N - 1 : last;
  }

  __device__ __forceinline__ std::int64_t address(const RowOperand& operand) const {
    std::int64_t sum = operand.origin;
#pragma unroll
    for (int d = 0; d < row_rank; ++d) sum = add_product(sum, at[d], operand.strides[d]);
    return sum;
  }

  __device__ __forceinline__ RowPlace place(const RowRegister& value) const {
    return {origin + value.base + (offset & value.mask), value.pitch};
  }

  /// Whether this thread is the first of those that share a register.
  __device__ __forceinline__ bool owns(const RowRegister& value) const { return (offset & ~value.mask) == 0; }

 private:
  template <int N>
  __device__ __forceinline__ void measure(const RowGrid& grid) {
    const int left[] = {grid.extent[0] - at[0], grid.extent[1] - at[1]};
    const bool over_rows = grid.loops_over_rows != 0;
    const int fragments = ::min((((over_rows ? left[1] : left[0]) - 1) >> grid.log_increment) + 1, grid.fragments);
    const int along = left[0] <= 0 ? 0 : over_rows ? 1 : fragments;
    const int across = left[1] <= 0 ? 0 : over_rows ? fragments : 1;
    const int leads = (thread_index() & grid.followers) == 0 ? 1 : 0;
    counts = round <= last_round[0] ? static_cast<unsigned>((leads | along << 16) * (1 | across << 8)) : 0;
    last = ::min((left[0] - 1 - ::max(along - 1, 0) * grid.row_increment) >> grid.log_gap, N - 1);
    whole = last == N - 1 ? grid.fragments : over_rows ? 0 : ::max(along - 1, 0);
  }
};

/// The number of bytes from the start of the partial results to this thread's.
__device__ __forceinline__ std::int64_t offset_of(const RowSplit& split, const RowGrid& grid) {
  std::int64_t index = thread_index() >> split.thread_shift & split.thread_mask;
#pragma unroll 1
  for (int d = 0; d < grid.rank; ++d) index = add_product(index, first_tile(grid, d), split.strides[d]);
  return index * split.bytes;
}

/// The distance between the lanes of an operand.
__device__ __forceinline__ int lane_stride_of(const RowOperand& operand, const RowGrid& grid) {
  return operand.strides[0] * (1 << grid.log_gap);
}

/// A command and its record, which is both among the kernel's parameters and in shared memory. Scalars, and whatever
/// steers a shuffle, are read from the first, where the compiler knows that nothing changes them and that all threads
/// agree. Addresses are read from the second.
struct RowRecord {
  const std::byte* program;
  int offset;
  int address;
  /// Unpacked only where it is used, since the compiler would otherwise do that for every command.
  std::uint32_t packed_controls;

  __device__ __forceinline__ RowControls controls() const { return __builtin_bit_cast(RowControls, packed_controls); }

  const __device__ __forceinline__ RowGrid& grid() const { return *reinterpret_cast<const RowGrid*>(program); }

  template <class T>
  const __device__ __forceinline__ T& as(std::size_t further = 0) const {
    return *reinterpret_cast<const T*>(program + offset + further);
  }

  template <class T>
  __device__ __forceinline__ T read(std::size_t further = 0) const {
    return record_at<T>(address + static_cast<int>(further));
  }
};

}  // namespace tensorkit::detail::cuda
