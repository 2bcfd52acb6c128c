#pragma once

// What every inner loop of the CPU back end takes, whether it copies, maps or folds: two levels of a loop nest.

#include <cstddef>
#include <cstdint>
#include <limits>

#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/expr/formula.hpp>
#include <tensorkit/expr/reindex.hpp>

namespace tensorkit::detail::cpu {

/// A loop moves several *streams* in step: addresses in bytes, or positions. A formula has up to 32 and an output.
inline constexpr int max_streams = 33;

struct Sweep {
  std::int64_t length = 1;
  std::int64_t rows = 1;
  /// For each stream, how far it moves along a row and from one row to the next.
  const std::int64_t* step = nullptr;
  const std::int64_t* pitch = nullptr;
  /// Of the formula or the reducer.
  const Word* words = nullptr;
  /// Each kind of loop says what it makes of these two.
  const void* table = nullptr;
  std::int64_t size = 0;
  /// Whether to round results to the formula's 16-bit type.
  bool narrow = false;
  /// Whether to write around the cache.
  bool bypass = false;
  /// Whether a fold has all the values of its results.
  bool completes = false;
};

/// Four cache lines, `gap` bytes apart.
struct LineGroup {
  std::int64_t first;
  std::int64_t gap;
};

/// What the loops of one tile share. While they compute, they fetch the next tile a few lines at a time: all at once,
/// that would stall them for as long as reading it.
struct TileState {
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

  IndexFault fault;
  /// The lines that have yet to be asked for.
  LineGroup* next = nullptr;
  LineGroup* last = nullptr;
  /// Iterations between two groups, and before the next.
  std::int64_t period = never;
  std::int64_t wait = never;

  /// Call once an iteration, with a local copy of `wait`.
  void tick(std::int64_t& left) {
    if (__builtin_expect(--left > 0, 1)) return;
    left = period;
    if (next == last) return;
    const LineGroup group = *next++;
    const char* const first = reinterpret_cast<const char*>(group.first);
    __builtin_prefetch(first, 0, 2);
    __builtin_prefetch(first + group.gap, 0, 2);
    __builtin_prefetch(first + 2 * group.gap, 0, 2);
    __builtin_prefetch(first + 3 * group.gap, 0, 2);
  }
};

/// `at` has each stream's start.
using Loop = void (*)(const Sweep* sweep, const std::int64_t* at, TileState* state);

inline std::byte* bytes_at(std::int64_t address) { return reinterpret_cast<std::byte*>(address); }
inline std::int64_t address_of(const void* pointer) { return reinterpret_cast<std::int64_t>(pointer); }

}  // namespace tensorkit::detail::cpu
