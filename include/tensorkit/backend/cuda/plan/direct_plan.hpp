#pragma once

// Plans a launch of the direct kernel. That takes no search, and so is done anew for each call.
//
// All reductions of the pass must reduce the same one or two dimensions, which make up a row. Fragments run along the
// inner one, or without reductions along the last dimension. A team takes a row, or a part of it, and has as many
// threads as leave each a few fragments while the device is still filled.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <utility>

#include <tensorkit/backend/cuda/plan/direct_program.hpp>
#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/merge_plan.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/bit_set.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class DirectPlan {
 public:
  /// Whether the pass should get the direct kernel. If not, the other members mean nothing.
  bool is_chosen = false;
  /// The lanes of a fragment, which say which of the two kernels it is.
  int lanes = 1;
  std::int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  std::int64_t partial_bytes = 0;
  DirectGrid grid{};
  Merges merges;

  [[gnu::noinline]] DirectPlan(const Pass& pass, const DeviceProfile& gpu, const DirectTypes& types)
      : pass_(pass), types_(types) {
    using enum DeviceProfile::Preference;
    if (gpu.preference != fastest && gpu.preference != direct_kernel) return;
    if (!find_rows() || !link_steps()) return;
    lanes = takes_vectors() ? types.lanes : 1;
    is_chosen = (gpu.preference == direct_kernel || is_quickest()) && size_teams(gpu);
  }

  /// Writes the records of the steps. `partials` is the address of the scratch memory.
  [[gnu::noinline]] void write(std::byte* records, std::int64_t partials) const {
    for (int type = 0; type < types_.stages.count; ++type) {
      const StageInfo& info = *types_.stages.infos[type];
      if (direct_record_bytes(info) == 0) continue;
      const int s = step_of_type_[type] - 1;
      s == none ? put(records, DirectStep{}) : write_step(records, s, partials);
      records += direct_record_bytes(info);
    }
  }

  [[gnu::cold]] PassCost cost() const {
    PassCost cost{.temporary_bytes = static_cast<std::size_t>(partial_bytes),
                  .strategy = "direct kernel, in teams of " + std::to_string(1 << grid.log_team_size) + " threads"};
    for (const Step& step : pass_.steps) cost.kernels += leaves_partials(step) ? 1 : 0;
    if (grid.cluster > 1) cost.strategy += ", by clusters of " + std::to_string(grid.cluster) + " blocks";
    if (lanes == 1) cost.strategy += is_strided() ? ", along a strided dimension" : ", without vector accesses";
    return cost;
  }

 private:
  using Mode = DirectOperand::Mode;
  /// The kernel counts elements in 32 bits.
  static constexpr std::int64_t limit = std::numeric_limits<int>::max() - (1 << 24);

  struct Links {
    int type = none;
    /// The step whose target gets the result: this one, or its twin.
    int writer = none;
    bool is_over_rows = false;
    /// Whether a result over rows is read as a whole fragment.
    bool fills_lanes = false;
    int on_chip = none;
    int pitch = 0;
    int buffer = 0;
    int barrier = 0;
    std::int64_t partials = 0;
    /// The slots that it is the first to read, and where on chip the next of those that are `repeated` goes.
    std::uint32_t unread = 0;
    int repeated = 0;
  };

  template <class Record>
  static void put(std::byte* at, const Record& record) {
    std::memcpy(at, &record, sizeof(Record));
  }

  bool find_rows() {
    const int rank = pass_.extents.size();
    if (pass_.extents.numel() == 0 || pass_.extents.numel() >= limit) return false;
    for (const Step& step : pass_.steps) {
      if (step.reduced == 0) continue;
      if (step.dims != first_members(rank) || (reduced_ != 0 && step.reduced != reduced_)) return false;
      reduced_ = step.reduced;
    }
    if (std::popcount(reduced_) > 2) return false;
    row_ = static_cast<int>(reduced_ != 0 ? std::bit_width(reduced_) - 1 : max(rank - 1, 0));
    extent_ = rank == 0 ? 1 : pass_.extents[row_];
    inner_ = reduced_ | 1U << row_;
    if (std::popcount(inner_) == 2) line_ = std::countr_zero(inner_);
    if (rank - std::popcount(inner_) > direct_outer_rank) return false;
    for (int d = rank - 1, k = 0; d >= 0; --d) {
      if (!contains(inner_, d)) outer_[k++] = d;
    }
    for (const PassOperand& operand : pass_.operands) {
      std::int64_t reach = 0;
      for (int d = 0; d < rank; ++d) reach += abs(operand.strides[d]) * (pass_.extents[d] - 1);
      // The distance between a thread's fragments is in bytes.
      const std::int64_t widest = min(extent_, tuning::max_direct_threads * types_.lanes);
      if (reach >= limit || abs(operand.strides[row_]) * widest * operand.size >= limit) return false;
    }
    return true;
  }

  /// The step whose result an operand is, or `none`.
  int producer_of(const Step& step, int slot) const {
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].on_chip == pass_.slots[step.first_slot + slot]) return s;
    }
    return none;
  }

  bool gives_rows(int s) const { return links_[s].is_over_rows || pass_.steps[s].reduced != 0; }

  bool link_steps() {
    if (pass_.steps.size() > 2 * types_.stages.count) return false;
    const DimSet all = first_members(pass_.extents.size());
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      const int type = types_.stages.index_of(step);
      links_[s] = {.type = type, .writer = s, .is_over_rows = (step.dims & inner_) == 0};
      if (!suits_direct_kernel(*step.info) || !claim_type(s) || !has_small_indices(step)) return false;
      if (step.on_chip != none && step.result_size < step.info->result_size) return false;
      if (step.info->needs_order && line_ != none) return false;
      if (step.target != none && step.dims != (links_[s].is_over_rows ? all & ~inner_ : all)) return false;
      for (int slot = 0; slot < step.info->outline.slots; ++slot) {
        const int producer = producer_of(step, slot);
        if (producer == none) continue;
        if (links_[producer].type >= type) return false;
        links_[producer].fills_lanes |= !contains(step.info->outline.uniform, slot);
      }
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].target != none && overwrites_too_soon(s)) return false;
    }
    return true;
  }

  /// A value that is both used and an output has two equal steps, which run as one.
  bool claim_type(int s) {
    int& claim = step_of_type_[links_[s].type];
    const int first = claim - 1;
    claim = s + 1;
    if (first == none) return true;
    const auto [keeper, writer] = pass_.steps[s].on_chip != none ? std::pair(s, first) : std::pair(first, s);
    const Step& a = pass_.steps[keeper];
    const Step& b = pass_.steps[writer];
    if (a.target != none || b.on_chip != none || a.dims != b.dims || links_[first].writer != first) return false;
    claim = keeper + 1;
    links_[keeper].writer = writer;
    return std::memcmp(a.params, b.params, sizeof(Param) * static_cast<std::size_t>(a.info->params)) == 0 &&
           std::memcmp(pass_.slots.begin() + a.first_slot, pass_.slots.begin() + b.first_slot,
                       static_cast<std::size_t>(a.info->outline.slots)) == 0;
  }

  /// Steps read their inputs as they run. So an output that is an input must be written by the last to read it, and by
  /// the thread that read it. All of a team read a value over rows, but if it is only stored, only the writer uses it.
  bool overwrites_too_soon(int s) const {
    const PassOperand& target = pass_.operands[pass_.steps[s].target];
    for (int r = 0; r < pass_.steps.size(); ++r) {
      for (int slot = 0; slot < pass_.steps[r].info->outline.slots; ++slot) {
        const PassOperand& read = pass_.operand(pass_.steps[r], slot);
        const bool is_same = read.place == PassOperand::Place::memory && read.temporary == target.temporary &&
                             read.origin * read.size == target.origin * target.size;
        const bool is_only_stored = r == s && pass_.steps[s].on_chip == none;
        if (is_same && (gives_rows(s) ? !is_only_stored : links_[r].type > links_[s].type)) return true;
      }
    }
    return false;
  }

  /// Whether every index, and every offset that one leads to, fits in 32 bits.
  bool has_small_indices(const Step& step) const {
    const Reindexings* const nodes = step.info->structure.reindexings;
    for (int slot = 0; nodes && slot < step.info->outline.slots; ++slot) {
      const PassOperand& operand = pass_.operand(step, slot);
      double reach = operand.is_address ? 0 : static_cast<double>(abs(operand.origin));
      const auto add = [&](std::int64_t stride, std::int64_t extent) {
        reach += static_cast<double>(abs(stride)) * static_cast<double>(extent);
      };
      for (int d = 0; d < pass_.extents.size(); ++d) add(operand.strides[d], pass_.extents[d]);
      for (const Reindexing* node = nodes->of; node != nodes->of + nodes->count; ++node) {
        if (node->holds(slot)) add(node->stride(step.params, slot), node->extent(step.params));
        if (node->index_slot == slot) add(2, node->extent(step.params));
      }
      if (contains(step.info->outline.positions, slot) && reach >= static_cast<double>(limit)) return false;
    }
    return true;
  }

  bool is_strided() const { return row_ < pass_.extents.size() - 1; }

  bool is_vector(const PassOperand& operand) const {
    const std::int64_t unit = min(types_.lanes, chunk_bytes / operand.size);
    bool aligned = operand.strides[row_] == 1 && operand.origin % unit == 0;
    for (int d = 0; d < row_; ++d) aligned &= operand.strides[d] % unit == 0;
    return aligned;
  }

  /// The kernel of vectors reads one lane of a slot that is probably constant along the row, so it must be.
  bool takes_vectors() const {
    bool takes = extent_ % types_.lanes == 0 && !is_strided();
    for (const PassOperand& operand : pass_.operands)
      takes &= operand.place != PassOperand::Place::memory || operand.strides[row_] == 0 || is_vector(operand);
    for (int s = 0; takes && s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      takes &= !is_of_rows(step.info->outline) || links_[s].is_over_rows;
      for (int slot = 0; slot < step.info->outline.slots; ++slot) {
        if (!contains(step.info->outline.uniform, slot)) continue;
        const int producer = producer_of(step, slot);
        takes &= producer == none ? pass_.operand(step, slot).strides[row_] == 0 : gives_rows(producer);
      }
    }
    return takes;
  }

  bool is_quickest() const {
    const std::int64_t numel = pass_.extents.numel();
    // Only a team's threads share a row, so each line of it must have work for many.
    if (line_ != none && pass_.extents[line_] > tuning::direct_fragments &&
        extent_ < std::int64_t{2} * warp_size * lanes)
      return false;
    if (numel <= tuning::few_direct_elements) return true;
    if (lanes == 1) {
      const int last = pass_.extents.size() - 1;
      bool is_coalesced = pass_.extents[last] >= warp_size / 2;
      for (const PassOperand& operand : pass_.operands)
        is_coalesced &= operand.place != PassOperand::Place::memory || abs(operand.strides[last]) <= 2;
      return is_coalesced && numel * pass_.steps.size() <= tuning::max_scalar_direct_elements;
    }
    if (numel <= tuning::max_light_direct_elements) return true;
    if (line_ != none || pass_.steps.size() > tuning::max_steps_in_tiles) return false;
    // Unless rows are short, they often leave L1 before a later stage reads them again.
    const bool rereads = reduced_ != 0 && extent_ / lanes > tuning::max_unshared_fragments;
    if (!is_bound_by_instructions(pass_, rereads)) return false;
    // A row that is kept on chip leaves threads too few fragments, and the tile kernel runs one plain map as quickly.
    for (int s = 0; reduced_ != 0 && s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].on_chip != none && !gives_rows(s)) return false;
    }
    return pass_.steps.size() > 1 || pass_.steps[0].info->outline.fetches;
  }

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

  bool leaves_partials(const Step& step) const { return step.reduced != 0 && grid.parts > grid.cluster; }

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

  /// The room on chip for one fragment of each thread of a warp.
  int fragment_bytes(int size) const {
    return static_cast<int>(divide_up(max(size * lanes, 1), chunk_bytes)) * warp_size * thread_pitch();
  }

  bool is_repeated(const Step& step, int slot) const {
    const PassOperand& operand = pass_.operand(step, slot);
    return lanes > 1 && operand.place == PassOperand::Place::memory && operand.strides[row_] == 0 &&
           !contains(step.info->outline.uniform, slot);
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
      Links& links = links_[s];
      if (step.on_chip != none) {
        const bool is_scalar = step.reduced != 0 || is_of_rows(step.info->outline);
        const int bytes = fragment_bytes(lanes > 1 && is_scalar && !links.fills_lanes ? 0 : step.result_size);
        links.pitch = !gives_rows(s) || (is_scalar && links.fills_lanes) ? bytes : 0;
        links.on_chip = std::exchange(grid.warp_bytes, grid.warp_bytes + bytes * (gives_rows(s) ? 1 : in_thread));
      }
      links.repeated = grid.warp_bytes;
      for (int slot = 0; slot < step.info->outline.slots; ++slot) {
        const int operand = pass_.slots[step.first_slot + slot];
        if (is_repeated(step, slot)) grid.warp_bytes += fragment_bytes(pass_.operands[operand].size);
        if (!read.contains(operand) && prefetches) links.unread |= 1U << slot;
        read.insert(operand);
      }
      if (step.reduced == 0) continue;
      links.buffer = buffers;
      links.barrier = barriers++;
      const int states = grid.cluster * threads / warp_size << grid.log_width;
      buffers += static_cast<int>(round_up(std::int64_t{states} * state_bytes(step.info->state_size), 32));
      if (!leaves_partials(step)) continue;
      links.partials = partial_bytes;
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

  /// `unit` is the size of an element, or 1 for a position.
  DirectOperand described(const PassOperand& operand, int unit) const {
    const auto stride = [&](int d) { return d == none ? 0 : static_cast<int>(operand.strides[d]); };
    // A distance that is never gone may be too large for its field.
    const std::int64_t step = grid.fragments > 1 ? operand.strides[row_] * lanes : 0;
    const std::int64_t team = std::int64_t{1} << grid.log_team_size;
    return {operand.origin * unit,
            static_cast<int>(step),
            stride(line_),
            {stride(outer_[0]), stride(outer_[1]), stride(outer_[2])},
            Mode::memory,
            static_cast<int>(team < grid.part_fragments ? step * team * unit : 0),
            static_cast<int>(operand.strides[row_] * unit)};
  }

  /// Moves `links.repeated` on if the slot takes room there.
  DirectOperand slot_of(const Step& step, int slot, Links& links) const {
    const PassOperand& operand = pass_.operand(step, slot);
    if (const int producer = producer_of(step, slot); producer != none)
      return {links_[producer].on_chip, 0, 0, {}, Mode::on_chip, gives_rows(producer) ? 0 : links_[producer].pitch, 0};
    if (operand.place != PassOperand::Place::memory) {
      if (!contains(step.info->outline.positions, slot)) return {};  // A gradient does not read this slot.
      const Structure& structure = step.info->structure;
      return described(operand, contains(structure.simply_indexed, slot) ? structure.reindexings->sizes[slot] : 1);
    }
    DirectOperand result = described(operand, operand.size);
    if (is_repeated(step, slot)) {
      result.mode = Mode::repeated;
      result.pitch = std::exchange(links.repeated, links.repeated + fragment_bytes(operand.size));
    } else if (contains(links.unread, slot) && result.pitch != 0) {
      result.mode = Mode::unread;
    }
    return result;
  }

  void write_step(std::byte* record, int s, std::int64_t partials) const {
    const Step& step = pass_.steps[s];
    const StageInfo& info = *step.info;
    Links links = links_[s];
    const Step& writer = pass_.steps[links.writer];
    DirectStep head{links.is_over_rows ? DirectStep::Domain::rows : DirectStep::Domain::elements,
                    writer.result_size < info.result_size ? 1 : 0,
                    links.on_chip,
                    links.pitch,
                    links.buffer,
                    links.barrier,
                    {}};
    if (writer.target != none) head.target = described(pass_.operands[writer.target], writer.result_size);
    if (leaves_partials(step)) head.target = {partials + links.partials, 0, 0, {}, Mode::partials, 0, 0};
    put(record, head);
    for (int slot = 0; slot < info.outline.slots; ++slot)
      put(record + sizeof(DirectStep) + sizeof(DirectOperand) * static_cast<std::size_t>(slot),
          slot_of(step, slot, links));
    for (int n = 0; n < shift_count(info); ++n) {
      const auto [slope, offset] = info.structure.reindexings->of[n].extension(step.params);
      put(record + direct_shifts_at(info) + sizeof(DirectShift) * static_cast<std::size_t>(n),
          DirectShift{{static_cast<int>(slope[0]), static_cast<int>(slope[1])},
                      {static_cast<int>(offset[0]), static_cast<int>(offset[1])}});
    }
    std::memcpy(record + direct_params_at(info), step.params, sizeof(Param) * static_cast<std::size_t>(info.params));
  }

  const Pass& pass_;
  const DirectTypes& types_;
  /// The dimension that lanes run along and its extent, the row's other dimension or `none`, and the rest from the
  /// inside out.
  int row_ = 0;
  std::int64_t extent_ = 0;
  int line_ = none;
  int outer_[direct_outer_rank] = {none, none, none};
  DimSet reduced_ = 0;
  DimSet inner_ = 0;
  Links links_[2 * tuning::max_direct_stages] = {};
  /// One more than the index of the step of each type, so that 0 stands for none.
  int step_of_type_[tuning::max_direct_stages] = {};
};

}  // namespace tensorkit::detail::cuda
