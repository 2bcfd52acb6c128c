#pragma once

// Scatter and stream compaction on the CPU. One thread does all the writes in order, so repeated indices give the same
// result on every run.

#include <cstdint>

#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail {

template <class T>
void scatter_dense(const Cpu& /*cpu*/, const Scattering<T>& job) {
  for (std::int64_t i = 0; i < job.count; ++i) job.target[job.offsets[i]] = job.values[i];
}

/// Writes the index of each flag that is set, in rising order.
inline void compact_dense(const Cpu& /*cpu*/, const bool* flags, std::int64_t count, std::int64_t* positions) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (flags[i]) *positions++ = i;
  }
}

}  // namespace tensorkit::detail
