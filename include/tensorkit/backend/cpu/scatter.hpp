#pragma once

// Scatter, scatter-add and stream compaction on the CPU. One thread does all the writes in order, so repeated indices
// give the same result on every run.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/math/math.hpp>

namespace tensorkit::detail {

template <class T>
void scatter_dense(const Cpu& /*cpu*/, const Scattering<T, T>& job) {
  for (std::int64_t i = 0; i < job.count; ++i) job.target[job.offsets[i]] = job.values[i];
}

/// Floating-point values are added in double, and rounded to T once at the end.
template <class T>
void scatter_add_dense(const Cpu& /*cpu*/, const Scattering<T, Compute<T>>& job) {
  using V = std::conditional_t<Floating<T>, double, Compute<T>>;
  const auto add_to = [&]<class U>(U* totals) {
    for (std::int64_t i = 0; i < job.count; ++i) {
      U& total = totals[job.offsets[i]];
      total = static_cast<U>(math::add(static_cast<V>(total), static_cast<V>(job.values[i])));
    }
  };
  if constexpr (sizeof(V) == sizeof(T)) {
    add_to(job.target);
  } else {
    std::vector<V> totals(job.target, job.target + job.target_size);
    add_to(totals.data());
    for (std::int64_t i = 0; i < job.target_size; ++i)
      job.target[i] = static_cast<T>(totals[static_cast<std::size_t>(i)]);
  }
}

/// Writes the index of each flag that is set, in rising order.
inline void compact_dense(const Cpu& /*cpu*/, const bool* flags, std::int64_t count, std::int64_t* positions) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (flags[i]) *positions++ = i;
  }
}

}  // namespace tensorkit::detail
