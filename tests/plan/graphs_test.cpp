// Random graphs of stages, with shared results, views, reshapes and outputs that overlap inputs, against plain loops.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "support/plain_array.hpp"
#include "support/testing.hpp"

namespace graphs_test {

using namespace testing;
using std::int64_t;
using tk::Shape;

// A graph is chosen at run time, so all its nodes need one type: a slot that may lead to any of these stages.
const auto as_stage = [](const auto& e) { return e.reshape(e.shape()); };
const auto difference = [](const auto& a, const auto& b) { return as_stage(a - b); };
const auto total = [](const auto& a, const tk::Dims& dims, tk::KeepDim keep) { return tk::sum(a, dims, keep); };
const auto place_of_greatest = [](const auto& a, const tk::Dims& dims, tk::KeepDim keep) {
  return as_stage(tk::cast<double>(tk::argmax(a, dims, keep)));
};
const auto rolled = [](const auto& a, int dim) { return as_stage(tk::roll(a, 1, dim)); };

using Leaf = tk::Lazy<tk::detail::Slot<double>, Backend>;

template <class... Es>
using LeadingTo = tk::Lazy<tk::detail::Slot<double>, Backend, tk::detail::Union<tk::detail::StagesOf<Es>...>>;

template <class = void>
const Leaf& leaf();  // only named in decltype
using Any = LeadingTo<decltype(as_stage(leaf())), decltype(difference(leaf(), leaf())), decltype(rolled(leaf(), 0)),
                      decltype(total(leaf(), 0, tk::keepdim)), decltype(place_of_greatest(leaf(), 0, tk::keepdim))>;

/// An expression, its values, and how it was made.
struct Node {
  Any lazy;
  PlainArray plain;
  std::string text;

  template <class E>
  Node(const E& e, PlainArray values, std::string how)
      : lazy(tk::detail::retyped<Any>(tk::detail::lazy("test", e))), plain(std::move(values)), text(std::move(how)) {}

  const Shape& shape() const { return plain.shape; }
};

/// The element that broadcasting puts at `index`.
double broadcast_at(const PlainArray& x, const Shape& index) {
  Shape own = x.shape;
  for (int d = 0; d < own.size(); ++d) own[d] = own[d] == 1 ? 0 : index[index.size() - own.size() + d];
  return x[own];
}

class RandomGraph {
 public:
  RandomGraph(unsigned seed, int64_t scale, int nodes) : random_(seed) {
    Shape shape;
    for (int rank = 1 + below(3); rank > 0; --rank) shape.push_back(below(2) == 0 ? 4 : 1 + below(6));
    shape[below(shape.size())] *= scale;
    for (unsigned t = 0; t < 2; ++t) {
      const auto plain = PlainArray::random(shape, seed + t);
      tensors_.push_back(plain.tensor<double>());
      nodes_.emplace_back(tensors_.back(), plain, "x" + std::to_string(t));
    }
    for (int count = 2 + below(nodes); count > 0; --count) nodes_.push_back(grown(pick()));
  }

  void check() {
    const Node &a = nodes_.back(), &b = pick(), &c = pick();
    CAPTURE(nodes_[0].shape(), a.text, b.text, c.text);
    // The first two outputs overwrite the inputs where their shapes allow it.
    const auto outs = std::vector{output_for(a, 0), output_for(b, 1), tk::empty<double>(c.shape(), backend)};
    tk::assign(tk::tie(outs[0], outs[1], outs[2]), a.lazy, b.lazy, c.lazy);
    check_array(outs[0], a.plain);
    check_array(outs[1], b.plain);
    check_array(outs[2], c.plain);
  }

 private:
  int below(int64_t limit) { return static_cast<int>(static_cast<int64_t>(random_()) % limit); }

  /// Recent nodes are likelier, so that graphs get deep.
  const Node& pick() {
    return nodes_[static_cast<std::size_t>(
        std::ssize(nodes_) - 1 - below(below(3) == 0 ? std::ssize(nodes_) : std::min<int64_t>(std::ssize(nodes_), 3)))];
  }

  Tensor<double> output_for(const Node& node, std::size_t input) {
    const int64_t room = tensors_[input].numel() - node.shape().numel();
    if (room < 0 || below(4) == 0) return tk::empty<double>(node.shape(), backend);
    const auto part = tensors_[input].flatten().narrow(0, below(room + 1), node.shape().numel()).view(node.shape());
    return below(4) == 0 ? part.flip(0) : part;
  }

  Node grown(const Node& x) {
    const int rank = x.shape().size();
    if (rank == 0) return combined(x);
    const int d = below(rank), e = below(rank);
    const std::string dims = std::to_string(d) + ", " + std::to_string(e);
    const auto moved = [&](const auto& lazy, const std::string& how, const auto& to_source) {
      return Node(lazy, PlainArray::of(lazy.shape(), [&](Shape i) { return to_source(i), x.plain[i]; }), x.text + how);
    };
    const int64_t extent = x.shape()[d];
    switch (below(14)) {
      case 0:
        return moved(x.lazy.transpose(d, e), ".transpose(" + dims + ")", [&](Shape& i) { std::swap(i[d], i[e]); });
      case 1: return moved(x.lazy.flip(d), ".flip(" + dims + ")", [&](Shape& i) { i[d] = extent - 1 - i[d]; });
      case 2: return moved(x.lazy.slice(d, 0, extent, 2), ".evens(" + dims + ")", [&](Shape& i) { i[d] *= 2; });
      case 3: return moved(x.lazy.slice(d, extent / 2), ".tail(" + dims + ")", [&](Shape& i) { i[d] += extent / 2; });
      case 4:
        return moved(rolled(x.lazy, d), ".roll(" + dims + ")", [&](Shape& i) { i[d] = (i[d] + extent - 1) % extent; });
      case 5:
      case 6: return reshaped(x);
      case 7:
      case 8:
      case 9: return reduced(x, d == e ? Shape{d} : Shape{d, e});
      default: return combined(x);
    }
  }

  Node reshaped(const Node& x) {
    Shape shape;
    int64_t rest = x.shape().numel();
    for (int tries = below(4); tries > 0; --tries) {
      const int64_t factor = 1 + below(6);
      if (rest % factor == 0) shape.push_back(factor), rest /= factor;
    }
    shape.push_back(rest);
    std::swap(shape[shape.size() - 1], shape[below(shape.size())]);
    if (x.shape().numel() == nodes_[0].shape().numel() && below(2) == 0) shape = nodes_[0].shape();
    return {x.lazy.reshape(shape), {shape, x.plain.values}, x.text + ".reshape(" + to_string(shape) + ")"};
  }

  Node reduced(const Node& x, const Shape& dims) {
    const bool sums = below(3) > 0;
    const tk::KeepDim keep{below(4) > 0};
    Shape kept = x.shape(), over = x.shape();
    for (int d = 0; d < kept.size(); ++d) (std::count(dims.begin(), dims.end(), d) > 0 ? kept : over)[d] = 1;
    const Values values = PlainArray::of(kept, [&](const Shape& outer) {
                            const Values row = PlainArray::of(over, [&](Shape i) {
                                                 for (int d = 0; d < i.size(); ++d) i[d] += outer[d];
                                                 return x.plain[i];
                                               }).values;
                            return sums ? std::accumulate(row.begin(), row.end(), 0.0)
                                        : static_cast<double>(std::max_element(row.begin(), row.end()) - row.begin());
                          }).values;
    const auto node = [&](const auto& lazy, const char* name) {
      return Node(lazy, {lazy.shape(), values}, x.text + name + to_string(dims) + (keep.value ? ", keepdim)" : ")"));
    };
    return sums ? node(total(x.lazy, dims, keep), ".sum(") : node(place_of_greatest(x.lazy, dims, keep), ".argmax(");
  }

  /// `x` less a node that broadcasts with it.
  Node combined(const Node& x) {
    const Node& y = pick();
    const Shape &a = x.shape(), &b = y.shape();
    int64_t growth = 1;
    for (int back = 1; back <= b.size(); ++back) {
      const int64_t from_a = back <= a.size() ? a[a.size() - back] : 1, from_b = b[b.size() - back];
      if (from_a != from_b && from_a != 1 && from_b != 1) return combined(x);
      if (from_a == 1) growth *= from_b;
    }
    if (growth > 1 && a.numel() * growth > 6 * nodes_[0].shape().numel()) return combined(x);
    const auto lazy = difference(x.lazy, y.lazy);
    const auto element = [&](const Shape& i) { return broadcast_at(x.plain, i) - broadcast_at(y.plain, i); };
    return {lazy, PlainArray::of(lazy.shape(), element), "(" + x.text + " - " + y.text + ")"};
  }

  std::mt19937 random_;
  std::vector<Tensor<double>> tensors_;
  std::vector<Node> nodes_;
};

TEST_CASE("random graphs of stages agree with plain loops", "[plan]") {
  for (unsigned seed = 0; seed < case_count(2000); ++seed) {
    CAPTURE(seed);
    // Some take many tiles, and some have more stages than a pass can hold.
    RandomGraph(seed, seed % 40 == 0 ? 600 : 1, seed % 7 == 0 ? 60 : 12).check();
  }
}

TEST_CASE("planning a deep graph does not follow each of its paths", "[plan]") {
  const auto any = [](const auto& e) { return tk::detail::retyped<Any>(tk::detail::lazy("test", e)); };
  const auto x = make<double>({1, 2, 3});
  for (const bool in_place : {false, true}) {
    const Any zero = any(make<double>({0, 0, 0}));
    Any e = any(difference(any(x), any(total(any(x), 0, tk::keepdim))));
    // Each layer doubles both the values and the paths.
    for (int layer = 0; layer < 60; ++layer) e = any(difference(any(difference(e, zero)), any(difference(zero, e))));
    const auto out = in_place ? x : tk::empty_like(x);
    out.assign(e);
    check_equal(out, {-5 * 0x1p60, -4 * 0x1p60, -3 * 0x1p60});
  }
}

}  // namespace graphs_test
