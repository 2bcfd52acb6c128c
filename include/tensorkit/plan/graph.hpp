#pragma once

// The first phase of planning: turns the stages of one evaluation into a dataflow graph, and simplifies it. A stage is
// a pointwise formula over an iteration space (its domain), perhaps followed by a reduction. The graph lists one node
// for each, in topological order. Four rewrites give fusion more to work with:
//
//   Common subexpression elimination   Equal stages over equal inputs become one node.
//   Copy propagation                   A reader of a plain copy, as `reshape` makes, reads the source if strides allow.
//   Copy elision                       If an output only copies a stage's result, that stage writes the output itself.
//   Dimension splitting                If a result of shape (6) is read as (2, 3), its domain becomes (2, 3) too.
//
// Planning is not a template. It is marked cold, which keeps it from being inlined into each expression.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <optional>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// Stands for an absent index.
inline constexpr int none = -1;

/// One output of an evaluation: a pointwise stage whose result goes to the caller's memory.
struct Request {
  const StageInfo* info;
  const Shape* shape;
  const Binding* slots;
  const Param* params;
  Access target;
  /// Copies the output from a temporary, if it cannot be written in place. Null if the target is newly allocated and so
  /// overlaps no input, not even an empty one whose address happens to lie inside it.
  const Copier* copier = nullptr;
  /// Records the write, so that older expressions over the target can be refused. Null if there can be no such
  /// expression.
  WriteLog* log = nullptr;
  /// After outputs have been split, the index of the request that this is a part of.
  int part_of = none;
};

struct RequestList {
  const Request* first;
  int count;
  /// Holds the requests, if they are not the caller's.
  std::shared_ptr<const void> owner;
};

/// What one slot of a node's formula reads. `producer` is the node that computes it, if any does.
struct Input : Access {
  int producer = none;
};

/// A stage in the graph. Dimensions of extent 1 are dropped from its domain, but a reduction keeps one if it would
/// otherwise have nothing to reduce.
struct Node {
  const StageInfo* info = nullptr;
  const char* op = "pointwise";
  const Param* params = nullptr;
  Shape domain;
  DimSet reduced = 0;
  /// The index in the graph's list of the first of this node's inputs, which are consecutive.
  int first_input = 0;
  int input_count = 0;
  int result_size = 0;
  /// The number of inputs that read the result. A node with no readers and no output is dead.
  int readers = 0;
  /// While passes are formed, the number of those inputs whose nodes still run later.
  int pending_readers = 0;
  /// Whether a stored node is in the pass that is being formed, or in an earlier one.
  bool placed = false;
  /// A stored node is computed exactly once, and its result goes to memory if a later pass reads it. Any other node is
  /// pointwise, and is recomputed in each pass that reads it.
  bool stored = false;
  /// Whether a pointwise node should become a stored one in the first pass that computes it.
  bool is_worth_storing = false;
  /// The index of the request whose target this node writes, or `none`.
  int output = none;
  /// The piecewise node in whose temporary this node fills a region, or `none`. `target` is then that region.
  int piece_of = none;
  /// Whether the output goes to a temporary first, because it overlaps an input.
  bool buffered = false;
  /// Whether the output is also read, and so may be written only after every index check of the evaluation has passed.
  bool guarded = false;
  /// Whether the stage has an online form, which this graph did not take.
  bool has_online_form = false;
  Access target;

  /// Such a node is in no pass. Its inputs are its pieces, and it is done when they are.
  bool is_piecewise() const { return info == &piecewise_info; }
  bool has_target() const { return output != none || piece_of != none; }
  bool live() const { return readers > 0 || output != none; }
  /// Whether the node has to run in a pass after the one that is being formed.
  bool runs_later() const { return stored ? !placed : pending_readers > 0; }
  Shape result_shape() const { return reduced_shape(domain, reduced, true); }

  std::int64_t result_bytes() const { return result_shape().numel() * result_size; }

  /// The strides of the result in a temporary: row-major, and 0 along reduced dimensions.
  Shape result_strides() const { return row_major(result_shape()).strides; }
};

/// For each dimension of one domain, the corresponding dimension of another.
struct DimMap {
  std::int8_t to[max_rank] = {none, none, none, none, none, none, none, none};

  bool operator==(const DimMap&) const = default;
};

/// Selects between two ways to compute a reduction that depends on another. The plain form of softmax finds the maximum
/// and then sums exp(x - maximum). Its online form ("online softmax") rescales a running sum whenever the maximum
/// grows, which takes more arithmetic but reads the input only once.
enum class ReductionForm : bool { plain, online };

class Graph {
 public:
  InlineVector<Node, 8> nodes;

  [[gnu::cold]] Graph(const RequestList& requests, ReductionForm form) : form_(form) {
    for (int r = 0; r < requests.count; ++r) {
      const Request& request = requests.first[r];
      if (request.shape->numel() == 0) continue;
      Node node = prepare(request.info, *request.shape, 0, request.slots, request.params);
      node.output = request.part_of == none ? r : request.part_of;
      add_writer(node, request.target, *request.shape);
    }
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

  template <class T>
  struct Range {
    T* first;
    T* last;
    T* begin() const { return first; }
    T* end() const { return last; }
  };

  Range<const Input> inputs(const Node& node) const {
    return {&inputs_[node.first_input], &inputs_[node.first_input] + node.input_count};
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
  Range<Input> edit_inputs(const Node& node) {
    return {&inputs_[node.first_input], &inputs_[node.first_input] + node.input_count};
  }

  [[gnu::cold]] static Shape without_unit_dims(const Shape& strides, const Shape& domain, const Node& node) {
    Shape result;
    for (int d = 0; d < domain.size(); ++d) {
      if (domain[d] != 1) result.push_back(strides[d]);
    }
    if (result.size() < node.domain.size()) result.push_back(0);
    return result;
  }

  /// Adds a stage's producers and inputs to the graph, and returns its node without adding that.
  [[gnu::cold]] Node prepare(const StageInfo* info, const Shape& domain, DimSet reduced, const Binding* slots,
                             const Param* params) {
    Node node;
    node.info = info;
    node.params = params;
    for (int d = 0; d < domain.size(); ++d) {
      if (domain[d] == 1) continue;
      if (contains(reduced, d)) node.reduced |= 1U << node.domain.size();
      node.domain.push_back(domain[d]);
    }
    if (info->state_size != 0 && node.reduced == 0) {
      node.reduced = 1U << node.domain.size();
      node.domain.push_back(1);
    }
    InlineVector<int, 32> producers;
    for (int s = 0; s < info->outline.slots; ++s) {
      producers.push_back(slots[s].source == Access::Source::stage ? add(*slots[s].stage()) : none);
    }
    node.first_input = inputs_.size();
    node.input_count = info->outline.slots;
    for (int s = 0; s < info->outline.slots; ++s) {
      Input input{slots[s], producers[s]};
      input.strides = without_unit_dims(input.strides, domain, node);
      if (input.producer != none) propagate_copy(input, node.domain);
      inputs_.push_back(input);
    }
    return node;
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
      inputs_.push_back(input);
    }
    seen_.insert(bits_of_address(&stage), nodes.size());
    return nodes.push_back(node);
  }

  /// Returns the index of the node that computes `stage`, and adds one unless an equal node exists.
  [[gnu::cold]] int add(const StageNode& stage) {
    if (stage.online_form && form_ == ReductionForm::online) return add(*stage.online_form);
    if (const int seen = seen_.find(bits_of_address(&stage)); seen != IndexTable::absent) return seen;
    if (!stage.regions.empty()) return add_piecewise(stage);
    Node node = prepare(stage.info, stage.domain, stage.reduced, stage.slots.data(), stage.params.data());
    node.op = stage.op;
    node.has_online_form = stage.online_form != nullptr;
    node.result_size = stage.result_size;
    node.stored = stage.stored || node.reduced != 0;
    const Hash hash = hash_of(node);
    int index = by_value_.find(hash, [&](int n) { return same_value(nodes[n], node); });
    if (index == IndexTable::absent) {
      index = nodes.push_back(node);
      by_value_.insert(hash, index);
    } else {
      inputs_.truncate(node.first_input);
    }
    seen_.insert(bits_of_address(&stage), index);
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
      const Input& x = inputs_[a.first_input + s];
      const Input& y = inputs_[b.first_input + s];
      if (x.producer != y.producer || static_cast<const Access&>(x) != static_cast<const Access&>(y)) return false;
    }
    return true;
  }

  /// If the producer of `input` is a plain copy, redirects the input to the copy's source, provided that strides can
  /// express the same elements.
  [[gnu::cold]] void propagate_copy(Input& input, const Shape& domain) const {
    const Node& copy = nodes[input.producer];
    if (!copy.info->is_copy() || copy.stored || copy.domain.numel() == 0) return;
    Input direct = inputs_[copy.first_input];
    if (direct.size != input.size) return;
    const Shape logical = copy.result_strides();
    if (direct.strides == logical) {
      direct.origin += input.origin;
      direct.strides = input.strides;
    } else {
      const std::optional<ViewMap> map = input.addressed ? std::nullopt : input.as_view_of(copy.domain, domain);
      if (!map) return;
      direct.apply(*map);
    }
    direct.addressed = input.addressed;
    direct.reach = input.reach;
    input = direct;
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
    const Input& input = inputs_[copy.first_input];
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
  InlineVector<Input, 16> inputs_;
  /// The node of each stage, by its address, and the nodes that others may be merged with, by their hashes.
  IndexTable seen_;
  IndexTable by_value_;
};

}  // namespace tensorkit::detail
