#pragma once

// Lays a reduction over a tile: its values, piece by piece, into a block of states, and those into results.

#include <cstdint>

#include <tensorkit/backend/cpu/map_plan.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// A stride for each dimension of an axis, in its row-major count.
[[gnu::cold]] inline View index_along_axis(const Pass& pass, int a) {
  View view{.base = index_base + a};
  std::int64_t stride = 1;
  for (int d = pass.axes[a].first_dim + pass.axes[a].dim_count - 1; d >= pass.axes[a].first_dim; --d) {
    view.stride[d] = stride;
    stride *= pass.extents[d];
  }
  return view;
}

class FoldPlanner : public MapPlanner {
 public:
  using MapPlanner::MapPlanner;

 protected:
  /// Returns the results, which for a streamed step are there only at the end of the stream.
  [[gnu::cold]] View add_reduction(int s) {
    const Step& step = pass_.steps[s];
    if (!contains(folded_, s)) add_folds(s);
    const Box kept = box_of(step.result_axes());
    NestList& list = schedule_.streams(step) ? program_.end_stream : program_.body;
    View results = kept.dense(blocks_[s].offset, step.info->result_size);
    if (!contains(complete_, s)) {
      results = buffer(kept, step.info->result_size);
      const View views[] = {results, blocks_[s], {.offset = pass_.axes[step.reduced_axis].extent}};
      list.append(over_states(s, code_[s].reduce.finish, views, 3));
    }
    if (step.result_size == step.info->result_size) return results;
    const View rounding[] = {results, buffer(kept, step.result_size)};
    Nest& nest = Nest::make(scratch_, rounding, 2);
    nest.extent(0) = greater(kept.extents.numel(), register_bytes() / 4);
    nest.stride(0, 0) = 4;
    nest.sweep.narrow = true;
    list.append(nest.finish(code_[s].reduce.narrow, 0, 0));
    return rounding[1];
  }

  /// Whether some fold walks down the columns of its values.
  bool crosses_rows_ = false;

 private:
  /// A nest for one of a reducer's loops over its block of states.
  [[gnu::cold]] Nest& over_states(int s, Loop loop, const View* views, int count) {
    const std::int64_t results = box_of(pass_.steps[s].result_axes()).extents.numel();
    Nest& nest = Nest::make(scratch_, views, count);
    nest.extent(0) = results;
    nest.sweep.words = reducer_of(pass_.steps[s]);
    nest.sweep.size = round_up(results, state_group);
    return nest.finish(loop, static_cast<double>(results) / 2, 0);
  }

  /// The step among `together` whose states hold those of step `s`, or else `s`.
  [[gnu::cold]] int holder_of(int s, unsigned together) const {
    for (int other = 0; other < pass_.steps.size(); ++other) {
      if (contains(together, other) && code_[other].reduce.implied == code_[s].reduce.merge) return other;
    }
    return s;
  }

  /// Folds the values of step `s`, also for the later steps that have the same, as the two of `min` or `var_mean` do.
  [[gnu::cold]] void add_folds(int s) {
    const Step& step = pass_.steps[s];
    const bool streams = schedule_.streams(step);
    const std::int64_t room = round_up(box_of(step.result_axes()).extents.numel(), state_group);
    unsigned together = 0;
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (pass_.steps[other].reduced_axis != step.reduced_axis || code_[other].map != code_[s].map ||
          !repeats(other, 0, 0, s)) {
        continue;
      }
      together |= 1U << other;
      blocks_[other] = streams ? View{.base = states_base, .offset = schedule_.state_offset[other]}
                               : View{.offset = address_of(scratch_.take(room * pass_.steps[other].info->state_size))};
      if (!streams && code_[other].reduce.can_complete) complete_ |= 1U << other;
    }
    folded_ |= together;
    unsigned folds = 0;
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (contains(together, other)) folds |= 1U << holder_of(other, together);
    }
    const Box box = box_of(step.axes);
    Shape origin = box.extents;
    for (int d = 0; d < origin.size(); ++d) origin[d] = 0;
    if (box.extents.numel() > 0) {
      add_pieces(s, folds, box, origin, keep_for_reuse(s));
    } else {
      complete_ &= ~together;
    }
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (!contains(together, other)) continue;
      if (const int holder = holder_of(other, together); holder != other) {
        blocks_[other] = blocks_[holder];
        blocks_[other].offset += room * code_[holder].reduce.implied_offset;
        if (!contains(complete_, holder)) complete_ &= ~(1U << other);
      } else if (contains(complete_, other)) {
        for (Nest* nest = program_.body.first; nest; nest = nest->next) {
          nest->sweep.completes |= nest->sweep.words == reducer_of(pass_.steps[other]);
        }
      } else {
        (streams ? program_.begin_stream : program_.body)
            .prepend(over_states(other, code_[other].reduce.reset, &blocks_[other], 1));
      }
    }
  }

  /// Halves a large box until its values fit the cache, and folds each piece for each of the steps `together`. The
  /// values go to `kept`, if that is given.
  [[gnu::cold]] void add_pieces(int s, unsigned together, Box box, Shape origin, const View* kept) {
    const Step& step = pass_.steps[s];
    const DimSet reduced = dims_of(pass_, 1U << step.reduced_axis);
    const bool is_too_large = box.extents.numel() > tuning::piece_elements && !schedule_.folds_directly;
    for (int i = box.order.size() - 1; i >= 0 && is_too_large; --i) {
      const auto d = static_cast<int>(box.order[i]);
      const std::int64_t extent = box.extents[d];
      if (extent == 1 || (contains(reduced, d) && numel_within(box.extents, reduced) <= tuning::rows_per_fold))
        continue;
      box.extents[d] = round_up(extent / 2, extent >= 256 ? 64 : 1);
      add_pieces(s, together, box, origin, kept);
      origin[d] += box.extents[d];
      box.extents[d] = extent - box.extents[d];
      return add_pieces(s, together, box, origin, kept);
    }
    const std::int64_t size = code_[s].map ? step.info->value_size : slot_size(step.info->outline, 0);
    View values = kept           ? moved(*kept, &origin)
                  : code_[s].map ? passing_buffer(box, size)
                                 : moved(views_[pass_.slots[step.first_slot]], &origin);
    if (code_[s].map) {
      add_map(s, box, &origin, values, size);
    }
    if (!box.is_even(values, size)) {
      double by_copy = plan_fold(s, box, origin, box.dense(0, size)).cycles;
      stage(values, box, size, by_copy, false);
      Nest& direct = plan_fold(s, box, origin, values);
      if ((direct.extent(0) > 1 && direct.stride(0, fold_values) != size) || by_copy < direct.cycles) {
        stage(values, box, size, by_copy, true);
      }
    }
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (!contains(together, other)) continue;
      Nest& nest = plan_fold(other, box, origin, values);
      program_.body.append(nest);
      if (!has_whole_columns(other, nest)) complete_ &= ~(1U << other);
    }
  }

  [[gnu::cold]] bool has_whole_columns(int s, Nest& fold) const {
    const bool counts_forwards = !pass_.steps[s].info->needs_order || fold.stride(1, fold_index) == 1;
    return fold.stride(0, fold_state) == 1 && fold.extent(0) >= code_[s].reduce.lanes && counts_forwards &&
           fold.extent(1) == pass_.axes[pass_.steps[s].reduced_axis].extent &&
           fold.extent(1) <= tuning::max_serial_rows;
  }

  /// Along rows if the innermost dimension is reduced, and otherwise across them.
  [[gnu::cold]] Nest& plan_fold(int s, const Box& box, const Shape& origin, const View& values) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[s];
    const ReduceLoops& loops = code_[s].reduce;
    const Box kept = box_of(step.result_axes());
    const View views[] = {values, blocks_[s], moved(kept.dense(0, 1), &origin),
                          step.info->needs_order ? moved(index_along_axis(pass_, step.reduced_axis), &origin) : View{}};
    Nest& nest = Nest::make(scratch_, views, 4);
    nest.add_levels(box, views);
    nest.sweep.words = reducer_of(step);
    nest.sweep.size = round_up(kept.extents.numel(), state_group);
    if (nest.stride(0, fold_state) > 1) nest.move_level(nest.rank(), 0);
    const auto length = static_cast<double>(nest.extent(0));
    const auto packs = static_cast<double>(divide_up(nest.extent(0), loops.lanes));
    const bool is_scalar = nest.extent(0) < loops.lanes || loops.lanes == 1;
    // States of several fields take longer.
    const double weight = step.info->state_size > 8 ? 2 : 1;
    const double row_cycles = weight * (is_scalar ? length * cost::fold_scalar : packs * cost::fold_pack);
    if (nest.stride(0, fold_state) == 0) {
      nest.lengthen_sweep();
      const double ending = is_scalar ? cost::fold_into_states : cost::fold_across_lanes;
      return nest.finish(loops.fold_rows, row_cycles + weight * ending,
                         is_scalar ? 0 : packs / loops.packs_per_tick + 0.5);
    }
    int across = 1;
    while (across < nest.rank() && nest.stride(across, fold_state) != 0) ++across;
    nest.move_level(across, 1);
    crosses_rows_ = true;
    const double ending = (is_scalar ? length : packs) * cost::fold_into_states / static_cast<double>(nest.extent(1));
    return nest.finish(loops.fold_columns, row_cycles + weight * ending, is_scalar ? 0 : packs);
  }

  /// The steps whose values have been folded, and those whose folds give results at once, without states.
  unsigned folded_ = 0;
  unsigned complete_ = 0;
  /// Where each step's states lie.
  View blocks_[max_steps] = {};
};

}  // namespace tensorkit::detail::cpu
