#pragma once

// Where each operand's tile lies in shared memory, and what it costs to move. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// An operand's tile as lines: ranges of bytes that each hold all elements along the `joined` dimensions. Any strides
/// fit this form. At worst a line is one element.
struct Segments {
  DimSet segment_dims = 0;
  std::int64_t count = 1;
  /// From a line's first element.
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
  /// As in TileOperand.
  std::int64_t pitch[max_rank] = {};
  std::int64_t base = 0;
  std::int64_t bias = 0;
  std::int64_t phase_mask = 0;
  /// What a line may add to its length by not being aligned.
  std::int64_t slack = 0;
};

/// Room for a reduction's states, one for each result and each group of threads that has a part in it.
struct PartialsLayout {
  std::int64_t base = 0;
  std::int64_t capacity = 0;
  /// Those that the blocks of a cluster send each other.
  std::int64_t cluster_base = 0;
  /// A result takes more than one tile.
  bool spans_tiles = false;
};

/// The program comes first in shared memory, and then the tiles.
class SharedLayout {
 public:
  OperandLayout operands[max_operands];
  PartialsLayout partials[max_steps];
  /// The time that a tile takes, as so many bytes moved.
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
      const auto share = static_cast<double>(product_over(tile, reduced)) /
                         static_cast<double>(product_over(geometry.extents, reduced));
      const Segments& segments = operands[step.target].segments = Segments(geometry.operands[step.target], tile, 0);
      cost += share * cost_of(geometry.operands[step.target], segments, tuning::written_segment_cost);
    }
  }

  std::int64_t bytes() const { return bytes_; }

  /// The most operands that the program may have: a reduction adds its cells, its partial results and its index.
  static int operand_bound(const Pass& pass) {
    int count = pass.operands.size();
    for (const Step& step : pass.steps) count += step.reduced_axis == none ? 0 : 2 + step.info->needs_order;
    return count;
  }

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
  std::int64_t take(std::int64_t bytes, std::int64_t alignment = chunk_bytes) {
    const std::int64_t offset = round_up(bytes_, alignment);
    bytes_ = offset + bytes;
    return offset;
  }

  /// An odd number of chunks, which spreads a column over the memory banks.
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

  /// Whether every line of every tile begins at a multiple of `alignment`.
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

  /// A line keeps the low bits of its address, so that it can be copied in chunks.
  void place_input(int o) {
    const OperandGeometry& operand = geometry_.operands[o];
    OperandLayout& placed = operands[o];
    const Segments& segments = placed.segments = Segments(operand, tile_, tuning::max_gap_bytes);
    const bool is_padded = operand.is_read_across && segments.count > 1;
    const std::int64_t fewest_cache_lines = is_aligned(operand, segments, cache_line_bytes) ? 1 : 8;
    const std::int64_t phase =
        !is_padded && segments.bytes() >= fewest_cache_lines * cache_line_bytes ? cache_line_bytes : chunk_bytes;
    // Lines must not share a chunk.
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
    // A thread runs along one reduced dimension and sweeps another. Each place along any more has its own state.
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
