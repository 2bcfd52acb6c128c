// Trains a one-against-rest linear SVM on the first 4/5 of the rows, and tests it on the rest.
//
//   classify [FEATURES.npy LABELS.npy] [--device cpu|cuda]
//
// FEATURES is [rows, columns] and LABELS is [rows], with classes counted from 0. Without files, it makes its own data.

#include <cinttypes>
#include <cstdint>
#include <cstdio>

#include <tensorkit/tensorkit.hpp>

#include "dataset.hpp"
#include "support.hpp"

namespace {

using std::int64_t;

constexpr int steps = 300;
constexpr double rate = 0.5;

template <class Backend>
void classify(const Backend& backend, const examples::Dataset& data) {
  const int64_t rows = data.features.size(0), columns = data.features.size(1);
  const int64_t train_rows = rows * 4 / 5, test_rows = rows - train_rows;
  const int64_t classes = tk::max(data.labels).item() + 1;
  std::printf("%" PRId64 " classes, %" PRId64 " features, %" PRId64 " training rows, on %s\n", classes, columns,
              train_rows, examples::name_of(backend).c_str());

  const auto features = examples::standardize(data.features.to(backend), train_rows);
  const auto labels = data.labels.to(backend);

  // Each class has its own column of targets: 1 in its rows, and -1 in the rest.
  const auto x = features.narrow(0, 0, train_rows);
  const tk::Tensor targets = 2 * tk::cast<float>(tk::one_hot(labels.narrow(0, 0, train_rows), classes)) - 1;

  auto weights = tk::zeros<float>({classes, columns}, backend);
  auto biases = tk::zeros<float>({classes}, backend);
  // The [rows, classes, columns] product is summed as it is formed, and never stored.
  const auto scores_of = [&](const auto& samples) { return tk::sum(samples.unsqueeze(1) * weights, 2) + biases; };

  auto scores = tk::zeros_like(targets);
  auto grad = tk::zeros_like(targets);
  for (int step = 1; step <= steps; ++step) {
    grad.assign(tk::margin_loss_backward(1, scores, targets));
    weights -= rate * tk::sum(grad.unsqueeze(2) * x.unsqueeze(1), 0);
    biases -= rate * tk::sum(grad, 0);
    scores.assign(scores_of(x));
    if (step % 50 == 0) std::printf("step %3d  loss %.5f\n", step, tk::margin_loss(scores, targets).item());
  }

  const tk::Tensor test_scores = scores_of(features.narrow(0, train_rows, test_rows));
  const int64_t correct = tk::sum(tk::max(test_scores, 1).indices == labels.narrow(0, train_rows, test_rows)).item();
  std::printf("loss=%.5f correct=%" PRId64 "/%" PRId64 "\n", tk::margin_loss(scores, targets).item(), correct,
              test_rows);
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& files) {
    classify(backend, examples::dataset_from(files));
  };
  return examples::run(argc, argv, "classify [FEATURES.npy LABELS.npy]", body);
}
