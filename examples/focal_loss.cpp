// A loss that the library does not have, written as a formula: value_and_grad gives it and its gradient in one pass.
// The same with its costly part as one op is faster still. Each is checked against a plain loop, and timed against a
// copy.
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

constexpr double alpha = 0.25;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

/// (1 - p)^2 log(p) for p = sigmoid(z), as one op. It takes one exponential, where `sigmoid` and `logsigmoid` take two.
struct FocalTerm : tk::FloatingOp {
  template <class V>
  __attribute__((host, device)) static V log_p(V z, V odds) {
    return tk::math::minimum(z, V(0)) - tk::math::log1p_of_fraction(odds);
  }

  template <class V>
  __attribute__((host, device)) static V miss(V z, V odds) {
    return tk::math::select(z < V(0), V(1), odds) * tk::math::rough_reciprocal(V(1) + odds);
  }

  template <class V>
  __attribute__((host, device)) V operator()(V z) const {
    const V odds = tk::math::exp(-tk::math::abs(z));
    return tk::math::multiply(miss(z, odds) * miss(z, odds), log_p(z, odds));
  }

  template <class V>
  __attribute__((host, device)) V backward(V grad, V y, V z) const {
    const V q = miss(z, tk::math::exp(-tk::math::abs(z)));
    return grad * (q * q * q - V(2) * (V(1) - q) * y);
  }
};

#pragma GCC diagnostic pop

namespace {

/// The mean of -a (1 - p)^2 log(p), where p is the probability that the logit gives to the target, -1 or 1, and a is
/// alpha for the positives and 1 - alpha for the rest (Lin et al., ICCV 2017).
template <tk::Expression Logits, tk::Expression Targets>
auto focal_loss(const Logits& logits, const Targets& targets) {
  const auto z = logits * targets;
  return tk::mean(tk::where(targets > 0, -alpha, alpha - 1) * tk::square(1 - tk::sigmoid(z)) * tk::logsigmoid(z));
}

template <tk::Expression Logits, tk::Expression Targets>
auto focal_loss_by_op(const Logits& logits, const Targets& targets) {
  return tk::mean(tk::where(targets > 0, -alpha, alpha - 1) * tk::map(FocalTerm{}, logits * targets));
}

template <class Loss, class Tensor>
auto loss_and_gradient(const Loss& loss, const Tensor& logits, const Tensor& targets) {
  return tk::value_and_grad([&](const auto& x) { return loss(x, targets); }, logits);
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

template <class Backend, class Loss>
void run(const Backend& backend, const char* form, const Loss& focal) {
  constexpr int log_count = std::is_same_v<Backend, tk::Cpu> ? 22 : 28;
  constexpr std::int64_t count = std::int64_t{1} << log_count, checked = 1 << 20;
  const tk::Tensor logits = 3 * tk::randn<float>({count}, {.seed = 1}, backend);
  const tk::Tensor targets = tk::where(tk::rand<float>({count}, {.seed = 2}, backend) < 0.1, 1.0, -1.0);

  const auto some_logits = logits.narrow(0, 0, checked), some_targets = targets.narrow(0, 0, checked);
  const auto [loss, gradient] = loss_and_gradient(focal, some_logits, some_targets);
  check_against_loop(some_logits.to_vector(), some_targets.to_vector(), loss.item(), gradient.to_vector());

  // The loss reads two tensors and writes one, where a copy reads one and writes one.
  const double gigabytes = 1e-9 * count * sizeof(float);
  const auto scratch = tk::empty<float>({count}, backend);
  const double copying = 2 * gigabytes / time_of(backend, [&] { plain_copy(scratch, logits); });
  const double seconds = time_of(backend, [&] { loss_and_gradient(focal, logits, targets); });
  std::printf("as %s, 2^%d logits on %s: %.3f ms, %.0f GB/s, %.0f%% of a copy's bandwidth\n", form, log_count,
              examples::name_of(backend).c_str(), 1e3 * seconds, 3 * gigabytes / seconds,
              100 * 3 * gigabytes / seconds / copying);
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& arguments) {
    if (!arguments.empty()) throw examples::UsageError("there are no arguments");
    run(backend, "a formula", [](const auto& x, const auto& y) { return focal_loss(x, y); });
    run(backend, "an op", [](const auto& x, const auto& y) { return focal_loss_by_op(x, y); });
  };
  return examples::run(argc, argv, "focal_loss", body);
}
