#pragma once

// The second phase of planning for the direct kernel: its grid, and its shared memory. A team takes a row, or a part of
// it, and has as many threads as leave each a few fragments while the device is still filled.

#include <bit>
#include <cstdint>
#include <utility>

#include <tensorkit/backend/cuda/plan/direct_graph.hpp>
#include <tensorkit/backend/cuda/plan/merge_plan.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/bit_set.hpp>

namespace tensorkit::detail::cuda {

class DirectLayout : public DirectGraph {
 public:
  std::int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  std::int64_t partial_bytes = 0;
  DirectGrid grid{};
  Merges merges;

  [[gnu::noinline]] DirectLayout(const Pass& pass, const DeviceProfile& gpu, const DirectTypes& types)
      : DirectGraph(pass, gpu, types) {
    is_chosen = is_chosen && size_teams(gpu);
  }

 protected:
  /// Where the values of a step lie. The first four are as in a DirectStep.
  struct Places {
    int on_chip = none;
    int pitch = 0;
    int buffer = 0;
    int barrier = 0;
    std::int64_t partials = 0;
    /// The slots that it is the first to read, and where on chip the next of those that are `repeated` goes.
    std::uint32_t unread = 0;
    int repeated = 0;
  };

  bool leaves_partials(const Step& step) const { return step.reduced != 0 && grid.parts > grid.cluster; }

  /// The room on chip for one fragment of each thread of a warp.
  int fragment_bytes(int size) const {
    return static_cast<int>(divide_up(max(size * lanes, 1), chunk_bytes)) * warp_size * thread_pitch();
  }

  bool is_repeated(const Step& step, int slot) const {
    const PassOperand& operand = pass_.operand(step, slot);
    return lanes > 1 && operand.place == PassOperand::Place::memory && operand.strides[row_] == 0 &&
           !contains(step.info->outline.uniform, slot);
  }

  Places places_[2 * tuning::max_direct_stages] = {};

 private:
  int thread_pitch() const { return lanes > 1 ? direct_thread_pitch<4> : direct_thread_pitch<1>; }

  /// The most fragments that a thread should take. What stages read again or pass on must stay in L1 or on chip.
  std::int64_t most_fragments(bool spans) const {
    std::int64_t bytes = 0;
    for (const PassOperand& operand : pass_.operands) {
      const bool is_read_again = spans && operand.is_read && operand.place == PassOperand::Place::memory;
      bool is_large = operand.strides[row_] != 0;
      for (const int d : outer_) is_large &= d == none || operand.strides[d] != 0;
      bytes += is_read_again && is_large ? operand.size * lanes : 0;
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      if (step.on_chip != none && !gives_rows(s)) bytes += max(step.result_size * lanes, thread_pitch());
    }
    bool fetches = false;
    for (const Step& step : pass_.steps) fetches |= step.info->outline.fetches;
    const int share = (spans || fetches) && is_bound_by_instructions(pass_) ? 1 : 2;
    return max(min(tuning::direct_fragments / share, tuning::direct_thread_bytes / (spans ? share : 1) / max(bytes, 1)),
               1);
  }

  /// Returns the number of threads that a whole row should have, each with `each` fragments of every line.
  std::int64_t threads_for_a_row(std::int64_t each, bool fills_device) const {
    // Neighbouring threads read whole cache lines together, unless a thread has a short row to itself.
    const bool is_own = is_strided() || (lanes > 1 && grid.fragments <= min(each, tuning::max_unshared_fragments));
    const std::int64_t fewest = is_own ? 1 : min(grid.fragments, lanes > 1 ? tuning::min_direct_team : warp_size);
    const std::int64_t wanted = max(divide_up(grid.fragments, each), fewest);
    const auto team = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
    // A team that would be less than three quarters full is halved.
    return fills_device && 4 * wanted < 3 * team ? team / 2 : team;
  }

  /// Divides rows among teams, and returns the size of those.
  std::int64_t divide_rows(const DeviceProfile& gpu, int width) {
    bool spans = false;
    for (const Step& step : pass_.steps) spans |= step.reduced != 0 && step.on_chip != none;
    const std::int64_t device_threads = std::int64_t{gpu.multiprocessors} * tuning::direct_resident_threads;
    const std::int64_t to_fill = divide_up(pass_.extents.numel() / lanes, device_threads);
    const std::int64_t each = max(min(to_fill, most_fragments(spans)) / grid.lines, 1);
    const std::int64_t team = threads_for_a_row(each, to_fill > 1);

    grid.parts = grid.cluster = 1;
    const std::int64_t most =
        (is_strided() ? tuning::strided_direct_threads : types_.max_threads[lanes > 1 ? 1 : 0]) / width;
    const std::int64_t in_row = std::int64_t{grid.lines} * grid.fragments;
    if (spans || (reduced_ != 0 && in_row <= gpu.max_cluster * most * tuning::direct_fragments)) {
      // In a small pass, the exchange within a cluster takes as long as several more fragments would.
      if (team > most * (to_fill > 1 ? 1 : tuning::direct_fragments / 2))
        grid.parts = grid.cluster = static_cast<int>(min(team / most, gpu.max_cluster));
      return min(team, most);
    }
    const std::int64_t block = tuning::direct_block_threads / width;
    if (team <= block) return team;
    std::int64_t parts = divide_up(grid.fragments, block * each);
    if (reduced_ != 0) {
      const std::int64_t for_waves = divide_up(tuning::direct_waves * device_threads, block * grid.rows);
      parts = min(parts, max(for_waves, divide_up(2 * in_row, block * tuning::max_direct_fragments)));
    }
    grid.parts = static_cast<int>(parts);
    return block;
  }

  bool size_teams(const DeviceProfile& gpu) {
    grid.fragments = static_cast<int>(extent_ / lanes);
    grid.lines = line_ == none ? 1 : static_cast<int>(pass_.extents[line_]);
    grid.length = static_cast<int>(extent_) * grid.lines;
    grid.rows = static_cast<unsigned>(pass_.extents.numel() / grid.length);
    const int width = is_strided() ? tuning::strided_direct_rows : 1;
    const std::int64_t team = divide_rows(gpu, width);
    grid.by_parts = Divider::by(grid.parts);
    grid.part_fragments = static_cast<int>(round_up(divide_up(grid.fragments, grid.parts), min(team, warp_size)));
    grid.log_team_size = std::countr_zero(static_cast<std::uint64_t>(team));
    grid.log_width = std::countr_zero(static_cast<unsigned>(width));
    for (int k = 0; k < direct_outer_rank - 1; ++k) {
      grid.extents[k] = outer_[k] == none ? 1 : static_cast<int>(pass_.extents[outer_[k]]);
      grid.by_extents[k] = Divider::by(grid.extents[k]);
    }

    // Smaller blocks spread a small pass over more multiprocessors. Teams that meet at a barrier are a whole block.
    const std::int64_t all_threads = round_up(grid.rows, width) * grid.parts * team;
    const bool is_small = all_threads < std::int64_t{gpu.multiprocessors} * tuning::direct_resident_threads / 4;
    const int fewest = reduced_ != 0 && team * width > warp_size ? 0
                       : is_small                                ? 2 * warp_size
                                                                 : tuning::direct_block_threads;
    threads = static_cast<int>(max(team * width, fewest));
    blocks = divide_up(all_threads, threads);
    const std::int64_t in_thread = grid.lines * divide_up(grid.part_fragments, team);
    return in_thread <= tuning::max_direct_fragments && all_threads / team < limit &&
           place_values(static_cast<int>(in_thread)) &&
           shared_bytes <= min(gpu.block_bytes, gpu.multiprocessor_bytes * threads / tuning::min_direct_resident);
  }

  /// Gives each result its place in shared memory, or among the partials.
  bool place_values(int in_thread) {
    int buffers = direct_mailbox_bytes;
    int barriers = 0;
    BitSet<max_operands> read;
    const bool prefetches = in_thread > grid.lines && in_thread <= tuning::max_prefetched_fragments * grid.lines &&
                            1 << grid.log_team_size >= tuning::min_direct_team;
    for (int type = 0; type < types_.stages.count; ++type) {
      const int s = step_of_type_[type] - 1;
      if (s == none) continue;
      const Step& step = pass_.steps[s];
      Places& places = places_[s];
      if (step.on_chip != none) {
        const bool is_scalar = step.reduced != 0 || is_of_rows(step.info->outline);
        const int bytes = fragment_bytes(lanes > 1 && is_scalar && !links_[s].fills_lanes ? 0 : step.result_size);
        places.pitch = !gives_rows(s) || (is_scalar && links_[s].fills_lanes) ? bytes : 0;
        places.on_chip = std::exchange(grid.warp_bytes, grid.warp_bytes + bytes * (gives_rows(s) ? 1 : in_thread));
      }
      places.repeated = grid.warp_bytes;
      for (int slot = 0; slot < step.info->outline.slots; ++slot) {
        const int operand = pass_.slots[step.first_slot + slot];
        if (is_repeated(step, slot)) grid.warp_bytes += fragment_bytes(pass_.operands[operand].size);
        if (!read.contains(operand) && prefetches) places.unread |= 1U << slot;
        read.insert(operand);
      }
      if (step.reduced == 0) continue;
      places.buffer = buffers;
      places.barrier = barriers++;
      const int states = grid.cluster * threads / warp_size << grid.log_width;
      buffers += static_cast<int>(round_up(std::int64_t{states} * state_bytes(step.info->state_size), 32));
      if (!leaves_partials(step)) continue;
      places.partials = partial_bytes;
      merges.add_by_result(pass_, s, partial_bytes, grid.parts);
      partial_bytes += round_up(std::int64_t{grid.rows} * grid.parts * step.info->state_size, chunk_bytes);
    }
    grid.values_at = buffers;
    shared_bytes = buffers + threads / warp_size * grid.warp_bytes;
    // A step over rows would run in every part, and each would write its result.
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (links_[s].is_over_rows && pass_.steps[s].target != none && grid.parts > grid.cluster) return false;
    }
    return true;
  }
};

}  // namespace tensorkit::detail::cuda
