// Gradients in float, and the elementwise losses, on the grid of extreme values. pointwise_test.cpp and
// pointwise_gradient_test.cpp run the grid through the kernels that they compile anyway.

#include <cmath>
#include <limits>
#include <map>
#include <string>

#include "ops/pointwise_exact.hpp"
#include "ops/pointwise_table.hpp"

namespace pointwise::exact {
namespace {

struct CheckFloatGradients {
  template <class... Groups>
  void operator()(const Groups&... groups) const {
    const auto batch = batch_of<double, double>(groups...);
    for (const Label& label : batch.labels()) {
      check_extreme_row_gradients(label, reference<float>(label.formula), run_of<float, false>(batch));
    }
  }
};

// clang-format off
/// The losses that have a functor of their own, which spares the kernels of their reductions; the others are short
/// formulas of pointwise ops. Probabilities and variances are brought into their domains first.
auto loss_rows() {
  using namespace tk::detail;
  return batch_of<double, double>(
    group<pointwise::Real, double>(
      Row{"weighted", [](auto a, auto b) { return tk::map(Weigh{}, a, tk::detach(b)); }},
      Row{"smooth_l1", [](auto a, auto b) { return tk::map(RoundedVee{}, a, b, 2, 2, 1); }},
      Row{"huber", [](auto a, auto b) { return tk::map(RoundedVee{}, a, b, 0.5, 1, 0.5); }},
      Row{"poisson", [](auto a, auto b) { return tk::map(PoissonLoss{{}, true, false}, a, b, 0); }},
      Row{"poisson of rates", [](auto a, auto b) { return tk::map(PoissonLoss{{}, false, true}, a, b, 0); }},
      Row{"glu", [](auto a, auto b) { return tk::map(Glu{}, a, b); }}),
    group<pointwise::Real, double>(
      Row{"gaussian", [](auto a, auto b, auto c) { return tk::map(GaussianLoss{}, a, b, tk::abs(c), 0); }},
      Row{"bce", [](auto a, auto b) { return tk::map(BinaryCrossEntropy{}, tk::clamp(a, 0, 1), tk::clamp(b, 0, 1)); }},
      Row{"bce of logits", [](auto a, auto b) { return tk::map(LogisticLoss{}, a, tk::clamp(b, 0, 1), 1); }},
      Row{"kl", [](auto a, auto b) { return tk::map(Divergence{{}, false}, a, b); }},
      Row{"kl of logarithms", [](auto a, auto b) { return tk::map(Divergence{{}, true}, a, b); }}));
}
// clang-format on

/// For operands at which a loss has no value, or no limit.
constexpr Exact unspecified{none, 0, 0, 0, infinity};

Exact rounded_vee(Long d, Long width, Long softness, Long slope) {
  if (std::isnan(d)) return {none};
  if (abs(d) < width) return {d * d / (2 * softness), d / softness, -d / softness};
  return {slope * (abs(d) - width / 2), slope * sign(d), -slope * sign(d)};
}

Exact poisson(Long x, Long k) {
  if (isinf(k) || k < 0) return unspecified;
  return {x > 1e4 ? infinity : exp(x) - masked(k, x), exp(x) - k, -x, 0, abs(far(masked(k, x))), k};
}

Exact poisson_of_rates(Long x, Long k) {
  if (isinf(k) || k < 0 || std::signbit(x)) return unspecified;
  const Long stirling = k > 1 ? (k + 0.5L) * log(k) - k + log(2 * pi) / 2 : 0;
  return {isinf(x) ? x : x - masked(k, log(x)) + stirling, 1 - masked(k, 1 / x),
          (k > 1 ? log(k) + 0.5L / k : 0) - log(x),        0,
          far(x) + abs(far(masked(k, log(x)))) + stirling, 1 + (k > 1 ? log(k) : 0)};
}

Exact gaussian(Long x, Long y, Long c) {
  const Long v = abs(c);
  const Long d = x - y;
  if (v == 0) return unspecified;
  return {(log(v) + d * d / v) / 2,
          d / v,
          -d / v,
          sign(c) * (1 - d * d / v) / (2 * v),
          abs(far(log(v))),
          abs(1 - d * d / v) < 0.5 ? 1 / v : 0};
}

template <class T>
Exact entropy(Long a, Long b) {
  const Long p = std::clamp(a, 0.0L, 1.0L);
  const Long t = std::clamp(b, 0.0L, 1.0L);
  const Long yes = std::max(log(p), -100.0L);
  const Long no = std::max(std::log1p(-p), -100.0L);
  const Long most = std::numeric_limits<T>::max();
  const Long slope = std::clamp((p - t) / (yes == -100 || no == -100 ? Long{1e-12F} : p * (1 - p)), -most, most);
  return {-t * yes - (1 - t) * no, masked(one_if(p == a), slope), masked(one_if(t == b), no - yes)};
}

Exact entropy_of_logits(Long x, Long b) {
  const Long t = std::clamp(b, 0.0L, 1.0L);
  return {masked(t, softplus(-x)) + masked(1 - t, softplus(x)),
          (1 - t) * sigmoid(x) - t * sigmoid(-x),
          masked(one_if(t == b), -x),
          0,
          0,
          std::min((1 - t) * sigmoid(x), t * sigmoid(-x))};
}

Exact divergence(Long x, Long p) {
  if (p == 0) return {0};
  return {p * (log(p) - x), -p, log(p) - x + 1, 0, abs(far(p * log(p))), 1 + abs(far(log(p)))};
}

Exact divergence_of_logarithms(Long x, Long t) {
  if (t == -infinity) return {0};
  const Long p = std::clamp(exp(t), 1e-2000L, 1e2000L);
  return {p * (t - x), -p, p * (t - x + 1), 0, 0, abs(t - x + 1) < 0.5 ? p : 0};
}

template <class T>
void check_losses() {
  using L = Long;
  using E = Exact;
  // clang-format off
  const std::map<std::string, Reference> references{
    {"weighted", [](L a, L w) { return E{masked(w, a), w}; }},
    {"smooth_l1", {[](L a, L b) { return rounded_vee(a - b, 2, 2, 1); }, exponential}},
    {"huber", [](L a, L b) { return rounded_vee(a - b, 0.5, 1, 0.5); }},
    {"poisson", {poisson, exponential}},
    {"poisson of rates", {poisson_of_rates, exponential}},
    {"gaussian", gaussian},
    {"bce", {entropy<T>, exponential}},
    {"bce of logits", {entropy_of_logits, exponential}},
    {"kl", divergence},
    {"kl of logarithms", {divergence_of_logarithms, exponential}},
    {"glu", {[](L a, L b) { return isinf(a) ? unspecified : E{a * sigmoid(b), sigmoid(b), a * sigmoid(b) * sigmoid(-b)}; }, exponential}},
  };
  // clang-format on
  const auto rows = loss_rows();
  for (const Label& label : rows.labels()) check_extreme_run<T>(label, references.at(label.formula), run_of<T>(rows));
}

}  // namespace

TEST_CASE("pointwise gradients in float hold at extreme values") {
  arithmetic(CheckFloatGradients{});
  elementary_functions(CheckFloatGradients{});
  activations(CheckFloatGradients{});
}

TEST_CASE("elementwise losses and their gradients hold at extreme values") {
  check_losses<float>();
  check_losses<double>();
}

}  // namespace pointwise::exact
