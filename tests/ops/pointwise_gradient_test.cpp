// Every differentiable pointwise op in double: its values, and its gradients against autograd and finite differences.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "ops/pointwise_table.hpp"

namespace pointwise {
namespace {

using X = Tensor<double>;

/// The gradients of a, b and c, given a row, the cotangent, and those three.
using Differentiate = std::function<Operands(std::size_t, const X&, const X&, const X&, const X&)>;

X tensor_of(const Values& values) { return testing::make<double>(values); }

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

void check_gradients(const std::vector<Label>& labels, const Write<double, double>& write,
                     const Differentiate& differentiate) {
  const Operands at = operands_of<double>();
  const Values& cotangent = testing::recorded("pointwise_gradient", "cotangent").values;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const auto f = [&](const Operands& operands) {
      const X out = tensor_of(cotangent);
      write(row, out, tensor_of(operands[0]), tensor_of(operands[1]), tensor_of(operands[2]));
      return testing::values_of(out);
    };
    const Operands gradients =
        differentiate(row, tensor_of(cotangent), tensor_of(at[0]), scattered<double>(at[1]), tensor_of(at[2]));
    for (std::size_t operand = 0; operand < at.size(); ++operand) {
      const std::string name(1, "abc"[operand]);
      INFO("the gradient of " << labels[row].formula << " for " << name);
      testing::check_values(gradients[operand], testing::recorded("pointwise_gradient", labels[row].key(name)).values,
                            {.relative = 1e-12, .absolute = 1e-14});
      check_differences(f, operand, gradients[operand], cotangent);
    }
  }
}

struct CheckGradients {
  template <class Result, class... Ts, class... Rows>
  void operator()(Group<Result, Ts...> /*group*/, [[maybe_unused]] const Rows&... rows) const {
    if constexpr ((std::is_same_v<Ts, double> || ...)) {
      const auto differentiate = [&](std::size_t row, const X& cotangent, const X& a, const X& b, const X& c) {
        const auto f = [&](const auto& u, const auto& v, const auto& w) { return pick(row, u, v, w, rows...); };
        const auto [da, db, dc] = tk::eval(tk::vjp(f, cotangent, a, b, c));
        return Operands{testing::values_of(da), testing::values_of(db), testing::values_of(dc)};
      };
      const auto write = writer<Result, double>(rows...);
      check_rows({rows.label()...}, write);
      check_gradients({rows.label()...}, write, differentiate);
    }
  }
};

}  // namespace

TEST_CASE("every differentiable pointwise op gives PyTorch's values and gradients in double") {
  for_each_group(CheckGradients{});
}

}  // namespace pointwise
