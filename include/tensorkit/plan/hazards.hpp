#pragma once

// Outputs may overlap inputs, which creates write-after-read hazards. In `x.assign(x + 1)` each element is read by the
// tile that writes it, so the hazard is harmless. In `x.assign(x.t())` it is not, and the writer must wait until its
// readers have run. An output that is also read waits in the same way for all index checks, so that a failed update
// leaves it unchanged.

#include <cstdint>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>

namespace tensorkit::detail {

class Hazards {
 public:
  /// Also marks the outputs that are guarded, and the checks that are stored for their sake.
  [[gnu::cold]] Hazards(Graph& graph, const Request* requests) : graph_(graph) {
    find_overlaps(requests);
    put_checks_first(requests);
  }

  /// Returns a node of the group that would overwrite something before it has been read or checked, or `none`.
  [[gnu::cold]] int premature_writer(const FusionGroup& group) const {
    for (const Hazard& hazard : hazards_) {
      const Node& writer = graph_.nodes[hazard.writer];
      const int w = writer.placed && !writer.buffered ? group.find(hazard.writer) : none;
      if (w == none) continue;
      if (graph_.nodes[hazard.reader].runs_later()) return hazard.writer;
      for (const Member& member : group.members) {
        if (member.node != hazard.reader) continue;
        if (!hazard.input || !same_elements(writer.target, group.members[w].dims, *hazard.input, member.dims)) {
          return hazard.writer;
        }
      }
    }
    return none;
  }

 private:
  /// An output of `writer` that overlaps `input` of `reader`. If `input` is null, the writer must instead wait for the
  /// reader's index checks.
  struct Hazard {
    int writer;
    int reader;
    const Input* input;
  };

  const Node& node_at(int n) const { return graph_.nodes[n]; }

  [[gnu::cold]] void find_overlaps(const Request* requests) {
    for (int w = 0; w < graph_.nodes.size(); ++w) {
      const Node& writer = node_at(w);
      if (writer.output == none || !requests[writer.output].copier) continue;
      for (int r = 0; r < graph_.nodes.size(); ++r) {
        for (const Input& input : graph_.inputs(node_at(r))) {
          if (node_at(r).live() && input.source == Access::Source::memory &&
              may_overlap(writer.target, writer.result_shape(), input, node_at(r).domain)) {
            hazards_.push_back({w, r, &input});
          }
        }
      }
    }
  }

  /// Makes each output that is also read wait for the nodes that check indices, so that a failed update loses nothing.
  [[gnu::cold]] void put_checks_first(const Request* requests) {
    const int overlaps = hazards_.size();
    // A gradient drops the slots that it does not need, but to its user it is still a function of those tensors.
    bool hides_reads = false;
    for (const Node& node : graph_.nodes) {
      hides_reads |= node.live() && node.info->structure.gradient_slots != 0 && node.info->outline.positions != 0;
    }
    for (int w = 0; w < graph_.nodes.size(); ++w) {
      Node& writer = graph_.nodes[w];
      // Several nodes may write parts of one output, and all must wait if any part is read.
      bool is_read = hides_reads && writer.output != none && requests[writer.output].copier;
      for (int c = 0; c < overlaps && writer.output != none; ++c) {
        is_read |= node_at(hazards_[c].writer).output == writer.output;
      }
      if (!is_read) continue;
      for (int n = 0; n < graph_.nodes.size(); ++n) {
        Node& checker = graph_.nodes[n];
        if (!checker.live() || !checker.info->outline.can_fault) continue;
        writer.guarded = true;
        // Storing a few checked indices is cheaper than buffering the whole output.
        checker.stored |= checker.result_bytes() < writer.result_bytes();
        hazards_.push_back({w, n, nullptr});
      }
      // An external library such as BLAS cannot be told to skip its work, so it writes to a temporary.
      if (writer.guarded && writer.info->engine) hazards_.push_back({w, w, nullptr});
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
};

}  // namespace tensorkit::detail
