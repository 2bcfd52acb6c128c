// Trains a linear SVM on four points, and passes the weights through a file.

#include <cmath>
#include <iostream>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

#if defined(PACKAGE_VERSION)
static_assert(tk::version == tk::Version{PACKAGE_VERSION});
#endif

int main() {
  const auto x = tk::tensor<float>({{1, -1}, {3, -2}, {-1, 1}, {-2, 4}});
  const auto y = tk::tensor<float>({1, 1, -1, -1});
  const auto loss = [&](const auto& w) { return tk::margin_loss(tk::sum(x * w, 1), y) + 0.01 * tk::sum(w * w); };
  const auto w = tk::zeros<float>({2});
  for (int step = 0; step < 500; ++step) w -= 0.01 * tk::grad(loss, w);

  tk::save_npy("weights.npy", w);
  const auto saved = tk::load_npy<float>("weights.npy");
  std::cout << saved << '\n';
  // The nearest points, (1, -1) and its mirror image, must lie on the margin.
  return std::abs(saved(0) - saved(1) - 1) < 0.02F ? 0 : 1;
}
