#pragma once

// The parameters of the kernels, which the host writes and the GPU reads.
//
// One compiled tile kernel serves every shape, stride and fusion of its formulas, so all of those reach it as data: a
// small program. A block copies the program to the start of its shared memory, loads one tile of each input behind it,
// and runs the program's commands on that tile. The program is a header followed by tables:
//
//   Program                    the header, with the offsets of the tables
//   TileOperand[]              each array's strides in global memory and pitches in shared memory
//   GridDim[], grid strides    how a block's index selects its tile
//   Load[]                     the copies from global to shared memory
//   (Command, CommandSlot[])*  the work: maps, reductions, block reduces and copies of results
//
// The structures are aligned to 16 bytes and group their fields by use, so that threads read them with few vector
// loads.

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
/// A chunk is 16 aligned bytes, which is the widest load or store and the unit of asynchronous copies.
inline constexpr int chunk_bytes = 16;
/// Asynchronous copies are markedly faster when a cache line lands on one 128-byte row of shared memory.
inline constexpr int cache_line_bytes = 128;

/// The limits of a pass in the tile kernel. A single stage always fits.
inline constexpr int max_tile_steps = 20;
inline constexpr int max_tile_operands = 40;
inline constexpr int max_tile_params = 112;

/// A tile is longer than 1 along at most this many of a pass's dimensions, which are called its tile dimensions.
inline constexpr int tile_rank = 4;
/// A loop may name one of these in place of a tile dimension, to run once (`unit_dim`) or not at all (`empty_dim`).
inline constexpr int unit_dim = tile_rank;
inline constexpr int empty_dim = tile_rank + 1;

/// Divides numbers below 2^31 by a constant with a multiplication and a shift (Granlund and Montgomery's method).
struct Divider {
  std::uint32_t magic;
  int shift;

  static Divider by(std::int64_t divisor) {
    const auto d = static_cast<std::uint64_t>(divisor);
    const int log = static_cast<int>(std::bit_width(d - 1));
    return {static_cast<std::uint32_t>((std::uint64_t{1} << (31 + log)) / d + 1), log};
  }
};

/// A thread layout says how a block's threads share a tile. The index of a logical thread is decoded, mixed-radix, into
/// a coordinate along each tile dimension and a rank in a team. From that coordinate the thread runs an outer loop
/// along one tile dimension, and inside it an inner loop along another. A team is the threads that share one inner
/// loop. For example, 128 threads may take a tile of 8 x 1024 as 4 teams of 32: team t has rows t and t + 4, and each
/// of its threads takes 1/32 of each row.
struct alignas(16) ThreadLayout {
  /// The limit on `size`. Indices this small are divided exactly by float multiplication, which is quicker than integer
  /// division.
  static constexpr int max_size = 1 << 16;

  /// One digit of the logical thread index.
  struct alignas(16) Digit {
    /// The reciprocals of this digit's weight and of the next digit's. Both are 0 if `count` is 1.
    float inverse;
    float next_inverse;
    int count;
    /// How far past the tile's extent the layout reaches. Only loads have a halo.
    int halo;

    bool operator==(const Digit&) const = default;
  };

  Digit tile_dims[tile_rank];
  Digit team;
  /// The number of logical threads. If the block has fewer, each of its threads acts as several in turn.
  int size;
  /// The tile dimension of the outer loop, and how far one iteration advances along it.
  int outer;
  int outer_increment;
  /// The thread that acts as logical thread 0. Small layouts start at different warps, so that they run concurrently.
  int first_thread;

  bool operator==(const ThreadLayout&) const = default;
};

/// An array that commands read or write. Addresses and strides are in bytes, except for a position operand (an index
/// that is computed and not loaded), which has its own units.
struct alignas(16) TileOperand {
  /// The distance between neighbours along each tile dimension: `pitch` in shared memory, and `stride` in the operand's
  /// own memory. They are equal for an operand that lives on chip.
  int pitch[tile_rank];
  std::int64_t stride[tile_rank];
  /// The kernel sets these four for each tile. The tile's first element has the generic address `first` and the offset
  /// `shared` in shared memory. A segment (a range that is loaded whole) covers the bytes from `low` to `high`, counted
  /// from the segment's first element.
  std::int64_t first;
  int shared;
  int low;
  int high;

  /// The values of `low` and `high` for a tile that no edge of the tensor cuts short.
  int full_low;
  int full_high;
  /// `shared` is `base + ((first + bias) & phase_mask)`. This gives a segment the same alignment in shared memory as in
  /// global memory, so that it can be copied in chunks.
  int base;
  std::int64_t origin;
  int bias;
  std::uint8_t phase_mask;
  /// A bit for each tile dimension that lies within a segment.
  std::uint8_t segment_dims;
  bool is_on_chip;
};

/// Copies an operand's tile to shared memory, segment by segment. A team shares each segment. The load includes a halo
/// if it also serves slightly shifted views of the same tensor, as in a stencil.
struct alignas(16) Load {
  ThreadLayout layout;
  /// The distance from the tile's first element to the halo's first segment, in global and in shared memory.
  std::int64_t corner;
  int shared_corner;
  int operand;
  /// The bytes that one iteration of the outer loop advances, in global and in shared memory.
  std::int64_t outer_stride;
  int outer_pitch;
  /// Whether one thread hands each segment to the Tensor Memory Accelerator (TMA).
  bool is_bulk;
  /// Whether the loops are interchanged, so that a thread copies the same chunk of one segment after another. That
  /// suits short segments that are aligned alike.
  bool is_by_columns;
  /// Whether segments must be clipped to the range below, because the corners of a halo may lie outside the tensor.
  bool is_clipped;
  /// The range of bytes that holds the tensor, counted from the operand's origin.
  std::int64_t lowest;
  std::int64_t highest;
};

/// One input of a command, with the bytes of shared memory from one index of the inner loop to the next, and from one
/// iteration of the outer loop to the next.
struct alignas(16) CommandSlot {
  int operand;
  int inner_pitch;
  int outer_pitch;
};

/// The barrier that precedes a command.
enum class Wait : int {  // NOLINT(performance-enum-size): a narrower one takes unpacking
  nothing,
  earlier_commands,
  loads,
  cluster
};

/// What a reduction writes: its finished result, its unfinished state, or that state in every block of the cluster.
enum class Writes : std::uint8_t { result, state, cluster_state };

/// A command runs one step of the pass, finishes a reduction across the block, or copies a result from shared to global
/// memory. Its CommandSlots follow it in the program.
struct alignas(16) Command {
  /// The fields that the kernel needs before it dispatches on the command's type. It reads them all at once.
  struct alignas(16) Head {
    /// An index into the kernel's list of command types.
    int type;
    /// The offset of the next command in the program.
    int next;
    int first_param;
    Wait wait;
    /// The tile dimension of the inner loop.
    int inner;
    /// The operand that the command writes.
    int out;
    /// If this is 0, a thread keeps the coordinate that it decoded for the previous command.
    int has_new_layout;
    /// Whether the command finishes a cross-tile reduction, and so runs only after the block's last tile.
    int awaits_last_tile;
  } head;

  ThreadLayout layout;
  std::int64_t out_inner_stride;
  std::int64_t out_outer_stride;
  /// These two encode the access mode. The N elements of a thread's fragment are `gap` apart, and neighbouring threads'
  /// fragments begin `spacing` apart. So (gap, spacing) is (1, N) for vectorized access, (team size, 1) for striped
  /// access, and (0, 1) for scalar access. In a block reduce, `gap` is instead the bytes between partials.
  int gap;
  int spacing;
  /// The number of neighbouring lanes whose states a reduction combines by warp shuffles.
  int shuffled;
  /// A reduction's count of outer iterations in a full tile. In a block reduce, the count of partials for each result.
  int iterations;
  /// The number of values that are reduced to each result, over all tiles.
  std::int64_t length;
  /// For a reduction such as argmax, the position operand that numbers its values. For a block reduce, a second operand
  /// that receives the result, unless it equals `head.out`.
  std::uint16_t other;
  /// The operand for a result that comes free with this one, as amin does with argmin. It is unused if `implied_size`
  /// is 0.
  std::uint16_t implied_out;
  Writes writes;
  /// The bytes of one result.
  std::uint8_t size;
  std::uint8_t implied_size;
  /// Whether the outer loop also runs along a reduced dimension.
  bool outer_reduces;
  /// Whether the reduction uses the jammed access mode, in which a thread reduces several short rows at once.
  bool is_jammed;
  /// Whether the command adds its states to the partials that the block's earlier tiles left.
  bool carries;
};

/// One digit of a mixed-radix tile index, which counts the tiles along one dimension of the pass.
struct alignas(16) GridDim {
  Divider by_count;
  int count;
  /// Packs two numbers as `shortfall * tile_rank + d`: the last tile is `shortfall` elements short along tile dimension
  /// d.
  int cut;
};

/// The header of a program. Fields that end in `_at` are offsets in bytes from the start of the header.
struct alignas(16) Program {
  /// The kernel sets these three for each tile: its extents, the number of tiles that the block has already done, and
  /// whether it is the block's last.
  int extent[empty_dim + 1];
  int round;
  int is_last;
  /// The number of blocks in a cluster.
  int cluster;

  alignas(16) int full_extent[tile_rank];
  /// The first `block_dims` of the grid's dimensions are digits of the block index. The others number the
  /// `reduction_tiles` tiles along the cross-tile axis, which a block loops over. If that loop is split among blocks,
  /// the digit `split_dim` gives a block's first tile, and the block takes every `splits`-th from there.
  int grid_dims;
  int block_dims;
  int split_dim;
  int splits;
  int reduction_tiles;
  int operand_count;
  int load_count;
  int grid_at;
  /// A table of the bytes by which each operand moves for one tile along each of the grid's dimensions.
  int grid_strides_at;
  int loads_at;
  /// Commands that read no operand come first, from `constants_at`, and run only for a block's first tile.
  int constants_at;
  int commands_at;
  int end;
  int has_bulk_loads;
  Fault* fault;
  /// The mbarrier on which bulk copies report their completion.
  std::uint64_t bulk_barrier;

  template <class T>
  __attribute__((host, device)) T* table(int offset) {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(this) + offset);
  }
  __attribute__((host, device)) TileOperand& operand(int o) { return table<TileOperand>(sizeof(Program))[o]; }
};

/// Stops a kernel from writing if an earlier kernel of the same evaluation has reported a failed index check.
struct Guard {
  /// The evaluation's record, or null if the kernel is not guarded. It is in device memory, so that every block can
  /// afford to read it.
  const Fault* found;
  /// The stream's record, which the host reads.
  Fault* reported;

  /// Returns whether the kernel must exit. All threads of the grid agree, provided that earlier kernels have finished.
  __attribute__((host, device)) bool stops(bool is_first_thread) const {
    if (!found || found->code == 0) return false;
    if (is_first_thread) *reported = *found;
    return true;
  }
};

inline constexpr int max_tile_program_bytes = 10240;

/// Room for any program, in which the host encodes one.
struct ProgramBuffer {
  int bytes;
  alignas(16) std::byte program[max_tile_program_bytes];
};

/// The tile kernel's parameter. `data` has the scalars of all steps, and then the program if that fits. Blocks copy the
/// program to shared memory, because the constant cache is too small for it.
template <int Words>
struct TileLaunch {
  int program_bytes;
  /// The index in `data` at which the program starts, unless it has been spilled to device memory.
  int program_at;
  const std::byte* spilled;
  Guard guard;
  alignas(16) Param data[Words];
};

inline constexpr int max_tile_words = max_tile_params + max_tile_program_bytes / sizeof(Param);

/// The parameter of the kernel that spills a program.
struct ProgramSpill {
  std::byte* to;
  int bytes;
  alignas(16) std::byte program[max_tile_program_bytes];
};

/// The merge kernel's parameter. That kernel finishes a reduction that was split among blocks.
struct MergeLaunch {
  /// The address of the partials, and the distances in states between those of neighbouring results and splits.
  std::int64_t partials;
  std::int64_t result_pitch;
  std::int64_t split_pitch;
  std::int64_t results;
  std::int64_t length;
  std::int64_t origin;
  /// The dimensions of the output, starting from the innermost.
  std::int64_t extents[max_rank];
  std::int64_t strides[max_rank];
  int rank;
  int splits;
  /// The number of threads for each result. `width` teams are interleaved, and together are at most a warp or else a
  /// whole block.
  int team_size;
  int width;
  int size;
  Guard guard;
  Param reducer[17];
};

/// Whether a formula reads only results of reductions, and so probably runs once for a row.
constexpr bool is_of_rows(const Outline& outline) {
  return outline.slots > 0 && std::popcount(outline.uniform) == outline.slots;
}

/// Whether the tile kernel runs a stage only one element at a time, because the row kernel normally takes it.
constexpr bool is_scalar_in_tiles(const StageInfo& info) {
  return std::popcount(info.structure.gradient_slots) > 1 || info.outline.fetches;
}

/// Returns the number of elements in a fragment, which a thread evaluates at once: 16 bytes of the narrowest type, but
/// at most 8. A width of 1 omits the fragment loop, which saves compile time for formulas that run once a row or that
/// gain nothing from it.
constexpr int width_for(const StageInfo& info, int result_size) {
  if (is_of_rows(info.outline) || info.outline.one_at_a_time || is_scalar_in_tiles(info)) return 1;
  return chunk_bytes / static_cast<int>(max(min(info.outline.narrowest, result_size), 2));
}

/// Returns whether the fragment loop is compiled twice: without branches for aligned data, and in a general form that
/// also lets uniform slots vary. That pays for a formula over one 16-bit tensor, where instructions limit the speed.
constexpr bool has_two_loops_for(const Outline& outline, int width) {
  return outline.slots - std::popcount(outline.positions | outline.uniform) == 1 && width == 8 &&
         outline.narrowest == 2;
}

/// Returns how many short rows a thread reduces at once (unroll and jam), or 0 if that loop is not compiled. It pays
/// only for a formula so cheap that the overhead of each row would dominate.
constexpr int jam_factor_for(const StageInfo& info) {
  return info.outline.slots <= 2 && info.outline.positions == 0 && width_for(info, 8) > 1 ? 4 : 0;
}

template <class F>
inline constexpr int jam_factor_of = jam_factor_for(describe_stage<MapStage<F>>());

template <class F, int ResultSize>
inline constexpr int width_of = width_for(describe_stage<MapStage<F>>(), ResultSize);

}  // namespace tensorkit::detail::cuda

#pragma GCC diagnostic pop
