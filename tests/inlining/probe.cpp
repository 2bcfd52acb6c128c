// One loop of each kind, whose machine code .ci/inlining reads. It is never run.

#include <cstdint>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void functions(const tk::Tensor<float>& x, const tk::Tensor<double>& wide) {
  x.assign(tk::gelu(tk::sin(x)) * tk::log(x) + tk::tanh(x));
  wide.assign(tk::clamp(tk::sigmoid(wide), 0.1, 0.9));
}

void reductions(const tk::Tensor<tk::bfloat16>& x, const tk::Tensor<std::int64_t>& indices) {
  x.assign(tk::softmax(x, 1));
  indices.assign(tk::argmin(x, 1));
}

void indexing(const tk::Tensor<tk::half>& x) { x.assign(tk::roll(x, 1, 0)); }

void gradient(const tk::Tensor<float>& x) {
  x.assign(tk::grad([](const auto& v) { return tk::sum(tk::exp(v) * v); }, x));
}
