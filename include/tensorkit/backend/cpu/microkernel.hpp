#pragma once

// The calling convention of the CPU's microkernels. A microkernel is a two-level loop that copies, maps or reduces. Its
// inner loop runs along a row, and its outer loop over rows. It works on several strided arrays at once:
//
//   for (r = 0; r < rows; ++r)
//     for (i = 0; i < length; ++i)
//       array a is at starts[a] + r * outer_stride[a] + i * inner_stride[a]
//
// All microkernels have one signature, so that a tile's program can be a plain list of calls. Starts and strides are
// integers. They are usually addresses and distances in bytes, but an array may also be a bare sequence of indices.

#include <cstddef>
#include <cstdint>
#include <limits>

#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail::cpu {

/// The most arrays that one microkernel takes: a formula's 32 input slots, its output, and its other gradients.
inline constexpr int max_arrays = 34;

/// Where a formula puts the gradient of one slot, if its own output does not take that.
struct GradientSink {
  bool is_used = false;
  /// Whether it is added to that of an earlier slot.
  bool adds = false;
  /// In bytes, from the array that follows the output.
  std::int64_t offset = 0;
};

struct MicrokernelArgs {
  std::int64_t length = 1;
  std::int64_t rows = 1;
  /// For each array, the distance between neighbours in a row, and the distance between rows.
  const std::int64_t* inner_stride = nullptr;
  const std::int64_t* outer_stride = nullptr;
  /// The parameters of the formula or the reducer.
  const Param* params = nullptr;
  /// Two extra arguments, whose meaning each microkernel documents.
  const void* table = nullptr;
  std::int64_t size = 0;
  /// Null, or for a map that also stores other gradients of its formula, one for each slot that may have a gradient.
  const GradientSink* sinks = nullptr;
  /// Whether a map rounds its results to the formula's 16-bit type, rather than storing them as float.
  bool narrow = false;
  /// Whether to write with non-temporal stores.
  bool non_temporal = false;
  /// Whether a reduction sees all the values of each result in this call, and so writes results in place of states.
  bool finishes = false;
};

/// Four cache lines to prefetch, `stride` bytes apart.
struct PrefetchGroup {
  std::int64_t first;
  std::int64_t stride;
};

/// What the microkernels of one tile share: the record of a failed index check, and the queue of software prefetches
/// for the next tile. The prefetches are spread over the computation, because issuing them all at once would stall the
/// core for as long as reading the tile.
struct TileState {
  static constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

  Fault fault;
  /// The range of prefetches that have yet to be issued.
  PrefetchGroup* next = nullptr;
  PrefetchGroup* last = nullptr;
  /// The number of ticks between two prefetch groups, and the number left before the next.
  std::int64_t period = never;
  std::int64_t countdown = never;

  /// Counts one iteration of an inner loop, and issues a prefetch group at the end of each period. `left` is the
  /// caller's local copy of `countdown`, which can stay in a register.
  void tick(std::int64_t& left) {
    if (__builtin_expect(--left > 0, 1)) return;
    left = period;
    if (next == last) return;
    const PrefetchGroup group = *next++;
    const char* const first = reinterpret_cast<const char*>(group.first);
    __builtin_prefetch(first, 0, 2);
    __builtin_prefetch(first + group.stride, 0, 2);
    __builtin_prefetch(first + 2 * group.stride, 0, 2);
    __builtin_prefetch(first + 3 * group.stride, 0, 2);
  }
};

using Microkernel = void (*)(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state);

inline std::byte* bytes_at(std::int64_t address) { return reinterpret_cast<std::byte*>(address); }
inline std::int64_t address_of(const void* pointer) { return reinterpret_cast<std::int64_t>(pointer); }

}  // namespace tensorkit::detail::cpu
