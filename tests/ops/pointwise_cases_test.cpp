// The edges of the pointwise ops: where other libraries have gone wrong, where PyTorch is not the reference, and bad
// arguments. pointwise_table.hpp has their ordinary values.

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <sstream>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using testing::check_close;
using testing::check_equal;
using testing::check_thrown;
using testing::inf;
using testing::make;
using testing::Tensor;
using testing::Values;

constexpr double no_number = testing::nan;

/// Long enough to meet both the SIMD body and the tail.
template <class T = double>
std::vector<T> repeated(const std::vector<T>& pattern) {
  std::vector<T> values(67);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = pattern[i % pattern.size()];
  return values;
}

template <class T = float>
Tensor<T> tiled(const Values& pattern) {
  return make<T>(repeated(pattern));
}

template <class E>
void check_tiled(const E& e, const Values& pattern) {
  check_equal(e, repeated(pattern));
}

template <class T, class E>
constexpr bool has_type = std::is_same_v<typename E::value_type, T>;

template <class A, class B>
using SumOf = decltype(Tensor<A>() + Tensor<B>());

static_assert(has_type<float, decltype(Tensor<std::int32_t>() * 0.5)>);
static_assert(has_type<std::int16_t, SumOf<std::uint8_t, std::int8_t>>);
static_assert(has_type<float, SumOf<tk::half, tk::bfloat16>>);
static_assert(has_type<tk::half, SumOf<std::int64_t, tk::half>>);
static_assert(has_type<std::int64_t, decltype(Tensor<bool>() & 1)>);
static_assert(has_type<std::int64_t, decltype(tk::square(Tensor<bool>()))>);
static_assert(has_type<std::int8_t, decltype(tk::masked_fill(Tensor<std::int8_t>(), Tensor<bool>(), 2.5))>);

}  // namespace

TEST_CASE("round, frac and sign at their edges") {
  const auto [rounded, fraction, sign] = tk::eval(tk::round(tiled({-2.5, -0.5, 1.5, 2.5, 0.49999997})),
                                                  tk::frac(tiled({-2.75, inf})), tk::sign(tiled({no_number, -3})));
  check_tiled(rounded, {-2, 0, 2, 2, 0});
  CHECK(std::signbit(rounded.to_vector()[1]));
  CHECK(std::signbit(rounded.to_vector()[66]));
  check_tiled(fraction, {-0.75, no_number});
  check_tiled(sign, {0, -1});
}

TEST_CASE("bounds keep NaN, and the upper one wins") {
  check_tiled(tk::clamp(tiled({no_number, 5}), -1, 2), {no_number, 2});
  check_tiled(tk::clamp(tiled({-9, 9}), 3, 1), {1});
  check_tiled(tk::clamp(tiled({-9, 9}), no_number, 1), {no_number});
  check_tiled(tk::clamp(tiled({-9, 9}), -1, no_number), {no_number});
  const auto a = tiled({no_number, 1});
  const auto b = tiled({1, no_number});
  const auto [greater, lesser, bounded, rectified] =
      tk::eval(tk::maximum(a, b), tk::minimum(a, b), tk::hardtanh(a), tk::relu(a));
  check_tiled(greater, {no_number});
  check_tiled(lesser, {no_number});
  check_tiled(bounded, {no_number, 1});
  check_tiled(rectified, {no_number, 1});
  check_tiled(tk::hardtanh(tiled({-9, 9}), no_number, 1), {no_number});
  check_tiled(tk::hardtanh(tiled({-9, 9}), -1, no_number), {no_number});
}

TEST_CASE("floating formulas neither miss their ends nor overflow inside") {
  const auto [end, logistic, logarithm, soft, root, tensor_root] =
      tk::eval(tk::lerp(tiled({1e8}), 1, 1), tk::sigmoid(tiled({-200, 95, inf})), tk::logsigmoid(tiled({-200})),
               tk::softplus(tiled({200}), 1, inf), tk::pow(tiled({-0.0, -inf}), 0.5),
               tk::pow(tiled({-0.0, -inf}), tiled({0.5})));
  check_tiled(end, {1});
  check_tiled(logistic, {0, 1, 1});
  check_tiled(logarithm, {-200});
  check_tiled(soft, {200});
  check_tiled(root, {0, inf});
  check_tiled(tensor_root, {0, inf});
  CHECK(!std::signbit(root.to_vector()[0]));
}

TEST_CASE("integer powers and quotients") {
  const auto ints = tiled<std::int32_t>;
  const auto [power, inverse, quotient, floored, rest] = tk::eval(
      tk::pow(ints({3}), ints({17})), tk::pow(ints({2, 1, -1}), ints({-2, -2, -3})), ints({-9, 9}) / ints({4, -4}),
      tk::floor_divide(ints({-9, 9}), ints({4, -4})), ints({-7, 7}) % ints({3, -3}));
  check_tiled(power, {129140163});
  check_tiled(inverse, {0, 1, -1});
  check_tiled(quotient, {-2.25});
  check_tiled(floored, {-3});
  check_tiled(rest, {2, -2});
}

TEST_CASE("a quotient of floats is correctly rounded, and has its gradients, at every magnitude") {
  // A GPU takes a quick path only if neighbours can too, so each run of 16 has one pair of exponents and signs.
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<float> a;
  std::vector<float> b;
  for (std::uint32_t pair = 0; pair < 256 * 256; ++pair) {
    const auto signs = static_cast<std::uint32_t>(random());
    for (std::uint32_t lane = 0; lane < 16; ++lane) {
      const auto number = [&](std::uint32_t sign, std::uint32_t exponent, bool is_power) {
        const auto fraction = static_cast<std::uint32_t>(lane == 1 ? ~0U : random()) >> 9;
        return std::bit_cast<float>(sign << 31 | exponent << 23 | (is_power ? 0 : fraction));
      };
      a.push_back(number(signs & 1, lane == 2 ? 0 : pair / 256, lane < 3));
      b.push_back(number(signs >> 1, pair % 256, lane == 3));
    }
  }
  const tk::Shape shape{std::ssize(a)};
  const auto x = tk::from_vector(a, shape, testing::backend);
  const auto y = tk::from_vector(b, shape, testing::backend);
  const std::vector<float> quotients = tk::eval(x / y).to_vector();
  const std::vector<float> slopes = tk::eval(tk::grad([&](const auto& v) { return tk::sum(x / v); }, y)).to_vector();
  int wrong_quotients = 0;
  int wrong_slopes = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const float right = a[i] / b[i];
    const bool is_same = std::isnan(right) ? std::isnan(quotients[i])
                                           : quotients[i] == right && std::signbit(quotients[i]) == std::signbit(right);
    wrong_quotients += is_same ? 0 : 1;
    const auto slope = static_cast<float>(-double{a[i]} / b[i] / b[i]);
    if (std::isnormal(slope) && !(std::abs(slopes[i] / slope - 1) < 4e-7)) ++wrong_slopes;
  }
  CHECK(wrong_quotients == 0);
  CHECK(wrong_slopes == 0);
}

TEST_CASE("integer division never traps, and keeps all 64 bits") {
  using Ints = std::vector<std::int64_t>;
  constexpr std::int64_t low = std::numeric_limits<std::int64_t>::min();
  constexpr std::int64_t high = std::numeric_limits<std::int64_t>::max();
  const auto a = tk::from_vector(repeated(Ints{low, low, -5, high, -high}), {67}, testing::backend);
  const auto b = tk::from_vector(repeated(Ints{-1, 0, 0, 2, 2}), {67}, testing::backend);
  const auto [truncated, floored, fmod, remainder] =
      tk::eval(tk::trunc_divide(a, b), tk::floor_divide(a, b), tk::fmod(a, b), tk::remainder(a, b));
  CHECK(truncated.to_vector() == repeated(Ints{low, 0, 0, high / 2, -high / 2}));
  CHECK(floored.to_vector() == repeated(Ints{low, 0, 0, high / 2, low / 2}));
  CHECK(fmod.to_vector() == repeated(Ints{0, 0, 0, 1, -1}));
  CHECK(remainder.to_vector() == repeated(Ints{0, 0, 0, 1, 1}));
}

TEST_CASE("a scalar outside an integer type does not wrap into it") {
  const auto x = tiled<std::uint8_t>({0, 5, 200});
  check_tiled(x > -1, {1});
  check_tiled(x > 256, {0});
  check_tiled(x << 257, {0});
  check_tiled(x << -255, {0});
  check_tiled(tk::clamp(x, -1, 256), {0, 5, 200});
  check_tiled(tk::threshold(x, -1, 9), {0, 5, 200});
  check_tiled(tk::threshold(x, 5, 9), {9, 9, 200});
  check_thrown([&] { x % 256; }, "ValueError: remainder: 256 does not fit in uint8");
  check_thrown([&] { tk::floor_divide(-1, x); }, "ValueError: floor_divide: -1 does not fit in uint8");
  check_thrown([&] { tk::masked_fill(x, x > 0, 300); }, "ValueError: masked_fill: 300 does not fit in uint8");
}

TEST_CASE("a float cast to an integer saturates") {
  const auto x = tiled({no_number, inf, -inf, 3e9, -2.9, 200.5, 300});
  const auto [wide, narrow] = tk::eval(tk::cast<std::int32_t>(x), tk::cast<std::uint8_t>(x));
  check_tiled(wide, {0, 2147483647, -2147483648.0, 2147483647, -2, 200, 300});
  check_tiled(narrow, {0, 255, 0, 255, 0, 200, 255});
}

TEST_CASE("half rounds once, and its scalars not at all") {
  check_tiled(tiled<tk::half>({0x1p-10}) * 131072, {128});
  check_tiled(tk::add(tiled<tk::half>({-60000}), tiled<tk::half>({40000}), 2), {20000});
}

TEST_CASE("misaligned views leave their neighbours alone") {
  Values counting(40);
  std::iota(counting.begin(), counting.end(), 0);
  const auto b = make<tk::half>(counting);
  const auto out = make<tk::half>(Values(40, -1));
  out.slice(0, 5, 38).assign(b.slice(0, 1, 34) + b.slice(0, 3, 36));
  Values expected(40, -1);
  for (std::size_t i = 5; i < 38; ++i) expected[i] = counting[i - 4] + counting[i - 2];
  check_equal(out, expected);
}

TEST_CASE("an output may overlap the operands") {
  const auto square = make<float>({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  square += square.transpose(0, 1);
  check_equal(square, {2, 6, 10, 6, 10, 14, 10, 14, 18});

  const auto v = make({1, 2, 4, 8});
  v.slice(0, 1) += v.slice(0, 0, -1);
  check_equal(v, {1, 3, 6, 12});

  const auto a = tiled({2, 3});
  a.assign(tk::addcmul(tiled({10}), a, tiled({4, 5})));
  check_tiled(a, {18, 25});

  const auto u = make({1, 2, 3});
  u.assign(tk::cross(u, make({4, 5, 7})));
  check_equal(u, {-1, 5, -3});
}

TEST_CASE("an expression outlives the tensor and the scalar that made it") {
  const auto fraction = [](double c) {
    const auto t = tiled({1, 3});
    return t / (t + c);
  };
  const auto first = fraction(1);
  const auto second = fraction(-2);
  check_tiled(first, {0.5, 0.75});
  check_tiled(second, {-1, 3});
}

TEST_CASE("gradients at kinks and at NaN") {
  const auto x = tiled({-1, 0, 1, no_number});
  const auto f = [](auto a, auto b, auto c) { return tk::hardtanh(a) + tk::clamp(b, -1, 1) + tk::relu(c); };
  const auto [hardtanh, clamp, relu, by_name] = tk::eval(tk::vjp(f, 1, x, x, x), tk::hardtanh_backward(1, x));
  check_tiled(hardtanh, {0, 1, 0, 1});
  check_tiled(clamp, {1, 1, 1, 0});
  check_tiled(relu, {0, 0, 1, 1});
  check_tiled(by_name, {0, 1, 0, 1});
}

TEST_CASE("prelu has a slope for each channel") {
  const auto x = make<float>({-1, 2, -3, -4, 5, -6, -7, -8}, {2, 2, 2});
  const auto slopes = make({0.5, 2});
  check_equal(tk::prelu(x, slopes), {-0.5, 2, -6, -8, 5, -3, -14, -16});
  check_equal(tk::prelu(x, make({2})), {-2, 2, -6, -8, 5, -12, -14, -16});
  CHECK(tk::prelu(x[0][0][0], make({2})).dim() == 0);

  const auto [dx, dslopes] = tk::eval(tk::vjp([](auto v, auto w) { return tk::prelu(v, w); }, 1, x, slopes));
  check_equal(dx, {0.5, 1, 2, 2, 1, 0.5, 2, 2});
  check_equal(dslopes, {-7, -22});
}

TEST_CASE("glu gates one half of a dimension with the other") {
  const Values values = testing::noise(2 * 4 * 34);
  const auto x = make<float>(values, {2, 4, 34});
  for (const auto& [dim, distance] : {std::pair<int, std::size_t>{0, 136}, {1, 68}, {-1, 17}}) {
    Values expected;
    Values gradient(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i / distance % 2 != 0) continue;
      const double gate = 1 / (1 + std::exp(-values[i + distance]));
      expected.push_back(values[i] * gate);
      gradient[i] = gate;
      gradient[i + distance] = values[i] * gate * (1 - gate);
    }
    CHECK(tk::glu(x, dim).size(dim) == x.size(dim) / 2);
    check_close(tk::glu(x, dim), expected);
    check_close(tk::vjp([d = dim](auto v) { return tk::glu(v, d); }, 1, x), gradient);
  }
}

TEST_CASE("<< still prints to a stream") {
  const auto x = make<std::uint8_t>({1, 2});
  std::ostringstream shifted;
  std::ostringstream plain;
  shifted << (x << 1) << 1;
  plain << make<std::uint8_t>({2, 4}) << "1";
  CHECK(shifted.str() == plain.str());
}

TEST_CASE("bad arguments of pointwise ops are named") {
  const auto x = make<float>(Values(6), {2, 3});
  check_thrown([&] { x&& make({1, 2}); },
               "ShapeError: logical_and: shapes [2, 3] and [2] do not broadcast (dimension 1: 3 against 2)");
  check_thrown([&] { tk::glu(x); }, "ShapeError: glu: dimension 1 of shape [2, 3] cannot be halved");
  check_thrown(
      [&] { tk::prelu(x, make({1, 2})); },
      "ShapeError: prelu: a weight of shape [2] has neither one slope nor one for each channel of shape [2, 3]");
  check_thrown([&] { tk::hardtanh(x, 2, 1); }, "ValueError: hardtanh: min_val 2 is greater than max_val 1");
  check_thrown([&] { tk::celu(x, 0); }, "ValueError: celu: alpha must not be 0");
  CHECK_THROWS_AS(tk::glu(x, 2), tk::IndexError);
  CHECK_THROWS_AS(tk::softshrink(x, -1), tk::ValueError);
  CHECK_THROWS_AS(tk::isclose(x, x, -1), tk::ValueError);
}
