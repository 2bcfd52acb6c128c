// Values and gradients of reductions and normalisations. Where two ops share a group, the second is weighted by 3.

#include <optional>
#include <string>

#include "support/gradient_cases.hpp"

namespace {

using testing::Case;
using testing::check_close;
using testing::check_equal;
using testing::check_gradients;
using testing::for_row_lengths;
using testing::make;

tk::KeepDim keep_of(const Case& c) { return tk::KeepDim(c.option("keepdim", false)); }

}  // namespace

TEST_CASE("sums, products and moments agree with autograd and finite differences") {
  check_gradients<1>("sum_and_mean", [](const Case& c, const auto& x) {
    return tk::sum(x, c.list("dim"), keep_of(c)) + 3 * tk::mean(x, c.list("dim"), keep_of(c));
  });
  check_gradients<1>("nansum_and_nanmean", [](const Case& c, const auto& x) {
    return tk::nansum(x, c.list("dim"), keep_of(c)) + 3 * tk::nanmean(x, c.list("dim"), keep_of(c));
  });
  check_gradients<1>("prod", [](const Case& c, const auto& x) { return tk::prod(x, c.list("dim"), keep_of(c)); });
  const auto spread = [](const Case& c, const auto& x) {
    const tk::VarOptions options{.correction = c.option("correction", tk::VarOptions{}.correction)};
    return c.name().starts_with("var") ? tk::var(x, c.list("dim"), options, keep_of(c))
                                       : tk::stddev(x, c.list("dim"), options, keep_of(c));
  };
  for (const char* group : {"var", "stddev"}) check_gradients<1>(group, spread);
  check_gradients<2>("dot", [](const Case&, const auto& a, const auto& b) { return tk::dot(a, b); });
}

TEST_CASE("ties share the gradient of amin and amax, and the first takes that of min and max") {
  check_gradients<1>("amin_and_amax", [](const Case& c, const auto& x) {
    return tk::amin(x, c.list("dim"), keep_of(c)) + 3 * tk::amax(x, c.list("dim"), keep_of(c));
  });
  check_gradients<1>("min_and_max", [](const Case& c, const auto& x) {
    return tk::min(x, c.option("dim", 0), keep_of(c)).values + 3 * tk::max(x, c.option("dim", 0), keep_of(c)).values;
  });
}

TEST_CASE("min_backward and max_backward agree with autograd") {
  for (const Case& c : testing::cases_of("min_and_max")) {
    INFO(c.name());
    const auto x = c.tensor("x0"), dy = c.tensor("dy");
    const int dim = c.option("dim", 0);
    check_close(tk::min_backward(dy, tk::min(x, dim, keep_of(c)).indices, x.shape(), dim) +
                    3 * tk::max_backward(dy, tk::max(x, dim, keep_of(c)).indices, x.shape(), dim),
                c["d0"].values);
  }
}

TEST_CASE("norms and logsumexp agree with autograd and finite differences") {
  const auto norm = [](const Case& c, const auto& x) {
    return tk::norm(x, c.option("p", 2.0), c.list("dim"), keep_of(c));
  };
  check_gradients<1>("norm", norm, for_row_lengths([](auto n, auto m) { return Case({{n, m}}, {n}).with("dim", 1); }));
  const auto logsumexp = [](const Case& c, const auto& x) { return tk::logsumexp(x, c.list("dim"), keep_of(c)); };
  check_gradients<1>("logsumexp", logsumexp,
                     for_row_lengths([](auto n, auto m) { return Case({{n, m}}, {n}).with("dim", 1); }));
  check_gradients<1>("normalize", [](const Case& c, const auto& x) {
    return tk::normalize(x, c.option("p", 2.0), c.option("dim", 1), c.option("eps", 1e-12));
  });
  check_gradients<2>("cosine_similarity", [](const Case& c, const auto& a, const auto& b) {
    return tk::cosine_similarity(a, b, c.option("dim", 1), c.option("eps", 1e-8));
  });
}

TEST_CASE("normalisations agree with autograd and finite differences") {
  const auto softmax = [](const Case& c, const auto& x) { return tk::softmax(x, c.option("dim", 0)); };
  check_gradients<1>("softmax", softmax,
                     for_row_lengths([](auto n, auto m) { return Case({{n, m}}, {n, m}).with("dim", 1); }));
  const auto log_softmax = [](const Case& c, const auto& x) { return tk::log_softmax(x, c.option("dim", 0)); };
  check_gradients<1>("log_softmax", log_softmax,
                     for_row_lengths([](auto n, auto m) { return Case({{m, n}}, {m, n}).with("dim", 0); }));
  const auto layer = [](const Case& c, const auto& x, const auto& w, const auto& b) {
    return tk::layer_norm(x, w.shape(), w, b, c.option("eps", 1e-5));
  };
  check_gradients<3>("layer_norm", layer,
                     for_row_lengths([](auto n, auto m) { return Case({{n, m}, {m}, {m}}, {n, m}); }));
  check_gradients<2>("rms_norm", [](const Case& c, const auto& x, const auto& w) {
    return tk::rms_norm(x, w.shape(), w, c.option("eps", 0.0));
  });
  check_gradients<3>("group_norm", [](const Case& c, const auto& x, const auto& w, const auto& b) {
    return tk::group_norm(x, c.option("groups", 0), w, b);
  });
  check_gradients<3>("batch_norm", [](const Case& c, const auto& x, const auto& w, const auto& b) {
    return tk::batch_norm(x, c.tensor("mean"), c.tensor("var"), w, b, c.option("training", false));
  });
}

TEST_CASE("a row that where did not take adds no gradient, though its reductions are not finite") {
  const auto x = make<double>({-testing::inf, -testing::inf, 3, 4, 0, 0, testing::nan, 1}, {4, 2});
  const auto taken = make<bool>({0, 1, 0, 0}, {4, 1});
  const auto f = [&](const auto& v) {
    const auto of_row = tk::logsumexp(v, 1, tk::keepdim) + tk::sqrt(tk::sum(v * v, 1, tk::keepdim));
    return tk::sum(tk::where(taken, of_row + tk::softmax(v, 1) + tk::log_softmax(v, 1) + tk::layer_norm(v, {2}), 0));
  };
  // Softmax and layer_norm have constant sums, and log_softmax cancels logsumexp. That leaves x + 2 |x|.
  check_close(tk::grad(f, x), {0, 0, 2.2, 2.6, 0, 0, 0, 0});
}
