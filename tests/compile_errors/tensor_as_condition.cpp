// error: a tensor is not a condition: use item()

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

bool misuse(const tk::Tensor<float>& x) {
  if (tk::sum(x) > 0) return true;
  return false;
}
