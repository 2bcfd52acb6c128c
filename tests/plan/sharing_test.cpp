// A value that is mentioned twice is computed once. The functor here counts its calls where the host runs it.

#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <tuple>

#include "support/testing.hpp"

namespace sharing_test {

using namespace testing;

inline std::atomic<std::int64_t> forward_calls;
inline std::atomic<std::int64_t> backward_calls;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

/// exp(x), whose derivative is its result.
struct CountedExp {
  __attribute__((host, device)) double operator()(double x) const {
#if !defined(__CUDA_ARCH__)
    ++forward_calls;
#endif
    return tk::math::exp(x);
  }

  __attribute__((host, device)) double backward(double grad, double y, double /*x*/) const {
#if !defined(__CUDA_ARCH__)
    ++backward_calls;
#endif
    return grad * y;
  }
};

#pragma GCC diagnostic pop

/// Whole packs of any instruction set, so that no lane is computed twice.
constexpr std::int64_t rows = 16, columns = 64, count = rows * columns;

auto counted(const auto& e) { return tk::map(CountedExp{}, e); }

/// Checks the calls since the last check.
void check_calls([[maybe_unused]] std::int64_t forward, [[maybe_unused]] std::int64_t backward = 0) {
#if !defined(__CUDACC__)
  CHECK(forward_calls.exchange(0) == forward);
  CHECK(backward_calls.exchange(0) == backward);
#endif
}

/// `element(i)` for each element.
Values tabulated(const auto& element) {
  Values values;
  for (std::size_t i = 0; i < count; ++i) values.push_back(element(i));
  return values;
}

struct Operands {
  Values a = noise(count, 1), b = noise(count, 2);
  Tensor<double> x = make<double>(a, {rows, columns}), y = make<double>(b, {rows, columns});

  Operands() { forward_calls = backward_calls = 0; }
};

TEST_CASE_METHOD(Operands, "a value is computed once within a formula", "[sharing]") {
  const auto formula = [](const auto& u, const auto& v) { return u * v + u; };
  check_close(formula(counted(x), counted(x)),
              tabulated([&](std::size_t i) { return std::exp(2 * a[i]) + std::exp(a[i]); }));
  check_calls(count);

  // Equal types need not be equal values.
  check_close(formula(counted(x), counted(y)),
              tabulated([&](std::size_t i) { return std::exp(a[i] + b[i]) + std::exp(a[i]); }));
  check_calls(2 * count);
  check_close(counted(0.5 * x) + counted(0.25 * x),
              tabulated([&](std::size_t i) { return std::exp(0.5 * a[i]) + std::exp(0.25 * a[i]); }));
  check_calls(2 * count);
}

TEST_CASE_METHOD(Operands, "a value is computed once for several outputs, and for a reduction", "[sharing]") {
  const auto power = counted(x);
  const auto [first, second] = tk::eval(power, power / tk::sum(power, 1, tk::keepdim));
  check_calls(count);
  Values totals(rows);
  for (std::size_t i = 0; i < count; ++i) totals[i / columns] += std::exp(a[i]);
  check_close(first, tabulated([&](std::size_t i) { return std::exp(a[i]); }));
  check_close(second, tabulated([&](std::size_t i) { return std::exp(a[i]) / totals[i / columns]; }));
}

TEST_CASE_METHOD(Operands, "a shared value is computed before it is broadcast", "[sharing]") {
  const auto power = counted(x[0]);
  check_close(power * y + power, tabulated([&](std::size_t i) { return std::exp(a[i % columns]) * (b[i] + 1); }));
  check_calls(columns);
}

TEST_CASE_METHOD(Operands, "a value and its gradients share their work", "[sharing]") {
  const auto f = [](const auto& u, const auto& v) {
    const auto power = counted(u);
    return tk::sum(power * v) + tk::sum(power * power);
  };
  const auto [value, dx, dy] = tk::value_and_grad(f, x, y);
  check_calls(count, count);
  double total = 0;
  for (std::size_t i = 0; i < count; ++i) total += std::exp(a[i]) * b[i] + std::exp(2 * a[i]);
  check_close(value, {total});
  check_close(dx, tabulated([&](std::size_t i) { return std::exp(a[i]) * b[i] + 2 * std::exp(2 * a[i]); }));
  check_close(dy, tabulated([&](std::size_t i) { return std::exp(a[i]); }));
}

TEST_CASE_METHOD(Operands, "a detached mention of a shared value gets no gradient", "[sharing]") {
  const auto f = [](const auto& u) { return counted(u) * tk::detach(counted(u)); };
  check_close(tk::vjp(f, y, x), tabulated([&](std::size_t i) { return b[i] * std::exp(2 * a[i]); }));
  check_calls(count, count);
}

TEST_CASE_METHOD(Operands, "a later pass reads a value from memory only if that is the cheaper way", "[sharing]") {
  // A reduction that is read backwards ends a pass.
  const auto plus_total = [](const auto& e) { return e + tk::sum(e, 0).flip(0); };
  const auto expected = [&](const auto& element) {
    Values totals(columns);
    for (std::size_t i = 0; i < count; ++i) totals[columns - 1 - i % columns] += element(a[i]);
    return tabulated([&](std::size_t i) { return element(a[i]) + totals[i % columns]; });
  };
  check_close(plus_total(counted(x)), expected([](double v) { return std::exp(v); }));
  check_calls(2 * count);

  const auto costly = plus_total(tk::sin(tk::atan(tk::erf(counted(x)))));
  check_close(costly, expected([](double v) { return std::sin(std::atan(std::erf(std::exp(v)))); }));
  check_calls(count);
  CHECK(tk::explain(costly).temporary_bytes < 2 * count * sizeof(double));
}

TEST_CASE_METHOD(Operands, "a costly value is computed once, wherever roll, pad and cat show it", "[sharing]") {
  const auto costly = [](const auto& u) { return tk::erf(counted(u)); };
  const auto value = [&](std::size_t i) { return std::erf(std::exp(a[i])); };
  const auto slope = [&](std::size_t i) { return std::exp(a[i] - std::exp(2 * a[i])) * std::numbers::inv_sqrtpi * 2; };
  const auto shifted = [&](const auto& u) { return costly(u) * tk::roll(costly(u), 1, 0); };
  const auto above = [](std::size_t i) { return (i + count - columns) % count; };
  const auto below = [](std::size_t i) { return (i + columns) % count; };
  check_close(shifted(x), tabulated([&](std::size_t i) { return value(i) * value(above(i)); }));
  check_calls(count);
  check_close(tk::vjp(shifted, y, x), tabulated([&](std::size_t i) {
                return (b[i] * value(above(i)) + b[below(i)] * value(below(i))) * slope(i);
              }));
  check_calls(2 * count, count);  // The second pass finds exp cheaper to compute again than to store.

  const auto joined = tk::cat(std::tuple{tk::pad(costly(x), {0, 0, 1, 0}), costly(x)}, 0);
  check_close(joined.slice(0, 1, rows + 1) + joined.slice(0, rows + 1),
              tabulated([&](std::size_t i) { return 2 * value(i); }));
  check_calls(count);
}

TEST_CASE("a costly table of pairs is not stored to be rolled", "[sharing]") {
  const Values points = noise(500, 3);
  const auto p = make<double>(points);
  const auto totals = tk::sum(tk::roll(tk::erf(tk::sin(p.unsqueeze(1) - p)), 1, 0), 1);
  Values expected(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (const double q : points) expected[(i + 1) % points.size()] += std::erf(std::sin(points[i] - q));
  }
  check_close(totals, expected);
  CHECK(tk::explain(totals).temporary_bytes < 100 * points.size() * sizeof(double));
}

TEST_CASE_METHOD(Operands, "slices of a stage compute no element twice, and none that they omit", "[sharing]") {
  const auto stage = tk::sin(tk::atan(tk::erf(counted(x)))).reshape({count});
  const auto value = [&](std::size_t i) { return std::sin(std::atan(std::erf(std::exp(a[i])))); };
  Values sums;
  for (std::size_t i = 0; i < columns; ++i) sums.push_back(value(i) + value(count - columns + i));
  const auto apart = stage.slice(0, 0, columns) + stage.slice(0, count - columns);
  check_close(apart, sums);
  check_calls(2 * columns);
  CHECK(tk::explain(apart).temporary_bytes == 0);

  Values differences;
  for (std::size_t i = columns; i < count; ++i) differences.push_back(value(i) - value(i - columns));
  const auto grid = stage.view({rows, columns});
  check_close(grid.slice(0, 1) - grid.slice(0, 0, -1), differences);
  check_calls(count);
}

TEST_CASE_METHOD(Operands, "slices of a costly formula share its values and its gradient", "[sharing]") {
  const auto costly = [](const auto& u) { return tk::sin(tk::atan(tk::erf(counted(u)))); };
  const auto value = [&](std::size_t i) { return std::sin(std::atan(std::erf(std::exp(a[i])))); };
  const auto slope = [&](std::size_t i) {
    const double power = std::exp(a[i]), inner = std::erf(power);
    return std::cos(std::atan(inner)) / (1 + inner * inner) * 2 * std::numbers::inv_sqrtpi *
           std::exp(a[i] - power * power);
  };
  // The two mentions are sliced along both dimensions.
  const auto total = [&](const auto& u) {
    const auto v = costly(u);
    return tk::sum(v.slice(0, 1).slice(1, 1) * v.slice(0, 0, -1).slice(1, 0, -1));
  };
  double expected = 0;
  Values gradient(count);
  for (std::size_t i = columns; i < count; ++i) {
    if (i % columns == 0) continue;
    const std::size_t other = i - columns - 1;
    expected += value(i) * value(other);
    gradient[i] += slope(i) * value(other);
    gradient[other] += value(i) * slope(other);
  }
  check_close(total(x), {expected});
  check_calls(count);

  // The cotangents of both mentions are added before the formula is differentiated.
  check_close(tk::grad(total, x), gradient);
#if !defined(__CUDACC__)
  CHECK(backward_calls < 3 * count / 2);
#endif
}

TEST_CASE_METHOD(Operands, "a costly formula is not computed where it was sliced away", "[sharing]") {
  const auto half = tk::sin(tk::atan(tk::erf(counted(x)))).slice(0, rows / 2);
  Values totals(rows / 2);
  for (std::size_t i = count / 2; i < count; ++i)
    totals[i / columns - rows / 2] += std::sin(std::atan(std::erf(std::exp(a[i]))));
  check_close(tk::sum(half, 1), totals);
  check_calls(count / 2);
  CHECK(tk::explain(tk::sum(half, 1)).temporary_bytes == 0);

  x.slice(0, 0, rows / 2).assign(0);
  check_close(tk::sum(half, 1), totals);
  x[-1].assign(0);
  CHECK_THROWS_AS(tk::eval(tk::sum(half, 1)), tk::ValueError);
}

TEST_CASE("a value that is sliced away adds nothing to a gradient", "[sharing]") {
  const auto x = make<double>({-1, 0, 1, 2});
  const auto f = [&](const auto& w) { return tk::sum(tk::sin(tk::log(x * w)).slice(0, 2)); };
  check_close(tk::grad(f, make<double>({3})), {(std::cos(std::log(3.0)) + std::cos(std::log(6.0))) / 3});
}

TEST_CASE("a shared value that is not chosen adds nothing to a gradient", "[sharing]") {
  const auto f = [](const auto& u) { return tk::where(u > 0, tk::log(u) * tk::log(u), 0); };
  check_close(tk::vjp(f, 1, make<double>({-1, 0, 2})), {0, 0, std::log(2.0)});
}

TEST_CASE_METHOD(Operands, "a shared value is live only if its mention is", "[sharing]") {
  const auto stale = counted(x), fresh = tk::live(counted(x));
  x.assign(y);
  CHECK_THROWS_AS(tk::eval(fresh * stale + fresh), tk::ValueError);
  check_close(fresh * fresh + fresh, tabulated([&](std::size_t i) { return std::exp(2 * b[i]) + std::exp(b[i]); }));
}

}  // namespace sharing_test
