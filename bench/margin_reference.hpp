#pragma once

#include <algorithm>
#include <cstdint>

#include "harness.hpp"
#include "host_copy.hpp"

namespace bench {

/// Checks the mean margin loss over `count` elements. `x` and `y` must have been fetched whole.
inline void check_margin_loss(const HostCopy<float>& loss, const HostCopy<float>& x, const HostCopy<float>& y,
                              std::int64_t count) {
  const double sum = parallel_sum(count, [&](std::int64_t i) { return std::max(1 - x[i] * y[i], 0.0); });
  loss.expect(0, sum / static_cast<double>(count), 4);
}

inline void check_margin_gradient(const HostCopy<float>& dx, const HostCopy<float>& x, const HostCopy<float>& y,
                                  std::int64_t count) {
  for (const std::int64_t i : sample(count)) dx.expect(i, x[i] * y[i] < 1 ? -y[i] / static_cast<double>(count) : 0);
}

}  // namespace bench
