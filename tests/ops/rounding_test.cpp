// Whatever compares 16-bit values agrees with their stored selves, a conversion rounds once, and integers keep their
// digits.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include <tensorkit/sort.hpp>

#include "ops/pointwise_rows.hpp"
#include "support/thrown.hpp"

namespace rounding {
namespace {

using pointwise::Pick;
using std::int64_t;
using std::uint64_t;
using testing::backend;
using testing::check_equal;
using testing::inf;
using testing::make;
using testing::Tensor;
using testing::Values;
using testing::values_of;
using tk::bfloat16;
using tk::half;

constexpr int64_t big = int64_t{1} << 60;
constexpr int64_t highest = std::numeric_limits<int64_t>::max();
constexpr int64_t lowest = std::numeric_limits<int64_t>::min();

template <class T>
Tensor<T> tensor_of(const std::vector<T>& values) {
  return tk::from_vector(values, {values.size()}, backend);
}

/// Runs each of several expressions through one kernel, and requires the values that `expected(row)` gives.
template <class Expected, class... Es>
void check_rows(const Expected& expected, const Es&... rows) {
  for (std::size_t row = 0; row < sizeof...(Es); ++row) {
    INFO("row " << row);
    check_equal(tk::map(Pick{{}, row}, rows...), expected(row));
  }
}

/// Halves whose products with `nudge` round onto a bound, to zero, or to infinity, and the products as stored.
struct Products {
  static constexpr double nudge = 0.33329;
  Tensor<half> x = make<half>({3, -3, 9, 0x1p-24, -0x1p-24, 0.3, 1.5, 7.5, 0, 4.5});
  Values stored = values_of(x * nudge);

  template <class F>
  Values each(const F& f) const {
    Values result;
    for (const double value : stored) result.push_back(static_cast<double>(f(value)));
    return result;
  }
};

// A value that is read from 16-bit memory is compared as it is.
static_assert(std::is_same_v<decltype(tk::detail::as_stored("", Tensor<half>())), const Tensor<half>&>);
static_assert(!tk::detail::Unrounded<decltype(tk::roll(Tensor<half>(), 1, 0))>);
static_assert(!tk::detail::Unrounded<decltype(tk::cast<half>(Tensor<double>()))>);

}  // namespace

TEST_CASE("top-k filtering of computed bfloat16 logits keeps the greatest") {
  constexpr int64_t rows = 200;
  Values logits = testing::noise(rows * 16);
  for (double& logit : logits) logit += 12;  // Above 16 * 0.7, distinct logits may round to one quotient.
  const auto z = make<bfloat16>(logits, {rows, 16}) / 0.7;
  const auto kept = tk::masked_fill(z, z < tk::topk(z, 1).values, -inf);
  const auto [masked, first, stored] = tk::eval(kept, tk::argmax(z, 1), z);
  const Values all = values_of(stored);
  Values expected(all.size(), -inf);
  Values places(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    std::size_t best = 16 * row;
    for (std::size_t i = best; i < 16 * (row + 1); ++i) best = all[i] > all[best] ? i : best;
    for (std::size_t i = best; i < 16 * (row + 1); ++i) expected[i] = all[i] == all[best] ? all[i] : -inf;
    places[row] = static_cast<double>(best % 16);
  }
  check_equal(masked, expected);
  check_equal(first, places);
}

TEST_CASE("predicates and conversions see a computed half as it would be stored") {
  const Products p;
  const auto z = p.x * Products::nudge;
  const auto huge = p.x * 8000;
  const std::vector<Values> truths{
      p.each([](double v) { return v == 1; }), p.each([](double v) { return v >= static_cast<half>(0.1); }),
      p.each([](double v) { return v == 0; }), p.each([](double) { return true; }),
      p.each([](double) { return true; }),     p.each([](double v) { return v >= 3; }),
      p.each([](double v) { return v == 3; }), p.each([](double v) { return v < 3; })};
  check_rows([&](std::size_t row) { return truths[row]; }, z == 1, z >= 0.1, !z, z == make<float>(p.stored),
             tk::isclose(z, make<half>(p.stored), 0, 0), z >= make<int64_t>({3}), tk::isinf(huge), tk::isfinite(huge));
  check_equal(tk::cast<std::int32_t>(z), p.each([](double v) { return std::trunc(v); }));
  check_equal(tk::count_nonzero(z), {7});
}

TEST_CASE("steps in a computed half fall where they do in the stored one") {
  const Products p;
  const auto z = p.x * Products::nudge;
  const std::vector<Values> steps{
      p.each([](double v) { return (v > 0) - (v < 0); }),
      p.each([](double v) { return std::floor(v); }),
      p.each([](double v) { return std::rint(v); }),
      p.each([](double v) { return v - std::trunc(v); }),
      p.each([](double v) { return v <= -1 ? 5 : v; }),
      p.each([](double v) { return std::abs(v) <= static_cast<half>(0.09995) ? 0 : v; }),
      {24000, -24000, 65504, 8000 * 0x1p-24, -8000 * 0x1p-24, 2400, 12000, 60000, 0, 36000}};
  check_rows([&](std::size_t row) { return steps[row]; }, tk::sign(z), tk::floor(z), tk::round(z), tk::frac(z),
             tk::threshold(z, -1, 5), tk::hardshrink(z, 0.09995), tk::nan_to_num(p.x * 8000));
  check_equal(tk::maximum(z, make<float>({-9})), p.stored);
}

TEST_CASE("ties among computed halves share their gradient") {
  // In steps of 2 from 2048 on, the first two sums are stored as one value.
  const auto x = make<half>({0.25, 0.5, -2});
  const auto f = [](const auto& a, const auto& b, const auto& c) {
    return tk::amax(a + 2048) + tk::sum(tk::maximum(b + 2048, 2048) + tk::clamp(c + 2048, 0, 2048));
  };
  const auto [of_amax, of_maximum, of_clamp] = tk::eval(tk::grad(f, x, x, x));
  check_equal(of_amax, {0.5, 0.5, 0});
  check_equal(of_maximum, {0.5, 0.5, 0});
  check_equal(of_clamp, {1, 1, 1});
}

TEST_CASE("doubles and wide integers round to 16 bits once") {
  const auto doubles =
      make<double>({65519.9999, -65519.9999, 1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11, 0x1p-25 + 0x1p-70, 1e300, 1e-300});
  const Values halves{65504, -65504, 1 + 0x1p-10, 1, 0x1p-24, inf, 0};
  check_equal(tk::cast<half>(doubles), halves);
  const auto out = make<half>(Values(7));
  check_equal(out.assign(doubles), halves);
  check_equal(tk::masked_fill(out, out == out, 65519.9999), Values(7, 65504));
  check_equal(tk::linspace<half>(0, 65519.9999, 2, backend), {0, 65504});

  // Just above and just below a tie between two bfloat16 values.
  check_equal(tk::cast<bfloat16>(tensor_of<std::int32_t>({(257 << 22) + 1, (259 << 22) - 1, -(257 << 22) - 1, 257})),
              {258 << 22, 258 << 22, -(258 << 22), 256});
  constexpr int64_t unit = int64_t{1} << 54;
  check_equal(tk::cast<bfloat16>(tensor_of<int64_t>({257 * unit + 1, 259 * unit - 1, -257 * unit - 1, lowest, -3})),
              {258 * 0x1p54, 258 * 0x1p54, -258 * 0x1p54, -0x1p63, -3});
}

TEST_CASE("an integer is compared with a scalar by its value") {
  const std::vector<int64_t> numbers{1700000001, 1700000000, -3, -2, 0, big, big + 1, highest, lowest};
  const auto x = tensor_of(numbers);
  for (const double scalar : {1.7e9, 1.7e9 + 0.5, -2.5, -1e-300, 0x1p60, 0x1p63, -0x1p63, -1e30, inf, testing::nan}) {
    INFO("against " << scalar);
    const auto expected = [&](std::size_t row) {
      Values result;
      const long double s = scalar;
      for (const int64_t number : numbers) {
        const auto n = static_cast<long double>(number);
        result.push_back(std::array{n > s, n >= s, n == s, n != s, s > n, s >= n}[row]);
      }
      return result;
    };
    check_rows(expected, x > scalar, x >= scalar, x == scalar, x != scalar, scalar > x, scalar >= x);
  }
}

TEST_CASE("integers are compared with tensors of other types by their values") {
  const auto x = tensor_of<int64_t>({big + 1, big, big - 1, highest, -1, -1});
  const auto reals = make<double>({0x1p60, 0x1p60, 0x1p60, 0x1p63, -1 + 0x1p-53, testing::nan});
  const auto naturals = tensor_of<uint64_t>({big, big, big, uint64_t{1} << 63, ~uint64_t{0}, 0});
  const std::vector<Values> truths{{1, 0, 0, 0, 0, 0}, {0, 0, 1, 1, 1, 0}, {0, 1, 0, 0, 0, 0},
                                   {0, 0, 1, 1, 1, 1}, {0, 1, 0, 0, 0, 0}, {1, 1, 1, 1, 1, 1}};
  check_rows(
      [&](std::size_t row) { return truths[row]; }, x > reals, reals > x, x == naturals,
      x<naturals, tk::isclose(x, naturals, 0, 0.5), make<std::int32_t>(Values(6, 16777217))> make<float>({16777216}));
  CHECK(tk::minimum(x, naturals).to_vector() == std::vector<int64_t>{big, big, big - 1, highest, -1, -1});
}

TEST_CASE("a difference or remainder of a wide integer and a float keeps the last digits") {
  const auto x = tensor_of<int64_t>({1700000001, 1700000003});
  const std::vector<Values> digits{{1, 3}, {0.5, 2.5}, {1, 3}};
  check_rows([&](std::size_t row) { return digits[row]; }, x - 1.7e9, x + -1700000000.5, x % 10.0);
  testing::check_thrown([] { tk::pow(make<std::int8_t>({0}), 256); }, "ValueError: pow: 256 does not fit in int8");
}

TEST_CASE("linspace and arange of integers are exact") {
  using Ints = std::vector<int64_t>;
  const auto spaced = [](auto start, auto stop, int steps) {
    return tk::linspace<int64_t>(start, stop, steps, backend).to_vector();
  };
  CHECK(spaced(big + 1, big + 5, 3) == Ints{big + 1, big + 3, big + 5});
  CHECK(spaced(big + 1, big + 5, 1) == Ints{big + 1});
  CHECK(spaced(lowest, highest, 3) == Ints{lowest, 0, highest});
  CHECK(spaced(highest, lowest, 2) == Ints{highest, lowest});
  CHECK(spaced(0.5, 3.5, 3) == Ints{0, 2, 3});
  for (const int64_t stop : {-1000, -49, -7, 3, 49, 1000}) {
    Ints expected;
    for (int64_t i = 0; i <= 49; ++i) expected.push_back((3 * (49 - i) + stop * i) / 49);
    CHECK(spaced(3.0, stop, 50) == expected);
  }
  testing::check_thrown([] { tk::linspace<int64_t>(0, 1e19, 3, backend); },
                        "ValueError: linspace: 10000000000000000000.000000 does not fit in int64");
  CHECK(tk::arange<int64_t>(big + 1, big + 4, 1.0, backend).to_vector() == Ints{big + 1, big + 2, big + 3});
}

TEST_CASE("linspace and arange span the whole range of double") {
  check_equal(tk::linspace<double>(-0x1.8p1023, 0x1.8p1023, 2, backend), {-0x1.8p1023, 0x1.8p1023});
  check_equal(tk::linspace<double>(-0x1.8p1023, 0x1.8p1023, 4, backend),
              {-0x1.8p1023, -0x1p1022, 0x1p1022, 0x1.8p1023});
  check_equal(tk::arange<double>(-0x1.8p1023, 0x1.8p1023, 0x1p1023, backend), {-0x1.8p1023, -0x1p1022, 0x1p1022});
  check_equal(tk::arange<double>(0, ~uint64_t{0}, uint64_t{1} << 63, backend), {0, 0x1p63});
}

}  // namespace rounding
