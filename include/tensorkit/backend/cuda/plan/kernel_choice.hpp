#pragma once

// The rules for choosing among the kernels that run passes, which dispatch.hpp applies in order.
//
// The window kernel and the direct kernel are straight-line code, and take the passes that suit them. The other two
// interpret a program. The tile kernel copies a tile to shared memory as it lies, and gives each step the thread layout
// that suits it. That handles any strides, and runs a pass of few and cheap steps at the speed of memory. The row
// kernel has one layout for all steps, which makes each step far cheaper, and it follows indices as it loads.

#include <cstdint>
#include <optional>

#include <tensorkit/backend/cuda/plan/direct_plan.hpp>
#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/row_graph.hpp>
#include <tensorkit/backend/cuda/plan/row_schedule.hpp>
#include <tensorkit/backend/cuda/plan/schedule.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/plan/window_plan.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

inline bool fits_tile_kernel(const Pass& pass, const DeviceProfile& gpu) {
  int params = 0;
  for (const Step& step : pass.steps) params += step.info->params;
  return pass.has_axes && pass.steps.size() <= max_tile_steps && pass.operands.size() <= max_tile_operands &&
         params <= max_tile_params && (pass.steps.size() == 1 || LeastTile(Geometry(pass), gpu).fits);
}

/// Whether the tile kernel would take far longer than the pass's work requires.
inline bool is_slow_in_tiles(const Pass& pass) {
  int steps = 0;
  for (const Step& step : pass.steps) {
    if (step.dims != first_members(pass.extents.size())) continue;
    if (is_scalar_in_tiles(*step.info)) return true;
    ++steps;
  }
  return steps > tuning::max_steps_in_tiles;
}

/// Whether a large pass holds strided rows whole and also reduces across them. Its tiles would be few and narrow.
inline bool crosses_strided_rows(const Pass& pass) {
  if (pass.untiled == 0 || contains(pass.untiled, pass.extents.size() - 1)) return false;
  bool crosses = false;
  for (const Step& step : pass.steps) crosses |= (step.reduced & ~pass.untiled) != 0;
  return crosses && pass.extents.numel() > tuning::max_flat_elements;
}

/// Whether a large pass has a step that the window kernel would run far faster alone.
inline bool has_windows(const Pass& pass) {
  bool has = false;
  for (const Step& step : pass.steps) has |= reduces_windows(pass, step);
  return has && pass.extents.numel() > tuning::max_flat_elements;
}

/// Whether a step keeps a value for each element on chip for a later one. In tiles that takes a pass over shared
/// memory.
inline bool passes_elements_on(const Pass& pass) {
  for (const Step& step : pass.steps) {
    if (step.reduced == 0 && step.on_chip != none && step.dims == first_members(pass.extents.size())) return true;
  }
  return false;
}

/// Whether a large pass would need a cluster of tiles, and pass values on in them. Reading its rows twice is quicker.
inline bool crowds_a_cluster(const Pass& pass, const DeviceProfile& gpu) {
  return pass.untiled != 0 && pass.extents.numel() > tuning::max_flat_elements && passes_elements_on(pass) &&
         LeastTile(Geometry(pass), gpu).cluster > 1;
}

inline bool suits_tiles(const Pass& pass, const DeviceProfile& gpu) {
  return fits_tile_kernel(pass, gpu) && !crosses_strided_rows(pass) && !crowds_a_cluster(pass, gpu);
}

/// Whether the steps of a pass should be fused, if there is no row kernel.
inline bool fuses_in_tiles(const Pass& pass, const DeviceProfile& gpu) {
  return !has_windows(pass) && suits_tiles(pass, gpu);
}

/// The same if there may be one. If it could run the steps apart, the tile kernel does not take them slowly together.
inline bool fits_a_kernel(const Pass& pass, const DeviceProfile& gpu) {
  if (has_windows(pass)) return false;
  const bool fits_tiles = suits_tiles(pass, gpu);
  if (fits_tiles && (!is_slow_in_tiles(pass) || pass.extents.numel() <= tuning::max_flat_elements)) return true;
  const RowGraph graph(pass);
  return graph.is_suitable ? RowSchedule::suits(graph, gpu) : fits_tiles;
}

/// Whether a pass reduces nothing and transposes nothing. Tiles then give it nothing for their barriers.
inline bool maps_in_order(const Pass& pass) {
  bool does = true;
  for (const Step& step : pass.steps) does &= step.reduced == 0;
  for (const PassOperand& operand : pass.operands)
    does &= operand.place != PassOperand::Place::memory || abs(operand.strides[pass.extents.size() - 1]) <= 2;
  return does;
}

/// Whether a pass of few steps is still quicker in the row kernel. The tile kernel holds contiguous rows well, aligned
/// or not, unless it has to divide them among many blocks.
inline bool gains_from_row_kernel(const Pass& pass, const RowSchedule& schedule, const DeviceProfile& gpu) {
  if (pass.untiled != 0 && passes_elements_on(pass) && schedule.is_vectorized && schedule.choice.cluster == 1)
    return true;
  if (pass.extents.numel() <= tuning::max_flat_elements) return false;
  if (pass.steps.size() > 1 && maps_in_order(pass)) return true;
  const bool is_one_map = pass.steps.size() == 1 && pass.steps[0].reduced == 0;
  const bool is_heavy = !is_one_map && is_bound_by_instructions(pass);
  if (!contains(pass.untiled, pass.extents.size() - 1))
    return is_heavy || (schedule.is_vectorized && pass.steps.size() > tuning::max_steps_in_tiles);
  return is_heavy && schedule.is_vectorized && Schedule(Geometry(pass), gpu).cluster >= tuning::slow_tile_cluster;
}

/// Whether a pass should get the row kernel, with the given schedule.
inline bool prefers_row_kernel(const RowGraph& graph, const RowSchedule& schedule, const DeviceProfile& gpu,
                               const RowTypes& types) {
  if (!schedule.estimate.fits) return false;
  if (!suits_tiles(graph.pass, gpu)) return true;
  if (gpu.preference != DeviceProfile::Preference::fastest)
    return gpu.preference == DeviceProfile::Preference::row_kernel;
  bool has_doubles = false;
  for (const Step& step : graph.pass.steps) has_doubles |= gives_doubles(*step.info);
  const bool calls_commands =
      types.has_slow_tiles && (has_doubles || (schedule.is_vectorized && graph.pass.steps.size() > 1));
  return (is_slow_in_tiles(graph.pass) || calls_commands || gains_from_row_kernel(graph.pass, schedule, gpu)) &&
         schedule.estimate.cycles <= cycles_allowed(graph, gpu);
}

}  // namespace tensorkit::detail::cuda
