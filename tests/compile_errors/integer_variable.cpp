// error: only a floating tensor can be a variable

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const tk::Tensor<int>& x) {
  tk::grad([](const auto& v) { return tk::mean(v); }, x);
}
