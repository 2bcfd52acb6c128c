#pragma once

// A plan: the passes of one evaluation, and the temporaries between them.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/fusion.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

class Plan {
 public:
  /// An output that goes to a temporary, which is copied to its place after the last pass.
  struct Diversion {
    int node;
    int output;
    Shape shape;
    Access from;
    Access to;
  };

  [[gnu::cold]] Plan(const char* op, const Request* requests, int count, FusionJudge judge)
      : graph_(requests, count, Forms::usual) {
    check_targets(op, requests, count);
    if (schedule(judge, requests) == Forms::standalone) {
      graph_ = Graph(requests, count, Forms::standalone);
      later_.clear();
      diversions_.truncate(0);
      schedule(judge, requests);
    }
    for (int n = 0; n < graph_.nodes.size(); ++n) offsets_.push_back(none);
    for_each_pass([&](const Pass& pass) {
      for (const PassOperand& operand : pass.operands) reserve(operand.temporary);
    });
  }

  template <class Visit>
  void for_each_pass(const Visit& visit) {
    if (!first_.steps.empty()) visit(first_);
    for (Pass& pass : later_) visit(pass);
  }

  const InlineVector<Diversion, 1>& diversions() const { return diversions_; }

  /// Whether an output, or with `none` any output, is written only if no check fails.
  bool guards(int output = none) const {
    bool found = false;
    for (const Node& node : graph_.nodes) found |= node.guarded && (output == none || node.output == output);
    return found;
  }

  /// The size of the one block that holds all temporaries.
  std::size_t temporary_bytes() const { return static_cast<std::size_t>(bytes_); }

  /// Places the temporaries in a block of `temporary_bytes()`.
  [[gnu::cold]] void bind(void* block) {
    const auto address = [&](int node) {
      return (static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(block)) + offsets_[node]) /
             graph_.nodes[node].result_size;
    };
    for_each_pass([&](Pass& pass) {
      for (PassOperand& operand : pass.operands) {
        if (operand.temporary != none) operand.origin += address(std::exchange(operand.temporary, none));
      }
    });
    for (Diversion& diversion : diversions_) diversion.from.origin = address(diversion.node);
  }

  /// Tells the memory of each input that work on it is about to be queued.
  void note_uses() const {
    for (const Node& node : graph_.nodes) {
      for (const Input& input : graph_.inputs(node)) {
        if (input.storage && node.live()) input.storage->note_use();
      }
    }
  }

 private:
  [[gnu::cold]] static void check_targets(const char* op, const Request* requests, int count) {
    for (int r = 0; r < count; ++r) {
      const Request& request = requests[r];
      if (may_overlap_itself(*request.shape, request.target.strides)) {
        fail<ValueError>(op, "the output, of shape ", *request.shape, " and strides ", request.target.strides,
                         ", overlaps itself");
      }
      for (int other = 0; other < r; ++other) {
        if (may_overlap(request.target, *request.shape, requests[other].target, *requests[other].shape)) {
          fail<ValueError>(op, "outputs ", other, " and ", r, " overlap");
        }
      }
    }
  }

  /// Forms the passes, and returns the forms of stages that would suit them.
  [[gnu::cold]] Forms schedule(FusionJudge judge, const Request* requests) {
    Scheduler scheduler(graph_, judge, requests);
    const auto divert = [&](Node& node) { this->divert(node); };
    if (scheduler.next(first_, divert)) {
      for (Pass pass; scheduler.next(pass, divert);) later_.push_back(pass);
    }
    return scheduler.wants_standalone() ? Forms::standalone : Forms::usual;
  }

  [[gnu::cold]] void divert(Node& node) {
    Diversion diversion{static_cast<int>(&node - graph_.nodes.begin()), node.output, node.result_shape(), node.target,
                        node.target};
    diversion.from.strides = node.result_strides();
    diversions_.push_back(diversion);
    node.diverted = true;
  }

  [[gnu::cold]] void reserve(int node) {
    if (node == none || offsets_[node] != none) return;
    constexpr std::int64_t alignment = 64;
    offsets_[node] = round_up(bytes_, alignment);
    bytes_ = offsets_[node] + graph_.nodes[node].result_bytes();
  }

  Graph graph_;
  Pass first_;  // apart from the others, so that most evaluations allocate nothing
  std::vector<Pass> later_;
  InlineVector<std::int64_t, 16> offsets_;
  InlineVector<Diversion, 1> diversions_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail
