// Trains softmax regression on the first 4/5 of the rows, and tests it on the rest. The gradient and the Adam update
// are one `assign`, which on the GPU is captured once and replayed as a CUDA graph.
//
//   softmax_regression [FEATURES.npy LABELS.npy] [--device cpu|cuda]

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>

#include <tensorkit/tensorkit.hpp>

#include "dataset.hpp"
#include "support.hpp"

namespace {

using std::int64_t;

constexpr int steps = 200;
constexpr double rate = 0.02, beta1 = 0.9, beta2 = 0.999, eps = 1e-8;

template <class Backend>
struct Parameter {
  Parameter(const tk::Shape& shape, const Backend& backend)
      : value(tk::zeros<float>(shape, backend)), mean(tk::zeros_like(value)), power(tk::zeros_like(value)) {}

  /// The three members after Adam's step number `step`, lazily.
  template <class Gradient, class Step>
  auto stepped(const Gradient& gradient, const Step& step) const {
    const auto new_mean = tk::lerp(gradient, mean, beta1);
    const auto new_power = tk::lerp(tk::square(gradient), power, beta2);
    const auto spread = tk::sqrt(new_power / (1 - tk::pow(beta2, step))) + eps;
    return std::make_tuple(value - rate * new_mean / (1 - tk::pow(beta1, step)) / spread, new_mean, new_power);
  }

  tk::Tensor<float, Backend> value, mean, power;
};

template <class Work>
void repeat(const tk::Cpu& /*cpu*/, int count, const Work& work) {
  for (int i = 0; i < count; ++i) work();
}

#ifdef __CUDACC__
void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// Plans `work` once, into a graph. A replay costs the host one launch.
template <class Work>
void repeat(const tk::Cuda& gpu, int count, const Work& work) {
  tk::synchronize(gpu);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const std::shared_ptr<void> stream_owner(stream, cudaStreamDestroy);
  const tk::StreamGuard guard{stream};

  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  check(cudaStreamEndCapture(stream, &graph));
  const std::shared_ptr<void> graph_owner(graph, cudaGraphDestroy);

  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph, 0));
  const std::shared_ptr<void> replay_owner(replay, cudaGraphExecDestroy);
  for (int i = 0; i < count; ++i) check(cudaGraphLaunch(replay, stream));
  tk::synchronize(gpu);
}
#endif

template <class Backend>
void train(const Backend& backend, const examples::Dataset& data) {
  const int64_t rows = data.features.size(0), columns = data.features.size(1);
  const int64_t train_rows = rows * 4 / 5, test_rows = rows - train_rows;
  const int64_t classes = tk::max(data.labels).item() + 1;
  std::printf("%" PRId64 " classes, %" PRId64 " features, %" PRId64 " training rows, on %s\n", classes, columns,
              train_rows, examples::name_of(backend).c_str());
  const auto features = examples::standardize(data.features.to(backend), train_rows);
  const auto labels = data.labels.to(backend);

  const auto logits = [](const auto& x, const auto& w, const auto& b) { return tk::sum(x.unsqueeze(1) * w, 2) + b; };
  const auto loss = [&](const auto& w, const auto& b) {
    return tk::cross_entropy(logits(features.narrow(0, 0, train_rows), w, b), labels.narrow(0, 0, train_rows));
  };

  const Parameter<Backend> w({classes, columns}, backend), b({classes}, backend);
  // A tensor, since a graph would replay a scalar unchanged.
  const auto step = tk::ones<float>({}, backend);
  const float first_loss = loss(w.value, b.value).item();
  repeat(backend, steps, [&] {
    const auto [dw, db] = tk::grad(loss, w.value, b.value);
    tk::assign(tk::tie(w.value, w.mean, w.power, b.value, b.mean, b.power, step), w.stepped(dw, step),
               b.stepped(db, step), step + 1);
  });

  const float last_loss = loss(w.value, b.value).item();
  const auto guesses = tk::argmax(logits(features.narrow(0, train_rows, test_rows), w.value, b.value), 1);
  const int64_t correct = tk::count_nonzero(guesses == labels.narrow(0, train_rows, test_rows)).item();
  std::printf("loss=%.5f correct=%" PRId64 "/%" PRId64 "\n", last_loss, correct, test_rows);
  if (!(last_loss <= first_loss / 2)) {
    throw std::runtime_error("failed to learn: the loss did not fall to half of " + std::to_string(first_loss));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& files) {
    train(backend, examples::dataset_from(files));
  };
  return examples::run(argc, argv, "softmax_regression [FEATURES.npy LABELS.npy]", body);
}
