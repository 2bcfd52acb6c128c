#pragma once

// The part of the harness that is the same for every back end.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "device.hpp"

namespace bench {

struct Result {
  std::string name;
  std::int64_t bytes = 0;  ///< The fewest that the work must move: each input and each output once.
  double ms = 0;
  std::string layout = {};  ///< Of a random case.
  std::string error = {};   ///< Empty if the outputs were right.
};

struct Workload {
  std::string device;
  std::string suite;
  std::string name;
  std::function<void(const Device&, Result&)> run;
};

/// All the workloads, for all devices. Each source file adds its own.
std::vector<Workload>& workloads();

/// For each device, what makes the random cases of a seed.
std::map<std::string, std::function<std::vector<Workload>(std::uint64_t seed)>>& sweeps();

/// About `wanted` indices below `count`, for checking part of an output: both ends, and the rest at random.
std::vector<std::int64_t> sample(std::int64_t count, std::int64_t wanted = 1024);

int thread_count();

/// Splits [0, count) into one range for each thread.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t start, std::int64_t stop)>& body);

/// The sum of term(i) over [0, count). It is threaded, since some references have a billion terms.
double parallel_sum(std::int64_t count, const std::function<double(std::int64_t)>& term);

}  // namespace bench
