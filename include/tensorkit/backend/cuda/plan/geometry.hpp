#pragma once

// What the GPU's planning needs to know of a pass, whatever the tile. It works on dimensions rather than axes, so that
// strides describe every operand.

#include <bit>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

inline int power_of_two_below(std::int64_t n) {
  return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(max(n, 1))));
}
inline int power_of_two_above(std::int64_t n) { return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(n))); }

inline std::int64_t product_over(const Shape& extents, DimSet dims) {
  std::int64_t product = 1;
  for (int d = 0; d < extents.size(); ++d) product *= contains(dims, d) ? extents[d] : 1;
  return product;
}

/// Sorts a few numbers by their keys, stably.
inline void sort_by_keys(int* items, int count, const std::int64_t* keys) {
  for (int i = 1; i < count; ++i) {
    const int item = items[i];
    int at = i;
    for (; at > 0 && keys[item] < keys[items[at - 1]]; --at) items[at] = items[at - 1];
    items[at] = item;
  }
}

struct OperandGeometry {
  /// In bytes, or a position's own units.
  std::int64_t origin;
  std::int64_t strides[max_rank];
  std::int64_t size;
  /// Of its distinct elements; 0 unless it is in memory.
  std::int64_t bytes;
  DimSet varies;
  /// The dimensions that it varies along, from the shortest stride.
  int order[max_rank];
  int rank;
  /// Threads will read it across its lines, so those should begin in different banks.
  bool is_read_across;

  /// The input whose load brings this one in, and how far this is from it: along each dimension, and in bytes besides.
  int load_owner;
  std::int64_t shift[max_rank + 1];
  /// The least and greatest shifts among those that it carries.
  std::int64_t shift_low[max_rank + 1];
  std::int64_t shift_high[max_rank + 1];
  /// The bytes from its origin that it and they cover.
  std::int64_t lowest;
  std::int64_t highest;
};

class Geometry {
 public:
  const Pass& pass;
  /// A reduction of nothing is given extents of 1, and `is_empty`.
  Shape extents;
  bool is_empty;
  DimSet untiled;
  DimSet cross_tile;
  /// The dimensions along which views that share a load are shifted.
  DimSet haloed = 0;
  std::int64_t largest_bytes = 0;
  OperandGeometry operands[max_operands];

  explicit Geometry(const Pass& planned)
      : pass(planned),
        extents(pass.extents),
        is_empty(pass.numel() == 0),
        untiled(dims_of(pass.whole_axes())),
        cross_tile(pass.streamed_axis == none ? 0 : dims_of(1U << pass.streamed_axis)) {
    for (int d = 0; d < extents.size(); ++d) extents[d] = is_empty && contains(cross_tile, d) ? 1 : extents[d];
    for (int o = 0; o < pass.operands.size(); ++o) describe(o);
    for (int o = 0; o < pass.operands.size(); ++o) {
      if (!is_loaded(o)) continue;
      operands[o].is_read_across = is_read_across(operands[o]);
      for (int c = 0; c < o && untiled == 0 && !share_load(o, c); ++c) {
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

  bool is_large(const OperandGeometry& operand) const { return operand.rank > 0 && 8 * operand.bytes > largest_bytes; }

 private:
  void describe(int o) {
    const PassOperand& given = pass.operands[o];
    const bool is_in_memory = given.place == PassOperand::Place::memory;
    OperandGeometry& operand = operands[o] = {};
    operand.size = operand.highest = given.size;
    operand.origin = given.origin * (is_in_memory ? given.size : 1);
    operand.load_owner = o;
    std::int64_t keys[max_rank];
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

  /// Threads follow a large output, whose stores must coalesce. An operand that is broadcast is read many times over.
  bool is_read_across(const OperandGeometry& operand) const {
    if (operand.rank < 2) return false;
    for (const Step& step : pass.steps) {
      if (step.target == none || !is_large(operands[step.target])) continue;
      if (operands[step.target].order[0] != operand.order[0]) return true;
    }
    return product_over(extents, ~operand.varies) >= 8;
  }

  /// Lets an input share the load of `c` if it is the same view, shifted a little, as in a stencil.
  bool share_load(int o, int c) {
    OperandGeometry& view = operands[o];
    OperandGeometry& owner = operands[c];
    const std::int64_t distance = view.origin - owner.origin;
    // Ranges that overlap are in one allocation, so all that lies between them can be read.
    if (!is_loaded(c) || owner.load_owner != c || view.size != owner.size ||
        pass.operands[o].temporary != pass.operands[c].temporary || abs(distance) >= view.highest - view.lowest ||
        std::memcmp(view.strides, owner.strides, sizeof(view.strides)) != 0) {
      return false;
    }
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

}  // namespace tensorkit::detail::cuda
