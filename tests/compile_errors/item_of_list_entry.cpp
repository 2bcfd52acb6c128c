// error: the function of foreach_assign or foreach_reduce stands for many entries

#include <vector>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

void misuse(const std::vector<tk::Tensor<float>>& list) {
  tk::foreach_assign(list, [](const auto& x) { return x / tk::sum(x).item(); }, list);
}
