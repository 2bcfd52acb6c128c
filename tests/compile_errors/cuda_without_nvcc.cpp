// error: moving a tensor to a GPU takes nvcc

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x) { x.to(tk::Cuda{}); }
