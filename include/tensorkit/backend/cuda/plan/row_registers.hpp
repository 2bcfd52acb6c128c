#pragma once

// Register allocation for the row kernel, by linear scan. Shared memory limits how many warps are resident, so a
// register is free again after its last use, and a result takes the place of an operand that dies with it.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/row_code.hpp>
#include <tensorkit/core/inline_vector.hpp>

namespace tensorkit::detail::cuda {

class RowRegisters {
 public:
  /// Sets the index of each of the code's values.
  [[gnu::cold]] explicit RowRegisters(RowCode& code) : code_(code), program_bytes_(program_bytes_of(code)) {
    for (int v = 0; v < code.values.size(); ++v) {
      const RowValue& value = code.values[v];
      if (value.is_kept) allocate(v);
      if (value.is_uniform())
        uniform_chunks_ =
            static_cast<int>(max(uniform_chunks_, divide_up(std::int64_t{value.size} * code.lanes, chunk_bytes)));
    }
    for (int i = 0; i < code.instructions.size(); ++i) {
      const RowInstruction& instruction = code.instructions[i];
      if (instruction.kind == RowCode::Kind::formula) allocate_sinks(i);
      if (instruction.value != none) allocate(instruction.value);
      for (int s = 0; instruction.kind == RowCode::Kind::end_of_level && s < code.steps.size(); ++s) {
        if (code.is_folded_at(s, instruction.subject) && code.steps[s].result != none) allocate(code.steps[s].result);
      }
      release_after(i);
    }
  }

  /// The chunks that a pool needs for each fragment.
  int chunks(RowValue::Pool pool) const { return owners_[static_cast<int>(pool)].size(); }

  /// A uniform value counts as one chunk, but each has room for as many as the widest of them.
  int uniform_chunks() const { return uniform_chunks_; }

  /// The room for the program, which comes before the registers.
  int program_bytes() const { return program_bytes_; }

 private:
  [[gnu::cold]] static int program_bytes_of(const RowCode& code) {
    const Pass& pass = code.graph.pass;
    const auto times = [](std::int64_t count, std::size_t size) {
      return round_up(count * static_cast<std::int64_t>(size), chunk_bytes);
    };
    // A transfer or a reduction may take two commands.
    constexpr std::size_t commands = 2 * sizeof(RowCommand);
    std::int64_t bytes = times(1, sizeof(RowGrid) + 3 * commands);
    for (const PassOperand& operand : pass.operands)
      bytes += times(operand.place == PassOperand::Place::position ? 1 : 0, sizeof(RowOperand));
    for (const RowInstruction& instruction : code.instructions) {
      if (instruction.kind == RowCode::Kind::formula) bytes += formula_bytes(*pass.steps[instruction.subject].info);
      if (instruction.value != none) bytes += times(1, sizeof(RowTransfer) + commands);
      if (instruction.kind == RowCode::Kind::fetch)
        bytes += times(1, sizeof(RowShifts)) + times(code.graph.fetches[instruction.subject].count, sizeof(RowShift));
    }
    // A reduction that outlasts a tile takes a second combine. A sum of columns takes less, to clear and to store it.
    for (const Step& step : pass.steps) {
      if (step.reduced == 0) continue;
      const std::int64_t combine =
          times(1, sizeof(RowCombine) + commands) + times(step.info->params - step.info->outline.params, sizeof(Param));
      bytes += code.axes.finishes(step) ? combine : 2 * combine + times(1, sizeof(RowOperand) + sizeof(RowSplit));
    }
    return static_cast<int>(round_up(bytes, cache_line_bytes));
  }

  InlineVector<int, 32>& owners_of(const RowValue& value) { return owners_[static_cast<int>(value.pool)]; }

  [[gnu::cold]] void allocate(int v) {
    RowValue& value = code_.values[v];
    if (value.index != none) return;
    InlineVector<int, 32>& owners = owners_of(value);
    int first = 0;
    for (int at = 0; at < first + value.chunks; ++at) {
      if (at == owners.size()) owners.push_back(none);
      if (owners[at] != none) first = at + 1;
    }
    place(v, first);
  }

  [[gnu::cold]] void place(int v, int first) {
    RowValue& value = code_.values[v];
    value.index = first;
    for (int c = 0; c < value.chunks; ++c) owners_of(value)[first + c] = v;
  }

  [[gnu::cold]] void release_after(int instruction) {
    for (InlineVector<int, 32>& owners : owners_) {
      for (int& owner : owners) {
        if (owner != none && !code_.values[owner].is_kept && code_.values[owner].last_use <= instruction) owner = none;
      }
    }
  }

  /// A formula that takes whole fragments reads all its slots first, so any sink may take the place of those that die.
  [[gnu::cold]] void release_slots(int i, const RowCode::Sink* first, const RowCode::Sink* end) {
    for (const RowValue::Pool pool : {RowValue::Pool::one_fragment, RowValue::Pool::fragments}) {
      for (int& owner : owners_[static_cast<int>(pool)]) {
        bool dies = owner != none && !code_.values[owner].is_kept && code_.values[owner].last_use == i;
        for (const RowCode::Sink* sink = first; sink != end; ++sink) dies &= sink->addend != owner;
        if (dies) owner = none;
      }
    }
  }

  [[gnu::cold]] void allocate_sinks(int i) {
    const RowInstruction& formula = code_.instructions[i];
    const Step& step = code_.graph.pass.steps[formula.subject];
    const RowCode::Sink* const first = &code_.sinks[formula.first_sink];
    const RowCode::Sink* const end = first + sink_count(*step.info);
    if (step.reduced == 0 && lanes_at_once(*step.info) >= code_.lanes) release_slots(i, first, end);
    for (const RowCode::Sink* sink = first; sink != end; ++sink) {
      if (sink->to == none) continue;
      // All slots are read before any sink is written, but an addend is read only just before its own sink.
      const auto try_to_replace = [&](int old) {
        for (const RowCode::Sink* later = sink + 1; later != end; ++later) {
          if (later->addend == old) return;
        }
        if (old != none && step.reduced == 0 && can_replace(sink->to, old, i)) place(sink->to, code_.values[old].index);
      };
      try_to_replace(sink->addend);
      for (int slot = 0; slot < step.info->outline.slots; ++slot)
        try_to_replace(code_.slots[formula.first_slot + slot]);
      allocate(sink->to);
    }
  }

  /// A formula may take a fragment in several parts, so each part of the result must cover only what has been read.
  [[gnu::cold]] bool can_replace(int v, int old, int instruction) {
    const RowValue& value = code_.values[v];
    const RowValue& dying = code_.values[old];
    return value.index == none && !value.is_uniform() && dying.pool == value.pool && dying.size >= value.size &&
           !dying.is_kept && dying.last_use == instruction && owners_of(dying)[dying.index] == old;
  }

  RowCode& code_;
  int program_bytes_;
  int uniform_chunks_ = 0;
  /// For each chunk of each pool, the value that has it, or `none`.
  InlineVector<int, 32> owners_[RowValue::pool_count];
};

}  // namespace tensorkit::detail::cuda
