#pragma once

// The stages of one evaluation as a flat list, producers first, with equal stages merged and needless copies gone.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/expr/stage.hpp>

namespace tensorkit::detail {

inline constexpr int none = -1;

/// One output of an evaluation: a map whose result goes to the caller's memory.
struct Request {
  const StageInfo* info;
  const Shape* shape;
  const Binding* slots;
  const Word* words;
  Access target;
  /// Null if the target is new memory, which overlaps no input, even an empty one whose address happens to lie in it.
  const Copier* copier = nullptr;
  /// Null if no expression could see the write.
  WriteLog* log = nullptr;
};

struct Input : Access {
  int producer = none;
  const Storage* storage = nullptr;
};

/// A stage over a domain that has no dimension of extent 1, unless that is all it reduces.
struct Node {
  const StageInfo* info = nullptr;
  const char* op = "pointwise";
  const Word* words = nullptr;
  Shape domain;
  DimSet reduced = 0;
  int first_input = 0;
  int result_size = 0;
  /// How many inputs read the result. A node without readers or output is not run.
  int readers = 0;
  /// A stored node runs once. Any other is a map that runs inside each pass that reads it.
  bool stored = false;
  int output = none;
  /// The output overlaps an input, and goes to a temporary first.
  bool diverted = false;
  /// The output is also read, so it may be written only once every check of the evaluation has passed.
  bool guarded = false;
  bool has_standalone = false;
  Access target;

  bool live() const { return readers > 0 || output != none; }
  Shape result_shape() const { return reduced_shape(domain, reduced, true); }

  std::int64_t result_bytes() const { return result_shape().numel() * result_size; }

  /// Row-major, and 0 along reduced dimensions.
  Shape result_strides() const {
    Access access;
    access.set_strides(result_shape(), row_major_strides(result_shape()));
    return access.strides;
  }
};

/// For each dimension of one domain, the dimension of another that it stands for.
struct DimMap {
  std::int8_t to[max_rank] = {none, none, none, none, none, none, none, none};

  bool operator==(const DimMap&) const = default;
};

/// Which form to take of a stage that has a standalone one.
enum class Forms : bool { usual, standalone };

class Graph {
 public:
  InlineVector<Node, 8> nodes;

  [[gnu::cold]] Graph(const Request* requests, int count, Forms forms) : forms_(forms) {
    for (int r = 0; r < count; ++r) {
      const Request& request = requests[r];
      if (request.shape->numel() == 0) continue;
      Node node = prepare(request.info, *request.shape, 0, request.slots, request.words);
      node.stored = true;
      node.result_size = request.target.size;
      node.output = r;
      node.target = request.target;
      node.target.strides = without_unit_dims(request.target.strides, *request.shape, node);
      nodes.push_back(node);
    }
    count_readers();
    if (seen_.empty()) return;
    for (Node& node : nodes) {
      if (node.output != none && node.info->is_copy()) hand_output_to_producer(node);
    }
    while (split_for_a_reshape()) {
    }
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
    return {&inputs_[node.first_input], &inputs_[node.first_input] + node.info->outline.slots};
  }

  /// If `input` shows all of its producer's result, dimension for dimension: the reader's dimension for each that the
  /// producer keeps. Only then can the two share a pass.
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
  struct Seen {
    const StageNode* stage;
    int node;
  };

  Range<Input> edit_inputs(const Node& node) {
    return {&inputs_[node.first_input], &inputs_[node.first_input] + node.info->outline.slots};
  }

  [[gnu::cold]] static Shape without_unit_dims(const Shape& strides, const Shape& domain, const Node& node) {
    Shape result;
    for (int d = 0; d < domain.size(); ++d) {
      if (domain[d] != 1) result.push_back(strides[d]);
    }
    if (result.size() < node.domain.size()) result.push_back(0);
    return result;
  }

  /// Adds a stage's producers and inputs, and returns its node.
  [[gnu::cold]] Node prepare(const StageInfo* info, const Shape& domain, DimSet reduced, const Binding* slots,
                             const Word* words) {
    Node node;
    node.info = info;
    node.words = words;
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
    for (int s = 0; s < info->outline.slots; ++s) {
      Input input{slots[s], producers[s], slots[s].source == Access::Source::memory ? slots[s].storage() : nullptr};
      input.strides = without_unit_dims(input.strides, domain, node);
      if (input.producer != none) read_past_copy(input, node.domain);
      inputs_.push_back(input);
    }
    return node;
  }

  [[gnu::cold]] int add(const StageNode& stage) {
    if (stage.standalone && forms_ == Forms::standalone) return add(*stage.standalone);
    for (const Seen& seen : seen_) {
      if (seen.stage == &stage) return seen.node;
    }
    Node node = prepare(stage.info, stage.domain, stage.reduced, stage.slots.data(), stage.words.data());
    node.op = stage.op;
    node.has_standalone = stage.standalone != nullptr;
    node.result_size = stage.result_size;
    node.stored = stage.stored || node.reduced != 0;
    int index = 0;
    while (index < nodes.size() && !same_value(nodes[index], node)) ++index;
    if (index == nodes.size()) {
      nodes.push_back(node);
    } else {
      inputs_.truncate(node.first_input);
    }
    seen_.push_back({&stage, index});
    return index;
  }

  [[gnu::cold]] bool same_value(const Node& a, const Node& b) const {
    if (a.info != b.info || a.output != none || a.domain != b.domain || a.reduced != b.reduced ||
        a.result_size != b.result_size || a.stored != b.stored ||
        std::memcmp(a.words, b.words, sizeof(Word) * static_cast<std::size_t>(a.info->words)) != 0) {
      return false;
    }
    for (int s = 0; s < a.info->outline.slots; ++s) {
      const Input& x = inputs_[a.first_input + s];
      const Input& y = inputs_[b.first_input + s];
      if (x.producer != y.producer || static_cast<const Access&>(x) != static_cast<const Access&>(y)) return false;
    }
    return true;
  }

  /// Makes an input read what its producer only copies, if strides can say so.
  [[gnu::cold]] void read_past_copy(Input& input, const Shape& domain) const {
    const Node& copy = nodes[input.producer];
    if (!copy.info->is_copy() || copy.stored || copy.domain.numel() == 0) return;
    Input direct = inputs_[copy.first_input];
    if (direct.size != input.size) return;
    const Shape logical = copy.result_strides();
    if (direct.strides == logical) {
      direct.origin += input.origin;
      direct.strides = input.strides;
    } else if (input.addressed || !compose(direct, copy.domain, input, domain)) {
      return;
    }
    direct.addressed = input.addressed;
    direct.reach = input.reach;
    input = direct;
  }

  /// Turns `source`, over `shape`, into `view` of it. Fails if a dimension of the view crosses one of the source's.
  [[gnu::cold]] static bool compose(Access& source, const Shape& shape, const Access& view, const Shape& view_shape) {
    const Shape logical = row_major_strides(shape);
    Shape low = shape;
    for (int k = 0; k < shape.size(); ++k) {
      low[k] = view.origin / logical[k] % shape[k];
      source.origin += low[k] * source.strides[k];
    }
    Shape high = low;
    Shape strides = view.strides;
    for (int d = 0; d < view_shape.size(); ++d) {
      if (strides[d] == 0) continue;
      int k = 0;
      while (logical[k] > magnitude(strides[d])) ++k;
      const std::int64_t step = strides[d] / logical[k];
      (step < 0 ? low : high)[k] += step * (view_shape[d] - 1);
      if (strides[d] % logical[k] != 0 || low[k] < 0 || high[k] >= shape[k]) return false;
      strides[d] = step * source.strides[k];
    }
    source.strides = strides;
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

  /// If an output only copies a result that nothing else reads, its producer writes there instead.
  [[gnu::cold]] void hand_output_to_producer(Node& copy) {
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

  /// Where a reader sees a result under another shape, splits one dimension of either so that they come closer.
  [[gnu::cold]] bool split_for_a_reshape() {
    for (Node& reader : nodes) {
      if (!reader.live() || reader.domain.numel() == 0) continue;
      for (const Input& input : inputs(reader)) {
        if (input.producer == none || input.addressed || input.origin != 0) continue;
        Node& producer = nodes[input.producer];
        const Shape made = producer.result_strides();
        if (split_at_any(reader, input.strides, made) || split_at_any(producer, made, input.strides)) return true;
      }
    }
    return false;
  }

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

  /// The result stays the same row-major array, so other readers are not affected.
  [[gnu::cold]] void split(Node& node, int dim, std::int64_t inner) {
    ViewMap map;
    map.add_unchanged(node.domain, 0, dim);
    map.add(node.domain[dim] / inner, dim, inner);
    map.add(inner, dim);
    map.add_unchanged(node.domain, dim + 1, node.domain.size());
    node.domain = map.shape;
    node.reduced = (node.reduced & first_members(dim + 1)) | ((node.reduced >> dim) << (dim + 1));
    for (Input& input : edit_inputs(node)) input.apply(map);
    if (node.output != none) node.target.apply(map);
  }

  Forms forms_;
  InlineVector<Input, 16> inputs_;
  InlineVector<Seen, 16> seen_;
};

}  // namespace tensorkit::detail
