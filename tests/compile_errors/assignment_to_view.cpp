// error: to write into a view, use x[i].assign(e)

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x) { x[1] = x[0] + 1; }
