// Random programs against a tape of single doubles: a graph of ops and views over strided parts of one buffer, whose
// values and gradients are written back over that buffer in one assign.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/program_ops.hpp"
#include "support/random_views.hpp"
#include "support/tape.hpp"
#include "support/testing.hpp"

namespace programs_test {

using namespace testing;
namespace ops = program_ops;
using ops::Any;
using std::int64_t;
using tk::Shape;
using Id = Tape::Id;
using Ids = std::vector<Id>;

/// `element(index)` for each index of `shape`, in row-major order.
Ids tabulate(const Shape& shape, const std::function<Id(Shape)>& element) {
  Ids ids;
  for (int64_t flat = 0; flat < shape.numel(); ++flat) {
    Shape index = shape;
    int64_t rest = flat;
    for (int d = shape.size() - 1; d >= 0; rest /= shape[d--]) index[d] = rest % shape[d];
    ids.push_back(element(index));
  }
  return ids;
}

/// An expression, its elements on the tape, and how it was made.
struct Node {
  Any lazy;
  Ids ids;
  std::string text;
  /// No rounding went into the values, so they may be compared.
  bool is_exact;

  const Shape& shape() const { return lazy.shape(); }

  /// The element that broadcasting puts at `index`.
  Id at(const Shape& index) const {
    int64_t flat = 0;
    for (int d = 0; d < shape().size(); ++d) {
      flat = flat * shape()[d] + (shape()[d] == 1 ? 0 : index[index.size() - shape().size() + d]);
    }
    return ids[static_cast<std::size_t>(flat)];
  }
};

/// A view of the buffer, and where in that each of its elements is.
struct Part {
  Tensor<double> tensor;
  std::vector<std::size_t> places;
};

class RandomProgram {
 public:
  RandomProgram(unsigned seed, int64_t scale, int max_ops) : random_(seed), op_count_(1 + below(max_ops)) {
    for (int rank = 1 + below(3); rank > 0; --rank) shape_.push_back(below(2) == 0 ? 4 : 1 + below(6));
    shape_[below(shape_.size())] *= scale;
    memory_ = noise(shape_.numel() * (2 + below(6)) + 8, seed);
    buffer_ = make<double>(memory_);
  }

  void check() {
    const Part u = fitting_part(), v = fitting_part(), c = fitting_part();
    Values cotangent;
    Tensor<double> given;
    const auto f = [&](const auto& lazy_u, const auto& lazy_v) {
      add_leaf(ops::as_any(lazy_u), u);
      add_leaf(ops::as_any(lazy_v), v);
      add_leaf(ops::as_any(ops::constant(c.tensor)), c);
      for (int i = 0; i < op_count_; ++i) add(grown(pick()));
      // Only now is the cotangent's shape known. vjp reads its argument after this call.
      const Shape& shape = nodes_.back().shape();
      const std::optional<Part> view = part(shape);
      cotangent = view ? values_at(*view) : noise(shape.numel());
      given = view ? view->tensor : make<double>(cotangent, shape);
      return nodes_.back().lazy;
    };
    const auto [du, dv] = tk::vjp(f, given, u.tensor, v.tensor);

    const Node &last = nodes_.back(), &other = pick();
    CAPTURE(shape_, program_, other.text);
    const Values slopes = tape_.gradients(last.ids, cotangent);
    const auto gather = [](const Ids& ids, const auto& from) {
      Values values;
      for (const Id id : ids) values.push_back(from[id]);
      return values;
    };
    const std::vector outs{
        output(shape_, gather(nodes_[0].ids, slopes), &u), output(shape_, gather(nodes_[1].ids, slopes), &v),
        output(last.shape(), gather(last.ids, tape_)), output(other.shape(), gather(other.ids, tape_))};
    tk::assign(tk::tie(outs[0], outs[1], outs[2], outs[3]), du, dv, tk::detach(last.lazy), tk::detach(other.lazy));

    const Tolerance tolerance{0, 1e-11 * tape_.largest()};
    check_close(buffer_, memory_, tolerance);
    for (const auto& [tensor, expected] : apart_) check_close(tensor, expected, tolerance);
  }

 private:
  int below(int64_t limit) { return static_cast<int>(static_cast<int64_t>(random_()) % limit); }

  // Memory.

  /// A view that may be permuted, stepped, padded and flipped. There is none if the buffer is too small.
  std::optional<Part> part(const Shape& shape, bool is_plain = false) {
    std::vector<int> order(static_cast<std::size_t>(shape.size()));
    std::iota(order.rbegin(), order.rend(), 0);
    is_plain |= below(3) == 0;
    if (!is_plain) std::shuffle(order.begin(), order.end(), random_);
    Shape strides = shape;
    int64_t span = 1, first = 0;
    for (const int d : order) {
      strides[d] = span * (!is_plain && below(5) == 0 ? 2 : 1);
      span = strides[d] * (shape[d] + (!is_plain && below(5) == 0 ? 1 : 0));
      if (is_plain || below(5) != 0) continue;
      first += strides[d] * (shape[d] - 1);
      strides[d] = -strides[d];
    }
    if (span > std::ssize(memory_)) return is_plain ? std::nullopt : part(shape, true);
    first += below(std::ssize(memory_) - span + 1);
    Part result{tk::from_blob(buffer_.data() + first, shape, strides, backend), {}};
    RandomViews::for_each_offset(shape, strides, [&](std::size_t, int64_t offset) {
      result.places.push_back(static_cast<std::size_t>(first + offset));
    });
    return result;
  }

  Part fitting_part() {
    if (std::optional<Part> found = part(shape_)) return *found;
    throw std::logic_error("the buffer is too small for the program's shape");
  }

  Values values_at(const Part& view) const {
    Values values;
    for (const std::size_t place : view.places) values.push_back(memory_[place]);
    return values;
  }

  /// A part of the buffer that no other output has, which is often `input` itself, or else a new tensor.
  Tensor<double> output(const Shape& shape, const Values& expected, const Part* input = nullptr) {
    is_taken_.resize(memory_.size());
    for (int tries = 0; tries < 3; ++tries) {
      const std::optional<Part> out = input && below(3) == 0 ? *input : part(shape);
      if (!out || std::ranges::any_of(out->places, [&](std::size_t place) { return is_taken_[place]; })) continue;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        is_taken_[out->places[i]] = true;
        memory_[out->places[i]] = expected[i];
      }
      return out->tensor;
    }
    return apart_.emplace_back(tk::empty<double>(shape, backend), expected).first;
  }

  // The graph.

  void add_leaf(const Any& lazy, const Part& view) {
    Ids ids;
    for (const double value : values_at(view)) ids.push_back(tape_.add(value));
    add({lazy, ids, "a view with strides " + to_string(view.tensor.strides()), true});
  }

  void add(Node node) {
    const std::string name = "n" + std::to_string(nodes_.size());
    program_ += name + " = " + std::exchange(node.text, name) + "; ";
    // Sums and products of such numbers are exact in any order.
    for (const Id id : node.ids) node.is_exact &= std::abs(tape_[id]) < 0x1p12 && std::fmod(tape_[id], 0x1p-12) == 0;
    nodes_.push_back(std::move(node));
  }

  /// Recent nodes are likelier, so that graphs get deep.
  const Node& pick() {
    return nodes_[static_cast<std::size_t>(std::ssize(nodes_) - 1 - below(below(3) == 0 ? std::ssize(nodes_) : 3))];
  }

  template <class E>
  static Node made(const E& e, const Node& x, const std::string& how, const std::function<Id(Shape)>& element) {
    return {ops::as_any(e), tabulate(e.shape(), element), x.text + "." + how, x.is_exact};
  }

  static Node rounded(Node node) {
    node.is_exact = false;
    return node;
  }

  Node grown(const Node& x) {
    if (std::ranges::any_of(x.ids, [&](Id id) { return std::abs(tape_[id]) > 100; })) return squashed(x);
    if (x.shape().empty()) return combined(x);
    const int d = below(x.shape().size()), e = below(x.shape().size());
    const bool may_grow = x.shape().numel() <= 3 * shape_.numel();
    switch (below(20)) {
      case 0: return squashed(x);
      case 1:
        return made(ops::constant(x.lazy), x, "detach", [&](const Shape& i) { return tape_.add(tape_[x.at(i)]); });
      case 2: return softmax(x, d);
      case 3:
      case 4: return reshaped(x);
      case 5:
      case 6:
      case 7: return reduced(x, d == e ? Shape{d} : Shape{d, e});
      case 8:
      case 9:
      case 10: return may_grow ? indexed(x, d) : reshaped(x);
      case 11:
      case 12:
      case 13:
      case 14: return viewed(x, d, e, may_grow && x.shape().size() < 5);
      default: return combined(x);
    }
  }

  Node squashed(const Node& x) {
    return rounded(made(ops::squashed(x.lazy), x, "tanh", [&](const Shape& i) {
      const double y = std::tanh(tape_[x.at(i)]);
      return tape_.add(y, {{x.at(i), 1 - y * y}});
    }));
  }

  Node viewed(const Node& x, int d, int e, bool may_grow) {
    const auto moved = [&](const Any& lazy, const char* name, const std::function<void(Shape&)>& to_source) {
      return made(lazy, x, name + to_string(Shape{d, e}), [&](Shape i) { return to_source(i), x.at(i); });
    };
    const int64_t extent = x.shape()[d];
    const int rank = x.shape().size();
    switch (below(may_grow && extent > 1 ? 7 : 5)) {
      case 0: return moved(x.lazy.transpose(d, e), "transpose", [&](Shape& i) { std::swap(i[d], i[e]); });
      case 1: return moved(x.lazy.flip(d), "flip", [&](Shape& i) { i[d] = extent - 1 - i[d]; });
      case 2: return moved(x.lazy.slice(d, 0, extent, 2), "evens", [&](Shape& i) { i[d] *= 2; });
      case 3: return moved(x.lazy.slice(d, extent / 2), "tail", [&](Shape& i) { i[d] += extent / 2; });
      case 4:
        return moved(x.lazy[-1], "last", [&](Shape& i) {
          std::vector<int64_t> whole{x.shape()[0] - 1};
          whole.insert(whole.end(), i.begin(), i.end());
          i = whole;
        });
      case 5:
        return moved(x.lazy.unfold(d, 2, 1), "pairs", [&](Shape& i) {
          i[d] += i[rank];
          i = std::vector(i.begin(), i.begin() + rank);
        });
      default: {
        std::vector<int64_t> twice{2};
        twice.insert(twice.end(), x.shape().begin(), x.shape().end());
        return moved(x.lazy.expand(twice), "twice", [](Shape& /*i*/) {});
      }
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
    if (x.shape().numel() == shape_.numel() && below(2) == 0) shape = shape_;
    return {ops::as_any(x.lazy.reshape(shape)), x.ids, x.text + ".reshape" + to_string(shape), x.is_exact};
  }

  Node indexed(const Node& x, int d) {
    const int64_t extent = x.shape()[d];
    const std::string dim = to_string(Shape{d});
    switch (below(4)) {
      case 0:
        return made(ops::rolled(x.lazy, d), x, "roll" + dim, [&](Shape i) {
          i[d] = (i[d] + extent - 1) % extent;
          return x.at(i);
        });
      case 1:
        return made(ops::padded(x.lazy), x, "pad", [&](Shape i) {
          const int64_t column = i[i.size() - 1] -= 2;
          return column < 0 || column >= x.lazy.size(-1) ? tape_.add(0) : x.at(i);
        });
      case 2: {
        const Node& other = pick();
        const Node& y = other.shape() == x.shape() ? other : x;
        Node node = made(ops::joined(x.lazy, y.lazy, d), x, "cat(" + y.text + ")" + dim,
                         [&](Shape i) { return i[d] < extent ? x.at(i) : (i[d] -= extent, y.at(i)); });
        return y.is_exact ? node : rounded(node);
      }
      default: {
        std::vector<int64_t> index(static_cast<std::size_t>(below(2) == 0 ? extent : 1 + below(extent + 2)));
        for (int64_t& at : index) at = below(extent);
        const auto lazy = ops::selected(x.lazy, d, tk::from_vector(index, {index.size()}, backend));
        return made(lazy, x, "index_select" + dim, [&](Shape i) {
          i[d] = index[static_cast<std::size_t>(i[d])];
          return x.at(i);
        });
      }
    }
  }

  /// The elements of `x` that share `outer` but for `dims`, in row-major order.
  static Ids row_of(const Node& x, const Shape& dims, const Shape& outer) {
    Shape over = x.shape();
    for (int d = 0; d < over.size(); ++d) over[d] = std::ranges::count(dims, d) > 0 ? over[d] : 1;
    return tabulate(over, [&](Shape i) {
      for (int d = 0; d < i.size(); ++d) i[d] += outer[d];
      return x.at(i);
    });
  }

  Id sum_of(const Ids& row) {
    double sum = 0;
    Tape::Partials partials;
    for (const Id id : row) sum += tape_[id], partials.emplace_back(id, 1);
    return tape_.add(sum, partials);
  }

  Ids::const_iterator greatest_of(const Ids& row) const {
    return std::ranges::max_element(row, {}, [&](Id id) { return tape_[id]; });
  }

  Node reduced(const Node& x, const Shape& dims) {
    const auto each_row = [&](const auto& lazy, const char* name, const std::function<Id(const Ids&)>& fold) {
      return made(lazy, x, name + to_string(dims), [&](const Shape& i) { return fold(row_of(x, dims, i)); });
    };
    switch (x.is_exact ? below(4) : 0) {
      case 1:
        return each_row(ops::place_of_greatest(x.lazy, dims), "argmax",
                        [&](const Ids& row) { return tape_.add(static_cast<double>(greatest_of(row) - row.begin())); });
      case 2:
        return each_row(ops::greatest(x.lazy, dims), "amax", [&](const Ids& row) {
          const double most = tape_[*greatest_of(row)];
          Tape::Partials ties;
          for (const Id id : row) {
            if (tape_[id] == most) ties.emplace_back(id, 0);
          }
          for (auto& tie : ties) tie.second = 1 / static_cast<double>(ties.size());
          return tape_.add(most, ties);
        });
      default: return each_row(ops::total(x.lazy, dims), "sum", [&](const Ids& row) { return sum_of(row); });
    }
  }

  Node softmax(const Node& x, int d) {
    const Node shifts =
        made(x.lazy.narrow(d, 0, 1), x, "amax", [&](const Shape& i) { return *greatest_of(row_of(x, {d}, i)); });
    const Node powers = made(x.lazy, x, "exp", [&](const Shape& i) {
      const double power = std::exp(tape_[x.at(i)] - tape_[shifts.at(i)]);
      return tape_.add(power, {{x.at(i), power}});
    });
    const Node totals =
        made(x.lazy.narrow(d, 0, 1), x, "sum", [&](const Shape& i) { return sum_of(row_of(powers, {d}, i)); });
    return rounded(made(ops::softmax(x.lazy, d), x, "softmax" + to_string(Shape{d}), [&](const Shape& i) {
      const double power = tape_[powers.at(i)], sum = tape_[totals.at(i)];
      return tape_.add(power / sum, {{powers.at(i), 1 / sum}, {totals.at(i), -power / sum / sum}});
    }));
  }

  /// `x` with a node that broadcasts with it.
  Node combined(const Node& x) {
    const Node& y = pick();
    const Shape &s = x.shape(), &t = y.shape();
    int64_t growth = 1;
    for (int back = 1; back <= t.size(); ++back) {
      const int64_t from_x = back <= s.size() ? s[s.size() - back] : 1, from_y = t[t.size() - back];
      if (from_x != from_y && from_x != 1 && from_y != 1) return combined(x);
      if (from_x == 1) growth *= from_y;
    }
    if (growth > 1 && s.numel() * growth > 6 * shape_.numel()) return combined(x);
    const auto each_pair = [&](const auto& lazy, const char* name, const std::function<Id(Id, Id)>& op) {
      Node node = made(lazy, x, name + ("(" + y.text + ")"), [&](const Shape& i) { return op(x.at(i), y.at(i)); });
      return y.is_exact ? node : rounded(node);
    };
    switch (below(x.is_exact && y.is_exact ? 4 : 3)) {
      case 0:
        return each_pair(ops::product_plus(x.lazy, y.lazy), "product_plus", [&](Id a, Id b) {
          return tape_.add(tape_[a] * tape_[b] + tape_[a], {{a, tape_[b] + 1}, {b, tape_[a]}});
        });
      case 3:
        return each_pair(ops::greater_or_twice(x.lazy, y.lazy), "greater_or_twice",
                         [&](Id a, Id b) { return tape_[a] > tape_[b] ? a : tape_.add(2 * tape_[b], {{b, 2}}); });
      default:
        return each_pair(ops::difference(x.lazy, y.lazy), "less",
                         [&](Id a, Id b) { return tape_.add(tape_[a] - tape_[b], {{a, 1}, {b, -1}}); });
    }
  }

  std::mt19937 random_;
  int op_count_;
  Shape shape_;
  Tensor<double> buffer_;
  /// What the buffer should hold.
  Values memory_;
  std::vector<bool> is_taken_;
  std::vector<std::pair<Tensor<double>, Values>> apart_;
  Tape tape_;
  std::vector<Node> nodes_;
  std::string program_;
};

TEST_CASE("random programs and their gradients agree with a tape of doubles", "[programs]") {
  for (unsigned seed = 0; seed < case_count(2000); ++seed) {
    CAPTURE(seed);
    // Some take many tiles, and many have more stages than a pass can hold.
    const auto program = [seed] { return RandomProgram(seed, seed % 40 == 0 ? 600 : 1, seed % 3 == 0 ? 30 : 8); };
    RandomProgram first = program();
    first.check();
    // The same program at other addresses takes its plan from the cache.
    if (seed % 5 == 1) program().check();
  }
}

}  // namespace programs_test
