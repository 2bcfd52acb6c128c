#pragma once

// The nodes of one evaluation and their inputs, as the first phase of planning builds and rewrites them.

#include <cstdint>
#include <optional>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/node.hpp>
#include <tensorkit/plan/prices.hpp>

namespace tensorkit::detail {

class Dataflow {
 public:
  using Inputs = InlineVector<Input, 2>;

  template <class T>
  struct Range {
    T* first;
    T* last;
    T* begin() const { return first; }
    T* end() const { return last; }
  };

  /// In topological order.
  InlineVector<Node, 8> nodes;
  InlineVector<Input, 16> all_inputs;

  Range<const Input> inputs(const Node& node) const {
    return {&all_inputs[node.first_input], &all_inputs[node.first_input] + node.input_count};
  }

  Range<Input> edit_inputs(const Node& node) {
    return {&all_inputs[node.first_input], &all_inputs[node.first_input] + node.input_count};
  }

  /// The strides of a view over `domain`, for the node that was made of that domain.
  [[gnu::cold]] static Shape without_unit_dims(const Shape& strides, const Shape& domain, const Node& node) {
    Shape result;
    for (int d = 0; d < domain.size(); ++d) {
      if (domain[d] != 1) result.push_back(strides[d]);
    }
    if (result.size() < node.domain.size()) result.push_back(0);
    return result;
  }

  /// Adds the inputs of a stage, and returns its node without adding that.
  [[gnu::cold]] Node make_node(const StageInfo* info, const Shape& domain, DimSet reduced, Inputs& given,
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
    node.first_input = all_inputs.size();
    node.input_count = given.size();
    node.price = price_of_computing(*info, 1);
    for (Input& input : given) {
      input.strides = without_unit_dims(input.strides, domain, node);
      if (input.producer != none) propagate_copy(input, node.domain);
      all_inputs.push_back(input);
      node.price += price_of(input, node.domain) / static_cast<double>(max(node.domain.numel(), 1));
    }
    return node;
  }

 private:
  /// The price of giving `input` its values: by computing them, or else by storing them and reading them back.
  [[gnu::cold]] double price_of(const Input& input, const Shape& domain) const {
    const double reading = price_of_reading(input, domain);
    if (input.producer == none || input.addressed || nodes[input.producer].stored) return reading;
    const Node& producer = nodes[input.producer];
    const std::int64_t elements = elements_read(input, domain);
    const double computing = producer.price * static_cast<double>(elements);
    const double storing = price_of_storing(elements * producer.result_size) + reading;
    if (elements >= producer.domain.numel()) return producer.is_restrictable() ? computing : computing + storing;
    return producer.is_restrictable() && computing < storing ? computing : storing;
  }

  /// If the producer of `input` is a plain copy, redirects the input to the copy's source, provided that strides can
  /// express the same elements.
  [[gnu::cold]] void propagate_copy(Input& input, const Shape& domain) const {
    const Node& copy = nodes[input.producer];
    if (!copy.info->is_copy() || copy.stored || copy.domain.numel() == 0) return;
    Input direct = all_inputs[copy.first_input];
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
};

}  // namespace tensorkit::detail
