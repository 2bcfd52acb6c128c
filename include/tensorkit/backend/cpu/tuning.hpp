#pragma once

// The tuning constants of the CPU back end. None depends on the number of threads, so neither does the order in which
// values are reduced, and results have the same bits on any number of threads.
//
// A segment is a contiguous range of bytes that a tile takes from one operand. Longer segments make better use of cache
// lines, pages and the hardware prefetcher, and smaller tiles stay in a faster cache. Most constants balance those two.

#include <cstdint>

namespace tensorkit::detail::cpu::tuning {

/// The usual size of a tile, at which several operands stay in or near the L1 cache between steps.
inline constexpr std::int64_t tile_elements = 4096;
/// A tile may grow to this size to get long segments from operands with different layouts, as in a transposed add.
inline constexpr std::int64_t large_tile_elements = 16384;
/// A tile may grow to this size to get short segments from every operand, or to get `min_accumulated_rows`.
inline constexpr std::int64_t max_tile_elements = 131072;
/// The size of a tile in a large pass that only reduces long rows straight from memory, or maps them by segments or
/// stencils. Such a pass keeps little in cache, and each change of tile interrupts its reads.
inline constexpr std::int64_t direct_tile_elements = 32768;
/// A reduction cuts a larger tile into subtiles of at most this size, and computes and accumulates one at a time.
inline constexpr std::int64_t subtile_elements = 8192;
/// Lengths of segments: the least for any tile, the least for good speed, and the length beyond which nothing is
/// gained.
inline constexpr std::int64_t cache_line_bytes = 64;
inline constexpr std::int64_t short_segment_bytes = 256;
inline constexpr std::int64_t long_segment_bytes = 4096;
/// A column reduction accumulates at least this many rows for each time that it loads and stores a pack of states.
inline constexpr std::int64_t min_accumulated_rows = 16;

/// The most bytes that the operands of a fused tile may take: if a reduction's result is broadcast back over its row,
/// as in softmax, and in any other case.
inline constexpr std::int64_t max_broadcast_tile_bytes = std::int64_t{4} << 20;
inline constexpr std::int64_t max_fused_tile_bytes = std::int64_t{128} << 10;

/// A fused tile of more elements than this must be one of at least that many.
inline constexpr std::int64_t max_lone_tile_elements = 262144;
inline constexpr std::int64_t min_large_tiles = 8;

/// These limits bound the rounding error of a sum. They are the numbers of packs, rows and tiles that are accumulated
/// in sequence before the total is combined with others. The totals of tasks are combined in a tree.
inline constexpr std::int64_t max_serial_packs = 32;
inline constexpr std::int64_t max_serial_rows = 128;
inline constexpr std::int64_t max_serial_tiles = 64;
inline constexpr std::int64_t min_serial_tiles = 2;
/// A reduction is split until there are about this many tasks.
inline constexpr std::int64_t wanted_tasks = 128;
/// Each split reduces this many values into a state, unless that leaves fewer than `min_tasks`. One or two steps
/// take half as many, since merging is a larger part of its work.
inline constexpr std::int64_t values_in_a_split = 512;
inline constexpr std::int64_t min_tasks = 32;
/// Work on fewer elements than this stays on the calling thread.
inline constexpr std::int64_t min_parallel_elements = 32768;
/// The same for a pass, whose elements count for the instructions of each step and for `work_of_moving` more.
inline constexpr std::int64_t work_of_moving = 8;
inline constexpr std::int64_t min_parallel_work = min_parallel_elements * (work_of_moving + 1);
/// From this size on, each thread's tasks are cut into `parts_per_thread` parts that others may take over, so that one
/// slow thread does not hold up the rest.
inline constexpr std::int64_t large_pass_elements = std::int64_t{1} << 22;
inline constexpr std::int64_t parts_per_thread = 8;

/// The number of columns that one task of a scan takes. If that gives too few tasks, the scanned dimension is also cut,
/// into pieces of `scan_piece_elements`.
inline constexpr std::int64_t scan_band = 256;
inline constexpr std::int64_t scan_piece_elements = 65536;
/// The number of elements that one task of a sort takes, and the number in all the rows that are sorted at one time.
inline constexpr std::int64_t sort_piece_elements = 65536;
inline constexpr std::int64_t sort_batch_elements = std::int64_t{1} << 22;

/// The radix sort gives each task a range of at least this many entries, and has no more than `max_sort_ranges`.
inline constexpr std::int64_t min_sort_range = 16384;
inline constexpr std::int64_t max_sort_ranges = 64;
/// A short list takes narrower digits, since each pass also goes through all values of a digit.
inline constexpr int min_digit_bits = 4;
inline constexpr int max_digit_bits = 11;
/// Rows of at least this length are sorted by radix, if that many of their elements are wanted.
inline constexpr std::int64_t min_radix_sorted = 256;
/// A heap selects the best elements if at most one in this many is wanted.
inline constexpr std::int64_t min_heap_selectivity = 32;

/// A thread of a scatter skips the blocks of this many keys that name none of its rows. Reading a key that is not its
/// own takes as long as moving the second number of elements.
inline constexpr std::int64_t scatter_block = 1024;
inline constexpr std::int64_t elements_for_a_key = 8;
/// A histogram has a further table only for this many elements for each bin.
inline constexpr std::int64_t counts_for_each_bin = 16;
/// The number of binary searches that take their steps together, so that their loads overlap.
inline constexpr std::int64_t searches_together = 16;

/// A row with indices is cut into segments if it has this many elements. Strided inputs of a segment are copied to
/// buffers of the second size.
inline constexpr std::int64_t min_segmented_row = 32;
inline constexpr std::int64_t gathered_elements = 512;
/// A tile of images with shorter rows and columns grows to hold this many, so that rows can run across them.
inline constexpr std::int64_t images_in_a_tile = 128;
/// A formula that only has masks loses less without segments, and its masks often move with each row. So its rows must
/// also take this much work, which is counted as for `min_parallel_work`.
inline constexpr std::int64_t min_masked_row_work = 2560;
/// A segment of at most this many elements is computed down the rows, a column at a time.
inline constexpr std::int64_t max_edge_columns = 4;
/// Of a looked-up row, this many bytes are prefetched, this many rows before it is read.
inline constexpr std::int64_t prefetched_row_bytes = 2048;
inline constexpr std::int64_t rows_ahead = 1;

/// A matrix product with at most this many rows or columns is a fused sum, and not a call to BLAS. The second limit
/// holds if BLAS would need a copy of the wide operand.
inline constexpr std::int64_t max_thin_product = 2;
inline constexpr std::int64_t max_thin_converted_product = 4;

/// A convolution of fewer products is done before oneDNN has found its kernels.
inline constexpr std::int64_t min_onednn_products = std::int64_t{1} << 20;
/// A task finds the distances of this many groups of rows to all columns.
inline constexpr std::int64_t distance_groups_in_a_task = 16;

/// An operand of this size is probably not in the L2 cache, so it is prefetched one tile ahead.
inline constexpr std::int64_t min_prefetched_bytes = std::int64_t{2} << 20;
/// Views that are this many elements apart along each dimension, or fewer, are taken to share their cache lines.
inline constexpr std::int64_t max_stencil_shift = 8;
/// A pass that moves this much would evict its own output from the cache, so it uses non-temporal stores. Those avoid
/// reading each cache line before overwriting it.
inline constexpr std::int64_t min_non_temporal_pass_bytes = std::int64_t{32} << 20;
/// The C library copies a row of this length faster than a loop does.
inline constexpr std::int64_t min_memcpy_bytes = 1024;
/// Shorter rows than this are written with ordinary stores.
inline constexpr std::int64_t min_non_temporal_row_bytes = 512;
/// A map stores a shorter row than this non-temporally only if it consists of whole cache lines, because a partial
/// cache line at either end costs a stall.
inline constexpr std::int64_t min_unaligned_non_temporal_row_bytes = 2048;
/// The same for a segment of a row, whose neighbours write the rest of those lines at another time.
inline constexpr std::int64_t min_unaligned_non_temporal_segment_bytes = 16384;

/// Allocations of at least twice this size ask for huge pages, which avoids most page faults.
inline constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;
/// Freed blocks between these sizes are kept for reuse, up to a count and a total. Both sizes are powers of two.
inline constexpr std::int64_t min_cached_block_bytes = std::int64_t{32} << 10;
inline constexpr std::int64_t max_cached_block_bytes = std::int64_t{8} << 20;
inline constexpr std::int64_t max_cached_blocks = 128;
inline constexpr std::int64_t max_cached_bytes = std::int64_t{128} << 20;
/// The bytes that the block cache may keep in blocks of other sizes while new blocks are being allocated.
inline constexpr std::int64_t spare_cached_bytes = std::int64_t{16} << 20;
/// The temporaries of an evaluation come from its thread's scratch space up to the first size. Up to the second, their
/// block is kept for the next evaluation.
inline constexpr std::int64_t max_stacked_workspace_bytes = std::int64_t{256} << 10;
inline constexpr std::int64_t max_spare_workspace_bytes = std::int64_t{1} << 30;
/// The system may take back the rest of a kept block, but not this much at its start.
inline constexpr std::int64_t unmarked_workspace_bytes = std::int64_t{128} << 20;
/// The programs that passes keep take memory in blocks of the first size, and together at most the second.
inline constexpr std::int64_t prepared_block_bytes = std::int64_t{8} << 10;
inline constexpr std::int64_t max_prepared_bytes = std::int64_t{16} << 20;

/// Whether even a single loop over long segments gains from software prefetching. Intel's hardware prefetcher stops at
/// each page boundary. AMD's does not, and software prefetches disturb it.
inline bool prefetches_plain_loops() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

/// Rough costs in cycles. They only serve to choose among ways to run a tile.
namespace cycles {
inline constexpr double call = 25;
inline constexpr double row = 6;
inline constexpr double scalar_copy = 1.2;
inline constexpr double copy_of_16_bytes = 1;
inline constexpr double transpose_of_16_bytes = 1.75;
inline constexpr double shuffle_of_16_bytes = 1;
inline constexpr double map_pack = 2;
inline constexpr double map_slot = 1.5;
inline constexpr double map_instruction = 0.5;
inline constexpr double strided_fetch = 2;
/// What each slot with positions adds to a pack of the general microkernel, and to a row that is cut into segments.
inline constexpr double position_in_pack = 5;
inline constexpr double position_in_segments = 10;
inline constexpr double reduce_pack = 2;
inline constexpr double reduce_scalar = 4;
inline constexpr double horizontal_reduce = 22;
inline constexpr double update_state = 6;
/// The cost of compiling one step of a tile's program. Another loop order is tried only while the pass itself takes
/// `work_per_try` times as long as all the trials, or just as long if its rows are short.
inline constexpr double compile_step = 4000;
inline constexpr double work_per_try = 30;
}  // namespace cycles

}  // namespace tensorkit::detail::cpu::tuning
