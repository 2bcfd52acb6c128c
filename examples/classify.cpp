// Trains a one-against-rest linear SVM on the first 4/5 of the rows, and tests it on the rest.
//
//   classify [FEATURES.npy LABELS.npy] [--device cpu|cuda]
//
// FEATURES is [rows, columns] and LABELS is [rows], with classes counted from 0. Without files, it makes its own data.

#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace {

using std::int64_t;

constexpr int steps = 300;
constexpr double rate = 0.5;

struct Dataset {
  tk::Tensor<float> features;
  tk::Tensor<int64_t> labels;
};

/// Noisy points around a random centre for each of ten classes.
Dataset generate() {
  constexpr int64_t rows = 2000, columns = 32, classes = 10;
  const tk::Tensor labels = tk::cast<int64_t>(tk::rand<float>({rows}, {.seed = 1}, tk::Cpu{}) * classes);
  const tk::Tensor centres = tk::randn<float>({classes, columns}, {.seed = 2}, tk::Cpu{});
  const auto noise = tk::randn<float>({rows, columns}, {.seed = 3}, tk::Cpu{});
  return {tk::eval(tk::index_select(centres, 0, labels) + noise), labels};
}

Dataset load(const std::string& features_path, const std::string& labels_path) {
  Dataset data{tk::load_npy<float>(features_path), tk::load_npy<int64_t>(labels_path)};
  const auto refuse = [](const std::string& path, const std::string& reason) {
    throw std::runtime_error("'" + path + "' " + reason);
  };
  if (data.features.dim() != 2 || data.features.size(1) == 0) {
    refuse(features_path, "has shape " + to_string(data.features.shape()) + ", but features are [rows, columns]");
  }
  if (data.labels.dim() != 1) {
    refuse(labels_path, "has shape " + to_string(data.labels.shape()) + ", but labels are [rows]");
  }
  const int64_t rows = data.features.size(0);
  if (data.labels.size(0) != rows) {
    refuse(features_path, "has " + std::to_string(rows) + " rows, but '" + labels_path + "' has " +
                              std::to_string(data.labels.size(0)) + " labels");
  }
  if (rows < 3) refuse(features_path, "has too few rows: it takes two to train on and one to test");
  if (!std::isfinite(tk::max(tk::abs(data.features)).item())) refuse(features_path, "holds NaN or infinity");
  // There cannot be more classes than rows, and a stray huge label would size the model.
  for (const int64_t label : data.labels.to_vector()) {
    if (label >= 0 && label < rows) continue;
    refuse(labels_path, "holds the label " + std::to_string(label) + ", but classes are counted from 0, and " +
                            std::to_string(rows) + " rows cannot have more than " + std::to_string(rows));
  }
  return data;
}

template <class Backend>
void classify(const Backend& backend, const Dataset& data) {
  const int64_t rows = data.features.size(0), columns = data.features.size(1);
  const int64_t train_rows = rows * 4 / 5, test_rows = rows - train_rows;
  const int64_t classes = tk::max(data.labels).item() + 1;
  std::printf("%" PRId64 " classes, %" PRId64 " features, %" PRId64 " training rows, on %s\n", classes, columns,
              train_rows, examples::name_of(backend).c_str());

  // The test rows are scaled by the statistics of the training rows.
  const auto raw = data.features.to(backend);
  const auto seen = raw.narrow(0, 0, train_rows);
  const tk::Tensor features = tk::hardtanh((raw - tk::mean(seen, 0)) / (tk::stddev(seen, 0) + 1e-3), -3, 3);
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
    if (!files.empty() && files.size() != 2) throw examples::UsageError("give two files, or none");
    classify(backend, files.empty() ? generate() : load(files[0], files[1]));
  };
  return examples::run(argc, argv, "classify [FEATURES.npy LABELS.npy]", body);
}
