#pragma once

// The ready list of the scheduler: the stored nodes that could run now, because every stored node that they depend on
// has been placed. It is kept up to date as nodes are placed and taken back, so that forming a pass costs time for the
// nodes around that pass and not for the whole graph.

#include <cstdint>
#include <optional>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/ordered_set.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

class ReadyList {
 public:
  [[gnu::cold]] explicit ReadyList(const Graph& graph) : graph_(graph), entries_(graph.nodes.size(), {}) {
    for (int n = 0; n < graph.nodes.size(); ++n) {
      if (!graph.nodes[n].live()) continue;
      for (const Input& input : graph.inputs(graph.nodes[n])) {
        if (input.producer == none) continue;
        Entry& producer = entries_[input.producer];
        producer.first_read = reads_.push_back({n, producer.first_read});
        entries_[n].missing += producer.is_available ? 0 : 1;
      }
      update(n);
    }
  }

  bool contains(int n) const { return entries_[n].is_listed; }

  /// Must follow each change to whether node `n` is stored or placed. It recurses only through pointwise nodes, whose
  /// chains the scheduler keeps short.
  [[gnu::cold]] void update(int n) {
    const Node& node = graph_.nodes[n];
    Entry& entry = entries_[n];
    const bool is_listed = node.stored && !node.placed && entry.missing == 0;
    if (is_listed != entry.is_listed) is_listed ? list(n) : unlist(n);
    const bool is_available = node.stored ? node.placed : entry.missing == 0;
    if (is_available == entry.is_available) return;
    entry.is_available = is_available;
    for (int r = entry.first_read; r != none; r = reads_[r].next) {
      entries_[reads_[r].reader].missing += is_available ? -1 : 1;
      update(reads_[r].reader);
    }
  }

  /// Returns the ready node after `n` in order of size, or with `none` the smallest. Piecewise nodes come first.
  [[gnu::cold]] int next_by_size(int n) const {
    return node_of(n == none ? by_size_.first() : by_size_.after(key_of(n)));
  }

  /// Starts the list of nodes that might join the group of `seed`, which is the smallest that can run. A node that is
  /// ready already must have the seed's size to join. Those that the group makes ready are added as it grows.
  [[gnu::cold]] void start_group(int seed) {
    // A recurrent network has an input ready for each of its steps, and they cannot all be tried for each pass.
    constexpr int max_peers = 256;
    candidates_.clear();
    if (!may_fuse(seed)) return;
    const OrderedSet::Key own = key_of(seed);
    std::optional<OrderedSet::Key> peer = fusable_.after(own);
    for (int count = 0; count < max_peers && peer && peer->first == own.first; ++count) {
      candidates_.insert({0, peer->second});
      peer = fusable_.after(*peer);
    }
  }

  /// Returns the candidate after `n` in topological order, or with `none` the first. It may no longer be ready.
  [[gnu::cold]] int next_candidate(int n) const { return node_of(candidates_.after({0, n})); }

 private:
  struct Entry {
    int first_read = none;
    /// The number of inputs whose producers are not available.
    int missing = 0;
    /// Whether a reader can have the result now: from a placed node, or by computing it from available ones.
    bool is_available = false;
    bool is_listed = false;
  };

  /// A link in the list of a node's readers.
  struct Read {
    int reader;
    int next;
  };

  static int node_of(const std::optional<OrderedSet::Key>& key) { return key ? static_cast<int>(key->second) : none; }

  [[gnu::cold]] OrderedSet::Key key_of(int n) const {
    const Node& node = graph_.nodes[n];
    return {node.is_piecewise() ? -1 : node.domain.numel(), n};
  }

  bool may_fuse(int n) const { return !graph_.nodes[n].is_piecewise() && !graph_.nodes[n].info->outline.has_effects; }

  [[gnu::cold]] void list(int n) {
    entries_[n].is_listed = true;
    by_size_.insert(key_of(n));
    if (!may_fuse(n)) return;
    fusable_.insert(key_of(n));
    candidates_.insert({0, n});
  }

  [[gnu::cold]] void unlist(int n) {
    entries_[n].is_listed = false;
    by_size_.erase(key_of(n));
    fusable_.erase(key_of(n));
  }

  const Graph& graph_;
  InlineVector<Entry, 16> entries_;
  InlineVector<Read, 32> reads_;
  /// The ready nodes as (size, index), and those among them that can share a pass.
  OrderedSet by_size_;
  OrderedSet fusable_;
  OrderedSet candidates_;
};

}  // namespace tensorkit::detail
