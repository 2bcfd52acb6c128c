#pragma once

// The passes of an evaluation, in a form that serves every later evaluation with the same signature. As a linker does,
// it lists the places that hold an address, and patches those for each use.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/fusion.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/recomputation.hpp>
#include <tensorkit/plan/signature.hpp>
#include <tensorkit/plan/temporaries.hpp>

namespace tensorkit::detail {

/// The copy, after the last pass, of an output that had to be computed into a temporary.
struct Writeback {
  int output;
  Shape shape;
  Access from;
  Access to;
  /// The offset in bytes of the temporary.
  std::int64_t offset = 0;
};

class Blueprint {
 public:
  std::vector<Pass> passes;
  InlineVector<Writeback, 1> writebacks;
  /// The outputs that are written only if no index check fails.
  IndexTable guarded_outputs;
  /// The size of the one block of memory that holds all temporaries.
  std::int64_t temporary_bytes = 0;
  /// The signature that `record_patches` was given.
  Signature::Words key;

  /// Plans `parts`, which are `requests` after splitting.
  [[gnu::cold]] Blueprint(const RequestList& parts, const Request* requests, FusionPredicate predicate) {
    Graph graph(parts, ReductionForm::plain);
    if (!schedule(graph, requests, predicate)) {
      graph = Graph(parts, ReductionForm::online);
      schedule(graph, requests, predicate);
    }
    place_results(graph);
    for (Pass& pass : passes) pass.kernels = predicate.cover ? predicate.cover->set_for(pass) : nullptr;
  }

  Blueprint(const Blueprint&) = delete;
  Blueprint& operator=(const Blueprint&) = delete;
  [[gnu::cold, gnu::noinline]] ~Blueprint() = default;

  /// Notes how the addresses and parameters follow from `signature`, which is that of the evaluation that was planned.
  /// Returns false if one does not, so that the blueprint cannot be used again.
  [[gnu::cold]] bool record_patches(const Signature& signature) {
    key = signature.words();
    IndexTable formulas;
    for (int f = 0; f < signature.params().size(); ++f)
      formulas.find_or_insert(bits_of_address(signature.params()[f]), f);
    bool is_complete = true;
    const auto record = [&](std::int64_t& origin, int size) {
      const std::optional<Signature::Anchored> place = signature.anchored(origin * size);
      if (place) patches_.push_back({&origin, *place, __builtin_ctz(static_cast<unsigned>(size))});
      is_complete &= place.has_value();
    };
    for (Pass& pass : passes) {
      for (const Step& step : pass.steps) formula_of_step_.push_back(formulas.find(bits_of_address(step.params)));
      for (PassOperand& operand : pass.operands) {
        if (operand.is_address && operand.temporary == none) record(operand.origin, operand.size);
      }
    }
    for (Writeback& writeback : writebacks) record(writeback.to.origin, writeback.to.size);
    return is_complete;
  }

  /// Makes this the plan of another evaluation with the same signature.
  [[gnu::noinline]] void patch(const Signature& signature) {
    for (const Patch& patch : patches_) *patch.origin = signature.address_of(patch.place) >> patch.log_size;
    for (const TemporaryUse& use : uses_) {
      use.operand->origin = use.origin;
      use.operand->temporary = use.node;
    }
    const int* formula = formula_of_step_.begin();
    for (Pass& pass : passes) {
      pass.fault = nullptr;
      for (Step& step : pass.steps) step.params = signature.params()[*formula++];
    }
  }

  /// Gives the temporaries their addresses in a block of `temporary_bytes`.
  [[gnu::noinline]] void bind(const void* block) {
    const auto start = static_cast<std::int64_t>(bits_of_address(block));
    for (const TemporaryUse& use : uses_) {
      use.operand->origin = use.origin + (start + use.offset) / use.operand->size;
      use.operand->temporary = none;
    }
    for (Writeback& writeback : writebacks) writeback.from.origin = (start + writeback.offset) / writeback.from.size;
  }

  /// Roughly the host memory that the blueprint takes.
  [[gnu::cold]] std::size_t bytes() const {
    std::size_t total =
        sizeof(Blueprint) + passes.capacity() * sizeof(Pass) + sizeof(key[0]) * static_cast<std::size_t>(key.size());
    for (const Pass& pass : passes) {
      total += static_cast<std::size_t>(pass.operands.size()) * (sizeof(PassOperand) + sizeof(Patch)) +
               static_cast<std::size_t>(pass.steps.size()) * sizeof(Step);
    }
    return total;
  }

 private:
  struct Patch {
    std::int64_t* origin;
    Signature::Anchored place;
    int log_size;
  };

  /// An operand that starts `origin` elements into the temporary of `node`, which lies `offset` bytes into the block.
  struct TemporaryUse {
    PassOperand* operand;
    int node;
    std::int64_t origin;
    std::int64_t offset;
  };

  /// Forms the passes. Returns false if the graph has the plain form of a reduction whose online form would suit them.
  [[gnu::cold]] bool schedule(Graph& graph, const Request* requests, FusionPredicate predicate) {
    if (predicate.cover) predicate.cover->separate(graph);
    const Graph unscheduled = graph;
    Recomputation recomputation(graph);
    FusionGroup group;
    Pass pass;
    passes.clear();
    for (Scheduler trial(graph, predicate, requests); trial.next(group, pass);) {
      if (trial.wants_online_form()) return false;
      passes.push_back(pass);
      recomputation.add(group);
    }
    if (passes.size() < 2) return true;
    InlineVector<int, 16> worth_storing = recomputation.choose();
    if (worth_storing.empty()) return true;

    // The choice counted on the values that the trial had to store, because no pass could hold them with their readers.
    for (int n = 0; n < graph.nodes.size(); ++n) {
      if (graph.nodes[n].stored) worth_storing.push_back(n);
    }
    // Storing shortens the later passes, which may then hold more.
    graph = unscheduled;
    for (const int n : worth_storing) graph.nodes[n].is_worth_storing = true;
    passes.clear();
    for (Scheduler scheduler(graph, predicate, requests); scheduler.next(group, pass);) passes.push_back(pass);
    return true;
  }

  /// Lays out the temporaries, and notes the outputs that are buffered or guarded.
  [[gnu::cold]] void place_results(const Graph& graph) {
    InlineVector<int, 16> numbers(graph.nodes.size(), none);
    TemporaryLayout::Temporaries temporaries;
    const auto count = static_cast<int>(passes.size());
    for (int p = 0; p < count; ++p) {
      for (const PassOperand& operand : passes[static_cast<std::size_t>(p)].operands) {
        if (operand.temporary == none) continue;
        const Node& node = graph.nodes[operand.temporary];
        int& number = numbers[operand.temporary];
        if (number == none) number = temporaries.push_back({node.result_bytes(), p, p});
        // A buffered output is copied after the last pass.
        temporaries[number].last_pass = node.buffered ? count : p;
      }
    }
    const TemporaryLayout layout(temporaries);
    temporary_bytes = layout.bytes();
    for (Pass& pass : passes) {
      for (PassOperand& operand : pass.operands) {
        const int node = operand.temporary;
        if (node != none) uses_.push_back({&operand, node, operand.origin, layout.offset_of(numbers[node])});
      }
    }
    for (int n = 0; n < graph.nodes.size(); ++n) {
      const Node& node = graph.nodes[n];
      if (node.guarded) guarded_outputs.find_or_insert(static_cast<Hash>(node.output), n);
      if (!node.buffered) continue;
      writebacks.push_back({node.output, node.result_shape(), node.target, node.target, layout.offset_of(numbers[n])});
      writebacks.back().from.strides = node.result_strides();
    }
  }

  InlineVector<Patch, 8> patches_;
  InlineVector<TemporaryUse, 4> uses_;
  /// For each step of each pass, the index of its parameters in `Signature::params`.
  InlineVector<int, 8> formula_of_step_;
};

}  // namespace tensorkit::detail
