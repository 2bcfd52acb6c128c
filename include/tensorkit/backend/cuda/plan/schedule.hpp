#pragma once

// Chooses the shape of a launch: the tile, the cluster and the grid. It takes three phases.
//
// 1. Find the least tile. It spans the untiled dimensions, such as the row of a softmax, and is 1 along the others. A
// row that is too long for one block is divided among a thread block cluster. If even that fails, the pass does not fit
// on chip, and the planner fuses less.
//
// 2. Grow the tile greedily, along whichever dimension saves the most memory traffic, until it fills its share of
// shared memory. This one rule gives long tiles for contiguous maps and squarish ones for transposes.
//
// 3. If a reduction has too few results to fill the device, split it among blocks (as in split-K). Each block then
// writes partials, which a second kernel merges.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/shared_layout.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The smallest tile in which a pass can run. This is all that the planner needs to decide on a fusion.
class LeastTile {
 public:
  Shape tile;
  /// The `cluster` blocks of a cluster divide the dimension `cluster_dim` among them.
  int cluster = 1;
  int cluster_dim = none;
  /// Whether the pass fits on chip. If not, the other members are meaningless.
  bool fits = false;

  LeastTile(const Geometry& geometry, const DeviceProfile& gpu) : geometry_(geometry), gpu_(gpu) {
    const bool is_large = geometry.pass.broadcasts_back() &&
                          geometry.extents.numel() >= tuning::large_pass_elements_each * gpu.multiprocessors;
    for (const tuning::SegmentWidth width : tuning::segment_widths) {
      if (width.needs_large_pass && !is_large) continue;
      tile = geometry.extents;
      cluster = 1;
      cluster_dim = none;
      for (int d = 0; d < tile.size(); ++d) tile[d] = contains(geometry.untiled, d) ? tile[d] : 1;
      fits = (geometry.untiled == 0 || hold_rows(width)) &&
             SharedLayout::program_bytes(geometry, cluster) <= max_tile_program_bytes;
      if (fits) return;
    }
  }

  const DeviceProfile& gpu() const { return gpu_; }

  /// Returns the dimensions along which a candidate tile is longer than 1 or has a halo.
  DimSet tile_dims_of(const Shape& candidate) const {
    DimSet tile_dims = geometry_.haloed;
    for (int d = 0; d < candidate.size(); ++d) tile_dims |= candidate[d] > 1 ? 1U << d : 0;
    return tile_dims;
  }

 protected:
  std::int64_t bytes_for(const Shape& candidate) const { return SharedLayout(geometry_, candidate, cluster).bytes(); }

  const Geometry& geometry_;
  const DeviceProfile& gpu_;

 private:
  /// Extends the tile until it loads `operand` in segments of at least `bytes`, as far as the strides allow.
  void widen_segments(const OperandGeometry& operand, std::int64_t bytes) {
    std::int64_t span = operand.size;
    for (int k = 0; k < operand.rank && span < bytes; ++k) {
      const int d = operand.order[k];
      if (abs(operand.strides[d]) > span + tuning::max_gap_bytes) return;
      span = max(span, abs(operand.strides[d]));
      tile[d] = max(tile[d], min(power_of_two_above(divide_up(bytes, span)), geometry_.extents[d]));
      span *= tile[d];
    }
  }

  /// Tries to fit the untiled dimensions on chip with segments of the given width. Returns whether they fit.
  bool hold_rows(tuning::SegmentWidth width) {
    const Pass& pass = geometry_.pass;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const OperandGeometry& operand = geometry_.operands[o];
      if (operand.bytes >= pass.numel() * operand.size) widen_segments(operand, width.bytes);
    }
    if (tile.numel() >= 1 << 22 || std::popcount(tile_dims_of(tile)) > tile_rank) return false;
    if (!pass.broadcasts_back() || pass.cross_tile_axis != none) return bytes_for(tile) <= tuning::ordinary_bytes;
    if (bytes_for(tile) > gpu_.bytes_for_each_of(gpu_.resident_rows)) share_among_cluster();
    // Short segments are slow to load, so such a tile must leave room for another block to compute meanwhile.
    const bool has_short_segments = product_over(tile, ~geometry_.untiled) > 1;
    if (has_short_segments && cluster > 1 && !width.may_take_cluster) return false;
    return bytes_for(tile) <= (has_short_segments ? gpu_.bytes_for_each_of(gpu_.resident_rows)
                                                  : gpu_.block_bytes - DeviceProfile::reserved_bytes);
  }

  /// Divides the longest untiled dimension among the fewest blocks that make it fit. That works only if every reduction
  /// runs over all untiled dimensions, since each one is then finished across the whole cluster.
  void share_among_cluster() {
    for (const Step& step : geometry_.pass.steps) {
      if (step.reduced_axis != none && geometry_.reduced_by(step) != geometry_.untiled) return;
    }
    if (!std::has_single_bit(geometry_.pass.untiled_axes())) return;
    int dim = std::countr_zero(geometry_.untiled);
    for (int d = dim; d < tile.size(); ++d) dim = contains(geometry_.untiled, d) && tile[d] > tile[dim] ? d : dim;
    const std::int64_t extent = tile[dim];
    for (int blocks = 2; blocks <= gpu_.max_cluster; blocks *= 2) {
      tile[dim] = round_up(divide_up(extent, blocks), extent >= 4096 ? 64 : 1);
      cluster = static_cast<int>(divide_up(extent, tile[dim]));
      cluster_dim = dim;
      if (bytes_for(tile) <= gpu_.bytes_for_each_of(gpu_.resident_rows)) return;
    }
  }
};

class Schedule : public LeastTile {
 public:
  int threads = tuning::min_threads;
  std::int64_t shared_bytes = 0;
  /// The number of tiles along each dimension.
  Shape tiles;
  /// The number of tiles along the cross-tile axis. They are shared among `splits` blocks, which take them in rotation.
  std::int64_t reduction_tiles = 1;
  std::int64_t splits = 1;
  std::int64_t blocks = 0;

  Schedule(const Geometry& geometry, const DeviceProfile& gpu) : LeastTile(geometry, gpu), tiles(tile) {
    if (geometry.extents.numel() == 0) return;
    grow();
    shared_bytes = bytes_for(tile);
    if (shared_bytes > gpu.bytes_for_each_of(tuning::few_blocks + 1)) threads = tuning::max_threads;
    for (int d = 0; d < tile.size(); ++d) tiles[d] = divide_up(geometry.extents[d], tile[d]);
    reduction_tiles = product_over(tiles, geometry.cross_tile);
    blocks = product_over(tiles, ~geometry.cross_tile);
    if (is_worth_splitting()) split_reduction();
  }

  /// Returns the global memory that a step needs for its partials, which is 0 unless it is a split reduction.
  std::int64_t partial_bytes(const Step& step) const {
    if (splits == 1 || !geometry_.pass.reduces_across_tiles(step)) return 0;
    return round_up(geometry_.pass.numel(step.result_axes()) * splits * step.info->state_size, chunk_bytes);
  }

  std::size_t partial_bytes() const {
    std::int64_t bytes = 0;
    for (const Step& step : geometry_.pass.steps) bytes += partial_bytes(step);
    return static_cast<std::size_t>(bytes);
  }

  PassCost cost() const {
    const std::string kind = splits > 1                  ? "reduction split " + std::to_string(splits) + " ways"
                             : geometry_.cross_tile != 0 ? "cross-tile reduction"
                             : geometry_.untiled != 0    ? "rows held on chip"
                                                         : "map";
    PassCost cost{.kernels = blocks > 0 ? 1 : 0,
                  .temporary_bytes = partial_bytes(),
                  .strategy = kind + " in tiles of " + to_string(tile)};
    for (const Step& step : geometry_.pass.steps) cost.kernels += partial_bytes(step) > 0;
    if (cluster > 1) cost.strategy += ", by clusters of " + std::to_string(cluster) + " blocks";
    return cost;
  }

 private:
  /// Enlarges the tile along whichever dimension saves the most, for as long as there is room.
  void grow() {
    // A small pass gets small tiles, so that it still spreads over the device, unless that would cost a second launch.
    const std::int64_t numel = geometry_.extents.numel();
    const bool is_one_block = geometry_.cross_tile != 0 && numel <= tuning::unsplit_elements;
    const std::int64_t share = is_one_block ? numel : numel / (2 * gpu_.multiprocessors);
    const std::int64_t elements = min(max(share, tuning::min_tile_elements), tuning::max_tile_elements);
    // Shared memory that is too little for one more resident block would go unused, so the tile may have it.
    const auto resident = gpu_.multiprocessor_bytes / (bytes_for(tile) + DeviceProfile::reserved_bytes);
    const auto room = [&](std::int64_t blocks_that_share) {
      return min(gpu_.bytes_for_each_of(static_cast<int>(max(blocks_that_share, 1))),
                 gpu_.block_bytes - DeviceProfile::reserved_bytes);
    };
    const std::int64_t bytes = room(min(resident, gpu_.resident_blocks));
    const auto has_room_left = [&] { return 100 * bytes_for(tile) < tuning::enough_filled * bytes; };
    while (enlarge(8, elements, bytes)) {
    }
    if (has_room_left()) enlarge(8, elements, room(gpu_.resident_blocks - 1));
    for (const int quarters : {6, 5}) {
      while (has_room_left() && enlarge(quarters, elements, bytes)) {
      }
    }
  }

  /// Multiplies the most profitable extent by about `quarters / 4`. Returns false if none gains within the limits.
  bool enlarge(int quarters, std::int64_t max_elements, std::int64_t max_bytes) {
    const auto numel = static_cast<double>(tile.numel());
    const double cost = SharedLayout(geometry_, tile, cluster).cost / numel;
    Shape best = tile;
    double best_gain = 0;
    for (int d = tile.size() - 1; d >= 0; --d) {
      if (contains(geometry_.untiled, d)) continue;
      Shape larger = tile;
      larger[d] = evened(geometry_.extents[d], tile[d], quarters);
      if (larger[d] <= tile[d] || larger.numel() > max_elements || !has_useful_tile_dims(larger, d)) continue;
      if (!contains(geometry_.cross_tile, d) && forces_split(larger)) continue;
      const SharedLayout layout(geometry_, larger, cluster);
      const auto growth = static_cast<double>(larger[d]) / static_cast<double>(tile[d]);
      const double gain = (cost - layout.cost / (numel * growth)) / (1 - 1 / growth);
      if (layout.bytes() > max_bytes || gain <= best_gain) continue;
      best = larger;
      best_gain = gain;
    }
    tile = best;
    return best_gain > 0;
  }

  /// Returns a tile extent near `length * quarters / 4` that is a round number and does not leave the last tile nearly
  /// empty.
  static std::int64_t evened(std::int64_t extent, std::int64_t length, int quarters) {
    const std::int64_t wanted = quarters == 8 ? 2 * power_of_two_below(length) : length * quarters / 4;
    const std::int64_t unit = min(power_of_two_below(wanted / 4), 64);
    const std::int64_t count = divide_up(extent, wanted / unit * unit);
    const std::int64_t even = min(round_up(divide_up(extent, count), unit), extent);
    return even > length || quarters < 8 ? even : min(2 * length, extent);
  }

  /// Returns whether the tile may grow along `dim`. Tile dimensions are few, so if those taken so far are too short to
  /// fill a tile, the last one is kept for the longest dimension that remains.
  bool has_useful_tile_dims(const Shape& larger, int dim) const {
    const DimSet tile_dims = tile_dims_of(larger);
    if (std::popcount(tile_dims) != tile_rank) return std::popcount(tile_dims) < tile_rank;
    if (tile_dims == tile_dims_of(tile) || product_over(geometry_.extents, tile_dims) >= tuning::unsplit_elements)
      return true;
    for (int d = 0; d < tile.size(); ++d) {
      if (!contains(tile_dims, d) && geometry_.extents[d] > geometry_.extents[dim]) return false;
    }
    return true;
  }

  /// Returns whether the tensors are small beside the iteration space, as when all pairs of their rows meet.
  bool is_bound_by_arithmetic() const { return 8 * geometry_.largest_bytes < geometry_.extents.numel(); }

  /// Returns whether a larger tile would make a compute-bound reduction split. Such a reduction gains little from
  /// sharing loads, so it is better off with few results in each tile.
  bool forces_split(const Shape& larger) const {
    if (geometry_.cross_tile == 0 || !is_bound_by_arithmetic()) return false;
    const auto tiles_over = [&](DimSet dims) {
      return product_over(geometry_.extents, dims) / product_over(larger, dims);
    };
    return tiles_over(~geometry_.cross_tile) < std::int64_t{gpu_.multiprocessors} * gpu_.resident_blocks ||
           tiles_over(geometry_.cross_tile) >= tuning::max_serial_tiles;
  }

  bool is_worth_splitting() const {
    if (reduction_tiles > tuning::max_serial_tiles) return true;
    if (is_bound_by_arithmetic() && blocks >= gpu_.multiprocessors) return false;
    return reduction_tiles > (blocks <= gpu_.multiprocessors ? tuning::tiles_for_a_launch : 1);
  }

  void split_reduction() {
    int state_bytes = 0;
    double instructions = 0;
    for (const Step& step : geometry_.pass.steps) {
      state_bytes += step.info->state_size;
      instructions += static_cast<double>(geometry_.pass.numel(step.axes)) * step.info->cost;
    }
    const int waves = state_bytes > 8 ? tuning::waves_of_large_states : tuning::waves;
    const std::int64_t wanted = std::int64_t{gpu_.multiprocessors} * gpu_.resident_blocks * waves;
    std::int64_t each = min(divide_up(reduction_tiles, divide_up(wanted, blocks)), tuning::max_serial_tiles);
    splits = reduction_tiles;
    if (product_over(geometry_.extents, ~geometry_.cross_tile) * splits > tuning::few_partials) {
      // Arithmetic counts as the input that would take as long, so that a costly pass still fills the device.
      const std::int64_t input = max(max(geometry_.largest_bytes, geometry_.extents.numel()),
                                     static_cast<std::int64_t>(instructions / tuning::instructions_that_matter));
      const auto partials = static_cast<std::int64_t>(partial_bytes());
      each = max(each, divide_up(partials, divide_up(input, tuning::input_per_partial)));
    }
    splits = max(reduction_tiles / each, 1);
    const std::int64_t wave =
        gpu_.multiprocessors *
        min(gpu_.multiprocessor_bytes / (shared_bytes + DeviceProfile::reserved_bytes), gpu_.resident_blocks);
    // If blocks run for long, round the grid down to whole waves, so that the last wave does not leave the device idle.
    if (each > 2 && blocks * splits > wave) splits = max(blocks * splits / wave * wave / blocks, divide_up(splits, 2));
    blocks *= splits;
  }
};

}  // namespace tensorkit::detail::cuda
