// error: calling a __host__ function

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

struct Twice : tk::FloatingOp {
  __host__ __device__ float operator()(float x) const { return 2 * x; }
  float backward(float grad, float /*y*/, float /*x*/) const { return 2 * grad; }
};

void misuse(const tk::Tensor<float, tk::Cuda>& x) {
  x.assign(tk::vjp([](const auto& v) { return tk::map(Twice{}, v); }, 1, x));
}
