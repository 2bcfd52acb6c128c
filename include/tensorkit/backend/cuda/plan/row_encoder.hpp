#pragma once

// The last phase of planning for the row kernel: writes its program.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <tensorkit/backend/cuda/plan/row_blanks.hpp>
#include <tensorkit/backend/cuda/plan/row_code.hpp>
#include <tensorkit/backend/cuda/plan/row_cost.hpp>
#include <tensorkit/backend/cuda/plan/row_layout.hpp>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/backend/cuda/plan/row_types.hpp>

namespace tensorkit::detail::cuda {

class RowEncoder {
 public:
  [[gnu::cold]] RowEncoder(const RowLayout& layout, const RowEstimate& launch, const RowTypes& types,
                           RowProgram& program)
      : layout_(layout),
        code_(layout.code),
        graph_(code_.graph),
        pass_(graph_.pass),
        launch_(launch),
        types_(types),
        out_(program) {
    order_dims();
    describe_grid();
    append(out_.grid);
    for (int o = 0; o < pass_.operands.size(); ++o) {
      positions_.push_back(end());
      if (pass_.operands[o].place == PassOperand::Place::position) append_operand(o, Blank::position);
    }
    for (int v = 0; v < code_.values.size(); ++v) {
      if (!is_global(v)) continue;
      const int target = pass_.steps[code_.values[v].stored_for].target;
      positions_[target] = end();
      append_operand(target, Blank::address);
    }
    write_prologue();
    const int first_in_loop = commands_.size();
    for (int i = code_.first_in_loop; i < code_.instructions.size(); ++i) write(code_.instructions[i]);
    commands_.push_back(command(RowOpcode::next_round));
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (code_.steps[s].carried != none) write_partials(s);
    }
    // The kernel reads one command ahead.
    for (int copy = 0; copy < 2; ++copy) commands_.push_back(command(RowOpcode::exit));
    out_.grid.barriers = barriers_;
    out_.grid.start = end();
    out_.grid.loop = end() + first_in_loop * int{sizeof(RowCommand)};
    std::memcpy(out_.bytes.begin(), &out_.grid, sizeof(RowGrid));
    out_.bytes.append(reinterpret_cast<const std::byte*>(commands_.begin()),
                      reinterpret_cast<const std::byte*>(commands_.end()));
  }

 private:
  using Blank = RowProgram::Blank::Kind;

  int end() const { return out_.bytes.size(); }

  template <class Record>
  void append(const Record& record) {
    static_assert(sizeof(Record) % chunk_bytes == 0);
    std::memcpy(out_.bytes.extend(sizeof(Record)), &record, sizeof(Record));
  }

  [[gnu::cold]] void append_params(Blank kind, int s, int count) {
    if (count > 0) out_.blanks.push_back({kind, end(), s});
    const std::int64_t bytes = round_up(count * std::int64_t{8}, chunk_bytes);
    std::memset(out_.bytes.extend(static_cast<int>(bytes)), 0, static_cast<std::size_t>(bytes));
  }

  /// A command whose record is the next thing that is appended.
  template <class Type>
  RowCommand command(Type type, DimSet dims = 0, int number = 0) const {
    RowCommand made{};
    made.at = static_cast<std::uint16_t>(end());
    made.type = static_cast<std::int16_t>(type);
    made.shape = static_cast<unsigned>(code_.shape_of(dims)) & 31U;
    made.number = static_cast<std::uint8_t>(number);
    return made;
  }

  [[gnu::cold]] RowRegister register_of(int value) const {
    return value == none ? RowRegister{-1, 0, 0, 0} : layout_.register_of(code_.values[value]);
  }

  bool is_global(int value) const { return value != none && !layout_.is_striped && code_.bypasses_register(value); }

  /// The register that a formula writes, or else the operand in global memory.
  [[gnu::cold]] RowRegister sink_of(int value) const {
    if (!is_global(value)) return register_of(value);
    const int target = pass_.steps[code_.values[value].stored_for].target;
    return {positions_[target], 0, strided(pass_.operands[target].strides, pass_.operands[target].size).fragment_stride,
            0};
  }

  [[gnu::cold]] void order_dims() {
    dims_[0] = code_.axes.row;
    dims_[1] = code_.axes.across;
    for (int d = pass_.extents.size() - 1; d >= 0; --d) {
      if (d != dims_[0] && d != dims_[1]) dims_[rank_++] = d;
    }
    // The blocks of a cluster are neighbours. The moving dimension comes last, since teams begin in only a part of it.
    std::int64_t below = 1;
    const DimSet clustered = layout_.cluster > 1 ? 1U << code_.axes.loop_dim() : 0;
    for (const DimSet group : {clustered, ~code_.moving_dims() & ~clustered, code_.moving_dims()}) {
      for (int d = pass_.extents.size() - 1; d >= 0; --d) {
        if (contains(group, d)) below_[d] = std::exchange(below, below * layout_.tiles_along(d));
      }
    }
  }

  [[gnu::cold]] void describe_grid() {
    const auto log = [](int power) { return std::countr_zero(static_cast<unsigned>(power)); };
    const RowAxes& axes = code_.axes;
    RowGrid& grid = out_.grid;
    grid.rank = rank_;
    grid.teams = static_cast<unsigned>(launch_.teams);
    grid.log_team_size = log(layout_.team_size());
    grid.cluster = layout_.cluster;
    grid.rounds = static_cast<int>(launch_.rounds);
    grid.moving_dim = none;
    grid.moves[0] = grid.moves[1] = 1;
    grid.by_carriers = Divider::by(launch_.carriers);
    for (const int side : {0, 1}) {
      grid.extent[side] = dims_[side] == none ? 1 : static_cast<int>(pass_.extents[dims_[side]]);
      grid.thread_shift[side] = log(side == 0 ? layout_.pitch_along() : layout_.pitch_across());
      grid.thread_mask[side] = (side == 0 ? layout_.along : layout_.across) - 1;
    }
    grid.spacing = layout_.is_striped ? 1 : code_.lanes;
    grid.log_gap = log(layout_.gap());
    grid.fragments = layout_.fragments;
    grid.log_increment = log(layout_.increment());
    grid.loops_over_rows = axes.loops_over_rows ? 1 : 0;
    grid.row_increment = axes.loops_over_rows ? 0 : layout_.increment();
    grid.followers = layout_.followers();
    grid.warp_bytes = layout_.warp_bytes();
    for (int k = 0; k < rank_; ++k) {
      const int d = dims_[k];
      const std::int64_t tiles = d == none ? 1 : layout_.tiles_along(d);
      grid.dims[k] = {Divider::by(d == none ? 1 : below_[d]), Divider::by(tiles), static_cast<int>(tiles),
                      d == none ? 1 : static_cast<int>(layout_.tile_length(d))};
      if (d == none || d != code_.moving) continue;
      grid.moving_dim = k;
      grid.moves[0] = static_cast<int>(tiles);
      grid.moves[1] = static_cast<int>(pass_.extents[d] / layout_.tile_length(d));
      grid.steps[k] = launch_.rounds > 1 ? static_cast<int>(launch_.carriers * layout_.tile_length(d)) : 0;
    }
  }

  [[gnu::cold]] RowOperand strided(const std::int64_t* strides, std::int64_t unit) const {
    RowOperand operand{};
    for (int k = 0; k < rank_; ++k)
      operand.strides[k] = dims_[k] == none ? 0 : static_cast<int>(strides[dims_[k]] * unit);
    operand.fragment_stride = operand.strides[code_.axes.loops_over_rows ? 1 : 0] * layout_.increment();
    return operand;
  }

  [[gnu::cold]] void append_operand(int o, Blank kind) {
    out_.blanks.push_back({kind, end(), o});
    append(strided(pass_.operands[o].strides, kind == Blank::address ? pass_.operands[o].size : 1));
  }

  [[gnu::cold]] bool is_vectorized(const PassOperand& operand) const {
    return !layout_.is_striped && is_aligned(operand, pass_.extents, code_.axes.row, code_.lanes);
  }

  /// The command of one load or store.
  [[gnu::cold]] RowCommand transfer_command(RowOpcode opcode, DimSet dims, int size, bool moves_vectors) const {
    RowCommand made = command(opcode, dims, 1);
    made.access = !contains(dims, code_.axes.row) ? RowAccess::uniform
                  : moves_vectors                 ? RowAccess::vectors
                                                  : RowAccess::lanes;
    made.size = static_cast<unsigned>(size) & 15U;
    return made;
  }

  [[gnu::cold]] RowCommand command_of(const RowInstruction& load) const {
    const int size = code_.values[load.value].size;
    if (load.kind == RowCode::Kind::load)
      return transfer_command(RowOpcode::load, graph_.dims_of(load.subject), size,
                              is_vectorized(pass_.operands[load.subject]));
    const RowFetch& fetch = graph_.fetches[load.subject];
    RowCommand made = transfer_command(RowOpcode::load, graph_.dims_of(fetch), size, fetches_vectors(fetch));
    if (fetch.count > 0) made.access = RowAccess::shifted;
    return made;
  }

  bool fetches_vectors(const RowFetch& fetch) const { return !layout_.is_striped && code_.fetches_vectors(fetch); }

  /// Adds a transfer to the program. Vectors that end inside a fragment take a second command for the same records.
  [[gnu::cold]] void add_transfer(RowCommand made) {
    commands_.push_back(made);
    if (made.access != RowAccess::vectors || pass_.extents[code_.axes.row] % code_.lanes == 0) return;
    made.access = RowAccess::tail;
    commands_.push_back(made);
  }

  /// Appends the record of a load or a store of a view of operand `o`.
  [[gnu::cold]] void append_transfer(int o, const PassOperand& view, int value, int ahead) {
    out_.blanks.push_back({Blank::address, end() + static_cast<int>(offsetof(RowTransfer, operand)), o});
    RowTransfer record{register_of(value), strided(view.strides, view.size)};
    record.value.ahead = ahead;
    record.operand.origin = (view.origin - pass_.operands[o].origin) * view.size;
    append(record);
  }

  /// The distance that an operand moves in each round, if it should be prefetched.
  [[gnu::cold]] int ahead_of(const PassOperand& operand) const {
    if (!launch_.prefetches) return 0;
    const std::int64_t step = launch_.carriers * layout_.tile_length(code_.moving);
    const std::int64_t stride = operand.strides[code_.moving] * operand.size;
    return abs(stride) < row_limit / step ? static_cast<int>(step * stride) : 0;
  }

  /// Whether a load has narrow elements that do not move as vectors, and so cannot be asynchronous.
  [[gnu::cold]] bool blocks(const RowInstruction& load) const {
    if (code_.values[load.value].size >= 4) return false;
    return load.kind == RowCode::Kind::load ? !is_vectorized(pass_.operands[load.subject])
                                            : !fetches_vectors(graph_.fetches[load.subject]);
  }

  /// Writes the loads that have been collected. Those that are alike share a command, and those that block come last.
  [[gnu::cold]] void write_loads() {
    InlineVector<std::int64_t, 16> keys;
    InlineVector<int, 16> order;
    for (const RowInstruction& load : loads_) {
      const RowCommand own = command_of(load);
      const std::int64_t kind =
          ((blocks(load) ? 16 : 0) + 8 - own.size) << 8 | static_cast<int>(own.access) << 5 | own.shape;
      order.push_back(keys.push_back(kind << 32 | static_cast<std::uint32_t>(register_of(load.value).mask)));
    }
    sort_by_keys(order.begin(), order.size(), keys.begin());
    InlineVector<RowCommand, 8> groups;
    int first_blocking = 0;
    for (int i = 0; i < order.size(); ++i) {
      const RowInstruction& load = loads_[order[i]];
      if (i > 0 && keys[order[i]] == keys[order[i - 1]] && groups.back().number < max_transfers_in_a_command) {
        ++groups.back().number;
      } else {
        groups.push_back(command_of(load));
      }
      if (!blocks(load)) first_blocking = groups.size();
      if (load.kind == RowCode::Kind::fetch) {
        write_fetch(load);
      } else {
        const PassOperand& source = pass_.operands[load.subject];
        append_transfer(load.subject, source, load.value, ahead_of(source));
      }
    }
    for (int g = first_blocking; g < groups.size(); ++g) {
      RowCommand prefetch = groups[g];
      prefetch.type = static_cast<std::int16_t>(RowOpcode::prefetch);
      prefetch.is_once = launch_.prefetches;
      commands_.push_back(prefetch);
    }
    for (const RowCommand& group : groups) add_transfer(group);
    if (!groups.empty()) commands_.back().waits = true;
    loads_.truncate(0);
  }

  [[gnu::cold]] void write_store(const RowInstruction& store) {
    const Step& step = pass_.steps[store.subject];
    const PassOperand& target = pass_.operands[step.target];
    const RowCommand own =
        transfer_command(RowOpcode::store, step.dims & ~step.reduced, target.size, is_vectorized(target));
    RowCommand& last = commands_.back();
    if (last.type == own.type && last.access == own.access && last.size == own.size && last.shape == own.shape) {
      ++last.number;
    } else {
      add_transfer(own);
    }
    append_transfer(step.target, target, store.value, 0);
  }

  [[gnu::cold]] void write_prologue() {
    for (int i = 0; i < code_.first_in_loop; ++i) {
      write(code_.instructions[i]);
      const bool ends_phase = code_.instructions[i].kind == RowCode::Kind::wait || i + 1 == code_.first_in_loop;
      if (ends_phase && layout_.shared_bytes() > 0) commands_.push_back(command(RowOpcode::share));
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (!code_.axes.sums_columns(pass_.steps[s])) continue;
      commands_.push_back(command(RowOpcode::clear, 0, code_.values[code_.steps[s].carried].chunks * chunk_bytes));
      append(register_of(code_.steps[s].carried));
    }
  }

  [[gnu::cold]] void write(const RowInstruction& instruction) {
    switch (instruction.kind) {
      case RowCode::Kind::load:
      case RowCode::Kind::fetch: loads_.push_back(instruction); return;
      case RowCode::Kind::formula: return write_formula(instruction);
      case RowCode::Kind::end_of_level: return write_combines(instruction.subject);
      case RowCode::Kind::wait: return write_loads();
      case RowCode::Kind::store:
        if (!is_global(instruction.value)) write_store(instruction);
    }
  }

  [[gnu::cold]] void write_fetch(const RowInstruction& instruction) {
    const RowFetch& fetch = graph_.fetches[instruction.subject];
    const PassOperand view = fetch.view(pass_);
    append_transfer(static_cast<int>(fetch.operand), view, instruction.value, fetch.looks_up() ? 0 : ahead_of(view));
    if (fetch.count == 0) return;
    const unsigned by_lane = code_.shifts_by_lane(fetch, layout_.is_striped);
    append(RowShifts{fetches_vectors(fetch), code_.has_fragments(graph_.shifting_dims(fetch)),
                     static_cast<int>(fetch.count) - std::popcount(by_lane), std::popcount(by_lane)});
    for (const bool is_by_lane : {false, true}) {
      for (int j = 0; j < fetch.count; ++j) {
        if (contains(by_lane, j) == is_by_lane) append(shift_of(fetch, j, code_.slots[instruction.first_slot + j]));
      }
    }
  }

  [[gnu::cold]] RowShift shift_of(const RowFetch& fetch, int j, int index_value) const {
    using enum RowShift::Kind;
    const RowFetch::Shift& given = fetch.shifts[j];
    RowShift shift{strided(given.position.strides, 1), {}, {}, register_of(index_value), {}};
    shift.position.origin = given.position.origin;
    shift.rule = {
        given.is_lookup()    ? lookup
        : given.only_tests() ? test
                             : correction,
        static_cast<int>(given.extent),
        static_cast<int>(fetch.offset.by_correction[j] * pass_.operands[static_cast<int>(fetch.operand)].size),
        shift.position.strides[0] * layout_.gap()};
    for (const int side : {0, 1}) {
      shift.correction.slope[side] = static_cast<int>(given.correction.slope[side]);
      shift.correction.offset[side] = static_cast<int>(given.correction.offset[side]);
    }
    for (int i = 0; i < j; ++i) shift.nesting.strides[i] = static_cast<int>(given.position.by_correction[i]);
    return shift;
  }

  /// The number of a thread's results in a reduction.
  [[gnu::cold]] int states_of(const Step& step) const {
    return code_.has_fragments(step.dims & ~step.reduced) ? layout_.fragments : 1;
  }

  [[gnu::cold]] void write_formula(const RowInstruction& instruction) {
    const Step& step = pass_.steps[instruction.subject];
    const RowCode::Sink* const sinks = &code_.sinks[instruction.first_sink];
    RowFormula formula{};
    commands_.push_back(
        command(types_.stages.index_of(step), step.dims, code_.axes.sums_columns(step) ? 0 : states_of(step)));
    for (int n = 0; n < sink_count(*step.info); ++n) {
      formula.stores |= sinks[n].to != none ? 1U << n : 0;
      formula.adds |= sinks[n].addend != none ? 1U << n : 0;
      formula.narrows |= sinks[n].narrows ? 1U << n : 0;
      formula.globals |= is_global(sinks[n].to) ? 1U << n : 0;
    }
    append(formula);
    for (int slot = 0; slot < step.info->outline.slots; ++slot) {
      const int value = code_.slots[instruction.first_slot + slot];
      append(value == none ? RowRegister{positions_[graph_.operand_of(step, slot)], 0, 0, 0} : register_of(value));
    }
    for (int n = 0; n < sink_count(*step.info); ++n)
      append(RowSink{sink_of(sinks[n].to), register_of(sinks[n].addend)});
    append_params(Blank::formula, instruction.subject, step.info->params);
  }

  /// Writes a combine that joins the states in register `from` within each warp, and returns its command. With
  /// `exchange`, it goes on to those of other warps.
  [[gnu::cold]] RowCommand& write_combine(int s, int from, RowInto into, int to, RowCombine::Exchange exchange = {}) {
    const Step& step = pass_.steps[s];
    const RowJoin join = layout_.join_of(step);
    const int joined = into == RowInto::carried_state ? 0 : static_cast<int>(min(join.span, warp_size)) - join.low;
    RowCommand made =
        command(types_.combines[types_.stages.index_of(step)], step.dims & ~step.reduced, states_of(step));
    made.into = into == RowInto::result && step.result_size < step.info->result_size ? RowInto::narrow_result : into;
    made.joined = static_cast<unsigned>(joined) & 31U;
    const int source_mask = exchange.partials != 0 ? join.low - 1 : ~joined;
    append(RowCombine{
        register_of(from), register_of(to), {product_over(pass_.extents, step.reduced), source_mask}, exchange});
    append_params(Blank::reducer, s, step.info->params - step.info->outline.params);
    return commands_[commands_.push_back(made)];
  }

  [[gnu::cold]] void write_combines(int level) {
    InlineVector<int, 8> crossing;
    int sent_bytes = 0;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (!code_.is_folded_at(s, level)) continue;
      const Step& step = pass_.steps[s];
      const RowCode::StepValues& values = code_.steps[s];
      if (values.carried != none) {
        write_combine(s, values.state, RowInto::carried_state, values.carried);
      } else if (!layout_.crosses_warps(step)) {
        write_combine(s, values.state, RowInto::result, values.result);
      } else {
        crossing.push_back(s);
        sent_bytes += layout_.block_partials(step) * state_bytes(step.info->state_size);
      }
    }
    if (crossing.empty()) return;
    InlineVector<RowCommand, 8> receivers;
    int buffer = layout_.partials_at();
    for (const int s : crossing) {
      const Step& step = pass_.steps[s];
      RowCommand& sender = write_combine(s, code_.steps[s].state, RowInto::result, code_.steps[s].result,
                                         {layout_.block_partials(step), layout_.join_of(step).low, buffer,
                                          launch_.buffer_bytes, barriers_, sent_bytes});
      buffer += layout_.block_partial_bytes(step);
      RowCommand receiver = sender;
      receiver.joined = 0;
      receiver.receives = sender.sends = true;
      sender.receives = s == crossing.back();
      if (!sender.receives) receivers.push_back(receiver);
    }
    commands_.append(receivers.begin(), receivers.end());
    ++barriers_;
  }

  /// Writes what a team has carried through its tiles to global memory, for the merge kernel.
  [[gnu::cold]] void write_partials(int s) {
    const Step& step = pass_.steps[s];
    const DimSet kept = step.dims & ~step.reduced;
    const bool sums_columns = code_.axes.sums_columns(step);
    PassOperand array{.size = static_cast<std::uint8_t>(step.info->state_size)};
    const Shape strides = row_major(reduced_shape(pass_.extents, step.reduced, true)).strides;
    for (int d = 0; d < strides.size(); ++d) array.strides[d] = strides[d];

    RowSplit split{layout_.split_bytes(step), {}, 0, layout_.parts_in_team(step) - 1};
    split.thread_shift = std::countr_zero(static_cast<unsigned>(sums_columns ? layout_.pitch_across() : warp_size));
    std::int64_t splits = layout_.parts_in_team(step);
    for (int k = 0; k < rank_; ++k) {
      if (dims_[k] == none || !contains(step.reduced, dims_[k])) continue;
      split.strides[k] = static_cast<int>(splits);
      splits *= dims_[k] == code_.moving ? launch_.carriers : layout_.tiles_along(dims_[k]);
    }

    if (sums_columns) {
      RowCommand store =
          transfer_command(RowOpcode::store, kept, array.size, is_vectorized(array) && split.bytes % chunk_bytes == 0);
      store.is_once = true;
      add_transfer(store);
      out_.blanks.push_back({Blank::partials, end() + static_cast<int>(offsetof(RowTransfer, operand)), partials_at_});
      append(RowTransfer{register_of(code_.steps[s].carried), strided(array.strides, array.size)});
    } else {
      write_combine(s, code_.steps[s].carried, RowInto::global_partials, none);
      out_.blanks.push_back({Blank::partials, end(), partials_at_});
      append(strided(array.strides, array.size));
    }
    append(split);
    out_.merges.add_by_split(pass_, s, partials_at_, splits, split.bytes / array.size);
    partials_at_ += round_up(splits * split.bytes, chunk_bytes);
  }

  const RowLayout& layout_;
  const RowCode& code_;
  const RowGraph& graph_;
  const Pass& pass_;
  const RowEstimate& launch_;
  const RowTypes& types_;
  RowProgram& out_;
  /// The pass's dimension for each of the kernel's.
  int dims_[row_rank] = {};
  int rank_ = 2;
  /// For each of the pass's dimensions, the distance between the indices of neighbouring tiles.
  std::int64_t below_[max_rank] = {};
  /// The offset of the record of each operand that is a position, or that a formula writes itself.
  InlineVector<int, 32> positions_;
  InlineVector<RowCommand, 64> commands_;
  /// The loads that the next command will wait for.
  InlineVector<RowInstruction, 16> loads_;
  int barriers_ = 0;
  std::int64_t partials_at_ = 0;
};

}  // namespace tensorkit::detail::cuda
