#pragma once

// Compiles a pass for the CPU: chooses the loop order within a tile, and makes a program for each shape of tile. The
// result holds no address of a tensor or of a buffer, so all threads share it, and so may later evaluations.

#include <cstdint>

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tile_compiler.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// Returns the loop order, innermost first, in which a tile is cheapest to compute. That is the memory order unless
/// rows are short. The rows of an n x 3 array would fill only three SIMD lanes, so it pays to transpose the tile in
/// cache and to vectorise along n.
[[gnu::cold]] inline Shape choose_order(const Schedule& schedule, const StepCode* code) {
  namespace cost = tuning::cycles;
  const Pass& pass = schedule.pass;
  const int rank = schedule.order.size();
  const auto tiles = static_cast<double>(schedule.output_tiles * schedule.reduction_tiles);
  if (rank < 2) return schedule.order;
  const bool has_short_rows = schedule.tile[schedule.order[0]] < tuning::min_segmented_row;
  const double try_cycles = cost::compile_step * (has_short_rows ? 1 : cost::work_per_try) * pass.steps.size();
  if (static_cast<double>(pass.numel()) * 4 * cost::reduce_scalar < try_cycles) return schedule.order;
  Shape best;
  double least = 0;
  Shape tried[2 * max_rank + 2 * axis_count];
  int tries = 0;
  DimSet outer = ~0U;
  // Each candidate moves one set of dimensions inside the others: all but the innermost few, then each axis and its
  // complement, and then each single dimension.
  for (int c = 0; c < 2 * rank + 2 * axis_count && (c == 0 || least * tiles > tries * try_cycles); ++c) {
    const int a = c - rank;
    const DimSet inside = c < rank             ? outer
                          : a < 2 * axis_count ? dims_of(pass, a % 2 == 0 ? 1U << a / 2 : ~(1U << a / 2))
                                               : 1U << (a - 2 * axis_count);
    if (c < rank) outer &= ~(1U << schedule.order[c]);
    Shape order;
    for (const DimSet dims : {inside, ~inside}) {
      for (const std::int64_t d : schedule.order) {
        if (contains(dims, static_cast<int>(d))) order.push_back(d);
      }
    }
    int same = 0;
    while (same < tries && tried[same] != order) ++same;
    if (same < tries) continue;
    tried[tries++] = order;
    Scratch scratch;
    const double cycles = TileCompiler(schedule, code, {order, schedule.tile}, scratch).compile().body.cycles;
    if (c > 0 && cycles >= 0.95 * least) continue;
    least = cycles;
    best = order;
  }
  return best;
}

/// Roughly the instructions that a step takes for some elements, if it ran on one lane.
inline std::int64_t work_of(const StageInfo& info, std::int64_t elements) {
  return elements * (info.cost + tuning::work_of_moving);
}

[[gnu::cold]] inline std::int64_t work_of(const Pass& pass) {
  std::int64_t work = 0;
  for (const Step& step : pass.steps) work += work_of(*step.info, pass.numel(step.axes));
  return work;
}

class PassProgram {
 public:
  struct Variant {
    /// The dimensions along which the edge of the iteration space cuts the tile short.
    DimSet partial_dims;
    TileProgram program;
  };

  Schedule schedule;
  /// The first is for a full tile. There are none if the pass has no results.
  InlineVector<Variant, 4> variants;
  /// For each step, what combines the states of two splits.
  InlineVector<Microkernel, 16> merges;
  bool is_worth_threads;

  /// The program lives as long as `pass` and `scratch`.
  [[gnu::cold, gnu::noinline]] PassProgram(const Pass& pass, const StepCode* code, Scratch& scratch)
      : schedule(pass), is_worth_threads(work_of(pass) >= tuning::min_parallel_work) {
    schedule.complete();
    if (schedule.output_tiles == 0) return;
    for (int s = 0; s < pass.steps.size(); ++s) merges.push_back(code[s].reduce.merge);
    DimSet ragged = 0;
    for (int d = 0; d < pass.extents.size(); ++d)
      ragged |= schedule.grid[d] * schedule.tile[d] > pass.extents[d] ? 1U << d : 0;
    const Shape order = choose_order(schedule, code);
    for (DimSet partial_dims = 0; partial_dims <= ragged; ++partial_dims) {
      if ((partial_dims & ~ragged) != 0) continue;
      IterationSpace tile{order, schedule.tile};
      for (int d = 0; d < tile.extents.size(); ++d) {
        if (contains(partial_dims, d)) tile.extents[d] = pass.extents[d] % schedule.tile[d];
      }
      variants.push_back({partial_dims, TileCompiler(schedule, code, tile, scratch).compile()});
    }
  }
};

}  // namespace tensorkit::detail::cpu
