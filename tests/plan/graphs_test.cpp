// Graphs that are wide or deep, and the time and memory that their plans take.

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "support/program_ops.hpp"
#include "support/testing.hpp"

namespace graphs_test {

using namespace testing;
namespace ops = program_ops;
using ops::Any;
using std::int64_t;

TEST_CASE("the gradient of a slice may be written over its cotangent", "[graphs]") {
  const auto buffer = make<double>({1, 2, 3, 4, 5});
  const auto tail = [](const auto& v) { return v.slice(0, 1); };
  buffer.slice(0, 1).assign(tk::vjp(tail, buffer.slice(0, 0, 3), make<double>({0, 0, 0, 0})));
  check_equal(buffer, {1, 0, 1, 2, 3});
}

TEST_CASE("the gradients of many slices cost their total size", "[graphs]") {
  constexpr int64_t rows = 200, columns = 50;
  const Values values = noise(rows * columns);
  const auto x = make<double>(values, {rows, columns});
  // Windows of one row do not overlap. Longer ones overlap in so many ways that they are summed in groups.
  for (const int64_t length : {1, 30}) {
    const auto f = [&](const auto& v) {
      Any total = ops::as_any(ops::constant(tk::zeros<double>({length, columns}, backend)));
      for (int64_t r = 0; r + length <= rows; r += length == 1 ? 1 : 5) {
        total = ops::as_any(ops::difference(total, ops::as_any(v).narrow(0, r, length)));
      }
      return total;
    };
    Values expected(values.size());
    for (int64_t r = 0; r + length <= rows; r += length == 1 ? 1 : 5) {
      for (int64_t i = r * columns; i < (r + length) * columns; ++i) expected[static_cast<std::size_t>(i)] -= 1;
    }
    const auto gradient = tk::vjp(f, 1, x);
    check_equal(gradient, expected);
    if (length == 1) CHECK(tk::explain(gradient).temporary_bytes <= 2 * values.size() * sizeof(double));
  }
}

TEST_CASE("planning a deep graph does not follow each of its paths", "[graphs]") {
  const auto less = [](const Any& a, const Any& b) { return ops::as_any(ops::difference(a, b)); };
  const auto x = make<double>({1, 2, 3});
  for (const bool in_place : {false, true}) {
    const Any zero = ops::as_any(ops::constant(make<double>({0, 0, 0})));
    const Any start = ops::as_any(ops::constant(x));
    Any e = less(start, ops::as_any(ops::total(start, 0)));
    // Each layer doubles both the values and the paths.
    for (int layer = 0; layer < 60; ++layer) e = less(less(e, zero), less(zero, e));
    const auto out = in_place ? x : tk::empty_like(x);
    out.assign(tk::detach(e));
    check_equal(out, {-5 * 0x1p60, -4 * 0x1p60, -3 * 0x1p60});
  }
}

TEST_CASE("slices of a cheap stage are computed where they are read", "[graphs]") {
  constexpr std::size_t rows = 6, half = 20;
  const Values values = noise(rows * 2 * half);
  const Any x = ops::as_any(ops::constant(make<double>(values, {rows, 2 * half})));
  const Any centred = ops::as_any(ops::difference(x, ops::as_any(ops::total(x, 1))));
  const auto gated = tk::detach(ops::product_plus(centred.slice(1, 0, half), centred.slice(1, half)));
  Values expected;
  for (auto row = values.begin(); row != values.end(); row += 2 * half) {
    const double total = std::accumulate(row, row + 2 * half, 0.0);
    for (auto at = row; at != row + half; ++at) expected.push_back((*at - total) * (at[half] - total + 1));
  }
  check_close(gated, expected);
  CHECK(tk::explain(gated).temporary_bytes == rows * sizeof(double));
}

TEST_CASE("a temporary takes the place of a dead one", "[graphs]") {
  constexpr std::size_t length = 1000;
  Values expected = noise(length);
  Any e = ops::as_any(ops::constant(make<double>(expected)));
  // Each step reads the one before at two places, so that must be in memory.
  for (int step = 0; step < 20; ++step) {
    e = ops::as_any(ops::difference(e.slice(0, 1), e.slice(0, 0, -1)));
    for (std::size_t i = 0; i + 1 < expected.size(); ++i) expected[i] = expected[i + 1] - expected[i];
    expected.pop_back();
  }
  check_equal(tk::detach(e), expected);
  CHECK(tk::explain(tk::detach(e)).temporary_bytes <= 2 * length * sizeof(double));
}

}  // namespace graphs_test
