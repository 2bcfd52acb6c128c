#pragma once

// Compiles a pass's steps, for tiles of one shape and one order of dimensions in cache, into lists of nests.

#include <cstdint>
#include <new>

#include <tensorkit/backend/cpu/copy_plan.hpp>
#include <tensorkit/backend/cpu/fold_plan.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class TileCompiler : public FoldPlanner {
 public:
  using FoldPlanner::FoldPlanner;

  [[gnu::cold]] TileProgram compile() {
    add_steps();
    add_prefetch();
    return program_;
  }

 private:
  [[gnu::cold]] void add_steps() {
    views_ = reinterpret_cast<View*>(scratch_.take(pass_.operands.size() * std::int64_t{sizeof(View)}));
    for (int o = 0; o < pass_.operands.size(); ++o) {
      View& view = *new (views_ + o) View(view_of(pass_, o));
      view.is_invariant = schedule_.columns * schedule_.stream_tiles > 1;
      for (int d = 0; d < pass_.extents.size(); ++d) view.is_invariant &= view.stride[d] == 0 || schedule_.grid[d] == 1;
    }
    // Results wait for the end of the tile, unless no later step reads them or what they replace.
    NestList held_back;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      const Box box = box_of(step.result_axes());
      if (step.reduced_axis == none && step.on_chip == none && !step.overwrites_input) {
        add_map(s, box, nullptr, views_[step.target], step.result_size);
        continue;
      }
      const View result = step.reduced_axis == none ? buffer(box, step.result_size) : add_reduction(s);
      if (step.reduced_axis == none) add_map(s, box, nullptr, result, step.result_size);
      if (step.on_chip != none) views_[step.on_chip] = result;
      if (step.target == none) continue;
      (schedule_.streams(step) ? program_.end_stream : held_back)
          .append(write(views_[step.target], result, box, step.result_size));
    }
    program_.body.append(held_back);
  }

  /// Lists the large operands, and spreads their lines over the nests in proportion to the time that those take.
  [[gnu::cold]] void add_prefetch() {
    double groups = 0;
    bool has_long_runs = true;
    for (int o = 0; o < pass_.operands.size(); ++o) {
      const PassOperand& operand = pass_.operands[o];
      bool is_wanted =
          schedule_.bytes[o] >= tuning::min_prefetched_bytes && (bypassed_ >> o & 1) == 0 && !views_[o].is_invariant;
      // Shifted views of one tensor, and an output that is an input, share their lines.
      for (int other = 0; other < o; ++other) {
        is_wanted &= schedule_.bytes[other] != schedule_.bytes[o] ||
                     magnitude(pass_.operands[other].origin - operand.origin) * operand.size > tuning::cache_line_bytes;
      }
      if (!is_wanted) continue;
      Nest& nest = plan_prefetch(scratch_, views_[o], tile_, operand.size);
      program_.prefetch.append(nest);
      groups += nest.ticks;
      has_long_runs &= nest.extent(1) == 1 && nest.rank() <= 2;
    }
    int loops = 0;
    double cycles = 0;
    for (const Nest* nest = program_.body.first; nest; nest = nest->next) {
      loops += nest->ticks > 0 ? 1 : 0;
      cycles += nest->ticks > 0 ? nest->cycles : 0;
    }
    if (groups == 0 || (loops == 1 && has_long_runs && !crosses_rows_ && !tuning::prefetches_plain_loops())) {
      program_.prefetch = {};
      return;
    }
    program_.groups = reinterpret_cast<LineGroup*>(
        scratch_.take(static_cast<std::int64_t>(groups + 1) * std::int64_t{sizeof(LineGroup)}));
    constexpr double rounding = 0.4;  // rather too early than too late
    for (Nest* nest = program_.body.first; nest; nest = nest->next) {
      nest->period =
          greater(static_cast<std::int64_t>(nest->ticks * cycles / ((nest->cycles + 1) * groups) + rounding), 1);
    }
  }
};

}  // namespace tensorkit::detail::cpu
