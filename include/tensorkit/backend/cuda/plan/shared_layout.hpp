#pragma once

// Lays out a block's shared memory for a candidate tile, and estimates the tile's memory traffic.
//
// Shared memory holds the program, then the tiles of the inputs and the results that later steps read, and then the
// partial states of each reduction.
//
// Every input is loaded as segments: ranges of bytes that are copied whole, including small gaps. A tile of 8 x 64
// floats from a wide row-major matrix is 8 segments of 256 bytes. If the matrix is only 64 wide, it is one segment of
// 2048 bytes. Any strides fit this form, since at worst a segment is one element, so one copy routine serves all
// element types and layouts.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The division of an operand's tile into `count` segments.
struct Segments {
  /// The dimensions that lie within a segment.
  DimSet segment_dims = 0;
  std::int64_t count = 1;
  /// The range of bytes of a segment, counted from its first element. `low` is negative with a halo or a negative
  /// stride.
  std::int64_t low = 0;
  std::int64_t high = 0;

  Segments() = default;

  Segments(const OperandGeometry& operand, const Shape& tile, std::int64_t max_gap)
      : low(operand.shift_low[max_rank]), high(operand.shift_high[max_rank] + operand.size) {
    for (int k = 0; k < operand.rank; ++k) {
      const int d = operand.order[k];
      const std::int64_t stride = operand.strides[d];
      const std::int64_t first = operand.shift_low[d];
      const std::int64_t last = tile[d] - 1 + operand.shift_high[d];
      // Rows that would begin in the same banks stay separate segments, so that padding can be put between them.
      const bool shares_banks = operand.is_read_across && k > 0 && stride % (cache_line_bytes / 2) == 0;
      if (count > 1 || shares_banks || abs(stride) > bytes() + max_gap) {
        count *= last - first + 1;
        continue;
      }
      segment_dims |= 1U << d;
      low += min(first * stride, last * stride);
      high += max(first * stride, last * stride);
    }
  }

  std::int64_t bytes() const { return high - low; }
};

struct OperandLayout {
  Segments segments;
  /// These four become the fields of the same names in TileOperand, which give an element's offset in shared memory.
  std::int64_t pitch[max_rank] = {};
  std::int64_t base = 0;
  std::int64_t bias = 0;
  std::int64_t phase_mask = 0;
  /// The extra bytes that each segment needs if it may begin in the middle of a 16-byte chunk.
  std::int64_t slack = 0;
};

/// The space for a reduction's partials: one state for each result and each group of threads that contributes to it.
struct PartialsLayout {
  std::int64_t base = 0;
  std::int64_t capacity = 0;
  /// The offset of the states that the blocks of a cluster send to each other.
  std::int64_t cluster_base = 0;
  /// Whether the values of one result lie in more than one tile.
  bool spans_tiles = false;
};

class SharedLayout {
 public:
  OperandLayout operands[max_tile_operands];
  PartialsLayout partials[max_tile_steps];
  /// The estimated time for one tile, as an equivalent number of bytes moved.
  double cost = tuning::tile_cost;

  SharedLayout(const Geometry& geometry, const Shape& tile, int cluster)
      : geometry_(geometry), tile_(tile), bytes_(program_bytes(geometry, cluster)) {
    const Pass& pass = geometry.pass;
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (pass.operands[o].place == PassOperand::Place::on_chip) place_result(geometry.operands[o], operands[o]);
      if (geometry.is_loaded(o)) geometry.operands[o].load_owner == o ? place_input(o) : place_shifted_view(o);
    }
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      if (step.reduced_axis != none) place_partials(step, cluster, partials[s]);
      if (step.target == none) continue;
      const DimSet reduced = geometry.reduced_by(step);
      // A reduction stores its result once for all the tiles that it spans, so each tile bears a share of that cost.
      const auto share = static_cast<double>(product_over(tile, reduced)) /
                         static_cast<double>(product_over(geometry.extents, reduced));
      const Segments& segments = operands[step.target].segments = Segments(geometry.operands[step.target], tile, 0);
      cost += share * cost_of(geometry.operands[step.target], segments, tuning::written_segment_cost);
    }
  }

  std::int64_t bytes() const { return bytes_; }

  /// Returns the most operands that the program can have. Each reduction may add its partials in shared memory, its
  /// partials across blocks, and a position operand for its indices.
  static int operand_bound(const Pass& pass) {
    int count = pass.operands.size();
    for (const Step& step : pass.steps) count += step.reduced_axis == none ? 0 : 2 + step.info->needs_order;
    return count;
  }

  /// Returns the most commands that the program can have. A reduction adds a block reduce, or two in a cluster, and a
  /// result that goes both on chip and to memory adds a copy.
  static int command_bound(const Pass& pass, int cluster) {
    int count = 0;
    for (const Step& step : pass.steps) {
      count += (step.reduced_axis == none ? 1 : cluster > 1 ? 3 : 2) + (step.on_chip != none && step.target != none);
    }
    return count;
  }

  static std::int64_t program_bytes(const Geometry& geometry, int cluster) {
    const Pass& pass = geometry.pass;
    const auto times = [](int count, std::size_t size) {
      return round_up(count * static_cast<std::int64_t>(size), chunk_bytes);
    };
    int loads = 0;
    for (int o = 0; o < pass.operands.size(); ++o) loads += geometry.is_loaded(o);
    const int commands = command_bound(pass, cluster);
    const int grid_dims = pass.extents.size() + 1;
    return times(1, sizeof(Program)) + times(operand_bound(pass), sizeof(TileOperand)) +
           times(grid_dims, sizeof(GridDim)) + times(operand_bound(pass) * grid_dims, sizeof(std::int64_t)) +
           times(loads, sizeof(Load)) + times(commands, sizeof(Command)) +
           times(pass.slots.size() + commands - pass.steps.size(), sizeof(CommandSlot));
  }

 private:
  /// Reserves shared memory, and returns its offset.
  std::int64_t take(std::int64_t bytes, std::int64_t alignment = chunk_bytes) {
    const std::int64_t offset = round_up(bytes_, alignment);
    bytes_ = offset + bytes;
    return offset;
  }

  /// Rounds a pitch up to an odd number of 16-byte chunks, which spreads a column over the banks.
  static std::int64_t padded(std::int64_t bytes) { return round_up(bytes, chunk_bytes) | chunk_bytes; }

  void place_result(const OperandGeometry& operand, OperandLayout& placed) {
    std::int64_t bytes = operand.size;
    for (int k = 0; k < operand.rank; ++k) {
      const int d = operand.order[k];
      if (tile_[d] == 1) continue;
      placed.pitch[d] = bytes < 2 * chunk_bytes ? bytes : padded(bytes);
      bytes = placed.pitch[d] * tile_[d];
    }
    placed.base = take(bytes);
  }

  /// Returns whether every segment of every tile begins at a multiple of `alignment` in global memory.
  bool is_aligned(const OperandGeometry& operand, const Segments& segments, std::int64_t alignment) const {
    std::int64_t bits = operand.origin + segments.low;
    for (int d = 0; d < tile_.size(); ++d) {
      const bool is_in_segment = contains(segments.segment_dims, d);
      if (!is_in_segment || tile_[d] < geometry_.extents[d])
        bits |= operand.strides[d] * (is_in_segment ? tile_[d] : 1);
    }
    return bits % alignment == 0;
  }

  double cost_of(const OperandGeometry& operand, const Segments& segments, double segment_cost) const {
    const double ends = is_aligned(operand, segments, cache_line_bytes / 2) ? 1 : tuning::ragged_segment_factor;
    return static_cast<double>(segments.count) * (static_cast<double>(segments.bytes()) + ends * segment_cost);
  }

  /// Places an input's tile. Each segment keeps the low bits of its global address (its phase), because an asynchronous
  /// copy needs both ends aligned. Long segments keep their phase within a cache line, which is faster still.
  void place_input(int o) {
    const OperandGeometry& operand = geometry_.operands[o];
    OperandLayout& placed = operands[o];
    const Segments& segments = placed.segments = Segments(operand, tile_, tuning::max_gap_bytes);
    const bool is_padded = operand.is_read_across && segments.count > 1;
    const std::int64_t fewest_cache_lines = is_aligned(operand, segments, cache_line_bytes) ? 1 : 8;
    const std::int64_t phase =
        !is_padded && segments.bytes() >= fewest_cache_lines * cache_line_bytes ? cache_line_bytes : chunk_bytes;
    // Threads copy whole chunks, so two segments must never share one.
    placed.slack = is_aligned(operand, segments, chunk_bytes) ? 0 : chunk_bytes;
    std::int64_t bytes = round_up(segments.bytes(), chunk_bytes) + placed.slack;
    std::int64_t corner = segments.low;
    placed.bias = segments.low;
    for (int k = 0; k < operand.rank; ++k) {
      const int d = operand.order[k];
      const std::int64_t extent = tile_[d] + operand.shift_high[d] - operand.shift_low[d];
      if (contains(segments.segment_dims, d)) {
        placed.pitch[d] = operand.strides[d];
      } else if (extent > 1) {
        // Take the least pitch that clears the earlier segments and has the same phase as the global stride.
        placed.pitch[d] = bytes + ((operand.strides[d] - bytes) & (phase - 1));
        if (is_padded && placed.pitch[d] % chunk_bytes == 0) placed.pitch[d] = padded(placed.pitch[d]);
        bytes += placed.pitch[d] * (extent - 1);
        corner += operand.shift_low[d] * placed.pitch[d];
        placed.bias += operand.shift_low[d] * operand.strides[d];
      }
    }
    placed.phase_mask = phase - 1;
    placed.base = take(bytes + (is_aligned(operand, segments, phase) ? 0 : phase), phase) - corner;
    cost += cost_of(operand, segments, tuning::segment_cost);
  }

  /// Places a view inside the tile that its load's owner brings in.
  void place_shifted_view(int o) {
    const OperandGeometry& operand = geometry_.operands[o];
    OperandLayout& placed = operands[o] = operands[operand.load_owner];
    placed.base += operand.shift[max_rank];
    for (int d = 0; d < tile_.size(); ++d) placed.base += operand.shift[d] * placed.pitch[d];
    placed.bias -= operand.origin - geometry_.operands[operand.load_owner].origin;
  }

  void place_partials(const Step& step, int cluster, PartialsLayout& placed) {
    DimSet reduced = geometry_.reduced_by(step);
    const std::int64_t results = product_over(tile_, geometry_.kept_by(step));
    const std::int64_t size = step.info->state_size;
    placed.spans_tiles = product_over(tile_, reduced) < product_over(geometry_.extents, reduced);
    // A thread's two loops can cover the two longest reduced dimensions, or only one if the reducer must see its values
    // in order. Each index along any other reduced dimension needs its own partial.
    for (int loops = step.info->needs_order ? 1 : 2; loops > 0 && reduced != 0; --loops) {
      int longest = std::countr_zero(reduced);
      for (int d = longest; d < tile_.size(); ++d)
        longest = contains(reduced, d) && tile_[d] > tile_[longest] ? d : longest;
      reduced &= ~(1U << longest);
    }
    const std::int64_t parts = product_over(tile_, reduced);
    const std::int64_t needed = placed.spans_tiles || parts > 1 ? results * parts : 0;
    placed.capacity = max(needed, min(tuning::min_threads, tuning::min_threads * chunk_bytes / size));
    placed.base = take(placed.capacity * size);
    if (cluster > 1) placed.cluster_base = take(results * cluster * size);
    cost += static_cast<double>(needed * size) * tuning::state_byte_cost;
  }

  const Geometry& geometry_;
  const Shape& tile_;
  std::int64_t bytes_;
};

}  // namespace tensorkit::detail::cuda
