#pragma once

// The list of command types that a tile kernel is compiled for. A program names a command's type by its index in that
// list.
//
// The list has the evaluation's stages, then CopyCommand, and then one BlockReduceCommand for each distinct reducer.
// The encoder is not a template, so that it is compiled once. It gets the indices from a constant table, CommandTypes.

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>

namespace tensorkit::detail::cuda {

/// Combines the partials that a reduction left in shared memory. Stages with the same result type and reducer share
/// this command's code.
template <class T, class Reducer>
struct BlockReduceCommand {};

/// Copies a result that later commands read from shared memory to global memory as well.
struct CopyCommand {};

/// The other command types that a stage is related to.
struct StageLinks {
  /// The index of the command type that combines the stage's partials.
  int block_reduce;
  /// The index of a stage whose state is a part of this stage's state, as amin's is of argmin's, and the offset of that
  /// part. If there is no such stage, the index is the number of stages.
  int implied;
  int implied_offset;
};

struct CommandTypes {
  StageTable stages;
  const StageLinks* links;
  /// The words of data in the kernel's parameter.
  int words;
};

/// Estimates the words of scalars and program for a pass that has each type of stage once. There is always room for the
/// most scalars that a pass may have, and for two or three small maps of one type.
constexpr int tile_words_for(std::initializer_list<StageInfo> infos) {
  // An input takes an operand, a load and a command's slot. Other stages mostly read the same inputs as the widest.
  constexpr int operand_bytes = sizeof(TileOperand) + tile_rank * sizeof(std::int64_t);
  constexpr int input_bytes = operand_bytes + sizeof(Load) + sizeof(CommandSlot);
  constexpr int command_bytes = operand_bytes + sizeof(Command) + sizeof(CommandSlot);
  std::int64_t bytes = 2 * sizeof(Program);
  std::int64_t most_inputs = 0;
  for (const StageInfo& info : infos) {
    // A reduction has a block reduce, and a second one in a cluster.
    bytes += (info.state_size != 0 ? 3 : 1) * command_bytes + 48 * info.outline.slots + 8 * info.params;
    most_inputs = max(most_inputs, info.outline.slots - std::popcount(info.outline.uniform));
  }
  return static_cast<int>(min(round_up(max(bytes + most_inputs * input_bytes, 2560), 256) / 8, max_tile_words));
}

template <class... Stages>
inline constexpr int tile_words_of = tile_words_for({describe_stage<Stages>()...});

template <class Stage>
struct BlockReduceOf : std::type_identity<CopyCommand> {};

template <class T, class Reducer, class F>
struct BlockReduceOf<ReduceStage<T, Reducer, F>> : std::type_identity<BlockReduceCommand<T, Reducer>> {};

/// A kernel of one map never has a result on chip to copy, so it gets no other command.
template <class... Stages>
using CommandsOf =
    std::conditional_t<sizeof...(Stages) == 1 && !(Stages::reduces || ...), TypeSet<Stages...>,
                       Union<TypeSet<Stages..., CopyCommand>, TypeSet<typename BlockReduceOf<Stages>::type...>>>;

/// Returns the index of Type in Types, or sizeof...(Types) if it is absent.
template <class Type, class... Types>
constexpr int index_in(TypeSet<Types...> /*types*/) {
  int index = 0;
  (void)((!std::is_same_v<Type, Types> && ++index != 0) && ...);
  return index;
}

template <class Stage>
struct ImpliedBy {
  using type = void;
  static constexpr int offset = 0;
};

template <class T, Implies Reducer, class F>
struct ImpliedBy<ReduceStage<T, Reducer, F>> {
  using type = ReduceStage<typename F::value_type, typename Reducer::Implied, F>;
  static constexpr int offset = Reducer::implied_offset;
};

template <class... Stages>
inline constexpr StageLinks stage_links[] = {{index_in<typename BlockReduceOf<Stages>::type>(CommandsOf<Stages...>{}),
                                              index_in<typename ImpliedBy<Stages>::type>(TypeSet<Stages...>{}),
                                              ImpliedBy<Stages>::offset}...};

template <class... Stages>
inline constexpr CommandTypes command_types{stage_table<Stages...>, stage_links<Stages...>, tile_words_of<Stages...>};

}  // namespace tensorkit::detail::cuda
