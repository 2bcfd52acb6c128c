// Every differentiable pointwise op in double: its values, and its gradients against autograd and finite differences,
// and at extreme values against long double.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>

#include "ops/pointwise_exact.hpp"
#include "ops/pointwise_table.hpp"

namespace pointwise {
namespace {

using Doubles = Tensor<double>;

Doubles tensor_of(const Values& values) { return testing::make<double>(values); }

/// Compares with central differences wherever the operands are moderate and the slopes on both sides agree.
void check_differences(const std::function<Values(const Operands&)>& f, std::size_t operand, const Values& gradient,
                       const Values& cotangent) {
  constexpr double step = 1e-6;
  const Operands at = operands_of<double>();
  const auto moved = [&](double distance) {
    Operands operands = at;
    for (double& x : operands[operand]) x += distance;
    return f(operands);
  };
  const Values below = moved(-step);
  const Values middle = f(at);
  const Values above = moved(step);
  int compared = 0;
  for (std::size_t i = 0; i < middle.size(); ++i) {
    const auto is_moderate = [i](const Values& x) { return std::abs(x[i]) > 0.01 && std::abs(x[i]) < 10; };
    const double slope = (above[i] - below[i]) / (2 * step);
    const double bend = std::abs(above[i] - 2 * middle[i] + below[i]) / step;
    if (!std::ranges::all_of(at, is_moderate) || !std::isfinite(slope) || !(bend < 1e-3 * (1 + std::abs(slope))))
      continue;
    INFO("finite differences at element " << i);
    CHECK(std::abs(gradient[i] / cotangent[i] - slope) <= 1e-7 * (1 + std::abs(slope) + std::abs(middle[i])));
    ++compared;
  }
  CHECK(compared >= 5);
}

/// Where PyTorch loses a gradient to 0 * inf or 0 / 0, the limit stands in for it.
Values expected_gradient(const Label& label, std::size_t operand, const Values& cotangent) {
  Values expected = testing::recorded("pointwise_gradient", label.key(std::string(1, "abc"[operand]))).values;
  const Reference& reference = exact::reference<double>(label.formula);
  const Operands at = operands_of<double>();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const Exact exact = reference.at(at[0][i], at[1][i], at[2][i]);
    const auto is_nan = [i](const Values& x) { return std::isnan(x[i]); };
    if (std::isnan(expected[i]) && !std::isnan(exact.value) &&
        std::none_of(at.begin(), at.begin() + static_cast<std::ptrdiff_t>(reference.arity), is_nan)) {
      expected[i] = static_cast<double>(cotangent[i] * std::array{exact.da, exact.db, exact.dc}[operand]);
    }
  }
  return expected;
}

void check_value_and_gradients(const Label& label, const Run<double>& run) {
  const Operands at = operands_of<double>();
  const Values& cotangent = testing::recorded("pointwise_gradient", "cotangent").values;
  const Doubles seed = tensor_of(cotangent);
  const Write<double, double> write = [&](const Label& row, const Doubles& out, const Doubles& a, const Doubles& b,
                                          const Doubles& c) { run(row, out, b, a, b, c); };
  check_row(label, write);
  exact::check_bounds<double>(label, write);

  const Doubles out = tensor_of(Values(cotangent.size()));
  const auto f = [&](const Operands& operands) {
    run(label, out, seed, tensor_of(operands[0]), tensor_of(operands[1]), tensor_of(operands[2]));
    return testing::values_of(out);
  };
  const Operands gradients = run(label, out, seed, tensor_of(at[0]), scattered<double>(at[1]), tensor_of(at[2]));
  for (std::size_t operand = 0; operand < at.size(); ++operand) {
    const std::string name(1, "abc"[operand]);
    INFO("the gradient of " << label.formula << " for " << name);
    testing::check_values(gradients[operand], expected_gradient(label, operand, cotangent),
                          {.relative = 1e-12, .absolute = 1e-14});
    check_differences(f, operand, gradients[operand], cotangent);
  }
}

template <class... Groups>
void check_batch_gradients([[maybe_unused]] const Batch<Groups...>& batch) {
  if constexpr (sizeof...(Groups) > 0) {
    const Run<double> run = run_of<double>(batch);
    for (const Label& label : batch.labels()) {
      check_value_and_gradients(label, run);
      check_extreme_run(label, exact::reference<double>(label.formula), run);
    }
  }
}

struct CheckGradients {
  template <class... Groups>
  void operator()(const Groups&... groups) const {
    check_batch_gradients(batch_of<double, double>(groups...));
  }
};

}  // namespace

TEST_CASE("every differentiable pointwise op gives PyTorch's values and gradients in double") {
  for_each_section(CheckGradients{});
}

}  // namespace pointwise
