#pragma once

// Chooses how a block's threads share a step's tile, by an estimate of each way's time. Plain C++, tested without a
// GPU.

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <limits>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cuda {

/// How a lane takes its elements: singly; several that are a row of lanes apart; several neighbours; or one from each
/// of several runs.
enum class AccessMode : std::uint8_t { scalar, striped, vectorized, jammed };

/// A EncodedWalk before it is encoded. Digit `lane` follows those of the sides.
struct ThreadLayoutPlan {
  static constexpr int team_digit = tile_rank;

  int count[tile_rank + 1] = {1, 1, 1, 1, 1};
  int order[tile_rank + 1] = {team_digit, 0, 1, 2, 3};  // from the fastest digit
  int inner = unit_dim;
  int outer = unit_dim;
  AccessMode mode = AccessMode::scalar;
  int shuffled = 1;
  /// The states that a reduction leaves for each result.
  int parts = 1;

  std::int64_t size() const {
    std::int64_t product = 1;
    for (const int digit : count) product *= digit;
    return product;
  }

  int outer_increment() const { return outer == unit_dim ? 1 : count[outer]; }

  /// Gives the sweep as many threads as the other digits leave.
  void fill(int threads, int outer_extent) {
    if (outer == unit_dim) return;
    count[outer] = 1;
    const std::int64_t iterations = divide_up(outer_extent, max(threads / size(), 1));
    const int room = power_of_two_below(threads / size());
    count[outer] = static_cast<int>(
        room <= outer_extent && room * iterations >= outer_extent ? room : divide_up(outer_extent, iterations));
  }

  ThreadLayout encoded(int threads, int number) const {
    ThreadLayout layout{};
    int weight = 1;
    for (const int digit : order) {
      const auto inverse = [&](int factor) { return count[digit] == 1 ? 0 : 1 / static_cast<float>(weight * factor); };
      (digit == team_digit ? layout.team : layout.tile_dims[digit]) =
          ThreadLayout::Digit{inverse(1), inverse(count[digit]), count[digit], 0};
      weight *= count[digit];
    }
    layout.size = weight;
    layout.outer = outer;
    layout.outer_increment = outer_increment();
    layout.first_thread = 2 * weight > threads ? 0 : number * static_cast<int>(round_up(weight, warp_size)) % threads;
    return layout;
  }
};

/// Memory that a step reads or writes.
struct MemoryAccess {
  std::int64_t stride[tile_rank + 1] = {};
  std::int64_t size = 1;
  /// For each side: whether runs along it begin on a chunk, and at the same place in one as the result's do.
  unsigned aligned = 0;
  unsigned in_phase = 0;
  bool is_uniform = false;
  bool is_global = false;
};

struct LayoutProblem {
  /// 1 along the sides that the step lacks.
  int extent[tile_rank + 1] = {1, 1, 1, 1, 1};
  unsigned reduced = 0;
  int threads = 0;
  int width = 1;
  bool has_two_loops = false;
  int jam_factor = 0;
  int positions = 0;
  InlineVector<MemoryAccess, 8> slots;
  MemoryAccess out;
  /// 0 for a map.
  int state_size = 0;
  std::int64_t partials_capacity = 0;
  bool spans_tiles = false;
  bool needs_order = false;
};

class LayoutSearch {
 public:
  ThreadLayoutPlan best;
  double best_cost = std::numeric_limits<double>::infinity();

  explicit LayoutSearch(const LayoutProblem& task) : task_(task) {
    for (int s = 0; s < tile_rank; ++s) results_ *= contains(task.reduced, s) ? 1 : task.extent[s];
    for (int inner = 0; inner <= unit_dim; ++inner) {
      const bool can_be_inner = task.state_size == 0 ? task.extent[inner] > 1 : contains(task.reduced, inner);
      if (inner == unit_dim ? best.inner != unit_dim : !can_be_inner) continue;
      for (int outer = 0; outer <= unit_dim; ++outer) {
        const bool breaks_order = task.needs_order && contains(task.reduced, outer);
        if (outer == unit_dim || (outer != inner && task.extent[outer] > 1 && !breaks_order))
          try_team_sizes(inner, outer);
      }
    }
  }

 private:
  void try_team_sizes(int inner, int outer) {
    ThreadLayoutPlan layout;
    layout.inner = inner;
    layout.outer = outer;
    for (int s = 0; s < tile_rank; ++s) layout.count[s] = s == inner || s == outer ? 1 : task_.extent[s];
    if (layout.size() > ThreadLayout::max_size) return;
    const auto most = static_cast<int>(min(power_of_two_below(task_.threads), power_of_two_above(task_.extent[inner])));
    const auto filling = static_cast<int>(task_.threads / layout.size());
    for (int team_size = most; team_size >= 1; team_size /= 2) try_orders(layout, team_size);
    if (filling > 2 && filling < task_.extent[inner] && filling != power_of_two_below(filling))
      try_orders(layout, filling);
  }

  /// Neighbouring threads follow the result or the first slot, with or without the lanes coming first.
  void try_orders(ThreadLayoutPlan layout, int team_size) {
    layout.count[ThreadLayoutPlan::team_digit] = team_size;
    layout.fill(task_.threads, task_.extent[layout.outer]);
    if (layout.size() > ThreadLayout::max_size) return;
    for (const MemoryAccess* guide : {&task_.out, task_.slots.empty() ? nullptr : &task_.slots[0]}) {
      if (!guide) continue;
      std::int64_t keys[tile_rank + 1];
      for (int digit = 0; digit <= ThreadLayoutPlan::team_digit; ++digit) {
        const std::int64_t stride = abs(guide->stride[digit == ThreadLayoutPlan::team_digit ? layout.inner : digit]);
        keys[digit] = stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride;
        layout.order[digit] = digit;
      }
      sort_by_keys(layout.order, tile_rank + 1, keys);
      try_modes(layout);
      if (team_size == 1 || has_consecutive_teams(layout)) continue;
      keys[ThreadLayoutPlan::team_digit] = 0;
      sort_by_keys(layout.order, tile_rank + 1, keys);
      try_modes(layout);
    }
  }

  static bool has_consecutive_teams(const ThreadLayoutPlan& layout) {
    for (int k = 0; layout.order[k] != ThreadLayoutPlan::team_digit; ++k) {
      if (layout.count[layout.order[k]] > 1) return false;
    }
    return true;
  }

  void try_modes(ThreadLayoutPlan layout) {
    if (task_.state_size != 0 && !place_states(layout)) return;
    bool can_use_fragments = task_.width > 1 && task_.extent[layout.inner] >= task_.width;
    bool is_as_expected = true;
    for (const MemoryAccess& slot : task_.slots) is_as_expected &= !slot.is_uniform || is_held(slot, layout);
    can_use_fragments &= is_as_expected || task_.has_two_loops;
    const bool can_vectorize =
        is_as_expected && (task_.state_size != 0 || task_.out.stride[layout.inner] == task_.out.size);
    const bool can_stripe = task_.extent[layout.inner] >= task_.width * layout.count[ThreadLayoutPlan::team_digit];
    if (can_use_fragments && can_vectorize) consider(layout, AccessMode::vectorized);
    consider(layout, can_use_fragments && can_stripe ? AccessMode::striped : AccessMode::scalar);
    if (task_.jam_factor > 0 && task_.reduced == 1U << layout.inner &&
        layout.count[ThreadLayoutPlan::team_digit] == 1 && is_direct(layout)) {
      consider(layout, AccessMode::jammed);
    }
  }

  /// Shuffles are for when they finish a result, or when there are too few cells for each lane to have its own.
  bool place_states(ThreadLayoutPlan& layout) const {
    const int team_size = layout.count[ThreadLayoutPlan::team_digit];
    std::int64_t parts = team_size;
    for (int s = 0; s < tile_rank; ++s) parts *= contains(task_.reduced, s) ? layout.count[s] : 1;
    const bool finishes = parts == team_size && team_size <= warp_size && !task_.spans_tiles;
    if (has_consecutive_teams(layout) && team_size == power_of_two_below(team_size) &&
        (finishes || !task_.spans_tiles || results_ * parts > task_.partials_capacity)) {
      layout.shuffled = static_cast<int>(min(team_size, warp_size));
    }
    layout.parts = static_cast<int>(parts / layout.shuffled);
    return is_direct(layout) ||
           (results_ * layout.parts <= task_.partials_capacity && results_ <= ThreadLayout::max_size);
  }

  bool is_direct(const ThreadLayoutPlan& layout) const { return layout.parts == 1 && !task_.spans_tiles; }

  static bool is_held(const MemoryAccess& access, const ThreadLayoutPlan& layout) {
    return access.is_uniform && access.stride[layout.inner] == 0;
  }

  bool is_packed(const MemoryAccess& access, const ThreadLayoutPlan& layout) const {
    return layout.mode == AccessMode::vectorized && access.stride[layout.inner] == access.size &&
           contains(access.in_phase, layout.inner);
  }

  void consider(ThreadLayoutPlan layout, AccessMode mode) {
    using namespace tuning;
    layout.mode = mode;
    const bool reduces = task_.state_size != 0;
    const int width = task_.width;
    const int team_size = layout.count[ThreadLayoutPlan::team_digit];
    const int length = task_.extent[layout.inner];
    const auto share = static_cast<int>(divide_up(length, team_size));
    double fragments = 0;
    double scalars = share;
    if (mode == AccessMode::striped) {
      fragments = static_cast<int>(share / width);
      scalars = share % width == 0 && length % team_size != 0 ? width - 1 : share % width;
    } else if (mode == AccessMode::vectorized) {
      const MemoryAccess& lead = reduces && !task_.slots.empty() ? task_.slots[0] : task_.out;
      const bool is_ragged = !contains(lead.aligned, layout.inner);
      fragments = static_cast<double>(divide_up(length / width, team_size));
      scalars =
          static_cast<double>(is_ragged ? 2 * divide_up(width - 1, team_size) : divide_up(length % width, team_size));
    }

    const double formula = formula_cost + 4 * task_.positions + static_cast<double>(task_.state_size) / 4;
    double fragment = loop_cost + width * formula +
                      (reduces                          ? 0
                       : mode == AccessMode::vectorized ? 4
                                                        : width * scalar_access_cost);
    double scalar = loop_cost + formula + (reduces ? 0 : scalar_access_cost);
    for (const MemoryAccess& slot : task_.slots) {
      fragment += is_held(slot, layout) ? 0 : is_packed(slot, layout) ? width + 2 : width * scalar_access_cost;
      scalar += scalar_access_cost;
    }
    const double combine = loop_cost + 2 * task_.state_size;
    double ending = reduces ? row_cost + std::countr_zero(static_cast<unsigned>(layout.shuffled)) * combine : 0;
    double row = (mode == AccessMode::vectorized ? vectorized_row_cost : row_cost) + fragments * fragment +
                 scalars * scalar * scalar_latency;
    auto iterations = static_cast<double>(divide_up(task_.extent[layout.outer], layout.outer_increment()));
    if (mode == AccessMode::jammed) {
      iterations = static_cast<double>(round_up(static_cast<std::int64_t>(iterations), task_.jam_factor));
      row = scalars * (scalar - loop_cost + loop_cost / task_.jam_factor);
      ending /= 2;
    }
    const double endings = contains(task_.reduced, layout.outer) ? 1 : iterations;
    const double per_thread = setup_cost + iterations * row + endings * ending;
    const auto warps = static_cast<double>(divide_up(layout.size(), warp_size));
    const int all_warps = task_.threads / warp_size;
    const double idle = static_cast<double>(divide_up(layout.size(), task_.threads) * all_warps) - warps;
    double cost = per_thread * (warps + idle_cost * idle);
    if (reduces && !is_direct(layout))
      cost += all_warps * (block_reduce_cost + combine * std::bit_width(static_cast<unsigned>(layout.parts)));
    if (cost >= best_cost) return;

    const Warp warp(layout);
    const int spacing = mode == AccessMode::vectorized ? width : 1;
    const auto memory_cost = [&](const MemoryAccess& access, bool packed) {
      const double each_fragment = packed ? warp.cost(access, spacing, spacing) : width * warp.cost(access, spacing, 1);
      return iterations * ((fragments > 0 && !is_held(access, layout) ? fragments * each_fragment : 0) +
                           (scalars > 0 ? scalars * warp.cost(access, 1, 1) : 0));
    };
    for (const MemoryAccess& slot : task_.slots) cost += warps * memory_cost(slot, is_packed(slot, layout));
    if (!reduces) {
      cost += warps * memory_cost(task_.out, mode == AccessMode::vectorized);
    } else if (is_direct(layout)) {
      cost += warps * endings * warp.cost(task_.out, 1, 1);
    }
    if (cost >= best_cost) return;
    best = layout;
    best_cost = cost;
  }

  /// The seats of a walk's first warp.
  class Warp {
   public:
    explicit Warp(const ThreadLayoutPlan& layout)
        : layout_(layout), threads_(static_cast<int>(min(layout.size(), warp_size))) {}

    /// What one access of `elements` by each thread costs beyond its instruction, if lanes are `spacing` apart.
    double cost(const MemoryAccess& access, int spacing, int elements) const {
      constexpr std::int64_t sector_bytes = 32;
      const std::int64_t bytes = access.size * elements;
      // Shared memory serves 128 bytes of requests at a time.
      const std::int64_t unit = access.is_global ? sector_bytes : min(max(bytes, 4), chunk_bytes);
      const auto banks = static_cast<int>(cache_line_bytes / unit);
      const int threads = access.is_global ? threads_ : static_cast<int>(min(threads_, banks));
      std::int64_t offsets[warp_size] = {};
      int known = 1;
      for (const int digit : layout_.order) {
        const std::int64_t stride =
            digit == ThreadLayoutPlan::team_digit ? access.stride[layout_.inner] * spacing : access.stride[digit];
        const auto stop = static_cast<int>(min(std::int64_t{known} * layout_.count[digit], threads));
        for (int t = known; t < stop; ++t) offsets[t] = offsets[t - known] + abs(stride);
        known = stop;
      }
      int uses[warp_size] = {};
      int distinct = 0;
      int cache_lines = 0;
      int worst = 1;
      for (int t = 0; t < threads; ++t) {
        const std::int64_t unit_index = offsets[t] >> std::countr_zero(static_cast<std::uint64_t>(unit));
        int other = distinct;
        while (other > 0 && offsets[other - 1] != unit_index) --other;
        if (other > 0) continue;
        cache_lines += distinct == 0 || unit_index / banks != offsets[distinct - 1] / banks;
        offsets[distinct++] = unit_index;
        worst = static_cast<int>(max(worst, ++uses[unit_index & (banks - 1)]));
      }
      const double each_cache_line = tuning::cache_line_cost * (access.aligned != 0 ? 1 : tuning::ragged_store_factor);
      if (access.is_global) return tuning::sector_cost * distinct + each_cache_line * cache_lines;
      return tuning::bank_conflict_cost * (worst - 1) * static_cast<double>(max(bytes, 4)) / 4;
    }

   private:
    const ThreadLayoutPlan& layout_;
    int threads_;
  };

  const LayoutProblem& task_;
  std::int64_t results_ = 1;
};

}  // namespace tensorkit::detail::cuda
