#pragma once

// Compiling a tile's program takes longer than a small pass runs. So a pass of one tile keeps its program, and later
// evaluations with the same plan only give it their addresses and parameters.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/run_pass.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tile_compiler.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class PreparedPass {
 public:
  /// Returns null if the pass has several tiles, or if the programs that are kept have used up their memory.
  [[gnu::cold]] static std::shared_ptr<PreparedPass> of(const Pass& pass, const StepCode* code) {
    if (pass.numel() > tuning::tile_elements || total_bytes() > tuning::max_prepared_bytes) return nullptr;
    auto prepared = std::make_shared<PreparedPass>();
    return prepared->compile(pass, code) ? prepared : nullptr;
  }

  PreparedPass() = default;
  PreparedPass(const PreparedPass&) = delete;
  PreparedPass& operator=(const PreparedPass&) = delete;

  [[gnu::cold]] ~PreparedPass() {
    total_bytes() -= bytes_;
    Scratch::release(memory_, memory_.first);
  }

  /// `pass` may differ from the one that was compiled only as the passes of one plan do.
  [[gnu::noinline]] void run(const Pass& pass) {
    Param* param = params_.begin();
    for (const Step& step : pass.steps) {
      for (int w = 0; w < step.info->params; ++w) param[w] = step.params[w];
      param += room_for(step);
    }
    std::int64_t bases[base_count];
    for (int b = zero_base; b < base_count; ++b) bases[b] = 0;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const PassOperand& operand = pass.operands[o];
      bases[o] = operand.place == PassOperand::Place::memory ? operand.origin * operand.size : operand.origin;
    }
    TileState tile_state;
    LoopNest::run_all(body_, bases, tile_state);
    tile_state.fault.throw_if_set();
  }

 private:
  static std::atomic<std::int64_t>& total_bytes() {
    static std::atomic<std::int64_t> bytes{0};
    return bytes;
  }

  /// The compiler tells reducers apart by their addresses, so a step without parameters takes room too.
  static int room_for(const Step& step) { return step.info->params + 1; }

  [[gnu::cold]] bool compile(Pass pass, const StepCode* code) {
    // The program points at its parameters, so they need a place that stays.
    for (const Step& step : pass.steps) params_.extend(room_for(step));
    Param* param = params_.begin();
    for (Step& step : pass.steps) {
      std::memcpy(param, step.params, sizeof(Param) * static_cast<std::size_t>(step.info->params));
      step.params = std::exchange(param, param + room_for(step));
    }
    Schedule schedule(pass);
    schedule.complete();
    if (schedule.output_tiles * schedule.reduction_tiles != 1) return false;
    const Shape order = choose_order(schedule, code);
    Scratch scratch(memory_);
    body_ = TileCompiler(schedule, code, {order, schedule.tile}, scratch).compile().body.first;
    total_bytes() += bytes_ = memory_.bytes;
    return true;
  }

  InlineVector<Param, 16> params_;
  Scratch::Stack memory_{.block_bytes = tuning::prepared_block_bytes};
  const LoopNest* body_ = nullptr;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail::cpu
