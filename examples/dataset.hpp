#pragma once

// Labelled rows for the classifiers: from FEATURES.npy, which is [rows, columns], and LABELS.npy, which is [rows] with
// classes counted from 0; or generated.

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace examples {

using std::int64_t;

struct Dataset {
  tk::Tensor<float> features;
  tk::Tensor<int64_t> labels;
};

/// Noisy points around a random centre for each of ten classes.
inline Dataset generate() {
  constexpr int64_t rows = 2000, columns = 32, classes = 10;
  const tk::Tensor labels = tk::cast<int64_t>(tk::rand<float>({rows}, {.seed = 1}, tk::Cpu{}) * classes);
  const tk::Tensor centres = tk::randn<float>({classes, columns}, {.seed = 2}, tk::Cpu{});
  const auto noise = tk::randn<float>({rows, columns}, {.seed = 3}, tk::Cpu{});
  return {tk::eval(tk::index_select(centres, 0, labels) + noise), labels};
}

inline Dataset load(const std::string& features_path, const std::string& labels_path) {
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

/// The two files named on the command line, or generated data if there are none.
inline Dataset dataset_from(const Arguments& files) {
  if (!files.empty() && files.size() != 2) throw UsageError("give two files, or none");
  return files.empty() ? generate() : load(files[0], files[1]);
}

/// Each column scaled by the mean and deviation of its first `train_rows` rows, with outliers clipped.
template <class Backend>
tk::Tensor<float, Backend> standardize(const tk::Tensor<float, Backend>& raw, int64_t train_rows) {
  const auto seen = raw.narrow(0, 0, train_rows);
  return tk::hardtanh((raw - tk::mean(seen, 0)) / (tk::stddev(seen, 0) + 1e-3), -3, 3);
}

}  // namespace examples
