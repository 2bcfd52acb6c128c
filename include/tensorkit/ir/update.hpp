#pragma once

// The side effects of an expression, such as moving batch_norm's running statistics.

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

struct Request;

/// The fingerprints of elements of stages, by stage and offset. The updates of one evaluation share them.
using Fingerprints = std::map<std::pair<const StageNode*, std::int64_t>, std::uint64_t>;

/// Points into the stages that hold the updates. One update may be listed more than once.
using UpdateList = InlineVector<const std::shared_ptr<const Update>*, 4>;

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
  std::uint64_t (*fingerprint)(const Binding& new_values, const Shape& shape, Fingerprints& known);
  /// Evaluates the requests together with all of `updates`.
  void (*run)(const char* op, const void* backend, const Request* requests, int count, PassRunner run_pass,
              const UpdateList& updates);
};

}  // namespace tensorkit::detail
