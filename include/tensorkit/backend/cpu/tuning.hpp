#pragma once

// Every number that shapes CPU loops. None depends on the number of threads, so neither do results.

#include <cstdint>

namespace tensorkit::detail::cpu_tuning {

/// Elements in a tile: few enough for several operands to stay in the first-level cache between steps.
inline constexpr std::int64_t tile_elements = 4096;
/// For a pass of one step, or one that walks an operand across its rows, which then need to be long.
inline constexpr std::int64_t large_tile_elements = 32768;
/// Contiguous bytes that keep the hardware prefetcher going.
inline constexpr std::int64_t run_bytes = 4096;
inline constexpr std::int64_t cache_line_bytes = 64;

/// The most that a tile's operands may take, if a reduction is broadcast back over them, and otherwise.
inline constexpr std::int64_t long_row_bytes = std::int64_t{4} << 20;
inline constexpr std::int64_t short_row_bytes = std::int64_t{128} << 10;

/// Rows shorter than this are laid end to end, or reduced side by side.
inline constexpr std::int64_t short_run = 48;

/// These bound the rounding error: how much of a tile is accumulated before it is combined with the rest, and how
/// many tiles are combined in sequence before a tree takes over.
inline constexpr std::int64_t max_serial_packs = 32;
inline constexpr std::int64_t max_serial_rows = 128;
inline constexpr std::int64_t max_serial_columns = 8192;
inline constexpr std::int64_t max_serial_tiles = 64;
inline constexpr std::int64_t min_serial_tiles = 2;
/// A reduction is split until there are about this many tasks.
inline constexpr std::int64_t wanted_tasks = 128;
inline constexpr std::int64_t min_parallel_elements = 32768;

/// Allocations from this size on ask for huge pages, which spares most page faults.
inline constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;

/// How far loops ask ahead. That gains about 15% on a Xeon, but loses more on an EPYC, whose own prefetcher it
/// disturbs.
inline const std::uintptr_t prefetch_bytes = [] {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  __builtin_cpu_init();
  return __builtin_cpu_is("intel") ? 2048U : 0U;
#else
  return 0U;
#endif
}();

}  // namespace tensorkit::detail::cpu_tuning

namespace tensorkit::detail {

/// Intel's prefetcher stops at each page, and has to start again after each tile.
inline void prefetch_ahead(const void* at) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + cpu_tuning::prefetch_bytes));
}

}  // namespace tensorkit::detail
