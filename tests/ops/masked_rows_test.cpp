// Softmax and the losses over rows, at masked logits, ignored rows, zero weights and very large scores.

#include <cmath>
#include <cstdint>
#include <numbers>

#include "support/testing.hpp"

namespace {
namespace masked {

using testing::check_close;
using testing::inf;
using testing::make;
using testing::Values;

constexpr double ln2 = std::numbers::ln2;

/// The loss of each row, and the gradient of their sum.
template <class Target>
void check_cross_entropy(const testing::Tensor<float>& x, const Target& target, tk::CrossEntropyOptions options,
                         const Values& losses, const Values& gradient) {
  options.reduction = tk::Reduction::none;
  const auto loss = [&](const auto& v) { return tk::cross_entropy(v, target, options); };
  const auto [value, slope] = tk::eval(loss(x), tk::vjp(loss, 1, x));
  check_close(value, losses);
  check_close(slope, gradient);
}

testing::Tensor<std::int64_t> classes(const Values& values) { return make<std::int64_t>(values); }

TEST_CASE("rows that count for nothing add nothing to cross_entropy, whatever they hold", "[extreme]") {
  const auto x = make<float>({-inf, 0, 0, -inf, -inf, -inf, testing::nan, inf, 1, -inf, 5, 5}, {4, 3});
  const Values gradient{0, -0.5, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  check_cross_entropy(x, classes({1, -100, -100, -100}), {}, {ln2, 0, 0, 0}, gradient);
  check_cross_entropy(x, classes({1, 0, 0, 0}), {.weight = make({0, 1, 1})}, {ln2, 0, 0, 0}, gradient);
  check_cross_entropy(x, make<float>({0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, {4, 3}), {}, {ln2, 0, 0, 0}, gradient);

  // These rows are long enough to be taken several elements at a time.
  Values wide(200, -inf);
  Values wide_gradient(200, 0);
  wide[3] = wide[70] = 2;
  wide_gradient[3] = -0.5;
  wide_gradient[70] = 0.5;
  check_cross_entropy(make<float>(wide, {2, 100}), classes({3, -100}), {}, {ln2, 0}, wide_gradient);
}

TEST_CASE("label smoothing passes over masked classes of weight 0, and survives the lowest logits", "[extreme]") {
  const tk::CrossEntropyOptions smoothed{.weight = make({0, 1, 1}), .label_smoothing = 0.3};
  const auto x = make<float>({-inf, 0, 0}, {1, 3});
  check_cross_entropy(x, classes({1}), smoothed, {0.9 * ln2}, {0, -0.35, 0.35});
  check_cross_entropy(x, classes({0}), smoothed, {0.2 * ln2}, {0, 0, 0});
  check_cross_entropy(x, make<float>({0, 1, 0}, {1, 3}), smoothed, {0.9 * ln2}, {0, -0.35, 0.35});
  check_cross_entropy(make<float>({-3e38, -3e38, 0}, {1, 3}), classes({2}), {.label_smoothing = 0.3}, {6e37},
                      {-0.1, -0.1, 0.2});
}

TEST_CASE("nll_loss passes over a masked class of weight 0, and its mean does not overflow", "[extreme]") {
  const auto x = make<float>({-inf, -3e38, -inf, -2e38, -inf, -1}, {3, 2});
  check_close(tk::nll_loss(x, classes({1, 1, 0}), {.weight = make({0, 1})}), {2.5e38});
}

TEST_CASE("the gradient of softmax ignores the cotangent at a masked logit", "[extreme]") {
  const auto x = make({-inf, 0, 0});
  const auto softmax = [](const auto& v) { return tk::softmax(v, 0); };
  for (const double at_mask : {inf, testing::nan})
    check_close(tk::vjp(softmax, make({at_mask, 1, 3}), x), {0, -0.5, 0.5});
}

TEST_CASE("a margin is not lost beside large scores", "[extreme]") {
  check_close(tk::multi_margin_loss(make({1e8, 1e8}), classes({0})), {0.5});
  const auto anchor = make({0, 0});
  const auto other = make({3e30, 4e30});
  check_close(tk::triplet_margin_loss(anchor, other, other), {1});
}

}  // namespace masked
}  // namespace
