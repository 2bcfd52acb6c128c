#pragma once

// Cuts a pass into tiles, and groups the tiles into tasks for threads. The number of threads plays no part, so it
// cannot change a result.
//
// A tile starts as small as it can be. It spans each untiled axis (`Axis::whole`), such as the row of a softmax, and
// has extent 1 elsewhere. It then doubles along one dimension at a time: first until it takes long contiguous segments
// from every large operand, and then until it reaches the usual size. For `a + b.t()` it so grows along both
// dimensions, since each operand is contiguous along a different one.
//
// A cross-tile reduction is one whose reduced axis is longer than the tile. Its tiles form a grid of `output_tiles` by
// `reduction_tiles`, and the tiles of one output tile all accumulate into the same states. If there are too few output
// tiles to keep threads busy, the reduction tiles are divided into `splits`, as in a split-K matrix product. A task is
// then one split of one output tile, and the splits' partial states are merged at the end. In any other pass a task is
// a tile.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/reduce_states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/bit_set.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// Returns the dimensions that make up a set of axes.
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

/// Returns how many bytes of an operand an iteration space of these extents touches.
[[gnu::cold]] inline std::int64_t bytes_within(const Shape& extents, const PassOperand& operand) {
  std::int64_t bytes = operand.size;
  for (int d = 0; d < extents.size(); ++d) bytes *= operand.strides[d] != 0 ? extents[d] : 1;
  return bytes;
}

/// Returns operand `o` as a strided array. The strides are in bytes if it is in memory, and otherwise in elements.
[[gnu::cold]] inline StridedArray array_of(const Pass& pass, int o) {
  const PassOperand& operand = pass.operands[o];
  StridedArray array{.base = o};
  for (int d = 0; d < pass.extents.size(); ++d) {
    array.stride[d] = operand.strides[d] * (operand.place == PassOperand::Place::memory ? operand.size : 1);
  }
  return array;
}

/// Says when the buffer of a step's result is free for another. That of a reduction never is, since it may hold states,
/// and nor is one that is written to memory at the end of the tile.
class Lifetimes {
 public:
  [[gnu::cold]] explicit Lifetimes(const Pass& pass) : pass_(pass), last_reader_(pass.operands.size(), none) {
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      for (int slot = step.first_slot; slot < step.first_slot + step.info->outline.slots; ++slot) {
        if (last_reader_[pass.slots[slot]] != none) last_reader_[pass.slots[slot]] = slot;
      }
      if (step.on_chip != none && step.reduced == 0 && step.target == none) last_reader_[step.on_chip] = 0;
    }
  }

  /// Calls `visit(operand)` for each result that is not needed after step `s`.
  template <class Visit>
  void for_each_ending_at(int s, const Visit& visit) const {
    const Step& step = pass_.steps[s];
    for (int slot = step.first_slot; slot < step.first_slot + step.info->outline.slots; ++slot) {
      if (last_reader_[pass_.slots[slot]] == slot) visit(pass_.slots[slot]);
    }
  }

 private:
  const Pass& pass_;
  /// For each operand, the last index in `Pass::slots` that reads it, or `none` if it lasts for the whole tile.
  InlineVector<int, 32> last_reader_;
};

class Schedule {
 public:
  const Pass& pass;
  /// The dimensions in the memory order of the largest operands, innermost first.
  Shape order;
  /// The extents of a full tile.
  Shape tile;
  /// The number of tiles along each dimension.
  Shape grid;
  /// The dimensions of the cross-tile reduction. The set is empty if there is none, or if one tile spans them after
  /// all.
  DimSet cross_tile_dims = 0;
  std::int64_t output_tiles = 1;
  std::int64_t reduction_tiles = 1;
  std::int64_t tiles_per_split = 1;
  std::int64_t splits = 1;
  /// For each cross-tile step, the offset of its states within the `state_bytes` of one task.
  InlineVector<std::int64_t, 16> state_offset;
  std::int64_t state_bytes = 0;
  /// The size of each operand that is in memory. In their total, the views of a stencil count once, and so do all that
  /// formulas fetch from.
  InlineVector<std::int64_t, 32> bytes;
  std::int64_t total_bytes = 0;
  /// Whether the pass is large and only reduces long contiguous rows into a small state, so that it needs no buffers.
  bool reduces_from_memory = false;
  /// The large operands that only touch cache lines which another has just touched.
  BitSet<max_operands> trailing;
  /// Whether a large input is read at shifts of whole rows.
  bool is_stencil = false;

  /// Finds the smallest tile that spans the untiled axes and has segments of `segment_bytes`. That is enough to decide
  /// on fusion. Call `complete` before running the pass.
  [[gnu::cold]] explicit Schedule(const Pass& scheduled, std::int64_t segment_bytes = tuning::cache_line_bytes)
      : pass(scheduled), tile(pass.extents), grid(pass.extents) {
    for (const PassOperand& operand : pass.operands) {
      bytes.push_back(operand.place == PassOperand::Place::memory ? bytes_within(pass.extents, operand) : 0);
      largest_ = max(largest_, bytes.back());
      if (operand.place == PassOperand::Place::position && operand.is_address)
        fetched_bytes_ = max(fetched_bytes_, pass.numel() * operand.size);
    }
    largest_ = max(largest_, fetched_bytes_);
    const DimSet untiled = dims_of(pass, pass.untiled_axes());
    for (int d = 0; d < tile.size(); ++d) {
      tile[d] = contains(untiled, d) ? tile[d] : min(tile[d], 1);
      order.push_back(tile.size() - 1 - d);
      for (int i = d; i > 0 && is_inner(order[i], order[i - 1]); --i) std::swap(order[i], order[i - 1]);
    }
    if (pass.cross_tile_axis != none) cross_tile_dims = dims_of(pass, 1U << pass.cross_tile_axis);
    lengthen_segments(segment_bytes, end);
  }

  /// Grows the tile to its full size, and counts the tasks.
  [[gnu::cold]] void complete() {
    total_bytes = fetched_bytes_;
    for (int o = 0; o < bytes.size(); ++o) {
      const std::int64_t lag = bytes[o] >= tuning::min_prefetched_bytes ? lag_of(o) : none;
      if (lag != none) trailing.insert(o);
      total_bytes += lag == none ? bytes[o] : 0;
      is_stencil |= lag > tuning::max_stencil_shift && pass.operands[o].is_read;
    }
    if (pass.extents.numel() > 0) grow_tile();
    // A reduction over no elements still has results, which come from one empty tile.
    const DimSet empty_dims = numel_within(pass.extents, cross_tile_dims) == 0 ? cross_tile_dims : 0;
    for (int d = 0; d < tile.size(); ++d) {
      if (contains(empty_dims, d)) tile[d] = pass.extents[d];
      grid[d] = contains(empty_dims, d) ? 1 : divide_up(pass.extents[d], max(tile[d], 1));
      (contains(cross_tile_dims, d) ? reduction_tiles : output_tiles) *= grid[d];
    }
    if (reduction_tiles == 1) cross_tile_dims = 0;
    if (cross_tile_dims == 0 || output_tiles == 0) return;
    const std::int64_t for_threads = divide_up(reduction_tiles, divide_up(tuning::wanted_tasks, output_tiles));
    const std::int64_t most_tiles = tuning::max_serial_tiles * tuning::tile_elements / usual_tile_elements();
    tiles_per_split = max(min(for_threads, most_tiles), tuning::min_serial_tiles);
    // Long splits keep the partial states small beside the input, but they must leave tasks enough for the threads.
    const std::int64_t values = numel_within(tile, cross_tile_dims);
    const std::int64_t tasks = pass.steps.size() > 2 ? tuning::min_tasks : tuning::min_tasks / 2;
    const std::int64_t for_few_tasks = divide_up(reduction_tiles, divide_up(tasks, output_tiles));
    tiles_per_split = max(max(tiles_per_split, divide_up(tuning::min_accumulated_rows, values)),
                          min(divide_up(tuning::values_in_a_split, values), for_few_tasks));
    splits = divide_up(reduction_tiles, tiles_per_split);
    for (const Step& step : pass.steps) {
      state_offset.push_back(state_bytes);
      if (!is_cross_tile(step)) continue;
      const std::int64_t capacity = round_up(numel_within(tile, dims_of(pass, step.result_axes())), state_group);
      state_bytes += round_up(capacity * step.info->state_size, tuning::cache_line_bytes);
    }
  }

  /// The most bytes that a tile has in use at one time.
  [[gnu::cold]] std::int64_t tile_bytes() const {
    std::int64_t live = 0;
    for (const PassOperand& operand : pass.operands) {
      live += operand.place == PassOperand::Place::on_chip ? 0 : bytes_within(tile, operand);
    }
    std::int64_t most = live;
    const Lifetimes lifetimes(pass);
    for (int s = 0; s < pass.steps.size(); ++s) {
      if (pass.steps[s].on_chip != none) live += bytes_within(tile, pass.operands[pass.steps[s].on_chip]);
      most = max(most, live);
      lifetimes.for_each_ending_at(s, [&](int o) { live -= bytes_within(tile, pass.operands[o]); });
    }
    return most;
  }

  bool is_cross_tile(const Step& step) const { return cross_tile_dims != 0 && pass.reduces_across_tiles(step); }

  /// The size of the temporary that holds the partial states of a split reduction.
  std::size_t partial_bytes() const {
    return static_cast<std::size_t>(splits > 1 ? splits * output_tiles * state_bytes : 0);
  }

  /// Names the strategy, for `explain`.
  [[gnu::cold]] std::string describe() const {
    const std::string text = splits > 1                     ? "reduction split " + std::to_string(splits) + " ways"
                             : pass.cross_tile_axis != none ? "cross-tile reduction"
                             : pass.untiled_axes() != 0     ? "rows held on chip"
                                                            : "map";
    return text + " in tiles of " + to_string(tile);
  }

 private:
  /// If operand `o` is another shifted back by a few elements along each dimension, as in a stencil, this is their
  /// distance in elements, and otherwise `none`. Of equal views, the first leads.
  [[gnu::cold]] std::int64_t lag_of(int o) const {
    const PassOperand& operand = pass.operands[o];
    for (int other = 0; other < pass.operands.size(); ++other) {
      const PassOperand& leader = pass.operands[other];
      std::int64_t rest = leader.origin - operand.origin;
      if (bytes[other] != bytes[o] || leader.size != operand.size || rest < (other < o ? 0 : 1) ||
          std::memcmp(leader.strides, operand.strides, sizeof(operand.strides)) != 0) {
        continue;
      }
      for (int k = order.size() - 1; k >= 0; --k) {
        const std::int64_t stride = abs(operand.strides[order[k]]);
        const std::int64_t steps = stride == 0 ? 0 : (abs(rest) + stride / 2) / stride;
        if (steps <= min(tuning::max_stencil_shift, pass.extents[order[k]] / 2)) rest = abs(rest) - steps * stride;
      }
      if (rest == 0) return leader.origin - operand.origin;
    }
    return none;
  }

  /// Whether dimension `a` has a shorter stride than `b` in the largest operand that varies along both. Among operands
  /// of equal size, an output decides.
  [[gnu::cold]] bool is_inner(std::int64_t a, std::int64_t b) const {
    std::int64_t best = 0;
    bool inner = false;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const std::int64_t along_a = abs(pass.operands[o].strides[a]);
      const std::int64_t along_b = abs(pass.operands[o].strides[b]);
      const std::int64_t weight = 2 * bytes[o] - (pass.operands[o].is_read ? 1 : 0);
      if (along_a == 0 || along_b == 0 || weight <= best) continue;
      best = weight;
      inner = along_a < along_b;
    }
    return inner;
  }

  [[gnu::cold]] bool can_reduce_from_memory() const {
    const Step& step = pass.steps[0];
    if (pass.steps.size() > 1 || pass.numel() < tuning::large_pass_elements || !step.info->reads_one_slot ||
        step.reduced_axis == none || step.info->needs_order ||
        step.info->state_size > max(8, 3 * step.info->value_size)) {
      return false;
    }
    const PassOperand& values = pass.operand(step, 0);
    const auto inner = static_cast<int>(order[0]);
    return contains(dims_of(pass, 1U << step.reduced_axis), inner) && values.strides[inner] == 1 &&
           pass.extents[inner] >= tuning::direct_tile_elements;
  }

  std::int64_t usual_tile_elements() const {
    if (reduces_from_memory) return tuning::direct_tile_elements;
    if (pass.untiled_axes() != 0 || cross_tile_dims != 0) return tuning::tile_elements;
    std::int64_t wanted = 0;
    if (pass.extents[order[0]] >= tuning::min_segmented_row) {
      // A map finds its segments anew in each tile, and a stencil reads the rows around it again.
      if ((fetched_bytes_ > 0 || is_stencil) && pass.numel() >= tuning::large_pass_elements)
        wanted = tuning::direct_tile_elements;
    } else if (fetched_bytes_ > 0 && order.size() > 2 && pass.extents[order[1]] < tuning::min_segmented_row) {
      // Small images have no long segments, except across many of them.
      const std::int64_t images = tuning::images_in_a_tile * pass.extents[order[0]] * pass.extents[order[1]];
      wanted = min(min(images, tuning::direct_tile_elements), pass.numel() / tuning::min_large_tiles);
    }
    return max(wanted / pass.steps.size(), tuning::tile_elements);
  }

  bool spans(std::int64_t d) const { return tile[d] >= pass.extents[d]; }

  /// Doubles the tile along dimension `d`, unless it would exceed `limit` elements. Returns whether the tile grew.
  [[gnu::cold]] bool double_along(std::int64_t d, std::int64_t limit) {
    const std::int64_t before = tile[d];
    tile[d] = min(2 * before, pass.extents[d]);
    if (tile.numel() > limit) tile[d] = before;
    return tile[d] > before;
  }

  /// Grows the tile, up to `limit` elements, until it takes segments of `wanted_bytes` from each large operand. The
  /// goal doubles in rounds, so that the operands share the room fairly.
  [[gnu::cold]] void lengthen_segments(std::int64_t wanted_bytes, std::int64_t limit) {
    for (std::int64_t goal = tuning::cache_line_bytes; goal <= wanted_bytes; goal *= 2) {
      for (int o = 0; o < pass.operands.size(); ++o) {
        if (bytes[o] == 0 || 8 * bytes[o] < largest_) continue;
        const StridedArray array = array_of(pass, o);
        for (const std::int64_t d : order_of(array, order)) {
          const std::int64_t stride = abs(array.stride[d]);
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
    reduces_from_memory = can_reduce_from_memory();
    lengthen_segments(short_segment_bytes, pass.broadcasts_back() ? max_broadcast_tile_bytes / 4 : max_tile_elements);
    for (const std::int64_t d : order) {
      while (contains(cross_tile_dims, static_cast<int>(d)) &&
             numel_within(tile, cross_tile_dims) < min_accumulated_rows && double_along(d, max_tile_elements)) {
      }
    }
    lengthen_segments(long_segment_bytes, large_tile_elements);
    // Any room that is left goes to the reduced dimensions, where it saves updates of the states, and then to the
    // others.
    for (const DimSet dims : {cross_tile_dims, ~0U}) {
      for (const std::int64_t d : order) {
        while (contains(dims, static_cast<int>(d)) && double_along(d, usual_tile_elements())) {
        }
      }
    }
    for (int d = 0; d < tile.size(); ++d) {
      if (spans(d) || tile[d] < 4 * cache_line_bytes) continue;
      // Even out the tiles, so that the last one is not nearly empty.
      tile[d] = round_up(divide_up(pass.extents[d], divide_up(pass.extents[d], tile[d])), cache_line_bytes);
    }
  }

  std::int64_t largest_ = 0;
  std::int64_t fetched_bytes_ = 0;
};

}  // namespace tensorkit::detail::cpu
