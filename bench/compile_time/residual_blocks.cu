// The vjp of two residual blocks, as one lazy function.

#include <tensorkit/matmul.hpp>

namespace tk = tensorkit;
using Matrix = tk::Tensor<float, tk::Cuda>;

auto residual_blocks(const Matrix& cotangent, const Matrix& x, const Matrix& w, const Matrix& b) {
  const auto block = [](const auto& h, const auto& weight, const auto& bias) {
    const auto normal = tk::layer_norm(h, {h.size(1)}, bias, bias);
    return h + tk::matmul(tk::gelu(tk::matmul(normal, weight) + bias), weight);
  };
  const auto f = [&](const auto& h, const auto& weight, const auto& bias) {
    return block(block(h, weight, bias), weight, bias);
  };
  return tk::eval(tk::vjp(f, cotangent, x, w, b));
}
