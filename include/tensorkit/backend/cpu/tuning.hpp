#pragma once

// Every number that shapes CPU loops. None depends on the number of threads, so neither do results.

#include <cstdint>

namespace tensorkit::detail::cpu::tuning {

/// Elements in a tile: few enough for several operands to stay near the first-level cache between steps.
inline constexpr std::int64_t tile_elements = 4096;
/// For a pass that walks an operand across its rows, which then need to be long.
inline constexpr std::int64_t large_tile_elements = 16384;
/// Rather than take less than a short run from an operand, as three orders of dimensions can force it to, or fold too
/// few rows at a time.
inline constexpr std::int64_t max_tile_elements = 131072;
/// For a large pass that folds long rows straight from memory. It needs no cache, and each tile is a pause.
inline constexpr std::int64_t direct_tile_elements = 32768;
/// A reduction computes and folds a larger tile in pieces of at most this many elements.
inline constexpr std::int64_t piece_elements = 8192;
/// Contiguous bytes that a tile takes from each large operand: at least, if rows are held whole, and at best.
inline constexpr std::int64_t cache_line_bytes = 64;
inline constexpr std::int64_t short_run_bytes = 256;
inline constexpr std::int64_t run_bytes = 4096;
/// Rows that are folded into a pack of states for each time that it is loaded and stored.
inline constexpr std::int64_t rows_per_fold = 16;

/// The most that a tile's operands may take, if a reduction is broadcast back over them, and otherwise.
inline constexpr std::int64_t long_row_bytes = std::int64_t{4} << 20;
inline constexpr std::int64_t short_row_bytes = std::int64_t{128} << 10;

/// These bound the rounding error: how much of a tile is accumulated before it is combined with the rest, and how
/// many tiles are combined in sequence before a tree takes over.
inline constexpr std::int64_t max_serial_packs = 32;
inline constexpr std::int64_t max_serial_rows = 128;
inline constexpr std::int64_t max_serial_tiles = 64;
inline constexpr std::int64_t min_serial_tiles = 2;
/// A reduction is split until there are about this many tasks.
inline constexpr std::int64_t wanted_tasks = 128;
inline constexpr std::int64_t min_parallel_elements = 32768;
/// From here on a thread's share comes in several parts, so that others can relieve one that is held up. Below, each
/// thread meets the same data in every call, and may find it in its cache.
inline constexpr std::int64_t min_shared_elements = std::int64_t{1} << 22;
inline constexpr std::int64_t parts_per_thread = 8;

/// The columns that a scan runs down together, and the elements of a task if there are too few such bands.
inline constexpr std::int64_t scan_band = 256;
inline constexpr std::int64_t scan_piece_elements = 65536;
/// The elements that one thread sorts, and those of the rows that are sorted at one time.
inline constexpr std::int64_t sort_piece_elements = 65536;
inline constexpr std::int64_t sort_batch_elements = std::int64_t{1} << 22;

/// An operand of this size is probably not in the second-level cache, and is prefetched a tile ahead.
inline constexpr std::int64_t min_prefetched_bytes = std::int64_t{2} << 20;
/// A pass that moves this much would push its own output out of the cache, so it writes around the cache. That spares
/// reading each line before it is overwritten.
inline constexpr std::int64_t min_streamed_pass_bytes = std::int64_t{32} << 20;
inline constexpr std::int64_t min_streamed_run_bytes = 512;
/// A formula streams a shorter row only if it is whole cache lines: a partial line at either end costs a stall.
inline constexpr std::int64_t min_ragged_run_bytes = 2048;

/// Allocations from twice this size on ask for huge pages, which spares most page faults.
inline constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;
/// Freed blocks between these sizes are kept for reuse, up to a count and a total. Both sizes are powers of two.
inline constexpr std::int64_t min_cached_block_bytes = std::int64_t{32} << 10;
inline constexpr std::int64_t max_cached_block_bytes = std::int64_t{8} << 20;
inline constexpr std::int64_t max_cached_blocks = 128;
inline constexpr std::int64_t max_cached_bytes = std::int64_t{128} << 20;
/// What the cache may hold of other sizes while new blocks are being allocated.
inline constexpr std::int64_t spare_cached_bytes = std::int64_t{16} << 20;

/// Whether even a single loop over long runs gains from prefetching in software. Intel's prefetcher stops at each page;
/// AMD's does not, and is disturbed by help.
inline bool prefetches_plain_loops() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

/// Rough costs in cycles. They only choose among ways to run a tile.
namespace cycles {
inline constexpr double call = 25;
inline constexpr double row = 6;
inline constexpr double scalar_copy = 1.2;
inline constexpr double copy_of_16_bytes = 1;
inline constexpr double transpose_of_16_bytes = 1.75;
inline constexpr double shuffle_of_16_bytes = 1;
inline constexpr double map_pack = 2;
inline constexpr double map_slot = 1.5;
inline constexpr double fold_pack = 2;
inline constexpr double fold_scalar = 4;
inline constexpr double fold_across_lanes = 22;
inline constexpr double fold_into_states = 6;
/// Compiling one step of a tile's program, and how many times longer the pass must take to be worth one more try.
inline constexpr double compile_step = 4000;
inline constexpr double work_per_try = 30;
}  // namespace cycles

}  // namespace tensorkit::detail::cpu::tuning
