#pragma once

// Checks the gradients of functions that only move elements. Running one forwards on the numbers 1, 2, 3... shows where
// each element of a cotangent belongs.

#include <cstddef>
#include <cstdint>
#include <random>

#include "support/testing.hpp"

namespace testing::moved_elements {

using std::int64_t;
using std::size_t;
using tk::Shape;

/// Small whole numbers, whose sums are exact in any order.
inline Values whole_numbers(int64_t count, int64_t first = 1, int64_t period = 7) {
  Values values;
  for (int64_t i = 0; i < count; ++i) values.push_back(static_cast<double>((first + i) % period));
  return values;
}

inline Tensor<float> numbered(const Shape& shape) {
  return make<float>(whole_numbers(shape.numel(), 1, tk::end), shape);
}

/// Adds each weight to the element that `moved` names. Padding is 0, and names none.
inline void add_at(Values& totals, const Values& moved, const Values& weights) {
  for (size_t i = 0; i < moved.size(); ++i) {
    if (moved[i] > 0) totals[static_cast<size_t>(moved[i]) - 1] += weights[i];
  }
}

/// Returns the plan of the gradient.
template <class Move>
tk::Explanation check_gradient(const Shape& shape, const Move& move) {
  const Tensor<float> x = numbered(shape);
  const auto moved = tk::eval(move(x));
  const Values weights = whole_numbers(moved.numel());
  Values expected(static_cast<size_t>(x.numel()));
  add_at(expected, values_of(moved), weights);
  const auto gradient = tk::vjp(move, make<float>(weights, moved.shape()), x);
  check_equal(gradient, expected);
  return tk::explain(gradient);
}

/// Slices, flips, transposes and splits of dimensions. A seed gives the same view of a tensor and of a variable.
template <class E>
E random_view(E view, unsigned seed, bool may_flatten = true) {
  std::mt19937 random(seed);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
  if (below(6) == 0 && may_flatten) view = view.view({-1});
  for (int64_t count = below(5); count > 0 && view.dim() > 0; --count) {
    const int64_t d = below(view.dim()), extent = view.size(d), start = below(extent), kind = below(8);
    if (kind == 0) view = view.select(d, start);
    if (kind == 1) view = view.flip(d);
    if (kind == 2) view = view.transpose(0, d);
    if (kind == 3 && extent > 1) view = view.unfold(d, 2, 2);
    if (kind > 3) view = view.slice(d, start / 2, start + 1 + below(extent), kind == 4 ? 2 + below(3) : 1);
  }
  return view;
}

}  // namespace testing::moved_elements
