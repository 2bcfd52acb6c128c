// check.cmake stops this in gdb, and prints each variable that has a comment. The comment is what it must show.

#include <csignal>
#include <cstdint>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

// clang-format off
int main() {  // NOLINT(bugprone-exception-escape)
  const auto shape = tk::Shape{2, 3};  // [2, 3]
  const auto x = tk::tensor<float>({{1, 2.5}, {3, 4}}).t();  // Tensor<float> on cpu, shape [2, 2], strides [1, 2] = {[0, 0] = 1, [0, 1] = 3, [1, 0] = 2.5, [1, 1] = 4}
  const auto bytes = tk::tensor<std::int8_t>({65, -2}).flip(0);  // Tensor<signed char> on cpu, shape [2], strides [-1] = {[0] = -2, [1] = 65}
  const auto narrow = tk::tensor<tk::bfloat16>(-1.5);  // Tensor<tensorkit::bfloat16> on cpu, shape [], strides [] = {[] = -1.5}
  const auto small = tk::float8_e4m3fn(-448);  // -448
  const auto half = tk::half(0.25);  // 0.25
  const auto lazy = x + 1;  // lazy expression, shape [2, 2]
  const auto none = tk::Tensor<int, tk::Cuda>();  // Tensor<int>, not defined
  std::raise(SIGTRAP);
  return shape.size() + static_cast<int>(small + half);
}
// clang-format on
