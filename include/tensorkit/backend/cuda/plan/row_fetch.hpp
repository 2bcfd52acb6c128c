#pragma once

// Where a slot under `cat`, `pad`, `roll` or a lookup is read, in the form that leaves the kernel least to do.
//
// An index is its position plus a correction, which is 0 within the dimension. All else is linear, and is folded into
// the strides of one view. So a constant pad is a view and a test, and a roll is a view that is corrected beyond the
// edge. A node whose positions all lie on one side of each edge, as in the gradient of one part, leaves nothing.

#include <cmath>
#include <cstdint>
#include <limits>

#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/reindexing.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The kernel counts in 32 bits, and needs some room beyond the edges of a pass.
inline constexpr std::int64_t row_limit = std::numeric_limits<int>::max() - (1 << 24);

[[gnu::noinline]] inline DimSet varying_dims(const std::int64_t* strides, int rank) {
  DimSet dims = 0;
  for (int d = 0; d < rank; ++d) dims |= strides[d] != 0 ? 1U << d : 0;
  return dims;
}

/// A number that is linear in the coordinates of a pass, and in the corrections of a fetch's shifts.
struct LinearForm {
  std::int64_t origin = 0;
  std::int64_t strides[row_rank] = {};
  std::int64_t by_correction[Reindexings::max_depth] = {};

  static LinearForm of(std::int64_t origin, const std::int64_t* strides) {
    LinearForm form{origin};
    for (int d = 0; d < row_rank; ++d) form.strides[d] = strides[d];
    return form;
  }

  /// A sum that overflows is made too large for the kernel.
  [[gnu::noinline]] void add(const LinearForm& other, std::int64_t factor) {
    const auto add_to = [&](std::int64_t& sum, std::int64_t term) {
      const double rough = static_cast<double>(sum) + static_cast<double>(term) * static_cast<double>(factor);
      sum = std::abs(rough) < 0x1p50 && abs(sum) < too_large ? sum + term * factor : too_large;
    };
    add_to(origin, other.origin);
    for (int d = 0; d < row_rank; ++d) add_to(strides[d], other.strides[d]);
    for (int j = 0; j < Reindexings::max_depth; ++j) add_to(by_correction[j], other.by_correction[j]);
  }

  bool is_corrected() const {
    bool any = false;
    for (const std::int64_t factor : by_correction) any |= factor != 0;
    return any;
  }

  DimSet dims() const { return varying_dims(strides, row_rank); }

  /// The least value with `sign` -1, and the greatest with 1, if nothing is corrected.
  double extreme(const Shape& extents, int sign) const {
    auto value = static_cast<double>(origin);
    for (int d = 0; d < extents.size(); ++d)
      value += strides[d] * sign > 0 ? static_cast<double>(strides[d]) * static_cast<double>(extents[d] - 1) : 0;
    return value;
  }

  static constexpr std::int64_t too_large = std::int64_t{1} << 50;
};

/// A load at simple indices. Strides are in elements, and the members have one size, so that there is no padding.
struct RowFetch {
  struct Shift {
    LinearForm position = {};
    std::int64_t extent = 0;
    /// Gives the correction before and after the dimension. It is all 0 if the shift only tests.
    Extension correction = {};
    /// For a lookup, the operand of the index, which may itself come from a fetch. The index is the correction.
    std::int64_t operand = none;
    std::int64_t fetch = none;

    bool is_lookup() const { return operand != none; }
    bool only_tests() const {
      return !is_lookup() &&
             (correction.slope[0] | correction.slope[1] | correction.offset[0] | correction.offset[1]) == 0;
    }
  };

  std::int64_t operand = none;
  /// The distance from the operand's origin.
  LinearForm offset;
  std::int64_t count = 0;
  Shift shifts[Reindexings::max_depth] = {};

  RowFetch() = default;

  /// `fetch_of_slot` has the fetches of the step's later slots.
  [[gnu::noinline]] RowFetch(const Pass& pass, const Step& step, int slot, const int* fetch_of_slot)
      : operand(pass.slots[step.first_slot + slot]), offset(LinearForm::of(0, pass.operand(step, slot).strides)) {
    const Reindexings& nodes = *step.info->structure.reindexings;
    const Reindexing* around[Reindexings::max_depth] = {};
    LinearForm indices[Reindexings::max_depth];
    int depth = 0;
    for (const Reindexing* node = nodes.of; node != nodes.of + nodes.count; ++node) {
      if (!node->holds(slot) || !moves(*node, slot, step)) continue;
      Shift shift{.extent = node->extent(step.params)};
      if (node->index == Reindexing::Index::slot) {
        shift.operand = pass.slots[step.first_slot + node->index_slot];
        shift.fetch = fetch_of_slot[node->index_slot];
      } else {
        const PassOperand& position = pass.operand(step, node->index_slot);
        shift.position = LinearForm::of(position.origin, position.strides);
        for (int i = 0; i < depth; ++i)
          shift.position.add(indices[i], around[i]->stride(step.params, node->index_slot));
        shift.correction = node->extension(step.params);
        for (std::int64_t& slope : shift.correction.slope) --slope;
      }
      if (!follow(shift, pass.extents, indices[depth])) {
        // No element is ever read. One test that always fails gives zeros, which take the room of one value.
        for (Shift& each : shifts) each = {};
        offset = {};
        count = 1;
        return;
      }
      offset.add(indices[depth], node->stride(step.params, slot));
      around[depth++] = node;
    }
  }

  bool looks_up() const {
    bool any = false;
    for (const Shift& shift : shifts) any |= shift.is_lookup();
    return any;
  }

  /// The view that is read wherever nothing is corrected.
  PassOperand view(const Pass& pass) const {
    PassOperand moved = pass.operands[static_cast<int>(operand)];
    moved.origin += offset.origin;
    for (int d = 0; d < row_rank; ++d) moved.strides[d] = offset.strides[d];
    return moved;
  }

  bool fits_in_32_bits(const Pass& pass) const {
    const auto limit = static_cast<double>(row_limit);
    const auto size_of = [](std::int64_t number) { return static_cast<double>(abs(number)); };
    double corrections[Reindexings::max_depth] = {};
    for (int j = 0; j < count; ++j) {
      const LinearForm& position = shifts[j].position;
      double reach = size_of(position.origin) + size_of(shifts[j].extent);
      for (int d = 0; d < pass.extents.size(); ++d) reach += size_of(position.strides[d]) * size_of(pass.extents[d]);
      for (int i = 0; i < j; ++i) reach += size_of(position.by_correction[i]) * corrections[i];
      corrections[j] = shifts[j].is_lookup() ? reach : shifts[j].only_tests() ? 0 : 2 * reach;
      const double bytes = size_of(offset.by_correction[j]) * pass.operands[static_cast<int>(operand)].size;
      if ((shifts[j].is_lookup() ? 1 : 2) * reach >= limit || bytes >= limit) return false;
    }
    return abs(offset.origin) < LinearForm::too_large;
  }

 private:
  /// Whether a node's index has any part in a slot's address. If not, as for the statistics of a row under a `cat` of
  /// rows, the slot can be read even where the index is out of range, unless there is nothing to read.
  static bool moves(const Reindexing& node, int slot, const Step& step) {
    const Reindexings& nodes = *step.info->structure.reindexings;
    bool does = node.extent(step.params) == 0 || node.stride(step.params, slot) != 0;
    for (const Reindexing* inner = &node + 1; inner != nodes.of + nodes.count; ++inner) {
      does |= inner->holds(slot) && node.stride(step.params, inner->index_slot) != 0 && moves(*inner, slot, step);
    }
    return does;
  }

  /// Sets the index, and keeps the shift if the kernel must follow it. Returns false if the index is never in range.
  bool follow(const Shift& shift, const Shape& extents, LinearForm& index) {
    index = shift.position;
    const auto extent = static_cast<double>(shift.extent);
    if (!shift.is_lookup() && !index.is_corrected()) {
      const bool is_before = index.extreme(extents, 1) < 0;
      const bool is_after = index.extreme(extents, -1) >= extent;
      if (shift.only_tests() && (is_before || is_after)) return false;
      LinearForm linear = index;
      if (is_before || is_after) {
        linear.add(index, shift.correction.slope[is_before ? 0 : 1]);
        linear.add({shift.correction.offset[is_before ? 0 : 1]}, 1);
      }
      if (linear.extreme(extents, -1) >= 0 && linear.extreme(extents, 1) < extent) {
        index = linear;
        return true;
      }
    }
    index.by_correction[count] = shift.only_tests() ? 0 : 1;
    shifts[count++] = shift;
    return true;
  }
};

}  // namespace tensorkit::detail::cuda
