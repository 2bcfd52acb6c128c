#pragma once

// Planning for an evaluation whose stages were compiled apart, as those of each Var are.
//
// An ordinary evaluation has one set of kernels, for all the stage types in its expressions. A Var forgets those types,
// and its stage points to the set that was compiled for them. A pass can then hold only stages whose types are all in
// one set. Which set does not matter, so two Vars of the same formula may share a pass.

#include <cstdint>
#include <span>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

struct KernelSet {
  StageTable stages;
  PassRunner run;
  PassCost (*cost)(const void* backend, const Pass& pass);
};

class KernelCover {
 public:
  explicit KernelCover(std::span<const KernelSet* const> sets) : sets_(sets) {}

  /// The smallest set that can run a pass, or null.
  [[gnu::cold]] const KernelSet* set_for(const Pass& pass) {
    const KernelSet* best = nullptr;
    for (int s = 0; s < count(); ++s) {
      const KernelSet* const set = sets_[static_cast<std::size_t>(s)];
      bool has_all = !best || set->stages.count < best->stages.count;
      for (const Step* step = pass.steps.begin(); has_all && step != pass.steps.end(); ++step)
        has_all = holds(s, *step->info);
      if (has_all) best = set;
    }
    return best;
  }

  /// Stores the pointwise results that no kernel could compute together with their readers.
  [[gnu::cold]] void separate(Graph& graph) {
    // Whether each set has the types of each node and of the producers that it recomputes.
    InlineVector<bool, 256> suits(graph.nodes.size() * count(), false);
    for (int n = 0; n < graph.nodes.size(); ++n) {
      const Node& node = graph.nodes[n];
      if (!node.live()) continue;
      bool* const own = suits.begin() + n * count();
      for (int s = 0; s < count(); ++s) own[s] = holds(s, *node.info);
      for (const Input& input : graph.inputs(node)) {
        if (input.producer == none || graph.nodes[input.producer].stored) continue;
        const bool* const producers = suits.begin() + input.producer * count();
        bool is_shared = false;
        for (int s = 0; s < count(); ++s) is_shared |= own[s] && producers[s];
        for (int s = 0; s < count() && is_shared; ++s) own[s] &= producers[s];
        graph.nodes[input.producer].stored = !is_shared;
      }
    }
  }

 private:
  int count() const { return static_cast<int>(sets_.size()); }

  [[gnu::cold]] bool holds(int set, const StageInfo& info) {
    const int row = rows_.find_or_insert(bits_of_address(&info), holds_.size());
    if (row == holds_.size()) {
      for (const KernelSet* each : sets_) holds_.push_back(each->stages.find(info) != each->stages.count);
    }
    return holds_[row + set];
  }

  std::span<const KernelSet* const> sets_;
  /// For each stage type that has been asked about, whether each set has it, and where those answers begin.
  InlineVector<bool, 256> holds_;
  IndexTable rows_;
};

}  // namespace tensorkit::detail
