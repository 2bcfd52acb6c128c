#pragma once

// From a pass to a launch: the tile, the grid, and each step's threads. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>
#include <utility>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cuda/layout.hpp>
#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit::detail {

class GpuSchedule {
 public:
  GpuProgram program;  // all but the steps' types, `partials` and `fault`
  Tile tile;
  int threads = gpu_tuning::min_threads;
  std::int64_t blocks = 1;
  std::int64_t splits = 1;
  std::int64_t shared_bytes = 0;
  std::int64_t partial_bytes = 0;
  /// False if the whole axes do not fit on chip; nothing else is then set.
  bool fits = true;

  GpuSchedule(const Pass& pass, const GpuProfile& gpu) : pass_(pass), gpu_(gpu) {
    fits = choose_tile();
    if (!fits) return;
    shared_bytes = bytes_for(tile);
    threads = static_cast<int>(
        lesser(greater(power_of_two_below(shared_bytes / gpu.bytes_per_thread), threads), gpu_tuning::max_threads));
    choose_grid();
    finish_operands();
    int word = 0;
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      describe_step(step, program.steps[s]);
      program.steps[s].first_word = static_cast<std::uint8_t>(word);
      for (int w = 0; w < step.info->words; ++w) program.words[word++] = step.words[w];
    }
    for (int s = 0; s < pass.slots.size(); ++s) program.slots[s] = pass.slots[s];
    program.step_count = pass.steps.size();
  }

  PassCost cost() const {
    PassCost cost{.kernels = blocks > 0 ? 1 : 0,
                  .temporary_bytes = static_cast<std::size_t>(partial_bytes),
                  .strategy = describe_tiling(pass_, tile, splits)};
    for (const Step& step : pass_.steps) cost.kernels += splits > 1 && pass_.streams(step);
    if (program.cluster > 1) cost.strategy += ", by clusters of " + std::to_string(program.cluster) + " blocks";
    return cost;
  }

 private:
  std::int64_t bytes_for(const Tile& candidate) {
    return SharedLayout(pass_, candidate, program.cluster, program).bytes();
  }

  bool choose_tile() {
    program.cluster = 1;
    Tiler tiler(pass_);
    tiler.lengthen_runs(gpu_tuning::min_run_bytes, [](const Tile& larger) { return larger.numel() <= 1 << 24; });
    tile = tiler.tile;
    if (pass_.whole_axes() != 0 && !hold_whole_axes()) return false;
    if (program.cluster > 1) return true;
    // A small problem gets small tiles, so that it still spreads over the card.
    const std::int64_t elements =
        lesser(greater(pass_.numel() / (2 * gpu_.multiprocessors), gpu_tuning::min_tile_elements),
               gpu_tuning::max_tile_elements);
    const auto has_room = [&](const Tile& larger) {
      return larger.numel() <= elements && bytes_for(larger) <= gpu_.tile_bytes();
    };
    if (pass_.whole_axes() == 0) tiler.tile = Tile{};
    tiler.lengthen_runs(gpu_tuning::run_bytes, has_room);
    tiler.fill(has_room);
    tile = tiler.tile;
    return true;
  }

  /// A row that is too long for a block is shared among a cluster.
  bool hold_whole_axes() {
    if (tile.numel() >= 1 << 24) return false;
    const AxisSet whole = pass_.whole_axes();
    if (!pass_.broadcasts_back() || pass_.streamed_axis != none) return bytes_for(tile) <= gpu_tuning::short_row_bytes;
    bool can_share = std::has_single_bit(whole);
    const int axis = std::countr_zero(whole);
    for (const Step& step : pass_.steps) can_share &= step.reduced_axis == none || step.reduced_axis == axis;
    while (can_share && program.cluster < gpu_.max_cluster && bytes_for(tile) > gpu_.tile_bytes()) {
      program.cluster *= 2;
      tile.extent[axis] = round_up(divide_up(pass_.axes[axis].extent, program.cluster), chunk_bytes);
    }
    return bytes_for(tile) <= gpu_.block_bytes - GpuProfile::reserved_bytes;
  }

  void choose_grid() {
    const int streamed = pass_.streamed_axis;
    program.streamed_axis = streamed;
    program.tiles_per_block = 1;
    for (int a = 0; a < axis_count; ++a) {
      const Axis& axis = pass_.axes[a];
      const bool shared = program.cluster > 1 && contains(pass_.whole_axes(), a);
      program.axes[a] = {.extent = axis.extent,
                         .blocks = shared ? program.cluster : divide_up(axis.extent, tile.extent[a]),
                         .by_blocks = {},
                         .tile = static_cast<int>(tile.extent[a]),
                         .first_dim = axis.first_dim,
                         .last_dim = axis.first_dim + axis.dim_count - 1};
      program.block_order[axis_count - 1 - a] = a;
      if (a != streamed) blocks *= program.axes[a].blocks;
    }
    if (program.cluster > 1) {  // a cluster's blocks are consecutive
      int place = 1;
      for (int a = axis_count - 1; a >= 0; --a) program.block_order[contains(pass_.whole_axes(), a) ? 0 : place++] = a;
    }
    if (streamed != none && blocks > 0) split_stream(program.axes[streamed]);
    for (GpuAxis& axis : program.axes) axis.by_blocks = Divider<std::uint64_t>::by(axis.blocks);
    for (int d = 0; d < pass_.extents.size(); ++d) {
      program.extents[d] = pass_.extents[d];
      program.by_extent[d] = Divider<std::uint64_t>::by(pass_.extents[d]);
    }
  }

  void split_stream(GpuAxis& axis) {
    const std::int64_t tiles = greater(axis.blocks, 1);
    const std::int64_t wanted = std::int64_t{gpu_.multiprocessors} * gpu_.resident_blocks * gpu_.waves;
    std::int64_t each = lesser(divide_up(tiles, divide_up(wanted, blocks)), gpu_tuning::max_serial_tiles);
    each = greater(each, divide_up(gpu_tuning::min_split_length, axis.tile));
    constexpr std::int64_t tiles_in_a_launch_time = 4;
    each = tiles <= tiles_in_a_launch_time ? tiles : lesser(each, tiles);
    program.tiles_per_block = static_cast<int>(each);
    axis.blocks = splits = divide_up(tiles, each);
    blocks *= splits;
  }

  void finish_operands() {
    program.operand_count = pass_.operands.size();
    for (int o = 0; o < program.operand_count; ++o) {
      GpuOperand& operand = program.operands[o];
      for (const int i : {0, 1}) operand.by_count[i] = Divider<std::uint32_t>::by(operand.count[i]);
      if (operand.transfer != Transfer::chunks) continue;
      const std::int64_t chunks =
          divide_up(std::int64_t{operand.count[0]} * operand.line_factor * operand.size, chunk_bytes);
      const std::int64_t lines = tile.numel(operand.counted) / operand.count[0];
      // Enough threads on a line to coalesce, but few enough that each has several chunks for its arithmetic.
      const int width = power_of_two_below(lesser(greater(threads / lines, lesser(chunks, 8)), threads));
      operand.log_width = static_cast<std::uint8_t>(std::countr_zero(static_cast<unsigned>(width)));
    }
  }

  /// Whether a step's slots and result are contiguous or broadcast along `axis`, as its formula expects them to be.
  bool can_be_wide(const Step& step, const GpuOperand& out, int axis) const {
    const Outline& outline = step.info->outline;
    for (int s = 0; s < outline.slots; ++s) {
      const GpuOperand& slot = program.operands[pass_.slots[step.first_slot + s]];
      const int expected = contains(outline.uniform, s) ? 0 : slot.size;
      if (!contains(outline.positions, s) && slot.pitch[axis] != 0 && slot.pitch[axis] != expected) return false;
    }
    return step.reduced_axis != none || (out.tile == none ? out.step[axis] : out.pitch[axis]) == out.size;
  }

  void describe_step(const Step& step, GpuStep& gpu_step) {
    const int out = step.target != none ? step.target : step.on_chip;
    gpu_step.first_slot = static_cast<std::uint8_t>(step.first_slot);
    gpu_step.axes = static_cast<std::uint8_t>(step.axes);
    gpu_step.out = static_cast<std::uint8_t>(out);
    gpu_step.narrow = step.result_size < step.info->result_size;
    gpu_step.streams = pass_.streams(step);
    gpu_step.partials = partial_bytes;
    if (gpu_step.streams && splits > 1) {
      partial_bytes += round_up(pass_.numel(step.result_axes()) * splits * step.info->state_size, chunk_bytes);
    }

    // Threads follow the result, whose stores must coalesce; shared memory serves any order.
    AxisOrder order(pass_.operands[program.operands[out].tile != none && step.on_chip != none ? step.on_chip : out]);
    const auto extent = [&](int place) {
      return contains(step.axes, order.axis[place]) ? tile.extent[order.axis[place]] : 1;
    };
    const auto run_along = [&](int place) {
      for (; place > 0; --place) std::swap(order.axis[place], order.axis[place - 1]);
    };
    const int width = width_for(step.info->outline.narrowest, step.reduced_axis != none ? 8 : step.info->declared_size);
    const auto is_wide = [&] {
      return can_be_wide(step, program.operands[out], order.axis[0]) &&
             (extent(0) % width == 0 || extent(0) >= 16 * width);
    };
    gpu_step.rows_fastest = false;
    if (step.reduced_axis != none) {
      run_along(order.axis[0] == step.reduced_axis ? 0 : order.axis[1] == step.reduced_axis ? 1 : 2);
    } else if (extent(0) < warp_size && !is_wide() && greater(extent(1), extent(2)) > extent(0)) {
      run_along(extent(1) >= extent(2) ? 1 : 2);
      gpu_step.rows_fastest = true;
    }
    for (int i = 0; i < axis_count; ++i) gpu_step.order[i] = static_cast<std::uint8_t>(order.axis[i]);
    gpu_step.wide = is_wide() && (!gpu_step.rows_fastest || extent(1) * extent(2) == 1);
    gpu_step.inner_results = pass_.numel(step.axes & 1U << order.axis[1]);
    gpu_step.inner_rows = static_cast<int>(extent(1));
    gpu_step.rows = static_cast<int>(extent(1) * extent(2));
    gpu_step.by_inner_rows = Divider<std::uint32_t>::by(gpu_step.inner_rows);
    deal_threads(step, gpu_step, extent(0), gpu_step.wide ? width : 1);
  }

  void deal_threads(const Step& step, GpuStep& gpu_step, std::int64_t length, int width) const {
    if (gpu_step.rows_fastest) {
      gpu_step.row_threads = static_cast<int>(lesser(gpu_step.rows, threads));
      gpu_step.lanes = threads / gpu_step.row_threads;
      gpu_step.by_fastest = Divider<std::uint32_t>::by(gpu_step.row_threads);
      return;
    }
    // Few lanes on a row waste least on its overhead, but stores must coalesce and loads avoid bank conflicts.
    const std::int64_t units = divide_up(length, width);
    const int for_stores =
        static_cast<int>(lesser(power_of_two_above(units), width > 1 && length % width == 0 ? 8 : warp_size));
    const int for_banks =
        step.reduced_axis == axis_count - 1 && length % 8 == 0 ? power_of_two_below(lesser(units / 4, 8)) : 1;
    const std::int64_t for_occupancy = lesser(power_of_two_below(threads / gpu_step.rows), power_of_two_above(units));
    gpu_step.lanes = static_cast<int>(greater(for_occupancy, step.reduced_axis == none ? for_stores : for_banks));
    gpu_step.row_threads = threads / gpu_step.lanes;
    gpu_step.by_fastest = Divider<std::uint32_t>::by(gpu_step.lanes);
  }

  const Pass& pass_;
  const GpuProfile& gpu_;
};

}  // namespace tensorkit::detail
