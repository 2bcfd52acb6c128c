#pragma once

// Writes a scheduled pass as the kernel's parameter. Plain C++, tested without a GPU.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <utility>

#include <tensorkit/backend/cuda/layout.hpp>
#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/schedule.hpp>
#include <tensorkit/backend/cuda/thread_plan.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

class Encoder {
 public:
  GpuLaunch launch;

  Encoder(const Pass& pass, const GpuSchedule& schedule, StageTable types, std::byte* partials, IndexFault* fault)
      : pass_(pass), schedule_(schedule), layout_(pass, schedule.tile, schedule.cluster) {
    launch.program_bytes = 0;
    GpuProgram& program = *append<GpuProgram>(1);
    program.partials = partials;
    program.fault = fault;
    encode_grid(program);
    encode_operands(program);
    encode_steps(program, types);
  }

  /// Where a step of the pass is among the program's.
  int place_of(int step) const { return step_place_[step]; }

 private:
  template <class T>
  T* append(int count) {
    std::byte* first = launch.program + launch.program_bytes;
    const std::int64_t bytes = round_up(count * std::int64_t{sizeof(T)}, chunk_bytes);
    launch.program_bytes += static_cast<int>(bytes);
    return static_cast<T*>(std::memset(first, 0, static_cast<std::size_t>(bytes)));
  }

  void encode_grid(GpuProgram& program) const {
    program.streamed_axis = pass_.streamed_axis;
    program.cluster = schedule_.cluster;
    int place = schedule_.cluster > 1 ? 1 : 0;  // a cluster's blocks are consecutive
    for (int a = axis_count - 1; a >= 0; --a) {
      const Axis& axis = pass_.axes[a];
      program.axes[a] = {.extent = axis.extent,
                         .blocks = schedule_.grid[a],
                         .by_blocks = Divider<std::uint64_t>::by(schedule_.grid[a]),
                         .tile = static_cast<int>(schedule_.tile.extent[a]),
                         .first_dim = axis.first_dim,
                         .last_dim = axis.first_dim + axis.dim_count - 1};
      program.block_order[schedule_.is_shared(a) ? 0 : place++] = a;
    }
  }

  /// Large loads are started first.
  void encode_operands(GpuProgram& program) {
    auto* const operands = append<GpuOperand>(pass_.operands.size());
    bool has_irregular = false;
    for (const Transfer kind :
         {Transfer::chunks, Transfer::units, Transfer::numbers, Transfer::store, Transfer::unmoved}) {
      if (kind == Transfer::store) program.load_count = pass_.numel() == 0 ? 0 : program.operand_count;
      for (int o = 0; o < pass_.operands.size(); ++o) {
        const OperandLayout& placed = layout_.operands[o];
        if (placed.transfer != kind) continue;
        operand_place_[o] = program.operand_count;
        encode(placed, operands[program.operand_count++]);
        has_irregular |= placed.irregular != 0;
      }
    }
    if (!has_irregular) return;
    program.dims_at = launch.program_bytes;
    auto* const dims = append<GpuDim>(max_rank);
    for (int d = 0; d < pass_.extents.size(); ++d)
      dims[d] = {pass_.extents[d], Divider<std::uint64_t>::by(pass_.extents[d])};
  }

  void encode(const OperandLayout& placed, GpuOperand& operand) {
    operand.origin = placed.origin;
    operand.tile = placed.tile;
    operand.phase_mask = placed.phase_mask;
    operand.transfer = placed.transfer;
    operand.size = placed.size;
    operand.irregular = placed.irregular;
    for (int i = 0; i < axis_count; ++i) {
      const int a = placed.order[i];
      operand.step[i] = placed.step[i];
      operand.order[i] = contains(placed.counted, a) ? a : no_axis;
      operand.step_in_order[i] = placed.step[a];
      operand.pitch_in_order[i] = placed.pitch[a];
    }
    if (placed.irregular != 0) {
      operand.strides_at = static_cast<std::int16_t>(launch.program_bytes);
      std::memcpy(append<std::int64_t>(max_rank), placed.strides, sizeof(placed.strides));
    }
    if (placed.transfer == Transfer::unmoved) return;
    for (const int i : {0, 1}) {
      operand.count[i] = placed.count[i];
      operand.by_count[i] = Divider<std::uint32_t>::by(placed.count[i]);
    }
    operand.log_width = placed.log_width;
    std::int64_t busy_threads = schedule_.tile.numel(placed.counted) >> placed.log_width;
    if (placed.transfer == Transfer::chunks) {
      operand.line_bytes = placed.pitch[placed.order[0]];
      const std::int64_t chunks = divide_up(std::int64_t{placed.count[0]} * operand.line_bytes, chunk_bytes);
      const std::int64_t lines = busy_threads / placed.count[0];
      // Enough threads on a line to coalesce, but few enough that each has several chunks for its arithmetic.
      const int width = power_of_two_below(lesser(greater(schedule_.threads / lines, 8), chunks));
      operand.log_width = static_cast<std::uint8_t>(std::countr_zero(static_cast<unsigned>(width)));
      busy_threads = lines * width;
    }
    operand.threads = static_cast<std::int16_t>(lesser(busy_threads, schedule_.threads));
  }

  /// A step whose one value is the same for every tile.
  static bool is_constant(const Step& step) {
    return step.info->outline.slots == 0 && step.axes == 0 && step.target == none;
  }

  void encode_steps(GpuProgram& program, StageTable types) {
    program.steps_at = launch.program_bytes;
    auto* const steps = append<GpuStep>(pass_.steps.size());
    std::uint64_t unsettled = 0;  // the results on chip that no barrier has followed yet
    std::int64_t partials = 0;
    int word = 0;
    for (const bool constants : {true, false}) {
      program.constant_count = program.step_count;
      for (int s = 0; s < pass_.steps.size(); ++s) {
        const Step& step = pass_.steps[s];
        if (is_constant(step) != constants) continue;
        step_place_[s] = program.step_count++;
        GpuStep& encoded = steps[step_place_[s]];
        encode(step, encoded);
        encoded.type = static_cast<std::uint8_t>(types.index_of(step));
        encoded.states = layout_.states[s];
        encoded.first_warp = static_cast<std::uint8_t>(s);
        encoded.partials = std::exchange(partials, partials + schedule_.partial_bytes(step));
        encoded.first_word = word;
        for (int w = 0; w < step.info->words; ++w) launch.words[word++] = step.words[w];

        for (int slot = 0; slot < step.info->outline.slots; ++slot) {
          if ((unsettled >> pass_.slots[step.first_slot + slot] & 1) != 0) encoded.wait = Wait::earlier_steps;
        }
        if (!constants && step_place_[s] == program.constant_count) encoded.wait = Wait::loads;
        if (encoded.wait != Wait::nothing) unsettled = 0;
        if (step.on_chip != none) unsettled |= std::uint64_t{1} << step.on_chip;
        if (encoded.stores && !encoded.streams) unsettled = 0;
      }
    }
  }

  void encode(const Step& step, GpuStep& encoded) {
    const ThreadPlan threads(pass_, step, schedule_.tile, layout_, schedule_.threads);
    encoded.lanes = threads.lanes;
    encoded.row_threads = threads.row_threads;
    encoded.by_fastest = Divider<std::uint32_t>::by(threads.rows_fastest ? threads.row_threads : threads.lanes);
    encoded.rows = static_cast<int>(threads.rows());
    encoded.inner_rows = static_cast<int>(threads.extent(1));
    encoded.by_inner_rows = Divider<std::uint32_t>::by(encoded.inner_rows);
    encoded.inner_results = pass_.numel(step.axes & 1U << threads.order[1]);
    encoded.wide = threads.wide;
    encoded.rows_fastest = threads.rows_fastest;
    encoded.narrow = step.result_size < step.info->result_size;
    encoded.streams = pass_.streams(step);

    const OperandLayout& written = layout_.operands[threads.written()];
    encoded.out = operand_place_[step.target != none ? step.target : step.on_chip];
    encoded.out_tile = written.tile;
    encoded.stores = step.target != none && written.tile != none && schedule_.partial_bytes(step) == 0;
    encoded.slots_at = launch.program_bytes;
    auto* const slots = append<GpuSlot>(step.info->outline.slots);
    for (int i = 0; i < axis_count; ++i) {
      const int a = threads.order[i];
      encoded.order[i] = contains(step.axes, a) ? a : no_axis;
      encoded.out_stride_in_order[i] = written.tile == none ? written.step[a] : written.pitch[a];
      for (int s = 0; s < step.info->outline.slots; ++s) {
        const int o = pass_.slots[step.first_slot + s];
        slots[s].operand = operand_place_[o];
        slots[s].pitch_in_order[i] = layout_.operands[o].pitch[a];
      }
    }
  }

  const Pass& pass_;
  const GpuSchedule& schedule_;
  SharedLayout layout_;
  int operand_place_[max_operands];
  int step_place_[max_steps];
};

}  // namespace tensorkit::detail
