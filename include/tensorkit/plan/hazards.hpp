#pragma once

// Outputs may overlap inputs, which creates write-after-read hazards. In `x.assign(x + 1)` each element is read by the
// tile that writes it, so the hazard is harmless. In `x.assign(x.t())` it is not, and the writer must wait until its
// readers have run. An output that is also read waits in the same way for all index checks, so that a failed update
// leaves it unchanged.

#include <cstdint>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/interval_index.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/partial_writes.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>

namespace tensorkit::detail {

class Hazards {
 public:
  /// Also marks the outputs that are guarded, and the checks that are stored for their sake.
  [[gnu::cold]] Hazards(Graph& graph, const Request* requests)
      : graph_(graph), first_overlap_(graph.nodes.size(), none) {
    find_overlaps(requests);
    put_checks_first(requests);
  }

  /// Returns the first node of the group that would overwrite something before it has been read or checked, or `none`.
  [[gnu::cold]] int premature_writer(const FusionGroup& group) {
    int first = none;
    for (const Member& member : group.members) {
      const Node& node = node_at(member.node);
      if (node.output == none || node.buffered || (first != none && first < member.node)) continue;
      // An external library such as BLAS cannot be told to skip its work, so it writes to a temporary.
      const bool lacks_checks = node.guarded && (node.info->engine || must_wait(group, member, first_check_));
      if (lacks_checks || must_wait(group, member, first_overlap_[member.node])) first = member.node;
    }
    return first;
  }

 private:
  /// A link in a list of the nodes that a writer waits for. The writer's output overlaps `input` of `reader`, or if
  /// that is null the reader checks indices.
  struct Hazard {
    int reader;
    const Input* input;
    int next;
  };

  const Node& node_at(int n) const { return graph_.nodes[n]; }

  /// Whether `writer` must wait for one of the hazards that start at `first`. It unlinks those that are past, since a
  /// weight that a long graph reads at each step is asked about again after each pass.
  [[gnu::cold]] bool must_wait(const FusionGroup& group, const Member& writer, int& first) {
    for (int* link = &first; *link != none;) {
      Hazard& hazard = hazards_[*link];
      if (node_at(hazard.reader).runs_later()) return true;
      bool is_past = true;
      for (const Member& member : group.members) {
        if (member.node != hazard.reader) continue;
        is_past = false;
        if (!hazard.input || !same_elements(node_at(writer.node).target, writer.dims, *hazard.input, member.dims)) {
          return true;
        }
      }
      if (is_past) {
        *link = hazard.next;
      } else {
        link = &hazard.next;
      }
    }
    return false;
  }

  [[gnu::cold]] void find_overlaps(const Request* requests) {
    IntervalIndex<int> writers;
    for (int w = 0; w < graph_.nodes.size(); ++w) {
      const Node& writer = node_at(w);
      if (writer.output == none || !requests[writer.output].copier) continue;
      writers.insert(bytes_spanned(writer.target, writer.result_shape()), w);
    }
    for (int r = 0; r < graph_.nodes.size(); ++r) {
      const Node& reader = node_at(r);
      for (const Input& input : graph_.inputs(reader)) {
        if (!reader.live() || input.source != Access::Source::memory || reader.domain.numel() == 0) continue;
        writers.for_each(bytes_spanned(input, reader.domain), [&](int w) {
          if (!may_overlap(node_at(w).target, node_at(w).result_shape(), input, reader.domain)) return;
          first_overlap_[w] = hazards_.push_back({r, &input, first_overlap_[w]});
        });
      }
    }
  }

  /// Makes each output that is also read wait for the nodes that check indices, so that a failed update loses nothing.
  [[gnu::cold]] void put_checks_first(const Request* requests) {
    // A gradient drops the slots that it does not need, but to its user it is still a function of those tensors.
    bool hides_reads = false;
    // Several nodes may write parts of one output, and all must wait if any part is read.
    IndexTable read_outputs;
    for (int n = 0; n < graph_.nodes.size(); ++n) {
      const Node& node = node_at(n);
      if (!node.live()) continue;
      hides_reads |= node.info->structure.gradient_slots != 0 && node.info->outline.positions != 0;
      if (first_overlap_[n] != none) read_outputs.find_or_insert(static_cast<Hash>(node.output), n);
      if (node.info->outline.can_fault) first_check_ = hazards_.push_back({n, nullptr, first_check_});
    }
    if (first_check_ == none) return;
    std::int64_t largest = 0;
    for (Node& writer : graph_.nodes) {
      if (writer.output == none || !requests[writer.output].copier) continue;
      writer.guarded = hides_reads || read_outputs.contains(static_cast<Hash>(writer.output));
      if (writer.guarded) largest = max(largest, writer.result_bytes());
    }
    // Storing a few checked indices is cheaper than buffering the whole output.
    for (int h = first_check_; h != none; h = hazards_[h].next) {
      Node& checker = graph_.nodes[hazards_[h].reader];
      checker.stored |= checker.result_bytes() < largest;
    }
  }

  /// Whether two accesses reach the same address at each point of the group's iteration space. Each element is then
  /// read only by the tile that writes it.
  [[gnu::cold]] static bool same_elements(const Access& a, const DimMap& a_dims, const Access& b,
                                          const DimMap& b_dims) {
    std::int64_t difference[max_rank] = {};
    for (int d = 0; d < a.strides.size(); ++d) difference[a_dims.to[d]] += a.strides[d];
    for (int d = 0; d < b.strides.size(); ++d) difference[b_dims.to[d]] -= b.strides[d];
    bool same = a.origin == b.origin && a.size == b.size && !a.addressed && !b.addressed;
    for (const std::int64_t stride : difference) same &= stride == 0;
    return same;
  }

  Graph& graph_;
  InlineVector<Hazard, 16> hazards_;
  /// Where each node's list of overlapping readers starts, and the one list of checks that all guarded nodes share.
  InlineVector<int, 16> first_overlap_;
  int first_check_ = none;
};

}  // namespace tensorkit::detail
