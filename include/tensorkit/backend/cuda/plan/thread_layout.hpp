#pragma once

// Chooses how a block's threads share the tile of one command.
//
// A thread runs an outer loop along one tile dimension and an inner loop along another. The threads that share an inner
// loop are a team, and one execution of that loop is a row. No fixed rule suits every case: a sum of long rows wants
// whole warps with vector loads, a sum of rows of 3 wants a thread for each row, and a transpose must coalesce its
// stores without bank conflicts in its loads. So the host tries every pair of loop dimensions, team size, order of
// threads and access mode, and keeps the one with the least estimated cost. The result is cached with the launch.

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

/// How a thread takes its elements from a row. In `scalar` mode it takes one at a time. In `striped` mode it takes a
/// fragment of several that are a team's width apart. In `vectorized` mode it takes a fragment of neighbours, with
/// vector loads and stores. In `jammed` mode it takes one element from each of several rows (unroll and jam).
enum class AccessMode : std::uint8_t { scalar, striped, vectorized, jammed };

/// The digits of a logical thread index are one for each tile dimension, and this one for the rank in the team.
inline constexpr int team_digit = tile_rank;

/// A ThreadLayout in the form that the host searches over.
struct ThreadLayoutPlan {
  /// The radix of each digit, and the digits in order from the least significant.
  int count[tile_rank + 1] = {1, 1, 1, 1, 1};
  int order[tile_rank + 1] = {team_digit, 0, 1, 2, 3};
  int inner = unit_dim;
  int outer = unit_dim;
  AccessMode mode = AccessMode::scalar;
  /// The number of neighbouring lanes whose states a reduction combines by warp shuffles.
  int shuffled = 1;
  /// The number of partials that a reduction leaves for each result after those shuffles.
  int parts = 1;

  /// Returns the number of logical threads.
  std::int64_t size() const {
    std::int64_t product = 1;
    for (const int digit : count) product *= digit;
    return product;
  }

  int outer_increment() const { return outer == unit_dim ? 1 : count[outer]; }

  /// Spreads the outer loop over as many of the block's threads as the other digits leave.
  void fill(int threads, int outer_extent) {
    if (outer == unit_dim) return;
    count[outer] = 1;
    const std::int64_t iterations = divide_up(outer_extent, max(threads / size(), 1));
    const int room = power_of_two_below(threads / size());
    count[outer] = static_cast<int>(
        room <= outer_extent && room * iterations >= outer_extent ? room : divide_up(outer_extent, iterations));
  }

  /// Returns the kernel's form. `number` counts the commands or loads before this one, and staggers small layouts over
  /// the warps.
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

/// An operand that a command reads or writes, as the cost model sees it.
struct MemoryAccess {
  std::int64_t stride[tile_rank + 1] = {};
  std::int64_t size = 1;
  /// A bit for each tile dimension, which is set if rows along it begin on a vector boundary.
  unsigned aligned = 0;
  /// Likewise, if those rows have the same misalignment as the leading operand's, so that peeling one head aligns both.
  unsigned in_phase = 0;
  /// Whether the formula was compiled to expect this slot to be constant along a row.
  bool is_uniform = false;
  bool is_global = false;
};

/// All that the search needs to know about a command.
struct LayoutProblem {
  /// The tile's extents, with 1 along the tile dimensions that the command does not have.
  int extent[tile_rank + 1] = {1, 1, 1, 1, 1};
  unsigned reduced = 0;
  int threads = 0;
  int width = 1;
  bool has_two_loops = false;
  int jam_factor = 0;
  int positions = 0;
  InlineVector<MemoryAccess, 8> slots;
  MemoryAccess out;
  /// The bytes of the reducer's state, or 0 for a map.
  int state_size = 0;
  std::int64_t partials_capacity = 0;
  bool spans_tiles = false;
  bool needs_order = false;
};

class LayoutSearch {
 public:
  ThreadLayoutPlan best;
  double best_cost = std::numeric_limits<double>::infinity();

  explicit LayoutSearch(const LayoutProblem& problem) : problem_(problem) {
    for (int s = 0; s < tile_rank; ++s) results_ *= contains(problem.reduced, s) ? 1 : problem.extent[s];
    for (int inner = 0; inner <= unit_dim; ++inner) {
      const bool can_be_inner = problem.state_size == 0 ? problem.extent[inner] > 1 : contains(problem.reduced, inner);
      if (inner == unit_dim ? best.inner != unit_dim : !can_be_inner) continue;
      for (int outer = 0; outer <= unit_dim; ++outer) {
        const bool breaks_order = problem.needs_order && contains(problem.reduced, outer);
        if (outer == unit_dim || (outer != inner && problem.extent[outer] > 1 && !breaks_order))
          try_team_sizes(inner, outer);
      }
    }
  }

 private:
  void try_team_sizes(int inner, int outer) {
    ThreadLayoutPlan layout;
    layout.inner = inner;
    layout.outer = outer;
    for (int s = 0; s < tile_rank; ++s) layout.count[s] = s == inner || s == outer ? 1 : problem_.extent[s];
    if (layout.size() > ThreadLayout::max_size) return;
    const auto most =
        static_cast<int>(min(power_of_two_below(problem_.threads), power_of_two_above(problem_.extent[inner])));
    const auto filling = static_cast<int>(problem_.threads / layout.size());
    for (int team_size = most; team_size >= 1; team_size /= 2) try_orders(layout, team_size);
    if (filling > 2 && filling < problem_.extent[inner] && filling != power_of_two_below(filling))
      try_orders(layout, filling);
  }

  /// Tries the orders of digits in which neighbouring threads follow the memory order of the output or of the first
  /// slot. Each is also tried with the team as the least significant digit, which shuffles need.
  void try_orders(ThreadLayoutPlan layout, int team_size) {
    layout.count[team_digit] = team_size;
    layout.fill(problem_.threads, problem_.extent[layout.outer]);
    if (layout.size() > ThreadLayout::max_size) return;
    for (const MemoryAccess* guide : {&problem_.out, problem_.slots.empty() ? nullptr : &problem_.slots[0]}) {
      if (!guide) continue;
      std::int64_t keys[tile_rank + 1] = {};
      for (int digit = 0; digit <= team_digit; ++digit) {
        const std::int64_t stride = abs(guide->stride[digit == team_digit ? layout.inner : digit]);
        keys[digit] = stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride;
        layout.order[digit] = digit;
      }
      sort_by_keys(layout.order, tile_rank + 1, keys);
      try_modes(layout);
      if (team_size == 1 || has_consecutive_teams(layout)) continue;
      keys[team_digit] = 0;
      sort_by_keys(layout.order, tile_rank + 1, keys);
      try_modes(layout);
    }
  }

  static bool has_consecutive_teams(const ThreadLayoutPlan& layout) {
    for (int k = 0; layout.order[k] != team_digit; ++k) {
      if (layout.count[layout.order[k]] > 1) return false;
    }
    return true;
  }

  void try_modes(ThreadLayoutPlan layout) {
    if (problem_.state_size != 0 && !place_partials(layout)) return;
    bool can_use_fragments = problem_.width > 1 && problem_.extent[layout.inner] >= problem_.width;
    bool is_as_expected = true;
    for (const MemoryAccess& slot : problem_.slots) is_as_expected &= !slot.is_uniform || is_held(slot, layout);
    can_use_fragments &= is_as_expected || problem_.has_two_loops;
    const bool can_vectorize =
        is_as_expected && (problem_.state_size != 0 || problem_.out.stride[layout.inner] == problem_.out.size);
    const bool can_stripe = problem_.extent[layout.inner] >= problem_.width * layout.count[team_digit];
    if (can_use_fragments && can_vectorize) consider(layout, AccessMode::vectorized);
    consider(layout, can_use_fragments && can_stripe ? AccessMode::striped : AccessMode::scalar);
    if (problem_.jam_factor > 0 && problem_.reduced == 1U << layout.inner && layout.count[team_digit] == 1 &&
        is_direct(layout)) {
      consider(layout, AccessMode::jammed);
    }
  }

  /// Decides whether a reduction uses shuffles, and returns whether its partials then fit in shared memory. A reduction
  /// that spans tiles would shuffle for every tile, so it prefers to keep a partial for each thread.
  bool place_partials(ThreadLayoutPlan& layout) const {
    const int team_size = layout.count[team_digit];
    std::int64_t parts = team_size;
    for (int s = 0; s < tile_rank; ++s) parts *= contains(problem_.reduced, s) ? layout.count[s] : 1;
    const bool finishes = parts == team_size && team_size <= warp_size && !problem_.spans_tiles;
    if (has_consecutive_teams(layout) && team_size == power_of_two_below(team_size) &&
        (finishes || !problem_.spans_tiles || results_ * parts > problem_.partials_capacity)) {
      layout.shuffled = static_cast<int>(min(team_size, warp_size));
    }
    layout.parts = static_cast<int>(parts / layout.shuffled);
    return is_direct(layout) ||
           (results_ * layout.parts <= problem_.partials_capacity && results_ <= ThreadLayout::max_size);
  }

  /// Returns whether a reduction finishes within a warp, and so needs no block reduce.
  bool is_direct(const ThreadLayoutPlan& layout) const { return layout.parts == 1 && !problem_.spans_tiles; }

  /// Returns whether a slot is read once for each row and kept in a register.
  static bool is_held(const MemoryAccess& access, const ThreadLayoutPlan& layout) {
    return access.is_uniform && access.stride[layout.inner] == 0;
  }

  /// Returns whether a slot is read with vector loads.
  bool is_packed(const MemoryAccess& access, const ThreadLayoutPlan& layout) const {
    return layout.mode == AccessMode::vectorized && access.stride[layout.inner] == access.size &&
           contains(access.in_phase, layout.inner);
  }

  /// Estimates the cost of a layout in instructions, and keeps the layout if it is the best so far.
  void consider(ThreadLayoutPlan layout, AccessMode mode) {
    using namespace tuning;
    layout.mode = mode;
    const bool reduces = problem_.state_size != 0;
    const int width = problem_.width;
    const int team_size = layout.count[team_digit];
    const int length = problem_.extent[layout.inner];

    // Phase 1: count the fragments and scalars that one thread takes from a row.
    const auto share = static_cast<int>(divide_up(length, team_size));
    double fragments = 0;
    double scalars = share;
    if (mode == AccessMode::striped) {
      fragments = static_cast<int>(share / width);
      scalars = share % width == 0 && length % team_size != 0 ? width - 1 : share % width;
    } else if (mode == AccessMode::vectorized) {
      const MemoryAccess& lead = reduces && !problem_.slots.empty() ? problem_.slots[0] : problem_.out;
      const bool is_ragged = !contains(lead.aligned, layout.inner);
      fragments = static_cast<double>(divide_up(length / width, team_size));
      scalars =
          static_cast<double>(is_ragged ? 2 * divide_up(width - 1, team_size) : divide_up(length % width, team_size));
    }

    // Phase 2: count the block's instructions, with a charge for idle warps.
    const double formula = formula_cost + 4 * problem_.positions + static_cast<double>(problem_.state_size) / 4;
    double fragment = loop_cost + width * formula +
                      (reduces                          ? 0
                       : mode == AccessMode::vectorized ? 4
                                                        : width * scalar_access_cost);
    double scalar = loop_cost + formula + (reduces ? 0 : scalar_access_cost);
    for (const MemoryAccess& slot : problem_.slots) {
      fragment += is_held(slot, layout) ? 0 : is_packed(slot, layout) ? width + 2 : width * scalar_access_cost;
      scalar += scalar_access_cost;
    }
    const double combine = loop_cost + 2 * problem_.state_size;
    double ending = reduces ? row_cost + std::countr_zero(static_cast<unsigned>(layout.shuffled)) * combine : 0;
    double row = (mode == AccessMode::vectorized ? vectorized_row_cost : row_cost) + fragments * fragment +
                 scalars * scalar * scalar_latency;
    auto iterations = static_cast<double>(divide_up(problem_.extent[layout.outer], layout.outer_increment()));
    if (mode == AccessMode::jammed) {
      iterations = static_cast<double>(round_up(static_cast<std::int64_t>(iterations), problem_.jam_factor));
      row = scalars * (scalar - loop_cost + loop_cost / problem_.jam_factor);
      ending /= 2;
    }
    const double endings = contains(problem_.reduced, layout.outer) ? 1 : iterations;
    const double per_thread = setup_cost + iterations * row + endings * ending;
    const auto warps = static_cast<double>(divide_up(layout.size(), warp_size));
    const int all_warps = problem_.threads / warp_size;
    const double idle = static_cast<double>(divide_up(layout.size(), problem_.threads) * all_warps) - warps;
    double cost = per_thread * (warps + idle_cost * idle);
    if (reduces && !is_direct(layout))
      cost += all_warps * (block_reduce_cost + combine * std::bit_width(static_cast<unsigned>(layout.parts)));
    if (cost >= best_cost) return;

    // Phase 3: add bank conflicts and uncoalesced stores. They are slow to estimate, so only promising layouts get
    // here.
    const Warp warp(layout);
    const int spacing = mode == AccessMode::vectorized ? width : 1;
    const auto memory_cost = [&](const MemoryAccess& access, bool packed) {
      const double each_fragment = packed ? warp.cost(access, spacing, spacing) : width * warp.cost(access, spacing, 1);
      return iterations * ((fragments > 0 && !is_held(access, layout) ? fragments * each_fragment : 0) +
                           (scalars > 0 ? scalars * warp.cost(access, 1, 1) : 0));
    };
    for (const MemoryAccess& slot : problem_.slots) cost += warps * memory_cost(slot, is_packed(slot, layout));
    if (!reduces) {
      cost += warps * memory_cost(problem_.out, mode == AccessMode::vectorized);
    } else if (is_direct(layout)) {
      cost += warps * endings * warp.cost(problem_.out, 1, 1);
    }
    if (cost >= best_cost) return;
    best = layout;
    best_cost = cost;
  }

  /// Simulates the memory accesses of a layout's first warp.
  class Warp {
   public:
    explicit Warp(const ThreadLayoutPlan& layout)
        : layout_(layout), threads_(static_cast<int>(min(layout.size(), warp_size))) {}

    /// Returns what it costs, beyond the instruction itself, when each thread accesses `elements` elements and the
    /// threads of a team are `spacing` elements apart.
    double cost(const MemoryAccess& access, int spacing, int elements) const {
      constexpr std::int64_t sector_bytes = 32;
      const std::int64_t bytes = access.size * elements;
      // Global memory is served in sectors. Shared memory serves 128 bytes of requests at a time.
      const std::int64_t unit = access.is_global ? sector_bytes : min(max(bytes, 4), chunk_bytes);
      const auto banks = static_cast<int>(cache_line_bytes / unit);
      const int threads = access.is_global ? threads_ : static_cast<int>(min(threads_, banks));
      std::int64_t offsets[warp_size] = {};
      int known = 1;
      for (const int digit : layout_.order) {
        const std::int64_t stride = digit == team_digit ? access.stride[layout_.inner] * spacing : access.stride[digit];
        const auto stop = static_cast<int>(min(std::int64_t{known} * layout_.count[digit], threads));
        for (int t = known; t < stop; ++t) offsets[t] = offsets[t - known] + abs(stride);
        known = stop;
      }
      int uses[warp_size] = {};
      int distinct = 0;
      int cache_lines = 0;
      int worst = 1;
      std::int64_t highest = -1;
      for (int t = 0; t < threads; ++t) {
        const std::int64_t unit_index = offsets[t] >> std::countr_zero(static_cast<std::uint64_t>(unit));
        // Offsets mostly rise, and then there is nothing to search.
        int other = unit_index > highest ? 0 : distinct;
        highest = max(highest, unit_index);
        while (other > 0 && offsets[other - 1] != unit_index) --other;
        if (other > 0) continue;
        cache_lines += distinct == 0 || (unit_index ^ offsets[distinct - 1]) >= banks;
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

  const LayoutProblem& problem_;
  std::int64_t results_ = 1;
};

}  // namespace tensorkit::detail::cuda
