#pragma once

// A stored node may not fit in one pass with all the producers that it would recompute. One of those then becomes a
// stored node too, whose result can be read from memory, and the scheduler tries again.

#include <cstdint>

#include <tensorkit/core/bit_set.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

/// For a node with more producers than a group can list, returns the smallest that it reads directly.
[[gnu::cold]] inline int producer_to_store(const Graph& graph, int node) {
  int smallest = none;
  for (const Input& input : graph.inputs(graph.nodes[node])) {
    const int p = input.producer;
    if (p == none || graph.nodes[p].stored) continue;
    if (smallest == none || graph.nodes[p].domain.numel() < graph.nodes[smallest].domain.numel()) smallest = p;
  }
  if (smallest == none) fail<ValueError>("eval", "one stage of the expression is too large for a kernel");
  return smallest;
}

/// The number of members that the last one would still need if member `stored` came from memory.
[[gnu::cold]] inline int members_left(const Graph& graph, const FusionGroup& group, int stored) {
  BitSet<max_steps> needed;
  needed.insert(group.members.size() - 1);
  int count = 0;
  for (int m = group.members.size() - 1; m >= 0; --m) {
    if (m == stored || !needed.contains(m)) continue;
    ++count;
    const Member& member = group.members[m];
    for (int s = 0; s < graph.nodes[member.node].input_count; ++s) {
      if (member.source[s] != none) needed.insert(member.source[s]);
    }
  }
  return count;
}

/// For a group of one stored node after its producers, returns the node that divides it most evenly. A node just below
/// the top would leave nearly the same group to be computed for each of its siblings. But if the pass has no axes, the
/// cause is a member that has only some of the dimensions, and the smallest such is cheap to store.
[[gnu::cold]] inline int member_to_store(const Graph& graph, const FusionGroup& group, bool has_axes) {
  const int count = group.members.size();
  int smallest = none;
  int evenest = none;
  std::int64_t least_imbalance = 0;
  for (int m = 0; m < count - 1; ++m) {
    const int n = group.members[m].node;
    const Shape& domain = graph.nodes[n].domain;
    if (!has_axes && !domain.empty() && domain.size() < group.domain.size() &&
        (smallest == none || domain.numel() < graph.nodes[smallest].domain.numel())) {
      smallest = n;
    }
    const std::int64_t imbalance = abs(2 * members_left(graph, group, m) - count);
    if (evenest != none && imbalance > least_imbalance) continue;
    evenest = n;
    least_imbalance = imbalance;
  }
  if (evenest == none) return producer_to_store(graph, group.members[count - 1].node);
  return smallest != none ? smallest : evenest;
}

}  // namespace tensorkit::detail
