#pragma once

// Chooses which pointwise values of a pass are stored for later passes, and which those compute again.
//
// Recomputing a value takes its instructions, and needs its inputs in turn. Storing it takes a write and a read. With
// bytes priced in instructions, the cheapest choice is a minimum cut. Each value has two vertices, "is computed later"
// and "is needed later", and the sink's side holds those that are true. A value that is needed but not computed is
// stored. So of a long chain only the end is stored, and nothing is for the `exp(x - m)` of a softmax.

#include <cstdint>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>
#include <tensorkit/plan/min_cut.hpp>

namespace tensorkit::detail {

class Recomputation {
 public:
  /// Returns the nodes to store, among the members of a group whose stored nodes have been placed.
  [[gnu::cold]] static InlineVector<int, 16> nodes_to_store(const Graph& graph, const FusionGroup& group) {
    return Recomputation(graph, group).choose();
  }

 private:
  /// About what a GPU, or a core with its vector lanes, runs in the time that it moves one byte.
  static constexpr double instructions_per_byte = 7;
  /// What a step costs for each element besides its formula.
  static constexpr double step_instructions = 3;
  /// A temporary also takes memory, so it has to win by this factor.
  static constexpr double margin = 1.25;
  /// No value is stored that has more elements than this many of the evaluation's largest tensor. The pairs of an
  /// N-body sum may well not fit in memory.
  static constexpr std::int64_t max_growth = 4;

  /// A member that later passes would compute again.
  struct Value {
    int node;
    /// The vertex "is computed later". The next one is "is needed later".
    int vertex;
    /// The node's pending readers, less those that are values too.
    int other_readers;
    bool can_be_stored;
  };

  Recomputation(const Graph& graph, const FusionGroup& group) : graph_(graph), group_(group) {}

  [[gnu::cold]] InlineVector<int, 16> choose() {
    InlineVector<int, 16> chosen;
    find_values();
    if (values_.empty()) return chosen;
    survey_graph();
    for (const Value& value : values_) add_edges(value);
    for (const Value& value : values_) {
      if (value.other_readers > 0) cut_.add_edge(value.vertex + 1, MinCut::sink, MinCut::unbounded);
    }
    cut_.solve();
    for (const Value& value : values_) {
      if (cut_.is_with_source(value.vertex) && !cut_.is_with_source(value.vertex + 1)) chosen.push_back(value.node);
    }
    return chosen;
  }

  /// A value can be stored only if the pass computes each of its elements exactly once.
  [[gnu::cold]] void find_values() {
    for (const Member& member : group_.members) {
      const Node& node = graph_.nodes[member.node];
      if (node.stored || !node.runs_later() || group_.domain.numel() == 0) continue;
      const int v = value_of_node_.find_or_insert(static_cast<std::uint64_t>(member.node), values_.size());
      if (v < values_.size()) {
        values_[v].can_be_stored = false;
        continue;
      }
      values_.push_back(
          {member.node, cut_.add_vertex(), node.pending_readers, node.domain.size() == group_.domain.size()});
      cut_.add_vertex();
    }
  }

  int value_of(int node) const { return node == none ? none : value_of_node_.find(static_cast<std::uint64_t>(node)); }

  /// Stands for the array that an input reads. The rare collision only makes an estimate wrong.
  static Hash array_of(const Input& input) {
    return mixed(static_cast<Hash>(input.origin), static_cast<Hash>(input.producer) << 40U);
  }

  static std::int64_t numel_of(const Input& input, const Node& reader) {
    return reduced_shape(reader.domain, input.broadcast_dims(), true).numel();
  }

  /// Finds the largest tensor, and the arrays that later passes read in any case, which so cost nothing more.
  [[gnu::cold]] void survey_graph() {
    for (int n = 0; n < graph_.nodes.size(); ++n) {
      const Node& node = graph_.nodes[n];
      if (!node.live() || node.is_piecewise()) continue;
      if (node.output != none) largest_ = max(largest_, node.result_shape().numel());
      const bool reads_later = node.runs_later() && value_of(n) == none;
      for (const Input& input : graph_.inputs(node)) {
        if (input.source == Access::Source::memory) largest_ = max(largest_, numel_of(input, node));
        if (reads_later) vertex_of_array_.find_or_insert(array_of(input), MinCut::sink);
      }
    }
  }

  /// The capacity for `instructions` on each of `numel` elements, in fixed point and relative to the size of the pass.
  std::int64_t capacity(double instructions, std::int64_t numel) const {
    return static_cast<std::int64_t>(256 * instructions * static_cast<double>(numel) /
                                     static_cast<double>(group_.domain.numel()));
  }

  [[gnu::cold]] void add_edges(const Value& value) {
    const Node& node = graph_.nodes[value.node];
    const std::int64_t numel = node.domain.numel();
    cut_.add_edge(MinCut::source, value.vertex, capacity(node.info->cost + step_instructions, numel));
    cut_.add_edge(value.vertex, value.vertex + 1,
                  value.can_be_stored && numel / max_growth <= largest_
                      ? capacity(margin * instructions_per_byte * 2 * node.result_size, numel)
                      : MinCut::unbounded);
    for (const Input& input : graph_.inputs(node)) {
      if (const int v = value_of(input.producer); v != none) {
        --values_[v].other_readers;
        cut_.add_edge(values_[v].vertex + 1, value.vertex, MinCut::unbounded);
      } else if (input.source != Access::Source::position) {
        int array = vertex_of_array_.find(array_of(input));
        if (array == IndexTable::absent) {
          array = cut_.add_vertex();
          vertex_of_array_.insert(array_of(input), array);
          cut_.add_edge(MinCut::source, array,
                        capacity(instructions_per_byte * input.size, input.addressed ? numel : numel_of(input, node)));
        }
        if (array != MinCut::sink) cut_.add_edge(array, value.vertex, MinCut::unbounded);
      }
    }
  }

  const Graph& graph_;
  const FusionGroup& group_;
  InlineVector<Value, 16> values_;
  IndexTable value_of_node_;
  IndexTable vertex_of_array_;
  MinCut cut_;
  std::int64_t largest_ = 0;
};

}  // namespace tensorkit::detail
