#pragma once

// The second phase of planning: chooses which nodes of the graph share a pass, and in what order the passes run.
//
// Fusion is greedy list scheduling. The smallest node whose inputs are ready becomes the seed of a group, and gives the
// group its iteration space. Other nodes join if their dimensions can be mapped onto the seed's, and if the back end
// accepts the resulting pass. In softmax the seed is the row maximum, and the sum and the output then join it. The back
// end is first asked about all candidates together, and about each in turn only if it refuses that.
//
// A writer with a hazard (hazards.hpp) is deferred until its readers have run. If no order works, it writes to a
// temporary that is copied back at the end.

#include <cstdint>
#include <optional>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/hazards.hpp>
#include <tensorkit/plan/kernel_sets.hpp>
#include <tensorkit/plan/lowering.hpp>
#include <tensorkit/plan/oversized.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/ready_list.hpp>

namespace tensorkit::detail {

/// A type-erased call that asks a back end whether it can run a pass of several steps well.
struct FusionPredicate {
  const void* backend;
  bool (*can_fuse)(const void* backend, const Pass& pass);
  /// Equal for calls of one `can_fuse` that give the same answers. Plans are cached only if there is such a key.
  std::optional<std::uint64_t> key;
  /// Null if one set of kernels has all the evaluation's stages.
  KernelCover* cover = nullptr;

  bool accepts(const Pass& pass) const { return (!cover || cover->set_for(pass)) && can_fuse(backend, pass); }
};

class Scheduler {
 public:
  [[gnu::cold]] Scheduler(Graph& graph, FusionPredicate predicate, const Request* requests)
      : graph_(graph), predicate_(predicate), hazards_(graph, requests), ready_(prepared(graph)) {
    for (const Node& node : graph.nodes) state_.push_back(node.live() ? State::waiting : State::done);
  }

  /// Fills in the next group and its pass, or returns false if none is left.
  [[gnu::cold]] bool next(FusionGroup& group, Pass& pass) {
    for (;;) {
      for (const int n : deferred_) state_[n] = State::waiting;
      deferred_.truncate(0);
      int blocked = none;
      Outcome outcome = Outcome::blocked;
      while (outcome == Outcome::blocked) {
        const int seed = choose_seed();
        if (seed == none) break;
        outcome = form_pass(seed, group, pass);
        if (blocked == none) blocked = seed;
      }
      if (blocked == none || outcome == Outcome::formed) return blocked != none;
      if (outcome == Outcome::blocked) graph_.nodes[blocked].buffered = true;
    }
  }

  /// Whether a reduction that has an online form had to start a pass of its own, apart from the reduction that it
  /// depends on.
  bool wants_online_form() const { return wants_online_form_; }

 private:
  enum class State : std::uint8_t { waiting, deferred, done };
  enum class Outcome : std::uint8_t { formed, blocked, graph_changed };
  /// When the back end is asked about a growing group.
  enum class Check : bool { at_the_end, each_node };

  const Node& node_at(int n) const { return graph_.nodes[n]; }

  /// Resets the nodes, and makes some of a chain that no pass could hold stored ones. Found one at a time, each of
  /// those would cost a search.
  [[gnu::cold]] static const Graph& prepared(Graph& graph) {
    InlineVector<int, 32> depths;
    for (Node& node : graph.nodes) {
      int depth = 1;
      for (const Input& input : graph.inputs(node)) {
        if (input.producer != none && depths[input.producer] >= depth) depth = depths[input.producer] + 1;
      }
      node.stored |= depth == max_steps / 2;
      depths.push_back(node.stored ? 0 : depth);
      node.pending_readers = node.readers;
      node.placed = !node.live();
    }
    return graph;
  }

  /// Returns the smallest ready node that is not deferred. Small nodes go first, so that more can join the pass of a
  /// large one and share its reads.
  [[gnu::cold]] int choose_seed() {
    int seed = ready_.next_by_size(none);
    for (; seed != none && node_at(seed).is_piecewise(); seed = ready_.next_by_size(none)) {
      state_[seed] = State::done;
      set_placed(seed, true);
    }
    while (seed != none && state_[seed] == State::deferred) seed = ready_.next_by_size(seed);
    if (seed == none || !node_at(seed).info->engine) return seed;
    // A large reduction, such as a bias's gradient, would otherwise keep its input until all smaller work is done.
    constexpr int lookahead = 8;
    for (int n = ready_.next_by_size(seed), count = 0; n != none && count < lookahead;
         n = ready_.next_by_size(n), ++count) {
      if (state_[n] != State::deferred && frees_memory(node_at(n))) return n;
    }
    return seed;
  }

  /// Whether a node is the last reader of a result that is larger than its own.
  [[gnu::cold]] bool frees_memory(const Node& node) const {
    for (const Input& input : graph_.inputs(node)) {
      if (input.producer == none) continue;
      const Node& producer = node_at(input.producer);
      if (producer.stored && producer.pending_readers == 1 && producer.result_bytes() > node.result_bytes())
        return true;
    }
    return false;
  }

  /// Notes that a stored node has joined the group, or has left it.
  [[gnu::cold]] void set_placed(int n, bool placed) {
    graph_.nodes[n].placed = placed;
    count_reads(n, placed ? -1 : 1);
    ready_.update(n);
  }

  /// Adds `change` to the pending readers of the producers of `n`, and goes on through those that this makes needed or
  /// needless.
  [[gnu::cold]] void count_reads(int n, int change) {
    for (const Input& input : graph_.inputs(node_at(n))) {
      if (input.producer == none) continue;
      Node& producer = graph_.nodes[input.producer];
      const bool ran_later = producer.runs_later();
      producer.pending_readers += change;
      if (producer.runs_later() != ran_later) count_reads(input.producer, change);
    }
  }

  /// Takes the group back to its first `size` members, and the dimensions that were then untiled.
  [[gnu::cold]] void shrink(FusionGroup& group, int size, DimSet untiled) {
    for (int m = group.members.size() - 1; m >= size; --m) {
      if (node_at(group.members[m].node).placed) set_placed(group.members[m].node, false);
    }
    group.members.truncate(size);
    group.untiled = untiled;
  }

  /// Grows a group from `seed` and lowers it to `pass`. If a member would overwrite something too early, that member is
  /// deferred and the group is grown again without it.
  [[gnu::cold]] Outcome form_pass(int seed, FusionGroup& group, Pass& pass) {
    ready_.start_group(seed);
    group = FusionGroup();
    group.domain = node_at(seed).domain;
    DimMap identity;
    for (int d = 0; d < group.domain.size(); ++d) identity.to[d] = static_cast<std::int8_t>(d);
    const bool was_added = add(group, seed, identity) != none;
    if (was_added) set_placed(seed, true);
    if (!was_added || !fits(group, pass)) {
      const int producer = was_added ? member_to_store(graph_, group, pass.has_axes) : producer_to_store(graph_, seed);
      shrink(group, 0, 0);
      graph_.nodes[producer].stored = true;
      ready_.update(producer);
      return Outcome::graph_changed;
    }
    const int size = group.members.size();
    for (;;) {
      fill(group, seed, pass);
      const int writer = hazards_.premature_writer(group);
      if (writer == none) break;
      state_[writer] = State::deferred;
      deferred_.push_back(writer);
      shrink(group, writer == seed ? 0 : size, 0);
      if (writer == seed) return Outcome::blocked;
      lower(group, pass);
    }
    store_costly_values(group, pass);
    for (const Member& member : group.members) {
      if (node_at(member.node).stored) state_[member.node] = State::done;
    }
    wants_online_form_ |= node_at(seed).has_online_form;
    return Outcome::formed;
  }

  /// Grows a group that holds only the seed and its producers, and is lowered to `pass` already.
  [[gnu::cold]] void fill(FusionGroup& group, int seed, Pass& pass) {
    const int size = group.members.size();
    grow(group, seed, Check::at_the_end);
    if (group.members.size() == size) return;
    // A long graph always offers more than a pass can hold. Asking about each node would lower it a hundred times.
    while (!lower(group, pass)) {
      int kept = static_cast<int>(max(size, 7 * group.members.size() / 8));
      while (!node_at(group.members[kept - 1].node).stored) --kept;
      shrink(group, kept, group.members[kept - 1].untiled);
    }
    if (group.members.size() == size || predicate_.accepts(pass)) return;
    shrink(group, size, 0);
    grow(group, seed, Check::each_node);
    lower(group, pass);
  }

  /// Makes the pass also store those of its values that are worth it, if a later pass needs them and there is room.
  [[gnu::cold]] void store_costly_values(const FusionGroup& group, Pass& pass) {
    // Readers go first, so that a value is not stored if only they needed it.
    InlineVector<int, 16> stored;
    for (int m = group.members.size() - 1; m >= 0; --m) {
      const int n = group.members[m].node;
      Node& node = graph_.nodes[n];
      if (!node.is_worth_storing || node.stored || !node.runs_later() || !group.computes_once(group.members[m]))
        continue;
      node.stored = true;
      set_placed(n, true);
      stored.push_back(n);
    }
    if (stored.empty() || fits(group, pass)) return;
    for (int s = stored.size() - 1; s >= 0; --s) {
      graph_.nodes[stored[s]].stored = false;
      set_placed(stored[s], false);
    }
    lower(group, pass);
  }

  /// Returns false if the group exceeds the limits of a pass.
  [[gnu::cold]] bool lower(const FusionGroup& group, Pass& pass) const {
    pass = Pass();
    return Lowering(graph_, group, pass).run();
  }

  /// Lowers `group` to `pass`, and returns whether the back end can run that.
  [[gnu::cold]] bool fits(const FusionGroup& group, Pass& pass) const {
    return lower(group, pass) && (pass.steps.size() == 1 || predicate_.accepts(pass));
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

  /// Adds the pending nodes that fit to the group, in topological order. Reductions over other dimensions than the
  /// seed's are tried last, so that they do not crowd out the nodes that complete the seed's expression.
  [[gnu::cold]] void grow(FusionGroup& group, int seed, Check check) {
    if (group.domain.numel() == 0 || node_at(seed).info->outline.has_effects) return;
    // After this many refusals in a row, the pass is probably full. A long graph always has that many candidates, and
    // asking about them would be most of its planning.
    const int max_refusals = graph_.nodes.size() <= 2048 ? 32 : 3;
    DimSet preferred = node_at(seed).reduced;
    for (const bool any_reduction : {false, true}) {
      int refusals = 0;
      for (int n = ready_.next_candidate(none);
           n != none && group.members.size() < max_steps && refusals < max_refusals; n = ready_.next_candidate(n)) {
        if (!ready_.contains(n) || state_[n] == State::deferred) continue;
        Candidate candidate{n, any_reduction ? 0 : preferred, check};
        if (map_dims(group, candidate, 0, 0, true) ||
            (candidate.tries == 0 && map_dims(group, candidate, 0, 0, false))) {
          refusals = 0;
          if (preferred == 0) preferred = mapped_dims(candidate.dims, node_at(n).reduced);
        } else {
          refusals += candidate.refusals;
        }
      }
    }
  }

  struct Candidate {
    int node;
    DimSet only_reducing;  // If not 0, a reduction may join only if it reduces these dimensions of the group.
    Check check;
    DimMap dims = {};
    int tries = 0;
    int refusals = 0;
  };

  /// Searches, by backtracking, for a map from the candidate's dimensions (from `dim` on) to unused dimensions of the
  /// group that have the same extents. Returns true once the candidate has joined. `in_order` rules out permutations.
  [[gnu::cold]] bool map_dims(FusionGroup& group, Candidate& candidate, int dim, DimSet used, bool in_order) {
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

  [[gnu::cold]] bool try_to_join(FusionGroup& group, Candidate& candidate, DimSet used) {
    const Node& node = node_at(candidate.node);
    const DimSet reduced = mapped_dims(candidate.dims, node.reduced);
    if (reduced != 0 && candidate.only_reducing != 0 && reduced != candidate.only_reducing) return false;
    // An argmin counts its index in the order of its own dimensions, and a pass counts in the seed's, so the two must
    // agree.
    for (int d = 1; d < node.domain.size() && node.info->needs_order; ++d) {
      if (candidate.dims.to[d] < candidate.dims.to[d - 1]) return false;
    }
    const int size = group.members.size();
    const DimSet untiled = group.untiled;
    const int m = add(group, candidate.node, candidate.dims);
    const DimSet missing = first_members(group.domain.size()) & ~used;
    if (m != none && (missing == 0 || group.members[m].follows_stored)) {
      group.untiled |= missing;  // Otherwise several tiles would write the same result.
      group.members[m].untiled = group.untiled;
      set_placed(candidate.node, true);
      Pass pass;
      if (candidate.check == Check::at_the_end || fits(group, pass)) return true;
      candidate.refusals = 1;
    }
    // A group that overflows is surely close to full.
    if (m == none && group.members.size() == max_steps) candidate.refusals = 8;
    shrink(group, size, untiled);
    return false;
  }

  Graph& graph_;
  FusionPredicate predicate_;
  Hazards hazards_;
  ReadyList ready_;
  InlineVector<State, 32> state_;
  InlineVector<int, 8> deferred_;
  bool wants_online_form_ = false;
};

}  // namespace tensorkit::detail
