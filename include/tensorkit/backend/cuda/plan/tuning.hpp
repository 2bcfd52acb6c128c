#pragma once

// The limits of a device, and every tuning constant of the CUDA back end.
//
// Planning makes two choices by cost models, whose weights are here. The tile is chosen by memory traffic, in bytes
// (schedule.hpp). The way that threads share the tile is chosen by instruction counts (thread_layout.hpp). A segment is
// a contiguous range of global memory that a tile loads or stores, and a partial is the state of a reduction over part
// of its values.

#include <cstdint>

namespace tensorkit::detail::cuda {

/// The properties of a device that planning uses. The defaults are an H100's.
struct DeviceProfile {
  int multiprocessors = 132;
  /// The most shared memory that one block may have, and the total of a multiprocessor.
  int block_bytes = 227 << 10;
  int multiprocessor_bytes = 228 << 10;
  /// The most blocks in a cluster, which is 1 on a device without clusters.
  int max_cluster = 8;
  bool has_bulk_copies = true;

  /// Tiles are sized so that this many blocks share a multiprocessor. A block loads, waits and then computes, so it
  /// takes the other blocks to keep memory busy.
  int resident_blocks = 6;
  /// A long row is divided among a cluster until this many blocks, each with its part, fit on a multiprocessor.
  int resident_rows = 2;

  /// Which kernel a pass gets if several can run it. Tests set this, so that each kernel meets every kind of pass.
  enum class Preference : std::uint8_t { fastest, tile_kernel, row_kernel, direct_kernel };
  Preference preference = Preference::fastest;

  /// Tells apart the profiles for which passes may be fused differently.
  std::uint64_t key() const {
    const auto bits = [](int field, int shift) { return static_cast<std::uint64_t>(field) << shift; };
    return bits(multiprocessors, 48) | bits(block_bytes, 28) | bits(multiprocessor_bytes, 8) | bits(max_cluster, 0);
  }

  std::int64_t bytes_for_each_of(int blocks) const { return multiprocessor_bytes / blocks - reserved_bytes; }

  /// How many times a grid fills the device's shared memory.
  double waves_of(std::int64_t blocks, std::int64_t shared_bytes) const {
    return static_cast<double>(blocks * (shared_bytes + reserved_bytes)) / multiprocessors / multiprocessor_bytes;
  }

  /// The shared memory that the driver reserves for each block.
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
/// These two are the tile kernel's launch bounds, which leave each thread 80 registers.
inline constexpr int max_threads = 256;
inline constexpr int blocks_of_max_threads = 3;
/// A formula with more slots than this would spill registers, so its kernel is bounded to one resident block fewer.
inline constexpr int max_lean_slots = 7;
/// nvcc's time to optimise a function grows faster than the function. So a tile kernel with more types of command than
/// the first of these calls them, through functions that each hold at most the second number.
inline constexpr int max_inlined_commands = 32;
inline constexpr int commands_in_a_group = 8;
/// The same limit for the row kernel, whose commands are smaller.
inline constexpr int max_inlined_row_commands = 96;
/// A block gets an extra warp or two if that cuts its estimated time to this fraction.
inline constexpr double gain_for_more_threads = 0.95;
/// Blocks get `max_threads` if shared memory allows no more than this many of them on a multiprocessor.
inline constexpr int few_blocks = 4;

/// Tile extents are powers of two if possible. If such a tile fills less than this percentage of its share of shared
/// memory, it may take the share of one resident block fewer, or else grow by smaller factors.
inline constexpr int enough_filled = 70;

/// The limit on a tile's elements follows the size of the pass, but is never below this.
inline constexpr std::int64_t min_tile_elements = 256;
/// A reduction of at most this many elements may be one tile, since a second launch would cost more than it saves.
inline constexpr std::int64_t unsplit_elements = 4096;
inline constexpr std::int64_t max_tile_elements = 32768;
/// The shared memory that a block may have without opting in. It is also the limit for holding a row whose reduction is
/// not broadcast back along the row.
inline constexpr std::int64_t ordinary_bytes = 48 << 10;

/// A choice for a pass that must hold whole rows on chip when those rows are strided, as the columns of a matrix are.
/// The tile then takes enough neighbouring rows to load segments of `bytes` contiguous bytes.
struct SegmentWidth {
  std::int64_t bytes;
  /// Whether this width is worth the barriers of a cluster. If not, a narrower width or a second read is quicker.
  bool may_take_cluster;
  /// Whether this width would leave a small pass with too few tiles to fill the device.
  bool needs_large_pass;
};

/// The widths in order of preference. The last is the narrowest that still beats reading the input twice.
inline constexpr SegmentWidth segment_widths[] = {
    {256, false, true}, {128, true, true}, {64, true, false}, {32, false, false}};
/// A pass is large if it has this many elements for each multiprocessor.
inline constexpr std::int64_t large_pass_elements_each = 65536;

/// A loaded segment continues over gaps of up to this size, since memory is read in 32-byte sectors anyway.
inline constexpr std::int64_t max_gap_bytes = 32;
/// Views of one tensor share a load if they are shifted by at most this many bytes and this many segments.
inline constexpr std::int64_t max_halo_bytes = 64;
inline constexpr std::int64_t max_halo_segments = 2;

/// Segments of at least this size are copied by the Tensor Memory Accelerator, if the device has one.
inline constexpr std::int64_t min_bulk_bytes = 512;
/// A load uses few enough threads that each copies this many 16-byte chunks, to amortise its address arithmetic.
inline constexpr std::int64_t chunks_per_thread = 8;

/// The weights of the tile's cost model: the overhead of each of these things, as an equivalent number of bytes moved.
inline constexpr double segment_cost = 96;
inline constexpr double written_segment_cost = 224;
/// A segment that shares its first and last sectors with other tiles has this many times the overhead.
inline constexpr double ragged_segment_factor = 3;
inline constexpr double state_byte_cost = 8;
inline constexpr double tile_cost = 2048;

/// A reduction is split until the grid has this many waves of blocks, so that the last, partly filled wave matters
/// little.
inline constexpr int waves = 48;
/// The number of waves if the reducers' states exceed 8 bytes, which makes each block's final reduce slow.
inline constexpr int waves_of_large_states = 8;
/// The number of small tiles that a block gets through in the time that it takes to allocate and merge partials.
inline constexpr std::int64_t tiles_for_a_launch = 2;
/// The number of tiles that a block should add in sequence before a tree takes over. This bounds the rounding error.
inline constexpr std::int64_t max_serial_tiles = 256;
/// A split reduction reads at least this many bytes for each byte of partials, unless it has at most `few_partials`.
inline constexpr std::int64_t input_per_partial = 128;
inline constexpr std::int64_t few_partials = 1024;

inline constexpr int merge_threads = 1024;
/// The number of partials that one thread of the merge kernel combines before more threads are worth their shuffles.
inline constexpr int serial_partials = 8;

/// The weights of the thread layout's cost model, in instructions. Setup is paid once by each logical thread, and a row
/// is one execution of the inner loop.
inline constexpr double setup_cost = 200;
inline constexpr double block_reduce_cost = 200;
inline constexpr double row_cost = 25;
inline constexpr double vectorized_row_cost = 50;
/// The instructions for a lone element depend on each other, so they take this many times as long as in a fragment.
inline constexpr double scalar_latency = 2;
inline constexpr double loop_cost = 5;
inline constexpr double formula_cost = 4;
inline constexpr double scalar_access_cost = 3;
inline constexpr double bank_conflict_cost = 2;
inline constexpr double sector_cost = 6;
inline constexpr double cache_line_cost = 6;
/// Stores that are not aligned end in the middle of sectors, and cost this many times as much for each cache line.
inline constexpr double ragged_store_factor = 2;
/// The fraction of an idle warp's time that is lost, and not used by other blocks.
inline constexpr double idle_cost = 0.5;

/// The merge kernel gives a warp 32 neighbouring results, and not 8, if there are this many.
inline constexpr std::int64_t many_results = 4096;

/// The row kernel's launch bounds, which leave each thread 96 registers, or 128 if it has gradients, doubles or a
/// heavy formula.
inline constexpr int row_resident_threads = 640;
inline constexpr int roomy_row_resident_threads = 512;
/// How many of those a formula may fill with its values, and how many make it heavy if it reads at indices.
inline constexpr int formula_registers = 80;
inline constexpr int heavy_formula_registers = 48;
inline constexpr int max_resident_blocks = 16;
inline constexpr int max_row_threads = 512;
/// Smaller teams share a block of about this many threads.
inline constexpr int min_row_block = 128;
/// A pass is not fused if shared memory would leave a multiprocessor fewer threads than this.
inline constexpr int min_row_threads = 128;
/// The most fragments of a thread if it must hold its part of a row, and if it need not.
inline constexpr int max_row_fragments = 32;
inline constexpr int max_free_fragments = 8;
/// A team takes at most this many tiles, and fewer if the grid would otherwise have less than `row_waves` waves.
inline constexpr std::int64_t max_row_rounds = 16;
inline constexpr int row_waves = 8;
/// Tiles are prefetched if those of a multiprocessor load no more than this. More would not stay in the L2 cache.
inline constexpr double max_prefetched_bytes = 96 << 10;
/// Teams move along the row only if that is this many times as long as any other dimension they could move along.
inline constexpr std::int64_t min_moving_row = 1024;
/// Partial results may take this much, plus a byte for each element of the pass.
inline constexpr std::int64_t free_partial_bytes = 1 << 20;
/// The tile kernel keeps a pass over plain views if that has no more steps than this.
inline constexpr int max_steps_in_tiles = 4;
/// It gives up one whose instructions matter, if it would divide each row among this many blocks.
inline constexpr int slow_tile_cluster = 4;

/// The weights of the row kernel's cost model, in instructions of one thread: to locate a tile, to begin a command, to
/// reach a register, to follow one index, to address one access to global memory, and to combine one word of a state.
inline constexpr double row_tile_cost = 40;
inline constexpr double row_command_cost = 40;
inline constexpr double row_register_cost = 4;
inline constexpr double row_shift_cost = 25;
inline constexpr double row_lane_access_cost = 3;
inline constexpr double row_combine_cost = 5;
/// Its latencies, in cycles: between the instructions of one warp, of a load, of barriers, and of the merge kernel.
inline constexpr double row_issue_interval = 4.5;
inline constexpr double row_load_latency = 900;
inline constexpr double row_barrier_latency = 150;
inline constexpr double row_cluster_latency = 1200;
inline constexpr double merge_cycles = 5000;
/// A pass is not fused further if its layout would make it this many times slower than the best that its work allows,
/// besides the time to move `bytes_to_divide` for each element. At best a step adds `row_step_cost` to each element.
inline constexpr double row_waste_allowed = 1.5;
inline constexpr double bytes_to_divide = 12;
inline constexpr double row_step_cost = 6;
/// The instructions of single threads that a multiprocessor sustains.
inline constexpr double instructions_per_cycle = 90;
/// The bandwidth of memory for each multiprocessor, and the shortest run of bytes that gets all of it.
inline constexpr double bytes_per_cycle = 13;
inline constexpr std::int64_t row_sector_bytes = 64;

/// The instructions of a pass matter if there are this many for each byte. A step, and each position that it reads, add
/// about these to each element.
inline constexpr double instructions_that_matter = 5;
inline constexpr int step_cost = 2;
inline constexpr int position_cost = 5;

/// An evaluation of up to this many types of stage has a direct kernel.
inline constexpr int max_direct_stages = 10;
/// That kernel takes any pass of up to the first many elements, and one whose steps have up to the second together
/// if it coalesces. Up to the third it is still the quickest if it moves vectors, even where only bytes matter.
inline constexpr std::int64_t few_direct_elements = 1 << 15;
inline constexpr std::int64_t max_scalar_direct_elements = 1 << 20;
inline constexpr std::int64_t max_light_direct_elements = 1 << 21;
/// The most threads of a team, and those of a block that holds several teams or one of many parts of a row.
inline constexpr int max_direct_threads = 1024;
inline constexpr int direct_block_threads = 128;
/// If rows are strided: the threads of a block, and the neighbouring rows that it takes.
inline constexpr int strided_direct_threads = 256;
inline constexpr int strided_direct_rows = 8;
/// The fewest threads that share a row of vectors, unless it has no more than the second number of them.
inline constexpr int min_direct_team = 4;
inline constexpr int max_unshared_fragments = 4;
/// Threads take several fragments only if each multiprocessor still gets this many threads.
inline constexpr int direct_resident_threads = 768;
/// The values that stages pass on may leave it no fewer threads than this.
inline constexpr int min_direct_resident = 512;
/// The fragments that a thread should have, and the bytes of them that it may keep for later stages. Both are halved
/// unless instructions matter, and rows are combined or read at indices. Then comes the most that it may have.
inline constexpr int direct_fragments = 8;
inline constexpr int direct_thread_bytes = 128;
inline constexpr int max_direct_fragments = 256;
/// Threads prefetch their fragments if they have no more than this. More would not stay in the L2 cache.
inline constexpr int max_prefetched_fragments = 4;
/// A reduction is split into no more parts than fill the device this many times.
inline constexpr int direct_waves = 8;

/// The window kernel takes windows of up to this many elements, which one thread folds in sequence.
inline constexpr std::int64_t max_window_elements = 256;

/// A contiguous map of up to this many elements skips planning, and runs with one thread for each element.
inline constexpr std::int64_t max_flat_elements = 1 << 20;
inline constexpr int flat_threads = 256;

/// The threads of a block of the list kernel, and the fragments of each in a map and in a reduction.
inline constexpr int list_threads = 256;
inline constexpr int list_map_rounds = 2;
inline constexpr int list_reduction_rounds = 8;

/// A grid of between these many waves does not start early. If it did, it would take up to a tenth longer, probably
/// because its first blocks leave the shared memory in pieces that are too small for the others.
inline constexpr double min_crowded_waves = 0.6;
inline constexpr double max_crowded_waves = 4;

/// The number of entries in the cache of launch plans.
inline constexpr int cached_launches = 1024;

/// The block size of the sort, select and scatter kernels.
inline constexpr int plain_threads = 256;
inline constexpr int scan_threads = 256;
inline constexpr int scan_thread_bytes = 96;
/// The scan kernel's launch bound in blocks, which caps the registers that the rare path of a product would take.
inline constexpr int min_scan_blocks = 4;
inline constexpr unsigned scan_poll_nanoseconds = 200;
/// One thread scans a whole column if columns are at most this long, or if there are at least `min_scan_columns`.
inline constexpr std::int64_t max_serial_scan = 32;
inline constexpr std::int64_t min_scan_columns = 16384;
/// Ranking by counting takes quadratic time. It is used for rows of up to `max_counted_row` elements, and to order up
/// to `max_selected` elements that radix select has found.
inline constexpr std::int64_t max_counted_row = 256;
inline constexpr std::int64_t max_selected = 2048;
inline constexpr int select_digit_bits = 11;
/// Radix select divides rows until each multiprocessor has this many blocks, but into parts of at least
/// `min_select_part` elements.
inline constexpr int select_blocks_each = 12;
inline constexpr std::int64_t min_select_part = 8192;
/// Rows go to one segmented sort unless their length exceeds this times their number.
inline constexpr std::int64_t sort_length_for_each_row = 16384;
/// The segmented sort takes about this many elements at a time, which bounds its scratch memory.
inline constexpr std::int64_t sort_batch_elements = std::int64_t{1} << 28;
inline constexpr int sort_piece_elements = 4 * plain_threads;

/// A block sorts a row of up to this many elements for each of its threads, in shared memory.
inline constexpr int block_sort_items = 16;
/// The number of binary searches in one row that a thread takes together, so that their loads overlap.
inline constexpr int searches_together = 4;

/// Clearing a scatter's table of owners takes as long for this many rows as resetting the entry of one key.
inline constexpr std::int64_t rows_cleared_for_each_key = 16;
/// A scatter of up to this many elements takes one launch.
inline constexpr std::int64_t max_scattered_by_a_block = 2048;
/// The bins that a block of a histogram counts in shared memory. It adds them to the result, so blocks are few and
/// large.
inline constexpr int shared_bins = 8192;
inline constexpr int counting_threads = 1024;
inline constexpr std::int64_t min_counted_by_a_block = 8192;
inline constexpr std::int64_t max_counting_blocks = 256;

/// An upload of at most this many bytes is staged on the stack.
inline constexpr int small_upload_bytes = 4096;
/// If a request finds no cached pinned block of its size and more than this is idle, the idle blocks are freed.
inline constexpr std::int64_t max_idle_pinned_bytes = std::int64_t{256} << 20;

/// The workspace that cuBLAS's manual recommends for Hopper.
inline constexpr std::int64_t blas_workspace_bytes = std::int64_t{32} << 20;

}  // namespace tuning
}  // namespace tensorkit::detail::cuda
