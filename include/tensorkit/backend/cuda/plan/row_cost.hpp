#pragma once

// The cost model of the row kernel, which also sizes the grid for a layout.
//
// More elements for each thread amortise the fixed cost of commands and shuffles. But they take shared memory, which
// leaves fewer warps to hide latency. The model weighs those two, the lanes that are wasted at edges, and how well the
// accesses of a warp coalesce.

#include <bit>
#include <cmath>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/row_code.hpp>
#include <tensorkit/backend/cuda/plan/row_layout.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>

namespace tensorkit::detail::cuda {

/// What running the code on one tile takes, whatever the layout.
class RowWork {
 public:
  /// An array in global memory that each tile reads or writes.
  struct Traffic {
    int size;
    /// In bytes, along the row and across rows.
    std::int64_t strides[2];
    double bytes;
    bool has_lanes;
    bool has_fragments;
    bool is_aligned;
    bool is_store;
    bool is_in_loop;
  };

  /// A thread's instructions: a fixed number, and more for each fragment.
  struct Instructions {
    double fixed = 0;
    double per_fragment = 0;

    double with(int fragments) const { return fixed + per_fragment * fragments; }
  };

  Instructions prologue;
  Instructions each_tile{tuning::row_tile_cost};
  int levels = 0;
  InlineVector<Traffic, 12> traffic;
  /// The steps that reduce.
  InlineVector<int, 12> reductions;

  [[gnu::cold]] explicit RowWork(const RowCode& code) : code_(code), pass_(code.graph.pass) {
    for (int i = 0; i < code.instructions.size(); ++i) {
      is_in_loop_ = i >= code.first_in_loop;
      add(code.instructions[i]);
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].reduced != 0) reductions.push_back(s);
    }
  }

 private:
  void count(DimSet dims, double instructions) {
    Instructions& total = is_in_loop_ ? each_tile : prologue;
    (code_.has_fragments(dims) ? total.per_fragment : total.fixed) += instructions;
  }

  [[gnu::cold]] void add(const RowInstruction& instruction) {
    const RowGraph& graph = code_.graph;
    count(0, tuning::row_command_cost);
    if (instruction.kind == RowCode::Kind::load) {
      add_traffic(pass_.operands[instruction.subject], graph.dims_of(instruction.subject), false);
    } else if (instruction.kind == RowCode::Kind::store) {
      const Step& step = pass_.steps[instruction.subject];
      add_traffic(pass_.operands[step.target], step.dims & ~step.reduced, true);
    } else if (instruction.kind == RowCode::Kind::fetch) {
      add_fetch(graph.fetches[instruction.subject]);
    } else if (instruction.kind == RowCode::Kind::formula) {
      const Step& step = pass_.steps[instruction.subject];
      const Outline& outline = step.info->outline;
      const int single = lanes_at_once(*step.info) > 1 ? 0 : contains(step.dims, code_.axes.row) ? code_.lanes : 1;
      const double access = tuning::row_register_cost * (outline.slots + 2 * sink_count(*step.info));
      const double lane = step.info->cost + 1 + step.info->state_size / 4.0;
      count(0, access);
      count(step.dims, single == 0 ? access + lane * code_.lanes : (access + lane) * single);
    } else if (instruction.kind == RowCode::Kind::end_of_level) {
      ++levels;
    }
  }

  /// A fetch costs about as much as the view that it is away from the edges.
  [[gnu::cold]] void add_fetch(const RowFetch& fetch) {
    count(code_.graph.shifting_dims(fetch), tuning::row_shift_cost * static_cast<double>(fetch.count));
    add_traffic(fetch.view(pass_), code_.graph.dims_of(fetch), false);
    traffic.back().is_aligned = code_.fetches_vectors(fetch);
  }

  [[gnu::cold]] void add_traffic(const PassOperand& operand, DimSet dims, bool is_store) {
    const RowAxes& axes = code_.axes;
    const std::int64_t across = axes.across == none ? 0 : operand.strides[axes.across];
    traffic.push_back({.size = operand.size,
                       .strides = {abs(operand.strides[axes.row]) * operand.size, abs(across) * operand.size},
                       .bytes = static_cast<double>(product_over(pass_.extents, dims)) * operand.size,
                       .has_lanes = contains(dims, axes.row),
                       .has_fragments = code_.has_fragments(dims),
                       .is_aligned = is_aligned(operand, pass_.extents, axes.row, code_.lanes),
                       .is_store = is_store,
                       .is_in_loop = is_in_loop_});
  }

  const RowCode& code_;
  const Pass& pass_;
  bool is_in_loop_ = false;
};

/// The most cycles that a pass should take: a multiple of what its arithmetic and its bytes would take at best, plus
/// the cost of passing some values through memory to a second pass.
inline double cycles_allowed(const RowGraph& graph, const DeviceProfile& gpu) {
  const Pass& pass = graph.pass;
  const auto elements = [&](DimSet dims) { return static_cast<double>(product_over(pass.extents, dims)); };
  double instructions = 0;
  for (int s = 0; s < pass.steps.size(); ++s) {
    const Step& step = pass.steps[s];
    if (graph.links[s].leader == s) instructions += (step.info->cost + tuning::row_step_cost) * elements(step.dims);
  }
  double bytes = 0;
  for (int o = 0; o < pass.operands.size(); ++o) {
    if (pass.operands[o].place == PassOperand::Place::memory)
      bytes += elements(graph.dims_of(o)) * pass.operands[o].size;
  }
  for (const RowFetch& fetch : graph.fetches)
    bytes += elements(graph.dims_of(fetch)) * pass.operands[static_cast<int>(fetch.operand)].size;
  const double best = instructions / tuning::instructions_per_cycle + bytes / tuning::bytes_per_cycle;
  return (tuning::row_waste_allowed * best + tuning::bytes_to_divide * elements(~0U) / tuning::bytes_per_cycle) /
             gpu.multiprocessors +
         tuning::merge_cycles * pass.steps.size();
}

/// The launch that a layout leads to, and an estimate of its time.
struct RowEstimate {
  /// If this is false, the other members mean nothing.
  bool fits = false;
  std::int64_t shared_bytes = 0;
  /// The size of each of the two buffers of block partials.
  int buffer_bytes = 0;
  /// The number of teams that share the dimension that they move along.
  std::int64_t carriers = 0;
  std::int64_t teams = 0;
  std::int64_t rounds = 0;
  std::int64_t blocks = 0;
  std::int64_t partial_bytes = 0;
  /// Whether each round prefetches the next, because too few bytes would otherwise be on their way.
  bool prefetches = false;
  double cycles = 0;

  RowEstimate() = default;

  RowEstimate(const RowLayout& layout, const RowWork& work, const DeviceProfile& gpu) {
    if (!place_reductions(layout, work)) return;
    shared_bytes = layout.partials_at() + 2 * buffer_bytes;
    const std::int64_t resident =
        min(gpu.multiprocessor_bytes / (shared_bytes + DeviceProfile::reserved_bytes),
            min(layout.code.graph.resident_threads / layout.threads, tuning::max_resident_blocks));
    if (shared_bytes > gpu.block_bytes || resident * layout.threads < tuning::min_row_threads) return;
    fits = size_grid(layout, work, gpu, resident);
    if (fits) time(layout, work, gpu, static_cast<double>(resident * layout.threads) / warp_size);
  }

 private:
  bool place_reductions(const RowLayout& layout, const RowWork& work) {
    const RowCode& code = layout.code;
    InlineVector<int, 8> level_bytes;
    for (const int s : work.reductions) {
      const Step& step = code.graph.pass.steps[s];
      if (!code.axes.finishes(step) || !layout.crosses_warps(step)) continue;
      const bool has_one_state = !code.has_fragments(step.dims & ~step.reduced);
      if (layout.join_of(step).span != layout.threads || !has_one_state) return false;
      if (layout.cluster > 1 && !code.has_fragments(step.reduced)) return false;
      const int level = code.graph.links[s].level;
      while (level_bytes.size() <= level) level_bytes.push_back(0);
      level_bytes[level] += layout.block_partial_bytes(step);
      buffer_bytes = static_cast<int>(max(buffer_bytes, level_bytes[level]));
    }
    return true;
  }

  bool size_grid(const RowLayout& layout, const RowWork& work, const DeviceProfile& gpu, std::int64_t resident) {
    const RowCode& code = layout.code;
    const Pass& pass = code.graph.pass;
    const std::int64_t teams_in_block = layout.threads / layout.team_size();
    // Clusters do not fill a device exactly, since each must lie within one group of multiprocessors.
    const std::int64_t wave = gpu.multiprocessors * resident * teams_in_block * (layout.cluster > 1 ? 7 : 8) / 8;
    const std::int64_t carried = layout.tiles_over(code.moving_dims());
    const std::int64_t fixed = layout.tiles_over(~code.moving_dims());
    bool has_partials = false;
    for (const int s : work.reductions) has_partials |= !code.axes.finishes(pass.steps[s]);
    // Each team leaves partial results, so those passes take one wave. Others take several, which evens out the load.
    const std::int64_t most_rounds = !has_partials               ? tuning::max_row_rounds
                                     : code.axes.loops_over_rows ? tuning::max_serial_tiles / layout.fragments
                                                                 : tuning::max_serial_tiles;
    rounds = min(divide_up(carried, max(wave * (has_partials ? 1 : tuning::row_waves) / fixed, 1)), most_rounds);
    carriers = divide_up(carried, rounds);
    teams = fixed * carriers;
    blocks = divide_up(teams, teams_in_block);
    if (teams + teams_in_block >= row_limit) return false;
    for (const int s : work.reductions) {
      const Step& step = pass.steps[s];
      if (code.axes.finishes(step)) continue;
      partial_bytes += round_up(layout.splits(step, carriers) * layout.split_bytes(step), chunk_bytes);
      if (layout.split_bytes(step) >= row_limit / tuning::max_row_threads) return false;
    }
    return partial_bytes <= pass.extents.numel() + tuning::free_partial_bytes;
  }

  /// Returns a thread's instructions to move one fragment, and adds to `bytes` what memory moves for the whole operand.
  static double cost_of(const RowLayout& layout, const RowWork::Traffic& array, double& bytes) {
    const int lanes = layout.code.lanes;
    bytes += array.bytes;
    if (!array.has_lanes) return tuning::row_lane_access_cost * lanes;
    const bool is_vectorized = array.is_aligned && !layout.is_striped;
    const std::int64_t width = is_vectorized ? lanes * array.size : array.size;
    // Count the separate runs of bytes, or else the sectors, that one access of a warp touches.
    const int first = layout.is_transposed ? 1 : 0;
    const std::int64_t strides[] = {array.strides[0] * (layout.is_striped ? 1 : lanes), array.strides[1]};
    std::int64_t run = width;
    std::int64_t span = width;
    std::int64_t left = warp_size;
    for (const int side : {first, 1 - first}) {
      const std::int64_t count = min(side == 0 ? layout.along : layout.across, left);
      left /= count;
      run *= strides[side] == run || strides[side] == 0 ? count : 1;
      span += (count - 1) * strides[side];
    }
    if (run < tuning::row_sector_bytes && (is_vectorized || layout.is_transposed)) {
      bytes += array.bytes * (tuning::row_sector_bytes / static_cast<double>(run) - 1) / 2;
    }
    const auto runs = static_cast<double>(min(warp_size * width / run, left * divide_up(span, 32)));
    const double each = tuning::row_lane_access_cost + runs * (array.is_store ? 2 : 1);
    return tuning::row_lane_access_cost +
           each * static_cast<double>(is_vectorized ? divide_up(width, chunk_bytes) : lanes);
  }

  void time(const RowLayout& layout, const RowWork& work, const DeviceProfile& gpu, double resident_warps) {
    const RowCode& code = layout.code;
    const double once = 1 / static_cast<double>(rounds);
    double instructions = work.each_tile.with(layout.fragments) + once * work.prologue.with(layout.fragments);
    double bytes = 2 * static_cast<double>(partial_bytes);
    double stalls = tuning::row_load_latency;
    double loaded = 0;
    for (const RowWork::Traffic& array : work.traffic) {
      const int count = array.has_fragments ? layout.fragments : 1;
      instructions += cost_of(layout, array, bytes) * count * (array.is_in_loop ? 1 : once);
      if (!array.is_in_loop) continue;
      loaded += array.is_store || !array.has_lanes ? 0 : count * code.lanes * array.size;
      // Narrow elements cannot be copied asynchronously one by one.
      const bool waits = !array.is_store && array.size < 4 && (layout.is_striped || !array.is_aligned);
      stalls += waits ? count * tuning::row_load_latency / 2 : 0;
    }
    for (const int s : work.reductions) {
      const Step& step = code.graph.pass.steps[s];
      if (code.axes.sums_columns(step)) continue;
      const RowJoin join = layout.join_of(step);
      const double combine = tuning::row_combine_cost * (1 + step.info->state_size / 4.0);
      double combines = code.axes.finishes(step) ? std::log2(min(join.span, warp_size) / join.low) + 2 : 1;
      if (code.axes.finishes(step) && layout.crosses_warps(step)) {
        const double partials = layout.block_partials(step);
        combines += std::log2(std::fmin(partials, warp_size) / join.low) + partials / warp_size + 3;
      }
      instructions += 2 * tuning::row_command_cost +
                      combine * combines * (code.has_fragments(step.dims & ~step.reduced) ? layout.fragments : 1);
    }
    if (buffer_bytes > 0)
      stalls += work.levels * (layout.cluster > 1 ? tuning::row_cluster_latency : tuning::row_barrier_latency);

    prefetches = rounds > 1 && loaded * resident_warps * warp_size <= tuning::max_prefetched_bytes;

    // Each scheduler takes a quarter of the warps. A round ends when they have all issued, or when one has waited
    // enough.
    const double warps = static_cast<double>(divide_up(blocks, gpu.multiprocessors) * layout.threads) / warp_size;
    const double active = std::fmin(warps, resident_warps);
    const double round = std::hypot(active / 4 * instructions, tuning::row_issue_interval * instructions + stalls);
    const double waves = warps / active < 4 ? std::ceil(warps / active) : warps / active;
    cycles = std::hypot(waves * static_cast<double>(rounds) * round,
                        bytes / (tuning::bytes_per_cycle * gpu.multiprocessors));
    if (partial_bytes > 0) cycles += tuning::merge_cycles;
  }
};

}  // namespace tensorkit::detail::cuda
