#pragma once

#include <string>
#include <vector>

#include "harness.hpp"

namespace bench {

/// Prints each result as it comes, since a run may be cut short.
class Report {
 public:
  Report(std::string device, std::string device_name, double copy_bytes_per_ms);

  void add(const Result& result);
  void print_summary(const std::string& suite) const;
  void write_json(const std::string& path) const;
  bool all_correct() const;

 private:
  void print_mean() const;
  void print_percentiles() const;

  /// The speed of the work as a fraction of a copy's.
  double share(const Result& result) const;

  std::string device_;
  std::string device_name_;
  double copy_bytes_per_ms_;
  std::vector<Result> results_;
};

}  // namespace bench
