// A value that is mentioned twice is computed once. The functor here counts its calls where the host runs it.

#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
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
