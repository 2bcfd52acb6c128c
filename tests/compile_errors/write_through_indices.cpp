// error: use x.assign(index_put(x, i, v))

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<float>& x, const tk::Tensor<int>& i) { x[i].assign(0); }
