#pragma once

// The shape of a launch: the tile, the cluster and the grid. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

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
  Tile tile;
  int cluster = 1;
  int threads = gpu_tuning::min_threads;
  /// Blocks along each axis, and in all. Along the streamed axis each block takes every `splits`-th tile.
  std::int64_t grid[axis_count] = {};
  std::int64_t blocks = 1;
  std::int64_t splits = 1;
  std::int64_t shared_bytes = 0;
  /// False if the pass does not fit on chip; nothing else is then meaningful.
  bool fits = true;

  GpuSchedule(const Pass& pass, const GpuProfile& gpu) : pass_(pass), gpu_(gpu) {
    fits = SharedLayout::program_bytes(pass) <= GpuLaunch::max_program_bytes && choose_tile();
    if (!fits) return;
    shared_bytes = bytes_for(tile);
    threads = static_cast<int>(
        lesser(greater(power_of_two_below(shared_bytes / gpu.bytes_per_thread), threads), gpu_tuning::max_threads));
    for (int a = 0; a < axis_count; ++a) {
      grid[a] = is_shared(a) ? cluster : divide_up(pass.axes[a].extent, tile.extent[a]);
      if (a != pass.streamed_axis) blocks *= grid[a];
    }
    if (pass.streamed_axis != none && blocks > 0) split_stream(pass.streamed_axis);
  }

  /// Whether the blocks of a cluster divide this axis among them.
  bool is_shared(int axis) const { return cluster > 1 && contains(pass_.whole_axes(), axis); }

  std::int64_t partial_bytes(const Step& step) const {
    if (splits == 1 || !pass_.streams(step)) return 0;
    return round_up(pass_.numel(step.result_axes()) * splits * step.info->state_size, chunk_bytes);
  }

  std::size_t partial_bytes() const {
    std::int64_t bytes = 0;
    for (const Step& step : pass_.steps) bytes += partial_bytes(step);
    return static_cast<std::size_t>(bytes);
  }

  PassCost cost() const {
    PassCost cost{.kernels = blocks > 0 ? 1 : 0,
                  .temporary_bytes = partial_bytes(),
                  .strategy = describe_tiling(pass_, tile, splits)};
    for (const Step& step : pass_.steps) cost.kernels += partial_bytes(step) > 0;
    if (cluster > 1) cost.strategy += ", by clusters of " + std::to_string(cluster) + " blocks";
    return cost;
  }

 private:
  std::int64_t bytes_for(const Tile& candidate) const { return SharedLayout(pass_, candidate, cluster).bytes(); }

  bool choose_tile() {
    Tiler tiler(pass_);
    if (pass_.whole_axes() != 0) {
      tiler.lengthen_runs(gpu_tuning::min_run_bytes, [](const Tile& /*larger*/) { return true; });
      tile = tiler.tile;
      if (!hold_whole_axes()) return false;
      if (cluster > 1) return true;
    }
    // A small problem gets small tiles, so that it still spreads over the card, unless that costs a second launch.
    const bool is_one_block = pass_.streamed_axis != none && pass_.numel() <= gpu_tuning::unsplit_elements;
    const std::int64_t share = is_one_block ? pass_.numel() : pass_.numel() / (2 * gpu_.multiprocessors);
    const std::int64_t elements = lesser(greater(share, gpu_tuning::min_tile_elements), gpu_tuning::max_tile_elements);
    const auto has_room = [&](const Tile& larger) {
      return larger.numel() <= elements && bytes_for(larger) <= gpu_.tile_bytes();
    };
    tiler.lengthen_runs(gpu_tuning::run_bytes, has_room);
    tiler.fill(has_room);
    tile = tiler.tile;
    return true;
  }

  /// A row that is too long for a block is shared among a cluster.
  bool hold_whole_axes() {
    if (tile.numel() >= 1 << 22) return false;
    const AxisSet whole = pass_.whole_axes();
    if (!pass_.broadcasts_back() || pass_.streamed_axis != none) return bytes_for(tile) <= gpu_tuning::short_row_bytes;
    bool can_share = std::has_single_bit(whole);
    const int axis = std::countr_zero(whole);
    for (const Step& step : pass_.steps) can_share &= step.reduced_axis == none || step.reduced_axis == axis;
    while (can_share && cluster < gpu_.max_cluster && bytes_for(tile) > gpu_.row_bytes()) {
      cluster *= 2;
      tile.extent[axis] = round_up(divide_up(pass_.axes[axis].extent, cluster), chunk_bytes);
    }
    return bytes_for(tile) <= gpu_.block_bytes - GpuProfile::reserved_bytes;
  }

  void split_stream(int axis) {
    const std::int64_t tiles = greater(grid[axis], 1);
    const std::int64_t wanted = std::int64_t{gpu_.multiprocessors} * gpu_.resident_blocks * gpu_.waves;
    std::int64_t each = lesser(divide_up(tiles, divide_up(wanted, blocks)), gpu_tuning::max_serial_tiles);
    if (pass_.numel(~(1U << axis)) * tiles > gpu_tuning::few_partials) {
      each = greater(each, divide_up(gpu_tuning::min_split_length, tile.extent[axis]));
    }
    grid[axis] = splits = divide_up(tiles, each);
    blocks *= splits;
  }

  const Pass& pass_;
  const GpuProfile& gpu_;
};

}  // namespace tensorkit::detail
