#pragma once

// The fast path that skips planning. The commonest evaluation is one pointwise formula over contiguous tensors of one
// shape, which is a single flat loop. For small tensors, planning would take far longer than that loop.

#include <cstdint>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/survey.hpp>

namespace tensorkit::detail {

/// Describes `out[i] = formula(slots[0][i], slots[1][i], ...)` for each i below `count`, which is at least 1. Each slot
/// is either exactly the output or disjoint from it. The output's elements have the formula's `value_type`.
///
/// A back end may define `template <class F> static bool run_flat(const B&, const FlatMap&)`. That must give the same
/// bits as its `run`, or return false to have the evaluation planned after all.
struct FlatMap {
  std::int64_t count;
  const void* slots[32];
  const Param* params;
  void* out;
};

/// Whether a formula needs nothing but the elements of its slots.
constexpr bool may_be_flat(const Outline& outline) {
  return outline.positions == 0 && !outline.fetches && !outline.can_fault && !outline.has_effects;
}

template <class Stage>
inline constexpr bool is_flat_stage = may_be_flat(Stage::Formula::outline);

/// Fills in `map`, whose `out` must already be set, and tells each input's storage of its use. Returns false if the
/// layouts need a plan.
[[gnu::noinline]] inline bool describe_flat(const char* op, FlatMap& map, const FormulaData& data, int slot_count,
                                            const Shape& shape, const Shape& strides, std::int64_t out_size) {
  if (data.shape.size() != shape.size()) return false;
  // One loop checks all the layouts, since this check is a large part of a small evaluation's time.
  std::int64_t count = 1;
  for (int d = shape.size() - 1; d >= 0; count *= shape[d--]) {
    if (data.shape[d] != shape[d]) return false;
    if (shape[d] == 1) continue;
    if (strides[d] != count) return false;
    for (int s = 0; s < slot_count; ++s) {
      if (data.slots[s].strides[d] != count) return false;
    }
  }
  if (count == 0) return false;
  map.count = count;
  map.params = data.params;
  const auto out = reinterpret_cast<std::int64_t>(map.out);
  for (int s = 0; s < slot_count; ++s) {
    const Binding& slot = data.slots[s];
    if (slot.source != Access::Source::memory) return false;
    const std::int64_t first = slot.origin * slot.size;
    const bool is_apart = first >= out + count * out_size || out >= first + count * slot.size;
    if (!is_apart && (first != out || slot.size != out_size)) return false;
    require_unchanged(op, slot, shape);
    map.slots[s] = reinterpret_cast<const void*>(first);
    slot.storage()->note_use();
  }
  return true;
}

}  // namespace tensorkit::detail
