// Trains a network of two layers on the first 4/5 of the rows, and tests it on the rest.
//
//   network [FEATURES.npy LABELS.npy] [--device cpu|cuda]

#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

#include <tensorkit/matmul.hpp>

#include "../dataset.hpp"
#include "../support.hpp"

namespace {

using std::int64_t;

constexpr int steps = 400;
constexpr int64_t hidden = 128;
constexpr double rate = 0.5, decay = 1e-3;

template <class Backend>
tk::Tensor<float, Backend> random_weights(int64_t inputs, int64_t outputs, std::uint64_t seed, const Backend& backend) {
  return tk::randn<float>({inputs, outputs}, {.seed = seed}, backend) / std::sqrt(static_cast<double>(inputs));
}

template <class Backend>
void train(const Backend& backend, const examples::Dataset& data) {
  const int64_t rows = data.features.size(0), train_rows = rows * 4 / 5, test_rows = rows - train_rows;
  const int64_t classes = tk::max(data.labels).item() + 1;
  const auto features = examples::standardize(data.features.to(backend), train_rows);
  const auto labels = data.labels.to(backend);

  const auto logits = [](const auto& x, const auto& w1, const auto& b1, const auto& w2) {
    return tk::matmul(tk::relu(tk::matmul(x, w1) + b1), w2);
  };
  const auto loss = [&](const auto&... parameters) {
    return tk::cross_entropy(logits(features.narrow(0, 0, train_rows), parameters...), labels.narrow(0, 0, train_rows));
  };

  const auto w1 = random_weights(features.size(1), hidden, 1, backend);
  const auto b1 = tk::zeros<float>({hidden}, backend);
  const auto w2 = random_weights(hidden, classes, 2, backend);
  const float first_loss = loss(w1, b1, w2).item();
  // Live, so each step finds the gradients at the weights as they are then.
  const auto [dw1, db1, dw2] = tk::live(tk::grad(loss, w1, b1, w2));
  for (int step = 1; step <= steps; ++step) {
    tk::assign(tk::tie(w1, b1, w2), w1 - rate * (dw1 + decay * w1), b1 - rate * db1, w2 - rate * (dw2 + decay * w2));
    if (step % 100 == 0) std::printf("step %3d  loss %.5f\n", step, loss(w1, b1, w2).item());
  }

  const float last_loss = loss(w1, b1, w2).item();
  const auto guesses = tk::argmax(logits(features.narrow(0, train_rows, test_rows), w1, b1, w2), 1);
  const int64_t correct = tk::count_nonzero(guesses == labels.narrow(0, train_rows, test_rows)).item();
  std::printf("loss=%.5f correct=%" PRId64 "/%" PRId64 "\n", last_loss, correct, test_rows);
  if (!(last_loss <= first_loss / 2)) {
    throw std::runtime_error("failed to learn: the loss did not fall to half of " + std::to_string(first_loss));
  }
}

#if !__has_include(<cblas.h>)
void train(const tk::Cpu& /*cpu*/, const examples::Dataset& /*data*/) {
  throw std::runtime_error("this program was built without a BLAS for the CPU");
}
#endif

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& files) {
    train(backend, examples::dataset_from(files));
  };
  return examples::run(argc, argv, "network [FEATURES.npy LABELS.npy]", body);
}
