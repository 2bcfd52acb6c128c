// Graphs that are far deeper than a thread's stack.

#include <cmath>
#include <cstddef>
#include <optional>
#include <type_traits>

#include "support/testing.hpp"

namespace long_graphs_test {

using namespace testing;

/// `step` applied `count` times. The type of an expression stops changing after a few steps.
template <class Step, class Start>
auto unrolled(int count, const Step& step, const Start& start) {
  auto state = step(step(step(start, 0), 1), 2);
  for (int t = 3; t < count; ++t) state = step(state, t);
  return state;
}

/// All back ends share the planner's traversals, so a GPU, whose passes take far longer to plan, gets shorter graphs.
int length(int steps) { return std::is_same_v<Backend, tk::Cpu> ? steps : steps / 100; }

const auto stage = [](const auto& e) { return e.reshape(e.shape()); };

TEST_CASE("a recurrence of 100,000 steps has a value and gradients", "[long_graphs]") {
  const int steps = length(100'000);
  const Values inputs = noise(steps);
  const auto x = make<double>(inputs), decay = make<double>({0.9999}, {});
  const auto f = [&](const auto& a, const auto& start) {
    return unrolled(steps, [&](const auto& h, int t) { return stage(a * h + x[t]); }, start);
  };
  const auto [value, by_decay, by_start] = tk::value_and_grad(f, decay, make<double>({1}, {}));
  double h = 1;
  double slope = 0;
  for (const double input : inputs) {
    slope = 0.9999 * slope + h;
    h = 0.9999 * h + input;
  }
  constexpr Tolerance tolerance{1e-9, 0};
  check_close(value, {h}, tolerance);
  check_close(by_decay, {slope}, tolerance);
  check_close(by_start, {std::pow(0.9999, steps)}, tolerance);
}

TEST_CASE("a long sequence may be updated in place by its own gradient", "[long_graphs]") {
  const int steps = length(20'000);
  Values expected = noise(steps);
  const auto x = make<double>(expected);
  const auto f = [&](const auto& inputs) {
    return unrolled(steps, [&](const auto& h, int t) { return stage(inputs[t] * inputs[t] - h); }, x[0]);
  };
  x -= tk::grad(f, x);
  for (std::size_t t = 0; t < expected.size(); ++t) expected[t] *= (expected.size() - t) % 2 == 1 ? -1 : 3;
  check_equal(x, expected);
}

TEST_CASE("the gradient of a slice passes through a long chain on either side", "[long_graphs]") {
  const auto chain = [](const auto& start) {
    return unrolled(length(60'000), [](const auto& h, int /*t*/) { return stage(-h); }, start);
  };
  const auto f = [&](const auto& v) { return chain(tk::pad(chain(v).slice(0, 1), {2, 1})); };
  check_equal(tk::vjp(f, make<double>({1, 2, 3, 4, 5}), make<double>({0, 0, 0})), {0, 3, 4});
}

TEST_CASE("a layer that is applied at each of many steps moves its statistics for each", "[long_graphs]") {
  const int steps = length(5'000);
  const auto mean = make<double>({0}), variance = make<double>({1});
  // Each step sees the values t - 1 and t + 1.
  const auto step = [&](const auto& h, int t) {
    return stage(tk::batch_norm(h + t, mean, variance, std::nullopt, std::nullopt, true, 0.001, 0));
  };
  check_close(unrolled(steps, step, make<double>({-1, 1}, {2, 1})), {-1, 1}, {1e-9, 0});
  double expected = 0;
  for (int t = 0; t < steps; ++t) expected += 0.001 * (t - expected);
  check_close(mean, {expected}, {1e-9, 0});
}

}  // namespace long_graphs_test
