// The running statistics of batch_norm move once for each evaluation.

#include <cmath>
#include <cstdint>
#include <optional>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace batch_norm_test {

using namespace testing;

/// A batch whose channels have the means 3 and 30 and the unbiased variances 4 and 700.
struct Layer {
  Tensor<double> x = make<double>({1, 10, 3, 20, 5, 60}, {3, 2});
  Tensor<double> mean = make<double>({0, 0}), var = make<double>({0, 0});

  template <class E>
  auto normalized(const E& input, bool training = true) const {
    return tk::batch_norm(input, mean, var, std::nullopt, std::nullopt, training, 0.25);
  }

  void check_moves(int count) const {
    const double share = 1 - std::pow(0.75, count);
    check_close(mean, {3 * share, 30 * share});
    check_close(var, {4 * share, 700 * share});
  }
};

TEST_CASE("batch_norm moves the running statistics when it is evaluated in training", "[batch_norm]") {
  const Layer layer;
  const auto inference = layer.normalized(layer.x, false);
  tk::eval(inference);
  const auto y = layer.normalized(layer.x);
  tk::explain(y);
  layer.check_moves(0);

  tk::eval(y);
  layer.check_moves(1);
  layer.x.clone().assign(y);
  layer.check_moves(2);
  CHECK(thrown_by([&] { tk::eval(inference); }).starts_with("ValueError: eval: the expression reads a tensor"));

  tk::eval(layer.normalized(layer.x.narrow(0, 0, 0)));
  layer.check_moves(2);
  check_thrown([&] { tk::batch_norm(layer.x, layer.mean, layer.mean, std::nullopt, std::nullopt, true); },
               "ValueError: batch_norm: running_mean and running_var overlap");
}

TEST_CASE("a value and its gradient move the running statistics once", "[batch_norm]") {
  const Layer layer;
  const auto loss = make<double>({0}, {}), dx = tk::empty_like(layer.x), bias = make<double>({0});
  const auto f = [&](const auto& v, const auto& b) { return tk::sum(layer.normalized(v)) + tk::sum(b); };
  const auto of_x = [&](const auto& v) { return f(v, bias); };

  SECTION("from two calls") {
    tk::assign(tk::tie(loss, dx), of_x(layer.x), tk::grad(of_x, layer.x));
    layer.check_moves(1);
  }
  SECTION("from one call") {
    const auto both = tk::lazy_value_and_grad(of_x, layer.x);
    layer.check_moves(0);
    tk::assign(tk::tie(loss, dx), both);
    layer.check_moves(1);
  }
  SECTION("for each evaluation of a live gradient") {
    const auto gradient = tk::live(tk::grad(of_x, layer.x));
    for (int step = 0; step < 10; ++step) layer.x.assign(gradient * 0 + layer.x);
    layer.check_moves(10);
  }
  SECTION("even if the gradient does not need them") {
    check_equal(tk::grad([&](const auto& b) { return f(layer.x, b); }, bias), {1});
    layer.check_moves(1);
  }
}

TEST_CASE("two calls on the same tensors count as one, however their stages are cut", "[batch_norm]") {
  const Layer layer;
  const auto x = make<double>({1, 3, 5, 0, 10, 20, 60, 0}, {2, 4}).transpose(0, 1);
  // With a variable, log_softmax is a stage of its own, and the views apply to that.
  const auto f = [&](const auto& v) {
    return tk::sum(layer.normalized(tk::dropout(tk::roll(tk::log_softmax(v, 1), 1, 0).narrow(0, 1, 3), 1e-12)));
  };
  tk::eval(f(x));
  const Values once = values_of(layer.mean);
  CHECK(once[0] < -1);
  layer.mean.assign(0);
  tk::eval(f(x), tk::grad(f, x));
  check_close(layer.mean, once);
}

TEST_CASE("a layer that is applied to two batches moves for each, in order", "[batch_norm]") {
  const Layer layer;
  const auto f = [&](const auto& v) {
    const auto first = layer.normalized(v + 0);
    return tk::sum(layer.normalized(v + 8) * first);
  };
  tk::eval(f(layer.x), tk::grad(f, layer.x));
  check_close(layer.mean, {0.75 * 0.25 * 3 + 0.25 * 11, 0.75 * 0.25 * 30 + 0.25 * 38});
  check_close(layer.var, {4 * 7.0 / 16, 700 * 7.0 / 16});
}

TEST_CASE("a bad index leaves the running statistics as they were", "[batch_norm]") {
  const Layer layer;
  check_thrown([&] { values_of(tk::index_select(layer.normalized(layer.x), 0, make<std::int64_t>({3}))); },
               "IndexError: index_select: index 3 is out of range for size 3");
  layer.check_moves(0);
}

}  // namespace batch_norm_test
