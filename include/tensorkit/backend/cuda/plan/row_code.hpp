#pragma once

// The second phase of planning for the row kernel, which is a small compiler. Given the two dimensions of the tile, it
// orders the steps of a pass as instructions and allocates their registers.
//
// What is the same in all of a team's tiles is loaded and computed once, in a prologue. The other steps are ordered by
// the number of reductions that they wait for, so that independent reductions share a barrier. Within such a level each
// value is computed just before its first use. Copies cost nothing. An addition of gradients, a sum over the rows and a
// final rounding become part of the instruction that computes their operand.

#include <bit>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/row_graph.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// Whether every whole fragment of an operand is contiguous and aligned, if lanes are not striped.
inline bool is_aligned(const PassOperand& operand, const Shape& extents, int row, int lanes) {
  const std::int64_t unit = min(lanes, chunk_bytes / operand.size);
  bool aligned = operand.strides[row] == 1 && operand.origin % unit == 0;
  for (int d = 0; d < extents.size(); ++d) aligned &= d == row || operand.strides[d] % unit == 0;
  return aligned;
}

/// How tiles lie in a pass.
struct RowAxes {
  /// The dimension that lanes run along, and the tile's other dimension or `none`.
  int row;
  int across;
  /// Whether a thread's fragments are in different rows, or else further along one.
  bool loops_over_rows;
  /// The dimensions that each tile spans.
  DimSet spanned;

  DimSet across_dims() const { return across == none ? 0 : 1U << across; }
  int loop_dim() const { return loops_over_rows ? across : row; }

  /// Whether a reduction is finished within a tile. Otherwise it leaves partial results to the merge kernel.
  bool finishes(const Step& step) const { return contains(step.reduced, row) && (step.reduced & ~spanned) == 0; }
  /// Whether a reduction keeps the row, so that each lane has a sum of its own.
  bool sums_columns(const Step& step) const { return step.reduced != 0 && !contains(step.reduced, row); }
};

/// A virtual register.
struct RowValue {
  /// Registers are allocated from pools, within which all have the same shape.
  enum class Pool : std::uint8_t { uniform, uniform_fragments, one_fragment, fragments, invariant };
  static constexpr int pool_count = 5;

  Pool pool;
  /// The bytes of one element, and the chunks of one fragment.
  int size;
  int chunks;
  int last_use = none;
  /// How often instructions name it, and the step for which one of them stores it, if any does.
  int uses = 0;
  int stored_for = none;
  /// Whether a formula writes it in whole vectors, once.
  bool is_of_vectors = false;
  /// Whether it varies only along the row.
  bool is_of_columns = false;
  /// Whether it lasts from tile to tile.
  bool is_kept = false;
  /// Its first chunk's place in the pool.
  int index = none;

  bool is_uniform() const { return pool <= Pool::uniform_fragments; }
};

struct RowInstruction {
  enum class Kind : std::uint8_t { load, fetch, wait, formula, end_of_level, store };

  Kind kind;
  /// The operand of a load, the index of a fetch, the step of a formula or store, or the level that ends.
  int subject = none;
  /// The register that a load writes or a store reads.
  int value = none;
  /// Where a formula's entries begin in `RowCode::slots` and `RowCode::sinks`.
  int first_slot = 0;
  int first_sink = 0;
};

class RowCode {
 public:
  using Kind = RowInstruction::Kind;
  using Pool = RowValue::Pool;

  struct Sink {
    int to = none;
    int addend = none;
    bool narrows = false;
  };

  /// The registers of a step: its result, a reduction's state in this tile, and what that carries from tile to tile.
  struct StepValues {
    int result = none;
    int state = none;
    int carried = none;
    bool is_done = false;
  };

  const RowGraph& graph;
  const RowAxes axes;
  const int lanes;
  /// The dimension along which a team moves from tile to tile, or `none`. Every reduction that outlasts a tile reduces
  /// it.
  const int moving;
  /// Those before `first_in_loop` are the prologue.
  InlineVector<RowInstruction, 32> instructions;
  int first_in_loop = 0;
  InlineVector<RowValue, 32> values;
  InlineVector<int, 64> slots;
  InlineVector<Sink, 32> sinks;
  InlineVector<StepValues, 16> steps;
  /// The register of each operand that is loaded, and of each fetch.
  InlineVector<int, 32> loaded;
  InlineVector<int, 8> fetched;

  /// Whether the kernel can run the reductions of a pass with these axes.
  [[gnu::cold]] static bool allows(const Pass& pass, const RowAxes& axes) {
    for (const Step& step : pass.steps) {
      if (step.reduced == 0) continue;
      if (step.info->needs_order && step.reduced != 1U << axes.row) return false;
      if (axes.finishes(step)) continue;
      if (step.on_chip != none || step.dims != first_members(pass.extents.size())) return false;
      if (axes.sums_columns(step) && !step.info->structure.is_sum) return false;
    }
    return true;
  }

  [[gnu::cold]] RowCode(const RowGraph& dataflow, const RowAxes& chosen, int fragment_lanes)
      : graph(dataflow), axes(chosen), lanes(fragment_lanes), moving(moving_dim()), pass_(dataflow.pass) {
    for (int s = 0; s < pass_.steps.size(); ++s) steps.push_back({});
    for (int o = 0; o < pass_.operands.size(); ++o) loaded.push_back(none);
    for (int f = 0; f < graph.fetches.size(); ++f) fetched.push_back(none);
    if (moving != none) emit_prologue();
    load_inputs(~0U);
    instructions.push_back({Kind::wait});
    int levels = 0;
    for (const RowGraph::Links& links : graph.links) levels = static_cast<int>(max(levels, links.level + 1));
    for (int level = 0; level < levels; ++level) emit_level(level);
  }

  /// The `RowCommand::shape` of a value or a step over these dimensions.
  [[gnu::cold]] int shape_of(DimSet dims) const {
    return (contains(dims, axes.row) ? 16 : 0) + ((dims & axes.across_dims()) != 0 ? 8 : 0);
  }

  DimSet moving_dims() const { return moving == none ? 0 : 1U << moving; }
  bool has_fragments(DimSet dims) const { return contains(dims, axes.loop_dim()); }

  /// Whether a step is one of the reductions that end with a level.
  bool is_folded_at(int s, int level) const { return steps[s].state != none && graph.links[s].level == level; }

  /// Whether the formula that computes a value may write it straight to global memory, unless lanes are striped.
  [[gnu::cold]] bool bypasses_register(int v) const {
    const RowValue& value = values[v];
    return value.is_of_vectors && value.uses == 2 && value.stored_for != none &&
           moves_whole_vectors(pass_.operands[pass_.steps[value.stored_for].target]);
  }

  /// Whether every fragment of an operand is whole, contiguous and aligned, unless lanes are striped.
  [[gnu::cold]] bool moves_whole_vectors(const PassOperand& operand) const {
    return is_aligned(operand, pass_.extents, axes.row, lanes) && pass_.extents[axes.row] % lanes == 0;
  }

  /// The shifts of a fetch that may differ among the lanes of a fragment.
  [[gnu::cold]] unsigned shifts_by_lane(const RowFetch& fetch, bool is_striped) const {
    unsigned set = 0;
    bool are_nested = false;
    for (int j = 0; j < fetch.count; ++j) {
      const RowFetch::Shift& shift = fetch.shifts[j];
      are_nested |= shift.position.is_corrected();
      if (contains(graph.dims_of(shift), axes.row) && (is_striped || !has_aligned_edges(shift))) set |= 1U << j;
    }
    return are_nested && set != 0 ? first_members(static_cast<int>(fetch.count)) : set;
  }

  /// Whether each whole fragment of a fetch is an aligned vector or nothing, unless lanes are striped.
  [[gnu::cold]] bool fetches_vectors(const RowFetch& fetch) const {
    const PassOperand view = fetch.view(pass_);
    bool aligned = shifts_by_lane(fetch, false) == 0 && is_aligned(view, pass_.extents, axes.row, lanes);
    for (int j = 0; j < fetch.count; ++j) {
      aligned &= contains(graph.dims_of(fetch.shifts[j]), axes.row) ||
                 fetch.offset.by_correction[j] % min(lanes, chunk_bytes / view.size) == 0;
    }
    return aligned;
  }

 private:
  /// Whether a shift along the row treats the adjacent lanes of each fragment alike.
  [[gnu::cold]] bool has_aligned_edges(const RowFetch::Shift& shift) const {
    const auto [slope, offset] = shift.correction;
    std::int64_t bits = shift.position.origin | shift.extent | offset[0] | offset[1];
    for (int d = 0; d < row_rank; ++d) bits |= d == axes.row ? 0 : shift.position.strides[d];
    return shift.position.strides[axes.row] == 1 && !shift.position.is_corrected() && (slope[0] | slope[1]) == 0 &&
           bits % lanes == 0;
  }

  [[gnu::cold]] int moving_dim() const {
    const Pass& pass = graph.pass;
    DimSet dims = first_members(pass.extents.size()) & ~axes.spanned;
    for (const Step& step : pass.steps) dims &= step.reduced == 0 || axes.finishes(step) ? ~0U : step.reduced;
    // The longest is best, but a team that keeps to the same columns loads the parameters of those only once.
    const auto merit = [&](int d) {
      return d == axes.row ? pass.extents[d] / tuning::min_moving_row : pass.extents[d];
    };
    int best = none;
    for (int d = 0; d < pass.extents.size(); ++d)
      best = contains(dims, d) && (best == none || merit(d) > merit(best)) ? d : best;
    return best;
  }

  [[gnu::cold]] int new_value(DimSet dims, int size) {
    if (!contains(dims, axes.row)) {
      return values.push_back({has_fragments(dims) ? Pool::uniform_fragments : Pool::uniform, size, 1});
    }
    const auto chunks = static_cast<int>(divide_up(std::int64_t{size} * lanes, chunk_bytes));
    values.push_back({has_fragments(dims) ? Pool::fragments : Pool::one_fragment, size, chunks});
    values.back().is_of_columns = dims == 1U << axes.row;
    return values.size() - 1;
  }

  [[gnu::cold]] int new_state(const Step& step) {
    const int size = step.info->state_size;
    const Pool pool = has_fragments(step.dims & ~step.reduced) ? Pool::fragments : Pool::one_fragment;
    return values.push_back({pool, size, static_cast<int>(divide_up(size, chunk_bytes))});
  }

  /// Notes that the next instruction uses a register. One that the loop takes from the prologue has to last.
  [[gnu::cold]] int use(int value) {
    if (value == none) return none;
    values[value].last_use = instructions.size();
    ++values[value].uses;
    if (value >= prologue_values_) return value;
    if (values[value].is_of_columns) values[value].pool = Pool::invariant;
    return kept(value);
  }

  /// Loads all within `allowed` that does not depend on a computed index. That comes before anything is stored, since
  /// an output may be an input.
  [[gnu::cold]] void load_inputs(DimSet allowed) {
    for (int o = 0; o < pass_.operands.size(); ++o) {
      const PassOperand& operand = pass_.operands[o];
      if (operand.place != PassOperand::Place::memory || !operand.is_read) continue;
      if (loaded[o] != none || (graph.dims_of(o) & ~allowed) != 0) continue;
      loaded[o] = use(new_value(graph.dims_of(o), operand.size));
      instructions.push_back({Kind::load, o, loaded[o]});
    }
    for (int f = 0; f < graph.fetches.size(); ++f) {
      const RowFetch& fetch = graph.fetches[f];
      if (fetched[f] == none && !fetch.looks_up() && (graph.dims_of(fetch) & ~allowed) == 0) emit_fetch(f);
    }
  }

  [[gnu::cold]] void emit_prologue() {
    load_inputs(~moving_dims());
    if (!instructions.empty()) instructions.push_back({Kind::wait});
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (is_invariant(pass_.steps[s])) emit(s);
    }
    first_in_loop = instructions.size();
    prologue_values_ = values.size();
  }

  /// Whether a step can join the prologue, which has all that it reads. A gradient adds to its own register, which
  /// teams that share that would do several times.
  [[gnu::cold]] bool is_invariant(const Step& step) const {
    bool is = step.reduced == 0 && !contains(step.dims, moving) && step.info->structure.gradient_slots == 0;
    for (int slot = 0; is && slot < step.info->outline.slots; ++slot) {
      const int operand = graph.operand_of(step, slot);
      if (const int fetch = graph.fetch_of(step, slot); fetch != none) {
        is = fetched[fetch] != none;
      } else if (const int producer = graph.producer_of(operand); producer != none) {
        is = steps[producer].result != none;
      } else {
        is = loaded[operand] != none || pass_.operands[operand].place == PassOperand::Place::position;
      }
    }
    return is;
  }

  [[gnu::cold]] void emit_fetch(int f) {
    const RowFetch& fetch = graph.fetches[f];
    int indices[Reindexings::max_depth] = {none, none, none, none};
    for (int j = 0; j < fetch.count; ++j) {
      const RowFetch::Shift& shift = fetch.shifts[j];
      if (shift.is_lookup()) indices[j] = value_of(static_cast<int>(shift.operand), static_cast<int>(shift.fetch));
    }
    const int first_slot = slots.size();
    for (const int index : indices) slots.push_back(use(index));
    fetched[f] = use(new_value(graph.dims_of(fetch), pass_.operands[static_cast<int>(fetch.operand)].size));
    instructions.push_back({Kind::fetch, f, fetched[f], first_slot});
  }

  /// Returns the register that a slot reads, after any instructions that compute it. A position has none.
  [[gnu::cold]] int value_of(int operand, int fetch) {
    if (fetch != none) {
      if (fetched[fetch] == none) {
        emit_fetch(fetch);
        instructions.push_back({Kind::wait});
      }
      return fetched[fetch];
    }
    const int producer = graph.producer_of(operand);
    if (producer == none) return loaded[operand];
    emit(producer);
    return steps[producer].result;
  }

  [[gnu::cold]] void emit_level(int level) {
    bool folds = false;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      if (graph.links[s].level != level || (step.reduced == 0 && step.target == none)) continue;
      emit(s);
      if (step.reduced == 0) emit_store(s);
      folds |= steps[s].state != none;
    }
    if (!folds) return;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (!is_folded_at(s, level)) continue;
      const Step& step = pass_.steps[s];
      use(steps[s].state);
      if (axes.finishes(step)) steps[s].result = use(new_value(step.dims & ~step.reduced, step.result_size));
    }
    instructions.push_back({Kind::end_of_level, level});
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (is_folded_at(s, level) && steps[s].result != none && pass_.steps[s].target != none) emit_store(s);
    }
  }

  [[gnu::cold]] void emit_store(int s) {
    values[steps[s].result].stored_for = s;
    instructions.push_back({Kind::store, s, use(steps[s].result)});
  }

  [[gnu::cold]] void emit(int s) {
    const Step& step = pass_.steps[s];
    int read[32];
    for (int slot = 0; slot < step.info->outline.slots && !steps[s].is_done; ++slot) {
      read[slot] = value_of(graph.operand_of(step, slot), graph.fetch_of(step, slot));
    }
    // The step may have become part of the instruction for one of its operands.
    if (steps[s].is_done) return;
    steps[s].is_done = true;
    if (step.info->is_copy() && values[read[0]].size == step.result_size) {
      steps[s].result = read[0];
      return;
    }
    const RowInstruction formula{Kind::formula, s, none, slots.size(), sinks.size()};
    for (int slot = 0; slot < step.info->outline.slots; ++slot) slots.push_back(use(read[slot]));
    for (int n = 0; n < sink_count(*step.info); ++n) sinks.push_back({});
    first_new_value_ = values.size();
    if (axes.sums_columns(step)) {
      sinks.back() = column_sums(s);
    } else if (step.reduced != 0) {
      sinks.back().to = steps[s].state = use(new_state(step));
      if (!axes.finishes(step)) steps[s].carried = kept(new_state(step));
    } else if (step.info->structure.gradient_slots == 0) {
      sinks.back() = sink_for(s);
    } else {
      for (int twin = 0; twin < pass_.steps.size(); ++twin) {
        if (graph.links[twin].leader == graph.links[s].leader) add_gradient_sinks(twin, formula.first_sink);
      }
    }
    instructions.push_back(formula);
  }

  [[gnu::cold]] int kept(int value) {
    values[value].is_kept = true;
    return value;
  }

  [[gnu::cold]] Sink column_sums(int s) {
    const Step& step = pass_.steps[s];
    steps[s].is_done = true;
    steps[s].carried = kept(new_value(step.dims & ~step.reduced, step.info->state_size));
    return {steps[s].carried, steps[s].carried};
  }

  /// Chooses where the value of a map goes, and takes over the steps after it that only add it or round it.
  [[gnu::cold]] Sink sink_for(int s) {
    const Step& step = pass_.steps[s];
    Sink sink;
    int last = s;
    const auto next = [&]() -> const Step* {
      const int reader = graph.links[last].only_reader;
      const bool is_wide = pass_.steps[last].result_size == step.info->result_size;
      return reader != none && is_wide && pass_.steps[reader].dims == step.dims ? &pass_.steps[reader] : nullptr;
    };
    const auto take_over = [&] { steps[last = graph.links[last].only_reader].is_done = true; };
    if (step.info->structure.is_floating && next() && next()->info->reads_one_slot && axes.sums_columns(*next())) {
      return column_sums(graph.links[s].only_reader);
    }
    if (step.info->structure.is_floating && next() && next()->info->structure.is_addition) {
      const int other = graph.operand_of(*next(), graph.operand_of(*next(), 0) == step.on_chip ? 1 : 0);
      const int producer = graph.producer_of(other);
      const int addend = producer == none ? loaded[other] : steps[producer].result;
      if (addend != none && addend < first_new_value_) {
        sink.addend = use(addend);
        take_over();
      }
    }
    if (next() && next()->info->is_copy() && next()->info->result_type == step.info->result_type) take_over();
    sink.narrows = pass_.steps[last].result_size < step.info->result_size;
    sink.to = steps[last].result = use(new_value(step.dims, pass_.steps[last].result_size));
    // Parts of a chunk would write each sector several times.
    const int at_once = lanes_at_once(*step.info);
    values.back().is_of_vectors = (at_once >= lanes || at_once * values.back().size >= chunk_bytes) && at_once > 1 &&
                                  step.dims == first_members(pass_.extents.size());
    return sink;
  }

  /// A gradient is the sum of those of several slots, which arrive one after another.
  [[gnu::cold]] void add_gradient_sinks(int s, int first_sink) {
    const Step& step = pass_.steps[s];
    steps[s].is_done = true;
    const Sink whole = sink_for(s);
    std::uint32_t chosen = RowGraph::chosen_slots(step);
    const bool needs_wider = whole.narrows && !std::has_single_bit(chosen);
    if (!needs_wider && !std::has_single_bit(chosen)) use(whole.to);
    const int running = needs_wider ? use(new_value(step.dims, step.info->result_size)) : whole.to;
    for (int addend = whole.addend; chosen != 0; chosen &= chosen - 1, addend = running) {
      const std::uint32_t before = step.info->structure.gradient_slots & first_members(std::countr_zero(chosen));
      sinks[first_sink + std::popcount(before)] =
          std::has_single_bit(chosen) ? Sink{whole.to, addend, whole.narrows} : Sink{running, addend};
    }
  }

  const Pass& pass_;
  /// The first register that the instruction being emitted writes.
  int first_new_value_ = 0;
  /// The number of registers that the prologue writes, once it is complete.
  int prologue_values_ = 0;
};

}  // namespace tensorkit::detail::cuda
