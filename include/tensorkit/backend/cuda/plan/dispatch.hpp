#pragma once

// Gives a pass to the first kernel that suits it. Launching and `explain` both go through here, so they agree.

#include <memory>
#include <string>

#include <tensorkit/backend/cuda/plan/direct_plan.hpp>
#include <tensorkit/backend/cuda/plan/kernel_choice.hpp>
#include <tensorkit/backend/cuda/plan/row_plan.hpp>
#include <tensorkit/backend/cuda/plan/window_plan.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The kernels that an evaluation has besides the tile kernel. The members are null for those that it lacks.
struct KernelMenu {
  const DirectTypes* direct = nullptr;
  const RowTypes* rows = nullptr;
  /// A pointer, so that a program without a row kernel does not compile its planner.
  decltype(&RowPlan::of) plan_rows = nullptr;

  template <class... Stages>
  static constexpr KernelMenu of() {
    KernelMenu menu;
    if constexpr (has_direct_kernel<Stages...>) menu.direct = &direct_types<Stages...>;
    if constexpr (has_row_kernel<Stages...>) {
      menu.rows = &row_types<Stages...>;
      menu.plan_rows = &RowPlan::of;
    }
    return menu;
  }

  /// Calls one of the three. The window kernel comes before them all, but only its stage's type can launch it.
  template <class OnDirect, class OnRows, class OnTiles>
  auto choose(const Pass& pass, const DeviceProfile& gpu, const OnDirect& on_direct, const OnRows& on_rows,
              const OnTiles& on_tiles) const {
    if (direct) {
      if (const DirectPlan plan(pass, gpu, *direct); plan.is_chosen) return on_direct(plan);
    }
    const std::shared_ptr<const RowPlan> plan = rows ? plan_rows(pass, gpu, *rows) : nullptr;
    return plan ? on_rows(plan) : on_tiles();
  }
};

inline PassCost cost_in_tiles(const Pass& pass, const DeviceProfile& gpu, const RowTypes* rows) {
  PassCost cost = Schedule(Geometry(pass), gpu).cost();
  cost.strategy = "tile kernel, " + cost.strategy;
  if (!is_slow_in_tiles(pass)) return cost;
  const RowGraph graph(pass, rows);
  const bool fits = RowSchedule(graph, gpu, graph.lanes).estimate.fits;
  const char* const otherwise = fits ? "this layout any faster" : "these reductions together, or rows of this length";
  cost.strategy +=
      std::string("; slow, since the row kernel cannot take ") + (graph.obstacle ? graph.obstacle : otherwise);
  return cost;
}

/// What a pass takes in an evaluation with these kernels.
inline PassCost cost_with(const KernelMenu& menu, const DeviceProfile& gpu, const Pass& pass) {
  if (suits_window_kernel(pass)) return {.strategy = "window kernel"};
  return menu.choose(
      pass, gpu, [](const DirectPlan& plan) { return plan.cost(); },
      [](const std::shared_ptr<const RowPlan>& plan) { return plan->cost; },
      [&] { return cost_in_tiles(pass, gpu, menu.rows); });
}

}  // namespace tensorkit::detail::cuda
