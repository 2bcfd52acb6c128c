#pragma once

// The plan of a launch of the direct kernel, which writes the records of its stages. Planning takes no search, and so
// is done anew for each call.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include <tensorkit/backend/cuda/plan/direct_layout.hpp>
#include <tensorkit/backend/cuda/plan/direct_program.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

class DirectPlan : public DirectLayout {
 public:
  using DirectLayout::DirectLayout;

  /// Writes the records of the steps. `partials` is the address of the scratch memory.
  [[gnu::noinline]] void write(std::byte* records, std::int64_t partials) const {
    for (int type = 0; type < types_.stages.count; ++type) {
      const StageInfo& info = *types_.stages.infos[type];
      if (direct_record_bytes(info) == 0) continue;
      const int s = step_of_type_[type] - 1;
      s == none ? put(records, DirectStep{}) : write_step(records, s, partials);
      records += direct_record_bytes(info);
    }
  }

  [[gnu::cold]] PassCost cost() const {
    PassCost cost{.temporary_bytes = static_cast<std::size_t>(partial_bytes),
                  .strategy = "direct kernel, in teams of " + std::to_string(1 << grid.log_team_size) + " threads"};
    for (const Step& step : pass_.steps) cost.kernels += leaves_partials(step) ? 1 : 0;
    if (grid.cluster > 1) cost.strategy += ", by clusters of " + std::to_string(grid.cluster) + " blocks";
    if (lanes == 1) cost.strategy += is_strided() ? ", along a strided dimension" : ", without vector accesses";
    return cost;
  }

 private:
  using Mode = DirectOperand::Mode;

  template <class Record>
  static void put(std::byte* at, const Record& record) {
    std::memcpy(at, &record, sizeof(Record));
  }

  /// `unit` is the size of an element, or 1 for a position.
  DirectOperand described(const PassOperand& operand, int unit) const {
    const auto stride = [&](int d) { return d == none ? 0 : static_cast<int>(operand.strides[d]); };
    // A distance that is never gone may be too large for its field.
    const std::int64_t step = grid.fragments > 1 ? operand.strides[row_] * lanes : 0;
    const std::int64_t team = std::int64_t{1} << grid.log_team_size;
    return {operand.origin * unit,
            static_cast<int>(step),
            stride(line_),
            {stride(outer_[0]), stride(outer_[1]), stride(outer_[2])},
            Mode::memory,
            static_cast<int>(team < grid.part_fragments ? step * team * unit : 0),
            static_cast<int>(operand.strides[row_] * unit)};
  }

  /// Moves `places.repeated` on if the slot takes room there.
  DirectOperand slot_of(const Step& step, int slot, Places& places) const {
    const PassOperand& operand = pass_.operand(step, slot);
    if (const int producer = producer_of(step, slot); producer != none)
      return {
          places_[producer].on_chip, 0, 0, {}, Mode::on_chip, gives_rows(producer) ? 0 : places_[producer].pitch, 0};
    if (operand.place != PassOperand::Place::memory) {
      if (!contains(step.info->outline.positions, slot)) return {};  // A gradient does not read this slot.
      const Structure& structure = step.info->structure;
      return described(operand, contains(structure.simply_indexed, slot) ? structure.reindexings->sizes[slot] : 1);
    }
    DirectOperand result = described(operand, operand.size);
    if (is_repeated(step, slot)) {
      result.mode = Mode::repeated;
      result.pitch = std::exchange(places.repeated, places.repeated + fragment_bytes(operand.size));
    } else if (contains(places.unread, slot) && result.pitch != 0) {
      result.mode = Mode::unread;
    }
    return result;
  }

  void write_step(std::byte* record, int s, std::int64_t partials) const {
    const Step& step = pass_.steps[s];
    const StageInfo& info = *step.info;
    Places places = places_[s];
    const Step& writer = pass_.steps[links_[s].writer];
    DirectStep head{links_[s].is_over_rows ? DirectStep::Domain::rows : DirectStep::Domain::elements,
                    writer.result_size < info.result_size ? 1 : 0,
                    places.on_chip,
                    places.pitch,
                    places.buffer,
                    places.barrier,
                    {}};
    if (writer.target != none) head.target = described(pass_.operands[writer.target], writer.result_size);
    if (leaves_partials(step)) head.target = {partials + places.partials, 0, 0, {}, Mode::partials, 0, 0};
    put(record, head);
    for (int slot = 0; slot < info.outline.slots; ++slot)
      put(record + sizeof(DirectStep) + sizeof(DirectOperand) * static_cast<std::size_t>(slot),
          slot_of(step, slot, places));
    for (int n = 0; n < shift_count(info); ++n) {
      const auto [slope, offset] = info.structure.reindexings->of[n].extension(step.params);
      put(record + direct_shifts_at(info) + sizeof(DirectShift) * static_cast<std::size_t>(n),
          DirectShift{{static_cast<int>(slope[0]), static_cast<int>(slope[1])},
                      {static_cast<int>(offset[0]), static_cast<int>(offset[1])}});
    }
    std::memcpy(record + direct_params_at(info), step.params, sizeof(Param) * static_cast<std::size_t>(info.params));
  }
};

}  // namespace tensorkit::detail::cuda
