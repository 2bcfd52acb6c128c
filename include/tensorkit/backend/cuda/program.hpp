#pragma once

// A pass as the GPU sees it: the parameters of the tile kernel.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/formula.hpp>
#include <tensorkit/expr/reindex.hpp>
#include <tensorkit/plan/pass.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

inline constexpr int warp_size = 32;
/// The widest access, and the unit of asynchronous copies.
inline constexpr int chunk_bytes = 16;

/// Division by a constant as a multiplication and a shift, for dividends whose top bit is clear.
template <class U>
struct Divider {
  __extension__ using Wide = unsigned __int128;
  static constexpr int bits = 8 * sizeof(U);

  U magic;
  int shift;

  static Divider by(std::int64_t divisor) {
    const auto d = static_cast<U>(greater(divisor, 1));
    const int log = static_cast<int>(std::bit_width(static_cast<U>(d - 1)));
    return {static_cast<U>((Wide{1} << (bits - 1 + log)) / d + 1), log};
  }

  template <class I>
  __attribute__((host, device)) I quotient(I n) const {
    const U twice = 2 * static_cast<U>(n);
#if defined(__CUDA_ARCH__)
    if constexpr (bits == 32) {
      return static_cast<I>(__umulhi(twice, magic) >> shift);
    } else {
      return static_cast<I>(__umul64hi(twice, magic) >> shift);
    }
#else
    return static_cast<I>(Wide{twice} * magic >> bits >> shift);
#endif
  }
};

/// How an operand's tile gets into or out of shared memory.
enum class Transfer : std::uint8_t {
  unmoved,  // a result on chip, a target that is written directly, or positions that are computed as needed
  chunks,   // contiguous lines in 16-byte pieces; a line keeps its address modulo 16
  units,    // element by element, or in 16-byte pieces of an irregular axis
  numbers,  // irregular positions
  store,    // a target whose tile is complete on chip first
};

struct GpuOperand {
  /// An address and strides in bytes, or a position and its strides.
  std::int64_t origin;
  std::int64_t strides[max_rank];
  std::int64_t step[axis_count];  // 0 along an irregular axis
  /// Its place in shared memory, in bytes; `tile` is negative if it has none.
  int tile;
  int pitch[axis_count];

  /// A tile is moved in lines along `order[0]`. An axis outside `counted` is broadcast, or is part of a longer line.
  Transfer transfer;
  std::uint8_t size;
  std::uint8_t order[axis_count];
  std::uint8_t counted;
  std::uint8_t irregular;
  std::uint8_t log_width;  // of the threads on one line of chunks, or the elements in one unit
  int line_factor;         // elements for each index along `order[0]`
  int count[2];            // units of a line, and lines along `order[1]`, in a full tile
  Divider<std::uint32_t> by_count[2];
};

/// A step's threads form `row_threads` groups of `lanes`. A group takes one row of the tile at a time, and its lanes
/// share the run along `order[0]`, which is the reduced axis if there is one.
struct GpuStep {
  std::uint8_t type;
  std::uint8_t first_slot;
  std::uint8_t first_word;
  std::uint8_t order[axis_count];
  std::uint8_t axes;
  std::uint8_t out;
  bool wide;          // aligned stretches of a run are read 16 bytes at a time
  bool rows_fastest;  // neighbouring threads take neighbouring rows
  bool narrow;        // results are rounded to 16 bits
  bool streams;
  int lanes;
  int row_threads;
  Divider<std::uint32_t> by_fastest;
  int rows;
  int inner_rows;
  Divider<std::uint32_t> by_inner_rows;
  /// In bytes: the states in shared memory, and those of a split reduction in the partial results.
  int states;
  std::int64_t partials;
  /// The results along `order[1]` in the whole pass.
  std::int64_t inner_results;
};

struct GpuAxis {
  std::int64_t extent;
  std::int64_t blocks;
  Divider<std::uint64_t> by_blocks;
  int tile;
  int first_dim;
  int last_dim;
};

struct GpuProgram {
  GpuAxis axes[axis_count];
  /// The axes from the one that changes fastest with the block's index.
  int block_order[axis_count];
  int streamed_axis;
  int tiles_per_block;
  int cluster;
  int operand_count;
  int step_count;
  std::byte* partials;
  IndexFault* fault;
  std::int64_t extents[max_rank];
  Divider<std::uint64_t> by_extent[max_rank];
  std::uint8_t slots[max_slots];
  GpuStep steps[max_steps];
  GpuOperand operands[max_operands];
  Word words[max_words + 1];
};

/// How many elements a thread takes at once: 16 bytes of the narrowest, but no more than 8.
__attribute__((host, device)) constexpr int width_for(int narrowest_slot, int result_size) {
  const int narrowest = narrowest_slot < result_size ? narrowest_slot : result_size;
  return narrowest == 1 ? 8 : chunk_bytes / narrowest;
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
