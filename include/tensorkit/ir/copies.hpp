#pragma once

// Looks past the copies that reshaping and differentiating leave between a value and its reader. The planner does so
// for most readers, but not for one that takes addresses or needs a particular size of element.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// The stages that copy elements of one type. Each gives the type that it computes in, unless its node says otherwise.
struct CopyStages {
  int size;
  /// These read elements as they are stored.
  const StageInfo* of_stored[2];
  /// This reads the type that they compute in.
  const StageInfo* of_computed;
};

template <class T>
using CopyOfStored = MapStage<Slot<T>>;

template <class T>
using CopyOfComputed = MapStage<Slot<Compute<T>, T>>;

template <class T>
inline constexpr CopyStages copy_stages{sizeof(T),
                                        {&stage_info<CopyOfStored<T>>, &stage_info<MapStage<Slot<T, Compute<T>>>>},
                                        &stage_info<CopyOfComputed<T>>};

/// What `values` is a copy of, perhaps with narrower elements.
[[gnu::cold]] inline Binding before_copies(Binding values, const Shape& domain, const CopyStages& stages) {
  while (values.source == Access::Source::stage && domain.numel() > 0) {
    const StageNode& copy = *values.stage();
    if (!copy.info->is_copy() || copy.stored || !copy.updates.empty() || copy.kernels) break;
    Binding source = copy.slots[0];
    if (source.size != values.size && copy.info != stages.of_stored[0] && copy.info != stages.of_stored[1]) break;
    if (source.strides == row_major(copy.domain).strides) {
      source.origin += values.origin;
      source.strides = values.strides;
    } else if (const std::optional<ViewMap> map = values.as_view_of(copy.domain, domain)) {
      source.apply(*map);
    } else {
      break;
    }
    if (values.version == any_version) source.version = any_version;
    values = source;
  }
  return values;
}

/// Whether reading `values` computes nothing.
inline bool is_in_memory(const Binding& values) {
  for (const Binding* slot = &values; slot->source == Access::Source::stage; slot = slot->stage()->slots.data()) {
    const StageNode& stage = *slot->stage();
    if (stage.stored || stage.info->state_size != 0) return true;
    if (!stage.info->is_copy() || stage.slots[0].size != stage.result_size) return false;
  }
  return true;
}

/// A new stage that copies `values` into elements of the stored type.
[[gnu::noinline]] inline std::shared_ptr<StageNode> copy_as_stored(const char* op, const Binding& values,
                                                                   const Shape& shape, const CopyStages& stages) {
  const StageInfo& info = values.size == stages.size ? *stages.of_stored[0] : *stages.of_computed;
  auto node = make_stage_node(op, info, {shape, &values, nullptr});
  node->result_size = stages.size;
  return node;
}

/// `values` in memory, with elements of the stored type. Nothing is copied that is there already.
[[gnu::noinline]] inline Binding in_memory(const char* op, const Binding& values, const Shape& shape,
                                           const CopyStages& stages) {
  Binding source = before_copies(values, shape, stages);
  if (source.size == stages.size && is_in_memory(source)) return source;
  const bool is_piecewise = source.source == Access::Source::stage && !source.stage()->regions.empty();
  if (!is_piecewise || source.stage()->domain.numel() != shape.numel()) {
    auto node = copy_as_stored(op, source, shape, stages);
    node->stored = true;
    return bind_result(std::move(node), shape);
  }
  // Each piece is rounded as it is written, so that the wide whole is never assembled.
  auto node = copy_of(*source.stage());
  node->result_size = stages.size;
  source.size = static_cast<std::uint8_t>(stages.size);
  for (std::size_t p = 0; p < node->regions.size(); ++p) {
    Region& region = node->regions[p];
    region.view.size = source.size;
    const Binding piece = before_copies(node->slots[p], region.shape, stages);
    node->slots[p] = bind_result(copy_as_stored(op, piece, region.shape, stages), region.shape);
  }
  source.owner = std::move(node);
  return source;
}

}  // namespace tensorkit::detail
