#pragma once

// Builds the loop nest that copies part of a tile from one layout to another. There are four copy microkernels:
// contiguous rows, a transpose in registers, a byte shuffle for short repeating patterns, and an element-wise loop that
// takes any strides. The planner fits a loop nest to each one that applies, and keeps the cheapest by the cost model.
//
// This file also builds the loop nest that lists the cache lines of a tile for prefetching.

#include <cstdint>
#include <new>

#include <tensorkit/backend/cpu/copy_microkernels.hpp>
#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cpu {

class CopyPlanner {
 public:
  /// Plans a copy of `size`-byte elements over `space`.
  CopyPlanner(Scratch& scratch, const StridedArray& to, const StridedArray& from, const IterationSpace& space,
              std::int64_t size)
      : scratch_(scratch),
        arrays_{to, from},
        order_(order_of(to, space.order)),
        space_{order_, space.extents},
        size_(size) {}

  /// With `non_temporal`, long contiguous rows are written with non-temporal stores.
  [[gnu::cold]] LoopNest& cheapest(bool non_temporal) {
    const CopyMicrokernels microkernels = copy_microkernels(size_);
    LoopNest* best = rows(microkernels.rows, non_temporal);
    if (best && best->args.length >= tuning::cache_line_bytes) return *best;
    for (LoopNest* other : {elements(), transposed(microkernels.transposed), shuffled(microkernels.shuffled)}) {
      if (other && (!best || other->cycles < best->cycles)) best = other;
    }
    return *best;
  }

 private:
  /// The most elements that a shuffle's repeating pattern may have.
  static constexpr int max_period = 32;

  /// Returns a new loop nest that goes forwards through the destination in memory order. Each candidate starts from
  /// one, and returns null if its microkernel does not apply.
  [[gnu::cold]] LoopNest& start() const {
    LoopNest& nest = LoopNest::make(scratch_, arrays_, 2);
    nest.add_levels(space_, arrays_);
    for (int level = 0; level < nest.rank(); ++level) {
      if (nest.stride(level, 0) < 0) nest.reverse(level);
    }
    nest.args.size = size_;
    return nest;
  }

  [[gnu::cold]] LoopNest* elements() const {
    LoopNest& nest = start();
    std::int64_t size = size_;
    // Short contiguous rows are moved as fewer, wider elements.
    while (size < 8 && nest.stride(0, 0) == size && nest.stride(0, 1) == size && nest.extent(0) % 2 == 0) {
      nest.stride(0, 0) = nest.stride(0, 1) = size *= 2;
      nest.extent(0) /= 2;
    }
    for (int level = 1; level < nest.rank(); ++level) {
      if (nest.extent(0) < 16 && nest.extent(level) > nest.extent(0)) nest.move_level(level, 0);
    }
    nest.lengthen_outer_loop();
    const auto length = static_cast<double>(nest.extent(0));
    return &nest.finish(copy_microkernels(size).elements, tuning::cycles::row + length * tuning::cycles::scalar_copy,
                        length / 4);
  }

  [[gnu::cold]] LoopNest* rows(Microkernel microkernel, bool non_temporal) const {
    LoopNest& nest = start();
    const std::int64_t bytes = nest.extent(0) * size_;
    const bool fills = nest.stride(0, 1) == 0;
    if (!microkernel || nest.stride(0, 0) != size_ || (nest.stride(0, 1) != size_ && !fills) || bytes < chunk_bytes) {
      return nullptr;
    }
    nest.extent(0) = bytes;
    nest.lengthen_outer_loop();
    nest.args.non_temporal = non_temporal && !fills && bytes >= tuning::min_non_temporal_row_bytes;
    const auto chunks = static_cast<double>(divide_up(bytes, chunk_bytes));
    const bool calls_memcpy = !fills && bytes >= tuning::min_memcpy_bytes;
    return &nest.finish(microkernel, (fills ? 3 : 1) * tuning::cycles::row + chunks * tuning::cycles::copy_of_16_bytes,
                        nest.args.non_temporal ? chunks / 4
                        : calls_memcpy         ? 0
                                               : chunks / 2 + 0.5);
  }

  [[gnu::cold]] LoopNest* transposed(Microkernel microkernel) const {
    LoopNest& nest = start();
    const std::int64_t square_size = chunk_bytes / size_;
    int across = 1;
    while (across < nest.rank() && abs(nest.stride(across, 1)) != size_) ++across;
    if (!microkernel || nest.stride(0, 0) != size_ || across >= nest.rank()) return nullptr;
    if (nest.stride(across, 1) < 0) nest.reverse(across);
    // The inner loop follows the array whose rows are farther apart, since their cache lines would evict each other
    // sooner. If either dimension is short, it follows the longer one.
    const bool along_source = min(nest.extent(0), nest.extent(across)) < 8 * square_size
                                  ? nest.extent(across) > nest.extent(0)
                                  : abs(nest.stride(0, 1)) > abs(nest.stride(across, 0));
    nest.move_level(across, along_source ? 0 : 1);
    if (nest.extent(1) < square_size) {
      const std::int64_t short_row = nest.extent(1) * size_;
      const bool may_overrun = along_source ? nest.stride(0, 0) == short_row : nest.stride(0, 1) >= short_row;
      if (!may_overrun || nest.extent(0) < 2 * square_size) return nullptr;
    }
    const double squares =
        static_cast<double>(divide_up(nest.extent(0), square_size) * divide_up(nest.extent(1), square_size)) /
        static_cast<double>(nest.extent(1));
    return &nest.finish(
        microkernel, 1 + squares * static_cast<double>(square_size) * tuning::cycles::transpose_of_16_bytes, squares);
  }

  [[gnu::cold]] LoopNest* shuffled(Microkernel microkernel) const {
    if (!microkernel) return nullptr;
    LoopNest& nest = start();
    const std::int64_t block = chunk_bytes / size_;
    // The short inner loops become the pattern, which holds the source offset of each destination element.
    std::int64_t pattern[max_period] = {0};
    std::int64_t period = 1;
    for (; nest.stride(0, 0) == period * size_ && nest.extent(0) < 4 * block; nest.drop_level()) {
      if (nest.rank() < 2 || period * nest.extent(0) > max_period) return nullptr;
      for (std::int64_t i = period; i < period * nest.extent(0); ++i) {
        pattern[i] = pattern[i - period] + nest.stride(0, 1);
      }
      period *= nest.extent(0);
    }
    const std::int64_t source_stride = nest.stride(0, 1);
    if (nest.stride(0, 0) != period * size_ || source_stride == 0) return nullptr;
    std::int64_t offsets[max_period * chunk_bytes];
    std::int64_t highest = 0;
    for (std::int64_t i = 0, k = 0; i < block; ++i) {
      for (std::int64_t p = 0; p < period; ++p) highest = max(highest, offsets[k++] = i * source_stride + pattern[p]);
    }
    auto* const first =
        reinterpret_cast<ShuffleWindow*>(scratch_.take(block * period * std::int64_t{sizeof(ShuffleWindow)}));
    ShuffleWindow* last = first;
    // The elements of a block span at least one chunk of the source, so no window needs to read outside them.
    for (std::int64_t c = 0; c < period; ++c) last = cover(offsets + c * block, highest + size_ - chunk_bytes, last);
    nest.args.table = new (scratch_.take(sizeof(ShuffleTable))) ShuffleTable{first, last};
    const auto fours = static_cast<double>(divide_up(nest.extent(0), 4 * block));
    const double block_cycles = static_cast<double>(last - first + period) * tuning::cycles::shuffle_of_16_bytes;
    return &nest.finish(microkernel, tuning::cycles::row + 4 * fours * block_cycles,
                        fours * static_cast<double>(period));
  }

  /// Appends the fewest 16-byte windows of the source that cover the elements of one destination chunk, by greedy
  /// interval covering. No window starts after `limit`. Returns the new end of the list.
  [[gnu::cold]] ShuffleWindow* cover(const std::int64_t* offsets, std::int64_t limit, ShuffleWindow* window) const {
    const int count = static_cast<int>(chunk_bytes / size_);
    for (unsigned left = first_members(count); left != 0; ++window) {
      window->offset = limit;
      for (int e = 0; e < count; ++e)
        window->offset = contains(left, e) ? min(window->offset, offsets[e]) : window->offset;
      for (int e = 0; e < count; ++e) {
        const std::int64_t place = offsets[e] - window->offset;
        const bool is_inside = contains(left, e) && place + size_ <= chunk_bytes;
        for (std::int64_t b = 0; b < size_; ++b) {
          window->control[e * size_ + b] = static_cast<std::uint8_t>(is_inside ? place + b : 0x80);
        }
        if (is_inside) left &= ~(1U << e);
      }
      window->is_last = left == 0;
    }
    return window;
  }

  Scratch& scratch_;
  StridedArray arrays_[2];
  Shape order_;
  IterationSpace space_;
  std::int64_t size_;
};

/// A microkernel that appends rows of `length` bytes to the prefetch queue. A group is four cache lines along a row or,
/// if `args.size` is not 0, one cache line from each of four short rows.
inline void queue_prefetches(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  constexpr std::int64_t cache_line = tuning::cache_line_bytes;
  const std::int64_t row_stride = args->outer_stride[0];
  const bool across = args->size != 0;
  const std::int64_t along = across ? cache_line : 4 * cache_line;
  const std::int64_t last = args->length - 1 - (along - cache_line);
  PrefetchGroup* list = tile_state->last;
  for (std::int64_t r = 0; r < args->rows; r += across ? 4 : 1) {
    const std::int64_t start = starts[0] + (across ? min(r, args->rows - 4) : r) * row_stride;
    std::int64_t offset = 0;
    for (; offset < last; offset += along) *list++ = {start + offset, across ? row_stride : cache_line};
    // The end of a row may need one more group, in particular if the row is not aligned.
    if (offset == 0 ||
        last - (offset - along) + (((start | row_stride) & (cache_line - 1)) != 0 ? cache_line - 1 : 0) >= cache_line) {
      *list++ = {start + max(last, 0), across ? row_stride : cache_line};
    }
  }
  tile_state->last = list;
}

/// Returns a loop nest that queues the prefetches of `array` over `space`. Its `ticks` is the most groups that it
/// queues.
[[gnu::cold]] inline LoopNest& plan_prefetch(Scratch& scratch, const StridedArray& array, const IterationSpace& space,
                                             std::int64_t size) {
  const Shape order = order_of(array, space.order);
  LoopNest& nest = LoopNest::make(scratch, &array, 1);
  nest.add_levels(IterationSpace{order, space.extents}.within(space.varying_dims(array)), &array);
  for (int level = 0; level < nest.rank(); ++level) {
    if (nest.stride(level, 0) < 0) nest.reverse(level);
  }
  // Inner loops with gaps of at most a cache line are merged into one segment.
  std::int64_t segment_bytes = size;
  for (; nest.rank() > 0 && nest.stride(0, 0) <= segment_bytes + tuning::cache_line_bytes; nest.drop_level()) {
    segment_bytes += (nest.extent(0) - 1) * nest.stride(0, 0);
  }
  nest.move_level(nest.rank(), 0);
  nest.extent(0) = segment_bytes;
  const bool across = segment_bytes <= 8 * tuning::cache_line_bytes && nest.extent(1) >= 4;
  nest.args.size = across ? 1 : 0;
  const std::int64_t groups =
      across ? (divide_up(segment_bytes, tuning::cache_line_bytes) + 1) * divide_up(nest.extent(1), 4)
             : (divide_up(segment_bytes, 4 * tuning::cache_line_bytes) + 1) * nest.extent(1);
  return nest.finish(&queue_prefetches, 0, static_cast<double>(groups) / static_cast<double>(nest.extent(1)));
}

}  // namespace tensorkit::detail::cpu
