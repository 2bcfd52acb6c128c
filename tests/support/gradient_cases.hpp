#pragma once

// Checks a function's value and gradients against the cases of tests/recorded/gradients.py, and its gradients against
// finite differences. Shapes and options come with each case, so one compiled gradient serves a whole group.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/testing.hpp"

namespace testing {

class Case {
 public:
  explicit Case(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }

  const Recorded& operator[](const std::string& key) const {
    return generated_.empty() ? recorded("gradients", name_ + "." + key) : generated_.at(key);
  }

  /// Makes a case that is too large to record: noise for each variable and for the cotangent.
  [[gnu::noinline]] Case(const std::vector<tk::Shape>& variables, const tk::Shape& result)
      : name_("generated, " + to_string(variables[0])) {
    for (std::size_t k = 0; k < variables.size(); ++k) {
      generated_["x" + std::to_string(k)] = {"float64", variables[k], noise(variables[k].numel(), k + 1)};
    }
    generated_["dy"] = {"float64", result, noise(result.numel(), 9)};
  }

  [[gnu::noinline]] Case& with(const std::string& key, double option) {
    generated_[key] = {"float64", {}, {option}};
    return *this;
  }

  /// `count` integers below `bound`.
  [[gnu::noinline]] Case& with_indices(const std::string& key, std::int64_t count, std::int64_t bound) {
    Values indices = noise(count);
    for (double& index : indices) index = std::floor((index + 4) / 8 * static_cast<double>(bound));
    generated_[key] = {"int64", {count}, indices};
    return *this;
  }

  bool has(const std::string& key) const {
    return generated_.empty() ? find_recorded("gradients", name_ + "." + key) != nullptr : generated_.contains(key);
  }

  template <class T = double>
  Tensor<T> tensor(const std::string& key) const {
    return make<T>((*this)[key].values, (*this)[key].shape);
  }

  tk::Shape list(const std::string& key) const {
    tk::Shape integers;
    for (const double value : (*this)[key].values) integers.push_back(static_cast<std::int64_t>(value));
    return integers;
  }

  template <class T>
  T option(const std::string& key, T fallback) const {
    if (!has(key)) return fallback;
    if constexpr (std::is_same_v<T, tk::AnyTensor>) {
      return tensor(key);
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(list(key)[0]);
    } else {
      return static_cast<T>((*this)[key].values[0]);
    }
  }

 private:
  std::string name_;
  std::map<std::string, Recorded> generated_;
};

inline std::vector<Case> cases_of(const std::string& group) {
  std::vector<Case> cases;
  for (int i = 0; i < Case(group).option("count", 0); ++i) cases.emplace_back(group + "." + std::to_string(i));
  REQUIRE(!cases.empty());
  return cases;
}

inline constexpr Tolerance against_autograd{1e-12, 1e-13};
inline constexpr Tolerance against_differences{1e-6, 1e-7};

/// The value and then each gradient, given the variables.
using Differentiated = std::function<std::vector<Tensor<double>>(const Case&, const std::vector<Tensor<double>>&)>;

/// The central difference of sum(dy * value), as variable `k` moves in `direction`.
inline double slope_along(const Values& direction, const Case& c, std::vector<Tensor<double>> xs, std::size_t k,
                          const Differentiated& run) {
  constexpr double step = 1e-6;
  const Recorded& x = c["x" + std::to_string(k)];
  const auto value_at = [&](double offset) {
    Values moved = x.values;
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += offset * direction[i];
    xs[k] = make<double>(moved, x.shape);
    return values_of(run(c, xs)[0]);
  };
  const Values above = value_at(step), below = value_at(-step);
  const Values& dy = c["dy"].values;
  double slope = 0;
  for (std::size_t j = 0; j < dy.size(); ++j) slope += dy[j] * (above[j] - below[j]) / (2 * step);
  return slope;
}

inline std::vector<Tensor<double>> variables_of(const Case& c) {
  std::vector<Tensor<double>> xs;
  while (c.has("x" + std::to_string(xs.size()))) xs.push_back(c.tensor("x" + std::to_string(xs.size())));
  return xs;
}

inline void check_recorded(const Case& c, const Differentiated& run) {
  INFO(c.name());
  const std::vector<Tensor<double>> xs = variables_of(c);
  const std::vector<Tensor<double>> results = run(c, xs);
  REQUIRE(results[0].shape() == c["y"].shape);
  check_close(results[0], c["y"].values, against_autograd);
  for (std::size_t k = 0; k < xs.size(); ++k) {
    INFO("the gradient of variable " << k);
    REQUIRE(results[k + 1].shape() == xs[k].shape());
    check_close(results[k + 1], c["d" + std::to_string(k)].values, against_autograd);
    if (c.has("kink")) continue;
    INFO("against finite differences");
    Values slopes(static_cast<std::size_t>(xs[k].numel()));
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      Values direction(slopes.size());
      direction[i] = 1;
      slopes[i] = slope_along(direction, c, xs, k, run);
    }
    check_close(results[k + 1], slopes, against_differences);
  }
}

/// One difference in a random direction tests all elements of a gradient at once.
inline void check_generated(const Case& c, const Differentiated& run) {
  INFO(c.name());
  const std::vector<Tensor<double>> xs = variables_of(c);
  const std::vector<Tensor<double>> results = run(c, xs);
  for (std::size_t k = 0; k < xs.size(); ++k) {
    INFO("the gradient of variable " << k);
    const Values gradient = values_of(results[k + 1]), direction = noise(xs[k].numel(), 10 + k);
    double slope = 0, squares = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      const double term = gradient[i] * direction[i];
      slope += term;
      squares += term * term;
    }
    REQUIRE(std::isfinite(slope));
    check_values({slope}, {slope_along(direction, c, xs, k, run)}, {0, 1e-6 * std::sqrt(squares)});
  }
}

/// Short, middling and long rows, which back ends run in different ways.
inline std::vector<Case> for_row_lengths(const std::function<Case(std::int64_t rows, std::int64_t length)>& make_case) {
  return {make_case(3001, 5), make_case(70, 768), make_case(5, 9001), make_case(2, 70001)};
}

template <class Function, std::size_t... K>
Differentiated differentiated(const Function& f, std::index_sequence<K...> /*variables*/) {
  return [&f](const Case& c, const std::vector<Tensor<double>>& xs) {
    const auto of_variables = [&](const auto&... vs) { return f(c, vs...); };
    const auto results = tk::eval(f(c, xs[K]...), tk::vjp(of_variables, c.tensor("dy"), xs[K]...));
    return std::vector<Tensor<double>>{std::get<0>(results), std::get<K + 1>(results)...};
  };
}

/// Checks `f(case, variables...)` on each recorded case of a group, and on the generated ones.
template <std::size_t Variables, class Function>
void check_gradients(const std::string& group, const Function& f, const std::vector<Case>& generated = {}) {
  const Differentiated run = differentiated(f, std::make_index_sequence<Variables>{});
  for (const Case& c : cases_of(group)) check_recorded(c, run);
  for (const Case& c : generated) check_generated(c, run);
}

}  // namespace testing
