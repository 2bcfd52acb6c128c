// A loss that the library does not have, written as a formula: value_and_grad gives it and its gradient in one pass.
// Both are checked against a plain loop, and then timed against a copy.
//
//   focal_loss [--device cpu|cuda]

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace {

constexpr double alpha = 0.25;

/// The mean of -a (1 - p)^2 log(p), where p is the probability that the logit gives to the target, -1 or 1, and a is
/// alpha for the positives and 1 - alpha for the rest (Lin et al., ICCV 2017).
template <tk::Expression Logits, tk::Expression Targets>
auto focal_loss(const Logits& logits, const Targets& targets) {
  const auto z = logits * targets;
  return tk::mean(tk::where(targets > 0, -alpha, alpha - 1) * tk::square(1 - tk::sigmoid(z)) * tk::logsigmoid(z));
}

template <class Tensor>
auto loss_and_gradient(const Tensor& logits, const Tensor& targets) {
  return tk::value_and_grad([&](const auto& x) { return focal_loss(x, targets); }, logits);
}

void check_against_loop(const std::vector<float>& logits, const std::vector<float>& targets, double loss,
                        const std::vector<float>& gradient) {
  const auto count = static_cast<double>(logits.size());
  double total = 0, worst = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double a = targets[i] > 0 ? alpha : 1 - alpha;
    const double p = 1 / (1 + std::exp(-static_cast<double>(logits[i] * targets[i])));
    total -= a * (1 - p) * (1 - p) * std::log(p);
    const double slope = targets[i] * a * (1 - p) * (1 - p) * (2 * p * std::log(p) - (1 - p));
    const double error = std::abs(gradient[i] * count - slope);
    if (std::isnan(error) || error > worst) worst = error;
  }
  std::printf("loss %.6f, and %.6f from the loop; derivatives differ by at most %.1e\n", loss, total / count, worst);
  if (!(std::abs(loss - total / count) < 1e-5 && worst < 1e-5)) throw std::runtime_error("the loop disagrees");
}

/// Seconds for one call: the best of a few batches.
template <class Backend, class Work>
double time_of(const Backend& backend, const Work& work) {
  constexpr int batches = 4, calls = 10;
  std::vector<double> seconds(batches);
  for (double& batch : seconds) {
    tk::synchronize(backend);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) work();
    tk::synchronize(backend);
    batch = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return *std::min_element(seconds.begin(), seconds.end()) / calls;
}

void plain_copy(const tk::Tensor<float>& to, const tk::Tensor<float>& from) { to.assign(from); }

#ifdef __CUDACC__
void plain_copy(const tk::Tensor<float, tk::Cuda>& to, const tk::Tensor<float, tk::Cuda>& from) {
  const auto bytes = static_cast<std::size_t>(from.numel()) * sizeof(float);
  const cudaError_t status = cudaMemcpyAsync(to.data(), from.data(), bytes, cudaMemcpyDeviceToDevice);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
#endif

template <class Backend>
void run(const Backend& backend) {
  constexpr int log_count = std::is_same_v<Backend, tk::Cpu> ? 22 : 28;
  constexpr std::int64_t count = std::int64_t{1} << log_count, checked = 1 << 20;
  const tk::Tensor logits = 3 * tk::randn<float>({count}, {.seed = 1}, backend);
  const tk::Tensor targets = tk::where(tk::rand<float>({count}, {.seed = 2}, backend) < 0.1, 1.0, -1.0);

  const auto some_logits = logits.narrow(0, 0, checked), some_targets = targets.narrow(0, 0, checked);
  const auto [loss, gradient] = loss_and_gradient(some_logits, some_targets);
  check_against_loop(some_logits.to_vector(), some_targets.to_vector(), loss.item(), gradient.to_vector());

  // The loss reads two tensors and writes one, where a copy reads one and writes one.
  const double gigabytes = 1e-9 * count * sizeof(float);
  const auto scratch = tk::empty<float>({count}, backend);
  const double copying = 2 * gigabytes / time_of(backend, [&] { plain_copy(scratch, logits); });
  const double seconds = time_of(backend, [&] { loss_and_gradient(logits, targets); });
  std::printf("2^%d logits on %s: %.3f ms, %.0f GB/s, %.0f%% of a copy's bandwidth\n", log_count,
              examples::name_of(backend).c_str(), 1e3 * seconds, 3 * gigabytes / seconds,
              100 * 3 * gigabytes / seconds / copying);
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& arguments) {
    if (!arguments.empty()) throw examples::UsageError("there are no arguments");
    run(backend);
  };
  return examples::run(argc, argv, "focal_loss", body);
}
