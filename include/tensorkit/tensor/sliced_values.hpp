#pragma once

// Lets the slices of a costly expression share its values, as in `v.slice(1, 1) - v.slice(1, 0, -1)`.
//
// Slicing an expression slices each of its slots, so the mentions of `v` would become stages over different elements,
// each with a gradient of its own. Instead, the slots remember the slice. The stages are then made over all of `v`,
// which makes them equal, and their results are sliced. The planner may still compute each slice apart, if that is
// cheaper than storing the whole (plan/partial_reads.hpp).

#include <cstdint>
#include <limits>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/core/write_log.hpp>
#include <tensorkit/ir/slicing.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/prices.hpp>

namespace tensorkit::detail {

/// The slice that `map` takes of `shape`. There is none unless the map slices one dimension, and keeps enough of it.
inline Slicing slicing_of(const ViewMap& map, const Shape& shape, int cost) {
  Slicing found;
  if (map.shape.size() != shape.size() || map.across != ViewMap::fresh) return {};
  for (int d = 0; d < shape.size(); ++d) {
    if (map.source[d] != d || map.step[d] < 1 || map.step[d] > max_growth) return {};
    if (map.shape[d] == shape[d]) continue;
    // A view has no stride along a dimension of extent 1, so the whole could not be found from it.
    const bool keeps_enough = map.shape[d] > 1 && shape[d] <= max_growth * map.shape[d];
    if (found.step != 0 || !keeps_enough || shape[d] > std::numeric_limits<std::int32_t>::max()) return {};
    found = {static_cast<std::int32_t>(map.start[d]), static_cast<std::int32_t>(shape[d]),
             static_cast<std::int16_t>(min(cost, std::numeric_limits<std::int16_t>::max())),
             static_cast<std::int8_t>(d), static_cast<std::int8_t>(map.step[d])};
  }
  return found;
}

/// Applies `map` to the shape and the slots of a formula. They remember a slice if the whole may be worth storing.
[[gnu::noinline]] inline void view_formula(const ViewMap& map, Shape& shape, Binding* slots, const Outline& outline,
                                           bool is_costly) {
  const Slicing slicing = is_costly && shape.numel() > 0 ? slicing_of(map, shape, outline.cost) : Slicing{};
  const bool remembers = slicing.step != 0 && !outgrows_its_slots({shape, slots, nullptr}, outline.slots);
  for (Binding* slot = slots; slot != slots + outline.slots; ++slot) {
    const Hash whole = remembers ? hash_of_view(*slot, shape) : 0;
    slot->apply(map);
    if (remembers) slot->slicings.push(slicing, whole, hash_of_view(*slot, map.shape));
  }
  shape = map.shape;
}

/// A call that makes the stage of a part of an expression.
struct StageMaker {
  Binding (*make)(const char* op, const FormulaData& data, const void* backend);
  const char* op;
  const void* backend;
  int slots;
  /// The cost of the part, with those below it.
  int cost;
};

/// The result of a part. Its stage is made over the whole that all its slots are one slice of, if the part was
/// complete when that was taken. `growth` is how many times as large undoing later slices has made it already.
[[gnu::noinline]] inline Binding stage_of_whole(const StageMaker& maker, const FormulaData& data, double growth = 1) {
  const Slicing slicing = data.slots[0].slicings.latest(data.slots[0], data.shape);
  bool is_sliced = slicing.step != 0 && maker.cost <= slicing.cost;
  for (int s = 1; is_sliced && s < maker.slots; ++s)
    is_sliced = data.slots[s].slicings.latest(data.slots[s], data.shape) == slicing;
  if (is_sliced) growth *= slicing.extent / static_cast<double>(data.shape[slicing.dim]);
  if (!is_sliced || growth > max_growth) return maker.make(maker.op, data, maker.backend);

  Shape whole = data.shape;
  whole[slicing.dim] = slicing.extent;
  BindingList slots(data.slots, data.slots + maker.slots);
  for (Binding& slot : slots) {
    slot.strides[slicing.dim] /= slicing.step;
    slot.origin -= slicing.start * slot.strides[slicing.dim];
    slot.slicings.pop(hash_of_view(slot, whole));
    // What was sliced away may have been written since, as when an expression is assigned in place part by part.
    if (slot.source == Access::Source::memory && write_log_of(*slot.storage()).has_changed(slot.version, slot, whole))
      return maker.make(maker.op, data, maker.backend);
  }
  Binding result = stage_of_whole(maker, {whole, slots.data(), data.params}, growth);
  const Hash unsliced = hash_of_view(result, whole);
  result.origin += slicing.start * result.strides[slicing.dim];
  result.strides[slicing.dim] *= slicing.step;
  result.slicings.push(slicing, unsliced, hash_of_view(result, data.shape));
  return result;
}

}  // namespace tensorkit::detail
