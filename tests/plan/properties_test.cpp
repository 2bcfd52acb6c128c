// What must hold for any shape and layout: on seeded random cases, this back end agrees with the plain one of
// reference_backend.hpp, fusing changes a value only by rounding, and a repeated run gives the same bits.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <vector>

#include "support/fused_formulas.hpp"
#include "support/random_views.hpp"
#include "support/reference_backend.hpp"
#include "support/testing.hpp"

namespace properties_test {

using namespace testing;
using std::int64_t;

/// A view of `shape` somewhere in a cube: stepped, flipped and with its dimensions in any order.
template <class X>
X window_of(const X& cube, const tk::Shape& shape, unsigned seed) {
  RandomViews random(seed);
  X view = random.below(2) == 0 ? cube : cube.transpose(random.below(3), random.below(3));
  for (int d = 0; d < 3; ++d) {
    const int64_t step = 2 * shape[d] <= cube.size(d) ? 1 + random.below(2) : 1;
    const int64_t start = random.below(std::min<int64_t>(cube.size(d) - (shape[d] - 1) * step, 3));
    view = view.slice(d, start, tk::end, step).narrow(d, 0, shape[d]);
    if (random.below(6) == 0) view = view.flip(d);
  }
  return view;
}

TEST_CASE("overlapping assignments agree with the reference back end", "[properties]") {
  for (unsigned seed = 0; seed < case_count(300); ++seed) {
    RandomViews random(seed);
    const int64_t side = seed % 10 == 0 ? 41 : 2 + random.below(8);
    const tk::Shape shape{side - random.below(side), side - random.below(2), side - random.below(side)};
    const auto dim = static_cast<int>(random.below(3));
    const auto b_seed = static_cast<unsigned>(3 * seed + random.below(3));  // sometimes the output's own
    CAPTURE(seed, side, shape, dim);
    const Values values = noise(side * side * side, seed);
    const auto host = tk::from_vector(std::vector<float>(values.begin(), values.end()), {side, side, side});
    // The reference evaluates first and writes afterwards, so that it owes nothing to the search for overlap.
    const auto after = [&](const auto& cube, const auto& value_of) {
      const auto a = window_of(cube, shape, 3 * seed + 1), b = window_of(cube, shape, b_seed);
      window_of(cube, shape, 3 * seed).assign(value_of(a - tk::amax(b, dim, tk::keepdim) + b));
      return values_of(cube);
    };
    const Values expected = after(host.to(Reference{}), [](const auto& e) { return tk::eval(e); });
    check_values(after(make<float>(values, host.shape()), [](const auto& e) { return e; }), expected);
  }
}

/// Values whose sums depend on the order of adding.
inline Values inexact_noise(int64_t count, unsigned seed) {
  Values values = noise(count, seed);
  for (double& x : values) x = static_cast<float>(std::exp(x / 2) * std::sin(x * 100));
  return values;
}

TEST_CASE("a fused formula agrees with its steps one by one", "[properties]") {
  for (unsigned seed = 0; seed < case_count(100); ++seed) {
    RandomViews views(seed + 20000);
    const tk::Shape shape = views.shape();
    std::vector<int> dims;
    views.collapsed(shape, &dims);
    const auto x = views.view_of<float>(inexact_noise(shape.numel(), seed), shape);
    CAPTURE(seed, shape, x.strides(), dims);
    const auto normalized = [&](const auto& step) {
      const auto centred = step(x - step(tk::mean(x, dims, tk::keepdim)));
      return values_of(centred / step(tk::amax(tk::abs(centred), dims, tk::keepdim) + 1));
    };
    check_values(normalized([](const auto& e) { return e; }), normalized([](const auto& e) { return tk::eval(e); }),
                 tolerance_of<float>);
  }
}

TEST_CASE("each strategy gives the same bits in every run", "[properties]") {
  // Short rows, rows for a block, rows for a cluster, and rows that take several kernels; and all of those as columns.
  for (const tk::Shape& shape : {tk::Shape{20011, 3}, tk::Shape{67, 1000}, tk::Shape{2, 70001}, tk::Shape{1, 700001}}) {
    const auto x = make<float>(inexact_noise(shape.numel(), 1), shape);
    for (const int dim : {0, 1}) {
      CAPTURE(shape, dim);
      const auto run = [&] {
        const auto [sum, variance, softmax] = tk::eval(tk::sum(x, dim), tk::var(x, dim), formulas::softmax(x, dim));
        return std::tuple{sum.to_vector(), variance.to_vector(), softmax.to_vector()};
      };
      const auto is_same = [](const std::vector<float>& a, const std::vector<float>& b) {
        return std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
      };
      const auto [sum, variance, softmax] = run();
      int changed = 0;
      for (unsigned count = std::max(case_count(100), 2U); count > 1; --count) {
        const auto [next_sum, next_variance, next_softmax] = run();
        changed += is_same(sum, next_sum) && is_same(variance, next_variance) && is_same(softmax, next_softmax) ? 0 : 1;
      }
      CHECK(changed == 0);
    }
  }
}

TEST_CASE("reducing an empty dimension beside others that do not merge with it gives the identity", "[properties]") {
  const auto x = make<float>(noise(4 * 6 * 5), {4, 6, 5});
  for (const int dim : {0, 1, 2}) {
    const auto empty = x.narrow(dim, 1, 0);
    check_equal(tk::sum(empty), {0});
    check_equal(tk::sum(empty, {dim, (dim + 1) % 3}), Values(static_cast<std::size_t>(x.size((dim + 2) % 3))));
  }
}

}  // namespace properties_test
