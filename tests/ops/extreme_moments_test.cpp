// Means, variances, norms and normalisations at the ends of each type's range, and of constant rows.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "support/extreme_rows.hpp"

namespace {
namespace moments {

using namespace testing::extreme;
using testing::check_close;
using testing::check_equal;
using testing::make;

Real length_of(const Row& row) { return static_cast<Real>(row.size()); }

Dual mean_of(const Row& row) {
  return sum_of(row, [](Dual x) { return x; }) / length_of(row);
}

/// The first value is taken away first, which is exact for those near it.
Row deviations(Row row) {
  const Real first = row[0].value;
  for (Dual& x : row) x = x - first;
  const Dual mean = mean_of(row);
  for (Dual& x : row) x = x - mean;
  return row;
}

Dual squares_of(const Row& row) {
  return sum_of(row, [](Dual x) { return x * x; });
}

/// Divides by the element that dominates, since high powers leave even the range of long double.
Dual norm_of(const Row& row, Real p) {
  Real unit = std::abs(row[0].value);
  for (const Dual& x : row) unit = p > 0 ? std::max(unit, std::abs(x.value)) : std::min(unit, std::abs(x.value));
  return unit == 0 ? Dual(0) : unit * power(sum_of(row, [&](Dual x) { return power(x / unit, p); }), 1 / p);
}

Row rms_normalized(const Row& row, Real eps) {
  return divided(row, power(squares_of(row) / length_of(row) + eps, 0.5L));
}

/// Against a ramp of both signs.
Dual cosine_of(const Row& row, const std::function<Dual(Dual)>& guard) {
  Row other;
  Dual dot;
  for (const Dual& x : row) {
    other.emplace_back(static_cast<Real>(other.size() % 7) - 2);
    dot = dot + x * other.back();
  }
  return dot / power(guard(squares_of(row)) * squares_of(other), 0.5L);
}

/// That ramp for each row of `x`, at a size whose squares overflow.
template <class T>
testing::Tensor<T> ramp_like(const tk::Shape& shape) {
  const Real size = std::exp2(std::floor(std::log2(format_of<T>().greatest)) - 3);
  testing::Values values;
  for (std::int64_t i = 0; i < shape[1]; ++i)
    values.push_back(static_cast<double>(size * static_cast<Real>(i % 7 - 2)));
  return make<T>(values).expand(shape);
}

template <class T, With What>
void check_mean() {
  const auto size = [](const Row& row) {
    return sum_of(row, [](Dual x) { return Dual(std::abs(x.value)); }).value / length_of(row);
  };
  check_extremes<T, What>([](const auto& x) { return tk::mean(x, 1); },
                          {[](const Row& row) { return Row{mean_of(row)}; }, size}, 9001);
}

template <class T, With What>
void check_variance() {
  for (const bool root : {false, true}) {
    INFO((root ? "stddev" : "var"));
    const auto formula = [&](const Row& row) {
      const Dual variance = squares_of(deviations(row)) / (length_of(row) - 1);
      return Row{root ? power(variance, 0.5L) : variance};
    };
    const auto size = [&](const Row& row) {
      return (root ? 1 : std::sqrt(squares_of(deviations(row)).value / length_of(row))) / length_of(row);
    };
    check_extremes<T, What>([&](const auto& x) { return root ? tk::stddev(x, 1) : tk::var(x, 1); },
                            {.formula = formula, .gradient_floor = size}, 9001);
  }
}

template <class T, With What>
void check_norm() {
  for (const double p : {2.0, 1.0, 3.0, 1.25, 0.5, -2.0, 20.0}) {
    INFO("p = " << p);
    check_extremes<T, What>([&](const auto& x) { return tk::norm(x, p, 1); },
                            {[&](const Row& row) { return Row{norm_of(row, p)}; }}, p == 2 ? 9001 : 300);
  }
}

template <class T, With What>
void check_normalize() {
  for (const double p : {2.0, 1.0, 3.0}) {
    for (const double eps : {0.0, 0x1p-10}) {
      INFO("p = " << p << ", eps = " << eps);
      check_extremes<T, What>([&](const auto& x) { return tk::normalize(x, p, 1, eps); },
                              {[&](const Row& row) { return divided(row, at_least(norm_of(row, p), eps)); }}, 300);
    }
  }
}

template <class T, With What>
void check_layer_norm() {
  for (const double eps : {0.0, 1e-5}) {
    INFO("eps = " << eps);
    check_extremes<T, What>(
        [&](const auto& x) { return tk::layer_norm(x, {x.size(1)}, std::nullopt, std::nullopt, eps); },
        {[&](const Row& row) { return rms_normalized(deviations(row), eps); }}, 9001);
  }
}

/// Each row is a channel.
template <class T, With What>
void check_batch_norm() {
  for (const double eps : {0.0, 1e-5}) {
    INFO("eps = " << eps);
    const auto op = [&](const auto& x) {
      constexpr auto none = std::nullopt;
      return tk::batch_norm(x.transpose(0, 1), none, none, none, none, true, 0.1, eps).transpose(0, 1);
    };
    check_extremes<T, What>(op, {[&](const Row& row) { return rms_normalized(deviations(row), eps); }});
  }
}

template <class T, With What>
void check_rms_norm() {
  for (const double eps : {0.0, 1e-5}) {
    INFO("eps = " << eps);
    check_extremes<T, What>([&](const auto& x) { return tk::rms_norm(x, {x.size(1)}, std::nullopt, eps); },
                            {[&](const Row& row) { return rms_normalized(row, eps); }});
  }
}

template <class T, With What>
void check_cosine() {
  for (const double eps : {0.0, 1e-8}) {
    INFO("eps = " << eps);
    const auto guard = [&](Dual squared) { return at_least(squared, Real{eps} * eps); };
    const auto size = [&](const Row& row) { return std::sqrt(squares_of(row).value / guard(squares_of(row)).value); };
    check_extremes<T, What>([&](const auto& x) { return tk::cosine_similarity(x, ramp_like<T>(x.shape()), 1, eps); },
                            {[&](const Row& row) { return Row{cosine_of(row, guard)}; }, size});
  }
}

TEST_CASE("a mean is right although its sum overflows", "[extreme]") {
  check_mean<float, With::values>();
  check_mean<double, With::values>();
  check_close(tk::nanmean(make({3e38, testing::nan, 2e38})), {2.5e38});
  check_equal(tk::mean(make({3e38, 3e38, -testing::inf})), {-testing::inf});
  check_equal(tk::mean(make({1, testing::inf})), {testing::inf});
  check_equal(tk::mean(make({1, 1, testing::nan, 1})), {testing::nan});
}

TEST_CASE("the mean of equal values is that value, and their variance 0", "[extreme]") {
  for (const std::int64_t count : {3, 768, 100003, 5000001}) {
    for (const float value : {1000.1F, -3.3e38F, 1.7e-42F}) {
      INFO(count << " times " << value);
      const auto x = tk::full<float>({count}, value, testing::backend);
      check_equal(tk::mean(x), {value});
      check_equal(tk::var(x), {0});
    }
  }
}

TEST_CASE("variances are right although their squares leave the range", "[extreme]") {
  check_variance<float, With::gradients>();
  check_variance<double, With::values>();
  check_variance<tk::half, With::values>();
}

TEST_CASE("var_mean gives both results at any magnitude, also where the pass goes on to use them", "[extreme]") {
  const auto largest = [](const Row& row) {
    Real size = 0;
    for (const Dual& x : row) size = std::max(size, std::abs(x.value));
    return size;
  };
  const auto mean = [](const auto& x) { return std::get<1>(tk::eval(tk::var_mean(x, 1))); };
  check_extremes<float, With::values>(mean, {[](const Row& row) { return Row{mean_of(row)}; }, largest}, 9001);

  for (const std::int64_t length : {4, 768, 70000}) {
    CAPTURE(length);
    const auto x = tk::full<float>({4, length}, 1000.1, testing::backend);
    x[1].slice(0, 0, tk::end, 2).assign(996.1);
    x[2][length - 1].assign(testing::inf);
    x[3][0].assign(-testing::inf);
    const auto [variance, centre] = tk::var_mean(x, 1, {.correction = 0}, tk::keepdim);
    const auto [means, scores] = tk::eval(centre, (x - centre) * tk::rsqrt(variance + 1e-5));
    check_close(means, {1000.1, 998.1, testing::inf, -testing::inf});
    check_equal(scores[0], testing::Values(static_cast<std::size_t>(length), 0));
    check_close(scores[1].narrow(0, length - 2, 2), {-1, 1}, {.absolute = 1e-4});
  }
}

TEST_CASE("the mean of losses is right although their sum overflows, or they are tiny", "[extreme]") {
  for (const double size : {3e38, 2e-37}) {
    const auto x = tk::full<float>({100003}, size, testing::backend);
    check_close(tk::l1_loss(x, tk::zeros_like(x)), {size}, {.relative = 2e-6});
  }
}

TEST_CASE("moments of wide integers are not rounded to float first", "[extreme]") {
  constexpr std::int64_t large = std::int64_t{1} << 62;
  const auto x = tk::tensor<std::int64_t>({{large + 1, large + 2, large + 3}, {-large, 0, large}}, testing::backend);
  check_close(tk::stddev(x, 1), {1, 0x1p62});
  check_close(tk::softmax(x[0], 0), {0.09003057317, 0.24472847105, 0.66524095577});
  check_equal(tk::mean(tk::tensor<std::int64_t>({1700000001, -1700000000}, testing::backend)), {0.5});
}

TEST_CASE("norms of every order are right although their powers leave the range", "[extreme]") {
  check_norm<float, With::gradients>();
  check_close(tk::norm(make({3e-25, 4e-25})), {5e-25}, {2e-7});
}

TEST_CASE("normalisations are right at any magnitude, and give 0 for a constant row", "[extreme]") {
  check_layer_norm<float, With::gradients>();
  check_layer_norm<tk::bfloat16, With::values>();
  check_batch_norm<float, With::values>();
  check_rms_norm<float, With::gradients>();
  check_normalize<float, With::values>();
}

TEST_CASE("cosines are right at any magnitude, and stay within their bounds", "[extreme]") {
  check_cosine<float, With::gradients>();
  const Rows rows = extreme_rows(format_of<float>(), 37);
  const auto x = laid_out<float>(rows, false).narrow(0, 1, rows.count() - 1);
  check_equal(tk::cosine_similarity(x, x, 1, 0), testing::Values(static_cast<std::size_t>(x.size(0)), 1));
  const auto ones = tk::ones<float>({x.size(0)}, testing::backend);
  for (const double loss :
       testing::values_of(tk::cosine_embedding_loss(x, x, ones, {.reduction = tk::Reduction::none}))) {
    CHECK((loss >= 0 && loss <= 1));
  }
}

}  // namespace moments
}  // namespace
