// error: declare a value that changes, as in a loop, as a tk::Var

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x) {
  auto h = 2 * x;
  for (int layer = 0; layer < 3; ++layer) h = tk::tanh(h);
}
