#pragma once

// Resampling along one dimension, which is what interpolation and adaptive pooling do along each in turn. Every element
// of the result reads a few elements of the input, its taps. Their places and weights are small tables, so the formula
// over the whole tensor is only a lookup and a reduction.

#include <cstdint>

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

enum class Filter : std::int64_t { nearest, linear, cubic, box };  // NOLINT(performance-enum-size): no padding

struct Resampling {
  Filter filter;
  std::int64_t from;
  std::int64_t to;
  /// Element i of the result lies at `(i + before) * scale - after` in the input. A box does not use these.
  double scale = 1;
  double before = 0;
  double after = 0;

  std::int64_t taps() const {
    if (filter == Filter::box) return from % to == 0 ? from / to : min(divide_up(from, to) + 1, from);
    return filter == Filter::cubic ? 4 : filter == Filter::linear ? 2 : 1;
  }

  /// The number of times that the nearest neighbours repeat each element, or 0 if that varies.
  std::int64_t copies() const {
    const std::int64_t count = to / from;
    return to % from == 0 && scale == 1 / static_cast<double>(count) ? count : 0;
  }

  struct Tap {
    std::int64_t place;
    double weight;
  };

  /// A tap beyond the input, or beyond its box, reads the nearest element within.
  __attribute__((host, device)) Tap tap(std::int64_t i, std::int64_t number) const {
    if (filter == Filter::box) {
      const std::int64_t start = i * from / to;
      const std::int64_t length = ((i + 1) * from + to - 1) / to - start;
      return number < length ? Tap{start + number, 1 / static_cast<double>(length)} : Tap{start + length - 1, 0};
    }
    const double centre = static_cast<double>(i) + before;
    if (filter == Filter::nearest) {
      // PyTorch multiplies in float, which decides the places that lie on a boundary.
      const bool is_short = from < (1 << 23) && to < (1 << 23);
      return {within(is_short ? static_cast<float>(centre) * static_cast<float>(scale) : centre * scale), 1};
    }
    const double at = math::multiply(centre, scale) - after;
    const double place = math::floor(at) + static_cast<double>(filter == Filter::cubic ? number - 1 : number);
    const double gap = math::abs(at - place);
    if (filter == Filter::linear) return {within(place), 1 - gap};
    constexpr double a = -0.75;  // Keys's cubic convolution, with PyTorch's parameter.
    return {within(place),
            gap <= 1 ? ((a + 2) * gap - (a + 3)) * gap * gap + 1 : (((gap - 5) * gap + 8) * gap - 4) * a};
  }

 private:
  __attribute__((host, device)) std::int64_t within(double place) const {
    return static_cast<std::int64_t>(math::minimum(math::maximum(place, 0.0), static_cast<double>(from - 1)));
  }
};

struct PlaceOfTap {
  Resampling resampling;

  __attribute__((host, device)) std::int64_t operator()(std::int64_t i, std::int64_t number) const {
    return resampling.tap(i, number).place;
  }
};

template <class V>
struct WeightOfTap {
  Resampling resampling;

  __attribute__((host, device)) V operator()(std::int64_t i, std::int64_t number) const {
    return static_cast<V>(resampling.tap(i, number).weight);
  }
};

/// A table for `e`, with a row for each element along `dim` and a column for each tap along a
/// further dimension.
template <class T, class Functor, class E>
auto table_of_taps(const char* op, const Resampling& resampling, const E& e, int dim) {
  // For a small tensor, computing the table again for each tile takes less than a pass of its own.
  constexpr std::int64_t min_stored = 1 << 16;
  const auto table = apply<T>(op, Functor{resampling}, counting(e.dim() + 1, dim, resampling.to, 0, e.backend()),
                              counting(e.dim() + 1, e.dim(), resampling.taps(), 0, e.backend()));
  const bool is_small = e.numel() / resampling.from * resampling.to < min_stored;
  return map_stage<true>(op, table, table.shape(), is_small ? Keep::on_chip : Keep::in_memory);
}

/// `e` with the new extent along `dim`, and the taps of each element along a new last dimension.
template <class E>
auto taps_of(const char* op, const E& e, int dim, const Resampling& resampling) {
  const auto places = table_of_taps<std::int64_t, PlaceOfTap>(op, resampling, e, dim);
  return moved(op, [&](const auto& source) { return reindexed(op, source.unsqueeze(-1), dim, places); }, e);
}

/// A tap of weight 0 adds nothing, even if it is not finite.
struct Weighted : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V weight, V x) const {
    return math::only_where(weight != V(0), math::multiply(weight, x));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V weight, V /*x*/) const {
    return {V(0), (*this)(weight, grad)};
  }
};

/// The weighted sums of the taps, as one slot.
template <class E>
auto filtered(const char* op, const E& e, int dim, const Resampling& resampling) {
  using T = typename E::value_type;
  using V = typename Plain<Compute<T>>::type;
  const auto weights = table_of_taps<V, WeightOfTap<V>>(op, resampling, e, dim);
  return sum_over(op, pointwise_in<T>(op, Weighted{}, weights, taps_of(op, e, dim, resampling)),
                  {1U << e.dim(), false});
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
