#pragma once

// The parameter of the row kernel, which the host writes and the GPU reads.
//
// The row kernel is a vector machine. A team of threads takes one tile of the iteration space after another, and runs
// the same list of commands on each. A thread keeps the same elements through all commands, as a few fragments of N
// lanes. So values pass from command to command through registers that are private to the thread, with no barrier.
// Those registers are in shared memory, because a command names them at run time.
//
// A tile has two dimensions. The lanes of a fragment run along the first, the row, which is the one that softmax and
// the norms reduce. The second holds several short rows, or the rest of a row that has two dimensions. For rows of 768
// bfloat16, a team may be one warp in which each thread has 3 fragments of 8 lanes.
//
// A program is a RowGrid, the records of its commands, and then the list of those. The list has a prologue, the loop
// over tiles, and an epilogue that writes the partial results which were carried from tile to tile.
//
// Few warps are resident, so a command costs its latency more than its instructions. All that steers a command is
// therefore in its eight bytes, and those of all commands lie together, where the constant cache keeps them. Each block
// copies the records to the start of its shared memory, where one instruction reads four fields.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/ir/fault.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindexing.hpp>

namespace tensorkit::detail::cuda {

/// The most dimensions of a pass. The kernel numbers them so that the two of the tile come first.
inline constexpr int row_rank = 5;

/// One chunk for each thread of a warp. The chunks of a fragment are this far apart in shared memory.
inline constexpr int row_chunk_pitch = warp_size * chunk_bytes;

/// How a team's index gives the coordinate of its first tile along one dimension: `index / below % tiles`.
struct RowDim {
  Divider by_below;
  Divider by_tiles;
  int tiles;
  /// The tile's extent.
  int length;
};

/// The commands that need no code of their own for each formula or reducer. The others are numbered from 0.
enum class RowOpcode : int { load = -7, store, next_round, prefetch, clear, share, exit };  // NOLINT(*-size)

/// How a load or a store moves its fragments.
enum class RowAccess : std::uint8_t {
  /// In chunks, as far as they are whole. That takes lanes that are contiguous and aligned.
  vectors,
  lanes,
  /// Lane by lane, but only those that `vectors` has left.
  tail,
  /// As one element each, for a value that is constant along the row.
  uniform,
  /// For a load under RowShifts.
  shifted
};

/// Where a combine leaves what it has joined.
enum class RowInto : std::uint8_t { result, narrow_result, carried_state, global_partials };

/// All that steers a command, in one word.
struct RowControls {
  /// Selects the number of fragments to run: 16 if the command's domain has the row's dimension, plus 8 if it has the
  /// other dimension of the tile.
  unsigned shape : 5;
  /// How a transfer moves its fragments.
  RowAccess access : 3;
  /// The number of a transfer's records, or of each thread's states in a reduction. With 0, a sum instead adds each
  /// element to its sink.
  unsigned number : 8;

  /// The bytes of a transfer's elements.
  unsigned size : 4;
  /// Whether it is the last of some loads, and so waits for them all.
  bool waits : 1;
  /// Whether it happens just once: a prefetch in the first round, or a store of partial results in the epilogue.
  bool is_once : 1;

  /// Whether a combine sends its warp's state to the others, and whether it receives theirs.
  bool sends : 1;
  bool receives : 1;
  /// Its shuffles join the lanes of a warp that differ in these bits of their index.
  unsigned joined : 5;
  RowInto into : 3;
};

struct alignas(8) RowCommand : RowControls {
  /// The offset of its first record.
  std::uint16_t at;
  std::int16_t type;
};

inline constexpr int max_transfers_in_a_command = 255;

struct alignas(16) RowGrid {
  /// Room for the two mbarriers of a block in a cluster.
  std::uint64_t mailboxes[2];
  Fault* fault;
  int rank;
  unsigned teams;
  int log_team_size;
  int cluster;
  /// In each round a team moves on by `steps`, which is 0 but along one dimension. Along that there are `moves[0]`
  /// tiles, of which `moves[1]` are whole, and a step passes `carriers` of them.
  int rounds;
  int moving_dim;
  int moves[2];
  Divider by_carriers;
  int steps[row_rank];
  /// For each dimension of the tile: its extent in the pass, and the bits of a thread's index that count along it.
  int extent[2];
  int thread_shift[2];
  int thread_mask[2];
  /// The distance along the row between neighbouring threads, and the logarithm of that between lanes. They are N and 0
  /// for vector accesses. Otherwise the lanes are striped: threads are neighbours, and lanes are a team apart.
  int spacing;
  int log_gap;
  /// A thread has this many fragments, which are 2^`log_increment` apart along one of the two dimensions.
  int fragments;
  int log_increment;
  int loops_over_rows;
  /// The distance along the row between fragments, which is 0 if they are in different rows.
  int row_increment;
  /// The bits of a thread's index that count along the row within a warp. A value that is constant along the row is
  /// computed by the thread that has none of them set.
  int followers;
  /// The shared memory of each warp's registers.
  int warp_bytes;
  /// The number of barriers in each round.
  int barriers;
  /// The offsets of the first commands of the program and of its loop.
  int start;
  int loop;
  RowDim dims[row_rank];
};

/// A value in shared memory. A thread's own offset is 16 times its lane plus `warp_bytes` times its warp, and its
/// fragment k is at `base + (offset & mask) + k * pitch`. Threads that the mask merges share the value. If it is
/// constant along the row, all its lanes are copies of the first.
struct alignas(16) RowRegister {
  int base;
  int mask;
  int pitch;
  /// In a load, the distance in bytes to what the team will load in its next round, or 0 if that is not prefetched.
  int ahead;
};

/// An array in global memory, with strides in bytes, or a position.
struct alignas(16) RowOperand {
  std::int64_t origin;
  int strides[row_rank];
  int fragment_stride;
};

/// A Reindex node around a load, as row_fetch.hpp describes it. A lane reads nothing unless its position plus its
/// correction is below `extent`.
struct RowShift {
  enum class Kind : int { test, correction, lookup };

  RowOperand position;
  struct alignas(16) Rule {
    Kind kind;
    int extent;
    /// How far the load's address moves for each unit of the correction.
    int stride;
    /// The distance between the positions of neighbouring lanes.
    int lane_stride;
  } rule;
  /// The correction is `slope * position + offset` before the dimension (0) and after it (1).
  struct alignas(16) Correction {
    int slope[2];
    int offset[2];
  } correction;
  /// For a lookup, the register that holds the index, which is the correction.
  RowRegister lookup;
  /// How far the position moves for each unit of the corrections of earlier shifts.
  struct alignas(16) Nesting {
    int strides[Reindexings::max_depth - 1];
  } nesting;
};

/// Where a team's partial results go. They are an array [split][result], whose first index is linear in the tile's
/// coordinates and in some bits of the thread's index.
struct alignas(16) RowSplit {
  std::int64_t bytes;
  int strides[row_rank];
  int thread_shift;
  int thread_mask;
};

/// The record of a load or a store. That of partial results is followed by a RowSplit.
struct RowTransfer {
  RowRegister value;
  RowOperand operand;
};

/// This follows the record of a shifted load, and is followed by its RowShifts.
struct alignas(16) RowShifts {
  /// Whether every whole fragment is an aligned vector, and whether a shift differs among a thread's fragments.
  int is_vectorized;
  int vary_with_fragment;
  /// The number of shifts that are the same for all lanes of a fragment, and of the others, which come after those.
  int of_fragments;
  int of_lanes;
};

/// Where a value of a formula goes. It may first be added to another, which makes sums of gradients and column sums
/// free. If it goes straight to global memory, the base of `to` is the offset of a RowOperand in the program.
struct RowSink {
  RowRegister to;
  RowRegister addend;
};

/// The record of a stage. It is followed by a RowRegister for each slot, the sinks, and the parameters. For a position,
/// the base of the register is the offset of a RowOperand in the program.
struct alignas(16) RowFormula {
  /// Sets of sinks: those that are used, that have an addend, that round to a narrow type, and that are global.
  unsigned stores;
  unsigned adds;
  unsigned narrows;
  unsigned globals;
};

/// The record of a combine, which joins a reduction's states across a warp, and perhaps then across the warps of a
/// block or cluster. It is followed by the reducer's parameters and, for partial results, by a RowOperand and a
/// RowSplit.
///
/// The reductions of a level share a barrier. Each but the last takes two commands: one that only sends its warp's
/// state before the barrier, and one that only receives after it.
struct RowCombine {
  RowRegister from;
  RowRegister to;
  struct alignas(16) Finish {
    std::int64_t length;
    /// Masks a lane's index to give the lane that ends up with its result.
    int source_mask;
  } finish;
  struct alignas(16) Exchange {
    /// The number of states that the warps leave for each other, and how many of those each warp writes.
    int partials;
    int in_warp;
    /// They alternate between two buffers: the offset of the first, and the distance to the second.
    int buffer;
    int flip;
    /// The barrier's number in the round. Then the bytes that all the level's reductions send.
    int barrier;
    int awaited;
  } exchange;
};

/// The room that a state takes in shared memory, which moves in one piece or in chunks.
constexpr int state_bytes(int size) { return size <= 4 ? 4 : size <= 8 ? 8 : size <= 16 ? 16 : 32; }

template <int Bytes>
struct RowLaunch {
  Guard guard;
  alignas(16) std::byte program[Bytes];
};

/// Kernel parameters may take 32764 bytes.
inline constexpr int max_row_program_bytes = 32000;

}  // namespace tensorkit::detail::cuda
