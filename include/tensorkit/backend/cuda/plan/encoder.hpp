#pragma once

// Writes a scheduled pass as a program for the tile kernel. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/layout.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/schedule.hpp>
#include <tensorkit/backend/cuda/plan/walk_plan.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The grid, the operands and the loads. The pass's operands keep their numbers, and their origins are left out.
class Encoder {
 public:
  const Geometry& geometry;
  const Schedule& schedule;
  const SharedLayout layout;
  Program& program;
  /// The dimension of each side, or `none`.
  int dim_of[side_count] = {none, none, none, none};

  Encoder(const Geometry& planned, const Schedule& scheduled, TileLaunch& launch)
      : geometry(planned),
        schedule(scheduled),
        layout(geometry, schedule.tile, schedule.cluster),
        program(*reinterpret_cast<Program*>(launch.program)),
        bytes_(launch.program_bytes = 0) {
    const Pass& pass = geometry.pass;
    append<Program>(1);
    append<TileOperand>(SharedLayout::operand_bound(pass));
    choose_sides();
    encode_grid();
    program.jumps_at = append<std::int64_t>(SharedLayout::operand_bound(pass) * program.grid_dims);
    for (int o = 0; o < pass.operands.size(); ++o) encode_operand(o);
    program.loads_at = bytes_;
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (geometry.is_loaded(o) && geometry.operands[o].carrier == o) encode_load(o);
    }
  }

  /// Returns where the new table, which is zeroed, begins.
  template <class T>
  int append(int count) {
    const int at = bytes_;
    bytes_ += static_cast<int>(round_up(count * std::int64_t{sizeof(T)}, chunk_bytes));
    std::memset(program.table<std::byte>(at), 0, static_cast<std::size_t>(bytes_ - at));
    return at;
  }

  int bytes() const { return bytes_; }

  /// The tile's extent along a side, or 1 if that is not among `dims`.
  int extent(int side, DimSet dims = ~0U) const {
    return side < side_count && dim_of[side] != none && contains(dims, dim_of[side]) ? program.full_extent[side] : 1;
  }

  /// Adds an operand that has `strides` over the dimensions, and `split_stride` from one split to the next.
  int add_operand(const std::int64_t* strides, std::int64_t split_stride = 0) {
    const int o = program.operand_count++;
    for (int s = 0; s < side_count; ++s) program.operand(o).step[s] = dim_of[s] == none ? 0 : strides[dim_of[s]];
    for (int g = 0; g < program.grid_dims; ++g) {
      const int d = grid_[g];
      jump(o, g) = d == split ? split_stride : strides[d] * schedule.tile[d];
    }
    return o;
  }

  /// Adds an operand in shared memory, whose strides are still to be set.
  int add_on_chip(std::int64_t base) {
    const int o = program.operand_count++;
    program.operand(o).is_on_chip = true;
    program.operand(o).base = static_cast<int>(base);
    return o;
  }

  void set_pitch(int o, int side, std::int64_t pitch) {
    program.operand(o).step[side] = pitch;
    program.operand(o).pitch[side] = static_cast<int>(pitch);
  }

  std::int64_t& jump(int o, int grid_dim) {
    return program.table<std::int64_t>(program.jumps_at)[o * program.grid_dims + grid_dim];
  }

 private:
  /// Stands for the splits among the grid's dimensions.
  static constexpr int split = max_rank;

  void choose_sides() {
    const DimSet sides = schedule.sides_of(schedule.tile);
    int side = 0;
    for (int d = schedule.tile.size() - 1; d >= 0; --d) {
      if (contains(sides, d)) dim_of[side++] = d;
    }
    for (int s = 0; s < side_count; ++s) {
      program.full_extent[s] = dim_of[s] == none ? 1 : static_cast<int>(schedule.tile[dim_of[s]]);
    }
    program.extent[no_side] = 1;
  }

  /// Tiles that share sectors or halos should run close in time, so that the second finds them in the cache.
  std::int64_t urgency(int d) const {
    if (d == schedule.shared_dim) return 0;  // a cluster's blocks are consecutive
    std::int64_t nearest = std::int64_t{1} << 60;
    for (int o = 0; o < geometry.pass.operands.size(); ++o) {
      const OperandGeometry& operand = geometry.operands[o];
      if (!geometry.is_large(operand) || !contains(operand.varies, d)) continue;
      if (contains(layout.operands[o].lines.joined, d)) return schedule.tiles[d];
      nearest = min(nearest, abs(operand.strides[d]));
    }
    return (std::int64_t{1} << 32) + nearest;
  }

  void encode_grid() {
    std::int64_t keys[max_rank + 1];
    int count = 0;
    for (const bool streamed : {false, true}) {
      program.block_dims = count;
      for (int d = schedule.tile.size() - 1; d >= 0; --d) {
        if (schedule.tiles[d] == 1 || contains(geometry.streamed, d) != streamed) continue;
        grid_[count++] = d;
        keys[d] = urgency(d);
      }
      if (!streamed && schedule.splits > 1) grid_[count++] = split;
    }
    sort_by_keys(grid_ + program.block_dims, count - program.block_dims, keys);
    if (schedule.splits > 1) keys[split] = keys[grid_[program.block_dims]];
    sort_by_keys(grid_, program.block_dims, keys);

    program.grid_dims = count;
    program.grid_at = append<GridDim>(count);
    program.split_dim = none;
    program.splits = static_cast<int>(schedule.splits);
    program.streamed_tiles = static_cast<int>(schedule.streamed_tiles);
    program.cluster = schedule.cluster;
    for (int g = 0; g < count; ++g) {
      const int d = grid_[g];
      GridDim& dim = program.table<GridDim>(program.grid_at)[g];
      dim.count = static_cast<int>(d == split ? schedule.splits : schedule.tiles[d]);
      dim.by_count = Divider::by(dim.count);
      if (d == split) program.split_dim = g;
      for (int s = 0; s < side_count; ++s) {
        if (dim_of[s] != d) continue;
        dim.cut = static_cast<int>(dim.count * schedule.tile[d] - geometry.extents[d]) * side_count + s;
      }
    }
  }

  void encode_operand(int o) {
    const OperandLayout& placed = layout.operands[o];
    const bool is_on_chip = geometry.pass.operands[o].place == PassOperand::Place::on_chip;
    TileOperand& operand = program.operand(is_on_chip ? add_on_chip(0) : add_operand(geometry.operands[o].strides));
    operand.base = static_cast<int>(placed.base);
    operand.bias = static_cast<int>(placed.bias & placed.phase_mask);
    operand.phase_mask = static_cast<std::uint8_t>(placed.phase_mask);
    operand.full_low = static_cast<int>(placed.lines.low);
    operand.full_high = static_cast<int>(placed.lines.high);
    for (int s = 0; s < side_count && dim_of[s] != none; ++s) {
      operand.pitch[s] = static_cast<int>(placed.pitch[dim_of[s]]);
      if (is_on_chip) operand.step[s] = operand.pitch[s];
      if (contains(placed.lines.joined, dim_of[s])) operand.joined |= static_cast<std::uint8_t>(1U << s);
    }
  }

  void encode_load(int o) {
    const OperandGeometry& shape = geometry.operands[o];
    const Lines& lines = layout.operands[o].lines;
    const TileOperand& operand = program.operand(o);
    Load& load = *program.table<Load>(append<Load>(1));
    Walk walk;
    int halo[side_count] = {};
    for (int s = 0; s < side_count && dim_of[s] != none; ++s) {
      const int d = dim_of[s];
      load.is_guarded |= shape.shift_high[d] != shape.shift_low[d];
      if (!contains(shape.varies & ~lines.joined, d)) continue;
      halo[s] = static_cast<int>(shape.shift_high[d] - shape.shift_low[d]);
      walk.count[s] = extent(s) + halo[s];
      if (walk.sweep == no_side || walk.count[s] > walk.count[walk.sweep]) walk.sweep = s;
      load.corner += shape.shift_low[d] * operand.step[s];
      load.shared_corner += static_cast<int>(shape.shift_low[d]) * operand.pitch[s];
    }
    // Enough lanes on a line to coalesce, but few enough that each has several chunks for its arithmetic.
    const std::int64_t chunks = divide_up(lines.bytes() + layout.operands[o].slack, chunk_bytes);
    const int sweep_extent = walk.sweep == no_side ? 1 : walk.count[walk.sweep];
    int& lanes = walk.count[Walk::lane];
    const auto threads = static_cast<int>(
        min(max(power_of_two_below(lines.count * chunks / tuning::chunks_per_thread), warp_size), schedule.threads));
    // The engine serves blocks in turn, which would keep those of a cluster waiting for each other.
    load.is_bulk = schedule.gpu().has_bulk_copies && schedule.cluster == 1 && lines.bytes() >= tuning::min_bulk_bytes;
    program.has_bulk_loads |= load.is_bulk;
    lanes = load.is_bulk ? 1
                         : power_of_two_below(min(max(threads / lines.count, cache_line_bytes / chunk_bytes),
                                                  power_of_two_above(chunks)));
    walk.fill(load.is_bulk ? warp_size : threads, sweep_extent);
    // Lines this far apart begin at the same place in a chunk or a cache line.
    const std::int64_t period =
        (operand.phase_mask + 1) >>
        std::countr_zero(static_cast<std::uint64_t>(operand.step[walk.sweep % side_count] | (operand.phase_mask + 1)));
    const std::int64_t stride = round_up(walk.sweep_stride(), period);
    if (!load.is_guarded && !load.is_bulk && walk.sweep != no_side &&
        sweep_extent / stride >= max(divide_up(chunks, lanes), 2)) {
      load.is_by_columns = true;
      walk.count[walk.sweep] = static_cast<int>(stride);
    }
    load.walk = walk.encoded(schedule.threads, program.load_count++);
    for (int s = 0; s < side_count; ++s) load.walk.sides[s].halo = halo[s];
    load.operand = o;
    load.sweep_step = operand.step[walk.sweep % side_count] * walk.sweep_stride();
    load.sweep_pitch = operand.pitch[walk.sweep % side_count] * walk.sweep_stride();
    load.lowest = shape.lowest;
    load.highest = shape.highest;
  }

  int& bytes_;
  int grid_[max_rank + 1] = {};
};

}  // namespace tensorkit::detail::cuda
