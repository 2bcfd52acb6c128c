#pragma once

// The second phase of planning: chooses which nodes of the graph share a pass, and in what order the passes run.
//
// Fusion is greedy list scheduling. The smallest node whose inputs are ready becomes the seed of a group, and gives the
// group its iteration space. Other nodes join if their dimensions can be mapped onto the seed's, and if the back end
// accepts the resulting pass. In softmax the seed is the row maximum, and the sum and the output then join it.
//
// Outputs may overlap inputs, which creates write-after-read hazards. In `x.assign(x + 1)` each element is read by the
// tile that writes it, so the hazard is harmless. In `x.assign(x.t())` it is not. A writer is deferred until its
// readers have run, and if no order works, it writes to a temporary that is copied back at the end. An output that is
// also read waits in the same way for all index checks, so that a failed update leaves it unchanged.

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

/// A type-erased call that asks a back end whether it can run a pass of several steps well.
struct FusionPredicate {
  const void* backend;
  bool (*can_fuse)(const void* backend, const Pass& pass);
};

class Scheduler {
 public:
  [[gnu::cold]] Scheduler(Graph& graph, FusionPredicate predicate, const Request* requests)
      : graph_(graph), predicate_(predicate) {
    for (const Node& node : graph.nodes) state_.push_back(node.live() ? State::waiting : State::done);
    find_hazards(requests);
    if (!hazards_.empty()) put_checks_first();
  }

  /// Fills in the next pass, or returns false if none is left. `buffer_output(node)` is called for an output that
  /// cannot be written in place, and must mark the node as buffered.
  template <class BufferOutput>
  [[gnu::cold]] bool next(Pass& pass, const BufferOutput& buffer_output) {
    for (;;) {
      for (int n = 0; n < state_.size(); ++n) {
        if (state_[n] == State::deferred) state_[n] = State::waiting;
        if (node_at(n).is_piecewise() && has_all_pieces(n)) state_[n] = State::done;
      }
      int blocked = none;
      Outcome outcome = Outcome::blocked;
      for (int seed = choose_seed(); seed != none && outcome == Outcome::blocked; seed = choose_seed()) {
        outcome = form_pass(seed, pass);
        if (blocked == none) blocked = seed;
      }
      if (blocked == none || outcome == Outcome::formed) return blocked != none;
      if (outcome == Outcome::blocked) {
        buffer_output(graph_.nodes[blocked]);
        for (Hazard& hazard : hazards_) hazard.writer = hazard.writer == blocked ? none : hazard.writer;
      }
    }
  }

  /// Whether a reduction that has an online form had to start a pass of its own, apart from the reduction that it
  /// depends on.
  bool wants_online_form() const { return wants_online_form_; }

 private:
  enum class State : std::uint8_t { waiting, deferred, done };
  enum class Outcome : std::uint8_t { formed, blocked, graph_changed };

  /// An output of `writer` that overlaps `input` of `reader`. If `input` is null, the writer must instead wait for the
  /// reader's index checks.
  struct Hazard {
    int writer;
    int reader;
    const Input* input;
  };

  const Node& node_at(int n) const { return graph_.nodes[n]; }
  bool is_pending(int n) const {
    return state_[n] == State::waiting && node_at(n).stored && !node_at(n).is_piecewise();
  }

  bool has_all_pieces(int n) const {
    bool has_all = true;
    for (const Input& piece : graph_.inputs(node_at(n))) has_all &= state_[piece.producer] == State::done;
    return has_all;
  }

  [[gnu::cold]] void find_hazards(const Request* requests) {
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
  [[gnu::cold]] void put_checks_first() {
    const int overlaps = hazards_.size();
    for (int w = 0; w < graph_.nodes.size(); ++w) {
      Node& writer = graph_.nodes[w];
      // Several nodes may write parts of one output, and all must wait if any part is read.
      bool is_read = false;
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

  /// Returns the smallest pending node whose inputs are ready. Small nodes go first, so that more can join the pass of
  /// a large one and share its reads.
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
      if (has_inputs && is_pending(n) && (seed == none || node_at(n).domain.numel() < node_at(seed).domain.numel())) {
        seed = n;
      }
    }
    return seed;
  }

  /// Grows a group from `seed` and lowers it to `pass`. If a member would overwrite something too early, that member is
  /// deferred and the group is grown again without it.
  [[gnu::cold]] Outcome form_pass(int seed, Pass& pass) {
    FusionGroup start;
    start.domain = node_at(seed).domain;
    DimMap identity;
    for (int d = 0; d < start.domain.size(); ++d) identity.to[d] = static_cast<std::int8_t>(d);
    if (add(start, seed, identity) == none || !fits(start, pass)) {
      store_smallest_producer(seed);
      return Outcome::graph_changed;
    }
    for (;;) {
      FusionGroup group = start;
      grow(group, seed);
      const int writer = premature_writer(group);
      if (writer == none) {
        if (group.members.size() > start.members.size()) fits(group, pass);
        for (const Member& member : group.members) {
          if (node_at(member.node).stored) state_[member.node] = State::done;
        }
        wants_online_form_ |= node_at(seed).has_online_form;
        return Outcome::formed;
      }
      state_[writer] = State::deferred;
      if (writer == seed) return Outcome::blocked;
    }
  }

  /// For a node that does not fit in one pass with the producers that it would recompute, makes the smallest of them a
  /// stored node, whose result it can read from memory.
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

  /// Lowers `group` to `pass`, and returns whether the back end can run that.
  [[gnu::cold]] bool fits(const FusionGroup& group, Pass& pass) const {
    pass = Pass();
    return Lowering(graph_, group, pass).run() &&
           (pass.steps.size() == 1 || predicate_.can_fuse(predicate_.backend, pass));
  }

  /// Adds node `n` to the group, after the producers that it recomputes. Returns its index among the members, or `none`
  /// if it cannot join.
  [[gnu::cold]] int add(FusionGroup& group, int n, const DimMap& dims) const {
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
        member.follows_stored |= node_at(input.producer).stored || group.members[source].follows_stored;
      }
      member.source[s++] = static_cast<std::int8_t>(source);
    }
    return group.members.size() < max_steps ? group.members.push_back(member) : none;
  }

  /// Returns the member that gives `input` its values on chip, or `none` if there can be none. The dimensions that a
  /// producer reduces become untiled, since the reader needs finished results.
  [[gnu::cold]] int join_producer(FusionGroup& group, const Node& reader, const Input& input,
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
    group.untiled |= mapped_dims(group.members[m].dims, producer.reduced);
    return m;
  }

  /// Adds pending nodes to the group until no more fit. Reductions over other dimensions than the seed's are tried
  /// last, so that they do not crowd out the nodes that complete the seed's expression.
  [[gnu::cold]] void grow(FusionGroup& group, int seed) const {
    if (group.domain.numel() == 0 || node_at(seed).info->outline.has_effects) return;
    DimSet preferred = node_at(seed).reduced;
    for (const bool any_reduction : {false, true}) {
      for (bool grew = true; grew;) {
        grew = false;
        for (int n = 0; n < graph_.nodes.size(); ++n) {
          if (!is_pending(n) || group.find(n) != none || node_at(n).info->outline.has_effects) continue;
          Candidate candidate{n, any_reduction ? 0 : preferred};
          if (!map_dims(group, candidate, 0, 0, true) &&
              !(candidate.tries == 0 && map_dims(group, candidate, 0, 0, false))) {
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
    DimSet only_reducing;  // If not 0, a reduction may join only if it reduces these dimensions of the group.
    DimMap dims = {};
    int tries = 0;
  };

  /// Searches, by backtracking, for a map from the candidate's dimensions (from `dim` on) to unused dimensions of the
  /// group that have the same extents. Returns true once the candidate has joined. `in_order` rules out permutations.
  [[gnu::cold]] bool map_dims(FusionGroup& group, Candidate& candidate, int dim, DimSet used, bool in_order) const {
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
      if (map_dims(group, candidate, dim + 1, used | 1U << d, in_order)) return true;
    }
    return false;
  }

  [[gnu::cold]] bool try_to_join(FusionGroup& group, const Candidate& candidate, DimSet used) const {
    const Node& node = node_at(candidate.node);
    const DimSet reduced = mapped_dims(candidate.dims, node.reduced);
    if (reduced != 0 && candidate.only_reducing != 0 && reduced != candidate.only_reducing) return false;
    // An argmin counts its index in the order of its own dimensions, and a pass counts in the seed's, so the two must
    // agree.
    for (int d = 1; d < node.domain.size() && node.info->needs_order; ++d) {
      if (candidate.dims.to[d] < candidate.dims.to[d - 1]) return false;
    }
    FusionGroup larger = group;
    const int m = add(larger, candidate.node, candidate.dims);
    const DimSet missing = first_members(group.domain.size()) & ~used;
    if (m == none || (missing != 0 && !larger.members[m].follows_stored)) return false;
    larger.untiled |= missing;  // Otherwise several tiles would write the same result.
    Pass pass;
    if (!fits(larger, pass)) return false;
    group = larger;
    return true;
  }

  /// For each node, whether it still has to run in a pass after this group's.
  [[gnu::cold]] InlineVector<bool, 64> find_later_nodes(const FusionGroup& group) const {
    InlineVector<bool, 64> runs_later(graph_.nodes.size(), false);
    for (int n = graph_.nodes.size() - 1; n >= 0; --n) {
      if (node_at(n).stored) runs_later[n] = state_[n] != State::done && group.find(n) == none;
      if (!runs_later[n]) continue;
      for (const Input& input : graph_.inputs(node_at(n))) {
        if (input.producer != none) runs_later[input.producer] = true;
      }
    }
    return runs_later;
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

  /// Returns a node of the group that would overwrite something before it has been read or checked, or `none`.
  [[gnu::cold]] int premature_writer(const FusionGroup& group) const {
    if (hazards_.empty()) return none;
    const InlineVector<bool, 64> runs_later = find_later_nodes(group);
    for (const Hazard& hazard : hazards_) {
      const int w = group.find(hazard.writer);
      if (w == none) continue;
      if (runs_later[hazard.reader]) return hazard.writer;
      for (const Member& member : group.members) {
        if (member.node != hazard.reader) continue;
        if (!hazard.input ||
            !same_elements(node_at(hazard.writer).target, group.members[w].dims, *hazard.input, member.dims)) {
          return hazard.writer;
        }
      }
    }
    return none;
  }

  Graph& graph_;
  FusionPredicate predicate_;
  InlineVector<State, 32> state_;
  InlineVector<Hazard, 16> hazards_;
  bool wants_online_form_ = false;
};

}  // namespace tensorkit::detail
