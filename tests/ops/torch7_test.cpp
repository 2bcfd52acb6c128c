#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/torch7.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

namespace torch7 = tk::torch7;
using testing::Backend;
using testing::check_close;
using testing::check_equal;
using testing::check_thrown;
using testing::make;
using testing::Tensor;
using testing::Values;

/// Evaluates expressions together, and checks that each has elements of T.
template <class T, class... Es>
auto eval_as(const Es&... es) {
  static_assert((std::is_same_v<typename Es::value_type, T> && ...));
  return tk::eval(es...);
}

/// An old function that, on floats, is the new one under the same name, and so needs no check of its values.
template <class Old, class New>
constexpr bool is_same_op(const Old& /*old*/, const New& /*current*/) {
  return std::is_same_v<Old, New>;
}

}  // namespace

TEST_CASE("torch7: on floats the unary functions are the library's") {
  const auto x = make({1});
  CHECK(is_same_op(std::tuple(torch7::log(x), torch7::log1p(x), torch7::exp(x), torch7::sqrt(x), torch7::rsqrt(x)),
                   std::tuple(tk::log(x), tk::log1p(x), tk::exp(x), tk::sqrt(x), tk::rsqrt(x))));
  CHECK(is_same_op(std::tuple(torch7::cos(x), torch7::sin(x), torch7::tan(x), torch7::acos(x), torch7::asin(x)),
                   std::tuple(tk::cos(x), tk::sin(x), tk::tan(x), tk::acos(x), tk::asin(x))));
  CHECK(is_same_op(std::tuple(torch7::atan(x), torch7::cosh(x), torch7::sinh(x), torch7::tanh(x), torch7::sigmoid(x)),
                   std::tuple(tk::atan(x), tk::cosh(x), tk::sinh(x), tk::tanh(x), tk::sigmoid(x))));
  CHECK(is_same_op(std::tuple(torch7::abs(x), torch7::ceil(x), torch7::floor(x), torch7::frac(x), torch7::neg(x)),
                   std::tuple(tk::abs(x), tk::ceil(x), tk::floor(x), tk::frac(x), tk::neg(x))));
  CHECK(is_same_op(std::tuple(torch7::sign(x), torch7::trunc(x)), std::tuple(tk::sign(x), tk::trunc(x))));
}

TEST_CASE("torch7: round takes ties away from zero") {
  const Values pattern{-2.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, -0.25, 8388609, testing::inf, testing::nan};
  Values values;
  Values expected;
  for (std::size_t i = 0; i < 67; ++i) {
    values.push_back(pattern[i % pattern.size()]);
    expected.push_back(std::round(values.back()));
  }
  const auto rounded = tk::eval(torch7::round(make(values)));
  check_equal(rounded, expected);
  CHECK(std::signbit(rounded.to_vector()[6]));
}

TEST_CASE("torch7: pointwise functions of floats") {
  const auto a = make({1, -2, 4, testing::nan});
  const auto b = make({2, 4, -1, 1});
  const auto t = make({10, 20, 30, 40});
  const auto [added, subtracted, product, quotient, power, of_scalar, inverse] =
      eval_as<float>(torch7::cadd(a, 0.5, b), torch7::csub(a, 2, b), torch7::cmul(a, b), torch7::cdiv(a, b),
                     torch7::cpow(a, b), torch7::tpow(2, a), torch7::cinv(a));
  check_equal(added, {2, 0, 3.5, testing::nan});
  check_equal(subtracted, {-3, -10, 6, testing::nan});
  check_equal(product, {2, -8, -4, testing::nan});
  check_equal(quotient, {0.5, -0.5, -4, testing::nan});
  check_close(power, {1, 16, 0.25, testing::nan});
  check_close(of_scalar, {2, 0.25, 16, testing::nan});
  check_equal(inverse, {1, -0.5, 0.25, testing::nan});

  const auto [greater, lesser, between, with_product, with_quotient] =
      eval_as<float>(torch7::cmax(a, b), torch7::cmin(a, b), torch7::lerp(a, b, 0.25), torch7::addcmul(t, 2, a, b),
                     torch7::addcdiv(t, 2, a, b));
  check_equal(greater, {2, 4, 4, testing::nan});
  check_equal(lesser, {1, -2, -1, testing::nan});
  check_equal(between, {1.25, -0.5, 2.75, testing::nan});
  check_equal(with_product, {14, 4, 22, testing::nan});
  check_equal(with_quotient, {11, 19, 22, testing::nan});
}

TEST_CASE("torch7: scalars convert to the element type, and results keep it") {
  using Int = std::int8_t;
  const auto a = make<Int>({-9, 9, 1, 100});
  const auto b = make<Int>({4, -4, 0, 50});
  const auto [added, sum, difference, quotient, inverse, root, between, with_quotient] =
      eval_as<Int>(torch7::cadd(a, 2.9, b), torch7::cadd(a, b), torch7::csub(a, b), torch7::cdiv(a, b), torch7::cinv(a),
                   torch7::sqrt(a), torch7::lerp(a, b, 1.5), torch7::addcdiv(b, 3.5, a, b));
  check_equal(added, {-1, 1, 1, -56});
  check_equal(sum, {-5, 5, 1, -106});
  check_equal(difference, {-13, 13, 1, 50});
  check_equal(quotient, {-2, -2, 0, 2});
  check_equal(inverse, {0, 0, 1, 0});
  check_equal(root, {0, 3, 1, 10});
  check_equal(between, {4, -4, 0, 50});
  check_equal(with_quotient, {-2, -10, 0, 56});

  const auto [plus, minus, times, over, squared, at_least, at_most, clamped] = eval_as<Int>(
      torch7::add(a, 1.5), torch7::sub(a, 1.5), torch7::mul(a, -1.5), torch7::div(a, 2.5), torch7::pow(a, 2.5),
      torch7::cmaxValue(a, 2.5), torch7::cminValue(a, -2.5), torch7::clamp(a, -1.5, 9.5));
  check_equal(plus, {-8, 10, 2, 101});
  check_equal(minus, {-10, 8, 0, 99});
  check_equal(times, {9, -9, -1, -100});
  check_equal(over, {-4, 4, 0, 50});
  check_equal(squared, {81, 81, 1, 16});
  check_equal(at_least, {2, 9, 2, 100});
  check_equal(at_most, {-9, -2, -2, -2});
  check_equal(clamped, {-1, 9, 1, 9});

  // 2049 is not a half, so it is added as 2048.
  check_equal(torch7::add(make<tk::half>({-2048}), 2049), {0});
}

TEST_CASE("torch7: tensors of equal element count pair up in row-major order") {
  const auto a = make<float>({10, 20, 30, 40, 50, 60}, {2, 3});
  const auto b = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto crossed = torch7::cadd(a, 1, b.transpose(0, 1));
  CHECK(crossed.shape() == a.shape());
  check_equal(crossed, {11, 24, 32, 45, 53, 66});
  check_equal(torch7::cadd(a.transpose(0, 1), 1, b.view({6})), {11, 42, 23, 54, 35, 66});

  const tk::Explanation plan = tk::explain(torch7::cadd(a, 1, b.view({6})));
  CHECK(plan.kernels == 1);
  CHECK(plan.temporary_bytes == 0);

  a.assign(torch7::cadd(a, 1, a.transpose(0, 1)));
  check_equal(a, {20, 60, 50, 90, 80, 120});
  check_equal(tk::live(crossed), {21, 64, 52, 95, 83, 126});

  check_thrown([&] { torch7::cmul(a, b[0]); }, "ShapeError: cmul: shapes [2, 3] and [3] have 6 and 3 elements");
}

TEST_CASE("torch7: cross takes the first dimension of extent 3") {
  const auto a = make<float>({1, 2, 3, 4, 5, 6, 7, 8, 10}, {1, 3, 3});
  const auto b = make<float>({1, 0, 0, 0, 1, 0, 0, 0, 1}, {1, 3, 3});
  const Values down_columns{0, -8, 6, 7, 0, -3, -4, 2, 0};
  check_equal(torch7::cross(a, b), down_columns);
  check_equal(torch7::cross(a, b, -1), down_columns);
  check_equal(torch7::cross(a, b, 2), {0, 3, -2, -6, 0, 4, 8, -7, 0});
  check_thrown([&] { torch7::cross(a.view({9}), b); }, "ShapeError: cross: shape [9] has no dimension of extent 3");
}

TEST_CASE("torch7: reductions keep their dimension, or give a number") {
  const auto x = make<std::uint8_t>({200, 100, 3, 7, 250, 3}, {2, 3});
  const auto [sums, products, least, least_at, greatest, greatest_at] =
      tk::eval(torch7::sum(x, 1), torch7::prod(x, 0), torch7::min(x, 0), torch7::max(x, 1));
  CHECK(sums.shape() == tk::Shape{2, 1});
  CHECK(products.shape() == tk::Shape{1, 3});
  CHECK(least.shape() == tk::Shape{1, 3});
  CHECK(greatest_at.shape() == tk::Shape{2, 1});
  check_equal(sums, {303, 260});
  check_equal(products, {1400, 25000, 9});
  check_equal(least, {7, 100, 3});
  check_equal(least_at, {1, 0, 0});
  check_equal(greatest, {200, 250});
  check_equal(greatest_at, {0, 1});

  static_assert(std::is_same_v<decltype(torch7::sumall(x)), std::int64_t>);
  static_assert(std::is_same_v<decltype(torch7::minall(x)), std::uint8_t>);
  CHECK(torch7::sumall(x) == 563);
  CHECK(torch7::prodall(x) == 315000000);
  CHECK(torch7::minall(x) == 3);
  CHECK(torch7::maxall(x) == 250);
  CHECK(torch7::sumall(make<tk::half>({60000, 60000, 1})) == 120001.0F);
}

TEST_CASE("torch7: HardTanh") {
  torch7::HardTanh<float, Backend> layer{-1, 2};
  const auto input = make<float>({-3, -1, 0.5, 2, 7, testing::nan}, {2, 3});
  const auto grad = make({1, 2, 3, 4, 5, 6});
  const Values clamped{-1, -1, 0.5, 2, 2, testing::nan};
  const Values passed{0, 0, 3, 0, 0, 6};

  check_equal(layer.updateOutput(input), clamped);
  check_equal(layer.updateGradInput(input, grad), passed);
  CHECK(layer.gradInput.shape() == input.shape());
  const auto kept = layer.output;
  CHECK(layer.updateOutput(input.flip(0)).data() == kept.data());
  check_equal(layer.updateOutput(input[0]), {-1, -1, 0.5});

  layer.inplace = true;
  CHECK(layer.updateOutput(input).data() == input.data());
  CHECK(layer.updateGradInput(input, grad).data() == grad.data());
  check_equal(input, clamped);
  check_equal(grad, passed);
  CHECK_THROWS_AS(layer.updateOutput(Tensor<const float>(input)), tk::ValueError);
  layer.min_val = 3;
  CHECK_THROWS_AS(layer.updateOutput(input), tk::ValueError);
}

TEST_CASE("torch7: Min") {
  torch7::Min<float, Backend> layer{1};
  const auto input = make<float>({2, 1, 1, 4, testing::nan, -2}, {2, 3});
  const auto grad = make<float>({10, 20}, {2, 1});
  check_thrown([&] { layer.updateGradInput(input, grad); },
               "ValueError: Min: updateGradInput needs updateOutput to be called first");

  check_equal(layer.updateOutput(input), {1, testing::nan});
  CHECK(layer.output.shape() == tk::Shape{2});
  check_equal(layer.updateGradInput(input, grad), {0, 10, 0, 0, 20, 0});
  CHECK_THROWS_AS(layer.updateGradInput(input.transpose(0, 1), grad), tk::ShapeError);

  layer.dimension = 0;
  check_equal(layer.updateOutput(input[0]), {1});
  CHECK(layer.output.shape() == tk::Shape{1});
  check_equal(layer.updateGradInput(input[0], grad[1]), {0, 20, 0});
}

TEST_CASE("torch7: MarginCriterion") {
  torch7::MarginCriterion<float, Backend> criterion;
  const auto input = make<float>({0.5, 1, 3, -2}, {2, 2});
  const auto target = make({1, 1, -1, -1});
  CHECK(criterion.updateOutput(input, target).item() == 1.125F);
  check_equal(criterion.updateGradInput(input, target), {-0.25, 0, 0.25, 0});
  CHECK(criterion.gradInput.shape() == input.shape());

  criterion = {2.5, false};
  CHECK(criterion.updateOutput(input, target).item() == 9.5F);
  check_equal(criterion.updateGradInput(input, target), {-1, -1, 1, 1});
  CHECK_THROWS_AS(criterion.updateOutput(input, target.slice(0, 1)), tk::ShapeError);
}
