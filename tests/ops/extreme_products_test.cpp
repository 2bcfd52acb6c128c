// Products whose partial results leave the range of their type.

#include <cmath>
#include <cstdint>

#include <tensorkit/sort.hpp>

#include "support/extreme_rows.hpp"

namespace {
namespace products {

using namespace testing::extreme;
using testing::check_close;
using testing::check_equal;
using testing::inf;
using testing::make;

/// No partial product leaves the range of long double.
Rows factor_rows(const Format& format, std::int64_t length) {
  const testing::Values random = testing::noise(length, 3);
  const auto near_one = [&](std::int64_t i) { return 1 + Real{random[static_cast<std::size_t>(i)]} / 1024; };
  const std::int64_t run = std::min<std::int64_t>(length / 2, 12);
  const Real subnormal = format.least_normal / 8;
  Rows rows{length};
  int number = 0;
  for (const Real size : {format.greatest / 8, std::sqrt(format.greatest) * 1.7L, 30.0L, -1 / format.least_normal}) {
    const std::string at = " at magnitude " + std::to_string(number++);
    const auto ends = [&](Real first, Real last) {
      return [=](std::int64_t i) { return near_one(i) * (i < run ? first : i >= length - run ? last : 1); };
    };
    rows.add("large, then small" + at, format, ends(size, 1 / size));
    rows.add("small, then large" + at, format, ends(1 / size, size));
    rows.add("large" + at, format, ends(size, 1));
    rows.add("small" + at, format, ends(1, 1 / size));
    rows.add("alternating" + at, format, [&](std::int64_t i) { return near_one(i) * (i % 2 == 0 ? size : 1 / size); });
    rows.add("large, then 0" + at, format, [&](std::int64_t i) { return i == length - 1 ? 0 : ends(size, 1)(i); });
    rows.add("0, then large" + at, format, [&](std::int64_t i) { return i == 0 ? 0 : ends(1, size)(i); });
    rows.add("0 between" + at, format, [&](std::int64_t i) { return i == length / 2 ? 0 : ends(size, 1 / size)(i); });
  }
  rows.add("a subnormal", format, [&](std::int64_t i) { return i == 1 ? subnormal : i == 3 ? 1000 : near_one(i); });
  rows.add("two zeros", format, [&](std::int64_t i) { return i == 1 || i == 3 ? 0 : near_one(i); });
  return rows;
}

Row running_products(Row row) {
  for (std::size_t i = 1; i < row.size(); ++i) row[i] = row[i - 1] * row[i];
  return row;
}

template <class T, With What>
void check_product() {
  for (const std::int64_t length : {5, 37, 1000, 9001}) {
    const Real slack = sizeof(T) == 2 ? 1 : 1 + std::sqrt(static_cast<Real>(length)) / 8;
    check_along<T, What>(factor_rows(format_of<T>(), length), [](const auto& x) { return tk::prod(x, 1); },
                         {.formula = [](const Row& row) { return Row{running_products(row).back()}; }, .slack = slack});
  }
}

/// Each running product is held to its own size.
template <class T>
void check_running_product() {
  for (const std::int64_t length : {5, 37, 1000, 13001}) {
    const Rows rows = factor_rows(format_of<T>(), length);
    const Real slack = sizeof(T) == 2 ? 1 : 1 + std::sqrt(static_cast<Real>(length)) / 8;
    for (const bool side_by_side : {false, true}) {
      const auto x = laid_out<T>(rows, side_by_side);
      const testing::Values actual =
          testing::values_of(side_by_side ? tk::cumprod(x.transpose(0, 1), 0).transpose(0, 1) : tk::cumprod(x, 1));
      for (std::int64_t r = 0; r < rows.count(); ++r) {
        INFO(rows.names[static_cast<std::size_t>(r)] << ", length " << length);
        const Row expected = running_products(rows[r]);
        for (std::int64_t i = 0; i < length; i += i < 30 || i > length - 60 ? 1 : 29) {
          check_row(format_of<T>(), {actual[static_cast<std::size_t>(r * length + i)]},
                    {expected[static_cast<std::size_t>(i)].value}, 0, slack);
        }
      }
    }
  }
}

TEST_CASE("a product and its gradient are right although partial products leave the range", "[extreme]") {
  check_product<float, With::gradients>();
  check_product<double, With::values>();
  check_equal(tk::prod(make({inf, 1e-30, 1e-30, -1e-30})), {-inf});
  check_equal(tk::prod(make({inf, 2, 0})), {testing::nan});
  check_equal(tk::prod(make({0, testing::nan, 2})), {testing::nan});
  CHECK(std::signbit(tk::prod(make({1e30, -0.0, 1e30})).item()));
}

TEST_CASE("running products are right although some leave the range", "[extreme][scan]") {
  check_running_product<float>();
  check_running_product<double>();
  testing::Values counting(100000);
  for (std::size_t i = 0; i < counting.size(); ++i) counting[i] = static_cast<double>(i);
  check_equal(tk::prod(make(counting)), {0});
  check_equal(tk::cumprod(make(counting), 0), testing::Values(counting.size(), 0));
}

TEST_CASE("a cross product is right although its terms overflow", "[extreme]") {
  const auto a = make({0x1p70, 0x1p70, 1});
  check_equal(tk::cross(a, a), {0, 0, 0});
  check_close(tk::cross(a, make({0x1p70, 0x1p70 + 0x1p50, 0})), {-0x1p70 - 0x1p50, 0x1p70, 0x1p120});
}

}  // namespace products
}  // namespace
