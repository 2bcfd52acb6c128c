#pragma once

// Checks an op and its gradient on a grid of extreme values, against formulas in long double. That type holds the
// product of any few doubles, so its formulas need no care for their range.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>

#include "ops/pointwise_rows.hpp"

namespace pointwise {

using Long = long double;
static_assert(std::numeric_limits<Long>::max_exponent > 4 * std::numeric_limits<double>::max_exponent);

/// A value and its derivatives. A derivative that is NaN, or belongs to a value that is, is not checked.
struct Exact {
  Long value;
  Long da = 0;
  Long db = 0;
  Long dc = 0;
  /// The size of terms that cancel in the value, and in a derivative. Their rounding errors are allowed.
  Long terms = 0;
  Long slope_terms = 0;
};

enum Growth : std::uint8_t {
  /// A gradient must be right whenever it is in range, even if the derivative alone is not.
  algebraic,
  /// The rounding of exp's argument is allowed, a result below the normal range may lose its digits, and a derivative
  /// out of range is not brought back by the cotangent.
  exponential,
};

struct Reference {
  std::size_t arity;
  std::function<Exact(Long, Long, Long)> at;
  Growth growth;

  template <class F>
  Reference(F f, Growth how = algebraic)
      : arity(std::is_invocable_v<F, Long>         ? 1
              : std::is_invocable_v<F, Long, Long> ? 2
                                                   : 3),
        at([f](Long a, Long b, Long c) { return Row<F>{"", f}(a, b, c); }),
        growth(how) {}
};

/// Zeros, subnormals, values whose squares or cubes leave the range, ordinary ones, the ends of exp, and infinities.
template <class T>
Values extreme_grid() {
  using Limits = std::numeric_limits<T>;
  const auto least = static_cast<double>(Limits::min());
  const auto most = static_cast<double>(Limits::max());
  const auto epsilon = static_cast<double>(Limits::epsilon());
  Values grid;
  for (const double x : {0.0,
                         static_cast<double>(Limits::denorm_min()),
                         least * 0.3,
                         least,
                         std::sqrt(least) * 1e-3,
                         std::cbrt(least) * 0.1,
                         epsilon * 0.3,
                         1e-3,
                         0.3,
                         1 - epsilon / 2,
                         1.0,
                         2.5,
                         6.0,
                         12.0,
                         30.0,
                         std::log(most) - 1,
                         std::log(most) * 1.2,
                         3 / epsilon,
                         std::cbrt(most) * 10,
                         std::sqrt(most) * 22,
                         most * 0.6,
                         most,
                         testing::inf}) {
    const auto held = static_cast<double>(static_cast<T>(x));
    grid.insert(grid.end(), {held, -held});
  }
  return grid;
}

/// Every combination of the grid's values for the first `arity` operands. The others are 1. Three operands take
/// only half of the magnitudes.
template <class T>
Operands extreme_operands(std::size_t arity) {
  Values grid = extreme_grid<T>();
  if (arity == 3) {
    const Values all = std::exchange(grid, {});
    for (const std::size_t k : {0U, 1U, 3U, 4U, 6U, 8U, 10U, 11U, 19U, 20U, 21U, 22U})
      grid.insert(grid.end(), {all[2 * k], all[2 * k + 1]});
  }
  const Values one{1};
  Operands operands;
  for (const double a : grid) {
    for (const double b : arity > 1 ? grid : one) {
      for (const double c : arity > 2 ? grid : one) {
        operands[0].push_back(a);
        operands[1].push_back(b);
        operands[2].push_back(c);
      }
    }
  }
  return operands;
}

/// Whether a result of type T is within 16 roundings of the type that it was computed in, and one of its own.
template <class T>
bool is_near_exact(Long actual, Long exact, Long terms, Growth growth) {
  if constexpr (!tk::Floating<T>) {
    return actual == exact;
  } else {
    using Limits = std::numeric_limits<T>;
    using Computed = std::numeric_limits<tk::detail::Compute<T>>;
    if (!std::isfinite(exact)) return std::isnan(exact) ? std::isnan(actual) : actual == exact;
    const Long size = std::abs(exact);
    Long allowed = 8 * Computed::epsilon() * (size + terms) + 4 * Long{Computed::denorm_min()};
    if (sizeof(T) == 2)
      allowed += static_cast<Long>(Limits::epsilon()) * size + static_cast<Long>(Limits::denorm_min());
    if (growth == exponential && size > 0) {
      allowed += 2 * std::abs(std::log(size)) * size * Computed::epsilon() + Computed::min();
    }
    if (std::isinf(actual)) return (actual > 0 ? exact : -exact) + allowed >= static_cast<Long>(Limits::max());
    return std::abs(actual - exact) <= allowed;
  }
}

/// Counts wrong results, and reports the first few.
class Mismatches {
 public:
  explicit Mismatches(const Operands& operands) : operands_(operands) {}

  void note(std::size_t i, const char* what, double actual, Long exact, double cotangent = 1) {
    if (++count_ > 6) return;
    text_ << what << " at (" << operands_[0][i] << ", " << operands_[1][i] << ", " << operands_[2][i] << ") times "
          << cotangent << " is " << actual << ", not " << exact << '\n';
  }

  void check_none() const {
    INFO(text_.str());
    CHECK(count_ == 0);
  }

 private:
  const Operands& operands_;
  std::ostringstream text_;
  int count_ = 0;
};

/// `run(operands)` gives an op's values, of type R, for operands of type T.
template <class R, class T>
void check_extreme_values(const Reference& reference, const std::function<Values(const Operands&)>& run) {
  const Operands at = extreme_operands<T>(reference.arity);
  const Values values = run(at);
  Mismatches mismatches(at);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Exact exact = reference.at(at[0][i], at[1][i], at[2][i]);
    if (!std::isinf(exact.terms) && !is_near_exact<R>(values[i], exact.value, exact.terms, reference.growth)) {
      mismatches.note(i, "the value", values[i], exact.value);
    }
  }
  mismatches.check_none();
}

/// `run(operands, cotangent)` gives an op's gradients. A chain of ops makes tiny and huge cotangents too.
template <class T>
void check_extreme_gradients(const Reference& reference,
                             const std::function<Operands(const Operands&, const Values&)>& run) {
  using Limits = std::numeric_limits<T>;
  const Operands at = extreme_operands<T>(reference.arity);
  const double huge = std::ldexp(1.5, Limits::max_exponent * 3 / 4);
  const std::array cotangents{1.0, static_cast<double>(static_cast<T>(1 / huge)), -huge};
  std::array<Operands, 3> gradients;
  for (std::size_t k = 0; k < 3; ++k) gradients[k] = run(at, Values(at[0].size(), cotangents[k]));
  Mismatches mismatches(at);
  for (std::size_t i = 0; i < at[0].size(); ++i) {
    const Exact exact = reference.at(at[0][i], at[1][i], at[2][i]);
    if (std::isnan(exact.value) || std::isinf(exact.slope_terms)) continue;
    const std::array slopes{exact.da, exact.db, exact.dc};
    for (std::size_t operand = 0; operand < reference.arity; ++operand) {
      const Long slope = slopes[operand];
      const bool is_in_range = std::abs(slope) >= Limits::min() / Limits::epsilon() && std::abs(slope) <= Limits::max();
      for (std::size_t k = 0; k < 3 && !std::isnan(slope); ++k) {
        if (k > 0 && reference.growth == exponential && !is_in_range) break;
        const double actual = gradients[k][operand][i];
        const Long scale = cotangents[k];
        // The error that exp leaves in a derivative depends on its size, whatever the cotangent.
        const Long of_exp =
            reference.growth == exponential && is_in_range ? std::abs(slope * std::log(std::abs(slope))) / 4 : 0;
        if (!is_near_exact<T>(actual, scale * slope, std::abs(scale) * (exact.slope_terms + of_exp),
                              reference.growth)) {
          mismatches.note(i, std::array{"d/da", "d/db", "d/dc"}[operand], actual, scale * slope, cotangents[k]);
        }
      }
    }
  }
  mismatches.check_none();
}

/// `write` on the grid.
template <class R, class T>
void check_extreme_row(const Label& label, const Reference& reference, const Write<R, T>& write) {
  INFO(label.formula << " on extreme values of " << tk::detail::type_name<T>());
  check_extreme_values<R, T>(reference, [&](const Operands& at) {
    const auto out = testing::make<R>(Values(at[0].size()));
    write(label, out, testing::make<T>(at[0]), testing::make<T>(at[1]), testing::make<T>(at[2]));
    return testing::values_of(out);
  });
}

/// `run(label, out, cotangent, a, b, c)` assigns a row's result to `out`, and gives the gradients of a, b and c.
template <class T>
using Run = std::function<Operands(const Label&, const Tensor<T>&, const Tensor<T>&, const Tensor<T>&, const Tensor<T>&,
                                   const Tensor<T>&)>;

/// Without `WithValues`, `out` is left alone and its kernels are not compiled.
template <class T, bool WithValues = true, class... Groups>
Run<T> run_of(const Batch<Groups...>& batch) {
  using X = Tensor<T>;
  return [&batch](const Label& label, [[maybe_unused]] const X& out, const X& cotangent, const X& a, const X& b,
                  const X& c) {
    const auto f = [&](const auto& u, const auto& v, const auto& w) { return batch(label, u, v, w); };
    const X gradients = tk::empty<T>({3, a.numel()}, testing::backend);
    if constexpr (WithValues) {
      tk::assign(tk::tie(out, gradients[0], gradients[1], gradients[2]), f(a, b, c), tk::vjp(f, cotangent, a, b, c));
    } else {
      tk::assign(tk::tie(gradients[0], gradients[1], gradients[2]), tk::vjp(f, cotangent, a, b, c));
    }
    return Operands{testing::values_of(gradients[0]), testing::values_of(gradients[1]),
                    testing::values_of(gradients[2])};
  };
}

/// The gradients of `run` on the grid.
template <class T>
void check_extreme_row_gradients(const Label& label, const Reference& reference, const Run<T>& run) {
  INFO("the gradient of " << label.formula << " on extreme values of " << tk::detail::type_name<T>());
  check_extreme_gradients<T>(reference, [&](const Operands& at, const Values& cotangent) {
    const auto make = [](const Values& values) { return testing::make<T>(values); };
    return run(label, make(cotangent), make(cotangent), make(at[0]), make(at[1]), make(at[2]));
  });
}

/// Its values too.
template <class T>
void check_extreme_run(const Label& label, const Reference& reference, const Run<T>& run) {
  using X = Tensor<T>;
  check_extreme_row<T, T>(label, reference, [&](const Label& row, const X& out, const X& a, const X& b, const X& c) {
    run(row, out, a, a, b, c);
  });
  check_extreme_row_gradients(label, reference, run);
}

}  // namespace pointwise
