#pragma once

// The third phase of planning for the row kernel: searches the ways to lay tiles in a pass and to share them among
// threads, for the one with the least estimated time.
//
// Lanes must run along a dimension that the pass's reductions reduce. If that dimension is strided, neighbouring
// threads take neighbouring rows, so that their accesses still coalesce.

#include <bit>
#include <cstdint>
#include <limits>
#include <string>

#include <tensorkit/backend/cuda/plan/row_code.hpp>
#include <tensorkit/backend/cuda/plan/row_cost.hpp>
#include <tensorkit/backend/cuda/plan/row_layout.hpp>
#include <tensorkit/backend/cuda/plan/row_registers.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cuda {

class RowSchedule {
 public:
  RowAxes axes{};
  RowChoice choice;
  RowEstimate estimate;
  /// Whether the pass's large operands move in whole chunks.
  bool is_vectorized = false;

  /// The search stops at the first layout that takes at most `enough` cycles.
  RowSchedule(const RowGraph& graph, const DeviceProfile& gpu, int lanes, double enough = 0)
      : graph_(graph), gpu_(gpu), lanes_(lanes), enough_(enough) {
    if (!graph.is_suitable || std::popcount(graph.untiled) > 2) return;
    const Shape& extents = graph.pass.extents;
    for (int row = extents.size() - 1; row >= 0; --row) {
      if (extents.size() == 1) try_axes(row, none);
      int longest = none;
      for (int d = 0; d < extents.size(); ++d)
        longest = d != row && (longest == none || extents[d] > extents[longest]) ? d : longest;
      for (int across = extents.size() - 1, tried = 0; across >= 0; --across) {
        if (across != row && (tried++ == 0 || across == longest || contains(graph.untiled, across)))
          try_axes(row, across);
      }
    }
  }

  /// Whether the row kernel of the pass's evaluation can run it, however many lanes its other stages give that kernel.
  /// It must also waste less on an awkward layout than it would cost to divide the pass.
  static bool suits(const RowGraph& graph, const DeviceProfile& gpu) {
    if (!graph.is_suitable) return false;
    const double budget = cycles_allowed(graph, gpu);
    return RowSchedule(graph, gpu, graph.lanes, budget).is_over() &&
           (graph.lanes == 8 || RowSchedule(graph, gpu, 8, std::numeric_limits<double>::max()).is_over());
  }

  [[gnu::cold]] PassCost cost() const {
    const bool is_strided = axes.row != graph_.pass.extents.size() - 1;
    PassCost cost{.temporary_bytes = static_cast<std::size_t>(estimate.partial_bytes),
                  .strategy = "row kernel, in teams of " + std::to_string(choice.along * choice.across) +
                              " threads with " + std::to_string(choice.fragments * lanes_) + " elements each"};
    for (const Step& step : graph_.pass.steps) cost.kernels += step.reduced != 0 && !axes.finishes(step) ? 1 : 0;
    if (choice.cluster > 1) cost.strategy += ", by clusters of " + std::to_string(choice.cluster) + " blocks";
    if (!is_vectorized) cost.strategy += is_strided ? ", along a strided dimension" : ", without vector accesses";
    return cost;
  }

 private:
  bool is_over() const { return estimate.fits && estimate.cycles <= enough_; }

  void try_axes(int row, int across) {
    RowAxes candidate{row, across, false, graph_.untiled};
    const DimSet tile_dims = 1U << row | candidate.across_dims();
    if ((graph_.untiled & ~tile_dims) != 0) return;
    // A reduction that need not be finished within a tile still can be, which saves a launch.
    DimSet optional = 0;
    for (const Step& step : graph_.pass.steps)
      optional |= (step.reduced & ~tile_dims) == 0 && contains(step.reduced, row) ? step.reduced : 0;
    for (;; candidate.spanned |= optional) {
      for (const bool loops_over_rows : {false, true}) {
        candidate.loops_over_rows = loops_over_rows;
        if (!is_over() && candidate.loop_dim() != none && RowCode::allows(graph_.pass, candidate))
          try_threads(candidate);
      }
      if ((optional & ~candidate.spanned) == 0) return;
    }
  }

  void try_threads(const RowAxes& candidate) {
    RowCode code(graph_, candidate, lanes_);
    const RowRegisters registers(code);
    if (registers.program_bytes() > row_program_bytes(graph_.room)) return;
    const RowWork work(code);
    const Shape& extents = graph_.pass.extents;
    const std::int64_t needed[] = {divide_up(extents[candidate.row], lanes_),
                                   candidate.across == none ? 1 : extents[candidate.across]};
    const int most_across = candidate.across == extents.size() - 1 ? warp_size : tuning::max_row_threads;
    const std::int64_t strides[] = {graph_.greatest_stride(candidate.row) * lanes_,
                                    candidate.across == none ? 0 : graph_.greatest_stride(candidate.across)};
    RowChoice threads;
    for (threads.along = 1; threads.along < 2 * needed[0] && threads.along <= tuning::max_row_threads;
         threads.along *= 2) {
      for (threads.across = 1; threads.across < 2 * needed[1] && threads.across <= most_across; threads.across *= 2) {
        if (threads.along * threads.across > tuning::max_row_threads || is_over()) break;
        if (max(strides[0] * threads.along, strides[1] * threads.across) >= row_limit) break;
        const int counts[] = {threads.along, threads.across};
        const int other = candidate.loops_over_rows ? 0 : 1;
        const DimSet other_dims = candidate.loops_over_rows ? 1U << candidate.row : candidate.across_dims();
        if ((candidate.spanned & other_dims) != 0 && counts[other] < needed[other]) continue;
        try_fragments(code, registers, work, threads, divide_up(needed[1 - other], counts[1 - other]));
      }
    }
  }

  /// `needed` fragments would cover the dimension that they loop over.
  void try_fragments(const RowCode& code, const RowRegisters& registers, const RowWork& work, RowChoice candidate,
                     std::int64_t needed) {
    const bool is_spanned = contains(code.axes.spanned, code.axes.loop_dim());
    const bool may_cluster = candidate.along * candidate.across >= tuning::min_row_threads && work.levels > 0;
    const std::int64_t most =
        is_spanned ? min(may_cluster ? gpu_.max_cluster : 1, needed) : min(tuning::max_free_fragments, needed);
    for (std::int64_t n = 1; n < 2 * most; n *= 2) {
      const std::int64_t fragments = divide_up(needed, is_spanned ? n : divide_up(needed, n));
      if (fragments > tuning::max_row_fragments || (is_spanned && n > gpu_.max_cluster)) continue;
      candidate.fragments = static_cast<int>(fragments);
      candidate.cluster = is_spanned ? static_cast<int>(n) : 1;
      try_blocks(code, registers, work, candidate);
    }
  }

  void try_blocks(const RowCode& code, const RowRegisters& registers, const RowWork& work, RowChoice candidate) {
    bool are_aligned = true;
    double largest = 0;
    for (const RowWork::Traffic& array : work.traffic) largest = std::fmax(largest, array.bytes);
    for (const RowWork::Traffic& array : work.traffic)
      are_aligned &= array.is_aligned || !array.has_lanes || 8 * array.bytes < largest;
    const int team_size = candidate.along * candidate.across;
    const int first = static_cast<int>(max(team_size, tuning::min_row_block));
    for (candidate.threads = team_size < warp_size ? warp_size : team_size; candidate.threads <= 2 * first;
         candidate.threads *= 2) {
      if (candidate.threads > tuning::max_row_threads || (candidate.cluster > 1 && candidate.threads > team_size))
        return;
      for (const bool is_striped : {false, true}) {
        if (is_over() || (is_striped && (are_aligned || candidate.along == 1))) break;
        candidate.is_striped = is_striped;
        const RowEstimate other(RowLayout(code, registers, candidate), work, gpu_);
        if (!other.fits || (estimate.fits && other.cycles >= estimate.cycles)) continue;
        axes = code.axes;
        choice = candidate;
        estimate = other;
        is_vectorized = are_aligned;
      }
    }
  }

  const RowGraph& graph_;
  const DeviceProfile& gpu_;
  int lanes_;
  double enough_;
};

}  // namespace tensorkit::detail::cuda
