// error: a Tensor<const T> is read-only

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<const float>& x) { x += 1; }
