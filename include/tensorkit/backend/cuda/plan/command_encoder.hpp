#pragma once

// Writes the second half of a program for the tile kernel: the commands, and the barriers between them.
//
// A map is one command. So is a reduction that can finish within a warp, which is called direct. Any other reduction
// leaves partials in shared memory, and is followed by a block reduce that combines them in one of three ways:
//
//   within a block     into the result
//   in a cluster       into every block's shared memory, where a second block reduce combines the blocks' states
//   split over blocks  into global memory, for the merge kernel
//
// A command waits at a barrier only if it reads something that was written since the last barrier.

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include <tensorkit/backend/cuda/plan/command_types.hpp>
#include <tensorkit/backend/cuda/plan/encoder.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/thread_layout.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class CommandEncoder {
 public:
  /// For each step that is a split reduction, the operand that receives its partials in global memory.
  int split_partials[max_tile_steps] = {};
  /// The estimated instructions for one tile, and the part of them that is in commands which leave many threads idle.
  double cost = 0;
  double uneven_cost = 0;

  [[gnu::cold]] CommandEncoder(Encoder& encoder, const CommandTypes& types)
      : encoder_(encoder), geometry_(encoder.geometry), program_(encoder.program), types_(types) {
    const Pass& pass = geometry_.pass;
    bool is_implied[max_tile_steps] = {};
    for (int s = 0; s < pass.steps.size(); ++s) {
      if (const int implied = implied_by(s); implied != none && !std::exchange(is_implied[implied], true))
        implied_[s] = implied + 1;
    }
    for (const bool constants : {true, false}) {
      (constants ? program_.constants_at : program_.commands_at) = encoder.bytes();
      previous_ = nullptr;
      for (int s = 0; s < pass.steps.size(); ++s) {
        const Step& step = pass.steps[s];
        const bool is_constant = step.info->outline.slots == 0 && step.axes == 0 && step.target == none;
        if (is_constant == constants && !is_implied[s]) encode(s);
      }
    }
    // The block reduces of cross-tile reductions come last, so they share one barrier.
    for (const PendingReduce& pending : after_last_tile_) encode_block_reduce(pending);
    program_.end = encoder.bytes();
  }

 private:
  /// A block reduce that is still to be encoded. The operand `partials` has `parts` states for each result, which are
  /// `pitch` bytes apart.
  struct PendingReduce {
    int step;
    int partials;
    int parts;
    int pitch;
  };

  const StageLinks& links_of(const Step& step) const { return types_.links[types_.stages.index_of(step)]; }

  /// Returns a step whose result comes free with that of step `s`, as amin's does with argmin's, or `none`. The implied
  /// step gets no command of its own, so no step up to `s` may need its result.
  [[gnu::cold]] int implied_by(int s) const {
    const Pass& pass = geometry_.pass;
    const Step& step = pass.steps[s];
    for (int t = 0; t < pass.steps.size(); ++t) {
      const Step& other = pass.steps[t];
      if (types_.stages.index_of(other) == links_of(step).implied && !is_read_by_steps_up_to(s, other.on_chip) &&
          other.axes == step.axes && other.reduced_axis == step.reduced_axis && step.info->outline.params == 0 &&
          std::memcmp(&pass.slots[other.first_slot], &pass.slots[step.first_slot],
                      static_cast<std::size_t>(step.info->outline.slots)) == 0) {
        return t;
      }
    }
    return none;
  }

  [[gnu::cold]] bool is_read_by_steps_up_to(int s, int operand) const {
    const Step& step = geometry_.pass.steps[s];
    bool is_read = false;
    for (int slot = 0; slot < step.first_slot + step.info->outline.slots; ++slot) {
      is_read |= geometry_.pass.slots[slot] == operand;
    }
    return is_read;
  }

  /// Appends a command on behalf of step `s`, which reads the operands `slots` and writes the operand `out`.
  [[gnu::cold]] Command& add_command(int s, int type, const ThreadLayoutPlan& layout, const std::uint8_t* slots,
                                     int slot_count, int out) {
    const Pass& pass = geometry_.pass;
    const int at = encoder_.append<Command>(1);
    Command& command = *program_.table<Command>(at);
    const int inner = layout.inner % tile_rank;
    const int outer = layout.outer % tile_rank;
    command.layout = layout.encoded(encoder_.schedule.threads, command_count_);
    command.shuffled = layout.shuffled;
    command.out_inner_stride = program_.operand(out).stride[inner];
    command.out_outer_stride = program_.operand(out).stride[outer] * layout.outer_increment();
    command.size = static_cast<std::uint8_t>(pass.steps[s].result_size);
    command.length = pass.steps[s].reduced_axis == none ? 1 : pass.axes[pass.steps[s].reduced_axis].extent;

    Command::Head& head = command.head;
    for (int slot = 0; slot < slot_count; ++slot) {
      const TileOperand& operand = program_.operand(slots[slot]);
      *program_.table<CommandSlot>(encoder_.append<CommandSlot>(1)) =
          CommandSlot{slots[slot], operand.pitch[inner], operand.pitch[outer] * layout.outer_increment()};
      if (written_at_[slots[slot]] > before_barrier_) head.wait = Wait::earlier_commands;
    }
    int param = 0;
    for (int earlier = 0; earlier < s; ++earlier) param += pass.steps[earlier].info->params;
    head.type = type;
    head.next = encoder_.bytes();
    head.first_param = param;
    head.inner = geometry_.is_empty ? empty_dim : layout.inner;
    head.out = out;
    head.has_new_layout =
        !previous_ || command.layout.size > encoder_.schedule.threads || previous_->layout != command.layout;
    if (at == program_.commands_at) head.wait = Wait::loads;
    if (head.wait != Wait::nothing) before_barrier_ = command_count_;
    written_at_[out] = ++command_count_;
    previous_ = &command;
    return command;
  }

  /// Describes operand `o` for the layout search. `lead` is the operand whose alignment decides where the vectorized
  /// part of a row begins.
  [[gnu::cold]] MemoryAccess access_to(int o, int lead, int width, bool is_written) const {
    const TileOperand& placed = program_.operand(o);
    const OperandGeometry& operand = geometry_.operands[o];
    const OperandGeometry& leader = geometry_.operands[lead];
    MemoryAccess access{.size = operand.size, .is_global = is_written && !placed.is_on_chip};
    const std::int64_t period = min(width, chunk_bytes / operand.size);
    // This gives an operand's stride along `d` in elements, or its origin if `d` is `none`. Results on chip are
    // aligned.
    const auto phase = [&](int which, const OperandGeometry& of, int d) {
      return program_.operand(which).is_on_chip ? 0 : (d == none ? of.origin : of.strides[d]) / of.size;
    };
    for (int s = 0; s < tile_rank; ++s) {
      access.stride[s] = is_written ? placed.stride[s] : placed.pitch[s];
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

  [[gnu::cold]] LayoutProblem problem_over(DimSet dims, int out, int width) const {
    LayoutProblem problem;
    for (int s = 0; s < tile_rank; ++s) problem.extent[s] = encoder_.extent(s, dims);
    problem.threads = encoder_.schedule.threads;
    problem.width = width;
    problem.out = access_to(out, out, width, true);
    return problem;
  }

  [[gnu::cold]] ThreadLayoutPlan plan_layout(const Step& step, const PartialsLayout& partials, int out) {
    const Outline& outline = step.info->outline;
    const bool reduces = step.reduced_axis != none;
    const std::uint8_t* slots = &geometry_.pass.slots[step.first_slot];
    LayoutProblem problem = problem_over(geometry_.dims_of(step.axes), out, width_of_step(step));
    int lead = reduces ? none : out;
    for (int s = 0; s < outline.slots; ++s) {
      problem.positions += contains(outline.positions, s);
      if (contains(outline.positions, s)) continue;
      if (lead == none) lead = slots[s];
      problem.slots.push_back(access_to(slots[s], lead, problem.width, false));
      problem.slots.back().is_uniform = contains(outline.uniform, s);
    }
    for (int s = 0; s < tile_rank; ++s)
      problem.reduced |= encoder_.extent(s, geometry_.reduced_by(step)) > 1 ? 1U << s : 0;
    problem.has_two_loops = has_two_loops_for(outline, problem.width);
    problem.jam_factor = reduces && !geometry_.is_empty ? jam_factor_for(*step.info) : 0;
    problem.state_size = step.info->state_size;
    problem.partials_capacity = partials.capacity;
    problem.spans_tiles = partials.spans_tiles;
    problem.needs_order = step.info->needs_order;
    const LayoutSearch search(problem);
    cost += search.best_cost;
    if (5 * search.best.size() < 4 * round_up(search.best.size(), problem.threads)) uneven_cost += search.best_cost;
    return search.best;
  }

  static int result_of(const Step& step) { return step.on_chip != none ? step.on_chip : step.target; }

  [[gnu::cold]] static int width_of_step(const Step& step) {
    return width_for(*step.info, step.reduced_axis != none ? 8 : step.info->declared_size);
  }

  [[gnu::cold]] void encode(int s) {
    const Step& step = geometry_.pass.steps[s];
    const PartialsLayout& partials = encoder_.shared_layout.partials[s];
    const ThreadLayoutPlan layout = plan_layout(step, partials, result_of(step));
    const bool is_direct = layout.parts == 1 && !partials.spans_tiles;
    const int written = is_direct ? result_of(step) : add_partials(step, partials.base, layout.parts);
    if (!is_direct) spread_parts(step, layout, written);

    Command& encoded = add_command(s, types_.stages.index_of(step), layout, &geometry_.pass.slots[step.first_slot],
                                   step.info->outline.slots, written);
    encoded.gap = layout.mode == AccessMode::scalar       ? 0
                  : layout.mode == AccessMode::vectorized ? 1
                                                          : layout.count[team_digit];
    encoded.spacing = layout.mode == AccessMode::vectorized ? width_of_step(step) : 1;
    if (step.reduced_axis != none) {
      encoded.iterations = static_cast<int>(divide_up(encoder_.extent(layout.outer), layout.outer_increment()));
      encoded.outer_reduces = encoder_.extent(layout.outer, geometry_.reduced_by(step)) > 1;
      encoded.is_jammed = layout.mode == AccessMode::jammed;
      encoded.carries = geometry_.pass.reduces_across_tiles(step);
    }
    if (step.info->needs_order) {
      const Shape strides = dense_strides(geometry_.reduced_by(step), 1);
      encoded.other = static_cast<std::uint16_t>(encoder_.add_operand(strides.begin()));
    }
    const int implied = implied_[s] - 1;
    if (is_direct) {
      // The same command writes the implied result.
      if (implied != none) {
        const Step& other = geometry_.pass.steps[implied];
        encoded.implied_out = static_cast<std::uint16_t>(result_of(other));
        encoded.implied_size = static_cast<std::uint8_t>(other.result_size);
        written_at_[result_of(other)] = command_count_;
        if (other.on_chip != none && other.target != none) encode_copy(implied);
      }
      if (step.on_chip != none && step.target != none) encode_copy(s);
      return;
    }
    encoded.writes = Writes::state;
    const auto finish = [&](int which, int from) {
      const PendingReduce pending{which, from, layout.parts, step.info->state_size};
      encoded.carries ? void(after_last_tile_.push_back(pending)) : encode_block_reduce(pending);
    };
    // The implied step's block reduce reads its part of the same partials. It needs no barrier, as it follows the
    // first.
    finish(s, written);
    if (implied != none)
      finish(implied, add_partials(step, partials.base + links_of(step).implied_offset, layout.parts));
  }

  /// Returns strides that are row-major over `dims`, starting from `stride`, and 0 along the other dimensions.
  [[gnu::cold]] Shape dense_strides(DimSet dims, std::int64_t stride) const {
    Shape strides = geometry_.extents;
    for (int d = strides.size() - 1; d >= 0; --d) {
      strides[d] = contains(dims, d) ? stride : 0;
      stride *= contains(dims, d) ? geometry_.extents[d] : 1;
    }
    return strides;
  }

  /// Adds an operand in shared memory that has `parts` consecutive states for each of the tile's results.
  [[gnu::cold]] int add_partials(const Step& step, std::int64_t base, int parts) {
    const int partials = encoder_.add_on_chip(base);
    std::int64_t pitch = std::int64_t{parts} * step.info->state_size;
    for (int s = 0; s < tile_rank; ++s) {
      const int extent = encoder_.extent(s, geometry_.kept_by(step));
      if (extent > 1) encoder_.set_pitch(partials, s, pitch);
      pitch *= extent;
    }
    return partials;
  }

  /// Sets the pitches of the partials along the reduced tile dimensions, so that no two teams write the same partial.
  [[gnu::cold]] void spread_parts(const Step& step, const ThreadLayoutPlan& layout, int partials) {
    std::int64_t pitch = std::int64_t{layout.count[team_digit] / layout.shuffled} * step.info->state_size;
    for (int s = 0; s < tile_rank; ++s) {
      if (encoder_.extent(s, geometry_.reduced_by(step)) == 1) continue;
      encoder_.set_pitch(partials, s, pitch);
      pitch *= layout.count[s];
    }
  }

  [[gnu::cold]] void encode_block_reduce(const PendingReduce& pending) {
    const int s = pending.step;
    const Step& step = geometry_.pass.steps[s];
    const auto block_reduce = [&](int from, int count, int to, Writes writes) -> Command& {
      ThreadLayoutPlan layout;
      for (int d = 0; d < tile_rank; ++d) layout.count[d] = encoder_.extent(d, geometry_.kept_by(step));
      const std::int64_t room = encoder_.schedule.threads / layout.size();
      layout.count[team_digit] = power_of_two_below(min(min(room, count / 2), warp_size));
      const auto slot = static_cast<std::uint8_t>(from);
      Command& encoded = add_command(s, links_of(step).block_reduce, layout, &slot, 1, to);
      encoded.head.first_param += step.info->outline.params;
      encoded.other = static_cast<std::uint16_t>(step.target != none ? step.target : to);
      encoded.head.awaits_last_tile = geometry_.pass.reduces_across_tiles(step);
      encoded.gap = from == pending.partials ? pending.pitch : step.info->state_size;
      encoded.iterations = count;
      encoded.writes = writes;
      return encoded;
    };
    const int size = step.info->state_size;
    if (encoder_.schedule.partial_bytes(step) > 0) {
      const Shape strides = dense_strides(geometry_.kept_by(step), encoder_.schedule.splits * size);
      split_partials[s] = encoder_.add_operand(strides.begin(), size);
      block_reduce(pending.partials, pending.parts, split_partials[s], Writes::state);
    } else if (program_.cluster > 1) {
      const int received = add_partials(step, encoder_.shared_layout.partials[s].cluster_base, program_.cluster);
      // The grid's first dimension is the rank in the cluster, so each block writes the state that has its own rank.
      encoder_.grid_stride(received, 0) = size;
      block_reduce(pending.partials, pending.parts, received, Writes::cluster_state);
      block_reduce(received, program_.cluster, result_of(step), Writes::result).head.wait = Wait::cluster;
    } else {
      block_reduce(pending.partials, pending.parts, result_of(step), Writes::result);
    }
  }

  [[gnu::cold]] void encode_copy(int s) {
    const Step& step = geometry_.pass.steps[s];
    LayoutProblem problem = problem_over(geometry_.kept_by(step), step.target, 1);
    problem.slots.push_back(access_to(step.on_chip, step.target, 1, false));
    const auto slot = static_cast<std::uint8_t>(step.on_chip);
    add_command(s, types_.stages.count, LayoutSearch(problem).best, &slot, 1, step.target);
  }

  Encoder& encoder_;
  const Geometry& geometry_;
  Program& program_;
  const CommandTypes& types_;
  InlineVector<PendingReduce, max_tile_steps> after_last_tile_;
  /// For each step, 1 plus the step that it implies, or 0.
  int implied_[max_tile_steps] = {};
  const Command* previous_ = nullptr;
  int command_count_ = 0;
  /// For each operand, the number of commands up to and including the one that last wrote it.
  int written_at_[max_tile_operands + 3 * max_tile_steps] = {};
  /// The number of commands before the latest barrier.
  int before_barrier_ = 0;
};

}  // namespace tensorkit::detail::cuda
