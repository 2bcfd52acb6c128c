#pragma once

// What the planner is given, and the nodes of the graph that it makes of that.

#include <cstdint>
#include <memory>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/write_log.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// Stands for an absent index.
inline constexpr int none = -1;

/// One output of an evaluation: a pointwise stage whose result goes to the caller's memory.
struct Request {
  const StageInfo* info;
  const Shape* shape;
  const Binding* slots;
  const Param* params;
  Access target;
  /// Copies the output from a temporary, if it cannot be written in place. Null if the target is newly allocated and so
  /// overlaps no input, not even an empty one whose address happens to lie inside it.
  const Copier* copier = nullptr;
  /// Records the write, so that older expressions over the target can be refused. Null if there can be no such
  /// expression.
  WriteLog* log = nullptr;
  /// After outputs have been split, the index of the request that this is a part of.
  int part_of = none;
  /// The kernels of this stage and those behind it, if it reads Vars, which have others.
  const KernelSet* kernels = nullptr;
};

struct RequestList {
  const Request* first;
  int count;
  /// Holds the requests, if they are not the caller's.
  std::shared_ptr<const void> owner;
};

/// What one slot of a node's formula reads. `producer` is the node that computes it, if any does.
struct Input : Access {
  int producer = none;
};

/// A stage in the graph. Dimensions of extent 1 are dropped from its domain, but a reduction keeps one if it would
/// otherwise have nothing to reduce.
struct Node {
  const StageInfo* info = nullptr;
  const char* op = "pointwise";
  const Param* params = nullptr;
  Shape domain;
  DimSet reduced = 0;
  /// The index in the graph's list of the first of this node's inputs, which are consecutive.
  int first_input = 0;
  int input_count = 0;
  int result_size = 0;
  /// The number of inputs that read the result. A node with no readers and no output is dead.
  int readers = 0;
  /// While passes are formed, the number of those inputs whose nodes still run later.
  int pending_readers = 0;
  /// Whether a stored node is in the pass that is being formed, or in an earlier one.
  bool placed = false;
  /// A stored node is computed exactly once, and its result goes to memory if a later pass reads it. Any other node is
  /// pointwise, and is recomputed in each pass that reads it.
  bool stored = false;
  /// Of a pointwise node, the price for each element of computing it from what is in memory.
  double price = 0;
  /// Whether a pointwise node should become a stored one in the first pass that computes it.
  bool is_worth_storing = false;
  /// The index of the request whose target this node writes, or `none`.
  int output = none;
  /// The piecewise node in whose temporary this node fills a region, or `none`. `target` is then that region.
  int piece_of = none;
  /// Whether the output goes to a temporary first, because it overlaps an input.
  bool buffered = false;
  /// Whether the output is also read, and so may be written only after every index check of the evaluation has passed.
  bool guarded = false;
  /// Whether the stage has an online form, which this graph did not take.
  bool has_online_form = false;
  Access target;

  /// Such a node is in no pass. Its inputs are its pieces, and it is done when they are.
  bool is_piecewise() const { return info == &piecewise_info; }
  /// Whether the node may be computed in parts. One that checks indices may not, since a part would miss some.
  bool is_restrictable() const { return !stored && !info->outline.can_fault && !info->outline.has_effects; }
  bool has_target() const { return output != none || piece_of != none; }
  bool live() const { return readers > 0 || output != none; }
  /// Whether the node has to run in a pass after the one that is being formed.
  bool runs_later() const { return stored ? !placed : pending_readers > 0; }
  Shape result_shape() const { return reduced_shape(domain, reduced, true); }

  std::int64_t result_bytes() const { return result_shape().numel() * result_size; }

  /// The strides of the result in a temporary: row-major, and 0 along reduced dimensions.
  Shape result_strides() const { return row_major(result_shape()).strides; }
};

/// For each dimension of one domain, the corresponding dimension of another.
struct DimMap {
  std::int8_t to[max_rank] = {none, none, none, none, none, none, none, none};

  bool operator==(const DimMap&) const = default;
};

}  // namespace tensorkit::detail
