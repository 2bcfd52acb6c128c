// Scans against plain loops, at sizes that reach each strategy.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace scan_test {

using namespace testing;
using std::int64_t;

/// Along the middle of three dimensions.
Values running_sums(Values values, const tk::Shape& shape) {
  const auto inner = static_cast<std::size_t>(shape[2]);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i / inner % static_cast<std::size_t>(shape[1]) > 0) values[i] += values[i - inner];
  }
  return values;
}

TEST_CASE("cumsum is right for any lengths around its dimension", "[scan]") {
  const std::vector<tk::Shape> shapes = {{7000, 5, 1},   {900, 7, 3},     {9, 33, 1}, {5, 769, 1},   {3, 6144, 1},
                                         {2, 200003, 1}, {1, 3300000, 1}, {3, 7, 11}, {2, 70001, 3}, {2, 40, 9000},
                                         {1, 600, 300},  {2, 0, 3},       {0, 4, 1}};
  for (const tk::Shape& shape : shapes) {
    CAPTURE(shape);
    Values values = noise(shape.numel());  // small multiples of 1/16, so that all sums are exact
    for (double& value : values) value += 1.0 / 16;
    const auto sums = tk::cumsum(make<float>(values, shape), 1);
    CHECK(sums.is_contiguous());
    check_equal(sums, running_sums(values, shape));
    for (double& value : values) value *= 16;
    check_equal(tk::cumsum(make<std::int8_t>(values, shape), -2), running_sums(values, shape));
  }
}

TEST_CASE("cummax and logcumsumexp are right for any lengths around their dimension", "[scan]") {
  for (const tk::Shape& shape : {tk::Shape{9, 33, 1}, {2, 200003, 1}, {2, 40, 9000}, {1, 600, 30}}) {
    CAPTURE(shape);
    const auto inner = static_cast<std::size_t>(shape[2]), length = static_cast<std::size_t>(shape[1]);
    Values values = noise(shape.numel());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = values[i] * 32 + std::floor(static_cast<double>(i / inner % length) / 512);
    Values greatest = values, places(values.size()), totals = values;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i / inner % length == 0) continue;
      greatest[i] = std::max(greatest[i - inner], values[i]);
      places[i] = greatest[i] == values[i] ? static_cast<double>(i / inner % length) : places[i - inner];
      totals[i] = greatest[i] + std::log(std::exp(totals[i - inner] - greatest[i]) + std::exp(values[i] - greatest[i]));
    }
    const auto found = tk::cummax(make<float>(values, shape), 1);
    check_equal(found.values, greatest);
    check_equal(found.indices, places);
    check_close(tk::logcumsumexp(make<float>(values, shape), 1), totals);
  }
}

TEST_CASE("a live gradient scans and sorts anew", "[scan]") {
  const auto x = make({3, 1, 2});
  const auto gradient = tk::live(tk::grad([](const auto& v) { return tk::cumsum(tk::sort(v).values, 0).sum(); }, x));
  check_equal(gradient, {1, 3, 2});
  x.assign(make({1, 5, 4}));
  check_equal(gradient, {3, 1, 2});
}

TEST_CASE("cumsum takes views and expressions, and rounds once", "[scan]") {
  const auto x = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  check_equal(tk::cumsum(x.transpose(0, 1).flip(0), 0), {3, 6, 5, 11, 6, 15});
  check_equal(tk::cumprod(x + 1, 1), {2, 6, 24, 5, 30, 210});
  check_equal(tk::cumsum(x[1][1], 0), {5});
  check_equal(tk::cumsum(make({1, inf, -inf, 2}), 0), {1, inf, testing::nan, testing::nan});
  check_thrown([&] { tk::cumsum(x, 2); }, "IndexError: cumsum: dimension 2 is out of range for rank 2");

  // 1 + 1/512 is 1 as a bfloat16, which would also stop counting at 256.
  const auto ones = make<tk::bfloat16>(Values(4096, 1));
  CHECK(tk::cumsum(ones + 1.0 / 512, 0)[3079].item() == static_cast<tk::bfloat16>(3080 * (1 + 1.0 / 512)));
  CHECK(tk::cumsum(ones + 1.0 / 512, 0)[4091].item() == static_cast<tk::bfloat16>(4092 * (1 + 1.0 / 512)));
}

TEST_CASE("a long cumsum neither stalls nor changes from run to run", "[scan]") {
  CHECK(tk::cumsum(tk::ones<float>({30'000'000}, backend), 0)[-1].item() == 3e7F);
  Values values = noise(1'000'003);
  for (double& value : values) value = std::exp(value) * std::sin(100 * value);
  const auto x = make<float>(values);
  const auto first = tk::cumsum(x, 0).to_vector();
  for (int run = 0; run < 10; ++run) CHECK((tk::cumsum(x, 0).to_vector() == first));
}

}  // namespace scan_test
