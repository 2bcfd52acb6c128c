#pragma once

// Writes the first half of a program for the tile kernel: the grid, the operands and the loads. CommandEncoder adds the
// commands.
//
// The pass's operands keep their indices in the program. Their addresses are left out, and are filled in for each
// launch, so that one encoded program serves every pass of the same shape, strides and alignment.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/schedule.hpp>
#include <tensorkit/backend/cuda/plan/shared_layout.hpp>
#include <tensorkit/backend/cuda/plan/thread_layout.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class Encoder {
 public:
  const Geometry& geometry;
  const Schedule& schedule;
  const SharedLayout shared_layout;
  Program& program;
  /// The pass's dimension for each tile dimension, from the innermost, or `none`.
  int dim_of[tile_rank] = {none, none, none, none};

  [[gnu::cold]] Encoder(const Geometry& planned, const Schedule& scheduled, ProgramBuffer& buffer)
      : geometry(planned),
        schedule(scheduled),
        shared_layout(geometry, schedule.tile, schedule.cluster),
        program(*reinterpret_cast<Program*>(buffer.program)),
        bytes_(buffer.bytes = 0) {
    const Pass& pass = geometry.pass;
    append<Program>(1);
    append<TileOperand>(SharedLayout::operand_bound(pass));
    choose_tile_dims();
    encode_grid();
    program.grid_strides_at = append<std::int64_t>(SharedLayout::operand_bound(pass) * program.grid_dims);
    for (int o = 0; o < pass.operands.size(); ++o) encode_operand(o);
    program.loads_at = bytes_;
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (geometry.is_loaded(o) && geometry.operands[o].load_owner == o) encode_load(o);
    }
  }

  /// Appends a zeroed table of `count` entries to the program, and returns its offset.
  template <class T>
  int append(int count) {
    const int at = bytes_;
    bytes_ += static_cast<int>(round_up(count * std::int64_t{sizeof(T)}, chunk_bytes));
    std::memset(program.table<std::byte>(at), 0, static_cast<std::size_t>(bytes_ - at));
    return at;
  }

  int bytes() const { return bytes_; }

  /// Returns the extent of a tile dimension, or 1 if it is not among the pass's dimensions `dims`.
  [[gnu::cold]] int extent(int tile_dim, DimSet dims = ~0U) const {
    return tile_dim < tile_rank && dim_of[tile_dim] != none && contains(dims, dim_of[tile_dim])
               ? program.full_extent[tile_dim]
               : 1;
  }

  /// Adds an operand that has `strides` along the pass's dimensions, and moves by `split_stride` from one split of a
  /// reduction to the next. Returns its index.
  [[gnu::cold]] int add_operand(const std::int64_t* strides, std::int64_t split_stride = 0) {
    const int o = program.operand_count++;
    for (int s = 0; s < tile_rank; ++s) program.operand(o).stride[s] = dim_of[s] == none ? 0 : strides[dim_of[s]];
    for (int g = 0; g < program.grid_dims; ++g) {
      const int d = grid_[g];
      grid_stride(o, g) = d == split ? split_stride : strides[d] * schedule.tile[d];
    }
    return o;
  }

  /// Adds an operand at the offset `base` in shared memory, and returns its index. The caller sets its pitches.
  [[gnu::cold]] int add_on_chip(std::int64_t base) {
    const int o = program.operand_count++;
    program.operand(o).is_on_chip = true;
    program.operand(o).base = static_cast<int>(base);
    return o;
  }

  [[gnu::cold]] void set_pitch(int o, int tile_dim, std::int64_t pitch) {
    program.operand(o).stride[tile_dim] = pitch;
    program.operand(o).pitch[tile_dim] = static_cast<int>(pitch);
  }

  [[gnu::cold]] std::int64_t& grid_stride(int o, int grid_dim) {
    return program.table<std::int64_t>(program.grid_strides_at)[o * program.grid_dims + grid_dim];
  }

 private:
  /// Stands for the index of the split in `grid_`, whose other entries are dimensions of the pass.
  static constexpr int split = max_rank;

  [[gnu::cold]] void choose_tile_dims() {
    const DimSet tile_dims = schedule.tile_dims_of(schedule.tile);
    int tile_dim = 0;
    for (int d = schedule.tile.size() - 1; d >= 0; --d) {
      if (contains(tile_dims, d)) dim_of[tile_dim++] = d;
    }
    for (int s = 0; s < tile_rank; ++s) {
      program.full_extent[s] = dim_of[s] == none ? 1 : static_cast<int>(schedule.tile[dim_of[s]]);
    }
    program.extent[unit_dim] = 1;
  }

  /// Returns a key that is lower for dimensions that should vary faster with the block index. Tiles that share sectors
  /// or halos should run close in time, so that the second finds them in the L2 cache.
  [[gnu::cold]] std::int64_t grid_order_key(int d) const {
    // The blocks of a cluster have consecutive indices.
    if (d == schedule.cluster_dim) return 0;
    std::int64_t nearest = std::int64_t{1} << 60;
    for (int o = 0; o < geometry.pass.operands.size(); ++o) {
      const OperandGeometry& operand = geometry.operands[o];
      if (!geometry.is_large(operand) || !contains(operand.varies, d)) continue;
      if (contains(shared_layout.operands[o].segments.segment_dims, d)) return schedule.tiles[d];
      nearest = min(nearest, abs(operand.strides[d]));
    }
    return (std::int64_t{1} << 32) + nearest;
  }

  [[gnu::cold]] void encode_grid() {
    std::int64_t keys[max_rank + 1] = {};
    int count = 0;
    for (const bool cross_tile : {false, true}) {
      program.block_dims = count;
      for (int d = schedule.tile.size() - 1; d >= 0; --d) {
        if (schedule.tiles[d] == 1 || contains(geometry.cross_tile, d) != cross_tile) continue;
        grid_[count++] = d;
        keys[d] = grid_order_key(d);
      }
      if (!cross_tile && schedule.splits > 1) grid_[count++] = split;
    }
    sort_by_keys(grid_ + program.block_dims, count - program.block_dims, keys);
    if (schedule.splits > 1) keys[split] = keys[grid_[program.block_dims]];
    sort_by_keys(grid_, program.block_dims, keys);

    program.grid_dims = count;
    program.grid_at = append<GridDim>(count);
    program.split_dim = none;
    program.splits = static_cast<int>(schedule.splits);
    program.reduction_tiles = static_cast<int>(schedule.reduction_tiles);
    program.cluster = schedule.cluster;
    for (int g = 0; g < count; ++g) {
      const int d = grid_[g];
      GridDim& dim = program.table<GridDim>(program.grid_at)[g];
      dim.count = static_cast<int>(d == split ? schedule.splits : schedule.tiles[d]);
      dim.by_count = Divider::by(dim.count);
      if (d == split) program.split_dim = g;
      for (int s = 0; s < tile_rank; ++s) {
        if (dim_of[s] != d) continue;
        dim.cut = static_cast<int>(dim.count * schedule.tile[d] - geometry.extents[d]) * tile_rank + s;
      }
    }
  }

  [[gnu::cold]] void encode_operand(int o) {
    const OperandLayout& placed = shared_layout.operands[o];
    const bool is_on_chip = geometry.pass.operands[o].place == PassOperand::Place::on_chip;
    TileOperand& operand = program.operand(is_on_chip ? add_on_chip(0) : add_operand(geometry.operands[o].strides));
    operand.base = static_cast<int>(placed.base);
    operand.bias = static_cast<int>(placed.bias & placed.phase_mask);
    operand.phase_mask = static_cast<std::uint8_t>(placed.phase_mask);
    operand.full_low = static_cast<int>(placed.segments.low);
    operand.full_high = static_cast<int>(placed.segments.high);
    for (int s = 0; s < tile_rank && dim_of[s] != none; ++s) {
      operand.pitch[s] = static_cast<int>(placed.pitch[dim_of[s]]);
      if (is_on_chip) operand.stride[s] = operand.pitch[s];
      if (contains(placed.segments.segment_dims, dim_of[s])) operand.segment_dims |= static_cast<std::uint8_t>(1U << s);
    }
  }

  [[gnu::cold]] void encode_load(int o) {
    const OperandGeometry& shape = geometry.operands[o];
    const Segments& segments = shared_layout.operands[o].segments;
    const TileOperand& operand = program.operand(o);
    Load& load = *program.table<Load>(append<Load>(1));

    // Phase 1: spread the segments over the layout. The outer loop takes the dimension with the most of them.
    ThreadLayoutPlan layout;
    int halo[tile_rank] = {};
    for (int s = 0; s < tile_rank && dim_of[s] != none; ++s) {
      const int d = dim_of[s];
      load.is_clipped |= shape.shift_high[d] != shape.shift_low[d];
      if (!contains(shape.varies & ~segments.segment_dims, d)) continue;
      halo[s] = static_cast<int>(shape.shift_high[d] - shape.shift_low[d]);
      layout.count[s] = extent(s) + halo[s];
      if (layout.outer == unit_dim || layout.count[s] > layout.count[layout.outer]) layout.outer = s;
      load.corner += shape.shift_low[d] * operand.stride[s];
      load.shared_corner += static_cast<int>(shape.shift_low[d]) * operand.pitch[s];
    }

    // Phase 2: size the teams. A team needs enough threads to coalesce, but few enough that each copies several chunks.
    const std::int64_t chunks = divide_up(segments.bytes() + shared_layout.operands[o].slack, chunk_bytes);
    const int outer_extent = layout.outer == unit_dim ? 1 : layout.count[layout.outer];
    int& team_size = layout.count[team_digit];
    const auto threads = static_cast<int>(
        min(max(power_of_two_below(segments.count * chunks / tuning::chunks_per_thread), warp_size), schedule.threads));
    // The Tensor Memory Accelerator serves blocks in turn, which would keep those of a cluster waiting for each other.
    load.is_bulk =
        schedule.gpu().has_bulk_copies && schedule.cluster == 1 && segments.bytes() >= tuning::min_bulk_bytes;
    program.has_bulk_loads |= load.is_bulk;
    team_size = load.is_bulk ? 1
                             : power_of_two_below(min(max(threads / segments.count, cache_line_bytes / chunk_bytes),
                                                      power_of_two_above(chunks)));
    layout.fill(load.is_bulk ? warp_size : threads, outer_extent);

    // Phase 3: interchange the loops if a thread has more segments than chunks of a segment. Its segments must then be
    // a multiple of `period` apart, so that all have the same alignment.
    const std::int64_t period = (operand.phase_mask + 1) >>
                                std::countr_zero(static_cast<std::uint64_t>(operand.stride[layout.outer % tile_rank] |
                                                                            (operand.phase_mask + 1)));
    const std::int64_t stride = round_up(layout.outer_increment(), period);
    if (!load.is_clipped && !load.is_bulk && layout.outer != unit_dim &&
        outer_extent / stride >= max(divide_up(chunks, team_size), 2)) {
      load.is_by_columns = true;
      layout.count[layout.outer] = static_cast<int>(stride);
    }
    load.layout = layout.encoded(schedule.threads, program.load_count++);
    for (int s = 0; s < tile_rank; ++s) load.layout.tile_dims[s].halo = halo[s];
    load.operand = o;
    load.outer_stride = operand.stride[layout.outer % tile_rank] * layout.outer_increment();
    load.outer_pitch = operand.pitch[layout.outer % tile_rank] * layout.outer_increment();
    load.lowest = shape.lowest;
    load.highest = shape.highest;
  }

  int& bytes_;
  /// The pass's dimension for each of the grid's dimensions.
  int grid_[max_rank + 1] = {};
};

}  // namespace tensorkit::detail::cuda
