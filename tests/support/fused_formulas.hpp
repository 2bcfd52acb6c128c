#pragma once

// Formulas that must take one kernel and no full-size temporary, written as a user would write them.

#include <cstdint>
#include <tuple>

#include <tensorkit/tensorkit.hpp>

namespace testing::formulas {

namespace tk = tensorkit;

auto softmax(const auto& x, int dim = -1) {
  const auto shifted = tk::exp(x - tk::amax(x, dim, tk::keepdim));
  return shifted / tk::sum(shifted, dim, tk::keepdim);
}

auto min_max_scaled(const auto& x) {
  const auto [low, high] = tk::aminmax(x, -1, tk::keepdim);
  return (x - low) / (high - low);
}

/// The new residual, and its RMSNorm.
auto add_and_norm(const auto& x, const auto& residual, const auto& weight) {
  const auto sum = x + residual;
  return std::tuple{sum, sum * tk::rsqrt(tk::mean(tk::square(sum), -1, tk::keepdim) + 1e-6) * weight};
}

/// int8 values, and a scale for each row.
auto quantized(const auto& x) {
  const auto scale = tk::amax(tk::abs(x), -1, tk::keepdim) / 127;
  return std::tuple{tk::cast<std::int8_t>(tk::round(x / scale)), scale};
}

/// The new parameters and moments.
auto adam_step(const auto& p, const auto& m, const auto& v, const auto& grad) {
  const auto new_m = 0.9 * m + 0.1 * grad;
  const auto new_v = 0.999 * v + 0.001 * tk::square(grad);
  return std::tuple{p - 0.01 * new_m / (tk::sqrt(new_v) + 1e-8), new_m, new_v};
}

/// Element j of each row is paired with element j + half.
auto rotary(const auto& x, const auto& cos, const auto& sin) {
  const std::int64_t half = x.size(-1) / 2;
  return x * cos + tk::cat(std::tuple{-x.slice(-1, half), x.slice(-1, 0, half)}, -1) * sin;
}

auto nearest_centroid(const auto& points, const auto& centroids) {
  return tk::argmin(tk::sum(tk::square(points.unsqueeze(1) - centroids), 2), 1);
}

auto accelerations(const auto& positions, const auto& masses) {
  const auto towards = positions - positions.unsqueeze(1);
  const auto inverse = tk::rsqrt(tk::sum(tk::square(towards), 2, tk::keepdim) + 0.25);
  return tk::sum(towards * (masses.unsqueeze(1) * inverse * inverse * inverse), 1);
}

/// Reduces over different dimensions, so it cannot be one kernel.
auto doubly_centred(const auto& x) { return x - tk::mean(x, 0, tk::keepdim) - tk::mean(x, 1, tk::keepdim); }

}  // namespace testing::formulas
