#pragma once

// Compiling a pass takes longer than a small one runs. So a pass keeps its program, and later evaluations with the same
// plan only give it their addresses and parameters.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/pass_program.hpp>
#include <tensorkit/backend/cpu/run_pass.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class PreparedPass {
 public:
  /// Returns null if the programs that are kept have used up their memory.
  [[gnu::cold]] static std::shared_ptr<PreparedPass> of(const Pass& pass, const StepCode* code) {
    if (total_bytes() > tuning::max_prepared_bytes) return nullptr;
    return std::make_shared<PreparedPass>(pass, code);
  }

  [[gnu::cold]] PreparedPass(Pass pass, const StepCode* code) : pass_(std::move(pass)) {
    // The program points at its parameters, so they need a place that stays.
    for (const Step& step : pass_.steps) params_.extend(room_for(step));
    Param* param = params_.begin();
    for (Step& step : pass_.steps) {
      std::memcpy(param, step.params, sizeof(Param) * static_cast<std::size_t>(step.info->params));
      step.params = std::exchange(param, param + room_for(step));
    }
    Scratch scratch(memory_.stack);
    program_ = std::make_unique<const PassProgram>(pass_, code, scratch);
    total_bytes() += bytes();
  }

  PreparedPass(const PreparedPass&) = delete;
  PreparedPass& operator=(const PreparedPass&) = delete;

  [[gnu::cold]] ~PreparedPass() { total_bytes() -= bytes(); }

  /// `pass` may differ from the one that was compiled only as the passes of one plan do.
  [[gnu::noinline]] void run(const Pass& pass) {
    Param* param = params_.begin();
    for (const Step& step : pass.steps) {
      for (int w = 0; w < step.info->params; ++w) param[w] = step.params[w];
      param += room_for(step);
    }
    const Schedule& schedule = program_->schedule;
    if (schedule.output_tiles * schedule.reduction_tiles != 1 || pass.numel() > tuning::tile_elements)
      return run_program(*program_, pass);
    // One small tile needs no tasks and no coordinates.
    const TileProgram& tile = program_->variants[0].program;
    Scratch scratch;
    std::int64_t bases[base_count];
    for (int b = zero_base; b < base_count; ++b) bases[b] = 0;
    bases[buffers_base] = address_of(scratch.take(tile.buffer_bytes));
    for (int o = 0; o < pass.operands.size(); ++o) {
      const PassOperand& operand = pass.operands[o];
      bases[o] = operand.place == PassOperand::Place::memory ? operand.origin * operand.size : operand.origin;
    }
    TileState tile_state;
    LoopNest::run_all(tile.body.first, bases, tile_state);
    tile_state.fault.throw_if_set();
  }

 private:
  struct Memory {
    Scratch::Stack stack{.block_bytes = tuning::prepared_block_bytes};

    Memory() = default;
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory() { Scratch::release(stack, stack.first); }
  };

  std::int64_t bytes() const { return std::int64_t{sizeof(PreparedPass) + sizeof(PassProgram)} + memory_.stack.bytes; }

  static std::atomic<std::int64_t>& total_bytes() {
    static std::atomic<std::int64_t> bytes{0};
    return bytes;
  }

  /// The compiler tells reducers apart by their addresses, so a step without parameters takes room too.
  static int room_for(const Step& step) { return step.info->params + 1; }

  Pass pass_;
  InlineVector<Param, 16> params_;
  Memory memory_;
  std::unique_ptr<const PassProgram> program_;
};

}  // namespace tensorkit::detail::cpu
