#pragma once

// Every number that shapes a launch.

#include <cstdint>

namespace tensorkit::detail::cuda {

/// What planning knows of a card. The defaults are an H100's.
struct DeviceProfile {
  int multiprocessors = 132;
  /// Shared memory: the most for one block, and all of a multiprocessor's.
  int block_bytes = 227 << 10;
  int multiprocessor_bytes = 228 << 10;
  /// 1 where there are no clusters.
  int max_cluster = 8;
  bool has_bulk_copies = true;

  /// A block loads a tile, waits, and then computes, so memory is kept busy by the other blocks of its multiprocessor.
  int resident_blocks = 6;
  /// A row is shared among a cluster until this many blocks, each with its part, can be resident.
  int resident_rows = 2;

  std::int64_t bytes_for_each_of(int blocks) const { return multiprocessor_bytes / blocks - reserved_bytes; }

  /// What the driver takes for each block.
  static constexpr int reserved_bytes = 1024;
};

inline DeviceProfile profile_for(int multiprocessors, int block_bytes, int multiprocessor_bytes, bool has_clusters) {
  return {.multiprocessors = multiprocessors,
          .block_bytes = block_bytes,
          .multiprocessor_bytes = multiprocessor_bytes,
          .max_cluster = has_clusters ? 8 : 1,
          .has_bulk_copies = has_clusters};
}

namespace tuning {

inline constexpr int min_threads = 128;
/// Together these leave a thread 80 registers.
inline constexpr int max_threads = 256;
inline constexpr int blocks_of_max_threads = 3;
/// A formula of more slots than this would spill with so few, and gets the registers of one block more.
inline constexpr int max_lean_slots = 7;
/// A block gets a warp or two more than the fewest if that cuts its estimated time to this fraction.
inline constexpr double gain_for_more_threads = 0.95;
/// Blocks get the most threads if shared memory lets no more than this many be resident.
inline constexpr int few_blocks = 4;

/// Powers of two suit threads best. A tile that fills less than this percentage of its room with them takes the room of
/// one block fewer, or else other extents.
inline constexpr int enough_filled = 70;

inline constexpr std::int64_t min_tile_elements = 256;
inline constexpr std::int64_t unsplit_elements = 4096;
inline constexpr std::int64_t max_tile_elements = 32768;
/// The most that a block may have without asking, and for a reduction that is held whole but not broadcast back.
inline constexpr std::int64_t ordinary_bytes = 48 << 10;

/// The contiguous bytes that a tile takes from neighbouring rows, to hold them on chip.
struct SegmentWidth {
  std::int64_t bytes;
  /// If not, the next narrower ones, or reading again, are quicker than waiting for a cluster.
  bool may_take_cluster;
  /// A smaller pass would be left with too few tiles to fill the card.
  bool needs_large_pass;
};

/// From the quickest, to the last that beat a second read.
inline constexpr SegmentWidth segment_widths[] = {
    {256, false, true}, {128, true, true}, {64, true, false}, {32, false, false}};
inline constexpr std::int64_t large_pass_elements_each = 65536;  // for each multiprocessor

/// A line goes on over gaps as wide as this, since memory is read in sectors anyway.
inline constexpr std::int64_t max_gap_bytes = 32;
/// Views of one tensor share a load if they are no further apart than this along a line, and across lines.
inline constexpr std::int64_t max_halo_bytes = 64;
inline constexpr std::int64_t max_halo_segments = 2;

/// Lines at least this long go to the copy engine, where there is one.
inline constexpr std::int64_t min_bulk_bytes = 512;
/// Chunks that a thread copies to make up for finding them.
inline constexpr std::int64_t chunks_per_thread = 8;

/// What a tile is chosen by: the cost of each of these, as so many bytes moved.
inline constexpr double segment_cost = 96;
inline constexpr double written_segment_cost = 224;
/// Lines that share their first and last sectors with other tiles cost this many times as much.
inline constexpr double ragged_segment_factor = 3;
inline constexpr double state_byte_cost = 8;
inline constexpr double tile_cost = 2048;

/// A reduction is split until there are this many blocks for each resident one, so that the last wave is short.
inline constexpr int waves = 48;
/// The same where the states are larger than a number, and so take long to join.
inline constexpr int waves_of_large_states = 8;
/// Small tiles that a block gets through in the time that it takes to allocate and merge partial results.
inline constexpr std::int64_t tiles_for_a_launch = 2;
/// Tiles that are combined in sequence before a tree takes over, which bounds the rounding error.
inline constexpr std::int64_t max_serial_tiles = 256;
/// Bytes of input for each byte of partial results, at least, unless those are few.
inline constexpr std::int64_t input_per_partial = 128;
inline constexpr std::int64_t few_partials = 1024;

inline constexpr int merge_threads = 1024;
/// Partial results that one lane merges before more lanes are worth their shuffles.
inline constexpr int serial_partials = 8;

/// What a walk is chosen by: the cost of each of these in instructions.
inline constexpr double setup_cost = 200;
inline constexpr double block_reduce_cost = 200;
inline constexpr double row_cost = 25;
inline constexpr double vectorized_row_cost = 50;
/// A single element's instructions wait for each other, and so take this many times as long as a batch's.
inline constexpr double scalar_latency = 2;
inline constexpr double loop_cost = 5;
inline constexpr double formula_cost = 4;
inline constexpr double scalar_access_cost = 3;
inline constexpr double bank_conflict_cost = 2;
inline constexpr double sector_cost = 6;
inline constexpr double cache_line_cost = 6;
/// The pieces of a store that is not aligned end in the middle of sectors, and cost this many times as much.
inline constexpr double ragged_store_factor = 2;
/// The share of an idle warp's time that is lost, rather than used by other blocks.
inline constexpr double idle_cost = 0.5;

/// Up to this many elements, a contiguous map skips planning, and has a thread for each.
inline constexpr std::int64_t max_flat_elements = 1 << 20;
inline constexpr int flat_threads = 256;

/// Launches whose plan is remembered.
inline constexpr int cached_launches = 1024;

/// For the kernels of sort.hpp.
inline constexpr int plain_threads = 256;
inline constexpr int scan_threads = 256;
inline constexpr int scan_thread_bytes = 96;
/// Blocks on a multiprocessor, which caps the registers that the rare path of a product would take.
inline constexpr int min_scan_blocks = 4;
inline constexpr unsigned scan_poll_nanoseconds = 200;
/// One thread scans a line if it is this short, or if there are this many side by side.
inline constexpr std::int64_t max_serial_scan = 32;
inline constexpr std::int64_t min_scan_columns = 16384;
/// Ranking by counting takes quadratic time: the longest row for it, and the most elements that a selection leaves it.
inline constexpr std::int64_t max_counted_row = 256;
inline constexpr std::int64_t max_selected = 2048;
inline constexpr int select_digit_bits = 11;
/// Few rows are shared until each multiprocessor has this many blocks, as long as each gets this many elements.
inline constexpr int select_blocks_each = 12;
inline constexpr std::int64_t min_select_part = 8192;
/// Rows are sorted together unless they are longer than this times their number; in batches, which bound the scratch.
inline constexpr std::int64_t sort_length_for_each_row = 16384;
inline constexpr std::int64_t sort_batch_elements = std::int64_t{1} << 28;
inline constexpr int sort_piece_elements = 4 * plain_threads;

/// An upload of at most this many bytes goes through the stack.
inline constexpr int small_upload_bytes = 4096;
/// Idle pinned memory beyond this goes back to the system when a request finds no block of its size.
inline constexpr std::int64_t max_idle_pinned_bytes = std::int64_t{256} << 20;

/// What cuBLAS's manual recommends for Hopper.
inline constexpr std::int64_t blas_workspace_bytes = std::int64_t{32} << 20;

}  // namespace tuning
}  // namespace tensorkit::detail::cuda
