#pragma once

// Compiles the steps of a pass into a tile's program, for one shape of tile and one loop order. For a softmax over
// rows, the program's body is this list of loop nests:
//
//   reset the maxima's states; accumulate x into them; finish them into a buffer
//   reset the sums' states; map exp(x - maximum) into a buffer; accumulate that buffer; finish the sums into
//   reciprocals map the buffered exponentials and the reciprocals to the output
//
// (All resets in fact come first.) The compiler is one class in four layers: TileBuilder has the buffers and copies,
// MapPlanner the formulas, ReducePlanner the reductions, and TileCompiler the list of steps and the prefetches.

#include <cstdint>
#include <new>

#include <tensorkit/backend/cpu/copy_plan.hpp>
#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/reduce_plan.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class TileCompiler : public ReducePlanner {
 public:
  using ReducePlanner::ReducePlanner;

  [[gnu::cold]] TileProgram compile() {
    add_steps();
    add_prefetch();
    return program_;
  }

 private:
  [[gnu::cold]] void add_steps() {
    arrays_ =
        reinterpret_cast<StridedArray*>(scratch_.take(pass_.operands.size() * std::int64_t{sizeof(StridedArray)}));
    for (int o = 0; o < pass_.operands.size(); ++o) {
      StridedArray& array = *new (arrays_ + o) StridedArray(array_of(pass_, o));
      array.is_invariant = schedule_.output_tiles * schedule_.reduction_tiles > 1;
      for (int d = 0; d < pass_.extents.size(); ++d)
        array.is_invariant &= array.stride[d] == 0 || schedule_.grid[d] == 1;
    }
    const Lifetimes lifetimes(pass_);
    LoopNestList deferred_writes;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      add_step(s, deferred_writes);
      lifetimes.for_each_ending_at(s, [&](int o) { release(arrays_[o]); });
    }
    program_.body.append(deferred_writes);
  }

  /// A result that a later step reads, or that overwrites an input of a later step, is computed into a buffer. It is
  /// copied to memory at the end of the tile, by one of `deferred_writes`.
  [[gnu::cold]] void add_step(int s, LoopNestList& deferred_writes) {
    const Step& step = pass_.steps[s];
    const IterationSpace space = space_of(step.result_axes());
    StridedArray result;
    if (step.reduced_axis != none) {
      result = add_reduction(s);
    } else if (computed_[s] != not_computed) {
      result = rounded(s, space.dense(computed_[s], step.info->value_size), program_.body);
    } else {
      join_gradients(s);
      if (step.on_chip == none && !step.overwrites_input) {
        if (!added_copy(step, space)) add_map(s, space, nullptr, arrays_[step.target], step.result_size);
        return;
      }
      result = result_buffer(space, step.result_size);
      add_map(s, space, nullptr, result, step.result_size);
    }
    if (step.on_chip != none) arrays_[step.on_chip] = result;
    if (step.target == none) return;
    (schedule_.is_cross_tile(step) ? program_.epilogue : deferred_writes)
        .append(write(arrays_[step.target], result, space, step.result_size));
  }

  /// A step that only copies long rows within the cache is left to `memcpy`, which need not read what it overwrites.
  [[gnu::cold]] bool added_copy(const Step& step, const IterationSpace& space) {
    const StridedArray& to = arrays_[step.target];
    if (!step.info->reads_one_slot || slot_size(step.info->outline, 0) != step.result_size || allows_non_temporal(to) ||
        is_updated_in_place(to)) {
      return false;
    }
    LoopNest& nest = write(to, arrays_[pass_.slots[step.first_slot]], space, step.result_size);
    const bool suits = nest.microkernel == copy_microkernels(step.result_size).rows && nest.stride(0, 1) != 0 &&
                       nest.args.length >= tuning::min_memcpy_bytes;
    if (suits) program_.body.append(nest);
    return suits;
  }

  /// Plans the prefetches of the large operands, and spreads them over the body's loop nests in proportion to their
  /// times.
  [[gnu::cold]] void add_prefetch() {
    double groups = 0;
    bool has_long_segments = true;
    for (int o = 0; o < pass_.operands.size(); ++o) {
      const PassOperand& operand = pass_.operands[o];
      if (schedule_.bytes[o] < tuning::min_prefetched_bytes || non_temporal_outputs_.contains(o) ||
          arrays_[o].is_invariant || schedule_.trailing.contains(o)) {
        continue;
      }
      LoopNest& nest = plan_prefetch(scratch_, arrays_[o], tile_, operand.size);
      program_.prefetch.append(nest);
      groups += nest.ticks;
      has_long_segments &= nest.extent(1) == 1 && nest.rank() <= 2;
    }
    int loops = 0;
    double cycles = 0;
    for (const LoopNest* nest = program_.body.first; nest; nest = nest->next) {
      loops += nest->ticks > 0 ? 1 : 0;
      cycles += nest->ticks > 0 ? nest->cycles : 0;
    }
    // One loop over contiguous memory is left to the hardware prefetcher, on CPUs where that is faster.
    if (groups == 0 || loops == 0 ||
        (loops == 1 && has_long_segments && !schedule_.is_stencil && !reduces_columns_ &&
         !tuning::prefetches_plain_loops())) {
      program_.prefetch = {};
      return;
    }
    program_.groups = reserve(static_cast<std::int64_t>(groups + 1) * std::int64_t{sizeof(PrefetchGroup)});
    constexpr double rounding = 0.4;  // a prefetch is better early than late
    for (LoopNest* nest = program_.body.first; nest; nest = nest->next) {
      nest->period = max(static_cast<std::int64_t>(nest->ticks * cycles / ((nest->cycles + 1) * groups) + rounding), 1);
    }
  }
};

}  // namespace tensorkit::detail::cpu
