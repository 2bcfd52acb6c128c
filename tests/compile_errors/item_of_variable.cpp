// error: evaluating a variable inside the function being differentiated would cut its gradient

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x) {
  tk::grad([](const auto& v) { return tk::sum(v * tk::sum(v).item()); }, x);
}
