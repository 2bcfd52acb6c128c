// Vars, gradients for lists of parameters, and checkpoints, against the scalar tape.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "support/tape.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace var_test {

using namespace testing;
using Var = tk::Var<float, Backend>;
using List = std::vector<Tensor<float>>;

constexpr std::size_t rows = 6, width = 40;

/// A residual layer of two statements. It has a reduction, and its parameter is broadcast.
Var layer(const Var& h, const Var& weight) {
  const Var gated = tk::tanh(h * weight);
  return h + gated - tk::mean(gated, 1, tk::keepdim);
}

/// The same for numbers on a tape.
std::vector<Tape::Id> layer(Tape& tape, std::vector<Tape::Id> h, const std::vector<Tape::Id>& weight) {
  for (std::size_t r = 0; r < rows; ++r) {
    Tape::Partials terms;
    double mean = 0;
    for (std::size_t c = 0; c < width; ++c) {
      const double x = tape[h[r * width + c]], w = tape[weight[c]], y = std::tanh(x * w);
      terms.emplace_back(tape.add(y, {{h[r * width + c], (1 - y * y) * w}, {weight[c], (1 - y * y) * x}}), 1.0 / width);
      mean += y / width;
    }
    const Tape::Id centre = tape.add(mean, terms);
    for (std::size_t c = 0; c < width; ++c) {
      Tape::Id& x = h[r * width + c];
      x = tape.add(tape[x] + tape[terms[c].first] - mean, {{x, 1}, {terms[c].first, 1}, {centre, -1}});
    }
  }
  return h;
}

/// The input, three weights that the layers take in turn, and a parameter that nothing uses.
struct Model {
  std::vector<Values> values{noise(rows * width, 1), noise(width, 2), noise(width, 3), noise(width, 4), noise(2, 5)};
  List parameters;

  Model() {
    for (Values& each : values) {
      for (double& value : each) value /= 8;
      parameters.push_back(make(each));
    }
    parameters[0] = parameters[0].view({rows, width});
  }

  /// Checks the loss, which is the sum of squares after `depth` layers, and its gradients.
  void check(std::size_t depth, const Tensor<float>& loss, const List& gradients) const {
    Tape tape;
    std::vector<std::vector<Tape::Id>> ids(values.size());
    for (std::size_t p = 0; p < values.size(); ++p) {
      for (const double value : values[p]) ids[p].push_back(tape.add(value));
    }
    std::vector<Tape::Id> h = ids[0];
    for (std::size_t l = 0; l < depth; ++l) h = layer(tape, h, ids[1 + l % 3]);
    Values cotangent;
    double total = 0;
    for (const Tape::Id id : h) {
      cotangent.push_back(2 * tape[id]);
      total += tape[id] * tape[id];
    }
    check_close(loss, {total}, {1e-5, 0});
    const Values all = tape.gradients(h, cotangent);
    REQUIRE(gradients.size() == values.size());
    for (std::size_t p = 0; p < values.size(); ++p) {
      CAPTURE(depth, p);
      Values expected;
      for (const Tape::Id id : ids[p]) expected.push_back(all[id]);
      CHECK(gradients[p].shape() == parameters[p].shape());
      check_close(gradients[p], expected, {1e-4, 1e-5 * tape.largest()});
    }
  }
};

Var layers(Var h, std::span<const Var> weights, std::size_t first, std::size_t last) {
  for (std::size_t l = first; l < last; ++l) h = layer(h, weights[l % 3]);
  return h;
}

Var squares(const Var& h) { return tk::sum(h * h); }

TEST_CASE_METHOD(Model, "a list of parameters gets its gradients at any depth", "[var]") {
  for (const std::size_t depth : {0U, 1U, 7U, 7U}) {
    const auto [loss, gradients] = tk::value_and_grad(
        [&](const auto& p) { return squares(layers(p[0], std::span(p).subspan(1), 0, depth)); }, parameters);
    check(depth, loss, gradients);
  }
}

TEST_CASE_METHOD(Model, "other results come with the loss, and Vars work without gradients too", "[var]") {
  const auto f = [](const auto& p) {
    const Var h = layers(p[0], std::span(p).subspan(1), 0, 2);
    return std::tuple{squares(h), h, tk::count_nonzero(p[4])};
  };
  const auto [results, gradients] = tk::value_and_grad(f, parameters);
  check(2, std::get<0>(results), gradients);
  check_equal(std::get<2>(results), {2});
  const std::vector<Var> plain(parameters.begin(), parameters.end());
  check_close(std::get<1>(f(plain)), values_of(std::get<1>(results)));

  // A function of a few variables may call the same layers.
  const auto of_input = [&](const auto& x) { return squares(layers(x, std::span(plain).subspan(1), 0, 2)); };
  check_close(tk::grad(of_input, parameters[0]), values_of(gradients[0]), {1e-5, 1e-5});
}

TEST_CASE_METHOD(Model, "checkpoints give the same gradients, also when nested", "[var]") {
  const auto f = [](const auto& p) {
    const std::span<const Var> weights = std::span(p).subspan(1);
    const auto captured = [&](const Var& x) { return layer(tk::checkpoint(layers, x, weights, 2U, 4U), weights[1]); };
    const Var h = tk::checkpoint([](const Var& x, const Var& w) { return layer(x, w); }, p[0], p[1]);
    return squares(tk::checkpoint(captured, layer(h, p[2])));
  };
  const auto [loss, gradients] = tk::value_and_grad(f, parameters);
  check(5, loss, gradients);
}

TEST_CASE("memory holds what the gradient needs, and checkpoints cut that", "[var]") {
  const List parameters{tk::empty<float>({2048, 256}, backend), tk::empty<float>({256}, backend)};
  const auto arrays_held = [&](bool has_checkpoints) {
    const auto f = [&](const auto& p) {
      const std::vector<Var> weights(3, p[1]);
      Var h = p[0];
      for (int part = 0; part < 8; ++part)
        h = has_checkpoints ? tk::checkpoint(layers, h, weights, 0U, 8U) : layers(h, weights, 0, 8);
      return squares(h);
    };
    return tk::explain(tk::lazy_value_and_grad(f, parameters).second).temporary_bytes / (2048 * 256 * sizeof(float));
  };
  CHECK(arrays_held(false) >= 63);
  CHECK(arrays_held(false) <= 2 * 64 + 4);
  CHECK(arrays_held(true) <= 8 + 2 * 8 + 4);
}

TEST_CASE("a 16-bit Var is rounded to its type, and so is its gradient", "[var]") {
  using Narrow = tk::Var<tk::bfloat16, Backend>;
  const std::vector parameters{make<tk::bfloat16>({1, 3, 1, 3})};
  const auto f = [](const auto& p) {
    const Narrow h = p[0] + 1.0 / 1024;
    return tk::sum((h.narrow(0, 0, 2) - 1) * 1024 + h.narrow(0, 2, 2) * 0.5);
  };
  const auto [loss, gradients] = tk::value_and_grad(f, parameters);
  check_equal(loss, {2048});
  check_equal(gradients[0], {1024, 1024, 0.5, 0.5});
}

TEST_CASE_METHOD(Model, "a Var that is detached passes no gradient, and one that is not cannot be evaluated", "[var]") {
  const auto f = [](const auto& p) {
    Var h = tk::detach(p[4]);
    check_close(h, values_of(tk::detach(p[4])));
    h += p[4];
    CHECK_THROWS_AS(h.to_vector(), tk::ValueError);
    return tk::sum(h);
  };
  check_equal(tk::grad(f, parameters)[4], {1, 1});
  check_thrown([&] { tk::grad([](const auto& p) { return p[4]; }, parameters); },
               "ShapeError: grad: the function gives shape [2], not one value; reduce it, or use vjp");
  const auto nested = [&](const auto& outer) {
    tk::grad([&](const auto& inner) { return squares(inner[4]) + squares(outer[4]); }, parameters);
    return squares(outer[4]);
  };
  check_thrown([&] { tk::grad(nested, parameters); },
               "ValueError: grad: the function uses a variable of another call; gradients do not nest");
}

TEST_CASE("embedding looks up rows, and adds their gradients", "[var]") {
  const List table{make<float>({1, 2, 3, 4, 5, 6}, {3, 2})};
  const auto tokens = make<std::int64_t>({2, 0, 2, 2}, {2, 2});
  CHECK(tk::embedding(tokens, table[0]).shape() == tk::Shape{2, 2, 2});
  check_equal(tk::embedding(tokens, table[0]), {5, 6, 1, 2, 5, 6, 5, 6});
  check_equal(tk::embedding(tokens[0][0], table[0]), {5, 6});
  check_equal(tk::grad([&](const auto& p) { return squares(tk::embedding(tokens, p[0])); }, table)[0],
              {2, 4, 0, 0, 30, 36});
  check_thrown([&] { tk::embedding(make<std::int64_t>({3}), table[0]).to_vector(); },
               "IndexError: embedding: index 3 is out of range for size 3");
}

}  // namespace var_test
