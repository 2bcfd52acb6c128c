#pragma once

// The first phase of planning for the row kernel: the dataflow of a pass, whichever way its tiles lie.
//
// It finds the steps that differentiate one formula for different slots, which run as one command with several results.
// It also turns each slot under `cat`, `pad`, `roll` or a lookup into a fetch (row_fetch.hpp).

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/plan/row_fetch.hpp>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/reindexing.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class RowGraph {
 public:
  const Pass& pass;
  /// Whether the evaluation is sure to have a row kernel, and the pass is within that kernel's limits.
  bool is_suitable = false;
  /// What keeps the row kernel from the pass, if that is one of its limits.
  const char* obstacle = nullptr;
  /// The room for programs that the types of stage in the pass give. Its evaluation has at least as much.
  int room = 0;
  /// The lanes of the kernel's fragments, and its launch bound. If the kernel is not known, they are those that the
  /// pass's own stages ask for.
  int lanes = 4;
  int resident_threads = tuning::row_resident_threads;
  /// The dimensions that each tile must span.
  DimSet untiled = 0;
  InlineVector<RowFetch, 4> fetches;

  struct Links {
    /// The first of the steps that run as one command with this one.
    int leader;
    /// The longest chain of reductions that the step waits for.
    int level = 0;
    /// The step that reads the result, if exactly one slot does and the result is not stored. Otherwise `none`.
    int only_reader = none;
    int readers = 0;
  };

  InlineVector<Links, 16> links;

  /// `kernel` is the evaluation's row kernel, if the caller knows that it has one.
  explicit RowGraph(const Pass& planned, const RowTypes* kernel = nullptr) : pass(planned) {
    if (kernel) {
      lanes = kernel->lanes;
      resident_threads = kernel->resident_threads;
    }
    if (pass.extents.size() > row_rank) obstacle = "more than five dimensions";
    if (pass.extents.empty() || pass.extents.numel() == 0) obstacle = "a pass without a row";
    if (obstacle || !count_types(kernel != nullptr)) return;
    for (int o = 0; o < pass.operands.size(); ++o) producers_.push_back(none);
    for (int s = 0; s < pass.slots.size(); ++s) fetch_of_slot_.push_back(none);
    for (int s = 0; s < pass.steps.size(); ++s) link(s);
    is_suitable = fits_in_32_bits();
    if (!is_suitable) obstacle = "extents or strides beyond 32 bits";
  }

  int operand_of(const Step& step, int slot) const { return pass.slots[step.first_slot + slot]; }
  int fetch_of(const Step& step, int slot) const { return fetch_of_slot_[step.first_slot + slot]; }
  int producer_of(int operand) const { return producers_[operand]; }

  /// The slots whose gradients a step adds up. It is 0 if the step differentiates nothing.
  static std::uint32_t chosen_slots(const Step& step) {
    const std::uint32_t all = step.info->structure.gradient_slots;
    return (all & (all - 1)) == 0 ? all : all & object_at<std::uint32_t>(step.params);
  }

  /// The dimensions along which an operand's values differ.
  DimSet dims_of(int operand) const {
    if (const int producer = producers_[operand]; producer != none) {
      return pass.steps[producer].dims & ~pass.steps[producer].reduced;
    }
    return varying_dims(pass.operands[operand].strides, pass.extents.size());
  }

  DimSet dims_of(const RowFetch::Shift& shift) const {
    if (!shift.is_lookup()) return shift.position.dims();
    return shift.fetch == none ? dims_of(static_cast<int>(shift.operand))
                               : dims_of(fetches[static_cast<int>(shift.fetch)]);
  }

  /// The dimensions along which any of a fetch's tests and corrections differ.
  DimSet shifting_dims(const RowFetch& fetch) const {
    DimSet dims = 0;
    for (int j = 0; j < fetch.count; ++j) dims |= dims_of(fetch.shifts[j]);
    return dims;
  }

  DimSet dims_of(const RowFetch& fetch) const { return fetch.offset.dims() | shifting_dims(fetch); }

  /// A bound on the bytes, or the positions, by which any operand moves for one step along a dimension.
  std::int64_t greatest_stride(int dim) const {
    std::int64_t greatest = 0;
    for (const PassOperand& operand : pass.operands) {
      if (operand.place != PassOperand::Place::on_chip)
        greatest = max(greatest, abs(operand.strides[dim]) * operand.size);
    }
    for (const RowFetch& fetch : fetches) {
      greatest = max(greatest, abs(fetch.offset.strides[dim]) * pass.operands[static_cast<int>(fetch.operand)].size);
      for (int j = 0; j < fetch.count; ++j) greatest = max(greatest, abs(fetch.shifts[j].position.strides[dim]));
    }
    return greatest;
  }

 private:
  bool count_types(bool has_kernel) {
    int weight = 0;
    for (const Step* step = pass.steps.begin(); step != pass.steps.end(); ++step) {
      if (!suits_row_kernel(*step->info)) {
        obstacle = "a state of more than 32 bytes, or a functor with effects";
        return false;
      }
      bool is_new = true;
      for (const Step* earlier = pass.steps.begin(); is_new && earlier != step; ++earlier) {
        is_new = !are_one_type(*earlier->info, *step->info);
      }
      if (!is_new) continue;
      room += room_for(*step->info);
      weight += row_kernel_weight(*step->info);
      lanes = static_cast<int>(max(lanes, lanes_for(*step->info)));
      resident_threads = static_cast<int>(min(resident_threads, resident_threads_for(*step->info)));
    }
    if (!has_kernel && weight < min_row_kernel_weight) obstacle = "a pass with so few types of stage";
    return obstacle == nullptr;
  }

  void link(int s) {
    const Step& step = pass.steps[s];
    Links own{.leader = s};
    // An index comes after the slots that it moves, and may have to be fetched before them.
    for (int slot = step.info->outline.slots - 1; slot >= 0; --slot) {
      if (contains(step.info->structure.simply_indexed, slot)) add_fetch(step, slot);
      const int producer = producers_[operand_of(step, slot)];
      if (producer == none) continue;
      Links& source = links[producer];
      own.level = static_cast<int>(max(own.level, source.level + (pass.steps[producer].reduced != 0 ? 1 : 0)));
      source.only_reader = ++source.readers == 1 && pass.steps[producer].target == none ? s : none;
    }
    for (int leader = 0; leader < s && own.leader == s; ++leader) {
      if (can_join(leader, s)) own.leader = leader;
    }
    links.push_back(own);
    if (step.on_chip != none) {
      producers_[step.on_chip] = s;
      untiled |= step.reduced;
    }
    if (step.target != none) untiled |= first_members(pass.extents.size()) & ~step.dims;
  }

  /// Whether two steps differentiate the same formula, and no step of the leader's has chosen the same slots.
  bool can_join(int leader, int s) const {
    const Step& a = pass.steps[leader];
    const Step& b = pass.steps[s];
    const auto params = static_cast<std::size_t>(a.info->params);
    if (a.info != b.info || a.info->structure.gradient_slots == 0 || links[leader].leader != leader ||
        a.dims != b.dims || std::memcmp(a.params + 1, b.params + 1, (params - 1) * sizeof(Param)) != 0) {
      return false;
    }
    for (int slot = 0; slot < a.info->outline.slots; ++slot) {
      if (operand_of(a, slot) != operand_of(b, slot)) return false;
    }
    for (int other = leader; other < s; ++other) {
      if (links[other].leader == leader && (chosen_slots(pass.steps[other]) & chosen_slots(b)) != 0) return false;
    }
    return true;
  }

  void add_fetch(const Step& step, int slot) {
    const RowFetch fetch(pass, step, slot, &fetch_of_slot_[step.first_slot]);
    int index = 0;
    while (index < fetches.size() && std::memcmp(&fetches[index], &fetch, sizeof(fetch)) != 0) ++index;
    if (index == fetches.size()) fetches.push_back(fetch);
    fetch_of_slot_[step.first_slot + slot] = index;
  }

  bool fits_in_32_bits() const {
    for (const RowFetch& fetch : fetches) {
      if (!fetch.fits_in_32_bits(pass)) return false;
    }
    for (int d = 0; d < pass.extents.size(); ++d) {
      if (pass.extents[d] >= row_limit || greatest_stride(d) >= row_limit) return false;
    }
    return true;
  }

  InlineVector<int, 32> producers_;
  InlineVector<int, 64> fetch_of_slot_;
};

}  // namespace tensorkit::detail::cuda
