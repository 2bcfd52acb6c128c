#pragma once

// The side effects of an expression, such as moving batch_norm's running statistics.

#include <cstdint>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

/// A write to a tensor, which each evaluation that holds it makes once, as one more output of its plan.
struct Update {
  /// Updates of one tensor are made in the order in which they were built.
  std::uint64_t order;
  Binding target;
  Shape shape;
  /// The result of a map over `shape`, whose first slot is a stage that holds the target's old values.
  Binding new_values;
  /// The stage that copies `new_values` to the target.
  const StageInfo* store;
  const Copier* copier;
  /// Equal for the updates of two calls of one function on the same tensors, which count as one.
  std::uint64_t (*fingerprint)(const Binding& new_values, const Shape& shape);
};

}  // namespace tensorkit::detail
