// Gradients through views, broadcasting and indexing, and the interface of grad, vjp and value_and_grad.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/gradient_cases.hpp"

#pragma GCC diagnostic ignored "-Wattributes"

namespace {

using Catch::Matchers::ContainsSubstring;
using testing::Case;
using testing::check_close;
using testing::check_equal;
using testing::check_gradients;
using testing::make;
using testing::Values;

/// A view of a [3, 4] expression, as the recorded group of that name takes it.
template <class E>
E viewed(const std::string& name, const E& e) {
  if (name == "select") return e.select(1, 2);
  if (name == "element") return e[1][-1];
  if (name == "stepped") return e.slice(1, 1, tk::end, 2);
  if (name == "empty") return e.narrow(0, 0, 0);
  if (name == "transpose") return e.transpose(0, 1);
  if (name == "flip") return e.flip({0, 1});
  if (name == "expand") return e.unsqueeze(1).expand({3, 2, 4});
  if (name == "unfold") return e.unfold(1, 3, 1);
  if (name == "view") return e.view({2, 6}).permute({1, 0});
  return e.flip(1).transpose(0, 1).slice(0, 1).narrow(1, 0, 1).expand({3, 2});
}

/// a^2 * b, for scalars only.
struct SquareTimes {
  __attribute__((host, device)) double operator()(double a, double b) const { return a * a * b; }
  __attribute__((host, device)) tk::Gradients<double, 2> backward(double grad, double /*y*/, double a, double b) const {
    return {{grad * 2 * a * b, grad * a * a}};
  }
};

struct SumOfCubes {
  __attribute__((host, device)) double identity() const { return 0; }
  __attribute__((host, device)) double accumulate(double state, double x) const { return state + x * x * x; }
  __attribute__((host, device)) double combine(double a, double b) const { return a + b; }
  __attribute__((host, device)) double finish(double state) const { return state; }
  __attribute__((host, device)) double backward(double grad, double /*y*/, double x) const { return grad * 3 * x * x; }
};

}  // namespace

TEST_CASE("gradients pass through views of variables, of formulas and of reductions") {
  std::string name;
  const auto f = [&](const Case&, const auto& a, const auto& b) {
    const auto totals = tk::sum(a, 0, tk::keepdim).expand({3, 4}).reshape({3, 4});
    return viewed(name, a) * viewed(name, a * b) + viewed(name, totals);
  };
  for (const char* view :
       {"select", "element", "stepped", "empty", "transpose", "flip", "expand", "unfold", "view", "mixed"}) {
    name = view;
    check_gradients<2>(name, f);
  }
  check_gradients<1>("reshape", [](const Case&, const auto& x) {
    return x.transpose(0, 1).reshape({2, 6}) * (x * x).reshape({2, 6});
  });
}

TEST_CASE("broadcasting is undone for each variable") {
  const auto f = [](const Case&, const auto& a, const auto& b) { return a * b + a; };
  check_gradients<2>("broadcast", f, {Case({{700, 1}, {301}}, {700, 301})});
}

TEST_CASE("gradients pass through indexing, and repeated indices add up") {
  check_gradients<1>("gather", [](const Case& c, const auto& x) {
    return tk::gather(x * x, c.option("dim", 0), c.tensor<std::int64_t>("index"));
  });
  const auto selected = [](const Case& c, const auto& x) {
    return tk::index_select(x * x, c.option("dim", 0), c.tensor<std::int64_t>("index"));
  };
  check_gradients<1>("index_select", selected, {Case({{50, 33}}, {4000, 33}).with_indices("index", 4000, 50)});
  const auto joined = [](const Case& c, const auto& a, const auto& b) {
    const int dim = c.option("dim", 0);
    return c.name().starts_with("cat") ? tk::cat({a, b, a}, dim) : tk::stack({a, b, a}, dim);
  };
  for (const char* group : {"cat", "stack"}) check_gradients<2>(group, joined);
  check_gradients<1>(
      "roll", [](const Case& c, const auto& x) { return tk::roll(x * x, c.option("shifts", 0), c.option("dims", 0)); });
  check_gradients<1>("pad", [](const Case& c, const auto& x) {
    const tk::Shape pad = c.list("pad");
    return tk::pad(x, {pad[0], pad[1], pad[2], pad[3]}, c.option("mode", tk::PadMode::constant));
  });
  check_gradients<2>("cross",
                     [](const Case& c, const auto& a, const auto& b) { return tk::cross(a, b, c.option("dim", 0)); });
}

TEST_CASE("the gradient of dropout has the mask of its value") {
  const auto ones = make<double>(Values(200, 1));
  const auto f = [](const auto& x) { return tk::dropout(x, 0.75, {.seed = 3}); };
  const auto [y, dx] = tk::eval(f(ones), tk::vjp(f, 1, ones));
  const Values kept = testing::values_of(y);
  CHECK(kept != Values(200, 0));
  CHECK(kept != Values(200, 4));
  check_equal(dx, kept);
}

TEST_CASE("each variable gets a gradient of its own type and shape, and zeros if it is unused or detached") {
  const auto a = make<tk::half>({1, 2, 3});
  const auto b = make<float>({2, 5}, {2, 1});
  const auto c = make<double>({0.5}, {});
  const auto unused = make<double>({1, 2});
  const auto f = [](const auto& x, const auto& y, const auto& z, const auto&) {
    return tk::sum(x * y * z * tk::detach(z));
  };
  const auto [value, da, db, dc, none] = tk::value_and_grad(f, a, b, c, unused);
  STATIC_CHECK(std::is_same_v<decltype(da), const testing::Tensor<tk::half>>);
  STATIC_CHECK(std::is_same_v<decltype(db), const testing::Tensor<float>>);
  CHECK(db.shape() == b.shape());
  check_equal(value, {10.5});
  check_equal(da, {1.75, 1.75, 1.75});
  check_equal(db, {1.5, 1.5});
  check_equal(dc, {21});
  check_equal(none, {0, 0});
}

// This fails to compile under nvcc if it prunes otherwise than the host compiler, which would launch a missing kernel.
TEST_CASE("every compiler leaves out the same values of a gradient through a conversion") {
  using namespace tk::detail;
  STATIC_CHECK(Pruned<Apply<double, Convert<double>, Slot<float>>, 1>::unread == 1);
}

TEST_CASE("one's own functor and reducer are differentiated by their backward") {
  const auto f = [](const auto& a, const auto& b) { return tk::reduce(SumOfCubes{}, tk::map(SquareTimes{}, a, b)); };
  const auto [value, da, db] = tk::value_and_grad(f, make<double>({1, 2}), make<double>({3}));
  check_equal(value, {27 * 65});
  check_equal(da, {6 * 27, 6 * 32 * 27});
  check_equal(db, {27 * 65});
}

TEST_CASE("a branch that where did not take adds 0, though its derivative is not finite") {
  const auto f = [](const auto& x) { return tk::sum(tk::where(x > 0, tk::sqrt(x) * tk::log(x), 2 * x)); };
  check_close(tk::grad(f, make<double>({-1, 0, 1, 4})), {2, 2, 1, 0.5 + std::log(4.0) / 4});
}

TEST_CASE("hardtanh and relu stop the gradient at a kink, and clamp passes it") {
  const auto f = [](const auto& x) { return tk::hardtanh(x) + 2 * tk::clamp(x, -1, 1) + 4 * tk::relu(x); };
  check_equal(tk::vjp(f, 1, make<double>({-2, -1, 0, 1, 2})), {0, 2, 3, 6, 4});
}

TEST_CASE("the gradient may be written over the variable") {
  for (const std::size_t count : {std::size_t{67}, std::size_t{100003}}) {
    const Values start = testing::noise(static_cast<std::int64_t>(count));
    const auto x = make<double>(start);
    const auto loss = make<double>({0}, {});
    // Reads x at the position written, at another position, and through a reduction.
    const auto f = [](const auto& v) { return tk::sum(v * v.flip(0) + v * tk::sum(v)); };
    tk::assign(tk::tie(loss, x), f(x), tk::grad(f, x));

    double total = 0, mirrored = 0;
    for (const double value : start) total += value;
    Values expected(count);
    for (std::size_t i = 0; i < count; ++i) {
      mirrored += start[i] * start[count - 1 - i];
      expected[i] = 2 * start[count - 1 - i] + 2 * total;
    }
    check_equal(loss, {mirrored + total * total});
    check_equal(x, expected);
  }
}

TEST_CASE("a function of the wrong shape is refused, and so is a variable of another call") {
  const auto x = make<double>({1, 2});
  const auto same = [](const auto& v) { return v; };
  CHECK_THROWS_WITH(tk::grad(same, x), ContainsSubstring("grad: the function gives shape [2]"));
  CHECK_THROWS_WITH(tk::vjp(same, make<double>({1, 2, 3}), x), "vjp: shapes [3] and [2] differ");
  const auto outer = [&](const auto& v) { return tk::vjp([&](const auto& w) { return v * w; }, 1, x); };
  CHECK_THROWS_WITH(tk::vjp(outer, 1, x), ContainsSubstring("gradients do not nest"));
}
