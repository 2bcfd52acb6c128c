#pragma once

// The first phase of planning: turns the stages of one evaluation into a dataflow graph, and simplifies it. A stage is
// a pointwise formula over an iteration space (its domain), perhaps followed by a reduction. The graph lists one node
// for each, in topological order. Five rewrites give fusion more to work with:
//
//   Common subexpression elimination   Equal stages over equal inputs become one node.
//   Copy propagation                   A reader of a plain copy, as `reshape` makes, reads the source if strides allow.
//   Restriction                        A reader of a slice gets a node that computes only that (partial_reads.hpp).
//   Copy elision                       If an output only copies a stage's result, that stage writes the output itself.
//   Dimension splitting                If a result of shape (6) is read as (2, 3), its domain becomes (2, 3) too.
//
// Planning is not a template. It is marked cold, which keeps it from being inlined into each expression.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/dataflow.hpp>
#include <tensorkit/plan/node.hpp>
#include <tensorkit/plan/partial_reads.hpp>

namespace tensorkit::detail {

/// Selects between two ways to compute a reduction that depends on another. The plain form of softmax finds the maximum
/// and then sums exp(x - maximum). Its online form ("online softmax") rescales a running sum whenever the maximum
/// grows, which takes more arithmetic but reads the input only once.
enum class ReductionForm : bool { plain, online };

class Graph : public Dataflow {
 public:
  [[gnu::cold]] Graph(const RequestList& requests, ReductionForm form) : form_(form) {
    for (int r = 0; r < requests.count; ++r) {
      const Request& request = requests.first[r];
      if (request.shape->numel() == 0) continue;
      for (int s = 0; s < request.info->outline.slots; ++s) add_with_producers(request.slots[s]);
      Node node = prepare(request.info, *request.shape, 0, request.slots, request.params);
      node.output = request.part_of == none ? r : request.part_of;
      add_writer(node, request.target, *request.shape);
    }
    PartialReads::resolve(*this);
    count_readers();
    for (Node& node : nodes) {
      if (node.output != none && node.info->is_copy()) elide_output_copy(node);
    }
    while (split_for_reshapes()) {
    }
    // A result that is read out of order, or only in part, cannot be computed within its reader's pass.
    for (const Node& node : nodes) {
      for (const Input& input : inputs(node)) {
        if (node.live() && input.producer != none && !match(node, input)) nodes[input.producer].stored = true;
      }
    }
  }

  /// Maps each dimension that the producer of `input` keeps to a dimension of `reader`. This succeeds only if the input
  /// is the producer's entire result, perhaps permuted or broadcast. Only then can the two nodes share a pass.
  [[gnu::cold]] std::optional<DimMap> match(const Node& reader, const Input& input) const {
    const Node& producer = nodes[input.producer];
    if (input.addressed || input.origin != 0 || reader.domain.numel() == 0 || producer.domain.numel() == 0) return {};
    const Shape strides = producer.result_strides();
    DimMap map;
    std::int64_t covered = 1;
    for (int d = 0; d < reader.domain.size(); ++d) {
      if (input.strides[d] == 0) continue;
      int k = 0;
      while (k < strides.size() && strides[k] != input.strides[d]) ++k;
      if (k == strides.size() || producer.domain[k] != reader.domain[d] || map.to[k] != none) return {};
      map.to[k] = static_cast<std::int8_t>(d);
      covered *= reader.domain[d];
    }
    return covered == producer.result_shape().numel() ? std::optional(map) : std::nullopt;
  }

 private:
  /// The stage that stands for the one that `slot` reads, in the chosen form. Null if the slot reads none.
  [[gnu::cold]] const StageNode* stage_of(const Binding& slot) const {
    const StageNode* stage = slot.source == Access::Source::stage ? slot.stage() : nullptr;
    while (stage && stage->online_form && form_ == ReductionForm::online) stage = stage->online_form.get();
    return stage;
  }

  /// Adds the stage that `root` reads, after those that it depends on. The depth-first search keeps a stack of its own,
  /// since a graph may be deeper than a thread's stack.
  [[gnu::cold]] void add_with_producers(const Binding& root) {
    struct Visit {
      const StageNode* stage;
      bool has_producers;
    };
    InlineVector<Visit, 32> stack;
    const auto push = [&](const Binding* slots, std::size_t count) {
      while (count > 0) {
        if (const StageNode* const stage = stage_of(slots[--count])) stack.push_back({stage, false});
      }
    };
    for (push(&root, 1); !stack.empty();) {
      const auto [stage, has_producers] = stack.pop_back();
      if (seen_.contains(bits_of_address(stage))) continue;
      if (has_producers) {
        seen_.insert(bits_of_address(stage), stage->regions.empty() ? add(*stage) : add_piecewise(*stage));
        continue;
      }
      stack.push_back({stage, true});
      if (stage->regions.empty()) push(stage->slots.data(), stage->slots.size());
      // The formula of each piece writes its region directly, so the piece's own stage needs no node.
      for (std::size_t p = stage->regions.size(); p-- > 0;) {
        const StageNode& piece = *stage->slots[p].stage();
        push(piece.slots.data(), piece.slots.size());
      }
    }
  }

  /// Adds a stage's inputs to the graph, and returns its node without adding that. Its producers must have been added.
  [[gnu::cold]] Node prepare(const StageInfo* info, const Shape& domain, DimSet reduced, const Binding* slots,
                             const Param* params) {
    Inputs given;
    for (const Binding* slot = slots; slot != slots + info->outline.slots; ++slot) {
      const StageNode* const stage = stage_of(*slot);
      given.push_back({*slot, stage ? seen_.find(bits_of_address(stage)) : none});
    }
    return make_node(info, domain, reduced, given, params);
  }

  /// Adds a node that writes its result to `target`, a view of `shape`, and returns its index.
  [[gnu::cold]] int add_writer(Node& node, const Access& target, const Shape& shape) {
    node.stored = true;
    node.result_size = target.size;
    node.target = target;
    node.target.strides = without_unit_dims(target.strides, shape, node);
    return nodes.push_back(node);
  }

  /// Adds a node for each piece, and then one for the temporary that they fill. Returns the index of that.
  [[gnu::cold]] int add_piecewise(const StageNode& stage) {
    InlineVector<int, 32> pieces;
    for (const Region& region : stage.regions) {
      const StageNode& source = *stage.slots[static_cast<std::size_t>(pieces.size())].stage();
      Node piece = prepare(source.info, source.domain, 0, source.slots.data(), source.params.data());
      piece.op = source.op;
      pieces.push_back(add_writer(piece, region.view, region.shape));
    }
    Node node = prepare(stage.info, stage.domain, 0, nullptr, nullptr);
    node.input_count = pieces.size();
    node.result_size = stage.result_size;
    node.stored = true;
    for (const int piece : pieces) {
      nodes[piece].piece_of = nodes.size();
      Input input{{}, piece};
      input.addressed = true;  // It is no view, so no rewrite may take it for one.
      all_inputs.push_back(input);
    }
    return nodes.push_back(node);
  }

  /// Returns the index of the node that computes `stage`, and adds one unless an equal node exists.
  [[gnu::cold]] int add(const StageNode& stage) {
    Node node = prepare(stage.info, stage.domain, stage.reduced, stage.slots.data(), stage.params.data());
    node.op = stage.op;
    node.has_online_form = stage.online_form != nullptr;
    node.result_size = stage.result_size;
    node.stored = stage.stored || node.reduced != 0;
    return add_unless_equal(node);
  }

  /// `node` must be the last that was prepared.
  [[gnu::cold]] int add_unless_equal(const Node& node) {
    const Hash hash = hash_of(node);
    int index = by_value_.find(hash, [&](int n) { return same_value(nodes[n], node); });
    if (index == IndexTable::absent) {
      index = nodes.push_back(node);
      by_value_.insert(hash, index);
    } else {
      all_inputs.truncate(node.first_input);
    }
    return index;
  }

  [[gnu::cold]] Hash hash_of(const Node& node) const {
    Hash hash = mixed(bits_of_address(node.info), node.params, node.info->params);
    for (const Input& input : inputs(node)) {
      hash = mixed(mixed(hash, static_cast<Hash>(input.producer)), static_cast<Hash>(input.origin));
    }
    return hash;
  }

  [[gnu::cold]] bool same_value(const Node& a, const Node& b) const {
    if (a.info != b.info || a.domain != b.domain || a.reduced != b.reduced || a.result_size != b.result_size ||
        a.stored != b.stored ||
        std::memcmp(a.params, b.params, sizeof(Param) * static_cast<std::size_t>(a.info->params)) != 0) {
      return false;
    }
    for (int s = 0; s < a.info->outline.slots; ++s) {
      const Input& x = all_inputs[a.first_input + s];
      const Input& y = all_inputs[b.first_input + s];
      if (x.producer != y.producer || static_cast<const Access&>(x) != static_cast<const Access&>(y)) return false;
    }
    return true;
  }

  [[gnu::cold]] void count_readers() {
    for (int n = nodes.size() - 1; n >= 0; --n) {
      if (!nodes[n].live()) continue;
      for (const Input& input : inputs(nodes[n])) {
        if (input.producer != none) ++nodes[input.producer].readers;
      }
    }
  }

  /// If the output node `copy` only copies a result that nothing else reads, makes the producer write the output
  /// instead.
  [[gnu::cold]] void elide_output_copy(Node& copy) {
    const Input& input = all_inputs[copy.first_input];
    if (input.producer == none) return;
    Node& producer = nodes[input.producer];
    const Shape shape = producer.result_shape();
    const bool can_write =
        copy.target.size == producer.info->result_size || copy.info->result_type == producer.info->result_type;
    if (producer.readers != 1 || !can_write || shape.numel() != copy.domain.numel()) return;
    std::optional<Shape> strides;
    if (const std::optional<DimMap> map = match(copy, input)) {
      strides = shape;
      for (int k = 0; k < shape.size(); ++k) (*strides)[k] = map->to[k] == none ? 0 : copy.target.strides[map->to[k]];
    } else if (input.origin == 0 && input.strides == copy.result_strides()) {
      strides = reshaped_strides(copy.domain, copy.target.strides, shape);
    }
    if (!strides || (producer.info->engine && !is_row_major(shape, *strides))) return;
    producer.target = copy.target;
    producer.target.set_strides(shape, *strides);
    producer.result_size = copy.target.size;
    producer.output = copy.output;
    producer.stored = true;
    producer.readers = 0;
    copy.output = none;
  }

  /// Where a result is read under another shape, splits one dimension of the reader or the producer to bring their
  /// shapes closer. Returns false if there is nothing left to split.
  [[gnu::cold]] bool split_for_reshapes() {
    bool has_split = false;
    for (Node& reader : nodes) {
      if (!reader.live() || reader.domain.numel() == 0) continue;
      for (const Input& input : inputs(reader)) {
        if (input.producer == none || input.addressed || input.origin != 0) continue;
        Node& producer = nodes[input.producer];
        if (producer.is_piecewise()) continue;
        const Shape made = producer.result_strides();
        has_split |= split_at_any(reader, input.strides, made) || split_at_any(producer, made, input.strides);
      }
    }
    return has_split;
  }

  /// Splits the first dimension of `node` that can be divided evenly at one of the strides in `boundaries`.
  [[gnu::cold]] bool split_at_any(Node& node, const Shape& strides, const Shape& boundaries) {
    for (int d = 0; d < node.domain.size() && node.domain.size() < max_rank; ++d) {
      const std::int64_t span = strides[d] * node.domain[d];
      for (const std::int64_t at : boundaries) {
        if (strides[d] <= 0 || at <= strides[d] || at >= span || at % strides[d] != 0 || span % at != 0) continue;
        split(node, d, at / strides[d]);
        return true;
      }
    }
    return false;
  }

  /// Splits dimension `dim` in two, of which the second has extent `inner`. The result remains the same row-major
  /// array, so other readers are not affected.
  [[gnu::cold]] void split(Node& node, int dim, std::int64_t inner) {
    ViewMap map;
    map.add_unchanged(node.domain, 0, dim);
    map.add(node.domain[dim] / inner, dim, inner);
    map.add(inner, dim);
    map.add_unchanged(node.domain, dim + 1, node.domain.size());
    node.domain = map.shape;
    node.reduced = (node.reduced & first_members(dim + 1)) | ((node.reduced >> dim) << (dim + 1));
    for (Input& input : edit_inputs(node)) input.apply(map);
    if (node.has_target()) node.target.apply(map);
  }

  ReductionForm form_;
  /// The node of each stage, by its address, and the nodes that others may be merged with, by their hashes.
  IndexTable seen_;
  IndexTable by_value_;
};

}  // namespace tensorkit::detail
