#pragma once

// The first phase of planning a launch: the facts about a pass that hold for any tile.
//
// The planner groups a pass's dimensions into three axes, but an operand need not have a single stride along an axis.
// This back end therefore works on the dimensions themselves, where strides describe every operand.
//
// This phase also finds inputs that are slightly shifted views of one tensor. In x[1:] - x[:-1], for example, one load
// with a halo of one element serves both views, which halves the traffic.

#include <bit>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// Returns the greatest power of two that is at most `n`, or 1 if `n` is less than 1.
inline int power_of_two_below(std::int64_t n) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(max(n, 1))));
}
inline int power_of_two_above(std::int64_t n) { return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(n))); }

inline std::int64_t product_over(const Shape& extents, DimSet dims) {
  std::int64_t product = 1;
  for (int d = 0; d < extents.size(); ++d) product *= contains(dims, d) ? extents[d] : 1;
  return product;
}

struct OperandGeometry {
  /// The origin and strides are in bytes, except that a position operand (a computed index) has its own units.
  std::int64_t origin;
  std::int64_t strides[max_rank];
  std::int64_t size;
  /// The total size of the operand's distinct elements, or 0 if it is not in global memory.
  std::int64_t bytes;
  DimSet varies;
  /// The `rank` dimensions along which the operand varies, in order of increasing stride.
  int order[max_rank];
  int rank;
  /// Whether a warp will read across the operand's rows, as in a transpose. If so, the rows must begin in different
  /// banks of shared memory.
  bool is_read_across;

  /// The input whose load brings this one in, which is normally the operand itself.
  int load_owner;
  /// The distance from the load's owner to this operand: a number of elements along each dimension, and in the last
  /// entry a remainder in bytes.
  std::int64_t shift[max_rank + 1];
  /// For the owner of a load, the least and greatest shifts of the views that share it. They give the halo.
  std::int64_t shift_low[max_rank + 1];
  std::int64_t shift_high[max_rank + 1];
  /// The range of bytes, counted from the origin, that the operand and those views cover.
  std::int64_t lowest;
  std::int64_t highest;
};

class Geometry {
 public:
  const Pass& pass;
  /// The iteration space. An empty reduction must still write its identity, so it gets extents of 1 and sets
  /// `is_empty`.
  Shape extents;
  bool is_empty;
  /// The dimensions that each tile must span, because a result that is reduced along them is used within the pass.
  DimSet untiled;
  /// The reduced dimensions along which partial results are carried from one tile to the next.
  DimSet cross_tile;
  /// The dimensions along which views that share a load are shifted.
  DimSet haloed = 0;
  std::int64_t largest_bytes = 0;
  OperandGeometry operands[max_tile_operands];

  explicit Geometry(const Pass& planned)
      : pass(planned),
        extents(pass.extents),
        is_empty(pass.numel() == 0),
        untiled(dims_of(pass.untiled_axes())),
        cross_tile(pass.cross_tile_axis == none ? 0 : dims_of(1U << pass.cross_tile_axis)) {
    for (int d = 0; d < extents.size(); ++d) extents[d] = is_empty && contains(cross_tile, d) ? 1 : extents[d];
    for (int o = 0; o < pass.operands.size(); ++o) describe(o);
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (!is_loaded(o)) continue;
      operands[o].is_read_across = is_read_across(operands[o]);
      for (int c = 0; c < o && untiled == 0; ++c) {
        if (share_load(o, c)) break;
      }
    }
  }

  DimSet dims_of(AxisSet axes) const {
    DimSet dims = 0;
    for (int a = 0; a < axis_count; ++a) {
      if (contains(axes, a)) dims |= first_members(pass.axes[a].dim_count) << pass.axes[a].first_dim;
    }
    return dims;
  }

  DimSet reduced_by(const Step& step) const { return step.reduced_axis == none ? 0 : dims_of(1U << step.reduced_axis); }
  DimSet kept_by(const Step& step) const { return dims_of(step.result_axes()); }

  bool is_loaded(int o) const {
    return pass.operands[o].place == PassOperand::Place::memory && pass.operands[o].is_read && !is_empty;
  }

  /// Returns whether an operand is big enough, beside the pass's largest, for its access pattern to matter.
  bool is_large(const OperandGeometry& operand) const { return operand.rank > 0 && 8 * operand.bytes > largest_bytes; }

 private:
  void describe(int o) {
    const PassOperand& given = pass.operands[o];
    const bool is_in_memory = given.place == PassOperand::Place::memory;
    OperandGeometry& operand = operands[o] = {};
    operand.size = operand.highest = given.size;
    operand.origin = given.origin * (is_in_memory ? given.size : 1);
    operand.load_owner = o;
    std::int64_t keys[max_rank] = {};
    for (int d = extents.size() - 1; d >= 0; --d) {
      if (given.strides[d] == 0 || extents[d] <= 1) continue;
      operand.strides[d] = given.strides[d] * (is_in_memory ? given.size : 1);
      operand.varies |= 1U << d;
      operand.order[operand.rank++] = d;
      keys[d] = is_in_memory ? abs(operand.strides[d]) : 0;
      if (is_in_memory)
        (given.strides[d] < 0 ? operand.lowest : operand.highest) += operand.strides[d] * (extents[d] - 1);
    }
    sort_by_keys(operand.order, operand.rank, keys);
    operand.bytes = is_in_memory ? product_over(extents, operand.varies) * operand.size : 0;
    largest_bytes = max(largest_bytes, operand.bytes);
  }

  /// Threads are laid out to coalesce the stores of a large output, so they read across an input that has another
  /// innermost dimension. An input that is broadcast may be read in any direction, and many times over.
  bool is_read_across(const OperandGeometry& operand) const {
    if (operand.rank < 2) return false;
    for (const Step& step : pass.steps) {
      if (step.target == none || !is_large(operands[step.target])) continue;
      if (operands[step.target].order[0] != operand.order[0]) return true;
    }
    return product_over(extents, ~operand.varies) >= 8;
  }

  /// Makes input `o` share the load of input `c` if it is the same view shifted a little. Returns whether it did.
  bool share_load(int o, int c) {
    OperandGeometry& view = operands[o];
    OperandGeometry& owner = operands[c];
    const std::int64_t distance = view.origin - owner.origin;
    // Views whose ranges overlap are in one allocation, so it is safe to read everything between them.
    if (!is_loaded(c) || owner.load_owner != c || view.size != owner.size ||
        pass.operands[o].temporary != pass.operands[c].temporary || abs(distance) >= view.highest - view.lowest ||
        std::memcmp(view.strides, owner.strides, sizeof(view.strides)) != 0) {
      return false;
    }
    // Express the distance as whole strides, from the longest down, until only a few bytes remain.
    std::int64_t shift[max_rank + 1] = {};
    std::int64_t& rest = shift[max_rank] = distance;
    DimSet shifted = haloed;
    for (int k = view.rank - 1; k >= 0 && abs(rest) > tuning::max_halo_bytes; --k) {
      const int d = view.order[k];
      const std::int64_t stride = view.strides[d];
      shift[d] = (2 * rest + (rest < 0 ? -1 : 1) * abs(stride)) / (2 * stride);
      if (abs(shift[d]) > tuning::max_halo_segments) return false;
      rest -= shift[d] * stride;
      shifted |= shift[d] != 0 ? 1U << d : 0;
    }
    if (abs(rest) > tuning::max_halo_bytes || std::popcount(shifted) > tile_rank / 2) return false;
    haloed = shifted;
    view.load_owner = c;
    for (int d = 0; d <= max_rank; ++d) {
      view.shift[d] = shift[d];
      owner.shift_low[d] = min(owner.shift_low[d], shift[d]);
      owner.shift_high[d] = max(owner.shift_high[d], shift[d]);
    }
    owner.lowest = min(owner.lowest, distance + view.lowest);
    owner.highest = max(owner.highest, distance + view.highest);
    return true;
  }
};

/// Whether the instructions of a pass matter beside its bytes. The tile kernel, which adds the most of its own to each
/// element, is then the slowest. With `rereads`, a tensor counts once for each step that reads it.
inline bool is_bound_by_instructions(const Pass& pass, bool rereads = false) {
  double instructions = 0;
  for (const Step& step : pass.steps) {
    if (step.dims != first_members(pass.extents.size())) continue;
    instructions +=
        step.info->cost + tuning::step_cost + std::popcount(step.info->outline.positions) * tuning::position_cost;
  }
  double bytes = 0;
  for (int o = 0; o < pass.operands.size(); ++o) {
    const PassOperand& operand = pass.operands[o];
    if (operand.place != PassOperand::Place::memory) continue;
    DimSet dims = 0;
    for (int d = 0; d < pass.extents.size(); ++d) dims |= operand.strides[d] != 0 ? 1U << d : 0;
    int readings = 0;
    for (const std::uint8_t slot : pass.slots) readings += rereads && slot == o ? 1 : 0;
    bytes += static_cast<double>(product_over(pass.extents, dims) * operand.size * max(readings, 1));
  }
  return instructions * static_cast<double>(pass.extents.numel()) >= tuning::instructions_that_matter * bytes;
}

}  // namespace tensorkit::detail::cuda
