#pragma once

// Chooses the loop that copies a box from one layout to another, and the one that lists its lines for prefetching.

#include <cstdint>
#include <new>

#include <tensorkit/backend/cpu/copy_loops.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cpu {

class CopyPlanner {
 public:
  CopyPlanner(Scratch& scratch, const View& to, const View& from, const Box& box, std::int64_t size)
      : scratch_(scratch), views_{to, from}, order_(order_of(to, box.order)), box_{order_, box.extents}, size_(size) {}

  /// With `bypass`, long contiguous rows are written around the cache.
  [[gnu::cold]] Nest& cheapest(bool bypass) {
    const CopyLoops loops = copy_loops(size_);
    Nest* best = rows(loops.rows, bypass);
    if (best && best->sweep.length >= tuning::cache_line_bytes) return *best;
    for (Nest* other : {elements(), transposed(loops.transposed), shuffled(loops.shuffled)}) {
      if (other && (!best || other->cycles < best->cycles)) best = other;
    }
    return *best;
  }

 private:
  /// The most elements that a shuffle's pattern may have.
  static constexpr int max_period = 32;

  /// In the destination's order, and forwards through it.
  [[gnu::cold]] Nest& start() const {
    Nest& nest = Nest::make(scratch_, views_, 2);
    nest.add_levels(box_, views_);
    for (int level = 0; level < nest.rank(); ++level) {
      if (nest.stride(level, 0) < 0) nest.reverse(level);
    }
    nest.sweep.size = size_;
    return nest;
  }

  [[gnu::cold]] Nest* elements() const {
    Nest& nest = start();
    std::int64_t size = size_;
    // Short contiguous rows move as wider elements.
    while (size < 8 && nest.stride(0, 0) == size && nest.stride(0, 1) == size && nest.extent(0) % 2 == 0) {
      nest.stride(0, 0) = nest.stride(0, 1) = size *= 2;
      nest.extent(0) /= 2;
    }
    for (int level = 1; level < nest.rank(); ++level) {
      if (nest.extent(0) < 16 && nest.extent(level) > nest.extent(0)) nest.move_level(level, 0);
    }
    nest.lengthen_sweep();
    const auto length = static_cast<double>(nest.extent(0));
    return &nest.finish(copy_loops(size).elements, tuning::cycles::row + length * tuning::cycles::scalar_copy,
                        length / 4);
  }

  [[gnu::cold]] Nest* rows(Loop loop, bool bypass) const {
    Nest& nest = start();
    const std::int64_t bytes = nest.extent(0) * size_;
    const bool fills = nest.stride(0, 1) == 0;
    if (!loop || nest.stride(0, 0) != size_ || (nest.stride(0, 1) != size_ && !fills) || bytes < chunk_bytes) {
      return nullptr;
    }
    nest.extent(0) = bytes;
    nest.lengthen_sweep();
    nest.sweep.bypass = bypass && !fills && bytes >= tuning::min_streamed_run_bytes;
    const auto chunks = static_cast<double>(divide_up(bytes, chunk_bytes));
    return &nest.finish(loop, (fills ? 3 : 1) * tuning::cycles::row + chunks * tuning::cycles::copy_of_16_bytes,
                        nest.sweep.bypass ? chunks / 4 : chunks / 2 + 0.5);
  }

  [[gnu::cold]] Nest* transposed(Loop loop) const {
    Nest& nest = start();
    const std::int64_t side = chunk_bytes / size_;
    int across = 1;
    while (across < nest.rank() && magnitude(nest.stride(across, 1)) != size_) ++across;
    if (!loop || nest.stride(0, 0) != size_ || across >= nest.rank()) return nullptr;
    if (nest.stride(across, 1) < 0) nest.reverse(across);
    // Rows follow the side whose lines lie farther apart, and so would evict each other sooner, unless they are short.
    const bool along_source = lesser(nest.extent(0), nest.extent(across)) < 8 * side
                                  ? nest.extent(across) > nest.extent(0)
                                  : magnitude(nest.stride(0, 1)) > magnitude(nest.stride(across, 0));
    nest.move_level(across, along_source ? 0 : 1);
    if (nest.extent(1) < side) {
      const std::int64_t short_row = nest.extent(1) * size_;
      const bool may_run_on = along_source ? nest.stride(0, 0) == short_row : nest.stride(0, 1) >= short_row;
      if (!may_run_on || nest.extent(0) < 2 * side) return nullptr;
    }
    const double squares = static_cast<double>(divide_up(nest.extent(0), side) * divide_up(nest.extent(1), side)) /
                           static_cast<double>(nest.extent(1));
    return &nest.finish(loop, 1 + squares * static_cast<double>(side) * tuning::cycles::transpose_of_16_bytes, squares);
  }

  [[gnu::cold]] Nest* shuffled(Loop loop) const {
    if (!loop) return nullptr;
    Nest& nest = start();
    const std::int64_t block = chunk_bytes / size_;
    // The short inner levels make the pattern: the source's offset for each element of the destination.
    std::int64_t pattern[max_period] = {0};
    std::int64_t period = 1;
    for (; nest.stride(0, 0) == period * size_ && nest.extent(0) < 4 * block; nest.drop_level()) {
      if (nest.rank() < 2 || period * nest.extent(0) > max_period) return nullptr;
      for (std::int64_t i = period; i < period * nest.extent(0); ++i) {
        pattern[i] = pattern[i - period] + nest.stride(0, 1);
      }
      period *= nest.extent(0);
    }
    const std::int64_t step = nest.stride(0, 1);
    if (nest.stride(0, 0) != period * size_ || step == 0) return nullptr;
    std::int64_t offsets[max_period * chunk_bytes];
    std::int64_t highest = 0;
    for (std::int64_t i = 0, k = 0; i < block; ++i) {
      for (std::int64_t p = 0; p < period; ++p) highest = greater(highest, offsets[k++] = i * step + pattern[p]);
    }
    auto* const first =
        reinterpret_cast<ShuffleWindow*>(scratch_.take(block * period * std::int64_t{sizeof(ShuffleWindow)}));
    ShuffleWindow* last = first;
    // A block's elements span at least a chunk, so no window needs to leave them.
    for (std::int64_t c = 0; c < period; ++c) last = cover(offsets + c * block, highest + size_ - chunk_bytes, last);
    nest.sweep.table = new (scratch_.take(sizeof(ShuffleTable))) ShuffleTable{first, last};
    const auto fours = static_cast<double>(divide_up(nest.extent(0), 4 * block));
    const double block_cycles = static_cast<double>(last - first + period) * tuning::cycles::shuffle_of_16_bytes;
    return &nest.finish(loop, tuning::cycles::row + 4 * fours * block_cycles, fours * static_cast<double>(period));
  }

  /// Appends the fewest windows that hold one chunk's elements. None starts after `limit`.
  [[gnu::cold]] ShuffleWindow* cover(const std::int64_t* offsets, std::int64_t limit, ShuffleWindow* window) const {
    const int count = static_cast<int>(chunk_bytes / size_);
    for (unsigned left = first_members(count); left != 0; ++window) {
      window->offset = limit;
      for (int e = 0; e < count; ++e)
        window->offset = contains(left, e) ? lesser(window->offset, offsets[e]) : window->offset;
      for (int e = 0; e < count; ++e) {
        const std::int64_t place = offsets[e] - window->offset;
        const bool is_inside = contains(left, e) && place + size_ <= chunk_bytes;
        for (std::int64_t b = 0; b < size_; ++b) {
          window->picks[e * size_ + b] = static_cast<std::uint8_t>(is_inside ? place + b : 0x80);
        }
        if (is_inside) left &= ~(1U << e);
      }
      window->completes = left == 0;
    }
    return window;
  }

  Scratch& scratch_;
  View views_[2];
  Shape order_;
  Box box_;
  std::int64_t size_;
};

/// Appends rows of `length` bytes to what a tile will prefetch. A group lies along a row, or across four short ones.
inline void list_groups(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
  constexpr std::int64_t line = tuning::cache_line_bytes;
  const std::int64_t pitch = sweep->pitch[0];
  const bool across = sweep->size != 0;
  const std::int64_t along = across ? line : 4 * line;
  const std::int64_t last = sweep->length - 1 - (along - line);
  LineGroup* list = tile->last;
  for (std::int64_t r = 0; r < sweep->rows; r += across ? 4 : 1) {
    const std::int64_t start = at[0] + (across ? lesser(r, sweep->rows - 4) : r) * pitch;
    std::int64_t offset = 0;
    for (; offset < last; offset += along) *list++ = {start + offset, across ? pitch : line};
    // The end of a row that is not aligned has a line of its own.
    if (offset == 0 || last - (offset - along) + (((start | pitch) & (line - 1)) != 0 ? line - 1 : 0) >= line) {
      *list++ = {start + greater(last, 0), across ? pitch : line};
    }
  }
  tile->last = list;
}

/// A nest of `list_groups`, whose `ticks` is the most that it lists.
[[gnu::cold]] inline Nest& plan_prefetch(Scratch& scratch, const View& view, const Box& box, std::int64_t size) {
  const Shape order = order_of(view, box.order);
  Nest& nest = Nest::make(scratch, &view, 1);
  nest.add_levels(Box{order, box.extents}.within(box.varies(view)), &view);
  for (int level = 0; level < nest.rank(); ++level) {
    if (nest.stride(level, 0) < 0) nest.reverse(level);
  }
  std::int64_t run = size;
  for (; nest.rank() > 0 && nest.stride(0, 0) <= run + tuning::cache_line_bytes; nest.drop_level()) {
    run += (nest.extent(0) - 1) * nest.stride(0, 0);
  }
  nest.move_level(nest.rank(), 0);
  nest.extent(0) = run;
  const bool across = run <= 8 * tuning::cache_line_bytes && nest.extent(1) >= 4;
  nest.sweep.size = across ? 1 : 0;
  const std::int64_t groups = across ? (divide_up(run, tuning::cache_line_bytes) + 1) * divide_up(nest.extent(1), 4)
                                     : (divide_up(run, 4 * tuning::cache_line_bytes) + 1) * nest.extent(1);
  return nest.finish(&list_groups, 0, static_cast<double>(groups) / static_cast<double>(nest.extent(1)));
}

}  // namespace tensorkit::detail::cpu
