#pragma once

// Scatters, histograms and stream compaction on the CPU. Each element of a target is written by one thread in order, so
// repeated indices give the same result on every run.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <tensorkit/backend/cpu/keys.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// The checks of the keys have thrown already, so none is negative.
template <class T>
void scatter_dense(const Cpu& /*cpu*/, const Scattering<T>& job) {
  cpu::for_each_key(job.keys, job.count, job.rows, job.width, [job](std::int64_t i) {
    if (job.width == 1) {
      job.target[job.keys[i]] = job.values[i];
    } else {
      std::copy_n(job.values + i * job.width, job.width, job.target + job.keys[i] * job.width);
    }
  });
}

/// Combines single values with their targets.
template <class V>
void combine_dense(const Cpu& /*cpu*/, const Scattering<V>& job, Combination combine) {
  cpu::for_each_key(job.keys, job.count, job.rows, 1, [job, combine](std::int64_t i) {
    job.target[job.keys[i]] = combine(job.target[job.keys[i]], job.values[i]);
  });
}

/// Each range of the elements has a table of its own, as long as it is much longer than that.
template <class T, class BinOf>
void count_dense(const Cpu& /*cpu*/, const Counting<T, BinOf>& job) {
  const std::int64_t least = max(cpu::tuning::min_parallel_elements, cpu::tuning::counts_for_each_bin * job.bins);
  const std::int64_t range = max(divide_up(job.count, cpu::tuning::wanted_tasks), least);
  const std::int64_t ranges = max(divide_up(job.count, range), 1);
  std::vector<std::int64_t> more(static_cast<std::size_t>((ranges - 1) * job.bins));
  cpu::for_each_index(job.bins, [counts = job.counts](std::int64_t bin) { counts[bin] = 0; });
  if constexpr (requires { BinOf::is_identity; } && std::is_same_v<T, std::int64_t>) {
    if (ranges == 1)
      return cpu::for_each_key(job.elements, job.count, job.bins, 1,
                               [job](std::int64_t i) { ++job.counts[job.elements[i]]; });
  }
  cpu::for_each_task(ranges, job.count, [=, others = more.data()](std::int64_t r) {
    const Counting<T, BinOf> own = job;  // The counts cannot alias a local copy.
    std::int64_t* const counts = r == 0 ? own.counts : others + (r - 1) * own.bins;
    for (std::int64_t i = r * range, last = min(i + range, own.count); i < last; ++i) {
      if (const std::int64_t bin = own.bin_of(own.elements[i]); bin >= 0) ++counts[bin];
    }
  });
  for (const std::int64_t* counts = more.data(); counts != more.data() + more.size(); counts += job.bins) {
    for (std::int64_t bin = 0; bin < job.bins; ++bin) job.counts[bin] += counts[bin];
  }
}

/// Writes the index of each of the `found` flags that are set, in rising order. A branch would often be mispredicted.
inline void compact_dense(const Cpu& /*cpu*/, const bool* flags, std::int64_t /*count*/, std::int64_t* positions,
                          std::int64_t found) {
  for (std::int64_t i = 0, next = 0; next < found; ++i) {
    positions[next] = i;
    next += flags[i] ? 1 : 0;
  }
}

}  // namespace tensorkit::detail
