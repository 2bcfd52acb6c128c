#pragma once

// Every number that shapes a launch.

#include <cstdint>

namespace tensorkit::detail {

/// What planning knows of a card. The defaults are an H100's.
struct GpuProfile {
  int multiprocessors = 132;
  /// Shared memory: the most for one block, and all of a multiprocessor's.
  int block_bytes = 227 << 10;
  int multiprocessor_bytes = 228 << 10;
  /// 1 where there are no clusters.
  int max_cluster = 8;

  /// A block loads a tile, waits, and then computes, so memory is kept busy by the other blocks of its multiprocessor.
  int resident_blocks = 6;
  /// A block has a thread for about this many bytes of its tile.
  int bytes_per_thread = 256;
  /// A reduction is split until there are this many blocks for each resident one, so that the last wave is short.
  int waves = 48;

  /// A row is shared among a cluster if fewer blocks than this could hold one each.
  int resident_rows = 2;

  std::int64_t row_bytes() const { return multiprocessor_bytes / resident_rows - reserved_bytes; }
  std::int64_t tile_bytes() const { return multiprocessor_bytes / resident_blocks - reserved_bytes; }

  /// What the driver and a block's frame take.
  static constexpr int reserved_bytes = 1664;
};

inline GpuProfile profile_for(int multiprocessors, int block_bytes, int multiprocessor_bytes, bool has_clusters) {
  return {.multiprocessors = multiprocessors,
          .block_bytes = block_bytes,
          .multiprocessor_bytes = multiprocessor_bytes,
          .max_cluster = has_clusters ? 8 : 1};
}

namespace gpu_tuning {

inline constexpr int min_threads = 128;
/// Together these leave a thread 80 registers.
inline constexpr int max_threads = 256;
inline constexpr int blocks_of_max_threads = 3;

inline constexpr std::int64_t min_tile_elements = 256;
inline constexpr std::int64_t unsplit_elements = 4096;
inline constexpr std::int64_t max_tile_elements = 32768;

/// Contiguous bytes: the least that is not wasteful, and enough for full speed.
inline constexpr std::int64_t min_run_bytes = 64;
inline constexpr std::int64_t run_bytes = 512;

/// The most for a tile that holds a reduction whole although nothing is broadcast back over it.
inline constexpr std::int64_t short_row_bytes = 46 << 10;

/// Tiles that are combined in sequence before a tree takes over, which bounds the rounding error.
inline constexpr std::int64_t max_serial_tiles = 256;
/// Values that go into each partial result, at least, so that those stay small beside the input, unless they are few.
inline constexpr std::int64_t few_partials = 1024;
inline constexpr std::int64_t min_split_length = 512;

inline constexpr int merge_threads = 1024;

}  // namespace gpu_tuning
}  // namespace tensorkit::detail
