#pragma once

// The first phase of planning for the direct kernel: whether it can run a pass, and whether it should.
//
// All reductions of the pass must reduce the same one or two dimensions, which make up a row. Fragments run along the
// inner one, or without reductions along the last dimension. The steps must be able to run in the order of their types.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include <tensorkit/backend/cuda/plan/direct_program.hpp>
#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class DirectGraph {
 public:
  /// Whether the pass should get the direct kernel. If not, the other members mean nothing.
  bool is_chosen = false;
  /// The lanes of a fragment, which say which of the two kernels it is.
  int lanes = 1;

  DirectGraph(const Pass& pass, const DeviceProfile& gpu, const DirectTypes& types) : pass_(pass), types_(types) {
    using enum DeviceProfile::Preference;
    if (gpu.preference != fastest && gpu.preference != direct_kernel) return;
    if (!find_rows() || !link_steps()) return;
    lanes = takes_vectors() ? types.lanes : 1;
    is_chosen = gpu.preference == direct_kernel || is_quickest();
  }

 protected:
  /// The kernel counts elements in 32 bits.
  static constexpr std::int64_t limit = std::numeric_limits<int>::max() - (1 << 24);

  struct Links {
    int type = none;
    /// The step whose target gets the result: this one, or its twin.
    int writer = none;
    bool is_over_rows = false;
    /// Whether a result over rows is read as a whole fragment.
    bool fills_lanes = false;
  };

  /// The step whose result an operand is, or `none`.
  int producer_of(const Step& step, int slot) const {
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].on_chip == pass_.slots[step.first_slot + slot]) return s;
    }
    return none;
  }

  bool gives_rows(int s) const { return links_[s].is_over_rows || pass_.steps[s].reduced != 0; }

  bool is_strided() const { return row_ < pass_.extents.size() - 1; }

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

 private:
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
};

}  // namespace tensorkit::detail::cuda
