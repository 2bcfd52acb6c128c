// error: for the greater of two, use maximum(a, b)

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x) { tk::max(x, -x); }
