#pragma once

// Where each operand's tile lies in shared memory, and how it gets there. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit::detail {

inline int power_of_two_below(std::int64_t n) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(greater(n, 1))));
}
inline int power_of_two_above(std::int64_t n) { return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(n))); }

struct OperandLayout {
  /// An address and strides in bytes, or a position and its strides.
  std::int64_t origin;
  std::int64_t strides[max_rank];
  std::int64_t step[axis_count];  // 0 along an irregular axis
  /// In bytes; `tile` is negative if it has no place in shared memory.
  int tile;
  int pitch[axis_count];
  int phase_mask;  // the bits of its address that a tile of chunks keeps
  /// A tile is moved in lines along `order[0]`. An axis outside `counted` is broadcast, or is part of a longer line.
  Transfer transfer;
  std::uint8_t size;
  std::uint8_t order[axis_count];
  std::uint8_t counted;
  std::uint8_t irregular;
  std::uint8_t log_width;  // of the elements in one unit
  int count[2];            // units in a line, and lines along `order[1]`
};

/// The program comes first in shared memory, and then the tiles.
class SharedLayout {
 public:
  OperandLayout operands[max_operands];
  int states[max_steps];

  SharedLayout(const Pass& pass, const Tile& tile, int cluster)
      : pass_(pass), tile_(tile), bytes_(program_bytes(pass)) {
    for (int o = 0; o < pass.operands.size(); ++o) place(pass.operands[o], operands[o]);
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      if (step.target != none) place_target(step);
      const std::int64_t rows = tile.numel(step.result_axes());
      const std::int64_t cells =
          greater(rows, gpu_tuning::max_threads / warp_size) + (cluster > 1 ? rows * cluster : 0);
      states[s] = take(cells * step.info->state_size);
    }
  }

  std::int64_t bytes() const { return bytes_; }

  static std::int64_t program_bytes(const Pass& pass) {
    const auto times = [](int count, std::size_t size) {
      return round_up(count * static_cast<std::int64_t>(size), chunk_bytes);
    };
    int irregular = 0;
    for (const PassOperand& operand : pass.operands) irregular += operand.irregular != 0;
    return times(1, sizeof(GpuProgram)) + times(pass.operands.size(), sizeof(GpuOperand)) +
           times(pass.steps.size(), sizeof(GpuStep)) + times(pass.slots.size(), sizeof(GpuSlot)) +
           times(irregular, sizeof(PassOperand::strides)) + times(irregular > 0 ? max_rank : 0, sizeof(GpuDim));
  }

 private:
  using Place = PassOperand::Place;

  int take(std::int64_t bytes) {
    const std::int64_t offset = bytes_;
    bytes_ += round_up(bytes, chunk_bytes);
    return static_cast<int>(offset);
  }

  void place(const PassOperand& operand, OperandLayout& placed) {
    const std::int64_t scale = operand.place == Place::memory ? operand.size : 1;
    placed = {};
    placed.origin = operand.origin * scale;
    placed.size = operand.place == Place::position ? 8 : operand.size;
    placed.tile = none;
    placed.counted = static_cast<std::uint8_t>(operand.varies);
    placed.irregular = static_cast<std::uint8_t>(operand.irregular);
    const AxisOrder order(operand);
    for (int d = 0; d < max_rank; ++d) placed.strides[d] = operand.strides[d] * scale;
    for (int a = 0; a < axis_count; ++a) {
      placed.step[a] = contains(operand.irregular, a) ? 0 : operand.step[a] * scale;
      placed.order[a] = static_cast<std::uint8_t>(order.axis[a]);
    }
    if (operand.place == Place::on_chip) {
      place_units(placed, Transfer::unmoved);
    } else if (operand.place == Place::position) {
      if (operand.irregular != 0) place_units(placed, Transfer::numbers);
    } else if (operand.is_read && !place_chunks(operand, placed)) {
      if (has_aligned_pieces(operand, placed)) {
        placed.log_width =
            static_cast<std::uint8_t>(std::countr_zero(static_cast<unsigned>(chunk_bytes / placed.size)));
      }
      place_units(placed, Transfer::units);
    }
  }

  /// A target that later steps read, or that strides cannot describe, is assembled on chip.
  void place_target(const Step& step) {
    OperandLayout& target = operands[step.target];
    if (step.on_chip == none) {
      if (target.irregular != 0) place_units(target, Transfer::store);
      return;
    }
    const OperandLayout& result = operands[step.on_chip];
    target.transfer = Transfer::store;
    target.tile = result.tile;
    for (int a = 0; a < axis_count; ++a) target.pitch[a] = result.pitch[a];
    count_units(target);
  }

  std::int64_t counted_extent(const OperandLayout& placed, int place) const {
    return contains(placed.counted, placed.order[place]) ? tile_.extent[placed.order[place]] : 1;
  }

  void count_units(OperandLayout& placed) const {
    placed.count[0] = static_cast<int>(counted_extent(placed, 0) >> placed.log_width);
    placed.count[1] = static_cast<int>(counted_extent(placed, 1));
  }

  /// Lines start 16 bytes past a multiple of 128 from each other, which spreads a column over the memory banks.
  static std::int64_t padded(std::int64_t line_bytes) {
    const std::int64_t bytes = round_up(line_bytes, chunk_bytes);
    return bytes % 128 == 0 ? bytes + chunk_bytes : bytes;
  }

  void place_units(OperandLayout& placed, Transfer transfer) {
    placed.transfer = transfer;
    std::int64_t bytes = placed.size;
    for (const int a : placed.order) {
      if (!contains(placed.counted, a)) continue;
      placed.pitch[a] = static_cast<int>(bytes);
      bytes *= tile_.extent[a];
      if (bytes >= 2 * chunk_bytes) bytes = padded(bytes);
    }
    placed.tile = take(bytes);
    count_units(placed);
  }

  bool is_aligned_except(const OperandLayout& placed, int dim) const {
    for (int d = 0; d < pass_.extents.size(); ++d) {
      if (d != dim && placed.strides[d] % chunk_bytes != 0) return false;
    }
    return true;
  }

  /// Whether the line's axis, though irregular, is made of aligned 16-byte pieces.
  bool has_aligned_pieces(const PassOperand& operand, const OperandLayout& placed) const {
    const int a = placed.order[0];
    const int inner = pass_.axes[a].first_dim + pass_.axes[a].dim_count - 1;
    return operand.step[a] == 1 && placed.origin % chunk_bytes == 0 && is_aligned_except(placed, inner) &&
           pass_.extents[inner] * placed.size % chunk_bytes == 0 && tile_.extent[a] * placed.size % chunk_bytes == 0;
  }

  bool place_chunks(const PassOperand& operand, OperandLayout& placed) {
    // A line goes on through further axes for as long as they are contiguous and the tile spans them.
    int joined = 0;
    std::int64_t line_bytes = placed.size;
    while (joined < axis_count && placed.step[placed.order[joined]] == line_bytes) {
      const int a = placed.order[joined++];
      line_bytes *= tile_.extent[a];
      if (tile_.extent[a] < pass_.axes[a].extent) break;
    }
    if (line_bytes < 2 * chunk_bytes) return false;
    bool aligned = placed.origin % chunk_bytes == 0;
    for (int i = joined; i < axis_count; ++i) aligned &= placed.step[placed.order[i]] % chunk_bytes == 0;
    for (int a = 0; a < axis_count; ++a) {
      const Axis& axis = pass_.axes[a];
      for (int d = axis.first_dim; d < axis.first_dim + axis.dim_count && contains(operand.irregular, a); ++d) {
        if (placed.strides[d] % chunk_bytes != 0) return false;  // no pitch would keep each line's phase
      }
    }
    const int line_axis = placed.order[joined - 1];
    aligned &= line_bytes % chunk_bytes == 0 || tile_.extent[line_axis] == pass_.axes[line_axis].extent;

    placed.transfer = Transfer::chunks;
    // Room for the chunks that a line shares with its neighbours in memory.
    std::int64_t bytes = line_bytes + (aligned ? 0 : 2 * chunk_bytes);
    for (int i = 0; i < axis_count; ++i) {
      const int a = placed.order[i];
      if (i < joined) {
        placed.pitch[a] = static_cast<int>(placed.step[a]);
        if (a != line_axis) placed.counted &= static_cast<std::uint8_t>(~(1U << a));
      } else if (contains(placed.counted, a)) {
        const std::int64_t pitch = padded(bytes) + (placed.step[a] & (chunk_bytes - 1));
        placed.pitch[a] = static_cast<int>(pitch);
        bytes = pitch * tile_.extent[a];
      }
    }
    const bool is_one_long_line = (placed.counted & ~(1U << line_axis)) == 0 && line_bytes >= 8 * cache_line_bytes;
    placed.phase_mask = (is_one_long_line ? cache_line_bytes : chunk_bytes) - 1;
    bytes_ = round_up(bytes_, cache_line_bytes);
    placed.tile = take(bytes + (is_one_long_line ? cache_line_bytes : 0));
    std::swap(placed.order[0], placed.order[joined - 1]);
    count_units(placed);
    return true;
  }

  const Pass& pass_;
  const Tile& tile_;
  std::int64_t bytes_;
};

}  // namespace tensorkit::detail
