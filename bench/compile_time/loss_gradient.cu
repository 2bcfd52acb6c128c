// The gradient of cross-entropy after layer norm.

#include <cstdint>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;
using Matrix = tk::Tensor<float, tk::Cuda>;

Matrix loss_gradient(const Matrix& x, const tk::Tensor<std::int64_t, tk::Cuda>& classes) {
  return tk::grad([&](const auto& v) { return tk::cross_entropy(tk::layer_norm(v, {x.size(1)}), classes); }, x);
}
