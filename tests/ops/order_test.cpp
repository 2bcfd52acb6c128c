// Sorting and selection against std::stable_sort, at sizes that reach each strategy.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace order_test {

using namespace testing;
using std::int64_t;

/// The places from `first` to `last` of each sorted row, as indices.
Values places_of(const Values& values, int64_t length, bool descending, int64_t first, int64_t last) {
  Values places;
  for (auto row = values.begin(); row != values.end(); row += length) {
    std::vector<int64_t> order(static_cast<std::size_t>(length));
    std::iota(order.begin(), order.end(), 0);
    const auto is_less = [&](int64_t a, int64_t b) {
      return row[a] < row[b] || (!std::isnan(row[a]) && std::isnan(row[b]));
    };
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return descending ? is_less(b, a) : is_less(a, b); });
    for (int64_t k = first; k < last; ++k) places.push_back(static_cast<double>(order[static_cast<std::size_t>(k)]));
  }
  return places;
}

void check_picked(const Values& actual, const Values& values, int64_t length, const Values& places) {
  const std::size_t each = places.size() / (values.size() / static_cast<std::size_t>(length));
  Values expected;
  for (std::size_t i = 0; i < places.size(); ++i) {
    expected.push_back(values[i / each * static_cast<std::size_t>(length) + static_cast<std::size_t>(places[i])]);
  }
  check_values(actual, expected);
  const auto has_same_sign = [](double a, double b) { return std::signbit(a) == std::signbit(b); };
  CHECK(std::equal(actual.begin(), actual.end(), expected.begin(), has_same_sign));
}

/// With `ties`, few distinct values, and special ones.
template <class T>
Values scrambled(int64_t count, bool ties) {
  Values values = noise(count);
  const Values fine = noise(count, 1), finer = noise(count, 2);
  const double specials[] = {testing::nan, -0.0, inf, -testing::nan, 0.0, -inf};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!ties) values[i] += fine[i] / 128 + finer[i] / 16384;
    values[i] = static_cast<T>(values[i] * 16);
    if (tk::Floating<T> && ties && i % 97 < 6) values[i] = specials[i % 97];
  }
  return values;
}

template <class T>
void check_rankings(const std::vector<tk::Shape>& shapes) {
  for (const tk::Shape& shape : shapes) {
    for (const bool ties : {false, true}) {
      const int64_t length = shape[1];
      const bool descending = ties == (length % 2 == 0);
      CAPTURE(shape, ties, descending);
      const Values values = scrambled<T>(shape.numel(), ties);
      const auto x = make<T>(values, shape);
      const auto check = [&](const auto& result, int64_t count) {
        CAPTURE(count);
        const Values places = places_of(values, length, descending, 0, count);
        check_equal(result.indices, places);
        check_picked(values_of(result.values), values, length, places);
      };
      check(tk::sort(x, 1, descending), length);
      for (const int64_t k : {int64_t{1}, std::min<int64_t>(50, length), length / 2 + 1})
        check(tk::topk(x, k, 1, descending), k);
      if (tk::Floating<T> && ties) continue;
      const Values middle = places_of(values, length, false, (length - 1) / 2, (length + 1) / 2);
      const auto median = tk::median(x, 1);
      check_equal(median.indices, middle);
      check_picked(values_of(median.values), values, length, middle);
    }
  }
}

TEST_CASE("sort, topk and median are right and stable for any length", "[order]") {
  check_rankings<float>({{300, 1}, {500, 7}, {9, 256}, {40, 257}, {1, 3000}, {3, 20001}, {2, 140001}});
  check_rankings<std::int8_t>({{7, 30}, {5, 1000}, {1, 70000}});
  check_rankings<std::int64_t>({{3, 700}, {1, 70000}});
  check_rankings<double>({{3, 4096}, {1, 70000}});
}

TEST_CASE("sorting takes any dimension, view or expression", "[order]") {
  const auto x = make<float>({3, testing::nan, 1, 2, 2, -1}, {2, 3});
  const auto [values, indices] = tk::sort(-x, 0);
  CHECK(values.is_contiguous());
  check_equal(values, {-3, -2, -1, -2, testing::nan, 1});
  check_equal(indices, {0, 1, 0, 1, 0, 1});
  check_equal(tk::argsort(x.flip(1), -1, true), {1, 2, 0, 1, 2, 0});
  check_equal(tk::median(x, 1).values, {testing::nan, 2});
  check_equal(tk::median(x, 1).indices, {1, 0});
  CHECK(tk::median(x, 0, tk::keepdim).values.shape() == tk::Shape{1, 3});
  check_equal(tk::median(x[1]), {2});
  check_equal(tk::median(x.narrow(0, 0, 0)), {testing::nan});
  check_equal(tk::sort(x[0][0]).values, {3});
  CHECK(tk::topk(x, 0).indices.shape() == tk::Shape{2, 0});
  check_thrown([&] { tk::topk(x, 4); }, "ValueError: topk: k = 4 is out of range for dimension 1 of shape [2, 3]");
  check_thrown([&] { tk::median(x.narrow(1, 0, 0), 1); },
               "ShapeError: median: dimension 1 of shape [2, 0] is empty, so there is nothing to choose from");
}

}  // namespace order_test
