// Prints the largest error of each elementary function through the public interface, for docs/accuracy.md.
//
//   nvcc -std=c++20 -O2 -arch=native -Iinclude -x cu tools/ulp_table.cpp -o ulp_table && ./ulp_table
//
// Built by the C++ compiler, it measures the CPU instead.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <limits>
#include <random>
#include <vector>

#include <tensorkit/tensorkit.hpp>

namespace {

namespace tk = tensorkit;

#if defined(__CUDACC__)
constexpr tk::Cuda backend{};
#else
constexpr tk::Cpu backend{};
#endif

/// Uniform near 1, uniform over the range of exp, and of any exponent, in turn.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  std::mt19937_64 engine(sizeof(T));  // NOLINT(bugprone-random-generator-seed): the table must repeat
  std::uniform_real_distribution<T> unit(-1, 1);
  std::uniform_int_distribution<int> exponent(Limits::min_exponent - Limits::digits, Limits::max_exponent);
  std::vector<T> values(std::size_t{1} << 21);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const T x = unit(engine);
    values[i] = i % 3 == 0 ? 2 * x : i % 3 == 1 ? x * std::log(Limits::max()) : std::ldexp(x, exponent(engine));
  }
  return values;
}

template <class T, class Function>
double largest_error(const Function& function, long double (*exact)(long double)) {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> x = arguments<T>();
  const std::vector<T> y = function(tk::from_vector(x, {x.size()}, backend)).to_vector();
  long double largest = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const long double expected = exact(x[i]);
    if (y[i] == static_cast<T>(expected) && std::isinf(y[i])) continue;
    if (std::isnan(expected) && std::isnan(y[i])) continue;
    const int exponent = std::max(std::ilogb(expected), Limits::min_exponent - 1);
    const long double error = std::abs(y[i] - expected) / std::ldexp(1.0L, exponent - (Limits::digits - 1));
    largest = std::isnan(error) ? Limits::infinity() : std::max(largest, error);
  }
  return static_cast<double>(largest);
}

template <class Function>
void print_row(const char* name, const Function& function, long double (*exact)(long double)) {
  std::printf("| `%s` | %.2f | %.2f |\n", name, largest_error<float>(function, exact),
              largest_error<double>(function, exact));
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): a failure should end the program
  std::puts("| Function | `float` | `double` |\n|---|---|---|");
  print_row("exp", [](const auto& x) { return tk::exp(x); }, expl);
  print_row("expm1", [](const auto& x) { return tk::expm1(x); }, expm1l);
  print_row("log", [](const auto& x) { return tk::log(x); }, logl);
  print_row("log1p", [](const auto& x) { return tk::log1p(x); }, log1pl);
  print_row("sin", [](const auto& x) { return tk::sin(x); }, sinl);
  print_row("cos", [](const auto& x) { return tk::cos(x); }, cosl);
  print_row("tan", [](const auto& x) { return tk::tan(x); }, tanl);
  print_row("asin", [](const auto& x) { return tk::asin(x); }, asinl);
  print_row("acos", [](const auto& x) { return tk::acos(x); }, acosl);
  print_row("atan", [](const auto& x) { return tk::atan(x); }, atanl);
  print_row("sinh", [](const auto& x) { return tk::sinh(x); }, sinhl);
  print_row("cosh", [](const auto& x) { return tk::cosh(x); }, coshl);
  print_row("tanh", [](const auto& x) { return tk::tanh(x); }, tanhl);
  print_row("erf", [](const auto& x) { return tk::erf(x); }, erfl);
}
