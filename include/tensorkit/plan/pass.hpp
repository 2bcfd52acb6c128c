#pragma once

// A pass: what one kernel does. It walks a box of three axes tile by tile, and runs a list of steps over each tile.

#include <cstdint>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/fault.hpp>
#include <tensorkit/expr/stage.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

inline constexpr int axis_count = 3;

/// The most that one pass may hold, since it travels as a kernel's parameters. A single stage always fits.
inline constexpr int max_steps = 20;
inline constexpr int max_operands = 40;
inline constexpr int max_slots = 96;
inline constexpr int max_words = 112;

/// Bit a stands for axis a.
using AxisSet = unsigned;

/// One or more dimensions that play the same part in every step, counted together in row-major order.
struct Axis {
  std::int64_t extent = 1;
  int first_dim = 0;
  int dim_count = 0;
  /// A tile must span it, because results that are reduced along it are used within the pass.
  bool whole = false;
};

/// Something that steps read or write. Equal inputs are one operand, and so are read once.
struct PassOperand {
  enum class Place : std::uint8_t {
    memory,
    position,  // numbers without memory, addresses among them
    on_chip,   // a step's result for the current tile
  };

  Place place = Place::memory;
  std::uint8_t size = 0;
  bool is_read = false;
  /// The node whose temporary `origin` counts from, until the plan binds it.
  int temporary = none;
  /// The address of the first element, in elements of `size` bytes, or the first position.
  std::int64_t origin = 0;
  /// For each dimension of the pass, in elements.
  std::int64_t strides[max_rank] = {};
  /// The stride of each axis's innermost dimension.
  std::int64_t step[axis_count] = {};
  AxisSet varies = 0;
  /// The axes along which `step` alone does not give the offset.
  AxisSet irregular = 0;
};

struct Step {
  const StageInfo* info = nullptr;
  const char* op = "";
  const Word* words = nullptr;
  int first_slot = 0;
  AxisSet axes = 0;
  int reduced_axis = none;
  /// The operands that receive the result: for later steps, and in memory. One may be `none`.
  int on_chip = none;
  int target = none;
  int result_size = 0;
  /// A later step reads what the target held before.
  bool overwrites_input = false;

  AxisSet result_axes() const { return reduced_axis == none ? axes : axes & ~(1U << reduced_axis); }
};

inline const Word* reducer_of(const Step& step) { return step.words + step.info->outline.words; }

struct Pass {
  Shape extents;
  /// The last is the innermost in the largest operand.
  Axis axes[axis_count];
  /// The axis that is reduced tile by tile, if any. It may be split among blocks or threads.
  int streamed_axis = none;
  InlineVector<PassOperand, 12> operands;
  InlineVector<Step, 6> steps;
  /// The operand of each slot of each step.
  InlineVector<std::uint8_t, max_slots> slots;
  /// The pass writes an output that a failed check must leave as it was. It checks nothing itself.
  bool is_guarded = false;
  /// For a back end that learns of failed checks late, if the plan guards an output: a record in the back end's memory.
  /// Checks report there, and a guarded pass that finds it set hands the report on and does nothing else.
  IndexFault* fault = nullptr;

  const PassOperand& operand(const Step& step, int slot) const { return operands[slots[step.first_slot + slot]]; }

  bool streams(const Step& step) const { return streamed_axis != none && step.reduced_axis == streamed_axis; }

  std::int64_t numel(AxisSet set = ~0U) const {
    std::int64_t count = 1;
    for (int a = 0; a < axis_count; ++a) count *= contains(set, a) ? axes[a].extent : 1;
    return count;
  }

  /// In elements, from the operand's origin.
  std::int64_t offset(const PassOperand& operand, int axis, std::int64_t index) const {
    if (!contains(operand.irregular, axis)) return index * operand.step[axis];
    std::int64_t total = 0;
    for (int d = axes[axis].first_dim + axes[axis].dim_count - 1; d >= axes[axis].first_dim; --d) {
      total += index % extents[d] * operand.strides[d];
      index /= extents[d];
    }
    return total;
  }

  AxisSet whole_axes() const {
    AxisSet set = 0;
    for (int a = 0; a < axis_count; ++a) set |= axes[a].whole && axes[a].extent > 1 ? 1U << a : 0;
    return set;
  }

  /// Whether some step reads a reduction's result across the axis that it reduced, as softmax does. Keeping long rows
  /// on chip pays only then.
  bool broadcasts_back() const {
    AxisSet reduced = 0;
    for (const Step& step : steps) {
      for (int s = 0; s < step.info->outline.slots; ++s) {
        if (operand(step, s).place == PassOperand::Place::on_chip && (step.axes & reduced) != 0) return true;
      }
      if (step.reduced_axis != none && step.on_chip != none) reduced |= 1U << step.reduced_axis;
    }
    return false;
  }
};

}  // namespace tensorkit::detail
