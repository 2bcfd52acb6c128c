#pragma once

// What the programs of cpu_peers.py share. Each prints lines of "row time" for the section that it is given.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <random>
#include <string_view>

namespace peers {

/// The length of the flat workloads, as in workload.hpp.
constexpr std::int64_t n = std::int64_t{1} << 24;
/// Stays in the second-level cache, and is too short for any library's threads.
constexpr std::int64_t in_cache = 16384;
constexpr std::int64_t tiny = 64;

inline std::string_view section_of(int argc, char** argv) { return argc > 1 ? argv[1] : ""; }

template <class T>
void fill(T* values, std::int64_t count, float low = -4, float high = 4) {
  std::minstd_rand engine(static_cast<unsigned>(count));
  std::uniform_real_distribution<float> uniform(low, high);
  std::generate_n(values, count, [&] { return static_cast<T>(uniform(engine)); });
}

/// The time of one call in seconds, for each of several samples, sorted.
template <std::size_t Samples, class Work>
std::array<double, Samples> sorted_times(int calls, const Work& work) {
  std::array<double, Samples> times{};
  for (int warm_up = 0; warm_up < 3; ++warm_up) work();
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      work();
      asm volatile("" ::: "memory");  // or calls could be merged
    }
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(times);
  return times;
}

/// In milliseconds: the median of 7, as in harness.cpp.
void time_large(const char* row, const auto& work) { std::printf("%s %g\n", row, 1e3 * sorted_times<7>(1, work)[3]); }

/// In nanoseconds for each of `elements`: the least of many short samples, which an interruption cannot spoil.
void time_small(const char* row, const char* suffix, std::int64_t elements, const auto& work) {
  const double seconds = sorted_times<300>(elements == 1 ? 1000 : 10, work)[0];
  std::printf("%s%s %g\n", row, suffix, 1e9 * seconds / static_cast<double>(elements));
}

}  // namespace peers
