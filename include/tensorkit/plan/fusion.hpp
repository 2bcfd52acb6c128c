#pragma once

// Chooses which stages share a pass, and in what order the passes run, so that no output is written before everything
// that overlaps it has been read, and none that is also read before every index has been checked.

#include <cstdint>
#include <optional>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/lowering.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

/// Asks a back end whether it can run a pass of several steps well.
struct FusionJudge {
  const void* backend;
  bool (*can_fuse)(const void* backend, const Pass& pass);
};

class Scheduler {
 public:
  [[gnu::cold]] Scheduler(Graph& graph, FusionJudge judge, const Request* requests) : graph_(graph), judge_(judge) {
    for (const Node& node : graph.nodes) state_.push_back(node.live() ? State::waiting : State::done);
    find_conflicts(requests);
    if (!conflicts_.empty()) put_checks_first();
  }

  /// Fills in the next pass, or returns false if none is left. `divert(node)` is called for an output that cannot be
  /// written in place, and must mark the node as diverted.
  template <class Divert>
  [[gnu::cold]] bool next(Pass& pass, const Divert& divert) {
    for (;;) {
      for (State& state : state_) state = state == State::put_off ? State::waiting : state;
      int blocked = none;
      Outcome outcome = Outcome::blocked;
      for (int seed = choose_seed(); seed != none && outcome == Outcome::blocked; seed = choose_seed()) {
        outcome = form_pass(seed, pass);
        if (blocked == none) blocked = seed;
      }
      if (blocked == none || outcome == Outcome::formed) return blocked != none;
      if (outcome == Outcome::blocked) {
        divert(graph_.nodes[blocked]);
        for (Conflict& conflict : conflicts_) conflict.writer = conflict.writer == blocked ? none : conflict.writer;
      }
    }
  }

  /// Whether a stage that has a standalone form began a pass, rather than join that of the reduction which it waits
  /// for.
  bool wants_standalone() const { return wants_standalone_; }

 private:
  enum class State : std::uint8_t { waiting, put_off, done };
  enum class Outcome : std::uint8_t { formed, blocked, graph_changed };

  /// An output that overlaps an input. Without an input, one that must wait for the reader's checks.
  struct Conflict {
    int writer;
    int reader;
    const Input* input;
  };

  const Node& node_at(int n) const { return graph_.nodes[n]; }
  bool is_due(int n) const { return state_[n] == State::waiting && node_at(n).stored; }

  [[gnu::cold]] void find_conflicts(const Request* requests) {
    for (int w = 0; w < graph_.nodes.size(); ++w) {
      const Node& writer = node_at(w);
      if (writer.output == none || !requests[writer.output].copier) continue;
      for (int r = 0; r < graph_.nodes.size(); ++r) {
        for (const Input& input : graph_.inputs(node_at(r))) {
          if (node_at(r).live() && input.source == Access::Source::memory &&
              may_overlap(writer.target, writer.result_shape(), input, node_at(r).domain)) {
            conflicts_.push_back({w, r, &input});
          }
        }
      }
    }
  }

  /// Makes each output that is also read wait for the stages that check, so that a failed update loses nothing.
  [[gnu::cold]] void put_checks_first() {
    const int overlaps = conflicts_.size();
    for (int c = 0; c < overlaps; ++c) {
      const int w = conflicts_[c].writer;
      if (c > 0 && conflicts_[c - 1].writer == w) continue;
      Node& writer = graph_.nodes[w];
      for (int n = 0; n < graph_.nodes.size(); ++n) {
        Node& checker = graph_.nodes[n];
        if (!checker.live() || !checker.info->outline.checks_indices) continue;
        writer.guarded = true;
        // Storing a few checked indices is cheaper than diverting the output.
        checker.stored |= checker.result_bytes() < writer.result_bytes();
        conflicts_.push_back({w, n, nullptr});
      }
      // Another library cannot be told to skip its work, so it writes to a temporary.
      if (writer.guarded && writer.info->engine) conflicts_.push_back({w, w, nullptr});
    }
  }

  /// The smallest stage that can run. Small ones go first, so that more is ready when a large one reads its tensors.
  [[gnu::cold]] int choose_seed() const {
    InlineVector<bool, 32> ready;
    int seed = none;
    for (int n = 0; n < graph_.nodes.size(); ++n) {
      bool has_inputs = true;
      for (const Input& input : graph_.inputs(node_at(n))) {
        const int p = input.producer;
        if (p != none) has_inputs &= node_at(p).stored ? state_[p] == State::done : ready[p];
      }
      ready.push_back(has_inputs);
      if (has_inputs && is_due(n) && (seed == none || node_at(n).domain.numel() < node_at(seed).domain.numel())) {
        seed = n;
      }
    }
    return seed;
  }

  [[gnu::cold]] Outcome form_pass(int seed, Pass& pass) {
    Group start;
    start.domain = node_at(seed).domain;
    DimMap same;
    for (int d = 0; d < start.domain.size(); ++d) same.to[d] = static_cast<std::int8_t>(d);
    if (add(start, seed, same) == none || !fits(start, pass)) {
      store_smallest_producer(seed);
      return Outcome::graph_changed;
    }
    for (;;) {
      Group group = start;
      grow(group, seed);
      const int writer = premature_writer(group);
      if (writer == none) {
        if (group.members.size() > start.members.size()) fits(group, pass);
        for (const Member& member : group.members) {
          if (node_at(member.node).stored) state_[member.node] = State::done;
        }
        wants_standalone_ |= node_at(seed).has_standalone;
        return Outcome::formed;
      }
      state_[writer] = State::put_off;
      if (writer == seed) return Outcome::blocked;
    }
  }

  /// A stage that does not fit a pass together with the maps that it reads gets them through memory instead.
  [[gnu::cold]] void store_smallest_producer(int n) {
    Node* smallest = nullptr;
    for (const Input& input : graph_.inputs(node_at(n))) {
      if (input.producer == none) continue;
      Node& producer = graph_.nodes[input.producer];
      if (!producer.stored && (!smallest || producer.domain.numel() < smallest->domain.numel())) smallest = &producer;
    }
    if (!smallest) fail<ValueError>("eval", "one stage of the expression is too large for a kernel");
    smallest->stored = true;
  }

  [[gnu::cold]] bool fits(const Group& group, Pass& pass) const {
    pass = Pass();
    return Lowering(graph_, group, pass).run() && (pass.steps.size() == 1 || judge_.can_fuse(judge_.backend, pass));
  }

  /// Adds a node after the maps that it runs for itself. Returns its place, or `none` if it cannot join.
  [[gnu::cold]] int add(Group& group, int n, const DimMap& dims) const {
    for (int m = 0; m < group.members.size(); ++m) {
      if (group.members[m].node == n && group.members[m].dims == dims) return m;
    }
    Member member{n, dims};
    int s = 0;
    for (const Input& input : graph_.inputs(node_at(n))) {
      int source = none;
      if (input.producer != none && state_[input.producer] != State::done) {
        source = join_producer(group, node_at(n), input, dims);
        if (source == none) return none;
      }
      member.source[s++] = static_cast<std::int8_t>(source);
    }
    return group.members.size() < max_steps ? group.members.push_back(member) : none;
  }

  [[gnu::cold]] int join_producer(Group& group, const Node& reader, const Input& input,
                                  const DimMap& reader_dims) const {
    const Node& producer = node_at(input.producer);
    std::optional<DimMap> dims = graph_.match(reader, input);
    if (!dims) return none;
    for (std::int8_t& dim : dims->to) dim = dim == none ? dim : reader_dims.to[dim];
    if (!producer.stored) return add(group, input.producer, *dims);
    const int m = group.find(input.producer);
    if (m == none) return none;
    for (int k = 0; k < producer.domain.size(); ++k) {
      if (!contains(producer.reduced, k) && dims->to[k] != group.members[m].dims.to[k]) return none;
    }
    group.whole |= mapped_dims(group.members[m].dims, producer.reduced);
    return m;
  }

  /// Stages that reduce other dimensions than the seed come last, lest they crowd out those that finish its formula.
  [[gnu::cold]] void grow(Group& group, int seed) const {
    if (group.domain.numel() == 0 || node_at(seed).info->outline.has_effects) return;
    DimSet preferred = node_at(seed).reduced;
    for (const bool any_reduction : {false, true}) {
      for (bool grew = true; grew;) {
        grew = false;
        for (int n = 0; n < graph_.nodes.size(); ++n) {
          if (!is_due(n) || group.find(n) != none || node_at(n).info->outline.has_effects) continue;
          Candidate candidate{n, any_reduction ? 0 : preferred};
          if (!place(group, candidate, 0, 0, true) && !(candidate.tries == 0 && place(group, candidate, 0, 0, false))) {
            continue;
          }
          grew = true;
          if (preferred == 0) preferred = mapped_dims(candidate.dims, node_at(n).reduced);
        }
      }
    }
  }

  struct Candidate {
    int node;
    DimSet only_reducing;  // 0 for any
    DimMap dims = {};
    int tries = 0;
  };

  /// Tries the ways to lay the candidate's dimensions, from `dim` on, over unused ones of equal extent.
  [[gnu::cold]] bool place(Group& group, Candidate& candidate, int dim, DimSet used, bool in_order) const {
    const Node& node = node_at(candidate.node);
    if (dim == node.domain.size()) {
      ++candidate.tries;
      return try_to_join(group, candidate, used);
    }
    constexpr int max_tries = 70;  // the ways to choose 4 dimensions of 8
    const int first = in_order && dim > 0 ? candidate.dims.to[dim - 1] + 1 : 0;
    for (int d = first; d < group.domain.size() && candidate.tries < max_tries; ++d) {
      if (contains(used, d) || group.domain[d] != node.domain[dim]) continue;
      candidate.dims.to[dim] = static_cast<std::int8_t>(d);
      if (place(group, candidate, dim + 1, used | 1U << d, in_order)) return true;
    }
    return false;
  }

  [[gnu::cold]] bool try_to_join(Group& group, const Candidate& candidate, DimSet used) const {
    const Node& node = node_at(candidate.node);
    const DimSet reduced = mapped_dims(candidate.dims, node.reduced);
    if (reduced != 0 && candidate.only_reducing != 0 && reduced != candidate.only_reducing) return false;
    // An index counts in the stage's own order of dimensions, and a pass in the seed's.
    for (int d = 1; d < node.domain.size() && node.info->needs_order; ++d) {
      if (candidate.dims.to[d] < candidate.dims.to[d - 1]) return false;
    }
    Group larger = group;
    const int m = add(larger, candidate.node, candidate.dims);
    const DimSet lacking = first_members(group.domain.size()) & ~used;
    if (m == none || (lacking != 0 && !reads_stored_member(larger, m))) return false;
    larger.whole |= lacking;  // or several tiles would write the same result
    Pass pass;
    if (!fits(larger, pass)) return false;
    group = larger;
    return true;
  }

  [[gnu::cold]] bool reads_stored_member(const Group& group, int m) const {
    const Member& member = group.members[m];
    for (int s = 0; s < node_at(member.node).info->outline.slots; ++s) {
      const int source = member.source[s];
      if (source == none) continue;
      if (node_at(group.members[source].node).stored || reads_stored_member(group, source)) return true;
    }
    return false;
  }

  /// Whether a node still has to run after the group.
  [[gnu::cold]] bool runs_later(const Group& group, int n) const {
    if (node_at(n).stored) return state_[n] != State::done && group.find(n) == none;
    for (int r = n + 1; r < graph_.nodes.size(); ++r) {
      bool reads = false;
      for (const Input& input : graph_.inputs(node_at(r))) reads |= input.producer == n;
      if (reads && node_at(r).live() && runs_later(group, r)) return true;
    }
    return false;
  }

  /// Whether each element is read only by the tile that writes it.
  [[gnu::cold]] static bool same_elements(const Access& a, const DimMap& a_dims, const Access& b,
                                          const DimMap& b_dims) {
    std::int64_t difference[max_rank] = {};
    for (int d = 0; d < a.strides.size(); ++d) difference[a_dims.to[d]] += a.strides[d];
    for (int d = 0; d < b.strides.size(); ++d) difference[b_dims.to[d]] -= b.strides[d];
    bool same = a.origin == b.origin && a.size == b.size && !a.addressed && !b.addressed;
    for (const std::int64_t stride : difference) same &= stride == 0;
    return same;
  }

  /// A node of the group that would write over something before it is read.
  [[gnu::cold]] int premature_writer(const Group& group) const {
    for (const Conflict& conflict : conflicts_) {
      const int w = group.find(conflict.writer);
      if (w == none) continue;
      if (runs_later(group, conflict.reader)) return conflict.writer;
      for (const Member& member : group.members) {
        if (member.node != conflict.reader) continue;
        if (!conflict.input ||
            !same_elements(node_at(conflict.writer).target, group.members[w].dims, *conflict.input, member.dims)) {
          return conflict.writer;
        }
      }
    }
    return none;
  }

  Graph& graph_;
  FusionJudge judge_;
  InlineVector<State, 32> state_;
  InlineVector<Conflict, 16> conflicts_;
  bool wants_standalone_ = false;
};

}  // namespace tensorkit::detail
