#pragma once

// The cached plan of a launch of the row kernel.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include <tensorkit/backend/cuda/plan/kernel_choice.hpp>
#include <tensorkit/backend/cuda/plan/plan_cache.hpp>
#include <tensorkit/backend/cuda/plan/row_encoder.hpp>
#include <tensorkit/backend/cuda/plan/row_graph.hpp>
#include <tensorkit/backend/cuda/plan/row_schedule.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

struct RowPlan {
  RowChoice choice;
  RowEstimate launch;
  RowProgram program;
  PassCost cost;

  /// Returns null if the pass should get the tile kernel.
  [[gnu::cold]] static std::shared_ptr<const RowPlan> of(const Pass& pass, const DeviceProfile& gpu,
                                                         const RowTypes& types) {
    const RowGraph graph(pass, &types);
    if (!graph.is_suitable) return nullptr;
    return key_of(graph, gpu, types).find<RowPlan>([&]() -> RowPlan* {
      const RowSchedule schedule(graph, gpu, graph.lanes);
      if (!prefers_row_kernel(graph, schedule, gpu, types)) return nullptr;
      auto plan = std::make_unique<RowPlan>(RowPlan{schedule.choice, schedule.estimate, {}, schedule.cost()});
      RowCode code(graph, schedule.axes, graph.lanes);
      const RowRegisters registers(code);
      const RowEncoder encoder(RowLayout(code, registers, schedule.choice), plan->launch, types, plan->program);
      return plan.release();
    });
  }

 private:
  static PlanKey key_of(const RowGraph& graph, const DeviceProfile& gpu, const RowTypes& types) {
    const Pass& pass = graph.pass;
    PlanKey key(types.stages, gpu);
    key.add({pass.extents.size(), pass.operands.size(), pass.steps.size(), graph.fetches.size(), pass.has_axes});
    for (const std::int64_t extent : pass.extents) key.add({extent});
    for (const PassOperand& operand : pass.operands) {
      key.add({static_cast<std::int64_t>(operand.place) * 16 + operand.size});
      if (operand.place == PassOperand::Place::on_chip) continue;
      key.add({operand.origin % chunk_bytes});
      for (int d = 0; d < pass.extents.size(); ++d) key.add({operand.strides[d]});
    }
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      key.add({reinterpret_cast<std::intptr_t>(step.info), step.dims << max_rank | step.reduced, step.on_chip,
               step.target, graph.links[s].leader * 16 + step.result_size, RowGraph::chosen_slots(step)});
      for (int slot = 0; slot < step.info->outline.slots; ++slot) {
        key.add({graph.fetch_of(step, slot) * max_operands + graph.operand_of(step, slot)});
      }
    }
    for (const RowFetch& fetch : graph.fetches) {
      std::int64_t words[sizeof(fetch) / sizeof(std::int64_t)];
      std::memcpy(words, &fetch, sizeof(fetch));
      const auto unused = sizeof(RowFetch::Shift) * static_cast<std::size_t>(Reindexings::max_depth - fetch.count);
      for (std::size_t w = 0; w < (sizeof(fetch) - unused) / sizeof(std::int64_t); ++w) key.add({words[w]});
    }
    return key;
  }
};

}  // namespace tensorkit::detail::cuda
