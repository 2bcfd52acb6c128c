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
enum class Pace : std::uint8_t { single, interleaved, wide, abreast };

/// A EncodedWalk before it is encoded. Digit `lane` follows those of the sides.
struct Walk {
  static constexpr int lane = side_count;

  int count[side_count + 1] = {1, 1, 1, 1, 1};
  int order[side_count + 1] = {lane, 0, 1, 2, 3};  // from the fastest digit
  int run = no_side;
  int sweep = no_side;
  Pace pace = Pace::single;
  int shuffled = 1;
  /// The states that a reduction leaves for each result.
  int parts = 1;

  std::int64_t seats() const {
    std::int64_t product = 1;
    for (const int digit : count) product *= digit;
    return product;
  }

  int sweep_stride() const { return sweep == no_side ? 1 : count[sweep]; }

  /// Gives the sweep as many threads as the other digits leave.
  void fill(int threads, int sweep_extent) {
    if (sweep == no_side) return;
    count[sweep] = 1;
    const std::int64_t stops = divide_up(sweep_extent, max(threads / seats(), 1));
    const int room = power_of_two_below(threads / seats());
    count[sweep] =
        static_cast<int>(room <= sweep_extent && room * stops >= sweep_extent ? room : divide_up(sweep_extent, stops));
  }

  EncodedWalk encoded(int threads, int number) const {
    EncodedWalk walk{};
    int weight = 1;
    for (const int digit : order) {
      const auto inverse = [&](int factor) { return count[digit] == 1 ? 0 : 1 / static_cast<float>(weight * factor); };
      (digit == lane ? walk.lane : walk.sides[digit]) =
          EncodedWalk::Digit{inverse(1), inverse(count[digit]), count[digit], 0};
      weight *= count[digit];
    }
    walk.seats = weight;
    walk.sweep = sweep;
    walk.sweep_stride = sweep_stride();
    walk.first_thread = 2 * weight > threads ? 0 : number * static_cast<int>(round_up(weight, warp_size)) % threads;
    return walk;
  }
};

/// Memory that a step reads or writes.
struct WalkAccess {
  std::int64_t stride[side_count + 1] = {};
  std::int64_t size = 1;
  /// For each side: whether runs along it begin on a chunk, and at the same place in one as the result's do.
  unsigned aligned = 0;
  unsigned in_phase = 0;
  bool is_uniform = false;
  bool is_global = false;
};

struct WalkTask {
  /// 1 along the sides that the step lacks.
  int extent[side_count + 1] = {1, 1, 1, 1, 1};
  unsigned reduced = 0;
  int threads = 0;
  int width = 1;
  bool has_two_loops = false;
  int abreast = 0;
  int positions = 0;
  InlineVector<WalkAccess, 8> slots;
  WalkAccess out;
  /// 0 for a map.
  int state_size = 0;
  std::int64_t cell_capacity = 0;
  bool spans_tiles = false;
  bool needs_order = false;
};

class WalkSearch {
 public:
  Walk best;
  double best_cost = std::numeric_limits<double>::infinity();

  explicit WalkSearch(const WalkTask& task) : task_(task) {
    for (int s = 0; s < side_count; ++s) results_ *= contains(task.reduced, s) ? 1 : task.extent[s];
    for (int run = 0; run <= no_side; ++run) {
      const bool can_run = task.state_size == 0 ? task.extent[run] > 1 : contains(task.reduced, run);
      if (run == no_side ? best.run != no_side : !can_run) continue;
      for (int sweep = 0; sweep <= no_side; ++sweep) {
        const bool breaks_order = task.needs_order && contains(task.reduced, sweep);
        if (sweep == no_side || (sweep != run && task.extent[sweep] > 1 && !breaks_order)) try_lanes(run, sweep);
      }
    }
  }

 private:
  void try_lanes(int run, int sweep) {
    Walk walk;
    walk.run = run;
    walk.sweep = sweep;
    for (int s = 0; s < side_count; ++s) walk.count[s] = s == run || s == sweep ? 1 : task_.extent[s];
    if (walk.seats() > EncodedWalk::max_seats) return;
    const auto most = static_cast<int>(min(power_of_two_below(task_.threads), power_of_two_above(task_.extent[run])));
    const auto filling = static_cast<int>(task_.threads / walk.seats());
    for (int lanes = most; lanes >= 1; lanes /= 2) try_orders(walk, lanes);
    if (filling > 2 && filling < task_.extent[run] && filling != power_of_two_below(filling)) try_orders(walk, filling);
  }

  /// Neighbouring threads follow the result or the first slot, with or without the lanes coming first.
  void try_orders(Walk walk, int lanes) {
    walk.count[Walk::lane] = lanes;
    walk.fill(task_.threads, task_.extent[walk.sweep]);
    if (walk.seats() > EncodedWalk::max_seats) return;
    for (const WalkAccess* guide : {&task_.out, task_.slots.empty() ? nullptr : &task_.slots[0]}) {
      if (!guide) continue;
      std::int64_t keys[side_count + 1];
      for (int digit = 0; digit <= Walk::lane; ++digit) {
        const std::int64_t stride = abs(guide->stride[digit == Walk::lane ? walk.run : digit]);
        keys[digit] = stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride;
        walk.order[digit] = digit;
      }
      sort_by_keys(walk.order, side_count + 1, keys);
      try_paces(walk);
      if (lanes == 1 || has_lanes_first(walk)) continue;
      keys[Walk::lane] = 0;
      sort_by_keys(walk.order, side_count + 1, keys);
      try_paces(walk);
    }
  }

  static bool has_lanes_first(const Walk& walk) {
    for (int k = 0; walk.order[k] != Walk::lane; ++k) {
      if (walk.count[walk.order[k]] > 1) return false;
    }
    return true;
  }

  void try_paces(Walk walk) {
    if (task_.state_size != 0 && !place_states(walk)) return;
    bool can_batch = task_.width > 1 && task_.extent[walk.run] >= task_.width;
    bool is_as_expected = true;
    for (const WalkAccess& slot : task_.slots) is_as_expected &= !slot.is_uniform || is_held(slot, walk);
    can_batch &= is_as_expected || task_.has_two_loops;
    const bool can_be_wide = is_as_expected && (task_.state_size != 0 || task_.out.stride[walk.run] == task_.out.size);
    const bool can_interleave = task_.extent[walk.run] >= task_.width * walk.count[Walk::lane];
    if (can_batch && can_be_wide) consider(walk, Pace::wide);
    consider(walk, can_batch && can_interleave ? Pace::interleaved : Pace::single);
    if (task_.abreast > 0 && task_.reduced == 1U << walk.run && walk.count[Walk::lane] == 1 && is_direct(walk)) {
      consider(walk, Pace::abreast);
    }
  }

  /// Shuffles are for when they finish a result, or when there are too few cells for each lane to have its own.
  bool place_states(Walk& walk) const {
    const int lanes = walk.count[Walk::lane];
    std::int64_t parts = lanes;
    for (int s = 0; s < side_count; ++s) parts *= contains(task_.reduced, s) ? walk.count[s] : 1;
    const bool finishes = parts == lanes && lanes <= warp_size && !task_.spans_tiles;
    if (has_lanes_first(walk) && lanes == power_of_two_below(lanes) &&
        (finishes || !task_.spans_tiles || results_ * parts > task_.cell_capacity)) {
      walk.shuffled = static_cast<int>(min(lanes, warp_size));
    }
    walk.parts = static_cast<int>(parts / walk.shuffled);
    return is_direct(walk) || (results_ * walk.parts <= task_.cell_capacity && results_ <= EncodedWalk::max_seats);
  }

  bool is_direct(const Walk& walk) const { return walk.parts == 1 && !task_.spans_tiles; }

  static bool is_held(const WalkAccess& access, const Walk& walk) {
    return access.is_uniform && access.stride[walk.run] == 0;
  }

  bool is_packed(const WalkAccess& access, const Walk& walk) const {
    return walk.pace == Pace::wide && access.stride[walk.run] == access.size && contains(access.in_phase, walk.run);
  }

  void consider(Walk walk, Pace pace) {
    using namespace tuning;
    walk.pace = pace;
    const bool reduces = task_.state_size != 0;
    const int width = task_.width;
    const int lanes = walk.count[Walk::lane];
    const int length = task_.extent[walk.run];
    const auto share = static_cast<int>(divide_up(length, lanes));
    double batches = 0;
    double singles = share;
    if (pace == Pace::interleaved) {
      batches = static_cast<int>(share / width);
      singles = share % width == 0 && length % lanes != 0 ? width - 1 : share % width;
    } else if (pace == Pace::wide) {
      const WalkAccess& lead = reduces && !task_.slots.empty() ? task_.slots[0] : task_.out;
      const bool is_ragged = !contains(lead.aligned, walk.run);
      batches = static_cast<double>(divide_up(length / width, lanes));
      singles = static_cast<double>(is_ragged ? 2 * divide_up(width - 1, lanes) : divide_up(length % width, lanes));
    }

    const double formula = formula_cost + 4 * task_.positions + static_cast<double>(task_.state_size) / 4;
    double batch = loop_cost + width * formula + (reduces ? 0 : pace == Pace::wide ? 4 : width * scalar_access_cost);
    double single = loop_cost + formula + (reduces ? 0 : scalar_access_cost);
    for (const WalkAccess& slot : task_.slots) {
      batch += is_held(slot, walk) ? 0 : is_packed(slot, walk) ? width + 2 : width * scalar_access_cost;
      single += scalar_access_cost;
    }
    const double combine = loop_cost + 2 * task_.state_size;
    double ending = reduces ? row_cost + std::countr_zero(static_cast<unsigned>(walk.shuffled)) * combine : 0;
    double row = (pace == Pace::wide ? wide_row_cost : row_cost) + batches * batch + singles * single * single_latency;
    auto stops = static_cast<double>(divide_up(task_.extent[walk.sweep], walk.sweep_stride()));
    if (pace == Pace::abreast) {
      stops = static_cast<double>(round_up(static_cast<std::int64_t>(stops), task_.abreast));
      row = singles * (single - loop_cost + loop_cost / task_.abreast);
      ending /= 2;
    }
    const double endings = contains(task_.reduced, walk.sweep) ? 1 : stops;
    const double seat = seat_cost + stops * row + endings * ending;
    const auto warps = static_cast<double>(divide_up(walk.seats(), warp_size));
    const int all_warps = task_.threads / warp_size;
    const double idle = static_cast<double>(divide_up(walk.seats(), task_.threads) * all_warps) - warps;
    double cost = seat * (warps + idle_cost * idle);
    if (reduces && !is_direct(walk))
      cost += all_warps * (join_cost + combine * std::bit_width(static_cast<unsigned>(walk.parts)));
    if (cost >= best_cost) return;

    const Warp warp(walk);
    const int spacing = pace == Pace::wide ? width : 1;
    const auto memory_cost = [&](const WalkAccess& access, bool packed) {
      const double each_batch = packed ? warp.cost(access, spacing, spacing) : width * warp.cost(access, spacing, 1);
      return stops * ((batches > 0 && !is_held(access, walk) ? batches * each_batch : 0) +
                      (singles > 0 ? singles * warp.cost(access, 1, 1) : 0));
    };
    for (const WalkAccess& slot : task_.slots) cost += warps * memory_cost(slot, is_packed(slot, walk));
    if (!reduces) {
      cost += warps * memory_cost(task_.out, pace == Pace::wide);
    } else if (is_direct(walk)) {
      cost += warps * endings * warp.cost(task_.out, 1, 1);
    }
    if (cost >= best_cost) return;
    best = walk;
    best_cost = cost;
  }

  /// The seats of a walk's first warp.
  class Warp {
   public:
    explicit Warp(const Walk& walk) : walk_(walk), threads_(static_cast<int>(min(walk.seats(), warp_size))) {}

    /// What one access of `elements` by each thread costs beyond its instruction, if lanes are `spacing` apart.
    double cost(const WalkAccess& access, int spacing, int elements) const {
      constexpr std::int64_t sector_bytes = 32;
      const std::int64_t bytes = access.size * elements;
      // Shared memory serves 128 bytes of requests at a time.
      const std::int64_t unit = access.is_global ? sector_bytes : min(max(bytes, 4), chunk_bytes);
      const auto banks = static_cast<int>(cache_line_bytes / unit);
      const int threads = access.is_global ? threads_ : static_cast<int>(min(threads_, banks));
      std::int64_t offsets[warp_size] = {};
      int known = 1;
      for (const int digit : walk_.order) {
        const std::int64_t stride = digit == Walk::lane ? access.stride[walk_.run] * spacing : access.stride[digit];
        const auto stop = static_cast<int>(min(std::int64_t{known} * walk_.count[digit], threads));
        for (int t = known; t < stop; ++t) offsets[t] = offsets[t - known] + abs(stride);
        known = stop;
      }
      int uses[warp_size] = {};
      int distinct = 0;
      int lines = 0;
      int worst = 1;
      for (int t = 0; t < threads; ++t) {
        const std::int64_t word = offsets[t] >> std::countr_zero(static_cast<std::uint64_t>(unit));
        int other = distinct;
        while (other > 0 && offsets[other - 1] != word) --other;
        if (other > 0) continue;
        lines += distinct == 0 || word / banks != offsets[distinct - 1] / banks;
        offsets[distinct++] = word;
        worst = static_cast<int>(max(worst, ++uses[word & (banks - 1)]));
      }
      const double line_cost = tuning::cache_line_cost * (access.aligned != 0 ? 1 : tuning::ragged_store_factor);
      if (access.is_global) return tuning::sector_cost * distinct + line_cost * lines;
      return tuning::bank_conflict_cost * (worst - 1) * static_cast<double>(max(bytes, 4)) / 4;
    }

   private:
    const Walk& walk_;
    int threads_;
  };

  const WalkTask& task_;
  std::int64_t results_ = 1;
};

}  // namespace tensorkit::detail::cuda
