#pragma once

// Writes a pass's steps into its program, with the joins and copies that finish them. Plain C++, tested without a GPU.

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include <tensorkit/backend/cuda/plan/encoder.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/walk_plan.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// What a stage has to do with the other kinds of step.
struct StageLinks {
  /// The type that joins its states.
  int join;
  /// A stage whose state is a part of this one's, if any, and where that part begins.
  int implied;
  int implied_offset;
};

/// The kinds of step that a kernel has: its stages, then the copy, then a join for each distinct reducer.
struct StepTypes {
  StageTable stages;
  const StageLinks* links;
};

class StepEncoder {
 public:
  /// For each step of the pass, the operand that takes its partial results, if it has any.
  int partials[max_steps] = {};
  /// The estimated instructions for a tile, and the part of them in steps that leave many threads idle.
  double cost = 0;
  double uneven_cost = 0;

  StepEncoder(Encoder& encoder, const StepTypes& types)
      : encoder_(encoder), geometry_(encoder.geometry), program_(encoder.program), types_(types) {
    const Pass& pass = geometry_.pass;
    bool is_implied[max_steps] = {};
    for (int s = 0; s < pass.steps.size(); ++s) {
      if (const int implied = implied_by(s); implied != none && !std::exchange(is_implied[implied], true))
        implied_[s] = implied + 1;
    }
    for (const bool constants : {true, false}) {
      (constants ? program_.constants_at : program_.steps_at) = encoder.bytes();
      previous_ = nullptr;
      for (int s = 0; s < pass.steps.size(); ++s) {
        const Step& step = pass.steps[s];
        const bool is_constant = step.info->outline.slots == 0 && step.axes == 0 && step.target == none;
        if (is_constant == constants && !is_implied[s]) encode(s);
      }
    }
    // Coming last, these share one barrier.
    for (const Joins& joins : streamed_joins_) encode_joins(joins);
    program_.end = encoder.bytes();
  }

 private:
  /// What a reduction leaves to be joined: `parts` states for each result, in the operand `cells`.
  struct Joins {
    int step;
    int cells;
    int parts;
    int pitch;
  };

  const StageLinks& links_of(const Step& step) const { return types_.links[types_.stages.index_of(step)]; }

  /// A step whose work step `s` does as well, as argmin does amin's, and whose result no other step needs.
  int implied_by(int s) const {
    const Pass& pass = geometry_.pass;
    const Step& step = pass.steps[s];
    for (int t = 0; t < pass.steps.size(); ++t) {
      const Step& other = pass.steps[t];
      if (types_.stages.index_of(other) == links_of(step).implied && other.on_chip == none && other.axes == step.axes &&
          other.reduced_axis == step.reduced_axis && step.info->outline.params == 0 &&
          std::memcmp(&pass.slots[other.first_slot], &pass.slots[step.first_slot],
                      static_cast<std::size_t>(step.info->outline.slots)) == 0) {
        return t;
      }
    }
    return none;
  }

  /// Adds a step, for step `s` of the pass, that reads the operands `slots` and writes `out`.
  Command& add_step(int s, int type, const Walk& walk, const std::uint8_t* slots, int slot_count, int out) {
    const Pass& pass = geometry_.pass;
    const int at = encoder_.append<Command>(1);
    Command& step = *program_.table<Command>(at);
    const int run = walk.run % side_count;
    const int sweep = walk.sweep % side_count;
    step.walk = walk.encoded(encoder_.schedule.threads, step_count_);
    step.shuffled = walk.shuffled;
    step.out_run = program_.operand(out).step[run];
    step.out_sweep = program_.operand(out).step[sweep] * walk.sweep_stride();
    step.size = static_cast<std::uint8_t>(pass.steps[s].result_size);
    step.length = pass.steps[s].reduced_axis == none ? 1 : pass.axes[pass.steps[s].reduced_axis].extent;

    Command::Head& head = step.head;
    for (int slot = 0; slot < slot_count; ++slot) {
      const TileOperand& operand = program_.operand(slots[slot]);
      *program_.table<CommandSlot>(encoder_.append<CommandSlot>(1)) =
          CommandSlot{slots[slot], operand.pitch[run], operand.pitch[sweep] * walk.sweep_stride()};
      if (written_at_[slots[slot]] > settled_) head.wait = Wait::earlier_steps;
    }
    int param = 0;
    for (int earlier = 0; earlier < s; ++earlier) param += pass.steps[earlier].info->params;
    head.type = type;
    head.next = encoder_.bytes();
    head.first_param = param;
    head.run = geometry_.is_empty ? empty_side : walk.run;
    head.out = out;
    head.has_new_walk = !previous_ || step.walk.seats > encoder_.schedule.threads || previous_->walk != step.walk;
    if (at == program_.steps_at) head.wait = Wait::loads;
    if (head.wait != Wait::nothing) settled_ = step_count_;
    written_at_[out] = ++step_count_;
    previous_ = &step;
    return step;
  }

  /// `lead` is the operand whose alignment decides where a wide run begins.
  WalkAccess access_to(int o, int lead, int width, bool is_written) const {
    const TileOperand& placed = program_.operand(o);
    const OperandGeometry& operand = geometry_.operands[o];
    const OperandGeometry& leader = geometry_.operands[lead];
    WalkAccess access{.size = operand.size, .is_global = is_written && !placed.is_on_chip};
    const std::int64_t period = min(width, chunk_bytes / operand.size);
    // In elements: how far along each dimension, and from the start, an operand moves within a chunk.
    const auto phase = [&](int which, const OperandGeometry& of, int d) {
      return program_.operand(which).is_on_chip ? 0 : (d == none ? of.origin : of.strides[d]) / of.size;
    };
    for (int s = 0; s < side_count; ++s) {
      access.stride[s] = is_written ? placed.step[s] : placed.pitch[s];
      std::int64_t own = 0;
      std::int64_t relative = 0;
      for (int d = none; d < geometry_.extents.size(); ++d) {
        const std::int64_t scale =
            d != none && d == encoder_.dim_of[s] ? encoder_.schedule.tile[d] * (encoder_.schedule.tiles[d] > 1) : 1;
        own |= phase(o, operand, d) * scale;
        relative |= (phase(o, operand, d) - phase(lead, leader, d)) * scale;
      }
      access.aligned |= own % period == 0 ? 1U << s : 0;
      access.in_phase |= relative % period == 0 ? 1U << s : 0;
    }
    return access;
  }

  WalkTask task_over(DimSet dims, int out, int width) const {
    WalkTask task;
    for (int s = 0; s < side_count; ++s) task.extent[s] = encoder_.extent(s, dims);
    task.threads = encoder_.schedule.threads;
    task.width = width;
    task.out = access_to(out, out, width, true);
    return task;
  }

  Walk plan_walk(const Step& step, const CellLayout& cells, int out) {
    const Outline& outline = step.info->outline;
    const bool reduces = step.reduced_axis != none;
    const std::uint8_t* slots = &geometry_.pass.slots[step.first_slot];
    WalkTask task = task_over(geometry_.dims_of(step.axes), out, width_of_step(step));
    int lead = reduces ? none : out;
    for (int s = 0; s < outline.slots; ++s) {
      task.positions += contains(outline.positions, s);
      if (contains(outline.positions, s)) continue;
      if (lead == none) lead = slots[s];
      task.slots.push_back(access_to(slots[s], lead, task.width, false));
      task.slots.back().is_uniform = contains(outline.uniform, s);
    }
    for (int s = 0; s < side_count; ++s)
      task.reduced |= encoder_.extent(s, geometry_.reduced_by(step)) > 1 ? 1U << s : 0;
    task.has_two_loops = has_two_loops_for(outline, task.width);
    task.abreast = reduces && !geometry_.is_empty ? abreast_for(outline) : 0;
    task.state_size = step.info->state_size;
    task.cell_capacity = cells.capacity;
    task.spans_tiles = cells.spans_tiles;
    task.needs_order = step.info->needs_order;
    const WalkSearch search(task);
    cost += search.best_cost;
    if (5 * search.best.seats() < 4 * round_up(search.best.seats(), task.threads)) uneven_cost += search.best_cost;
    return search.best;
  }

  static int result_of(const Step& step) { return step.on_chip != none ? step.on_chip : step.target; }

  static int width_of_step(const Step& step) {
    return width_for(step.info->outline, step.reduced_axis != none ? 8 : step.info->declared_size);
  }

  void encode(int s) {
    const Step& step = geometry_.pass.steps[s];
    const CellLayout& cells = encoder_.layout.cells[s];
    const Walk walk = plan_walk(step, cells, result_of(step));
    const bool is_direct = walk.parts == 1 && !cells.spans_tiles;
    const int written = is_direct ? result_of(step) : add_cells(step, cells.base, walk.parts);
    if (!is_direct) spread_parts(step, walk, written);

    Command& encoded = add_step(s, types_.stages.index_of(step), walk, &geometry_.pass.slots[step.first_slot],
                                step.info->outline.slots, written);
    encoded.gap = walk.pace == Pace::single ? 0 : walk.pace == Pace::wide ? 1 : walk.count[Walk::lane];
    encoded.spacing = walk.pace == Pace::wide ? width_of_step(step) : 1;
    if (step.reduced_axis != none) {
      encoded.stops = static_cast<int>(divide_up(encoder_.extent(walk.sweep), walk.sweep_stride()));
      encoded.sweep_reduces = encoder_.extent(walk.sweep, geometry_.reduced_by(step)) > 1;
      encoded.is_abreast = walk.pace == Pace::abreast;
      encoded.streams = geometry_.pass.streams(step);
    }
    if (step.info->needs_order) {
      const Shape strides = dense_strides(geometry_.reduced_by(step), 1);
      encoded.other = static_cast<std::uint16_t>(encoder_.add_operand(strides.begin()));
    }
    const int implied = implied_[s] - 1;
    if (is_direct) {
      if (implied != none) {
        encoded.implied_out = static_cast<std::uint16_t>(geometry_.pass.steps[implied].target);
        encoded.implied_size = static_cast<std::uint8_t>(geometry_.pass.steps[implied].result_size);
      }
      if (step.on_chip != none && step.target != none) encode_copy(s);
      return;
    }
    encoded.writes = Writes::state;
    encoded.out_run = step.info->state_size;
    const auto finish = [&](int which, int from) {
      const Joins joins{which, from, walk.parts, step.info->state_size};
      encoded.streams ? void(streamed_joins_.push_back(joins)) : encode_joins(joins);
    };
    finish(s, written);
    // This join follows the one above, and so its barrier.
    if (implied != none) finish(implied, add_cells(step, cells.base + links_of(step).implied_offset, walk.parts));
  }

  /// Row-major over `dims`, and 0 along the others.
  Shape dense_strides(DimSet dims, std::int64_t stride) const {
    Shape strides = geometry_.extents;
    for (int d = strides.size() - 1; d >= 0; --d) {
      strides[d] = contains(dims, d) ? stride : 0;
      stride *= contains(dims, d) ? geometry_.extents[d] : 1;
    }
    return strides;
  }

  /// An operand with `parts` states together for each of the tile's results.
  int add_cells(const Step& step, std::int64_t base, int parts) {
    const int cells = encoder_.add_on_chip(base);
    std::int64_t pitch = std::int64_t{parts} * step.info->state_size;
    for (int s = 0; s < side_count; ++s) {
      const int extent = encoder_.extent(s, geometry_.kept_by(step));
      if (extent > 1) encoder_.set_pitch(cells, s, pitch);
      pitch *= extent;
    }
    return cells;
  }

  void spread_parts(const Step& step, const Walk& walk, int cells) {
    std::int64_t pitch = std::int64_t{walk.count[Walk::lane] / walk.shuffled} * step.info->state_size;
    for (int s = 0; s < side_count; ++s) {
      if (encoder_.extent(s, geometry_.reduced_by(step)) == 1) continue;
      encoder_.set_pitch(cells, s, pitch);
      pitch *= walk.count[s];
    }
  }

  /// A block's states are joined into the result, into a partial result, or by way of the whole cluster.
  void encode_joins(const Joins& joins) {
    const int s = joins.step;
    const Step& step = geometry_.pass.steps[s];
    const auto join = [&](int from, int count, int to, Writes writes) -> Command& {
      Walk walk;
      for (int side = 0; side < side_count; ++side) walk.count[side] = encoder_.extent(side, geometry_.kept_by(step));
      const std::int64_t room = encoder_.schedule.threads / walk.seats();
      walk.count[Walk::lane] = walk.shuffled = power_of_two_below(min(min(room, count / 2), warp_size));
      const auto slot = static_cast<std::uint8_t>(from);
      Command& encoded = add_step(s, links_of(step).join, walk, &slot, 1, to);
      encoded.head.first_param += step.info->outline.params;
      encoded.other = static_cast<std::uint16_t>(step.target != none ? step.target : to);
      encoded.head.awaits_last_tile = geometry_.pass.streams(step);
      encoded.gap = from == joins.cells ? joins.pitch : step.info->state_size;
      encoded.stops = count;
      encoded.writes = writes;
      return encoded;
    };
    const int size = step.info->state_size;
    if (encoder_.schedule.partial_bytes(step) > 0) {
      const Shape strides = dense_strides(geometry_.kept_by(step), encoder_.schedule.splits * size);
      partials[s] = encoder_.add_operand(strides.begin(), size);
      join(joins.cells, joins.parts, partials[s], Writes::state);
    } else if (program_.cluster > 1) {
      const int shared = add_cells(step, encoder_.layout.cells[s].shared_base, program_.cluster);
      encoder_.jump(shared, 0) = size;
      join(joins.cells, joins.parts, shared, Writes::shared_state);
      join(shared, program_.cluster, result_of(step), Writes::result).head.wait = Wait::cluster;
    } else {
      join(joins.cells, joins.parts, result_of(step), Writes::result);
    }
  }

  void encode_copy(int s) {
    const Step& step = geometry_.pass.steps[s];
    WalkTask task = task_over(geometry_.kept_by(step), step.target, 1);
    task.slots.push_back(access_to(step.on_chip, step.target, 1, false));
    const auto slot = static_cast<std::uint8_t>(step.on_chip);
    add_step(s, types_.stages.count, WalkSearch(task).best, &slot, 1, step.target);
  }

  Encoder& encoder_;
  const Geometry& geometry_;
  Program& program_;
  const StepTypes& types_;
  InlineVector<Joins, max_steps> streamed_joins_;
  int implied_[max_steps] = {};  // plus one
  const Command* previous_ = nullptr;
  int step_count_ = 0;
  /// Counts of steps: up to the one that wrote each operand, and before the latest barrier.
  int written_at_[max_operands + 3 * max_steps] = {};
  int settled_ = 0;
};

}  // namespace tensorkit::detail::cuda
