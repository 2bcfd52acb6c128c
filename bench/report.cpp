#include "report.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iomanip>
#include <stdexcept>
#include <utility>

namespace bench {

Report::Report(std::string device, std::string device_name, double copy_bytes_per_ms)
    : device_(std::move(device)), device_name_(std::move(device_name)), copy_bytes_per_ms_(copy_bytes_per_ms) {
  std::printf("%s, copy %.0f GB/s\n", device_name_.c_str(), copy_bytes_per_ms_ / 1e6);
  std::printf("%-32s%7s%12s%8s\n", "workload", "MB", "ms", "share");
}

void Report::add(const Result& result) {
  results_.push_back(result);
  std::printf("%-32s%7.0f%12.3f%7.0f%%", result.name.c_str(), static_cast<double>(result.bytes) / 1e6, result.ms,
              100 * share(result));
  if (!result.layout.empty()) std::printf("  %s", result.layout.c_str());
  if (!result.error.empty()) std::printf("  FAILED: %s", result.error.c_str());
  std::printf("\n");
  std::fflush(stdout);
}

void Report::print_summary(const std::string& suite) const {
  std::puts(all_correct() ? "All results are right." : "Some workloads FAILED.");
  if (all_correct() && suite == "workloads") print_mean();
  if (all_correct() && suite == "sweep") print_percentiles();
}

void Report::print_percentiles() const {
  std::vector<double> shares;
  shares.reserve(results_.size());
  for (const Result& result : results_) shares.push_back(100 * share(result));
  std::ranges::sort(shares);
  std::printf("Share of %zu cases: median %.0f%%, 5th percentile %.0f%%, worst %.0f%%\n", shares.size(),
              shares[(shares.size() - 1) / 2], shares[(shares.size() - 1) / 20], shares[0]);
}

void Report::print_mean() const {
  double log_sum = 0;
  int count = 0;
  for (const Result& result : results_) {
    // The first is bound by arithmetic, and the others repeat another row.
    const std::string& name = result.name;
    if (name == "nearest_centroid_f32" || name == "softmax_spelled_out_4096_bf16" || name == "margin_backward_f32") {
      continue;
    }
    log_sum += std::log(share(result));
    ++count;
  }
  if (count > 1) {
    std::printf("Geometric mean share of %d memory-bound workloads: %.0f%%\n", count, 100 * std::exp(log_sum / count));
  }
}

void Report::write_json(const std::string& path) const {
  std::ofstream file(path);
  file << "{\n \"device\": " << std::quoted(device_) << ",\n \"name\": " << std::quoted(device_name_)
       << ",\n \"threads\": " << thread_count() << ",\n \"copy_bytes_per_ms\": " << copy_bytes_per_ms_
       << ",\n \"rows\": {";
  const char* separator = "\n  ";
  for (const Result& result : results_) {
    file << separator << std::quoted(result.name) << ": {\"bytes\": " << result.bytes << ", \"ms\": " << result.ms
         << ", \"share\": " << share(result) << ", \"layout\": " << std::quoted(result.layout)
         << ", \"correct\": " << std::boolalpha << result.error.empty() << "}";
    separator = ",\n  ";
  }
  file << "\n }\n}\n";
  file.close();
  if (!file) throw std::runtime_error("cannot write '" + path + "'");
}

bool Report::all_correct() const {
  return std::ranges::all_of(results_, [](const Result& result) { return result.error.empty(); });
}

double Report::share(const Result& result) const {
  return result.ms > 0 ? static_cast<double>(result.bytes) / result.ms / copy_bytes_per_ms_ : 0;
}

}  // namespace bench
