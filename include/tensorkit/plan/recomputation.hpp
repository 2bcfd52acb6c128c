#pragma once

// Chooses which pointwise values are stored by the first pass that computes them, and which later passes compute again.
//
// The choice depends on what each later pass needs, so it starts from a schedule that recomputes everything. With bytes
// priced in instructions, each pass has an estimated cost, and a greedy search stores the value that lowers the total
// most until none does. So of a long chain only the end is stored, and nothing is for the `exp(x - m)` of a softmax.

#include <cstdint>
#include <optional>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/ordered_set.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>
#include <tensorkit/plan/prices.hpp>

namespace tensorkit::detail {

class Recomputation {
 public:
  [[gnu::cold]] explicit Recomputation(const Graph& graph)
      : graph_(graph), values_(graph.nodes.size(), {}), needed_(graph.nodes.size(), 0) {}

  /// Adds the next pass of the schedule.
  [[gnu::cold]] void add(const FusionGroup& group) {
    const int pass = starts_.size() - 1;
    for (const Member& member : group.members) {
      Value& value = values_[member.node];
      if (value.home == none && group.computes_once(member)) value.home = pass;
      const bool is_first_use = value.last_use == none || uses_[value.last_use].pass != pass;
      if (is_first_use) value.last_use = uses_.push_back({member.node, pass, value.last_use});
    }
    starts_.push_back(uses_.size());
  }

  /// Returns the nodes that are worth storing.
  [[gnu::cold]] InlineVector<int, 16> choose() {
    InlineVector<int, 16> candidates;
    InlineVector<int, 16> chosen;
    const std::int64_t largest = largest_tensor();
    for (int n = 0; n < values_.size(); ++n) {
      const Value& value = values_[n];
      const Node& node = graph_.nodes[n];
      if (value.home == none || uses_[value.last_use].pass == value.home) continue;
      // A value that its last pass had to store is better stored by its first.
      if (node.stored) chosen.push_back(n);
      if (!node.stored && node.domain.numel() / max_growth <= largest) candidates.push_back(n);
    }
    if (candidates.empty()) return chosen;
    number_arrays();
    // Storing one value can make another worth storing, or needless.
    for (int round = 0; round < max_rounds && improve(candidates); ++round) {
    }
    for (const int n : candidates) {
      if (values_[n].is_kept) chosen.push_back(n);
    }
    return chosen;
  }

 private:
  static constexpr int max_rounds = 3;

  struct Value {
    /// The first pass that could store the node.
    int home = none;
    int last_use = none;
    bool is_kept = false;
  };

  /// A pass computes a node. `previous` is the node's use in an earlier pass.
  struct Use {
    int node;
    int pass;
    int previous;
  };

  [[gnu::cold]] std::int64_t largest_tensor() const {
    std::int64_t largest = 0;
    for (const Node& node : graph_.nodes) {
      if (node.output != none) largest = max(largest, node.result_shape().numel());
      for (const Input& input : graph_.inputs(node)) {
        if (input.source == Access::Source::memory) largest = max(largest, elements_read(input, node.domain));
      }
    }
    return largest;
  }

  /// Numbers what each input reads, so that a pass pays once for the inputs that read the same, and prices it.
  [[gnu::cold]] void number_arrays() {
    IndexTable numbers;
    for (const Node& node : graph_.nodes) {
      first_read_.push_back(reads_.size());
      for (const Input& input : graph_.inputs(node)) {
        // A collision only makes an estimate wrong.
        const Hash array = mixed(static_cast<Hash>(input.origin), static_cast<Hash>(input.producer) << 40U);
        const double price = node.is_piecewise() ? 0 : price_of_reading(input, node.domain);
        reads_.push_back({numbers.find_or_insert(array, reads_.size()), price});
      }
    }
    paid_.assign(reads_.size(), 0);
  }

  /// Walks back from the results of a pass, through the nodes that it still has to compute.
  [[gnu::cold]] double cost_of(int pass) {
    ++visit_;
    double cost = 0;
    double computing = 0;
    int steps = 0;
    for (int u = starts_[pass + 1] - 1; u >= starts_[pass]; --u) {
      const int n = uses_[u].node;
      const Node& node = graph_.nodes[n];
      const bool is_stored_here = values_[n].is_kept && values_[n].home == pass;
      if (!node.stored && !is_stored_here && needed_[n] != visit_) continue;
      computing += price_of_computing(*node.info, node.domain.numel());
      ++steps;
      if (is_stored_here) cost += price_of_storing(node.result_bytes());
      const Read* next_read = reads_.begin() + first_read_[n];
      for (const Input& input : graph_.inputs(node)) {
        const Read& read = *next_read++;
        if (input.producer != none && is_on_chip(input.producer, pass)) {
          needed_[input.producer] = visit_;
        } else if (paid_[read.array] != visit_) {
          paid_[read.array] = visit_;
          cost += read.price;
        }
      }
    }
    return cost + computing * slowdown_of_steps(steps);
  }

  bool is_on_chip(int n, int pass) const {
    const Value& value = values_[n];
    if (graph_.nodes[n].stored) return value.last_use != none && uses_[value.last_use].pass == pass;
    return !value.is_kept || pass <= value.home;
  }

  /// By how much the total falls if the choice for node `n` is reversed.
  [[gnu::cold]] double gain_of_changing(int n) {
    double gain = 0;
    for (const double sign : {1, -1}) {
      for (int u = values_[n].last_use; u != none; u = uses_[u].previous) gain += sign * cost_of(uses_[u].pass);
      values_[n].is_kept = !values_[n].is_kept;
    }
    return gain;
  }

  /// Makes the best change, again and again. A gain is estimated anew only when it seems the best (lazy greedy).
  /// Returns whether anything changed.
  [[gnu::cold]] bool improve(const InlineVector<int, 16>& candidates) {
    OrderedSet queue;
    // Positive doubles have the order of their bits.
    const auto rank_of = [](double gain) { return -math::bit_cast<std::int64_t>(gain); };
    for (const int n : candidates) {
      if (const double gain = gain_of_changing(n); gain >= 1) queue.insert({rank_of(gain), n});
    }
    bool has_changed = false;
    while (const std::optional<OrderedSet::Key> best = queue.first()) {
      queue.erase(*best);
      const auto n = static_cast<int>(best->second);
      const double gain = gain_of_changing(n);
      if (gain < 1) continue;
      if (rank_of(gain) > best->first) {
        queue.insert({rank_of(gain), n});
      } else {
        values_[n].is_kept = !values_[n].is_kept;
        has_changed = true;
      }
    }
    return has_changed;
  }

  struct Read {
    int array;
    double price;
  };

  const Graph& graph_;
  InlineVector<Value, 16> values_;
  /// The members of all passes in order, and where each pass begins among them.
  InlineVector<Use, 16> uses_;
  InlineVector<int, 8> starts_{1, 0};
  /// One for each input of each node, and where each node's begin.
  InlineVector<Read, 16> reads_;
  InlineVector<int, 16> first_read_;
  /// The last walk in which each node was needed, and in which each array was paid for.
  InlineVector<int, 16> needed_;
  InlineVector<int, 16> paid_;
  int visit_ = 0;
};

}  // namespace tensorkit::detail
