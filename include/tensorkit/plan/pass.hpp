#pragma once

// A pass is the planner's description of one fused kernel, and is all that a back end receives. It has an iteration
// space, the distinct operands, and a list of steps, each of which is one stage. The back end cuts the iteration space
// into tiles and runs all steps on each tile, so that results pass from step to step on chip (in cache or shared
// memory).
//
// The dimensions are grouped into at most three axes, such that each step keeps, reduces or ignores an axis as a whole.
// A softmax over the last dimension of an 8 x 16 x 1000 tensor has an axis of 128 rows and an axis of 1000 columns. Its
// steps are the maximum, the sum of exponentials (which finishes as its reciprocal), and the output.
//
// A reduced axis is one of two kinds. If a later step uses the result, as in softmax, the axis is untiled: each tile
// must span all of it. Otherwise, as in a plain sum, it may be the pass's cross-tile axis, along which partial results
// are carried from one tile to the next.
//
// Some groups of steps have no such axes, as when a row sum, a column sum and a full sum share one reading. Their pass
// is described by its dimensions alone, and it is for the back end to say whether it can run that.

#include <cstdint>
#include <memory>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/fault.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

inline constexpr int axis_count = 3;

/// The limits of one pass. A back end may have lower ones, but a single stage always fits.
inline constexpr int max_steps = 128;
inline constexpr int max_operands = 200;
inline constexpr int max_slots = 480;
inline constexpr int max_params = 400;

/// A set of axes, in which bit a stands for axis a.
using AxisSet = unsigned;

/// Consecutive dimensions of a pass that every step treats alike. They are indexed together in row-major order.
struct Axis {
  std::int64_t extent = 1;
  int first_dim = 0;
  int dim_count = 0;
  /// Whether the axis is untiled, as it must be if a result that is reduced along it is used within the pass.
  bool is_untiled = false;
};

/// An array that steps read or write. Equal inputs of several steps are one operand, and so are loaded once.
struct PassOperand {
  enum class Place : std::uint8_t {
    memory,
    position,  // indices or addresses, which are computed and not loaded
    on_chip,   // a step's result for the current tile
  };

  Place place = Place::memory;
  /// The size of an element in bytes.
  std::uint8_t size = 0;
  bool is_read = false;
  /// Whether `origin` is an address. It is for an operand in memory, and for the positions that a formula fetches from.
  bool is_address = false;
  /// The graph node in whose temporary the operand lies, or `none`. While it is set, `origin` is relative to that
  /// temporary.
  int temporary = none;
  /// The address of the first element divided by `size`, or the first position.
  std::int64_t origin = 0;
  /// The stride in elements along each dimension of the pass.
  std::int64_t strides[max_rank] = {};
  /// The stride of each axis's innermost dimension.
  std::int64_t axis_strides[axis_count] = {};
  /// The axes along which the operand is not broadcast.
  AxisSet varies = 0;
  /// The axes whose dimensions do not coalesce into one stride for this operand.
  AxisSet irregular = 0;
};

/// A stage within a pass.
struct Step {
  const StageInfo* info = nullptr;
  const char* op = "";
  /// The parameters of the formula, followed by those of the reducer.
  const Param* params = nullptr;
  /// Where the operands of the formula's slots begin in `Pass::slots`.
  int first_slot = 0;
  /// The dimensions of `Pass::extents` that the stage's own domain has, and those among them that it reduces.
  DimSet dims = 0;
  DimSet reduced = 0;
  /// The same as axes, if the pass has them.
  AxisSet axes = 0;
  int reduced_axis = none;
  /// The operands that receive the result: `on_chip` for later steps, and `target` in memory. One of them may be
  /// `none`.
  int on_chip = none;
  int target = none;
  int result_size = 0;
  /// Whether a later step reads the old contents of the target, so that the write must wait for it.
  bool overwrites_input = false;

  AxisSet result_axes() const { return reduced_axis == none ? axes : axes & ~(1U << reduced_axis); }
};

/// Returns the address of a step's reducer object.
inline const Param* reducer_of(const Step& step) { return step.params + step.info->outline.params; }

struct Pass {
  /// The coalesced dimensions. The last is the innermost one in the largest operand.
  Shape extents;
  /// The dimensions that each tile must span, because a step uses a result that is reduced along them or does not have
  /// them. More axes than these may be untiled, since only one can be the cross-tile axis.
  DimSet untiled = 0;
  /// Whether the dimensions form axes, as they always do for one step. If not, they are all in memory order, and
  /// whatever describes axes, here or in the steps and operands, is not filled in.
  bool has_axes = true;
  /// The last axis is the innermost one in the largest operand.
  Axis axes[axis_count];
  /// The cross-tile axis, or `none`. A back end may also split it among blocks or threads.
  int cross_tile_axis = none;
  InlineVector<PassOperand, 4> operands;
  InlineVector<Step, 3> steps;
  /// The index of the operand for each slot of each step.
  InlineVector<std::uint8_t, 16> slots;
  /// Whether the pass writes an output that a failed index check must leave unchanged. Such a pass checks nothing
  /// itself.
  bool is_guarded = false;
  /// A record of failed checks in the back end's memory. It is set only if the plan guards an output and the back end's
  /// kernels cannot throw. Checks report to it, and a guarded pass that finds a report there forwards it and writes
  /// nothing.
  Fault* fault = nullptr;
  /// The kernels that run the pass, if the evaluation has several sets of them.
  const KernelSet* kernels = nullptr;
  /// For the back end to keep with a cached plan: what it has derived from the pass, and how often it has run it, up
  /// to 2. Only one evaluation uses a plan at a time.
  mutable std::shared_ptr<void> prepared;
  mutable int runs = 0;

  /// For a copy that will run apart from the original.
  void forget_runs() {
    prepared = nullptr;
    runs = 0;
  }

  const PassOperand& operand(const Step& step, int slot) const { return operands[slots[step.first_slot + slot]]; }

  /// Whether `step` reduces the cross-tile axis.
  bool reduces_across_tiles(const Step& step) const {
    return cross_tile_axis != none && step.reduced_axis == cross_tile_axis;
  }

  std::int64_t numel(AxisSet set = ~0U) const {
    std::int64_t count = 1;
    for (int a = 0; a < axis_count; ++a) count *= contains(set, a) ? axes[a].extent : 1;
    return count;
  }

  /// Returns the distance in elements from an operand's origin to `index` along an axis.
  std::int64_t offset(const PassOperand& operand, int axis, std::int64_t index) const {
    if (!contains(operand.irregular, axis)) return index * operand.axis_strides[axis];
    std::int64_t total = 0;
    for (int d = axes[axis].first_dim + axes[axis].dim_count - 1; d >= axes[axis].first_dim; --d) {
      total += index % extents[d] * operand.strides[d];
      index /= extents[d];
    }
    return total;
  }

  /// Returns the untiled axes that are longer than 1.
  AxisSet untiled_axes() const {
    AxisSet set = 0;
    for (int a = 0; a < axis_count; ++a) set |= axes[a].is_untiled && axes[a].extent > 1 ? 1U << a : 0;
    return set;
  }

  /// Whether some step broadcasts a reduction's result back along the reduced axis, as softmax does. Only then does it
  /// pay to keep long rows on chip.
  bool broadcasts_back() const {
    AxisSet reduced = 0;
    for (const Step& step : steps) {
      for (int s = 0; s < step.info->outline.slots; ++s) {
        const PassOperand& input = operand(step, s);
        if (input.place == PassOperand::Place::on_chip && (step.axes & reduced & ~input.varies) != 0) return true;
      }
      if (step.reduced_axis != none && step.on_chip != none) reduced |= 1U << step.reduced_axis;
    }
    return false;
  }
};

}  // namespace tensorkit::detail
