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
/// Those copies are markedly faster when a cache line lands on one line of shared memory.
inline constexpr int cache_line_bytes = 128;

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

/// Stands in for an axis along which there is nothing to count. Its extent is 1, and its strides are 0.
inline constexpr int no_axis = axis_count;

/// Wherever three values are "in order", they are for the three axes of `order`, so that kernels need not permute.
struct alignas(16) GpuOperand {
  /// An address and strides in bytes, or a position and its strides.
  std::int64_t origin;
  std::int64_t step[axis_count + 1];  // by axis; 0 along an irregular one
  std::int64_t step_in_order[axis_count];
  /// Its place in shared memory, in bytes; `tile` is negative if it has none.
  int pitch_in_order[axis_count];
  int tile;
  /// A tile is moved in lines along `order[0]`.
  int order[axis_count];
  int line_bytes;  // for each index along `order[0]`
  /// Units in a line, and lines along `order[1]`, of a full tile.
  int count[2];
  Divider<std::uint32_t> by_count[2];
  /// A tile of chunks keeps these bits of its address in shared memory.
  int phase_mask;
  /// Where the strides of all dimensions are in the program, if some axis is irregular.
  std::int16_t strides_at;
  /// How many threads have anything to move.
  std::int16_t threads;
  Transfer transfer;
  std::uint8_t size;
  std::uint8_t irregular;
  std::uint8_t log_width;  // of the threads on one line of chunks, or the elements in one unit
};

struct alignas(16) GpuSlot {
  int operand;
  int pitch_in_order[axis_count];
};

/// What a step waits for before it starts.
enum class Wait : std::uint8_t { nothing, earlier_steps, loads };

/// A step's threads form `row_threads` groups of `lanes`. A group takes one row of the tile at a time, and its lanes
/// share the run along `order[0]`, which is the reduced axis if there is one.
struct alignas(16) GpuStep {
  int lanes;
  int row_threads;
  Divider<std::uint32_t> by_fastest;
  int rows;
  int inner_rows;
  Divider<std::uint32_t> by_inner_rows;
  int order[axis_count];
  int slots_at;
  /// Results go to shared memory at `out_tile`, or if that is negative to the operand `out` itself.
  std::int64_t out_stride_in_order[axis_count];
  int out_tile;
  int out;
  /// In bytes: the states in shared memory, and those of a split reduction in the partial results.
  std::int64_t partials;
  int states;
  int first_word;
  /// The results along `order[1]` in the whole pass.
  std::int64_t inner_results;
  /// Small steps begin at different warps, and so run side by side.
  std::uint8_t first_warp;
  std::uint8_t type;
  Wait wait;
  bool wide;          // aligned stretches of a run are read 16 bytes at a time
  bool rows_fastest;  // neighbouring threads take neighbouring rows
  bool narrow;        // results are rounded to 16 bits
  bool streams;
  bool stores;  // the result is copied from shared memory to `out`
};

struct alignas(16) GpuAxis {
  std::int64_t extent;
  std::int64_t blocks;
  Divider<std::uint64_t> by_blocks;
  int tile;
  int first_dim;
  int last_dim;
};

struct GpuDim {
  std::int64_t extent;
  Divider<std::uint64_t> by_extent;
};

/// The start of a program. Its tables follow it, at offsets in bytes.
struct alignas(16) GpuProgram {
  GpuAxis axes[axis_count];
  /// The axes from the one that changes fastest with the block's index.
  int block_order[axis_count];
  int streamed_axis;
  int cluster;
  /// Those that are loaded come first.
  int operand_count;
  int load_count;
  /// Those that read nothing come first, and run for a block's first tile only.
  int step_count;
  int constant_count;
  int steps_at;
  int dims_at;
  std::byte* partials;
  IndexFault* fault;

  template <class T>
  __attribute__((host, device)) const T* table(int offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(this) + offset);
  }
  __attribute__((host, device)) const GpuOperand& operand(int o) const {
    return table<GpuOperand>(sizeof(GpuProgram))[o];
  }
  __attribute__((host, device)) const GpuStep& step(int s) const { return table<GpuStep>(steps_at)[s]; }
};

/// The kernel's parameter. A block first copies the program to shared memory: the constant cache is too small for it.
struct GpuLaunch {
  static constexpr int max_program_bytes = 6144;

  int program_bytes;
  Word words[max_words + 1];
  alignas(16) std::byte program[max_program_bytes];
};

/// Whether the wide loop of a formula lets a tensor be broadcast along the run. That takes a branch for each slot,
/// which a formula of one tensor is spared.
constexpr bool allows_splat(const Outline& outline) {
  return outline.slots - std::popcount(outline.positions | outline.uniform) > 1;
}

/// How many elements a thread takes at once: 16 bytes of the narrowest, but no more than 8. A width of 1 leaves the
/// wide loop out, for formulas that are only ever small or that walk lists.
constexpr int width_for(const Outline& outline, int result_size) {
  const bool is_of_rows = outline.slots > 0 && std::popcount(outline.uniform) == outline.slots;
  if (is_of_rows || outline.one_at_a_time) return 1;
  // Each lane of a fetch holds a 64-bit address.
  const auto narrowest = greater(lesser(outline.narrowest, result_size), outline.fetches ? 4 : 2);
  return chunk_bytes / static_cast<int>(narrowest);
}

template <class F, int ResultSize>
inline constexpr int width_of = width_for(F::outline, ResultSize);

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
