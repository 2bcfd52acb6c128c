// Reaches each kind of kernel, and the CPU's loops, for .ci/oldest_cuda to build. That script adds every other header.

#include <cstdint>
#include <iostream>

#include <tensorkit/matmul.hpp>
#include <tensorkit/safetensors.hpp>
#include <tensorkit/sort.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

int main() {
  const tk::Cuda gpu;
  const tk::Tensor x = tk::randn<float>({64, 100}, {.seed = 1}, gpu);
  const tk::Tensor labels = tk::zeros<std::int64_t>({64}, gpu);
  const auto [loss, dx] = tk::value_and_grad([&](const auto& v) { return tk::cross_entropy(v, labels); }, x);
  const tk::Tensor gram = tk::matmul(x, x.transpose(0, 1));
  const auto [best, columns] = tk::topk(gram, 5);
  const tk::Tensor spread = tk::scatter_add(gram, 1, columns, tk::cumsum(best, 1));
  const tk::Tensor positive = tk::masked_select(spread, spread > 0);
  const tk::Tensor narrow = tk::softmax(tk::cast<tk::bfloat16>(dx.to(tk::Cpu{})), 1);
  tk::save_safetensors("results.safetensors", {{"positive", positive}, {"narrow", narrow}});
  std::cout << loss << '\n';
}
