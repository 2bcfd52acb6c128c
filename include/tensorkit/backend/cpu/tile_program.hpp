#pragma once

// Compiles a pass's steps, for tiles of one shape, into nests. Formulas and reducers have loops only for contiguous
// rows, so whatever lies otherwise is first copied into cache. The order of dimensions there is the caller's choice.

#include <cstdint>
#include <cstring>
#include <new>

#include <tensorkit/backend/cpu/copy_plan.hpp>
#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/reduce_loops.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// The compiled code of one step. A reduction of a slot as it is stored has no map.
struct StepCode {
  Loop map;
  ReduceLoops reduce;
};

struct TileProgram {
  /// Once, before the first tile: copies of what is the same in all.
  NestList setup;
  /// For each tile, and around each stretch of tiles along the streamed dimensions.
  NestList body;
  NestList begin_stream;
  NestList end_stream;
  /// Lists a tile's lines in `groups`, for the tile before it to prefetch.
  NestList prefetch;
  std::int64_t* groups = nullptr;
};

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

class TileCompiler {
 public:
  /// The program lives as long as `scratch`.
  [[gnu::cold]] static TileProgram compile(const Schedule& schedule, const StepCode* code, const Box& tile,
                                           Scratch& scratch) {
    TileCompiler compiler(schedule, code, tile, scratch);
    compiler.add_steps();
    compiler.add_prefetch();
    return compiler.program_;
  }

 private:
  using Place = PassOperand::Place;

  /// A copy that later steps may use too.
  struct Staged {
    View source;
    Shape extents;
    View copy;
    const Staged* next;
  };

  TileCompiler(const Schedule& schedule, const StepCode* code, const Box& tile, Scratch& scratch)
      : schedule_(schedule), pass_(schedule.pass), code_(code), tile_(tile), scratch_(scratch) {}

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
    if (held_back.first) program_.body.append(*held_back.first);
    if (held_back.first) program_.body.cycles += held_back.cycles - held_back.first->cycles;
  }

  [[gnu::cold]] Box box_of(AxisSet axes) const { return tile_.within(dims_of(pass_, axes)); }

  /// With room for a pack beyond its end.
  [[gnu::cold]] View buffer(const Box& box, std::int64_t size) {
    return box.dense(address_of(scratch_.take(box.extents.numel() * size + max_register_bytes)), size);
  }

  /// A buffer that is used up at once. All share their memory, which so stays in cache.
  [[gnu::cold]] View passing_buffer(const Box& box, std::int64_t size) {
    if (box.extents.numel() * size > passing_bytes_) {
      passing_bytes_ = box.extents.numel() * size;
      passing_ = buffer(box, size).offset;
    }
    return box.dense(passing_, size);
  }

  /// Whether a view is of an output that this pass also reads.
  [[gnu::cold]] bool is_updated(const View& view) const {
    bool found = false;
    for (const PassOperand& operand : pass_.operands) {
      found |= view.base < zero_base && operand.is_read && operand.place == Place::memory &&
               operand.origin == pass_.operands[view.base].origin;
    }
    return found;
  }

  [[gnu::cold]] bool may_bypass(const View& view) const {
    return view.base < zero_base && schedule_.total_bytes >= tuning::min_streamed_pass_bytes &&
           schedule_.bytes[view.base] >= tuning::min_prefetched_bytes && !is_updated(view);
  }

  [[gnu::cold]] Nest& write(const View& to, const View& from, const Box& box, std::int64_t size) {
    Nest& nest = CopyPlanner(scratch_, to, from, box, size).cheapest(may_bypass(to));
    if (nest.sweep.bypass) bypassed_ |= std::uint64_t{1} << to.base;
    return nest;
  }

  /// Adds the cycles that a dense copy of `view` would take. If `commit`, also makes it and puts it in `view`.
  [[gnu::cold]] void stage(View& view, const Box& box, std::int64_t size, double& cycles, bool commit) {
    for (const Staged* staged = staged_; staged; staged = staged->next) {
      if (staged->source.base != view.base || staged->source.offset != view.offset || staged->extents != box.extents) {
        continue;
      }
      if (commit) view = staged->copy;
      return;
    }
    const View copy = commit ? buffer(box, size) : box.dense(0, size);
    Nest& nest = CopyPlanner(scratch_, copy, view, box, size).cheapest(false);
    // What leaves the first-level cache is not free, even if it is copied only once.
    cycles += view.is_invariant ? static_cast<double>(box.extents.numel() * size) / 64 : nest.cycles;
    if (!commit) return;
    (view.is_invariant ? program_.setup : program_.body).append(nest);
    staged_ = new (scratch_.take(sizeof(Staged))) Staged{view, box.extents, copy, staged_};
    view = copy;
  }

  /// `view` from `origin` on, if there is one.
  [[gnu::cold]] static View moved(View view, const Shape* origin) {
    for (int d = 0; origin && d < origin->size(); ++d) view.offset += (*origin)[d] * view.stride[d];
    return view;
  }

  /// The cycles of a map over `box` whose rows are the dimensions `along`. If `commit`, it is also added.
  [[gnu::cold]] double map_rows(int index, const Box& box, DimSet along, const Shape* origin, const View& out,
                                std::int64_t out_size, bool commit) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[index];
    const Outline& outline = step.info->outline;
    const Box row = box.within(along);
    const std::int64_t length = row.extents.numel();
    const std::int64_t lanes = lanes_of(outline, register_bytes());
    double cycles = 0;
    auto* const views = reinterpret_cast<View*>(scratch_.take((outline.slots + 1) * std::int64_t{sizeof(View)}));
    for (int s = 0; s < outline.slots; ++s) {
      const std::uint8_t* operands = &pass_.slots[step.first_slot];
      View& view = *new (views + s) View(moved(views_[operands[s]], origin));
      const std::int64_t size = slot_size(outline, s);
      if (contains(outline.positions, s) || row.varies(view) == 0 || row.is_even(view, size)) continue;
      if (!commit && std::memchr(operands, operands[s], static_cast<std::size_t>(s))) continue;
      stage(view, box.within(box.varies(view) | along), size, cycles, commit);
    }
    const bool bypass = may_bypass(out) && length * out_size >= tuning::min_streamed_run_bytes;
    const bool is_aligned = bypass && length % lanes == 0 && lanes * out_size >= 16 && starts_lines(out, along);
    const bool is_direct = row.is_even(out, out_size) && (!bypass || is_aligned) &&
                           (length % lanes == 0 || length < lanes || !is_updated(out));
    new (views + outline.slots) View(is_direct ? out : commit ? passing_buffer(box, out_size) : box.dense(0, out_size));

    Nest& nest = Nest::make(scratch_, views, outline.slots + 1);
    nest.move_level(0, 0);
    nest.extent(0) = length;
    nest.add_levels(box.within(~along), views);
    nest.lengthen_sweep();
    const auto packs = static_cast<double>(divide_up(length, lanes));
    const double pack_cycles = cost::map_pack + (step.info->reads_one_slot ? 0 : cost::map_slot * outline.slots);
    cycles += nest.finish(code_[index].map, cost::row + outline.slots + packs * pack_cycles, packs).cycles;
    if (!commit) {
      return cycles +
             (is_direct ? 0 : CopyPlanner(scratch_, out, views[outline.slots], box, out_size).cheapest(false).cycles);
    }

    for (int s = 0; s < outline.slots; ++s) nest.stride(0, s) = row.varies(views[s]) == 0 ? 0 : slot_size(outline, s);
    if (outline.positions != 0) add_positions(nest, outline, views, row, lanes);
    nest.sweep.words = step.words;
    nest.sweep.size = out_size;
    nest.sweep.narrow = out_size < step.info->value_size;
    nest.sweep.bypass = is_direct && bypass;
    if (nest.sweep.bypass) bypassed_ |= std::uint64_t{1} << out.base;
    if (length < lanes) nest.with_care = &outline;
    program_.body.append(nest);
    if (!is_direct) program_.body.append(write(out, views[outline.slots], box, out_size));
    return cycles;
  }

  /// Whether, in every tile, each row of an output starts a cache line.
  [[gnu::cold]] bool starts_lines(const View& out, DimSet along) const {
    const PassOperand& operand = pass_.operands[out.base];
    std::int64_t starts = operand.origin * operand.size;
    for (int d = 0; d < pass_.extents.size(); ++d) {
      if (schedule_.grid[d] > 1) starts |= out.stride[d] * schedule_.tile[d];
      if (!contains(along, d) && tile_.extents[d] > 1) starts |= out.stride[d];
    }
    return starts % tuning::cache_line_bytes == 0;
  }

  /// Positions that rise evenly along a row need only one pack of offsets.
  [[gnu::cold]] void add_positions(Nest& nest, const Outline& outline, const View* views, const Box& row,
                                   std::int64_t lanes) {
    auto* const tables =
        reinterpret_cast<PositionTable*>(scratch_.take(outline.slots * std::int64_t{sizeof(PositionTable)}));
    nest.sweep.table = tables;
    const std::int64_t length = row.extents.numel();
    for (int s = 0; s < outline.slots; ++s) {
      if (!contains(outline.positions, s)) continue;
      const auto offset_of = [&](std::int64_t i) {
        std::int64_t offset = 0;
        for (const std::int64_t d : row.order) {
          offset += i % row.extents[d] * views[s].stride[d];
          i /= row.extents[d];
        }
        return offset;
      };
      const bool is_even = row.is_even(views[s], offset_of(1));
      const std::int64_t count = is_even ? lanes : greater(length, lanes);
      auto* const offsets = reinterpret_cast<std::int64_t*>(scratch_.take(8 * count));
      for (std::int64_t i = 0; i < count; ++i) offsets[i] = i < length ? offset_of(i) : 0;
      tables[s] = {offsets, is_even ? 0 : -1};
      nest.stride(0, s) = is_even ? offset_of(1) : 0;
    }
  }

  /// Computes a step's formula over `box`, in rows of as many inner dimensions as is cheapest.
  [[gnu::cold]] void add_map(int index, const Box& box, const Shape* origin, const View& out, std::int64_t out_size) {
    constexpr std::int64_t longest_copied_row = 256;
    const std::int64_t lanes = lanes_of(pass_.steps[index].info->outline, register_bytes());
    const std::int64_t count = box.extents.numel();
    DimSet best = ~0U;
    double least = -1;
    DimSet along = 0;
    std::int64_t length = 1;
    for (const std::int64_t d : box.order) {
      if (box.extents[d] == 1) continue;
      const bool is_long = length >= longest_copied_row;
      along |= 1U << d;
      length *= box.extents[d];
      if (length < lanes || (length == count && least < 0)) continue;
      const double cycles = map_rows(index, box, along, origin, out, out_size, false);
      if (least >= 0 && cycles >= least) {
        if (is_long) break;
        continue;
      }
      least = cycles;
      best = along;
    }
    map_rows(index, box, best, origin, out, out_size, true);
  }

  /// Whether two reductions fold the same values, as the two of `min` or `var_mean` do.
  [[gnu::cold]] bool folds_the_same(int a, int b) const {
    const Step& x = pass_.steps[a];
    const Step& y = pass_.steps[b];
    const Outline& outline = x.info->outline;
    return x.reduced_axis == y.reduced_axis && x.axes == y.axes && code_[a].map == code_[b].map &&
           std::memcmp(pass_.slots.begin() + x.first_slot, pass_.slots.begin() + y.first_slot,
                       static_cast<std::size_t>(outline.slots)) == 0 &&
           std::memcmp(x.words, y.words, sizeof(Word) * static_cast<std::size_t>(outline.words)) == 0;
  }

  /// A nest for one of a reducer's loops over its block of states.
  [[gnu::cold]] Nest& over_states(int s, Loop loop, const View* views, int count) {
    const std::int64_t results = box_of(pass_.steps[s].result_axes()).extents.numel();
    Nest& nest = Nest::make(scratch_, views, count);
    nest.extent(0) = results;
    nest.sweep.words = reducer_of(pass_.steps[s]);
    nest.sweep.size = round_up(results, state_group);
    return nest.finish(loop, static_cast<double>(results) / 2, 0);
  }

  View block_of(int s) const {
    return schedule_.streams(pass_.steps[s]) ? View{.base = states_base, .offset = schedule_.state_offset[s]}
                                             : View{.offset = blocks_[s]};
  }

  /// Returns the results, which for a streamed step are there only at the end of the stream.
  [[gnu::cold]] View add_reduction(int s) {
    const Step& step = pass_.steps[s];
    const bool streams = schedule_.streams(step);
    const Box kept = box_of(step.result_axes());
    if (!contains(folded_, s)) {
      unsigned together = 0;
      for (int other = s; other < pass_.steps.size(); ++other) {
        if (!folds_the_same(s, other)) continue;
        together |= 1U << other;
        const std::int64_t room = round_up(kept.extents.numel(), state_group);
        if (!streams) blocks_[other] = address_of(scratch_.take(room * pass_.steps[other].info->state_size));
        const View block = block_of(other);
        (streams ? program_.begin_stream : program_.body)
            .append(over_states(other, code_[other].reduce.reset, &block, 1));
      }
      folded_ |= together;
      const Box box = box_of(step.axes);
      if (box.extents.numel() > 0) add_pieces(s, together, box, reduced_shape(box.extents, 0, true), true);
    }
    NestList& list = streams ? program_.end_stream : program_.body;
    const View views[] = {
        buffer(kept, step.info->result_size), block_of(s), {.offset = pass_.axes[step.reduced_axis].extent}};
    list.append(over_states(s, code_[s].reduce.finish, views, 3));
    if (step.result_size == step.info->result_size) return views[0];
    const View rounding[] = {views[0], buffer(kept, step.result_size)};
    Nest& nest = Nest::make(scratch_, rounding, 2);
    nest.extent(0) = greater(kept.extents.numel(), register_bytes() / 4);
    nest.stride(0, 0) = 4;
    nest.sweep.narrow = true;
    list.append(nest.finish(code_[s].reduce.narrow, 0, 0));
    return rounding[1];
  }

  /// Halves a large box until its values fit the cache, and folds each piece for each of the steps `together`.
  [[gnu::cold]] void add_pieces(int s, unsigned together, Box box, Shape origin, bool is_whole) {
    const Step& step = pass_.steps[s];
    for (int d = 0; is_whole && d < origin.size(); ++d) origin[d] = 0;
    const DimSet reduced = dims_of(pass_, 1U << step.reduced_axis);
    for (int i = box.order.size() - 1; i >= 0 && box.extents.numel() > tuning::piece_elements; --i) {
      const auto d = static_cast<int>(box.order[i]);
      const std::int64_t extent = box.extents[d];
      if (extent == 1 || (contains(reduced, d) && numel_within(box.extents, reduced) <= tuning::rows_per_fold))
        continue;
      box.extents[d] = round_up(extent / 2, extent >= 256 ? 64 : 1);
      add_pieces(s, together, box, origin, false);
      origin[d] += box.extents[d];
      box.extents[d] = extent - box.extents[d];
      return add_pieces(s, together, box, origin, false);
    }
    const std::int64_t size = code_[s].map ? step.info->value_size : slot_size(step.info->outline, 0);
    View values = code_[s].map ? passing_buffer(box, size) : moved(views_[pass_.slots[step.first_slot]], &origin);
    if (code_[s].map) {
      add_map(s, box, &origin, values, size);
    } else if (!box.is_even(values, size)) {
      double by_copy = plan_fold(s, box, origin, box.dense(0, size)).cycles;
      stage(values, box, size, by_copy, false);
      Nest& direct = plan_fold(s, box, origin, values);
      if ((direct.extent(0) > 1 && direct.stride(0, fold_values) != size) || by_copy < direct.cycles) {
        stage(values, box, size, by_copy, true);
      }
    }
    for (int other = s; other < pass_.steps.size(); ++other) {
      if (contains(together, other)) program_.body.append(plan_fold(other, box, origin, values));
    }
  }

  /// Along rows if the innermost dimension is reduced, and otherwise across them.
  [[gnu::cold]] Nest& plan_fold(int s, const Box& box, const Shape& origin, const View& values) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[s];
    const ReduceLoops& loops = code_[s].reduce;
    const Box kept = box_of(step.result_axes());
    const View views[] = {values, block_of(s), moved(kept.dense(0, 1), &origin),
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
      return nest.finish(loops.fold_rows, row_cycles + weight * ending, is_scalar ? 0 : packs / 4 + 1);
    }
    int across = 1;
    while (across < nest.rank() && nest.stride(across, fold_state) != 0) ++across;
    nest.move_level(across, 1);
    crosses_rows_ = true;
    const double ending = (is_scalar ? length : packs) * cost::fold_into_states / static_cast<double>(nest.extent(1));
    return nest.finish(loops.fold_columns, row_cycles + weight * ending, is_scalar ? 0 : packs);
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
      Nest* const nest = is_wanted ? plan_prefetch(scratch_, views_[o], tile_, operand.size) : nullptr;
      if (!nest) continue;
      program_.prefetch.append(*nest);
      groups += nest->ticks;
      has_long_runs &= nest->extent(1) == 1 && nest->rank() <= 2;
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
    program_.groups = reinterpret_cast<std::int64_t*>(scratch_.take(8 * static_cast<std::int64_t>(groups + 1)));
    for (Nest* nest = program_.body.first; nest; nest = nest->next) {
      nest->period = greater(static_cast<std::int64_t>(nest->ticks * cycles / ((nest->cycles + 1) * groups) + 0.2), 1);
    }
  }

  const Schedule& schedule_;
  const Pass& pass_;
  const StepCode* code_;
  const Box& tile_;
  Scratch& scratch_;
  TileProgram program_;
  View* views_ = nullptr;
  const Staged* staged_ = nullptr;
  std::int64_t passing_ = 0;
  std::int64_t passing_bytes_ = 0;
  /// The steps whose values have been folded, and their blocks of states.
  unsigned folded_ = 0;
  std::int64_t blocks_[max_steps] = {};
  /// The operands that are written around the cache.
  std::uint64_t bypassed_ = 0;
  bool crosses_rows_ = false;
};

}  // namespace tensorkit::detail::cpu
