#pragma once

// A plan is the list of passes (fused kernels) of one evaluation, and the temporaries between them. Planning is the
// same for every back end, which is only asked whether a candidate pass fits its hardware. It has three phases:
//
//   graph.hpp      builds and simplifies the dataflow graph of the stages.
//   fusion.hpp     partitions the graph into groups, and orders them.
//   lowering.hpp   turns each group into a pass.
//
// Planning first tries the plain form of softmax, which is the cheaper one while a row fits on chip. If the sum then
// cannot share a pass with the maximum, planning starts again with the online form, which saves one read of the input.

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
  /// The copy, after the last pass, of an output that had to be computed into a temporary.
  struct Writeback {
    int node;
    int output;
    Shape shape;
    Access from;
    Access to;
  };

  [[gnu::cold]] Plan(const char* op, const Request* requests, int count, FusionPredicate predicate)
      : parts_(split(requests, count)), graph_(parts_, ReductionForm::plain) {
    check_targets(op, requests, count);
    if (schedule(predicate, requests) == ReductionForm::online) {
      graph_ = Graph(parts_, ReductionForm::online);
      later_.clear();
      writebacks_.truncate(0);
      schedule(predicate, requests);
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

  const InlineVector<Writeback, 1>& writebacks() const { return writebacks_; }

  /// Whether an output is written only if no index check fails. With `none`, whether that holds for any output.
  bool guards(int output = none) const {
    bool found = false;
    for (const Node& node : graph_.nodes) found |= node.guarded && (output == none || node.output == output);
    return found;
  }

  /// The size of the one block of memory that holds all temporaries.
  std::size_t temporary_bytes() const { return static_cast<std::size_t>(bytes_); }

  /// Gives the temporaries their addresses in a block of `temporary_bytes()`.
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
    for (Writeback& writeback : writebacks_) writeback.from.origin = address(writeback.node);
  }

  /// Tells the storage of each input that work on it is about to be queued, so that it is not freed too early.
  void note_uses() const {
    for (const Node& node : graph_.nodes) {
      for (const Input& input : graph_.inputs(node)) {
        if (input.storage && node.live()) input.storage->note_use();
      }
    }
  }

 private:
  /// The requests, with those that read a piecewise stage split along its pieces.
  [[gnu::cold]] static RequestList split(const Request* requests, int count) {
    for (const Request* request = requests; request != requests + count; ++request) {
      for (const Binding* slot = request->slots; slot != request->slots + request->info->outline.slots; ++slot) {
        if (slot->source != Access::Source::stage || !slot->stage()->splitter) continue;
        return slot->stage()->splitter(requests, count);
      }
    }
    return {requests, count, nullptr};
  }

  /// Throws if two elements of the outputs may share an address, since the result would depend on the order of writes.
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

  /// Forms the passes, and returns the form of reductions that would suit them.
  [[gnu::cold]] ReductionForm schedule(FusionPredicate predicate, const Request* requests) {
    Scheduler scheduler(graph_, predicate, requests);
    const auto buffer_output = [&](Node& node) { this->buffer_output(node); };
    if (scheduler.next(first_, buffer_output)) {
      for (Pass pass; scheduler.next(pass, buffer_output);) later_.push_back(pass);
    }
    return scheduler.wants_online_form() ? ReductionForm::online : ReductionForm::plain;
  }

  [[gnu::cold]] void buffer_output(Node& node) {
    Writeback writeback{static_cast<int>(&node - graph_.nodes.begin()), node.output, node.result_shape(), node.target,
                        node.target};
    writeback.from.strides = node.result_strides();
    writebacks_.push_back(writeback);
    node.buffered = true;
  }

  /// Gives a node's temporary its offset in the block, unless it has one.
  [[gnu::cold]] void reserve(int node) {
    if (node == none || offsets_[node] != none) return;
    constexpr std::int64_t alignment = 64;
    offsets_[node] = round_up(bytes_, alignment);
    bytes_ = offsets_[node] + graph_.nodes[node].result_bytes();
  }

  RequestList parts_;
  Graph graph_;
  Pass first_;  // The first pass is held inline, so that most plans allocate nothing.
  std::vector<Pass> later_;
  /// The offset in bytes of each node's temporary, or `none`.
  InlineVector<std::int64_t, 16> offsets_;
  InlineVector<Writeback, 1> writebacks_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail
