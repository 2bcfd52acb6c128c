#pragma once

// Decides what to do with a pointwise result that is read in part, as through a slice.
//
// It can be stored whole, or it can be restricted: each view then gets a node that computes only that view, and that
// fuses with its reader. Restricting is free if the views are disjoint and nothing needs the whole. Otherwise it
// computes elements again, which pays only for a cheap value. Nodes are decided from the last to the first, so all the
// views of a result are known when its turn comes, including those that restricting its readers has made.

#include <cstdint>
#include <optional>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/plan/dataflow.hpp>
#include <tensorkit/plan/prices.hpp>

namespace tensorkit::detail {

class PartialReads {
 public:
  [[gnu::cold]] static void resolve(Dataflow& graph) {
    PartialReads reads(graph);
    const int count = graph.nodes.size();
    for (int n = count - 1; n >= 0; --n) reads.decide(n);
    if (graph.nodes.size() > count) reads.sort();
  }

 private:
  /// Each view takes a node for each stage behind it, so more than this many count as if they all overlapped.
  static constexpr int max_free_views = 16;

  /// One input that shows a part of a result.
  struct Read {
    int input;
    int reader;
    /// The previous read of the same result.
    int previous;
  };

  struct Demand {
    bool is_needed_whole = false;
    int last_read = none;
    /// The nodes that compute parts of the result, which are consecutive.
    int first_part = 0;
    int part_count = 0;
  };

  /// A distinct view among the reads of one result.
  struct View {
    Access access;
    ViewMap map;
  };

  explicit PartialReads(Dataflow& graph) : graph_(graph), demands_(graph.nodes.size(), {}) {}

  Shape shape_of(const Read& read) const {
    return reduced_shape(graph_.nodes[read.reader].domain, graph_.all_inputs[read.input].broadcast_dims(), true);
  }

  [[gnu::cold]] void note_reads(int reader) {
    const Node& node = graph_.nodes[reader];
    for (int i = node.first_input; i < node.first_input + node.input_count; ++i) {
      const Input& input = graph_.all_inputs[i];
      if (input.producer == none) continue;
      const Node& producer = graph_.nodes[input.producer];
      Demand& demand = demands_[input.producer];
      const Read read{i, reader, demand.last_read};
      if (!input.addressed && producer.is_restrictable() && node.domain.numel() > 0 &&
          shape_of(read).numel() < producer.domain.numel() && input.as_view_of(producer.domain, shape_of(read))) {
        demand.last_read = reads_.push_back(read);
      } else {
        demand.is_needed_whole = true;
      }
    }
  }

  [[gnu::cold]] void decide(int n) {
    Demand& demand = demands_[n];
    if (demand.last_read != none && !restrict_if_cheaper(n)) demand.is_needed_whole = true;
    if (demand.is_needed_whole || graph_.nodes[n].output != none) note_reads(n);
  }

  [[gnu::cold]] bool restrict_if_cheaper(int n) {
    const Node whole = graph_.nodes[n];
    Demand& demand = demands_[n];
    InlineVector<View, 4> views;
    InlineVector<int, 8> view_of_read;
    IndexTable by_origin;
    double shown = 0;
    for (int r = demand.last_read; r != none; r = reads_[r].previous) {
      const Access& access = graph_.all_inputs[reads_[r].input];
      const Shape shape = shape_of(reads_[r]);
      const auto key = static_cast<Hash>(access.origin);
      int v = by_origin.find(key, [&](int k) { return views[k].access == access && views[k].map.shape == shape; });
      if (const std::optional<ViewMap> map = v == none ? access.as_view_of(whole.domain, shape) : std::nullopt) {
        by_origin.insert(key, v = views.push_back({access, *map}));
        shown += static_cast<double>(shape.numel()) / static_cast<double>(whole.domain.numel());
      }
      view_of_read.push_back(v);
    }
    // Both prices are for each element of the whole. Overlapping views read what is in the cache already.
    const double reading = instructions_per_byte * whole.result_size;
    const double repeated = demand.is_needed_whole || views.size() > max_free_views ? shown : shown - 1;
    const double restricting = repeated > 0 ? repeated * (whole.price - reading) : 0;
    if (restricting > price_of_storing(whole.result_size) + reading * (shown < 1 ? shown : 1)) return false;

    demand.first_part = graph_.nodes.size();
    demand.part_count = views.size();
    for (const View& view : views) add_part(whole, view.map);
    const int* v = view_of_read.begin();
    for (int r = demand.last_read; r != none; r = reads_[r].previous) {
      const Shape shape = shape_of(reads_[r]);
      Input& input = graph_.all_inputs[reads_[r].input];
      input.producer = demand.first_part + *v++;
      input.origin = 0;
      input.set_strides(shape, row_major_strides(shape));
    }
    return true;
  }

  [[gnu::cold]] void add_part(const Node& whole, const ViewMap& map) {
    Dataflow::Inputs given;
    for (const Input& source : graph_.inputs(whole)) given.push_back(viewed(source, map));
    Node part = graph_.make_node(whole.info, map.shape, 0, given, whole.params);
    part.op = whole.op;
    part.result_size = whole.result_size;
    note_reads(graph_.nodes.push_back(part));
  }

  /// Restores the topological order, by moving the parts of each node to just after it.
  [[gnu::cold]] void sort() {
    const InlineVector<Node, 8> unsorted = graph_.nodes;
    InlineVector<int, 16> places(unsorted.size(), none);
    graph_.nodes.truncate(0);
    for (int n = 0; n < demands_.size(); ++n) {
      places[n] = graph_.nodes.push_back(unsorted[n]);
      for (int p = demands_[n].first_part; p < demands_[n].first_part + demands_[n].part_count; ++p)
        places[p] = graph_.nodes.push_back(unsorted[p]);
    }
    for (Node& node : graph_.nodes) node.piece_of = node.piece_of == none ? none : places[node.piece_of];
    for (Input& input : graph_.all_inputs) input.producer = input.producer == none ? none : places[input.producer];
  }

  Dataflow& graph_;
  /// One for each node that the graph had at first.
  InlineVector<Demand, 16> demands_;
  InlineVector<Read, 8> reads_;
};

}  // namespace tensorkit::detail
