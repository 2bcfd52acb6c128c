// error: this functor cannot be differentiated: give it backward

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

struct Cube {
  float operator()(float x) const { return x * x * x; }
};

void misuse(const tk::Tensor<float>& x) {
  tk::value_and_grad([](const auto& v) { return tk::sum(tk::map(Cube{}, v)); }, x);
}
