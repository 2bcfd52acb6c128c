#pragma once

// What the row kernel is compiled for: which evaluations get one, which stages it can run, and how wide its fragments
// are. The kernel and the planner must agree on these, so each is a function of a StageInfo.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/command_types.hpp>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>

namespace tensorkit::detail::cuda {

/// A thread holds whole states in registers, and may evaluate an element more than once.
constexpr bool suits_row_kernel(const StageInfo& info) {
  return info.state_size <= 2 * chunk_bytes && !info.outline.one_at_a_time && !info.outline.has_effects && !info.engine;
}

/// An evaluation has a row kernel if the weights of its types of stage add up to this. The tile kernel runs a few
/// stages over plain views at the speed of memory, so for those a second kernel would only take time to compile.
inline constexpr int min_row_kernel_weight = tuning::max_steps_in_tiles + 1;

constexpr int row_kernel_weight(const StageInfo& info) {
  if (!suits_row_kernel(info)) return 0;
  if (is_scalar_in_tiles(info)) return min_row_kernel_weight;
  return info.reads_one_slot && info.state_size == 0 ? 0 : 1;
}

constexpr bool gives_doubles(const StageInfo& info) { return info.structure.is_floating && info.value_size == 8; }

/// The slots that a formula computes from its coordinates. Other positions are under an index, and so are fetched.
constexpr std::uint32_t plain_positions(const StageInfo& info) {
  return info.outline.positions & ~info.structure.simply_indexed;
}

/// The number of lanes in a fragment, which fill a chunk with 16-bit elements or else with floats.
constexpr int lanes_for(const StageInfo& info) {
  return min(info.outline.narrowest, info.structure.narrowest_indexed) <= 2 || info.declared_size == 2 ? 8 : 4;
}

constexpr int sink_count(const StageInfo& info) {
  return info.structure.gradient_slots == 0 ? 1 : std::popcount(info.structure.gradient_slots);
}

/// Roughly how many registers a formula holds for each lane. A gradient keeps its forward values too.
constexpr int registers_for_a_lane(const StageInfo& info) {
  const int values = info.outline.slots + info.outline.cost / (info.structure.gradient_slots != 0 ? 4 : 10);
  return values * (info.value_size == 8 ? 2 : 1);
}

/// The same in the row kernel, where a position takes one more.
constexpr int row_registers_for_a_lane(const StageInfo& info) {
  return registers_for_a_lane(info) + std::popcount(plain_positions(info));
}

/// How many of a fragment's lanes a formula evaluates at once. One with many values takes a part, or it would run out
/// of registers. One of statistics takes a single lane, which is usually all there is.
constexpr int lanes_at_once(const StageInfo& info) {
  if (is_of_rows(info.outline)) return 1;
  const int registers = row_registers_for_a_lane(info);
  // The gradients that wait to be written matter only with eight lanes.
  if (registers + sink_count(info) * 2 / 3 <= tuning::formula_registers / 8) return info.value_size < 8 ? 8 : 4;
  const bool fills_words = min(min(info.outline.narrowest, info.structure.narrowest_indexed), info.declared_size) > 1;
  return (registers > tuning::formula_registers / 4 || info.value_size == 8) && fills_words ? 2 : 4;
}

/// Whether a formula comes near the registers of a thread, though it is not differentiated.
constexpr bool crowds_registers(const StageInfo& info) {
  const int lanes = static_cast<int>(min(lanes_at_once(info), lanes_for(info)));
  return lanes == 2 || (info.structure.simply_indexed != 0 &&
                        row_registers_for_a_lane(info) * lanes >= tuning::heavy_formula_registers);
}

/// One stage that runs out of registers makes the compiler spill the interpreter's own state. Every command then waits
/// for that, from an L1 cache that the loads keep flushing.
constexpr int resident_threads_for(const StageInfo& info) {
  const bool needs_room = info.structure.gradient_slots != 0 || gives_doubles(info) || crowds_registers(info);
  return needs_room ? tuning::roomy_row_resident_threads : tuning::row_resident_threads;
}

/// The size of a stage's command and record in a program.
constexpr int formula_bytes(const StageInfo& info) {
  return static_cast<int>(sizeof(RowCommand) + sizeof(RowFormula) +
                          sizeof(RowRegister) * static_cast<std::size_t>(info.outline.slots + 2 * sink_count(info)) +
                          sizeof(Param) * static_cast<std::size_t>(info.params + info.params % 2));
}

/// What a type of stage adds to the room for programs: enough to run twice, with its loads and a store. A launch takes
/// longer with each kilobyte, so a kernel of few stages gets little.
constexpr int room_for(const StageInfo& info) {
  const int transfers = 1 + std::popcount(info.structure.simply_indexed) + (info.outline.slots > 3 ? 2 : 1);
  return 2 * formula_bytes(info) + (info.state_size != 0 ? 4 * static_cast<int>(sizeof(RowCombine)) : 0) +
         transfers * static_cast<int>(sizeof(RowTransfer) + 2 * sizeof(RowCommand)) +
         (info.outline.fetches ? info.outline.slots * static_cast<int>(sizeof(RowOperand) + 2 * sizeof(RowShift)) : 0);
}

constexpr int row_program_bytes(int room) { return static_cast<int>(min(1024 + room, max_row_program_bytes)); }

template <class... Stages>
inline constexpr int row_program_bytes_of = row_program_bytes((room_for(describe_stage<Stages>()) + ...));

template <class... Stages>
inline constexpr bool has_row_kernel = (row_kernel_weight(describe_stage<Stages>()) + ...) >= min_row_kernel_weight;

template <class... Stages>
inline constexpr int lanes_of = ((lanes_for(describe_stage<Stages>()) == 8) || ...) ? 8 : 4;

template <class... Stages>
inline constexpr int resident_threads_of =
    ((resident_threads_for(describe_stage<Stages>()) < tuning::row_resident_threads) || ...)
        ? tuning::roomy_row_resident_threads
        : tuning::row_resident_threads;

/// The commands of a row kernel, after those of RowOpcode: its stages, and a BlockReduceCommand for each reducer.
template <class... Stages>
using RowCommandsOf = Union<TypeSet<Stages...>, TypeSet<typename BlockReduceOf<Stages>::type...>>;

struct RowTypes {
  StageTable stages;
  /// For each stage, the index of the command that combines its states.
  const int* combines;
  int lanes;
  int resident_threads;
  /// Whether the evaluation's tile kernel has so many commands that it calls them, which makes it far slower.
  bool has_slow_tiles;
};

template <class... Stages>
inline constexpr int row_combines[] = {index_in<typename BlockReduceOf<Stages>::type>(RowCommandsOf<Stages...>{})...};

template <class... Stages>
inline constexpr RowTypes row_types{stage_table<Stages...>, row_combines<Stages...>, lanes_of<Stages...>,
                                    resident_threads_of<Stages...>,
                                    index_in<void>(CommandsOf<Stages...>{}) > tuning::max_inlined_commands};

}  // namespace tensorkit::detail::cuda
