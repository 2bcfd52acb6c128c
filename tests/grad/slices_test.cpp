// Gradients of slices, windows, cat, pad and roll.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "support/moved_elements.hpp"
#include "support/testing.hpp"

namespace slices_test {

using namespace testing;
using namespace testing::moved_elements;

TEST_CASE("the gradients of random overlapping slices add up", "[grad][slices]") {
  for (unsigned seed = 0; seed < case_count(500); ++seed) {
    CAPTURE(seed);
    const Shape shapes[] = {{12}, {7, 9}, {4, 1, 6}, {3, 5, 8}};
    const Tensor<float> x = numbered(shapes[seed % 4]);
    Values expected(static_cast<size_t>(x.numel()));
    const auto term = [&](const auto& v, unsigned number) {
      const Tensor<float> moved = random_view(x, 3 * seed + number);
      const Values weights = whole_numbers(moved.numel(), number);
      add_at(expected, values_of(moved), weights);
      return tk::sum(random_view(v, 3 * seed + number) * make<float>(weights, moved.shape()));
    };
    const auto gradient = tk::grad([&](const auto& v) { return term(v, 0) + term(v, 1) + term(v, 2); }, x);
    check_equal(gradient, expected);

    // An output may read the pieces through further views and stages, and may overwrite what they read.
    const Tensor<float> stored = make<float>(expected, x.shape()), out = tk::eval(x);
    const Values updated = values_of(tk::eval(x - stored.flip(0)));
    out.assign(out - gradient.flip(0).reshape(x.shape()));
    check_equal(out, updated);
  }
}

TEST_CASE("random views of a costly formula have the values and gradients of its views in memory", "[grad][slices]") {
  for (unsigned seed = 0; seed < case_count(500); ++seed) {
    CAPTURE(seed);
    const Shape shapes[] = {{12}, {7, 9}, {4, 1, 6}, {3, 5, 8}};
    const Shape& shape = shapes[seed % 4];
    const auto length = static_cast<size_t>(shape[shape.size() - 1]);
    const Values a = noise(shape.numel(), seed), b = noise(static_cast<int64_t>(length), seed + 1);
    const auto x = make<double>(a, shape), w = make<double>(b);
    const auto view = [&](const auto& e, unsigned number) { return random_view(e, 2 * seed + number, false); };

    double total = 0;
    Values dx(a.size()), dw(b.size());
    for (const unsigned number : {0U, 1U}) {
      for (const double place : values_of(view(numbered(shape), number))) {
        const auto i = static_cast<size_t>(place) - 1;
        const double inner = std::tanh(a[i] * b[i % length]), value = std::sin(inner) + static_cast<double>(i % length);
        const double slope = (number == 0 ? 1 : std::cos(value)) * std::cos(inner) * (1 - inner * inner);
        total += number == 0 ? value : std::sin(value);
        dx[i] += slope * b[i % length];
        dw[i % length] += slope * a[i];
      }
    }
    const auto f = [&](const auto& u, const auto& v) {
      const auto costly = tk::sin(tk::tanh(u * v)) + tk::iota(v.size(0), v.backend());
      return tk::sum(view(costly, 0)) + tk::sum(tk::sin(view(costly, 1)));
    };
    const auto [value, of_x, of_w] = tk::value_and_grad(f, x, w);
    check_close(value, {total});
    check_close(of_x, dx);
    check_close(of_w, dw);
  }
}

TEST_CASE("the gradient of slices needs no temporary", "[grad][slices]") {
  const auto sliced = [](const Shape& shape, int dim, int64_t start, int64_t stop, int64_t step) {
    CAPTURE(shape, dim, start, stop, step);
    return check_gradient(shape, [=](const auto& v) { return v.slice(dim, start, stop, step); }).temporary_bytes;
  };
  CHECK(sliced({30, 50}, 0, 3, 20, 1) == 0);
  CHECK(sliced({30, 50}, 1, 49, 50, 1) == 0);
  CHECK(sliced({30, 50}, 1, 1, 50, 2) == 0);
  CHECK(sliced({30, 51}, 1, 0, 51, 2) == 0);
  CHECK(sliced({1001}, 0, 17, 1001, 100) == 0);

  const auto halves = [](const auto& v) {
    const auto costly = tk::sin(tk::tanh(v));
    return costly.slice(1, 0, 25) * costly.slice(1, 25);
  };
  CHECK(tk::explain(tk::vjp(halves, 1, numbered({30, 50}))).temporary_bytes == 0);
}

TEST_CASE("the halves of a gated unit get their gradients in one kernel", "[grad][slices]") {
  constexpr size_t rows = 6, half = 40;
  const Values values = whole_numbers(rows * 2 * half), weights = whole_numbers(rows * half, 2, 5);
  const auto x = make<tk::bfloat16>(values, {rows, 2 * half}), g = make<tk::bfloat16>(weights, {rows, half});
  const auto gated = [&](const auto& v) { return tk::square(v.narrow(1, 0, half)) * v.narrow(1, half, half); };
  const auto updated = x - tk::vjp(gated, g, x) / 2;
  const tk::Explanation plan = tk::explain(updated);
  CHECK(plan.kernels == 1);
  CHECK(plan.temporary_bytes == 0);

  Values expected = values;
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t a = i / half * 2 * half + i % half, b = a + half;
    expected[a] -= weights[i] * values[a] * values[b];
    expected[b] -= weights[i] * values[a] * values[a] / 2;
  }
  x.assign(updated);
  check_equal(x, expected);
}

TEST_CASE("the gradients of cat, pad and roll need no temporary", "[grad][slices]") {
  const auto joined = [](const auto& v) { return tk::cat({v.narrow(1, 7, 3), v.narrow(1, 0, 7)}, 1); };
  CHECK(check_gradient({4, 10}, joined).temporary_bytes == 0);
  for (const int shift : {0, 1, -3, 10}) {
    CHECK(check_gradient({4, 10}, [=](const auto& v) { return tk::roll(v, {1, shift}, {0, 1}); }).temporary_bytes == 0);
  }
  for (const auto mode : {tk::PadMode::constant, tk::PadMode::reflect, tk::PadMode::circular, tk::PadMode::replicate}) {
    for (const int before : {-1, 0, 2}) {
      CAPTURE(mode, before);
      const auto padded = [=](const auto& v) { return tk::pad(v, {before, 3, 1, 2}, mode); };
      // Replicated edges are summed, and those sums are stored.
      CHECK(check_gradient({40, 50}, padded).temporary_bytes <= (mode == tk::PadMode::replicate ? 2000U : 0U));
    }
  }
}

TEST_CASE("cat, pad and roll have gradients when they are nested and viewed", "[grad][slices]") {
  for (unsigned seed = 0; seed < case_count(200); ++seed) {
    CAPTURE(seed);
    const auto mode = static_cast<tk::PadMode>(seed % 4);
    check_gradient({3, 6}, [=](const auto& v) {
      const auto nested = tk::roll(tk::cat({v, v.flip(1)}, seed / 4 % 2), seed % 5, 1);
      auto padded = tk::pad(nested, {2, 4}, mode);
      const auto d = static_cast<int>(seed / 8 % 2);
      if (seed % 3 == 0) padded = padded.unfold(1, 2 + seed % 2, 2);
      return seed % 7 < 3 ? padded.flip(1).slice(d, 1, tk::end, 1 + seed % 7) : padded.transpose(0, d);
    });
  }
}

TEST_CASE("the gradients of overlapping and dilated windows add up", "[grad][slices]") {
  for (unsigned seed = 0; seed < case_count(600); ++seed) {
    CAPTURE(seed);
    const auto windows = [=](const auto& v) {
      std::mt19937 random(seed);
      const auto below = [&](int64_t limit) { return static_cast<int64_t>(random()) % limit; };
      auto view = v;
      if (below(3) == 0) view = view.view({-1}).slice(0, below(9));
      for (int64_t count = 1 + below(4); count > 0; --count) {
        const int64_t d = below(view.dim()), length = 1 + below(std::min<int64_t>(view.size(d), 9));
        view = view.unfold(d, length, 1 + below(length + 1));
        if (below(3) == 0) view = view.slice(below(view.dim()), 0, tk::end, 2 + below(2));
        if (below(4) == 0) view = view.flip(below(view.dim()));
      }
      return view;
    };
    const Shape shapes[] = {{40}, {11, 13}, {2, 9, 7}};
    check_gradient(shapes[seed % 3], windows);
  }
  check_gradient({2, 4, 4, 5},
                 [](const auto& v) { return v.unfold(1, 3, 1).unfold(2, 2, 1).unfold(3, 4, 1).unfold(6, 3, 1); });
}

TEST_CASE("long windows over padding take few kernels, and memory like their own", "[grad][slices]") {
  for (const auto mode : {tk::PadMode::constant, tk::PadMode::reflect}) {
    for (const int step : {1, 7, 150}) {
      CAPTURE(mode, step);
      const auto framed = [=](const auto& v) { return tk::pad(v, {200, 200}, mode).unfold(1, 400, step); };
      const tk::Explanation plan = check_gradient({2, 500}, framed);
      CHECK(plan.kernels < 40);
      CHECK(plan.temporary_bytes < 4 * sizeof(float) * static_cast<size_t>(framed(numbered({2, 500})).numel()));
    }
  }
}

TEST_CASE("each operand of a padded formula gets its own gradient", "[grad][slices]") {
  const auto f = [](const auto& v) { return tk::pad(v[0] * v[1] - v[2] * v[3], {1, 1}); };
  check_equal(tk::vjp(f, make<float>({9, 1, 10, 9}), numbered({4, 2})), {3, 40, 1, 20, -7, -80, -5, -60});
}

TEST_CASE("a bad index leaves all parts of an update as they were", "[grad][slices]") {
  const auto x = numbered({2, 8}), table = numbered({3, 4});
  const auto index = make<int64_t>({0, 3});
  const auto f = [&](const auto& v) { return tk::sum(v.narrow(1, 0, 4) * tk::index_select(table, 0, index)); };
  const auto update = [&] {
    // Only one half of x is read, by the gradient's formula.
    x.assign(tk::grad(f, x));
    tk::synchronize(backend);
  };
  CHECK_THROWS_AS(update(), tk::IndexError);
  check_equal(x, values_of(numbered({2, 8})));
}

}  // namespace slices_test
