#pragma once

// Euclidean distances between all pairs of two sets of points. As in a matrix product, a back end keeps a tile of the
// result in registers. But it sums the squares of differences, so nothing cancels.

#include <cstdint>
#include <limits>

#include <tensorkit/ir/moment_reducers.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// The result is [batch, rows, columns]. A point is a column, so the sets are [batch, depth, rows] and [batch, depth,
/// columns].
struct DistanceShape {
  /// The least number of points in each set, which is the most that a tile of the CPU takes.
  static constexpr std::int64_t min_points = 32;

  std::int64_t batch;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

template <class V>
struct Distances : DistanceShape {
  const V* a;
  const V* b;
  V* result;

  /// Whether a sum of squares has neither overflowed, nor lost terms that matter to underflow.
  template <class P>
  __attribute__((host, device)) static math::Mask<P> is_safe(const P& total) {
    return total >= P(least_safe) && math::isfinite(total);
  }

  /// One distance by the reducer of `norm`, which keeps the range.
  __attribute__((host, device, noinline)) V carefully(std::int64_t n, std::int64_t row, std::int64_t column) const {
    const RootOfSquares<V> reducer{{}, 1};
    auto state = reducer.identity();
    for (std::int64_t k = n * depth; k < (n + 1) * depth; ++k)
      state = reducer.accumulate(state, a[k * rows + row] - b[k * columns + column]);
    return reducer.finish(state);
  }

 private:
  static constexpr V least_safe = std::numeric_limits<V>::min() / std::numeric_limits<V>::epsilon();
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
