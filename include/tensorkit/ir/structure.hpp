#pragma once

// What a back end may exploit in a stage, beyond evaluating its formula as a black box.

#include <cstdint>
#include <type_traits>

#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/reindexing.hpp>

namespace tensorkit::detail {

struct Structure {
  /// For a formula that differentiates another, the slots whose gradients it can give. Its first parameter chooses
  /// among them, so stages that differ only in that parameter can be evaluated as one.
  std::uint32_t gradient_slots = 0;
  /// Whether the formula's values are floating.
  bool is_floating = false;
  /// Whether the stage only adds its two slots.
  bool is_addition = false;
  /// Whether the stage is a plain sum, whose state is its result.
  bool is_sum = false;
  /// Null if the formula fetches nothing.
  const Reindexings* reindexings = nullptr;
  /// As in the table of those, but 0 and 8 if there is none.
  std::uint32_t simply_indexed = 0;
  int narrowest_indexed = 8;
};

template <class F>
inline constexpr bool is_addition = false;

template <class V, class Op>
inline constexpr bool is_addition<Apply<V, Op, Slot<V>, Slot<V>>> = requires { Op::adds; };

template <class Stage>
constexpr Structure structure_of() {
  using F = typename Stage::Formula;
  Structure structure{.is_floating = Floating<typename F::value_type>};
  if constexpr (Stage::reduces) {
    structure.is_sum = std::is_same_v<typename Stage::Reducer, Sum<Compute<typename F::value_type>>>;
  } else {
    structure.is_addition = is_addition<F>;
  }
  if constexpr (requires { F::gradient_slots; }) structure.gradient_slots = F::gradient_slots;
  if constexpr (F::outline.fetches) {
    structure.reindexings = &reindexings_of<F>;
    structure.simply_indexed = reindexings_of<F>.simply_indexed;
    structure.narrowest_indexed = reindexings_of<F>.narrowest();
  }
  return structure;
}

}  // namespace tensorkit::detail
