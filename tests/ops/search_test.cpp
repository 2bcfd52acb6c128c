// Searches, histograms, distances and draws by weight, against plain loops, at sizes that reach each strategy.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace search_test {

using namespace testing;
using std::int64_t;

TEST_CASE("searchsorted finds both ends of equal elements", "[search]") {
  for (const int64_t length : {0, 1, 2, 37, 5000}) {
    Values sorted = noise(2 * length, 1);
    const auto middle = sorted.begin() + length;
    std::sort(sorted.begin(), middle);
    std::sort(middle, sorted.end());
    const Values values = noise(2 * int64_t{20011}, 2);
    for (const bool right : {false, true}) {
      Values places;
      for (const double value : values) {
        const auto first = places.size() < values.size() / 2 ? sorted.begin() : middle;
        const auto found =
            right ? std::upper_bound(first, first + length, value) : std::lower_bound(first, first + length, value);
        places.push_back(static_cast<double>(found - first));
      }
      check_equal(tk::searchsorted(make<float>(sorted, {2, length}), make<float>(values, {2, 20011}), right), places);
    }
  }
  check_equal(tk::searchsorted(make({1, 3, testing::nan}), make({2, 4, testing::nan})), {1, 2, 2});
  const auto bytes = make<std::uint8_t>({1, 44, 200});
  CHECK(tk::searchsorted(bytes, 300).item() == 3);
  CHECK(tk::searchsorted(bytes, 1.5).item() == 1);
}

TEST_CASE("unique gives the same for integers that fit a table and for those that do not", "[search]") {
  constexpr int count = 300 * 200;
  for (const int first : {0, count - 3 * 100, count - 3 * 100 - 1, -1}) {
    CAPTURE(first);
    Values numbers, values, counts, places;
    std::map<double, double> seen;
    for (int i = 0; i < count; ++i) ++seen[numbers.emplace_back(first + 3 * (i % 997 * (i % 997) % 101))];
    for (const auto& [value, times] : seen) {
      values.push_back(value);
      counts.push_back(times);
    }
    for (const double number : numbers)
      places.push_back(static_cast<double>(std::distance(seen.begin(), seen.find(number))));
    const auto [distinct, inverse, found] =
        tk::unique(make<std::int32_t>(numbers, {300, 200}), tk::return_inverse, tk::return_counts);
    check_equal(distinct, values);
    check_equal(inverse, places);
    check_equal(found, counts);
    CHECK(inverse.shape() == tk::Shape{300, 200});
  }
  check_equal(tk::unique(tk::cast<std::uint8_t>(tk::iota(count, backend) % 2 * 255)), {0, 255});
}

TEST_CASE("bincount and histc count every element", "[search]") {
  for (const int64_t bins : {3, 20'000}) {
    Values numbers, counts(static_cast<std::size_t>(bins) + 1);
    for (int64_t i = 0; i < 3'000'001; ++i) ++counts[static_cast<std::size_t>(numbers.emplace_back(i * i % bins))];
    check_equal(tk::bincount(make<int64_t>(numbers), std::nullopt, bins + 1), counts);
    check_equal(tk::histc(make(numbers), bins + 1, -0.5, static_cast<double>(bins) + 0.5), counts);
  }
  check_equal(tk::histc(make({-3e38, 1e38, 3e38, testing::nan}), 2, -3e38, 3e38), {1, 2});
  check_thrown([] { tk::bincount(make<int64_t>({1, -2})); },
               "ValueError: bincount: the input must not be negative, but it has -2");
}

TEST_CASE("cdist of many points cancels nothing, and keeps its range", "[search]") {
  constexpr std::size_t rows = 135, columns = 37, depth = 29;
  for (const double scale : {1.0, 0x1p70, 0x1p-90}) {
    Values a = noise(2 * rows * depth, 1), b = noise(columns * depth, 2), distances;
    std::copy_n(a.begin(), depth, b.end() - depth);
    for (Values* points : {&a, &b}) {
      for (double& x : *points) x = (x + 1e5) * scale;
    }
    for (std::size_t pair = 0; pair < 2 * rows * columns; ++pair) {
      double total = 0;
      for (std::size_t k = 0; k < depth; ++k)
        total += std::pow(a[pair / columns * depth + k] - b[pair % columns * depth + k], 2);
      distances.push_back(std::sqrt(total));
    }
    check_close(tk::cdist(make<float>(a, {2, rows, depth}), make<float>(b, {columns, depth})), distances, {1e-6, 0});
  }
}

TEST_CASE("multinomial draws by the weights", "[search]") {
  constexpr int64_t count = 100'000;
  const auto weights = make({2, 0, 1, 5});
  const auto check_shares = [](const Tensor<int64_t>& drawn, const Values& expected) {
    Values shares(4);
    for (const int64_t category : drawn.to_vector()) shares.at(static_cast<std::size_t>(category)) += 1.0 / count;
    CHECK(shares[1] == 0);
    check_values(shares, expected, {0, 2.5 / std::sqrt(count)});
  };
  check_shares(tk::multinomial(weights, count, true, {.seed = 1}), {0.25, 0, 0.125, 0.625});
  check_shares(tk::multinomial(weights.expand({count, 4}), 1, false, {.seed = 2}), {0.25, 0, 0.125, 0.625});
  // The second draw is from the categories that the first has left.
  check_shares(tk::multinomial(weights.expand({count, 4}), 2, false, {.seed = 3}).select(1, 1),
               {0.125 * 2 / 7 + 0.625 * 2 / 3, 0, 0.25 / 6 + 0.625 / 3, 0.25 * 5 / 6 + 0.125 * 5 / 7});
  check_thrown([&] { tk::multinomial(weights, 4).to_vector(); },
               "ValueError: multinomial: each draw needs weights whose total is positive and finite, not 0");
  check_thrown([&] { tk::multinomial(make({2, -1}), 1).to_vector(); },
               "ValueError: multinomial: a weight must be finite and at least 0, not -1");
}

}  // namespace search_test
