// The edges of the criterions and the derived reductions. Ordinary values are checked with their gradients, in grad/.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <tuple>
#include <type_traits>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/testing.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using std::int64_t;
using testing::check_close;
using testing::check_equal;
using testing::inf;
using testing::make;
using testing::Values;

constexpr double not_a_number = testing::nan;

template <class X, class Dim>
concept HasMaxAlong = requires(X x, Dim dim) { tk::max(x, dim); };

template <class X>
concept HasSumOverBraces = requires(X x) { tk::sum(x, {}); };

template <class X>
concept HasSumOverTwo = requires(X x) { tk::sum(x, {0, 1}); };

template <class T>
auto cross_entropy_and_grad(const testing::Tensor<T>& x, const Values& target, const tk::CrossEntropyOptions& options) {
  const auto classes = make<int64_t>(target);
  const auto f = [&](const auto& v) { return tk::cross_entropy(v, classes, options); };
  const auto loss = tk::empty<T>({}, testing::backend);
  tk::assign(tk::tie(loss, x), f(x), tk::grad(f, x));
  return std::make_tuple(loss, x);
}

}  // namespace

TEST_CASE("max(x, 0.5) and sum(x, {}) do not compile") {
  using X = testing::Tensor<float>;
  STATIC_CHECK(HasMaxAlong<X, int>);
  STATIC_CHECK(!HasMaxAlong<X, double>);
  STATIC_CHECK(HasSumOverTwo<X>);
  STATIC_CHECK(!HasSumOverBraces<X>);
}

TEST_CASE("any, all and count_nonzero take NaN as true, and accept no elements") {
  const auto of_rows = [](const testing::Tensor<float>& x) {
    return tk::eval(tk::any(x, 1), tk::all(x, 1), tk::count_nonzero(x, 1));
  };
  for (const int64_t width : {2, 67, 5000}) {
    Values values(static_cast<std::size_t>(4 * width), -0.0);
    for (int64_t i = 2 * width - 1; i < 4 * width - 1; ++i) values[static_cast<std::size_t>(i)] = 0.25;
    values[static_cast<std::size_t>(2 * width - 1)] = values[static_cast<std::size_t>(2 * width)] = not_a_number;
    const auto [some, every, count] = of_rows(make<float>(values, {4, width}));
    check_equal(some, {0, 1, 1, 1});
    check_equal(every, {0, 0, 1, 0});
    check_equal(count, {0, 1, static_cast<double>(width), static_cast<double>(width - 1)});
  }
  const auto [some, every, count] = of_rows(make<float>({}, {1, 0}));
  check_equal(some, {0});
  check_equal(every, {1});
  check_equal(count, {0});
}

TEST_CASE("equal and allclose answer on the host") {
  const auto x = make({1, 2, inf}), nans = make({not_a_number});
  CHECK(tk::equal(x, make({1, 2, inf})));
  CHECK(!tk::equal(x, make({1, 3, inf})));
  CHECK(!tk::equal(x, x.unsqueeze(0)));
  CHECK(!tk::equal(nans, nans));
  CHECK(tk::allclose(x, make<float>({1, 2.00001, inf}, {1, 3})));
  CHECK(!tk::allclose(x, make({1, 2.001, inf})));
  CHECK(tk::allclose(x, make({1, 2.001, inf}), 0, 0.01));
  CHECK(!tk::allclose(nans, nans));
  CHECK(tk::allclose(nans, nans, 0, 0, true));
  CHECK_THROWS_WITH(tk::allclose(x, make({1, 2})), ContainsSubstring("allclose: shapes [3] and [2]"));
}

TEST_CASE("logsumexp, nansum and nanmean at infinities, NaN and no elements") {
  const auto of_rows = [](const testing::Tensor<float>& x) {
    return tk::eval(tk::logsumexp(x, 1), tk::nansum(x, 1), tk::nanmean(x, 1));
  };
  const auto [smooth, total, mean] =
      of_rows(make<float>({-inf, -inf, inf, 1, 200, 200, not_a_number, 3, not_a_number, not_a_number}, {5, 2}));
  check_close(smooth, {-inf, inf, 200 + std::numbers::ln2, not_a_number, not_a_number});
  check_equal(total, {-inf, inf, 400, 3, 0});
  check_equal(mean, {-inf, inf, 200, 3, not_a_number});
  check_equal(tk::nanmean(make<std::int64_t>({0x1p62, 0x1p62, 0x1p62, 0x1p62})), {0x1p62});  // their sum would wrap
  const auto [no_smooth, no_total, no_mean] = of_rows(make<float>({}, {1, 0}));
  check_equal(no_smooth, {-inf});
  check_equal(no_total, {0});
  check_equal(no_mean, {not_a_number});
}

TEST_CASE("narrow types are widened before they are multiplied or summed") {
  const auto bytes = make<std::uint8_t>({200, 100});
  const auto [product, total, length] =
      tk::eval(tk::dot(bytes, bytes), tk::nansum(bytes), tk::norm(make<tk::half>({3000, -4000})));
  STATIC_CHECK(std::is_same_v<decltype(length), const testing::Tensor<tk::half>>);
  check_equal(product, {50000});
  check_equal(total, {300});
  check_equal(length, {5000});
}

TEST_CASE("norms of NaN, and of no elements") {
  for (const double p : {1.0, 2.0, 3.0, inf, -inf}) check_equal(tk::norm(make({1, not_a_number}), p), {not_a_number});
  for (const double p : {0.0, 1.0, 2.0, 3.0}) check_equal(tk::norm(make({}), p), {0});
  for (const double p : {inf, -inf, -1.0}) CHECK_THROWS_AS(tk::norm(make({}), p), tk::ShapeError);
  CHECK_THROWS_AS(tk::norm(make({1}), not_a_number), tk::ValueError);
}

TEST_CASE("cross_entropy with ignored targets, large logits and masked classes") {
  for (const auto reduction : {tk::Reduction::mean, tk::Reduction::sum}) {
    const auto [loss, dx] =
        cross_entropy_and_grad(make<float>({1, 2, 3, 4}, {2, 2}), {-100, -100}, {.reduction = reduction});
    check_equal(loss, {reduction == tk::Reduction::mean ? not_a_number : 0});
    check_equal(dx, {0, 0, 0, 0});
  }
  const auto [large, of_large] = cross_entropy_and_grad(make<float>({3e8, 3e8, 3e8}, {1, 3}), {1}, {});
  check_close(large, {1.0986123});
  check_close(of_large, {1.0 / 3, -2.0 / 3, 1.0 / 3});
  const auto [masked, of_masked] = cross_entropy_and_grad(make<float>({0, -inf, 0}, {1, 3}), {0}, {});
  check_close(masked, {0.6931472});
  check_close(of_masked, {-0.5, 0, 0.5});
  const auto bad_class = [] { std::get<0>(cross_entropy_and_grad(make<float>({1, 2}, {1, 2}), {2}, {})).item(); };
  CHECK_THROWS_WITH(bad_class(), "cross_entropy: class 2 is out of range for size 2");
}

TEST_CASE("cross_entropy with smoothing takes a weight of another floating type") {
  const auto x = make<double>({1, 2, 4, 0, -1, 3, 2, 2, 0}, {3, 3});
  const auto weight = make<tk::bfloat16>({0.5, 2, 1});
  check_close(tk::cross_entropy(x, make<int64_t>({1, -100, 0}), {.weight = weight, .label_smoothing = 0.25}),
              {1.774022627529875});
}

TEST_CASE("cross_entropy of probabilities over no classes") {
  const auto x = make<float>({}, {2, 0});
  check_equal(tk::cross_entropy(x, x), {not_a_number});
  check_equal(tk::cross_entropy(x, x, {.reduction = tk::Reduction::sum}), {0});
  check_equal(tk::cross_entropy(x, x, {.reduction = tk::Reduction::none}), {0, 0});
}

TEST_CASE("16-bit losses accumulate in float") {
  constexpr int64_t rows = 70000;
  const auto x = make<tk::half>(Values(2 * rows, -2), {rows, 2}), y = make<tk::half>(Values(2 * rows, 0), {rows, 2});
  const auto [absolute, picked] = tk::eval(tk::l1_loss(x, y), tk::nll_loss(x, make<int64_t>(Values(rows, 1))));
  STATIC_CHECK(std::is_same_v<decltype(absolute), const testing::Tensor<tk::half>>);
  check_equal(absolute, {2});
  check_equal(picked, {2});

  const auto [loss, dx] =
      cross_entropy_and_grad(make<tk::bfloat16>(Values(2000, 7), {2, 1000}), {0, 0}, {.reduction = tk::Reduction::sum});
  check_close(loss, {2 * std::log(1000.0)});
  Values expected(2000, 0.001);
  expected[0] = expected[1000] = -0.999;
  check_close(dx, expected);
}

TEST_CASE("logistic losses keep their digits for large logits") {
  const auto x = make({-3e38, 3e38, -50, 50, 200}), y = make({1, 1, 0, 1, 0});
  const auto f = [&](const auto& v) {
    return tk::binary_cross_entropy_with_logits(v, y, {.reduction = tk::Reduction::none});
  };
  const auto [losses, dx, soft] =
      tk::eval(f(x), tk::vjp(f, 1, x), tk::soft_margin_loss(x, make({1, 1, -1, 1, -1}), {tk::Reduction::none}));
  const double tiny = std::exp(-50.0);
  const testing::Tolerance relative{1e-5, 0};
  check_close(losses, {3e38, 0, tiny, tiny, 200}, relative);
  check_close(soft, {3e38, 0, tiny, tiny, 200}, relative);
  check_close(dx, {-1, 0, tiny, -tiny, 1}, relative);
}

TEST_CASE("losses at the ends of their domains") {
  constexpr auto none = tk::Reduction::none;
  const auto x = make({0, 1, 0.5}), y = make({1, 0, 0});
  const auto [entropy, divergence, of_scalar] =
      tk::eval(tk::binary_cross_entropy(x, y, {.reduction = none}), tk::kl_div(x, y, {.reduction = none}),
               tk::gaussian_nll_loss(x, y, 1, {.reduction = none}));
  check_close(entropy, {100, 100, std::numbers::ln2});
  check_equal(divergence, {0, 0, 0});
  check_close(of_scalar, {0.5, 0.5, 0.125});
}

TEST_CASE("what a zero masks adds nothing to a loss or its gradient") {
  constexpr double ln2 = std::numbers::ln2;
  const auto divergence = [](const auto& x, const auto& p) {
    return tk::kl_div(x, p, {.reduction = tk::Reduction::sum});
  };
  const auto [kl, of_input, of_target] = tk::value_and_grad(divergence, make({-inf, -ln2, -ln2}), make({0, 0, 1}));
  check_close(kl, {ln2});
  check_equal(of_input, {0, 0, -1});
  check_close(of_target, {0, 0, 1 + ln2});

  const auto target = make({not_a_number, 1, 1}), weight = make({0, 0, 2});
  const auto masked = [&](const auto& x) {
    return tk::mse_loss(x, target, {.weight = weight}) + tk::sum(weight * tk::sqrt(x));
  };
  const auto [loss, dx] = tk::value_and_grad(masked, make({1, 0, 4}));
  check_equal(loss, {13});
  check_equal(dx, {0, 0, 6.5});
}

TEST_CASE("criterions refuse mismatched shapes, and name both") {
  const auto x = make<float>(Values(6), {2, 3}), y = make(Values(3));
  const auto classes = make<int64_t>(Values(3));
  const auto wide = ContainsSubstring("[2, 3]"), narrow = ContainsSubstring("[3]");
  const auto both = wide && narrow;
  CHECK_THROWS_WITH(tk::l1_loss(x, y), "l1_loss: shapes [2, 3] and [3] differ");
  CHECK_THROWS_AS(tk::mse_loss(x, y), tk::ShapeError);
  CHECK_THROWS_WITH(tk::mse_loss(x, x, {.weight = y}), both);
  CHECK_THROWS_WITH(tk::smooth_l1_loss(x, y), both);
  CHECK_THROWS_WITH(tk::huber_loss(x, y), both);
  CHECK_THROWS_WITH(tk::poisson_nll_loss(x, y), both);
  CHECK_THROWS_WITH(tk::gaussian_nll_loss(x, y, 1), both);
  CHECK_THROWS_WITH(tk::gaussian_nll_loss(x, x, y), both);
  CHECK_THROWS_WITH(tk::binary_cross_entropy(x, y), both);
  CHECK_THROWS_WITH(tk::binary_cross_entropy(y, y, {.weight = x}), both);
  CHECK_THROWS_WITH(tk::binary_cross_entropy_with_logits(x, y), both);
  CHECK_THROWS_WITH(tk::binary_cross_entropy_with_logits(y, y, {.pos_weight = x}), both);
  CHECK_THROWS_WITH(tk::soft_margin_loss(x, y), both);
  CHECK_THROWS_WITH(tk::multilabel_soft_margin_loss(x, y), both);
  CHECK_THROWS_WITH(tk::kl_div(x, y), both);
  CHECK_THROWS_WITH(tk::margin_loss(x, y), both);
  CHECK_THROWS_WITH(tk::margin_loss_backward(y, x, x), both);
  CHECK_THROWS_WITH(tk::hinge_embedding_loss(x, y), both);
  CHECK_THROWS_WITH(tk::margin_ranking_loss(x, x, y), both);
  CHECK_THROWS_WITH(tk::cosine_embedding_loss(x, x, y), both);
  CHECK_THROWS_WITH(tk::triplet_margin_loss(x, x, y), both);
  CHECK_THROWS_WITH(tk::multi_margin_loss(x, classes), both);
  CHECK_THROWS_WITH(tk::nll_loss(x, classes), both);
  CHECK_THROWS_WITH(tk::cross_entropy(x, classes), both);
  CHECK_THROWS_WITH(tk::dot(x, y), both);
}

TEST_CASE("criterions refuse bad options") {
  const auto x = make({1, 2, 3});
  const auto target = make<int64_t>({3}, {});
  CHECK_THROWS_WITH(tk::smooth_l1_loss(x, x, {.beta = -1}), ContainsSubstring("beta must be at least 0, not -1"));
  CHECK_THROWS_WITH(tk::huber_loss(x, x, {.delta = 0}), ContainsSubstring("delta must be positive, not 0"));
  CHECK_THROWS_AS(tk::gaussian_nll_loss(x, x, -1), tk::ValueError);
  CHECK_THROWS_AS(tk::triplet_margin_loss(x, x, x, {.margin = 0}), tk::ValueError);
  CHECK_THROWS_AS(tk::multi_margin_loss(x, target, {.p = 3}), tk::ValueError);
  CHECK_THROWS_AS(tk::cross_entropy(x, target, {.label_smoothing = 2}), tk::ValueError);
  CHECK_THROWS_AS(tk::mse_loss(x, x, {.reduction = tk::Reduction::batchmean}), tk::ValueError);
  CHECK_THROWS_WITH(tk::l1_loss(x, x, {.weight = make<int64_t>({1, 1, 1})}),
                    "l1_loss: the weight cannot be of type int64");
  CHECK_THROWS_WITH(tk::multi_margin_loss(x, target).item(), "multi_margin_loss: class 3 is out of range for size 3");
}

TEST_CASE("the guard against dividing by zero is PyTorch's, even in double") {
  const auto zero = make<double>({0}, {1, 1}), one = make<double>({1}, {1, 1});
  const auto cosine = [&](const auto& v) { return tk::cosine_embedding_loss(v, one, one[0]); };
  const auto entropy = [&](const auto& v) { return tk::binary_cross_entropy(v, one); };
  check_close(tk::grad(cosine, zero), {-1000000.0019974014}, {.relative = 1e-14});
  check_close(tk::grad(entropy, zero), {-1000000003995.8029}, {.relative = 1e-14});
}
