// The vjp of DEPTH residual blocks. Each has an activation of its own type, so that no block reuses another's code.

#include <tensorkit/matmul.hpp>

namespace tk = tensorkit;
using Matrix = tk::Tensor<float, tk::Cuda>;

#if !defined(DEPTH)
#define DEPTH 1
#endif

template <int Level>
struct Activation : tk::FloatingOp {
  template <class V>
  __host__ __device__ V operator()(V x) const {
    return tk::math::tanh(x * V(Level));
  }
  template <class V>
  __host__ __device__ V backward(V grad, V y, V /*x*/) const {
    return grad * V(Level) * (V(1) - y * y);
  }
};

template <int Level>
auto blocks(const auto& h, const auto& weight, const auto& bias) {
  if constexpr (Level == 0) {
    return h;
  } else {
    const auto hidden = tk::matmul(tk::layer_norm(h, {h.size(1)}, bias, bias), weight) + bias;
    return blocks<Level - 1>(h + tk::matmul(tk::map(Activation<Level>{}, hidden), weight), weight, bias);
  }
}

auto distinct_blocks(const Matrix& cotangent, const Matrix& x, const Matrix& w, const Matrix& b) {
  return tk::eval(tk::vjp([](const auto&... variables) { return blocks<DEPTH>(variables...); }, cotangent, x, w, b));
}
