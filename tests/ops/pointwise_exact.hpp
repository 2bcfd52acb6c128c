#pragma once

// The value and derivatives of each row of pointwise_table.hpp that takes floats, in long double. At an infinity they
// are the limits, where those exist.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <string>
#include <utility>

#include "ops/extreme_values.hpp"

namespace pointwise::exact {

using std::abs;
using std::exp;
using std::isfinite;
using std::isinf;
using std::log;
using std::sqrt;

inline constexpr Long infinity = std::numeric_limits<Long>::infinity();
/// A derivative that does not exist.
inline constexpr Long none = std::numeric_limits<Long>::quiet_NaN();
inline constexpr Long pi = std::numbers::pi_v<Long>;
inline constexpr Long ln2 = std::numbers::ln2_v<Long>;

/// An infinity as a number far beyond any double, at which a formula has reached its limit.
inline Long far(Long x) { return std::clamp(x, -1e1000L, 1e1000L); }
inline Long one_if(bool condition) { return condition ? 1 : 0; }
inline Long sign(Long x) { return one_if(x > 0) - one_if(x < 0); }
inline Long masked(Long weight, Long x) { return weight == 0 ? 0 : weight * x; }
inline Long sigmoid(Long x) { return 1 / (1 + exp(-x)); }
inline Long softplus(Long x) { return std::max(x, 0.0L) + std::log1p(exp(-abs(x))); }
inline Exact truth(bool condition) { return {one_if(condition)}; }

inline Long digamma(Long x) {
  if (x <= 0) return x == std::round(x) ? none : digamma(1 - x) - pi / std::tan(pi * (x - std::round(x)));
  if (x < 100) return digamma(x + 1) - 1 / x;
  const Long w = 1 / (x * x);
  return log(x) - 0.5L / x - w * (1.0L / 12 - w * (1.0L / 120 - w * (1.0L / 252 - w / 240)));
}

inline Exact quotient(Long a, Long b) { return {a / b, 1 / b, -a / (b * b)}; }

inline Exact sum(Long a, Long b, Long scale) { return {a + scale * b, 1, scale, 0, isfinite(a + b) ? abs(a) : 0}; }

inline Exact lerp(Long a, Long b, Long w) {
  const bool has_limit = isfinite(w) || a != b;
  if (isinf(a) || isinf(b)) return {masked(1 - w, a) + masked(w, b), 1 - w, w, b - a, isinf(w) ? infinity : 0};
  const Long nearer = abs(w) < 0.5 ? a : b;
  return {nearer + (abs(w) < 0.5 ? w : w - 1) * (b - a), 1 - w, w, b - a, has_limit ? abs(nearer) : infinity};
}

inline Exact power(Long a, Long b) {
  const Long y = std::pow(a, b);
  const Long lower = a == 0 || isinf(a) ? std::pow(a, b - 1) : y / a;
  const bool is_odd_zero = (a == 0 || isinf(a)) && std::signbit(a);  // whose sign the gradient need not keep
  return {y,
          b == 0 || lower == 0                 ? 0
          : is_odd_zero || (a < 0 && isinf(b)) ? none
                                               : masked(lower, b),
          a > 0              ? masked(y, log(a))
          : a == 0 && b >= 0 ? 0
                             : none};
}

/// The whole quotient that `remainder` takes out.
inline Long floored(Long a, Long b) {
  if (b == 0 || isinf(a)) return b == 0 ? a / b : none;
  return isinf(b) ? -one_if(a != 0 && (a < 0) != (b < 0)) : std::floor(a / b);
}

inline Exact remainder(Long a, Long b) {
  const Long rest = std::fmod(a, b);
  return {rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, 1, -floored(a, b)};
}

/// A quotient within a rounding of a whole number may be taken as that number.
inline Long whole_terms(Long a, Long b) {
  const Long q = a / b;
  return q != std::round(q) && abs(q - std::round(q)) < 1e-6L * abs(q) && abs(q) < 1e17L ? infinity : 0;
}

inline Exact logit(Long x, Long eps) {
  const Long p = std::clamp(x, eps, 1 - eps);
  return {log(p / (1 - p)), p == x ? 1 / abs(x * (1 - x)) : 0, 0, 0, 1};
}

inline Exact greater_of(Long a, Long b, Long tie) {
  return {std::max(a, b), a == b ? tie : one_if(a > b), a == b ? 1 - tie : one_if(b > a)};
}

inline Exact lesser_of(Long a, Long b, Long tie) {
  Exact result = greater_of(-a, -b, tie);
  result.value = -result.value;
  return result;
}

inline Exact clamp(Long x, Long low, Long high) {
  return {std::min(std::max(x, low), high), one_if(x >= low && x <= high), one_if(x < low && low < high),
          one_if(x > high || high < low)};
}

inline Exact hardtanh(Long x, Long low, Long high) { return {std::clamp(x, low, high), one_if(x > low && x < high)}; }
inline Exact leaky(Long x, Long slope) { return x > 0 ? Exact{x, 1} : Exact{masked(slope, x), slope, x}; }
inline Exact hardshrink(Long x, Long lambd) { return abs(x) <= lambd ? Exact{0} : Exact{x, 1}; }
inline Exact softshrink(Long x, Long lambd) { return abs(x) <= lambd ? Exact{0} : Exact{x - sign(x) * lambd, 1}; }

inline Exact elu(Long x, Long scale, Long depth, Long rate) {
  return x > 0 ? Exact{scale * x, scale} : Exact{depth * std::expm1(rate * x), depth * rate * exp(rate * x)};
}

/// x * gate, given the gate's derivative.
inline Exact gated(Long x, Long gate, Long slope) {
  return {masked(gate, x), gate + masked(slope, x), 0, 0, 0, gate + abs(masked(slope, x))};
}

inline Exact gelu(Long x) {
  Exact result = gated(x, std::erfc(-x / sqrt(2.0L)) / 2, exp(-x * x / 2) / sqrt(2 * pi));
  // Down to here it is computed from 1 + erf.
  if (x >= -3.5 && x < 0) result = {result.value, result.da, 0, 0, abs(x) / 4, 1};
  return result;
}

inline Exact gelu_by_tanh(Long x) {
  const Long z = sqrt(8 / pi) * (far(x) + 0.044715L * std::pow(far(x), 3.0L));
  return gated(x, sigmoid(z), sigmoid(z) * sigmoid(-z) * sqrt(8 / pi) * (1 + 3 * 0.044715L * far(x) * far(x)));
}

inline Exact softplus(Long x, Long beta, Long limit) {
  return beta * x > limit ? Exact{x, 1} : Exact{softplus(beta * x) / beta, sigmoid(beta * x)};
}

inline Exact tanhshrink(Long x) {
  const Long z = x * x;
  const Long series = x * z * (1.0L / 3 - z * (2.0L / 15 - z * (17.0L / 315 - z * 62 / 2835)));
  return {abs(x) < 0.01 ? series : x - std::tanh(x), std::tanh(x) * std::tanh(x)};
}

inline Exact is_close(Long a, Long b, Long rtol, Long atol) {
  const Long slack = atol + rtol * abs(b) - abs(a - b);
  const bool is_on_edge = abs(slack) < 1e-6L * abs(a - b);
  return {one_if(a == b || (isfinite(a - b) && slack >= 0)), 0, 0, 0, is_on_edge ? infinity : 0};
}

/// The rows by their formulas. T is the operands' type.
template <class T>
const Reference& reference(const std::string& formula) {
  using L = Long;
  using E = Exact;
  static constexpr auto held = [](L x) { return static_cast<L>(static_cast<T>(static_cast<double>(x))); };
  // clang-format off
  static const std::map<std::string, Reference> rows{
    {"a + b", [](L a, L b) { return E{a + b, 1, 1}; }},
    {"a - b", [](L a, L b) { return E{a - b, 1, -1}; }},
    {"a * b", [](L a, L b) { return E{a * b, b, a}; }},
    {"-a", [](L a) { return E{-a, -1}; }},
    {"square(a)", [](L a) { return E{a * a, 2 * a}; }},
    {"3 - a", [](L a) { return E{3 - a, -1}; }},
    {"a * 3", [](L a) { return E{a * 3, 3}; }},
    {"add(a, b, alpha=3)", [](L a, L b) { return sum(a, b, 3); }},
    {"sub(a, b, alpha=2)", [](L a, L b) { return sum(a, b, -2); }},
    {"addcmul(a, b, c, value=2)", [](L a, L b, L c) { return E{a + 2 * b * c, 1, 2 * c, 2 * b, abs(far(a))}; }},
    {"a / b", [](L a, L b) { return quotient(a, b); }},
    {"2 / a", [](L a) { return E{2 / a, -2 / (a * a)}; }},
    {"addcdiv(a, b, c, value=0.5)", [](L a, L b, L c) { return E{a + b / c / 2, 1, 0.5L / c, -b / (2 * c * c), abs(far(a))}; }},
    {"lerp(a, b, c)", [](L a, L b, L c) { return lerp(a, b, c); }},
    {"lerp(a, b, 0.25)", [](L a, L b) { return lerp(a, b, 0.25); }},
    {"pow(a, b)", [](L a, L b) { return power(a, b); }},
    {"pow(a, 2)", [](L a) { return E{a * a, 2 * a}; }},
    {"pow(2, a)", [](L a) { return E{std::exp2(a), std::exp2(a) * ln2}; }},
    {"pow(a, -3)", [](L a) { return power(a, -3); }},
    {"div(a, b, rounding_mode='trunc')", [](L a, L b) { return E{std::trunc(a / b), 0, 0, 0, whole_terms(a, b)}; }},
    {"div(a, b, rounding_mode='floor')", [](L a, L b) { return E{floored(a, b)}; }},
    {"fmod(a, b)", {[](L a, L b) { return E{std::fmod(a, b), 1, -std::trunc(a / b), 0, 0, whole_terms(a, b)}; }, exponential}},
    {"remainder(a, b)", {[](L a, L b) { return remainder(a, b); }, exponential}},
    {"remainder(a, 3)", [](L a) { return remainder(a, 3); }},
    {"ceil(a)", [](L a) { return E{std::ceil(a)}; }},
    {"floor(a)", [](L a) { return E{std::floor(a)}; }},
    {"trunc(a)", [](L a) { return E{std::trunc(a)}; }},
    {"round(a)", [](L a) { return E{std::rint(a)}; }},
    {"abs(a)", [](L a) { return E{abs(a), sign(a)}; }},
    {"sign(a)", [](L a) { return E{sign(a)}; }},
    {"frac(a)", [](L a) { return E{a - std::trunc(a), 1}; }},

    {"exp(a)", {[](L a) { return E{exp(a), exp(a)}; }, exponential}},
    {"exp2(a)", {[](L a) { return E{std::exp2(a), std::exp2(a) * ln2}; }, exponential}},
    {"expm1(a)", {[](L a) { return E{std::expm1(a), exp(a)}; }, exponential}},
    {"log(a)", [](L a) { return E{log(a), 1 / a}; }},
    {"log2(a)", [](L a) { return E{std::log2(a), 1 / (a * ln2)}; }},
    {"log10(a)", [](L a) { return E{std::log10(a), 1 / (a * log(10.0L))}; }},
    {"log1p(a)", [](L a) { return E{std::log1p(a), 1 / (1 + a)}; }},
    {"sqrt(a)", [](L a) { return E{sqrt(a), 0.5L / sqrt(a)}; }},
    {"rsqrt(a)", [](L a) { return E{1 / sqrt(a), a == 0 && std::signbit(a) ? none : -0.5L / (a * sqrt(a))}; }},
    {"reciprocal(a)", [](L a) { return E{1 / a, -1 / (a * a)}; }},
    {"sigmoid(a)", {[](L a) { return E{sigmoid(a), sigmoid(a) * sigmoid(-a)}; }, exponential}},
    {"copysign(a, b)", [](L a, L b) { return E{std::copysign(a, b), sign(a) * std::copysign(1.0L, b)}; }},
    {"sin(a)", [](L a) { return E{std::sin(a), std::cos(a)}; }},
    {"cos(a)", [](L a) { return E{std::cos(a), -std::sin(a)}; }},
    {"tan(a)", [](L a) { return E{std::tan(a), 1 / (std::cos(a) * std::cos(a))}; }},
    {"asin(a)", [](L a) { return E{std::asin(a), 1 / sqrt((1 - a) * (1 + a))}; }},
    {"acos(a)", [](L a) { return E{std::acos(a), -1 / sqrt((1 - a) * (1 + a))}; }},
    {"atan(a)", [](L a) { return E{std::atan(a), 1 / (1 + a * a)}; }},
    {"atan2(a, b)", [](L a, L b) {
      const L square = far(a) * far(a) + far(b) * far(b);
      return E{std::atan2(a, b), masked(far(b), 1 / square), masked(-far(a), 1 / square)}; }},
    {"sinh(a)", {[](L a) { return E{std::sinh(a), std::cosh(a)}; }, exponential}},
    {"cosh(a)", {[](L a) { return E{std::cosh(a), std::sinh(a)}; }, exponential}},
    {"tanh(a)", {[](L a) { return E{std::tanh(a), 1 / (std::cosh(a) * std::cosh(a))}; }, exponential}},
    {"asinh(a)", [](L a) { return E{std::asinh(a), 1 / sqrt(a * a + 1)}; }},
    {"acosh(a)", [](L a) { return E{std::acosh(a), 1 / sqrt((a - 1) * (a + 1))}; }},
    {"atanh(a)", [](L a) { return E{std::atanh(a), 1 / ((1 - a) * (1 + a))}; }},
    {"hypot(a, b)", [](L a, L b) {
      const L y = isinf(a) && isinf(b) ? none : std::hypot(far(a), far(b));
      return E{std::hypot(a, b), masked(far(a), 1 / y), masked(far(b), 1 / y)}; }},
    {"erf(a)", {[](L a) { return E{std::erf(a), 2 / sqrt(pi) * exp(-a * a)}; }, exponential}},
    {"erfc(a)", {[](L a) { return E{std::erfc(a), -2 / sqrt(pi) * exp(-a * a)}; }, exponential}},
    {"lgamma(a)", {[](L a) { return E{std::lgamma(a), digamma(a), 0, 0, 1, 4}; }, exponential}},
    {"logit(a)", [](L a) { return a < 0 || a > 1 ? E{none} : logit(a, 0); }},
    {"logit(a, 0.125)", [](L a) { return logit(a, 0.125); }},
    {"logaddexp(a, b)", {[](L a, L b) {
      const L lead = a == b ? 0 : a - b;
      return E{std::max(a, b) + std::log1p(exp(-abs(lead))), sigmoid(lead), sigmoid(-lead), 0, abs(far(std::max(a, b)))}; }, exponential}},
    {"xlogy(a, b)", [](L a, L b) { return E{masked(a, log(b)), a == 0 && b <= 0 ? 0 : log(b), masked(a, 1 / b)}; }},

    {"maximum(a, b)", [](L a, L b) { return greater_of(a, b, 0.5); }},
    {"minimum(a, b)", [](L a, L b) { return lesser_of(a, b, 0.5); }},
    {"fmax(a, b)", [](L a, L b) { return greater_of(a, b, 1); }},
    {"fmin(a, b)", [](L a, L b) { return lesser_of(a, b, 1); }},
    {"clamp(a, b, c)", [](L a, L b, L c) { return clamp(a, b, c); }},
    {"clamp(a, -1, 2)", [](L a) { return clamp(a, -1, 2); }},
    {"clamp_min(a, b)", [](L a, L b) { return greater_of(a, b, 1); }},
    {"clamp_max(a, b)", [](L a, L b) { return lesser_of(a, b, 1); }},
    {"where(a > c, a, b)", [](L a, L b, L c) { return a > c ? E{a, 1, 0} : E{b, 0, 1}; }},
    {"masked_fill(a, b < 0, -7)", [](L a, L b) { return b < 0 ? E{-7} : E{a, 1}; }},
    {"nan_to_num(a)", [](L a) { return isinf(a) ? E{sign(a) * static_cast<L>(std::numeric_limits<T>::max())} : E{a, 1}; }},
    {"nan_to_num(a, 1, 2, -3)", [](L a) { return isinf(a) ? E{a > 0 ? 2.0L : -3.0L} : E{a, 1}; }},
    {"relu(a)", [](L a) { return E{std::max(a, 0.0L), one_if(a > 0)}; }},
    {"relu6(a)", [](L a) { return hardtanh(a, 0, 6); }},
    {"hardtanh(a)", [](L a) { return hardtanh(a, -1, 1); }},
    {"threshold(a, 1, -5)", [](L a) { return a <= 1 ? E{-5} : E{a, 1}; }},
    {"hardtanh(a, -2, 0.5)", [](L a) { return hardtanh(a, -2, 0.5); }},
    {"ops.aten.hardtanh_backward(b, a, -1, 2)", [](L a, L b) { return a > -1 && a < 2 ? E{b, 0, 1} : E{0}; }},

    {"leaky_relu(a)", [](L a) { return leaky(a, 0.01L); }},
    {"leaky_relu(a, -2)", [](L a) { return leaky(a, -2); }},
    {"hardsigmoid(a)", [](L a) { return E{std::clamp(a + 3, 0.0L, 6.0L) / 6, one_if(abs(a) < 3) / 6}; }},
    {"hardswish(a)", [](L a) { return gated(a, std::clamp(a + 3, 0.0L, 6.0L) / 6, one_if(abs(a) < 3) / 6); }},
    {"hardshrink(a)", [](L a) { return hardshrink(a, 0.5); }},
    {"softshrink(a)", [](L a) { return softshrink(a, 0.5); }},
    {"hardshrink(a, 2)", [](L a) { return hardshrink(a, 2); }},
    {"softshrink(a, 1)", [](L a) { return softshrink(a, 1); }},
    {"prelu(a, b)", [](L a, L b) { return leaky(a, b); }},
    {"elu(a)", {[](L a) { return elu(a, 1, 1, 1); }, exponential}},
    {"elu(a, 0.5)", {[](L a) { return elu(a, 1, 0.5, 1); }, exponential}},
    {"selu(a)", {[](L a) { return elu(a, 1.05070098735548049342L, 1.75809934084737685994L, 1); }, exponential}},
    {"celu(a)", {[](L a) { return elu(a, 1, 1, 1); }, exponential}},
    {"celu(a, 2)", {[](L a) { return elu(a, 1, 2, 0.5); }, exponential}},
    {"softsign(a)", [](L a) { return E{far(a) / (1 + abs(far(a))), 1 / ((1 + abs(a)) * (1 + abs(a)))}; }},
    {"tanhshrink(a)", [](L a) { return tanhshrink(a); }},
    {"gelu(a)", {[](L a) { return gelu(a); }, exponential}},
    {"gelu(a, approximate='tanh')", {[](L a) { return gelu_by_tanh(a); }, exponential}},
    {"silu(a)", {[](L a) { return gated(a, sigmoid(a), sigmoid(a) * sigmoid(-a)); }, exponential}},
    {"mish(a)", {[](L a) { return gated(a, std::tanh(softplus(a)), sigmoid(a) / std::pow(std::cosh(softplus(a)), 2.0L)); }, exponential}},
    {"logsigmoid(a)", {[](L a) { return E{-softplus(-a), sigmoid(-a)}; }, exponential}},
    {"softplus(a)", {[](L a) { return softplus(a, 1, 20); }, exponential}},
    {"softplus(a, 2, 3)", {[](L a) { return softplus(a, 2, 3); }, exponential}},

    {"a == b", [](L a, L b) { return truth(a == b); }},
    {"a != b", [](L a, L b) { return truth(a != b); }},
    {"a < b", [](L a, L b) { return truth(a < b); }},
    {"a <= b", [](L a, L b) { return truth(a <= b); }},
    {"a > b", [](L a, L b) { return truth(a > b); }},
    {"a >= b", [](L a, L b) { return truth(a >= b); }},
    {"isnan(a)", [](L a) { return truth(std::isnan(a)); }},
    {"isinf(a)", [](L a) { return truth(isinf(a)); }},
    {"isfinite(a)", [](L a) { return truth(isfinite(a)); }},
    {"isclose(a, b)", [](L a, L b) { return is_close(a, b, 1e-5L, 1e-8L); }},
    {"isclose(a, b, 0.5, 0.25, True)", [](L a, L b) { return is_close(a, b, 0.5, 0.25); }},
    {"a == 0.1", [](L a) { return truth(a == held(0.1L)); }},
    {"2 < a", [](L a) { return truth(2 < a); }},
    {"logical_and(a, b)", [](L a, L b) { return truth(a != 0 && b != 0); }},
    {"logical_or(a, b)", [](L a, L b) { return truth(a != 0 || b != 0); }},
    {"logical_xor(a, b)", [](L a, L b) { return truth((a != 0) != (b != 0)); }},
    {"logical_not(a)", [](L a) { return truth(a == 0); }},

    {"a.half()", [](L a) { return E{a}; }},
    {"a.bfloat16().float()", [](L a) { return E{static_cast<L>(bfloat16(static_cast<double>(a))), 1}; }},
    {"a.bool().float()", [](L a) { return truth(a != 0); }},
    {"a.double().float()", [](L a) { return E{a, 1}; }},
    {"a.detach()", [](L a) { return E{a}; }},
  };
  // clang-format on
  return rows.at(formula);
}

/// Checks that a bounded row's rounding errors never take it past a bound, where a later op might have no value.
template <class T>
void check_bounds(const Label& label, const Write<T, T>& write) {
  static const std::map<std::string, std::pair<double, double>> bounds{{"sin(a)", {-1, 1}},
                                                                       {"cos(a)", {-1, 1}},
                                                                       {"tanh(a)", {-1, 1}},
                                                                       {"erf(a)", {-1, 1}},
                                                                       {"erfc(a)", {0, 2}},
                                                                       {"cosh(a)", {1, testing::inf}},
                                                                       {"expm1(a)", {-1, testing::inf}},
                                                                       {"sigmoid(a)", {0, 1}},
                                                                       {"hardsigmoid(a)", {0, 1}},
                                                                       {"softsign(a)", {-1, 1}}};
  const auto found = bounds.find(label.formula);
  if (found == bounds.end()) return;
  // A sweep of [-40, 40), and the neighbourhoods of 0, pi / 2 and pi.
  Values x;
  for (int i = -4000; i < 4000; ++i) x.push_back(i / 100.0);
  for (int i = 0; i < 600; ++i) x.push_back(i % 3 * std::numbers::pi / 2 + std::pow(0.95, i));
  const auto at = testing::make<T>(x);
  const auto out = testing::make<T>(x);
  write(label, out, at, at, at);
  const auto [least, greatest] = std::ranges::minmax(testing::values_of(out));
  INFO("the bounds of " << label.formula << " on " << tk::detail::type_name<T>());
  CHECK(least >= found->second.first);
  CHECK(greatest <= found->second.second);
}

}  // namespace pointwise::exact
