#pragma once

// The parameter of the window kernel, which reduces small windows of a padded, rolled or joined tensor, as pooling
// does. kernels/window_kernel.cuh describes how.

#include <bit>
#include <cstdint>
#include <limits>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// The most dimensions that a window has, and that the results have.
inline constexpr int window_rank = 3;
inline constexpr int window_result_rank = 5;

constexpr bool has_window_kernel(const StageInfo& info) {
  return info.state_size != 0 && info.state_size <= 2 * chunk_bytes && info.structure.simply_indexed != 0 &&
         !info.outline.can_fault && !info.outline.has_effects;
}

/// The number of results that a thread computes, whose states it holds in registers.
constexpr int window_lanes(const StageInfo& info) { return info.state_size <= 4 ? 8 : 4; }

/// The slots that give indices, which all lanes share.
constexpr std::uint32_t index_slots(const StageInfo& info) {
  return (info.outline.positions & ~info.structure.simply_indexed) | info.structure.reindexings->indices_for(~0U);
}

/// Whether the window kernel could run a step of this pass, if that were alone in it.
inline bool reduces_windows(const Pass& pass, const Step& step) {
  if (!has_window_kernel(*step.info) || pass.extents.numel() == 0) return false;
  const DimSet kept = step.dims & ~step.reduced;
  const std::int64_t results = product_over(pass.extents, kept);
  constexpr std::int64_t limit = std::numeric_limits<int>::max() / 2;
  if (std::popcount(step.reduced) > window_rank || std::popcount(kept) > window_result_rank || results >= limit ||
      product_over(pass.extents, step.reduced) > tuning::max_window_elements) {
    return false;
  }
  // Windows show as a dimension of the results that moves an index. Whole rows are better left to the row kernel.
  bool slides = false;
  for (int slot = 0; slot < step.info->outline.slots; ++slot) {
    DimSet moves = 0;
    for (int d = 0; d < pass.extents.size(); ++d) moves |= pass.operand(step, slot).strides[d] != 0 ? 1U << d : 0;
    slides |= contains(index_slots(*step.info), slot) && (moves & kept) != 0 && (moves & step.reduced) != 0;
  }
  for (const PassOperand& operand : pass.operands) {
    std::int64_t reach = 0;
    for (int d = 0; d < pass.extents.size(); ++d) reach += abs(operand.strides[d]) * (pass.extents[d] - 1);
    if (reach >= limit) return false;
  }
  return slides;
}

inline bool suits_window_kernel(const Pass& pass) {
  return pass.steps.size() == 1 && reduces_windows(pass, pass.steps[0]);
}

/// A slot or the target. The origin and the strides are in elements.
struct WindowOperand {
  std::int64_t origin;
  int strides[window_result_rank];
  int window_strides[window_rank];
  int lane_stride;
};

/// The first dimension of the results varies fastest among threads, and the last of a window is its inner loop.
struct WindowGrid {
  Guard guard;
  unsigned threads;
  int extents[window_result_rank];
  Divider by_extents[window_result_rank];
  int window[window_rank];
  /// The dimension that lanes run along, or `none`. They are `extents` of it apart, and it has `lane_extent` results.
  int lane_dim;
  int lane_extent;
  int is_narrow;
  WindowOperand target;
};

template <int Slots, int Params>
struct WindowLaunch {
  WindowGrid grid;
  WindowOperand slots[Slots];
  Param params[Params + 1];
};

/// Fills in the parts of a WindowLaunch, but for its guard.
inline void plan_windows(const Pass& pass, WindowGrid& grid, WindowOperand* slots, Param* params) {
  const Step& step = pass.steps[0];
  const int lanes = window_lanes(*step.info);
  int lane_dim = none;
  for (int d = 0; d < pass.extents.size(); ++d) {
    bool is_free = !contains(step.reduced, d);
    for (int slot = 0; slot < step.info->outline.slots; ++slot)
      is_free &= !contains(index_slots(*step.info), slot) || pass.operand(step, slot).strides[d] == 0;
    if (is_free && (lane_dim == none || pass.extents[d] > pass.extents[lane_dim])) lane_dim = d;
  }

  grid = {};
  grid.threads = 1;
  grid.lane_dim = none;
  grid.lane_extent = lane_dim == none ? 1 : static_cast<int>(pass.extents[lane_dim]);
  grid.is_narrow = step.result_size == step.info->declared_size ? 1 : 0;
  int result_dims[window_result_rank] = {none, none, none, none, none};
  int window_dims[window_rank] = {none, none, none};
  for (int d = pass.extents.size() - 1, kept = 0, reduced = window_rank; d >= 0; --d)
    (contains(step.reduced, d) ? window_dims[--reduced] : result_dims[kept++]) = d;
  for (int k = 0; k < window_rank; ++k)
    grid.window[k] = window_dims[k] == none ? 1 : static_cast<int>(pass.extents[window_dims[k]]);
  for (int k = 0; k < window_result_rank; ++k) {
    const int d = result_dims[k];
    grid.extents[k] = d == none ? 1 : static_cast<int>(divide_up(pass.extents[d], d == lane_dim ? lanes : 1));
    grid.by_extents[k] = Divider::by(grid.extents[k]);
    grid.threads *= static_cast<unsigned>(grid.extents[k]);
    if (d != none && d == lane_dim) grid.lane_dim = k;
  }

  const auto describe = [&](const PassOperand& operand) {
    const auto stride = [&](int d) { return d == none ? 0 : static_cast<int>(operand.strides[d]); };
    WindowOperand result{operand.origin, {}, {}, stride(lane_dim)};
    for (int k = 0; k < window_result_rank; ++k) result.strides[k] = stride(result_dims[k]);
    for (int k = 0; k < window_rank; ++k) result.window_strides[k] = stride(window_dims[k]);
    return result;
  };
  grid.target = describe(pass.operands[step.target]);
  for (int slot = 0; slot < step.info->outline.slots; ++slot) slots[slot] = describe(pass.operand(step, slot));
  for (int w = 0; w < step.info->params; ++w) params[w] = step.params[w];
}

}  // namespace tensorkit::detail::cuda
