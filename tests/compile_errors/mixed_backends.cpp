// error: the operands are on different back ends

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x, const tk::Tensor<float, tk::Cuda>& y) { x + y; }
