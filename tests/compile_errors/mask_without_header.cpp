// error: indexing by a mask needs #include <tensorkit/sort.hpp>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

auto misuse(const tk::Tensor<float>& x) { return x[x > 0]; }
