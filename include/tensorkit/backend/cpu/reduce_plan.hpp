#pragma once

// Builds the loop nests of one reduction over a tile. Each result has a state, which is the reducer's accumulator, and
// the reduction has three phases: reset the states, accumulate the formula's values into them, and finish them into
// results. If the reduced axis spans several tiles, the first and last phases go to the program's prologue and
// epilogue.
//
// The formula and the reducer are separate microkernels with a buffer between them, so that neither is compiled for
// each combination. A large tile is cut into subtiles to keep that buffer in cache.
//
// Reductions of the same values share their work. `var_mean` computes its formula once for both reducers, and `min`
// with indices runs only the argmin, whose state also holds the minimum.

#include <cstdint>

#include <tensorkit/backend/cpu/dot_microkernel.hpp>
#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/map_plan.hpp>
#include <tensorkit/backend/cpu/reduce_states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/bit_set.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// Returns an array of indices that counts along axis `a` in row-major order, as argmin needs.
[[gnu::cold]] inline StridedArray index_along_axis(const Pass& pass, int a) {
  StridedArray array{.base = index_base + a};
  std::int64_t stride = 1;
  for (int d = pass.axes[a].first_dim + pass.axes[a].dim_count - 1; d >= pass.axes[a].first_dim; --d) {
    array.stride[d] = stride;
    stride *= pass.extents[d];
  }
  return array;
}

class ReducePlanner : public MapPlanner {
 public:
  using MapPlanner::MapPlanner;

 protected:
  /// Adds the loop nests of step `s`, and returns the buffer of its results. For a cross-tile step, the buffer is
  /// filled only by the epilogue.
  [[gnu::cold]] StridedArray add_reduction(int s) {
    const Step& step = pass_.steps[s];
    if (!accumulated_.contains(s)) add_accumulation(s);
    const IterationSpace result_space = space_of(step.result_axes());
    LoopNestList& list = schedule_.is_cross_tile(step) ? program_.epilogue : program_.body;
    StridedArray results = result_space.dense(states_[s].offset, step.info->result_size);
    if (!finished_.contains(s)) {
      results = buffer(result_space, step.info->result_size);
      const StridedArray arrays[] = {results, states_[s], {.offset = pass_.axes[step.reduced_axis].extent}};
      list.append(loop_over_states(s, code_[s].reduce.finish, arrays, 3));
    }
    return rounded(s, results, list);
  }

  /// Whether some reduction reads its values down columns, which the hardware prefetcher follows poorly.
  bool reduces_columns_ = false;

 private:
  using StepSet = BitSet<max_steps>;

  /// Returns a loop nest that calls a microkernel once, on all the states of step `s`.
  [[gnu::cold]] LoopNest& loop_over_states(int s, Microkernel microkernel, const StridedArray* arrays, int count) {
    const std::int64_t results = space_of(pass_.steps[s].result_axes()).extents.numel();
    LoopNest& nest = LoopNest::make(scratch_, arrays, count);
    nest.extent(0) = results;
    nest.args.params = reducer_of(pass_.steps[s]);
    nest.args.size = round_up(results, state_group);
    return nest.finish(microkernel, static_cast<double>(results) / 2, 0);
  }

  /// Returns the step among `siblings` whose states contain those of step `s`, or `s` itself if there is none.
  [[gnu::cold]] int holder_of(int s, const StepSet& siblings) const {
    for (int other = 0; other < pass_.steps.size(); ++other) {
      if (siblings.contains(other) && code_[other].reduce.implied == code_[s].reduce.merge) return other;
    }
    return s;
  }

  /// Resets and accumulates the states of step `s` and of its siblings: the later steps that reduce the same values.
  [[gnu::cold]] void add_accumulation(int s) {
    const Step& step = pass_.steps[s];
    const bool is_cross_tile = schedule_.is_cross_tile(step);
    const std::int64_t capacity = round_up(space_of(step.result_axes()).extents.numel(), state_group);
    const IterationSpace space = space_of(step.axes);
    // Find the siblings, and give each its states.
    StepSet siblings;
    int sibling_count = 0;
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (pass_.steps[other].reduced_axis != step.reduced_axis || code_[other].map != code_[s].map ||
          !repeats(other, 0, 0, s)) {
        continue;
      }
      siblings.insert(other);
      ++sibling_count;
      accumulated_.insert(other);
      states_[other] = is_cross_tile ? StridedArray{.base = states_base, .offset = schedule_.state_offset[other]}
                                     : StridedArray{.base = buffers_base,
                                                    .offset = reserve(capacity * pass_.steps[other].info->state_size)};
      if (!is_cross_tile && code_[other].reduce.can_finish && space.extents.numel() > 0) finished_.insert(other);
    }
    // Accumulate for those siblings whose states no other holds.
    StepSet holders;
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (siblings.contains(other)) holders.insert(holder_of(other, siblings));
    }
    Shape origin = space.extents;
    for (int d = 0; d < origin.size(); ++d) origin[d] = 0;
    if (space.extents.numel() > 0) {
      const StridedArray* const saved = keep_for_reuse(s);
      if (saved || sibling_count > 1 || !added_dot(s, space)) add_subtiles(s, holders, space, origin, saved);
    }
    for (int other = s; other < pass_.steps.size(); ++other) {
      // Each sibling points into its holder's states, is finished by its own accumulation, or needs its states reset.
      if (!siblings.contains(other)) continue;
      if (const int holder = holder_of(other, siblings); holder != other) {
        states_[other] = states_[holder];
        states_[other].offset += capacity * code_[holder].reduce.implied_offset;
        if (!finished_.contains(holder)) finished_.erase(other);
      } else if (finished_.contains(other)) {
        for (LoopNest* nest = program_.body.first; nest; nest = nest->next) {
          nest->args.finishes |= nest->args.params == reducer_of(pass_.steps[other]);
        }
      } else {
        (is_cross_tile ? program_.prologue : program_.body)
            .prepend(loop_over_states(other, code_[other].reduce.reset, &states_[other], 1));
      }
    }
  }

  /// Adds the accumulation of a sum of products, if both inputs are contiguous along rows that are long enough.
  [[gnu::cold]] bool added_dot(int s, const IterationSpace& space) {
    if (!code_[s].dot) return false;
    const Step& step = pass_.steps[s];
    const IterationSpace result_space = space_of(step.result_axes());
    const StridedArray arrays[] = {arrays_[pass_.slots[step.first_slot]], states_[s],
                                   result_space.dense(0, 1, zero_base), arrays_[pass_.slots[step.first_slot + 1]]};
    LoopNest& nest = LoopNest::make(scratch_, arrays, 4);
    nest.add_levels(space, arrays);
    const int lanes = code_[s].reduce.lanes;
    if (nest.extent(0) < usual_accumulators * lanes || nest.stride(0, state_index_array) != 0 ||
        nest.stride(0, values_array) != slot_size(step.info->outline, 0) ||
        nest.stride(0, factors_array) != slot_size(step.info->outline, 1)) {
      return false;
    }
    nest.args.size = round_up(result_space.extents.numel(), state_group);
    nest.lengthen_outer_loop();
    const auto packs = static_cast<double>(divide_up(nest.extent(0), lanes));
    program_.body.append(nest.finish(code_[s].dot,
                                     packs * tuning::cycles::reduce_pack + tuning::cycles::horizontal_reduce,
                                     packs / usual_accumulators + 0.5));
    finished_.erase(s);
    return true;
  }

  /// Halves `space` until its values fit in cache. For each subtile, it computes the formula of step `s`, and
  /// accumulates the values for each of `siblings`. The values are kept in `saved`, unless that is null.
  [[gnu::cold]] void add_subtiles(int s, const StepSet& siblings, IterationSpace space, Shape origin,
                                  const StridedArray* saved) {
    const Step& step = pass_.steps[s];
    const DimSet reduced = dims_of(pass_, 1U << step.reduced_axis);
    const bool is_too_large = space.extents.numel() > tuning::subtile_elements && !schedule_.reduces_from_memory;
    for (int i = space.order.size() - 1; i >= 0 && is_too_large; --i) {
      const auto d = static_cast<int>(space.order[i]);
      const std::int64_t extent = space.extents[d];
      if (extent == 1 || (contains(reduced, d) && numel_within(space.extents, reduced) <= tuning::min_accumulated_rows))
        continue;
      space.extents[d] = round_up(extent / 2, extent >= 256 ? 64 : 1);
      add_subtiles(s, siblings, space, origin, saved);
      origin[d] += space.extents[d];
      space.extents[d] = extent - space.extents[d];
      return add_subtiles(s, siblings, space, origin, saved);
    }
    const std::int64_t size = code_[s].map ? step.info->value_size : slot_size(step.info->outline, 0);
    StridedArray values = saved          ? shifted(*saved, &origin)
                          : code_[s].map ? transient_buffer(space, size)
                                         : shifted(arrays_[pass_.slots[step.first_slot]], &origin);
    if (code_[s].map) {
      add_map(s, space, &origin, values, size);
    }
    // A bare input is copied if it is not contiguous along the inner loop, or if a dense copy is cheaper to reduce.
    if (!space.has_constant_stride(values, size)) {
      double by_copy = plan_accumulation(s, space, origin, space.dense(0, size)).cycles;
      make_dense(values, space, size, by_copy, false);
      LoopNest& direct = plan_accumulation(s, space, origin, values);
      if ((direct.extent(0) > 1 && direct.stride(0, values_array) != size) || by_copy < direct.cycles) {
        make_dense(values, space, size, by_copy, true);
      }
    }
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (!siblings.contains(other)) continue;
      LoopNest& nest = plan_accumulation(other, space, origin, values);
      program_.body.append(nest);
      if (!has_whole_columns(other, nest)) finished_.erase(other);
    }
  }

  /// Whether each call of `nest` reduces entire columns, so that it can write results without going through states.
  [[gnu::cold]] bool has_whole_columns(int s, LoopNest& nest) const {
    const bool counts_forwards = !pass_.steps[s].info->needs_order || nest.stride(1, reduced_index_array) == 1;
    return nest.stride(0, state_index_array) == 1 && nest.extent(0) >= code_[s].reduce.lanes && counts_forwards &&
           nest.extent(1) == pass_.axes[pass_.steps[s].reduced_axis].extent &&
           nest.extent(1) <= tuning::max_serial_rows;
  }

  /// Returns the loop nest that accumulates `values`: a row reduction if the innermost dimension is reduced, and
  /// otherwise a column reduction.
  [[gnu::cold]] LoopNest& plan_accumulation(int s, const IterationSpace& space, const Shape& origin,
                                            const StridedArray& values) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[s];
    const ReduceMicrokernels& microkernels = code_[s].reduce;
    const IterationSpace result_space = space_of(step.result_axes());
    const StridedArray arrays[] = {
        values, states_[s], shifted(result_space.dense(0, 1, zero_base), &origin),
        step.info->needs_order ? shifted(index_along_axis(pass_, step.reduced_axis), &origin) : StridedArray{}};
    LoopNest& nest = LoopNest::make(scratch_, arrays, 4);
    nest.add_levels(space, arrays);
    nest.args.params = reducer_of(step);
    nest.args.size = round_up(result_space.extents.numel(), state_group);
    if (nest.stride(0, state_index_array) > 1) nest.move_level(nest.rank(), 0);
    const auto length = static_cast<double>(nest.extent(0));
    const auto packs = static_cast<double>(divide_up(nest.extent(0), microkernels.lanes));
    const bool is_scalar = nest.extent(0) < microkernels.lanes || microkernels.lanes == 1;
    // A state of several fields takes longer to update.
    const double weight = step.info->state_size > 8 ? 2 : 1;
    const double row_cycles = weight * (is_scalar ? length * cost::reduce_scalar : packs * cost::reduce_pack);
    if (nest.stride(0, state_index_array) == 0) {
      nest.lengthen_outer_loop();
      const double ending_cycles = is_scalar ? cost::update_state : cost::horizontal_reduce;
      return nest.finish(microkernels.reduce_rows, row_cycles + weight * ending_cycles,
                         is_scalar ? 0 : packs / microkernels.packs_per_tick + 0.5);
    }
    int across = 1;
    while (across < nest.rank() && nest.stride(across, state_index_array) != 0) ++across;
    nest.move_level(across, 1);
    reduces_columns_ = true;
    const double ending_cycles =
        (is_scalar ? length : packs) * cost::update_state / static_cast<double>(nest.extent(1));
    return nest.finish(microkernels.reduce_columns, row_cycles + weight * ending_cycles, is_scalar ? 0 : packs);
  }

  /// The steps whose accumulation has been added to the program.
  StepSet accumulated_;
  /// The steps whose accumulation writes results directly, and which so need no reset or finish.
  StepSet finished_;
  /// Where each step's states are.
  InlineVector<StridedArray, 16> states_{pass_.steps.size(), {}};
};

}  // namespace tensorkit::detail::cpu
