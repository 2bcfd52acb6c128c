// error: a floating result cannot be assigned to an integer tensor

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<int>& x) { x.assign(x * 0.5); }
