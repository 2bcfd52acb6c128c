#pragma once

// Rows of extreme values, and a check of any op along them against a formula in long double, whose range holds every
// square and product here. Reference gradients come from that formula too, by dual numbers.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "support/testing.hpp"

namespace testing::extreme {

using Real = long double;

/// A value and its derivative for one input.
struct Dual {
  Real value = 0;
  Real slope = 0;

  Dual(Real x = 0, Real dx = 0) : value(x), slope(dx) {}

  friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
  friend Dual operator*(Dual a, Dual b) { return {a.value * b.value, a.slope * b.value + a.value * b.slope}; }
  friend Dual operator/(Dual a, Dual b) {
    return {a.value / b.value, (a.slope - a.value / b.value * b.slope) / b.value};
  }
};

/// |x|^p, whose slope at 0 is taken as 0.
inline Dual power(Dual x, Real p) {
  const Real y = p == 2 ? x.value * x.value : std::pow(std::abs(x.value), p);
  return {y, x.value == 0 || x.slope == 0 ? 0 : p * y / x.value * x.slope};
}

inline Dual at_least(Dual x, Real least) { return x.value < least ? Dual(least) : x; }

using Row = std::vector<Dual>;
using Formula = std::function<Row(const Row&)>;

template <class F>
Dual sum_of(const Row& row, const F& term) {
  Dual total;
  for (const Dual& x : row) total = total + term(x);
  return total;
}

inline Row divided(Row row, Dual divisor) {
  for (Dual& x : row) x = x / divisor;
  return row;
}

/// What a floating type holds, and how far off a result of it may be.
struct Format {
  Real epsilon;
  Real least_normal;
  Real greatest;
  Real tolerance;
  double (*round)(Real);
};

template <class T>
Format format_of() {
  const auto round = [](Real x) { return static_cast<double>(static_cast<T>(static_cast<double>(x))); };
  if constexpr (std::is_same_v<T, tk::half>) {
    return {0x1p-10L, 0x1p-14L, 65504, 0x1p-10L, round};
  } else if constexpr (std::is_same_v<T, tk::bfloat16>) {
    return {0x1p-7L, 0x1p-126L, 0x1.fep127L, 0x1p-7L, round};
  } else {
    using Limits = std::numeric_limits<T>;
    return {Limits::epsilon(), Limits::min(), Limits::max(), 64 * Limits::epsilon(), round};
  }
}

/// Rows of one length, one after another.
struct Rows {
  std::int64_t length;
  Values values = {};
  std::vector<std::string> names = {};

  std::int64_t count() const { return static_cast<std::int64_t>(names.size()); }

  template <class F>
  void add(const std::string& name, const Format& format, const F& element) {
    names.push_back(name);
    for (std::int64_t i = 0; i < length; ++i) values.push_back(format.round(element(i)));
  }

  Row operator[](std::int64_t r) const { return {values.begin() + r * length, values.begin() + (r + 1) * length}; }
};

/// Each pattern at each magnitude, so that ordinary rows and extreme ones lie side by side.
inline Rows extreme_rows(const Format& format, std::int64_t length) {
  const Values random = noise(length, 7);
  const auto jitter = [&](std::int64_t i) { return Real{random[static_cast<std::size_t>(i)]} / 4 + 1.0L / 128; };
  const auto sign = [](std::int64_t i) { return i % 3 == 0 ? -1.0L : 1.0L; };
  const Real small = std::sqrt(format.least_normal);
  const Real large = std::sqrt(format.greatest);
  Rows rows{length};
  rows.add("zeros", format, [](std::int64_t) { return 0.0L; });
  int number = 0;
  for (const Real size : {format.least_normal * 1000, small * std::sqrt(small), small * 1.3L, 1.0L, 1000.1L, large / 3,
                          large * 16.3L, format.greatest * 0.9L}) {
    const std::string at = " at magnitude " + std::to_string(number++);
    rows.add("constant" + at, format, [&](std::int64_t) { return size; });
    rows.add("noise" + at, format, [&](std::int64_t i) { return size * jitter(i); });
    rows.add("both signs" + at, format, [&](std::int64_t i) { return size * sign(i); });
    rows.add("after zeros" + at, format, [&](std::int64_t i) { return i < length / 2 ? 0 : size * jitter(i); });
    rows.add("among ordinary" + at, format, [&](std::int64_t i) { return i % 29 == 3 ? size : jitter(i); });
    // The deviations of the least magnitude would be subnormal.
    if (number == 1) continue;
    rows.add("nearly constant" + at, format,
             [&](std::int64_t i) { return size * (1 + 8 * format.epsilon * jitter(i)); });
  }
  return rows;
}

/// Errors are measured against the largest expected value of the row, or against `floor` if that is larger. A result
/// beyond the type's range must be infinite, and where the formula has no value nothing is checked.
inline void check_row(const Format& format, const std::vector<Real>& actual, const std::vector<Real>& expected,
                      Real floor, Real slack) {
  Real scale = floor;
  for (const Real x : expected) scale = std::isfinite(x) ? std::max(scale, std::abs(x)) : scale;
  const Real allowed = slack * format.tolerance * scale + (scale == 0 ? 0 : 2 * format.least_normal * format.epsilon);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool may_overflow = std::copysign(1.0L, actual[i]) * expected[i] + allowed > format.greatest;
    const bool is_right = std::isinf(actual[i]) ? may_overflow : std::abs(actual[i] - expected[i]) <= allowed;
    if (is_right || std::isnan(expected[i])) continue;
    FAIL_CHECK("element " << i << " is " << static_cast<double>(actual[i]) << ", not "
                          << static_cast<double>(expected[i]));
    return;
  }
}

struct Expectation {
  Formula formula;
  /// The size of terms that may cancel in the value, if any do.
  std::function<Real(const Row&)> floor = [](const Row&) { return 0.0L; };
  /// The same for the gradient.
  std::function<Real(const Row&)> gradient_floor = [](const Row&) { return 0.0L; };
  /// Multiplies the tolerance, for a formula that rounds once for each element.
  Real slack = 1;
};

inline void check_values_of(const Format& format, const Rows& rows, const Values& actual, const Expectation& expected) {
  const std::int64_t width = static_cast<std::int64_t>(actual.size()) / rows.count();
  for (std::int64_t r = 0; r < rows.count(); ++r) {
    INFO("the value of " << rows.names[static_cast<std::size_t>(r)]);
    std::vector<Real> wanted;
    for (const Dual& y : expected.formula(rows[r])) wanted.push_back(y.value);
    REQUIRE(static_cast<std::int64_t>(wanted.size()) == width);
    check_row(format, {actual.begin() + r * width, actual.begin() + (r + 1) * width}, wanted, expected.floor(rows[r]),
              expected.slack);
  }
}

/// The cotangent of a row's element `i`.
inline double cotangent_at(std::size_t i) { return i % 2 == 0 ? 0.75 : -0.25 * static_cast<double>(i % 5); }

/// Looks at a few elements of each row, since each takes one evaluation of the formula.
inline void check_gradient_of(const Format& format, const Rows& rows, const Values& actual,
                              const Expectation& expected) {
  for (std::int64_t r = 0; r < rows.count(); ++r) {
    INFO("the gradient of " << rows.names[static_cast<std::size_t>(r)]);
    std::vector<Real> found;
    std::vector<Real> wanted;
    for (const std::int64_t i : {std::int64_t{0}, std::int64_t{1}, std::int64_t{3}, rows.length - 3, rows.length - 1}) {
      Row row = rows[r];
      row[static_cast<std::size_t>(i)].slope = 1;
      const Row y = expected.formula(row);
      Real slope = 0;
      for (std::size_t k = 0; k < y.size(); ++k) slope += cotangent_at(k) * y[k].slope;
      wanted.push_back(slope);
      found.push_back(actual[static_cast<std::size_t>(r * rows.length + i)]);
    }
    check_row(format, found, wanted, expected.gradient_floor(rows[r]), expected.slack);
  }
}

/// The rows as a tensor, whose memory holds them one after another or side by side.
template <class T>
Tensor<T> laid_out(const Rows& rows, bool side_by_side) {
  if (!side_by_side) return make<T>(rows.values, {rows.count(), rows.length});
  Values columns;
  for (std::int64_t i = 0; i < rows.length; ++i) {
    for (std::int64_t r = 0; r < rows.count(); ++r) {
      columns.push_back(rows.values[static_cast<std::size_t>(r * rows.length + i)]);
    }
  }
  return make<T>(columns, {rows.length, rows.count()}).transpose(0, 1);
}

enum class With : bool { values, gradients };

/// Checks `op(x)`, which works along dimension 1, in both layouts.
template <class T, With What, class Op>
void check_along(const Rows& rows, const Op& op, const Expectation& expected) {
  for (const bool side_by_side : {false, true}) {
    INFO(tk::detail::type_name<T>() << ", length " << rows.length << (side_by_side ? ", side by side" : ""));
    const Tensor<T> x = laid_out<T>(rows, side_by_side);
    if constexpr (What == With::gradients) {
      const auto y = op(x);
      Values cotangent(static_cast<std::size_t>(y.numel()));
      const auto width = static_cast<std::size_t>(y.numel() / rows.count());
      for (std::size_t i = 0; i < cotangent.size(); ++i) cotangent[i] = cotangent_at(i % width);
      const auto [value, gradient] = tk::eval(y, tk::vjp(op, make<T>(cotangent, y.shape()), x));
      check_values_of(format_of<T>(), rows, values_of(value), expected);
      check_gradient_of(format_of<T>(), rows, values_of(gradient), expected);
    } else {
      check_values_of(format_of<T>(), rows, values_of(op(x)), expected);
    }
  }
}

/// The lengths are below a pack, ragged, and long enough for a row to be shared among tiles.
template <class T, With What, class Op>
void check_extremes(const Op& op, const Expectation& expected, std::int64_t longest = 1000) {
  for (const std::int64_t length : {std::int64_t{5}, std::int64_t{37}, longest}) {
    check_along<T, What>(extreme_rows(format_of<T>(), length), op, expected);
  }
}

}  // namespace testing::extreme
