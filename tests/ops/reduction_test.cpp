// Sums, products, moments and extrema.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/plain_array.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using std::int64_t;
using testing::nan;
using tk::Shape;

static_assert(holds<int64_t, decltype(tk::sum(any<bool>()))> && holds<int64_t, decltype(tk::prod(any<short>()))>);
static_assert(holds<float, decltype(tk::mean(any<int>()))> && holds<float, decltype(tk::var(any<int>()))>);
static_assert(holds<tk::half, decltype(tk::sum(any<tk::half>()))> && holds<short, decltype(tk::amax(any<short>()))>);
static_assert(holds<int64_t, decltype(tk::min(any<float>(), 0).indices)>);

template <class E>
constexpr bool sums_over_empty_braces = requires(E e) { tk::sum(e, {}); };
template <class E>
constexpr bool takes_max_with_a_float = requires(E e) { tk::max(e, 0.5); };
static_assert(!sums_over_empty_braces<Tensor<float>> && !takes_max_with_a_float<Tensor<float>>);

/// `reduce` of each result's values, which it gets in row-major order.
PlainArray reduced(const PlainArray& x, const std::vector<int>& dims, bool keep, double (*reduce)(const Values&)) {
  Shape kept = x.shape, over = x.shape, dropped;
  for (int d = 0; d < x.shape.size(); ++d) {
    const bool reduces = std::count(dims.begin(), dims.end(), d) > 0;
    (reduces ? kept : over)[d] = 1;
    if (!reduces) dropped.push_back(x.shape[d]);
  }
  const auto result = PlainArray::of(kept, [&](const Shape& outer) {
    return reduce(PlainArray::of(over, [&](Shape i) {
                    for (int d = 0; d < i.size(); ++d) i[d] += outer[d];
                    return x[i];
                  }).values);
  });
  return {keep ? kept : dropped, result.values};
}

double count(const Values& v) { return static_cast<double>(v.size()); }
double total(const Values& v) { return std::accumulate(v.begin(), v.end(), 0.0); }
double product(const Values& v) { return std::accumulate(v.begin(), v.end(), 1.0, std::multiplies{}); }
double average(const Values& v) { return total(v) / count(v); }
double least(const Values& v) { return *std::min_element(v.begin(), v.end()); }
double greatest(const Values& v) { return *std::max_element(v.begin(), v.end()); }
double first_least(const Values& v) { return static_cast<double>(std::min_element(v.begin(), v.end()) - v.begin()); }
double first_greatest(const Values& v) { return static_cast<double>(std::max_element(v.begin(), v.end()) - v.begin()); }

double squared_distances(const Values& v) {
  const double centre = average(v);
  double sum = 0;
  for (const double x : v) sum += (x - centre) * (x - centre);
  return sum;
}

double unbiased_variance(const Values& v) { return squared_distances(v) / (count(v) - 1); }
double biased_deviation(const Values& v) { return std::sqrt(squared_distances(v) / count(v)); }

/// All of float's reductions in one evaluation, so that they share a kernel.
struct Reductions {
  Tensor<float> sum, prod, var, mean, stddev, amin, amax;
  Tensor<int64_t> argmin, argmax;

  explicit Reductions(const Tensor<float>& x, const tk::Dims& dims, bool keep = false) {
    const tk::KeepDim k{keep};
    std::tie(sum, prod, var, mean, stddev, amin, amax, argmin, argmax) = tk::eval(
        tk::sum(x, dims, k), tk::prod(x, dims, k), tk::var_mean(x, dims, k), tk::stddev(x, dims, {.correction = 0}, k),
        tk::aminmax(x, dims, k), tk::argmin(x, dims, k), tk::argmax(x, dims, k));
  }
};

TEST_CASE("reductions over any dimensions agree with plain loops", "[reduction]") {
  for (const Shape& shape : {Shape{3, 4, 5}, Shape{67, 1, 130}, Shape{2, 5000, 3}}) {
    const auto plain = PlainArray::random(shape);
    const auto rows = plain.tensor();
    const auto reversed = rows.transpose(0, 2).flip(1).contiguous().flip(1).transpose(0, 2);
    for (const auto& dims : std::vector<std::vector<int>>{{0}, {1}, {2}, {0, 1}, {2, 0}, {1, 2}, {0, 1, 2}}) {
      for (const bool keep : {false, true}) {
        CAPTURE(shape, dims, keep);
        const Reductions r(keep ? rows : reversed, dims, keep);
        const auto expected = [&](double (*reduce)(const Values&)) { return reduced(plain, dims, keep, reduce); };
        check_array(r.sum, expected(total));
        check_array(r.mean, expected(average), tolerance_of<float>);
        check_array(r.var, expected(unbiased_variance), tolerance_of<float>);
        check_array(r.stddev, expected(biased_deviation), tolerance_of<float>);
        check_array(r.amin, expected(least));
        check_array(r.amax, expected(greatest));
        check_array(r.argmin, expected(first_least));
        check_array(r.argmax, expected(first_greatest));
        if (shape.numel() < 100) check_array(r.prod, expected(product), tolerance_of<float>);
      }
    }
  }
}

TEST_CASE("dimensions may be spelled in many ways", "[reduction]") {
  const auto x = PlainArray::random({2, 3, 4}).tensor();
  const auto shape = [](const auto& e) { return to_string(e.shape()); };
  CHECK(shape(tk::sum(x)) == "[]");
  CHECK(shape(tk::sum(x, tk::keepdim)) == "[1, 1, 1]");
  CHECK(shape(tk::sum(x, 0)) == "[3, 4]");
  CHECK(shape(tk::sum(x, {0})) == "[3, 4]");
  CHECK(shape(tk::sum(x, -1, tk::keepdim)) == "[2, 3, 1]");
  CHECK(shape(tk::sum(x, {std::size_t{0}, -1})) == "[3]");
  CHECK(shape(tk::sum(x, std::array{2, 1}, tk::keepdim)) == "[2, 1, 1]");
  CHECK(shape(tk::sum(x, Shape{1})) == "[2, 4]");
  CHECK(shape(tk::sum(x, std::vector<int>{})) == "[]");
  CHECK(shape(tk::var(x, {0})) == "[3, 4]");
  CHECK(shape(tk::var(x, {0, 1}, tk::keepdim)) == "[1, 1, 4]");
  CHECK(shape(tk::var(x, {.correction = 0})) == "[]");
  CHECK(shape(tk::stddev(x, 1, {.correction = 0})) == "[2, 4]");
  CHECK(shape(std::get<1>(tk::var_mean(x, {.correction = 0}))) == "[]");
  CHECK(shape(tk::max(x)) == "[]");
  CHECK(shape(tk::max(x, 0).values) == "[3, 4]");
  CHECK(shape(tk::min(x, -2, tk::keepdim).indices) == "[2, 1, 4]");
  check_thrown([&] { tk::sum(x, 3); }, "IndexError: sum: dimension 3 is out of range for rank 3");
  check_thrown([&] { tk::min(x, -4); }, "IndexError: min: dimension -4 is out of range for rank 3");
  check_thrown([&] { tk::mean(x, {2, -1}); }, "ValueError: mean: dimension 2 appears twice in [2, -1]");
}

TEST_CASE("min and max give values and indices, and their backwards scatter to those", "[reduction]") {
  const auto plain = PlainArray::random({5, 67, 3});
  const auto x = plain.tensor();
  CHECK(tk::min(x).item() == least(plain.values));
  for (const int dim : {0, 1, 2}) {
    for (const bool keep : {false, true}) {
      CAPTURE(dim, keep);
      const auto low = tk::min(x, dim, tk::KeepDim{keep});
      const auto [values, indices] = tk::eval(tk::max(x, dim - 3, tk::KeepDim{keep}));
      check_array(low.values, reduced(plain, {dim}, keep, least));
      check_array(values, reduced(plain, {dim}, keep, greatest));
      check_array(indices, reduced(plain, {dim}, keep, first_greatest));

      const auto only_at = [&](const PlainArray& chosen, const PlainArray& source) {
        return PlainArray::of(plain.shape, [&](const Shape& i) {
          Shape result = i;
          result[dim] = 0;
          return chosen[result] == static_cast<double>(i[dim]) ? source[i] : 0;
        });
      };
      check_array(tk::max_backward(values, indices, x.shape(), dim),
                  only_at(reduced(plain, {dim}, true, first_greatest), plain));
      check_array(tk::min_backward(2, low.indices, x.shape(), dim),
                  only_at(reduced(plain, {dim}, true, first_least), {plain.shape, Values(plain.values.size(), 2)}));
    }
  }
  const auto grad = make({1, 1});
  const auto indices = make<int64_t>({0, 3});
  check_thrown([&] { tk::min_backward(grad, indices, {2, 3}, 0); },
               "ShapeError: min_backward: shape [2] is not that of [2, 3] reduced along dimension 0");
  check_thrown([&] { tk::max_backward(grad, indices, {2, 3}, 1).to_vector(); },
               "IndexError: min_backward or max_backward: index 3 is out of range for size 3");
}

TEST_CASE("NaN wins an extremum, the first of equals is chosen, and no start value leaks", "[reduction]") {
  const auto check = [](const Values& values, const Values& expected) {
    // Alone, and as each of many columns.
    const auto x = make(values);
    for (const auto& columns : {x.unsqueeze(1), x.unsqueeze(1).expand({-1, 67}).contiguous()}) {
      const Reductions r(columns, 0);
      const auto each = [&](std::size_t i) { return Values(static_cast<std::size_t>(columns.size(1)), expected[i]); };
      check_equal(r.amin, each(0));
      check_equal(r.argmin, each(1));
      check_equal(r.amax, each(2));
      check_equal(r.argmax, each(3));
      const auto [highest, indices] = tk::eval(tk::max(columns, 0));
      check_equal(highest, each(2));
      check_equal(indices, each(3));
    }
  };
  check({4, nan, -2, nan}, {nan, 1, nan, 1});
  check({-7, -3}, {-7, 0, -3, 1});
  check(Values(300, -inf), {-inf, 0, -inf, 0});
  check(Values(300, inf), {inf, 0, inf, 0});
  Values many(70000);
  many[300] = many[40000] = many[69999] = 5;
  check(many, {0, 0, 5, 300});
  many[40001] = many[69998] = nan;
  check(many, {nan, 40001, nan, 40001});
}

TEST_CASE("empty, 0-d and one-element tensors reduce as in PyTorch", "[reduction]") {
  const auto none = make<float>({}, {0, 4});
  const auto [sum, prod, var, mean] = tk::eval(tk::sum(none, 0), tk::prod(none, 0), tk::var_mean(none, 0));
  check_equal(sum, Values(4, 0));
  check_equal(prod, Values(4, 1));
  check_equal(var, Values(4, nan));
  check_equal(mean, Values(4, nan));
  check_array(Reductions(none, 1).amax, {{0}, {}});
  check_thrown([&] { tk::amax(none, 0); },
               "ShapeError: amax: dimension 0 of shape [0, 4] is empty, so there is nothing to choose from");
  check_thrown([&] { tk::argmin(none); },
               "ShapeError: argmin: dimension 0 of shape [0, 4] is empty, so there is nothing to choose from");

  const Reductions one(make<float>({3}, {}), -1, true);
  check_array(one.sum, {{}, {3}});
  check_array(one.argmax, {{}, {0}});
  check_array(one.var, {{}, {nan}});
  check_array(one.stddev, {{}, {0}});
}

TEST_CASE("long sums do not stall, and a variance does not cancel", "[reduction]") {
  const auto ones = tk::ones<float>({60'000'000}, backend);
  check_equal(tk::sum(ones.narrow(0, 0, 30'000'000)), {3e7});
  check_equal(tk::sum(ones.view({30'000'000, 2}), 0), {3e7, 3e7});
  check_equal(tk::sum(ones.view({2, 30'000'000}), 1), {3e7, 3e7});
  check_equal(tk::sum(ones.view({30'000'000, 2}).narrow(0, 0, 20'000'000), 0), {2e7, 2e7});
  check_equal(tk::sum(ones.view({5000, 2, 6000}), {0, 2}), {3e7, 3e7});
  check_equal(tk::sum(ones.narrow(0, 0, 140'000).view({1, 2, 70'000}), 1), Values(70'000, 2));
  check_close(Reductions(make({10001, 10002, 10003}), 0).var, {1});
  check_equal(Reductions(make({1, inf, 3}), 0).var, {nan});
}

TEST_CASE("narrow types accumulate in wide ones", "[reduction]") {
  const auto bytes = make<std::uint8_t>({200, 100});
  const auto [bfloat_sum, half_mean, half_product, byte_sum, byte_mean, trues] =
      tk::eval(tk::sum(make<tk::bfloat16>(Values(1000, 1))), tk::mean(make<tk::half>(Values(100, 1000))),
               tk::prod(make<tk::half>({300, 300, 0x1p-10})), tk::sum(bytes), tk::mean(bytes),
               tk::sum(make<bool>(Values(300, 1))));
  check_equal(bfloat_sum, {1000});
  check_equal(half_mean, {1000});
  check_equal(half_product, {87.875});
  check_equal(byte_sum, {300});
  check_equal(byte_mean, {150});
  check_equal(trues, {300});
  check_equal(tk::mean(make<tk::half>(Values(140'000, 2), {70'000, 2})), {2});
}

TEST_CASE("64-bit values are reduced in full", "[reduction]") {
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  const auto whole = tk::tensor<int64_t>({most - 1, most, 2}, backend);
  const auto [sum, index, fine] = tk::eval(tk::sum(whole), tk::argmax(whole), tk::sum(make<double>({1, 0x1p-50})));
  CHECK(sum.item() == -1);
  CHECK(index.item() == 1);
  CHECK(fine.item() == 1 + 0x1p-50);
}

TEST_CASE("an index may exceed 32 bits", "[reduction]") {
  const auto x = tk::zeros<std::int8_t>({(int64_t{1} << 31) + 9}, backend);
  x[-4].assign(1);
  CHECK(tk::argmax(x).item() == 2147483653);
}

TEST_CASE("a subexpression has one value inside and outside a reduction", "[reduction]") {
  // Contracted into an FMA, the difference would be the product's rounding error.
  const auto x = make<float>(Values(3 * 67, 3e10), {3, 67});
  check_equal(x * 0.1F - tk::amax(x * 0.1F, 1, tk::keepdim), Values(3 * 67, 0));
}

TEST_CASE("softmax and logsumexp meet their edge cases", "[reduction]") {
  check_equal(tk::softmax(tk::zeros<float>({70'000, 2}, backend), 1), Values(140'000, 0.5));
  check_equal(tk::logsumexp(make<float>({-inf, -inf, inf, 1}, {2, 2}), 1), {-inf, inf});
}

}  // namespace
