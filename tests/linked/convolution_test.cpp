// Convolutions and contractions against plain loops, at sizes that take several blocks, cuDNN or BLAS.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <tensorkit/convolution.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace convolution_test {

using namespace testing;
using std::int64_t;

/// The windows are square.
struct Layer {
  tk::Shape input;
  int64_t outputs, size, stride, padding, dilation, groups;

  tk::Shape weight() const { return {outputs, input[1] / groups, size, size}; }
  int64_t extent(int d) const { return (input[d] + 2 * padding - dilation * (size - 1) - 1) / stride + 1; }
  tk::Shape output() const { return {input[0], outputs, extent(2), extent(3)}; }

  /// Calls `visit` with the offsets of the input, the weight and the output in each product.
  void for_each_product(const auto& visit) const {
    const int64_t inputs = input[1] / groups, rows = extent(2), columns = extent(3), depth = inputs * size * size;
    for (int64_t y = 0, count = output().numel(); y < count; ++y) {
      const int64_t o = y / rows / columns % outputs,
                    first = y / rows / columns / outputs * input[1] + o / (outputs / groups) * inputs;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t i = y / columns % rows * stride + k / size % size * dilation - padding;
        const int64_t j = y % columns * stride + k % size * dilation - padding;
        if (i >= 0 && i < input[2] && j >= 0 && j < input[3])
          visit(((first + k / size / size) * input[2] + i) * input[3] + j, o * depth + k, y);
      }
    }
  }
};

template <class T>
void check_near(const Tensor<T>& actual, const Values& expected) {
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  check_values(values_of(actual), expected, {0, (sizeof(T) == 2 ? 8e-3 : 1e-5) * largest});
}

template <class T>
void check_layer(const Layer& layer) {
  CAPTURE(layer.input, layer.outputs, layer.size);
  Values x = noise(layer.input.numel(), 1);
  // TF32 would drop these bits.
  for (double& value : x) value += sizeof(T) == 2 ? 0 : value * 0x1p-12;
  const Values w = noise(layer.weight().numel(), 2), g = noise(layer.output().numel(), 3);
  Values y(g.size()), dx(x.size()), dw(w.size());
  layer.for_each_product([&](int64_t i, int64_t k, int64_t o) {
    y.data()[o] += x.data()[i] * w.data()[k];
    dx.data()[i] += g.data()[o] * w.data()[k];
    dw.data()[k] += g.data()[o] * x.data()[i];
  });
  const auto f = [&](const auto& input, const auto& weight) {
    return tk::conv2d(
        input, weight, std::nullopt,
        {.stride = layer.stride, .padding = layer.padding, .dilation = layer.dilation, .groups = layer.groups});
  };
  const auto input = make<T>(x, layer.input), weight = make<T>(w, layer.weight());
  const auto [output, to_input, to_weight] =
      tk::eval(f(input, weight), tk::vjp(f, make<T>(g, layer.output()), input, weight));
  check_near(output, y);
  check_near(to_input, dx);
  check_near(to_weight, dw);
}

TEST_CASE("a convolution and its gradients are right in each strategy", "[convolution]") {
  for (const Layer& layer : {Layer{{2, 8, 40, 41}, 16, 3, 1, 1, 1, 1}, Layer{{1, 2, 301, 300}, 3, 5, 2, 4, 2, 1},
                             Layer{{30, 6, 39, 41}, 6, 3, 1, 1, 1, 6}, Layer{{3, 16, 9, 7}, 24, 1, 1, 0, 1, 2},
                             Layer{{2, 8, 14, 15}, 8, 1, 2, 0, 1, 1}, Layer{{2, 4, 7, 23}, 8, 2, 3, 3, 1, 4}}) {
    check_layer<float>(layer);
    check_layer<tk::bfloat16>(layer);
  }
}

TEST_CASE("braces after a convolution's bias are options if they have names, and otherwise the stride",
          "[convolution]") {
  const auto x = make<float>({1, 2, 3, 4}, {1, 2, 2}), weight = make<float>({2}, {1, 1, 1, 1});
  check_equal(tk::conv2d(x, weight, std::nullopt, {.padding = {0, 1}}), {0, 2, 4, 0, 0, 6, 8, 0});
  check_equal(tk::conv2d(x, weight, std::nullopt, {2, 1}), {2, 4});
  check_equal(tk::conv1d(x[0], weight[0].expand({1, 2, 1}), std::nullopt, {.stride = 2}), {8});
}

TEST_CASE("einsum contracts a chain through BLAS", "[convolution]") {
  constexpr std::size_t n = 12;
  const Values a = noise(2 * n * n, 1), b = noise(n * n * 2, 2), c = noise(n * n, 3);
  Values result(n * 2 * n), to_b(b.size());
  for (std::size_t all = 0; all < 2 * n * n * n * n; ++all) {
    const std::size_t i = all % n, j = all / n % n, k = all / n / n % n, l = all / n / n / n % n,
                      h = all / n / n / n / n;
    const double others = a[(h * n + i) * n + j] * c[k * n + l];
    result[(l * 2 + h) * n + i] += others * b[(k * n + j) * 2 + h];
    to_b[(k * n + j) * 2 + h] += others;
  }
  const auto first = make<float>(a, {2, n, n}), second = make<float>(b, {n, n, 2}), third = make<float>(c, {n, n});
  const auto f = [&](const auto& v) { return tk::einsum("hij, kl, kjh -> lhi", first, third, v); };
  check_near<float>(f(second), result);
  check_near<float>(tk::vjp(f, 1, second), to_b);
  check_thrown([&] { tk::einsum("ij,jk,l->z", third, third, third[0]); },
               "ValueError: einsum: 'ij,jk,l->z' is not valid: no operand has 'z'");
  check_thrown([&] { tk::einsum("ijk,kl,lm", second, third, third); },
               "ShapeError: einsum: 'k' has both the extents 2 and 12");
}

}  // namespace convolution_test
