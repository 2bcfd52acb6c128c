#pragma once

// How a block's threads share one step's part of the tile. Plain C++, tested without a GPU.

#include <cstdint>
#include <utility>

#include <tensorkit/backend/cuda/layout.hpp>
#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit::detail {

/// The fields mean what GpuStep's do.
class ThreadPlan {
 public:
  int order[axis_count];
  bool wide = false;
  bool rows_fastest = false;
  int lanes = 1;
  int row_threads = 1;

  ThreadPlan(const Pass& pass, const Step& step, const Tile& tile, const SharedLayout& layout, int threads)
      : pass_(pass), step_(step), tile_(tile), layout_(layout) {
    // Threads follow the result, whose stores must coalesce; shared memory serves any order.
    const AxisOrder result_order(pass.operands[written()]);
    for (int i = 0; i < axis_count; ++i) order[i] = result_order.axis[i];
    if (step.reduced_axis != none) {
      run_along(order[0] == step.reduced_axis ? 0 : order[1] == step.reduced_axis ? 1 : 2);
    } else if (extent(0) < warp_size && !can_be_wide() && greater(extent(1), extent(2)) > extent(0)) {
      run_along(extent(1) >= extent(2) ? 1 : 2);
      rows_fastest = rows() > 1;
    }
    wide = !rows_fastest && can_be_wide();
    lanes = rows_fastest ? threads / static_cast<int>(lesser(rows(), threads)) : lanes_on_a_row(threads);
    row_threads = rows_fastest ? static_cast<int>(lesser(rows(), threads)) : threads / lanes;
  }

  /// The operand whose layout the step writes in.
  int written() const { return step_.on_chip != none ? step_.on_chip : step_.target; }

  std::int64_t extent(int place) const { return contains(step_.axes, order[place]) ? tile_.extent[order[place]] : 1; }
  std::int64_t rows() const { return extent(1) * extent(2); }

 private:
  void run_along(int place) {
    for (; place > 0; --place) std::swap(order[place], order[place - 1]);
  }

  int width() const {
    return width_for(step_.info->outline, step_.reduced_axis != none ? 8 : step_.info->declared_size);
  }

  /// Whether the slots and the result are contiguous or broadcast along the run, as the formula expects them to be.
  bool can_be_wide() const {
    const Outline& outline = step_.info->outline;
    const int axis = order[0];
    if (width() == 1) return false;
    for (int s = 0; s < outline.slots; ++s) {
      const OperandLayout& slot = layout_.operands[pass_.slots[step_.first_slot + s]];
      const bool is_broadcast = slot.pitch[axis] == 0;
      const bool suits = contains(outline.positions, s) ? slot.tile == none
                         : contains(outline.uniform, s)
                             ? is_broadcast
                             : slot.pitch[axis] == slot.size || (is_broadcast && allows_splat(outline));
      if (!suits) return false;
    }
    const OperandLayout& out = layout_.operands[written()];
    return (extent(0) % width() == 0 || extent(0) >= 16 * width()) &&
           (step_.reduced_axis != none || (out.tile == none ? out.step[axis] : out.pitch[axis]) == out.size);
  }

  /// Few lanes waste least on a row's overhead, but stores must coalesce, and loads should avoid bank conflicts.
  int lanes_on_a_row(int threads) const {
    const std::int64_t length = extent(0);
    const std::int64_t units = wide ? divide_up(length, width()) : length;
    std::int64_t least = 1;
    if (step_.reduced_axis == none) {
      least = lesser(power_of_two_above(units), wide && length % width() == 0 ? 8 : warp_size);
    } else if (step_.reduced_axis == axis_count - 1 && length % 8 == 0) {
      least = power_of_two_below(lesser(units / 4, 8));
    }
    return static_cast<int>(greater(lesser(power_of_two_below(threads / rows()), power_of_two_above(units)), least));
  }

  const Pass& pass_;
  const Step& step_;
  const Tile& tile_;
  const SharedLayout& layout_;
};

}  // namespace tensorkit::detail
