// linear, linear_cross_entropy and attention, with their gradients, against plain loops.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include <tensorkit/attention.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace layers_test {

using namespace testing;
using std::size_t;

/// A GPU has engines of its own for 16-bit values. The CPU takes the same path for both types, so it is given one.
#if defined(__CUDACC__)
using Types = std::tuple<float, tk::bfloat16>;
#else
using Types = std::tuple<float>;
#endif

void for_each_type(const auto& check) {
  std::apply([&](auto... zero) { (check(zero), ...); }, Types{});
}

Values small_noise(size_t count, std::uint64_t seed) {
  Values values = noise(static_cast<std::int64_t>(count), seed);
  for (double& value : values) value /= 4;
  return values;
}

/// Errors of sums scale with the largest result, and not with each.
template <class T>
void check_sums(const Tensor<T>& actual, const Values& expected) {
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  check_values(values_of(actual), expected, {0, (sizeof(T) == 2 ? 2e-2 : 2e-5) * largest});
}

/// The result of `f(parameters)`, and the gradients for a cotangent.
template <class T, class F>
auto pulled_back(const F& f, const Values& cotangent, const std::vector<Tensor<T>>& parameters) {
  using Var = tk::Var<T, Backend>;
  const auto [results, gradients] = tk::value_and_grad(
      [&](const auto& p) {
        const Var y = f(p);
        return std::tuple{tk::sum(y * make<float>(cotangent, y.shape())), y};
      },
      parameters);
  return std::pair{std::get<1>(results), gradients};
}

/// x w' and its gradients.
struct Product {
  size_t rows, inputs, outputs;
  Values x = small_noise(rows * inputs, 1), w = small_noise(outputs * inputs, 2);
  Values y = Values(rows * outputs), dx = Values(x.size()), dw = Values(w.size());

  void for_each_term(const auto& visit) const {
    for (size_t at = 0; at < y.size(); ++at) {
      for (size_t k = 0; k < inputs; ++k) visit(at, at / outputs * inputs + k, at % outputs * inputs + k);
    }
  }

  void forward() {
    for_each_term([&](size_t at, size_t i, size_t j) { y[at] += x[i] * w[j]; });
  }

  void backward(const Values& dy) {
    for_each_term([&](size_t at, size_t i, size_t j) {
      dx[i] += dy[at] * w[j];
      dw[j] += dy[at] * x[i];
    });
  }
};

TEST_CASE("linear has the values and gradients of plain loops", "[layers]") {
  for_each_type([]<class T>(T /*zero*/) {
    for (Product p : {Product{2, 33, 7}, Product{48, 64, 40}, Product{0, 3, 2}, Product{2, 0, 3}, Product{1, 72, 9}}) {
      CAPTURE(p.rows, p.inputs, p.outputs);
      const Values bias = small_noise(p.outputs, 3), dy = small_noise(p.y.size(), 4);
      p.forward();
      p.backward(dy);
      // The input has a batch, and the weight lies transposed if there are two rows.
      Tensor<T> weight = make<T>(p.w, {p.outputs, p.inputs});
      if (p.rows == 2) weight = weight.transpose(0, 1).clone().transpose(0, 1);
      const std::vector parameters{make<T>(p.x, {p.rows, 1, p.inputs}), weight, make<T>(bias)};
      check_sums<T>(tk::linear(parameters[0], weight), p.y);
      Values db(p.outputs);
      for (size_t at = 0; at < dy.size(); ++at) {
        p.y[at] += bias[at % p.outputs];
        db[at % p.outputs] += dy[at];
      }
      const auto [y, gradients] =
          pulled_back([](const auto& v) { return tk::linear(v[0], v[1], v[2]); }, dy, parameters);
      CHECK(y.shape() == tk::Shape{p.rows, 1, p.outputs});
      check_sums(y, p.y);
      check_sums(gradients[0], p.dx);
      check_sums(gradients[1], p.dw);
      check_sums(gradients[2], db);
    }
  });
  check_thrown([] { tk::linear(make({1, 2}), make<float>({1, 2}, {2, 1})); },
               "ShapeError: linear: an input of shape [2] does not fit a weight of shape [2, 1], which must be "
               "[outputs, inputs]");
}

template <class T>
void check_linear_cross_entropy(size_t rows, tk::Reduction reduction, double smoothing) {
  CAPTURE(rows, reduction, smoothing);
  constexpr size_t classes = 37;
  Product p{rows, 16, classes};
  p.forward();
  const bool is_total = reduction != tk::Reduction::none;
  const Values cotangent = is_total ? Values{1.5} : small_noise(rows, 5);
  Values targets, losses(cotangent.size()), dy(p.y.size());
  for (size_t r = 0; r < rows; ++r) targets.push_back(r % 5 == 4 ? -100 : static_cast<double>(r * 7 % classes));
  const size_t counted = rows - rows / 5;
  const double divisor = reduction == tk::Reduction::mean ? static_cast<double>(counted) : 1;
  for (size_t r = 0; r < rows; ++r) {
    double total = 0;
    for (size_t c = 0; c < classes; ++c) total += std::exp(p.y[r * classes + c]);
    for (size_t c = 0; c < classes && targets[r] >= 0; ++c) {
      const double probability = std::exp(p.y[r * classes + c]) / total;
      const double wanted = smoothing / classes + (static_cast<double>(c) == targets[r] ? 1 - smoothing : 0);
      losses[is_total ? 0 : r] -= wanted * std::log(probability) / divisor;
      dy[r * classes + c] = (probability - wanted) * cotangent[is_total ? 0 : r] / divisor;
    }
  }
  p.backward(dy);
  const auto f = [&](const auto& v) {
    return tk::linear_cross_entropy(v[0], v[1], make<std::int64_t>(targets),
                                    {.reduction = reduction, .label_smoothing = smoothing});
  };
  const std::vector parameters{make<T>(p.x, {rows, 16}), make<T>(p.w, {classes, 16})};
  const auto [loss, gradients] = pulled_back(f, cotangent, parameters);
  check_sums(loss, losses);
  check_sums<T>(f(parameters), losses);
  check_sums(gradients[0], p.dx);
  check_sums(gradients[1], p.dw);
}

TEST_CASE("linear_cross_entropy has the values and gradients of plain loops, in one chunk or several", "[layers]") {
  for_each_type([]<class T>(T /*zero*/) {
    check_linear_cross_entropy<T>(300, tk::Reduction::mean, 0);
    check_linear_cross_entropy<T>(9, tk::Reduction::sum, 0.1);
    check_linear_cross_entropy<T>(130, tk::Reduction::none, 0);
    check_linear_cross_entropy<T>(0, tk::Reduction::sum, 0);
  });
  const auto x = make<float>({1, 2}, {1, 2});
  check_thrown([&] { tk::linear_cross_entropy(x, x, make<std::int64_t>({1})).item(); },
               "IndexError: cross_entropy: class 1 is out of range for size 1");
}

struct Attention {
  enum class Mask : std::uint8_t { none, causal, boolean, added };

  size_t batch, heads, groups, queries, keys, features;
  Mask mask;
  Values q = small_noise(batch * heads * queries * features, 1), dy = small_noise(q.size(), 4);
  Values k = small_noise(batch * groups * keys * features, 2), v = small_noise(k.size(), 3);
  Values y = Values(q.size()), dq = y, dk = Values(k.size()), dv = dk;

  /// What the mask adds. The boolean one hides every key from query 1.
  double added(size_t i, size_t j) const {
    if (mask == Mask::added) return static_cast<double>((i + 2 * j) % 4) / 2;
    return (mask == Mask::causal && j > i) || (mask == Mask::boolean && (i == 1 || (i + j) % 3 == 1)) ? -inf : 0;
  }

  double dot(const Values& a, size_t i, const Values& b, size_t j) const {
    double total = 0;
    for (size_t f = 0; f < features; ++f) total += a[i + f] * b[j + f];
    return total;
  }

  /// Arrays are [batch, positions, heads, features], as a linear layer gives them.
  void attend(size_t b, size_t h, size_t i) {
    const size_t row = ((b * queries + i) * heads + h) * features;
    const auto column = [&](size_t j) { return ((b * keys + j) * groups + h / (heads / groups)) * features; };
    const double scale = 1 / std::sqrt(static_cast<double>(features));
    Values p(keys);
    double total = 0;
    for (size_t j = 0; j < keys; ++j) total += p[j] = std::exp(dot(q, row, k, column(j)) * scale + added(i, j));
    for (size_t j = 0; j < keys && total > 0; ++j) {
      p[j] /= total;
      for (size_t f = 0; f < features; ++f) y[row + f] += p[j] * v[column(j) + f];
    }
    const double mean = dot(dy, row, y, row);
    for (size_t j = 0; j < keys; ++j) {
      const double slope = p[j] * (dot(dy, row, v, column(j)) - mean) * scale;
      for (size_t f = 0; f < features; ++f) {
        dq[row + f] += slope * k[column(j) + f];
        dk[column(j) + f] += slope * q[row + f];
        dv[column(j) + f] += p[j] * dy[row + f];
      }
    }
  }

  template <class T>
  void check() {
    CAPTURE(batch, heads, groups, queries, keys, features, mask);
    for (size_t n = 0; n < batch * heads * queries; ++n) attend(n / queries / heads, n / queries % heads, n % queries);
    tk::AttentionOptions options{.is_causal = mask == Mask::causal, .enable_gqa = groups != heads};
    Values given;
    for (size_t n = 0; n < queries * keys; ++n)
      given.push_back(mask == Mask::added ? added(n / keys, n % keys) : added(n / keys, n % keys) + 1 > 0 ? 1 : 0);
    if (mask == Mask::added) options.attn_mask = make<T>(given, {queries, keys});
    if (mask == Mask::boolean) options.attn_mask = make<bool>(given, {queries, keys});
    const auto f = [&](const auto& p) {
      return tk::scaled_dot_product_attention(p[0].transpose(1, 2), p[1].transpose(1, 2), p[2].transpose(1, 2), options)
          .transpose(1, 2);
    };
    const std::vector parameters{make<T>(q, {batch, queries, heads, features}),
                                 make<T>(k, {batch, keys, groups, features}),
                                 make<T>(v, {batch, keys, groups, features})};
    const auto [result, gradients] = pulled_back(f, dy, parameters);
    check_sums(result, y);
    check_sums<T>(f(parameters), y);
    check_sums(gradients[0], dq);
    check_sums(gradients[1], dk);
    check_sums(gradients[2], dv);
    const auto again = pulled_back(f, dy, parameters).second;
    for (size_t p = 0; p < 3; ++p) check_equal(again[p], values_of(gradients[p]));
  }
};

TEST_CASE("attention has the values and gradients of plain loops, and the same bits each time", "[layers]") {
  using enum Attention::Mask;
  std::vector<Attention> cases{{2, 3, 3, 5, 7, 4, none},  {1, 2, 2, 150, 140, 3, causal}, {2, 4, 2, 6, 9, 8, boolean},
                               {1, 3, 1, 4, 4, 5, added}, {2, 6, 2, 1, 70, 16, none},     {1, 2, 2, 1, 9, 8, boolean},
                               {1, 1, 1, 3, 0, 2, none},  {1, 2, 2, 0, 3, 2, causal}};
#if defined(__CUDACC__)
  // These are large enough for cuDNN.
  cases.push_back({2, 4, 4, 384, 384, 64, causal});
  cases.push_back({1, 8, 2, 333, 401, 32, none});
#endif
  for_each_type([&]<class T>(T /*zero*/) {
    for (Attention each : cases) each.check<T>();
  });
}

#if defined(__CUDACC__)
TEST_CASE("cuDNN takes large 16-bit attention and its gradient, so the cases above do test it", "[layers]") {
#if __has_include(<cudnn_graph.h>)
  using Layout = tk::detail::ArrayLayout<4>;
  const auto memory = tk::zeros<tk::bfloat16>({10, 1 << 18}, backend);
  const auto at = [&](int n) { return memory[n].data(); };
  const auto layout = [](std::int64_t heads, std::int64_t length) {
    return Layout{{1, heads, length, 32}, {0, 32, heads * 32, 1}};
  };
  for (const std::int64_t groups : {8, 2}) {
    const tk::detail::AttentionProblem problem{
        layout(8, 333), layout(groups, 512), layout(groups, 512), {}, layout(8, 333), 1, 0, groups == 8};
    CHECK(tk::detail::cuda::attended_by_cudnn<tk::bfloat16>(backend, problem,
                                                            {at(0), at(1), at(2), nullptr, at(3), at(4)}));
    CHECK(tk::detail::cuda::attended_by_cudnn<tk::bfloat16>(
        backend, problem, {at(0), at(1), at(2), nullptr, at(3), at(4), at(5), at(6), at(7), at(8)}));
  }
#else
  SKIP("There is no cuDNN.");
#endif
}
#endif

TEST_CASE("attention broadcasts its batch, and refuses shapes that do not fit", "[layers]") {
  const auto zeros = [](const tk::Shape& shape) { return tk::zeros<float>(shape, backend); };
  // Equal scores give the mean of the values.
  const auto value = make<float>({1, 2, 5, 8}, {2, 2});
  check_close(tk::scaled_dot_product_attention(zeros({1, 3}), zeros({2, 3}), value), {3, 5});
  const auto batched = tk::scaled_dot_product_attention(zeros({2, 1, 1, 1, 3}), zeros({1, 2, 3}), value);
  CHECK(batched.shape() == tk::Shape{2, 1, 1, 1, 2});
  check_close(batched, {3, 5, 3, 5});
  check_thrown(
      [&] { tk::scaled_dot_product_attention(zeros({4, 1, 3}), zeros({2, 2, 3}), value); },
      "ShapeError: scaled_dot_product_attention: the query has 4 heads and the key 2: say enable_gqa to group them");
  CHECK_THROWS_AS(tk::scaled_dot_product_attention(zeros({1, 4}), zeros({2, 3}), value), tk::ShapeError);
  CHECK_THROWS_AS(tk::scaled_dot_product_attention(zeros({1, 3}), zeros({2, 3}), value, {.attn_mask = zeros({3})}),
                  tk::ShapeError);
}

}  // namespace layers_test
