#pragma once

// Formulas over lists of tensors, for any back end. The expected values come from plain loops in double.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/values.hpp"

namespace testing::lists {

namespace tk = tensorkit;
using std::int64_t;

/// Tensors with the given shapes, and their values. Every third starts one element past an aligned address.
template <class T, class B>
struct List {
  std::vector<tk::Tensor<T, B>> tensors;
  std::vector<Values> values;

  List(const std::vector<tk::Shape>& shapes, std::uint64_t seed) {
    for (const tk::Shape& shape : shapes) {
      const int64_t offset = (tensors.size() + seed) % 3 == 0 ? 1 : 0;
      const Values all = noise(offset + shape.numel(), seed + 10 * tensors.size());
      std::vector<T> elements;
      elements.reserve(all.size());
      for (const double value : all) elements.push_back(static_cast<T>(value));
      tensors.push_back(tk::from_vector(elements, {all.size()}, B{}).slice(0, offset).view(shape));
      values.emplace_back(all.begin() + offset, all.end());
    }
  }

  void check(Tolerance tolerance) const {
    for (std::size_t e = 0; e < tensors.size(); ++e) {
      CAPTURE(e);
      const auto elements = tensors[e].to_vector();
      check_values(Values(elements.begin(), elements.end()), values[e], tolerance);
    }
  }
};

/// Lengths around those of a fragment and a block, and `repeats` more entries of two shapes.
inline std::vector<tk::Shape> shapes(int repeats) {
  std::vector<tk::Shape> list{{}, {1}, {3}, {4}, {0, 5}, {1023}, {1024}, {3, 5, 137}, {2, 4100}, {20000}};
  for (int i = 0; i < repeats; ++i) list.push_back(i % 2 == 0 ? tk::Shape{7} : tk::Shape{2, 18});
  return list;
}

/// Adam with clipping by the global norm and a rate for each entry, and 16-bit gradients and copies of the weights.
template <class B>
void check_optimizer(int repeats) {
  const std::vector<tk::Shape> layout = shapes(repeats);
  List<float, B> p(layout, 1), m(layout, 2), v(layout, 3);
  List<tk::bfloat16, B> copies(layout, 4);
  const List<tk::bfloat16, B> g(layout, 5);
  std::vector<double> rates(layout.size(), 0.25);
  for (std::size_t e = 3; e < layout.size(); e += 4) rates[e] = 0.5;

  const tk::Tensor<float, B> norms =
      tk::foreach_reduce([](const auto& x) { return tk::sqrt(tk::sum(tk::square(tk::cast<float>(x)))); }, g.tensors);
  const tk::Tensor<float, B> total = tk::sum(norms * norms);
  const auto step = [&](const auto& weight, const auto& gradient, const auto& mean, const auto& square, double rate) {
    const auto clipped = tk::cast<float>(gradient) * tk::clamp_max(100 * tk::rsqrt(total), 1);
    const auto first = 0.5 * mean + 0.5 * clipped;
    const auto second = 0.75 * tk::abs(square) + 0.25 * clipped * clipped;
    const auto next = weight - rate * tk::tanh(first / (tk::sqrt(second) + 1));
    return std::tuple{first, second, next, next};
  };
  tk::foreach_assign(tk::tie(m.tensors, v.tensors, p.tensors, copies.tensors), step, p.tensors, g.tensors, m.tensors,
                     v.tensors, rates);

  Values expected_norms;
  double squares = 0;
  for (const Values& values : g.values) {
    double own = 0;
    for (const double x : values) own += x * x;
    expected_norms.push_back(std::sqrt(own));
    squares += own;
  }
  const std::vector<float> found = norms.to_vector();
  check_values(Values(found.begin(), found.end()), expected_norms, {1e-6, 0});
  for (std::size_t e = 0; e < layout.size(); ++e) {
    for (std::size_t i = 0; i < p.values[e].size(); ++i) {
      const double clipped = g.values[e][i] * std::min(100 / std::sqrt(squares), 1.0);
      const double first = m.values[e][i] = 0.5 * m.values[e][i] + 0.5 * clipped;
      const double second = v.values[e][i] = 0.75 * std::abs(v.values[e][i]) + 0.25 * clipped * clipped;
      copies.values[e][i] = p.values[e][i] -= rates[e] * std::tanh(first / (std::sqrt(second) + 1));
    }
  }
  for (const auto* list : {&p, &m, &v}) list->check({2e-6, 2e-6});
  copies.check({4e-3, 2e-6});
}

/// Each entry is divided by a reduction of its own, and two lists change places.
template <class B>
void check_own_reductions(int repeats) {
  std::vector<tk::Shape> layout = shapes(repeats);
  std::erase_if(layout, [](const tk::Shape& shape) { return shape.numel() == 0; });
  List<double, B> a(layout, 1), b(layout, 2);
  const tk::Tensor<int64_t, B> places = tk::foreach_reduce([](const auto& x) { return tk::argmax(x); }, a.tensors);
  tk::foreach_assign(
      tk::tie(a.tensors, b.tensors), [](const auto& x, const auto& y) { return std::tuple{y, x - tk::mean(x)}; },
      a.tensors, b.tensors);

  std::vector<int64_t> expected_places;
  for (std::size_t e = 0; e < layout.size(); ++e) {
    Values& x = a.values[e];
    expected_places.push_back(std::ranges::max_element(x) - x.begin());
    double sum = 0;
    for (const double value : x) sum += value;
    for (double& value : x) value -= sum / static_cast<double>(x.size());
    x.swap(b.values[e]);
  }
  CHECK(places.to_vector() == expected_places);
  a.check(exact);
  b.check({1e-14, 1e-14});
}

}  // namespace testing::lists
