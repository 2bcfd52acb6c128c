// Trains a small convolutional network on the first 4/5 of the rows, and tests it on the rest. Each row is a grey
// picture, as nearly square as its length allows.

#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <tensorkit/convolution.hpp>
#include <tensorkit/optim.hpp>

#include "../dataset.hpp"
#include "../support.hpp"

namespace {

using std::int64_t;

constexpr int epochs = 10;
constexpr int64_t batch = 32, channels = 32;

template <class Var>
Var logits(const Var& pictures, std::span<const Var> p) {
  Var h = pictures;
  for (const std::size_t layer : {0U, 2U}) h = tk::relu(tk::conv2d(h, p[layer], p[layer + 1], 1, 1));
  const Var pooled = tk::max_pool2d(h, 2, 2, 0, 1, true);
  return tk::linear(pooled.view({pooled.size(0), -1}), p[4], p[5]);
}

template <class Backend>
void train(const Backend& backend, const examples::Dataset& data) {
  using Tensor = tk::Tensor<float, Backend>;
  using Var = tk::Var<float, Backend>;
  const int64_t rows = data.features.size(0), train_rows = rows * 4 / 5, length = data.features.size(1);
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  const Tensor raw = data.features.to(backend).view({rows, 1, height, -1});
  const Tensor pictures = (raw - raw.slice(0, 0, train_rows).mean()) / (raw.slice(0, 0, train_rows).std() + 1e-6);
  const auto labels = data.labels.to(backend);

  std::vector<Tensor> parameters;
  const int64_t features = channels * ((height + 1) / 2) * ((length / height + 1) / 2);
  for (const tk::Shape& shape :
       {tk::Shape{channels, 1, 3, 3}, {channels, channels, 3, 3}, {data.labels.max().item() + 1, features}}) {
    parameters.emplace_back(tk::randn<float>(shape, {}, backend) *
                            std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(shape.numel())));
    parameters.push_back(tk::zeros<float>({shape[0]}, backend));
  }

  tk::optim::AdamW optimizer(parameters, {.lr = 2e-3});
  std::vector<float> losses;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const Tensor total = tk::zeros<float>({}, backend);
    for (const auto& chosen : tk::eval(tk::randperm(train_rows, {}, backend)).split(batch)) {
      const auto loss = [&](const auto& p) {
        return tk::cross_entropy(logits<Var>(pictures[chosen], p), labels[chosen]);
      };
      const auto [value, gradients] = tk::value_and_grad(loss, parameters);
      optimizer.step(gradients);
      total += value * chosen.numel();
    }
    losses.push_back(total.item() / static_cast<float>(train_rows));
    std::printf("epoch %2d  loss %.5f\n", epoch, losses.back());
  }

  const Var scores = logits<Var>(pictures.slice(0, train_rows), std::vector<Var>(parameters.begin(), parameters.end()));
  const int64_t correct = (scores.argmax(1) == labels.slice(0, train_rows)).sum().item();
  std::printf("loss=%.5f correct=%" PRId64 "/%" PRId64 "\n", losses.back(), correct, rows - train_rows);
  if (!(losses.back() <= losses[0] / 2))
    throw std::runtime_error("failed to learn: the loss did not fall to half of " + std::to_string(losses[0]));
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& files) {
    train(backend, examples::dataset_from(files));
  };
  return examples::run(argc, argv, "cnn [FEATURES.npy LABELS.npy]", body);
}
