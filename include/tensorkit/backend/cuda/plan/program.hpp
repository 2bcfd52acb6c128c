#pragma once

// A pass as the GPU sees it: the parameters of the kernels.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/plan/pass.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail::cuda {

inline constexpr int warp_size = 32;
/// The widest access, and the unit of asynchronous copies.
inline constexpr int chunk_bytes = 16;
/// Those copies are markedly faster when a cache line lands on one line of shared memory.
inline constexpr int cache_line_bytes = 128;

/// A tile extends along at most this many of a pass's dimensions, which are its sides.
inline constexpr int tile_rank = 4;
/// These stand in for a side, and have the extents 1 and 0.
inline constexpr int unit_dim = tile_rank;
inline constexpr int empty_dim = tile_rank + 1;

/// Divides numbers below 2^31 by a constant, with a multiplication and a shift.
struct Divider {
  std::uint32_t magic;
  int shift;

  static Divider by(std::int64_t divisor) {
    const auto d = static_cast<std::uint64_t>(divisor);
    const int log = static_cast<int>(std::bit_width(d - 1));
    return {static_cast<std::uint32_t>((std::uint64_t{1} << (31 + log)) / d + 1), log};
  }
};

/// How a block's threads share a tile. A seat is a lane and a place along each side: the digits of its number. From
/// there a thread sweeps along one side, and at each stop takes its lane's share of a run along another.
struct alignas(16) ThreadLayout {
  /// Seats are so few that floats divide them exactly, which is quicker than integers do.
  static constexpr int max_size = 1 << 16;

  struct alignas(16) Digit {
    /// Of the weights of this digit and the next.
    float inverse;
    float next_inverse;
    int count;
    /// How far the walk goes past the tile's extent.
    int halo;

    bool operator==(const Digit&) const = default;
  };

  Digit tile_dims[tile_rank];
  Digit team;
  int size;
  int outer;
  int outer_increment;
  /// Small walks begin at different warps, and so run side by side.
  int first_thread;

  bool operator==(const ThreadLayout&) const = default;
};

/// Something that steps read or write. Addresses and strides are in bytes; a position has its own units.
struct alignas(16) TileOperand {
  int pitch[tile_rank];  // in shared memory
  std::int64_t stride[tile_rank];
  /// Set for each tile: its first element, in any memory and in shared memory, and the bytes of a line from there.
  std::int64_t first;
  int shared;
  int low;
  int high;

  int full_low;
  int full_high;
  /// `shared` is `base`, plus those bits of `first + bias` that are in `phase_mask`.
  int base;
  std::int64_t origin;
  int bias;
  std::uint8_t phase_mask;
  std::uint8_t segment_dims;  // the sides that a line runs through
  bool is_on_chip;
};

/// Copies an operand's tile to shared memory in lines, and with it those of views that are a little shifted from it.
struct alignas(16) Load {
  ThreadLayout layout;
  /// From the operand's first element to the first line.
  std::int64_t corner;
  int shared_corner;
  int operand;
  std::int64_t outer_stride;
  int outer_pitch;
  /// Each line is given to the copy engine, by one thread.
  bool is_bulk;
  /// A thread's lines are short and aligned alike, so its inner loop goes across them.
  bool is_by_columns;
  /// The corners of a halo may lie outside the tensor. If so, lines are cut to the range below.
  bool is_clipped;
  /// The bytes that hold the tensor, from the operand's origin.
  std::int64_t lowest;
  std::int64_t highest;
};

struct alignas(16) CommandSlot {
  int operand;
  int inner_pitch;
  int outer_pitch;
};

/// What a step waits for before it starts.
enum class Wait : int {  // NOLINT(performance-enum-size): a narrower one takes unpacking
  nothing,
  earlier_commands,
  loads,
  cluster
};

/// What a reduction writes: its result; its state; or its state in each block of the cluster.
enum class Writes : std::uint8_t { result, state, cluster_state };

/// A stage, the joining of a reduction's states, or the copy of a result on chip to memory. Its slots follow it.
struct alignas(16) Command {
  /// What the kernel reads first, all at once.
  struct alignas(16) Head {
    int type;
    int next;  // where the next step is
    int first_param;
    Wait wait;
    int inner;
    int out;
    int has_new_layout;
    int awaits_last_tile;
  } head;

  ThreadLayout layout;
  std::int64_t out_inner_stride;
  std::int64_t out_outer_stride;
  /// A lane's batch has elements that are `gap` apart, and begins `spacing` after its neighbour's. A spacing above 1
  /// makes the batches wide: they are moved in chunks where they are aligned. A gap of 0 means that there are none.
  /// In a join, the gap is the bytes from one state to the next.
  int gap;
  int spacing;
  /// Neighbouring lanes whose states are combined by shuffles.
  int shuffled;
  /// A reduction's stops along the sweep, in a full tile; or the states that a join has for each result.
  int iterations;
  /// How many values make up each result.
  std::int64_t length;
  /// The operand that numbers a reduction's values; or one that a join writes its result to as well.
  std::uint16_t other;
  /// Where the result of a reduction that this one implies goes, if `implied_size` is not 0.
  std::uint16_t implied_out;
  Writes writes;
  std::uint8_t size;  // of a result
  std::uint8_t implied_size;
  bool outer_reduces;
  bool is_jammed;
  bool carries;  // states are added to those of earlier tiles
};

/// A digit of a block's number, or of a streamed tile's.
struct alignas(16) GridDim {
  Divider by_count;
  int count;
  /// By how much its last tile is short, times `side_count`, plus the side that this is along.
  int cut;
};

/// The start of a program. Its tables follow it, at offsets in bytes.
struct alignas(16) Program {
  /// Set for each tile.
  int extent[empty_dim + 1];
  int round;
  int is_last;
  int cluster;

  alignas(16) int full_extent[tile_rank];
  /// A block's dimensions come first. Along that of the splits, it takes every `splits`-th streamed tile.
  int grid_dims;
  int block_dims;
  int split_dim;
  int splits;
  int reduction_tiles;
  int operand_count;
  int load_count;
  int grid_at;
  /// For each operand, how far it moves along each dimension of the grid.
  int grid_strides_at;
  int loads_at;
  /// Steps that read nothing come first, and run for a block's first tile only.
  int constants_at;
  int commands_at;
  int end;
  int has_bulk_loads;
  Fault* fault;
  /// The barrier that the copy engine reports to.
  std::uint64_t bulk_barrier;

  template <class T>
  __attribute__((host, device)) T* table(int offset) {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(this) + offset);
  }
  __attribute__((host, device)) TileOperand& operand(int o) { return table<TileOperand>(sizeof(Program))[o]; }
};

/// Stops a kernel from writing if an earlier kernel of its evaluation has reported a failed check.
struct Guard {
  /// In device memory, which every block can afford to read. Null if the kernel is not guarded.
  const Fault* found;
  /// The stream's record, which the host reads.
  Fault* reported;

  /// The same for all threads of the grid, once earlier kernels have finished.
  __attribute__((host, device)) bool stops(bool is_first_thread) const {
    if (!found || found->code == 0) return false;
    if (is_first_thread) *reported = *found;
    return true;
  }
};

/// The kernel's parameter. A block first copies the program to shared memory: the constant cache is too small for it.
struct TileLaunch {
  static constexpr int max_program_bytes = 10240;

  int program_bytes;
  Guard guard;
  Param params[max_params + 1];
  alignas(16) std::byte program[max_program_bytes];
};

/// Ends a reduction that was split among blocks. Each result's states lie together.
struct MergeLaunch {
  std::int64_t partials;
  std::int64_t results;
  std::int64_t length;
  std::int64_t origin;
  /// The results' dimensions, from the innermost.
  std::int64_t extents[max_rank];
  std::int64_t strides[max_rank];
  int rank;
  int splits;
  int team_size;  // for each result: 1, a warp or a block
  int size;
  Guard guard;
  Param reducer[17];
};

/// How many elements a thread takes at once: 16 bytes of the narrowest, but no more than 8. A width of 1 leaves that
/// loop out, for formulas that are only ever small or that walk lists.
constexpr int width_for(const Outline& outline, int result_size) {
  const bool is_of_rows = outline.slots > 0 && std::popcount(outline.uniform) == outline.slots;
  if (is_of_rows || outline.one_at_a_time) return 1;
  // Each lane of a fetch holds a 64-bit address.
  const auto narrowest = max(min(outline.narrowest, result_size), outline.fetches ? 4 : 2);
  return chunk_bytes / static_cast<int>(narrowest);
}

/// One 16-bit tensor leaves so few instructions for each element that batches are worth two loops: one without
/// branches, and one in which even the slots that were thought uniform may vary.
constexpr bool has_two_loops_for(const Outline& outline, int width) {
  return outline.slots - std::popcount(outline.positions | outline.uniform) == 1 && width == 8 &&
         outline.narrowest == 2;
}

/// How many short runs a thread reduces side by side, for a formula so cheap that a run's overhead would dominate.
constexpr int jam_factor_for(const Outline& outline) {
  return outline.slots <= 2 && outline.positions == 0 && width_for(outline, 8) > 1 ? 4 : 0;
}

template <class F>
inline constexpr int jam_factor_of = jam_factor_for(F::outline);

template <class F, int ResultSize>
inline constexpr int width_of = width_for(F::outline, ResultSize);

}  // namespace tensorkit::detail::cuda

#pragma GCC diagnostic pop
