#include "harness.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <numeric>
#include <random>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace bench {

std::map<std::string, const Device*>& devices() {
  static std::map<std::string, const Device*> all;
  return all;
}

std::vector<Workload>& workloads() {
  static std::vector<Workload> all;
  return all;
}

std::map<std::string, std::function<std::vector<Workload>(std::uint64_t seed)>>& sweeps() {
  static std::map<std::string, std::function<std::vector<Workload>(std::uint64_t seed)>> all;
  return all;
}

double median_ms(const Device& device, const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < 3; ++i) {
    call();
    device.wait();
  }
  const int calls = device.calls_per_sample();
  std::array<double, 7> samples{};
  for (double& ms : samples) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) call();
    device.wait();
    ms = std::chrono::duration<double, std::milli>(Clock::now() - start).count() / calls;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

std::vector<std::int64_t> sample(std::int64_t count, std::int64_t wanted) {
  std::vector<std::int64_t> indices(static_cast<std::size_t>(std::min(count, wanted)));
  std::iota(indices.begin(), indices.end(), 0);
  if (count <= wanted) return indices;
  std::mt19937_64 generator(static_cast<std::uint64_t>(count));
  std::uniform_int_distribution<std::int64_t> anywhere(0, count - 1);
  for (std::int64_t& index : indices) {
    if (index >= wanted - wanted / 4) {
      index += count - wanted;
    } else if (index >= wanted / 4) {
      index = anywhere(generator);
    }
  }
  return indices;
}

int thread_count() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t start, std::int64_t stop)>& body) {
  const int parts = thread_count();
#ifdef _OPENMP
#pragma omp parallel for schedule(static)
#endif
  for (int part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts);
}

double parallel_sum(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  std::atomic<double> total{0};
  parallel_for(count, [&](std::int64_t start, std::int64_t stop) {
    double sum = 0;
    for (std::int64_t i = start; i < stop; ++i) sum += term(i);
    total += sum;
  });
  return total;
}

}  // namespace bench
