#pragma once

// How a pass is cut into tiles, and the tiles into tasks. None of it depends on the number of threads.

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

[[gnu::cold]] inline DimSet dims_of(const Pass& pass, AxisSet axes) {
  DimSet dims = 0;
  for (int a = 0; a < axis_count; ++a) {
    if (contains(axes, a)) dims |= first_members(pass.axes[a].dim_count) << pass.axes[a].first_dim;
  }
  return dims;
}

[[gnu::cold]] inline std::int64_t numel_within(const Shape& extents, DimSet dims) {
  std::int64_t count = 1;
  for (int d = 0; d < extents.size(); ++d) count *= contains(dims, d) ? extents[d] : 1;
  return count;
}

/// How many bytes of an operand a box of these extents holds.
[[gnu::cold]] inline std::int64_t bytes_within(const Shape& extents, const PassOperand& operand) {
  std::int64_t bytes = operand.size;
  for (int d = 0; d < extents.size(); ++d) bytes *= operand.strides[d] != 0 ? extents[d] : 1;
  return bytes;
}

/// In bytes, or for positions in units.
[[gnu::cold]] inline View view_of(const Pass& pass, int o) {
  const PassOperand& operand = pass.operands[o];
  View view{.base = o};
  for (int d = 0; d < pass.extents.size(); ++d) {
    view.stride[d] = operand.strides[d] * (operand.place == PassOperand::Place::memory ? operand.size : 1);
  }
  return view;
}

/// A task is one tile, or a stretch of tiles along the streamed dimensions. A column is all the tiles that differ only
/// along those.
class Schedule {
 public:
  const Pass& pass;
  /// The dimensions from the innermost out, as the largest operands have them in memory.
  Shape order;
  Shape tile;
  /// The number of tiles along each dimension.
  Shape grid;
  /// None if one tile spans the pass's streamed axis.
  DimSet streamed = 0;
  std::int64_t columns = 1;
  std::int64_t stream_tiles = 1;
  std::int64_t tiles_per_split = 1;
  std::int64_t splits = 1;
  /// Where each streamed step's states lie among one task's.
  std::int64_t state_offset[max_steps] = {};
  std::int64_t state_bytes = 0;
  /// Of each operand in memory, and of all.
  std::int64_t bytes[max_operands] = {};
  std::int64_t total_bytes = 0;
  /// Whether the pass is large, and only folds long contiguous rows into a simple state, reading each value once.
  bool folds_directly = false;

  /// Stops at the smallest tile that spans the whole axes and has runs of `run_bytes`.
  [[gnu::cold]] explicit Schedule(const Pass& scheduled, std::int64_t run_bytes = tuning::cache_line_bytes)
      : pass(scheduled), tile(pass.extents), grid(pass.extents) {
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (pass.operands[o].place != PassOperand::Place::memory) continue;
      total_bytes += bytes[o] = bytes_within(pass.extents, pass.operands[o]);
      largest_ = greater(largest_, bytes[o]);
    }
    const DimSet whole = dims_of(pass, pass.whole_axes());
    for (int d = 0; d < tile.size(); ++d) {
      tile[d] = contains(whole, d) ? tile[d] : lesser(tile[d], 1);
      order.push_back(tile.size() - 1 - d);
      for (int i = d; i > 0 && is_inner(order[i], order[i - 1]); --i) std::swap(order[i], order[i - 1]);
    }
    if (pass.streamed_axis != none) streamed = dims_of(pass, 1U << pass.streamed_axis);
    lengthen_runs(run_bytes, end);
  }

  /// Grows the tile to its full size, and counts the tasks.
  [[gnu::cold]] void complete() {
    if (pass.extents.numel() > 0) grow_tile();
    // Reducing no elements still gives results, from one empty tile.
    const DimSet hollow = numel_within(pass.extents, streamed) == 0 ? streamed : 0;
    for (int d = 0; d < tile.size(); ++d) {
      if (contains(hollow, d)) tile[d] = pass.extents[d];
      grid[d] = contains(hollow, d) ? 1 : divide_up(pass.extents[d], greater(tile[d], 1));
      (contains(streamed, d) ? stream_tiles : columns) *= grid[d];
    }
    if (stream_tiles == 1) streamed = 0;
    if (streamed == 0 || columns == 0) return;
    const std::int64_t for_threads = divide_up(stream_tiles, divide_up(tuning::wanted_tasks, columns));
    const std::int64_t most_tiles = tuning::max_serial_tiles * tuning::tile_elements / usual_tile_elements();
    tiles_per_split = greater(lesser(for_threads, most_tiles), tuning::min_serial_tiles);
    // Partial results stay small beside the input.
    tiles_per_split = greater(tiles_per_split, divide_up(512, numel_within(tile, streamed)));
    splits = divide_up(stream_tiles, tiles_per_split);
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      state_offset[s] = state_bytes;
      if (!streams(step)) continue;
      const std::int64_t room = round_up(numel_within(tile, dims_of(pass, step.result_axes())), state_group);
      state_bytes += round_up(room * step.info->state_size, tuning::cache_line_bytes);
    }
  }

  bool streams(const Step& step) const { return streamed != 0 && pass.streams(step); }

  std::size_t partial_bytes() const {
    return static_cast<std::size_t>(splits > 1 ? splits * columns * state_bytes : 0);
  }

  /// Names the strategy, for `explain`.
  [[gnu::cold]] std::string describe() const {
    const std::string text = splits > 1                   ? "reduction split " + std::to_string(splits) + " ways"
                             : pass.streamed_axis != none ? "streamed reduction"
                             : pass.whole_axes() != 0     ? "rows held on chip"
                                                          : "map";
    return text + " in tiles of " + to_string(tile);
  }

 private:
  /// As judged by the largest operand that moves along both dimensions; among equals, by an output.
  [[gnu::cold]] bool is_inner(std::int64_t a, std::int64_t b) const {
    std::int64_t best = 0;
    bool inner = false;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const std::int64_t along_a = magnitude(pass.operands[o].strides[a]);
      const std::int64_t along_b = magnitude(pass.operands[o].strides[b]);
      const std::int64_t weight = 2 * bytes[o] - (pass.operands[o].is_read ? 1 : 0);
      if (along_a == 0 || along_b == 0 || weight <= best) continue;
      best = weight;
      inner = along_a < along_b;
    }
    return inner;
  }

  [[gnu::cold]] bool can_fold_directly() const {
    const Step& step = pass.steps[0];
    if (pass.steps.size() > 1 || pass.numel() < tuning::min_shared_elements || !step.info->reads_one_slot ||
        step.reduced_axis == none || step.info->needs_order ||
        step.info->state_size > greater(8, 3 * step.info->value_size)) {
      return false;
    }
    const PassOperand& values = pass.operand(step, 0);
    const auto inner = static_cast<int>(order[0]);
    return contains(dims_of(pass, 1U << step.reduced_axis), inner) && values.strides[inner] == 1 &&
           pass.extents[inner] >= tuning::direct_tile_elements;
  }

  std::int64_t usual_tile_elements() const {
    return folds_directly ? tuning::direct_tile_elements : tuning::tile_elements;
  }

  bool spans(std::int64_t d) const { return tile[d] >= pass.extents[d]; }

  [[gnu::cold]] bool double_along(std::int64_t d, std::int64_t limit) {
    const std::int64_t before = tile[d];
    tile[d] = lesser(2 * before, pass.extents[d]);
    if (tile.numel() > limit) tile[d] = before;
    return tile[d] > before;
  }

  /// Lengthens the runs in which the large operands are moved, all of them in step.
  [[gnu::cold]] void lengthen_runs(std::int64_t wanted, std::int64_t limit) {
    for (std::int64_t goal = tuning::cache_line_bytes; goal <= wanted; goal *= 2) {
      for (int o = 0; o < pass.operands.size(); ++o) {
        if (bytes[o] == 0 || 8 * bytes[o] < largest_) continue;
        const View view = view_of(pass, o);
        for (const std::int64_t d : order_of(view, order)) {
          const std::int64_t stride = magnitude(view.stride[d]);
          while (stride != 0 && stride * tile[d] < goal && double_along(d, limit)) {
          }
          if (!spans(d)) break;
        }
      }
    }
  }

  [[gnu::cold]] void grow_tile() {
    using namespace tuning;
    if (pass.extents.numel() <= tile_elements) {
      tile = pass.extents;
      return;
    }
    folds_directly = can_fold_directly();
    lengthen_runs(short_run_bytes, pass.broadcasts_back() ? long_row_bytes / 4 : max_tile_elements);
    for (const std::int64_t d : order) {
      while (contains(streamed, static_cast<int>(d)) && numel_within(tile, streamed) < rows_per_fold &&
             double_along(d, max_tile_elements)) {
      }
    }
    lengthen_runs(run_bytes, large_tile_elements);
    // What room is left goes along the streamed dimensions, where it saves combining, and then from the innermost out.
    for (const DimSet dims : {streamed, ~0U}) {
      for (const std::int64_t d : order) {
        while (contains(dims, static_cast<int>(d)) && double_along(d, usual_tile_elements())) {
        }
      }
    }
    for (int d = 0; d < tile.size(); ++d) {
      if (spans(d) || tile[d] < 4 * cache_line_bytes) continue;
      // Even out the tiles, so that the last is not nearly empty.
      tile[d] = round_up(divide_up(pass.extents[d], divide_up(pass.extents[d], tile[d])), cache_line_bytes);
    }
  }

  std::int64_t largest_ = 0;
};

}  // namespace tensorkit::detail::cpu
