#pragma once

// interpolate, which resamples each spatial dimension in turn.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include <tensorkit/ops/resampling.hpp>
#include <tensorkit/ops/shape.hpp>
#include <tensorkit/ops/spatial.hpp>
#include <tensorkit/tensor/dims.hpp>

namespace tensorkit {

enum class InterpolateMode : std::uint8_t { nearest, nearest_exact, linear, bilinear, trilinear, bicubic, area };

/// One factor for all spatial dimensions, or a braced list with one for each.
struct ScaleFactor {
  ScaleFactor() = default;
  ScaleFactor(double factor) : list{factor} {}
  ScaleFactor(std::initializer_list<double> factors) : list(factors) {}

  std::vector<double> list;
};

struct InterpolateOptions {
  detail::ByName by_name = detail::ByName();
  /// Exactly one of these two must be given.
  PerDim size = {};
  ScaleFactor scale_factor = {};
  InterpolateMode mode = InterpolateMode::nearest;
  /// Whether the centres of the first and last elements line up, and not their outer edges.
  bool align_corners = false;
};

namespace detail {

inline constexpr const char* interpolate_op = "interpolate";

inline Filter filter_of(const InterpolateOptions& options, const Shape& shape) {
  using enum InterpolateMode;
  const InterpolateMode mode = options.mode;
  const bool has_one_rank = mode != nearest && mode != nearest_exact && mode != area;
  const int rank = mode == linear ? 3 : mode == trilinear ? 5 : 4;
  if (shape.size() < 3 || shape.size() > 5)
    fail<ShapeError>(interpolate_op, "shape ", shape, " is not [batch, channels] and 1 to 3 spatial dimensions");
  if (has_one_rank && shape.size() != rank)
    fail<ShapeError>(interpolate_op, "this mode takes an input of rank ", rank, ", not of shape ", shape);
  if (options.align_corners && !has_one_rank)
    fail<ValueError>(interpolate_op, "align_corners is only for the linear and cubic modes");
  if (options.size.empty() == options.scale_factor.list.empty())
    fail<ValueError>(interpolate_op, "give either a size or a scale_factor");
  return mode == area ? Filter::box : mode == bicubic ? Filter::cubic : has_one_rank ? Filter::linear : Filter::nearest;
}

inline Resampling resampling_along(const InterpolateOptions& options, const Shape& shape, int dim) {
  Resampling result{filter_of(options, shape), shape[dim], 0};
  const std::vector<double>& factors = options.scale_factor.list;
  const auto from = static_cast<double>(shape[dim]);
  if (factors.empty()) {
    result.to = options.size.get(interpolate_op, "the size", dim - 2, shape.size() - 2, 1);
    result.scale = from / static_cast<double>(result.to);
  } else if (factors.size() == 1 || std::ssize(factors) == shape.size() - 2) {
    const double factor = factors[factors.size() == 1 ? 0 : static_cast<std::size_t>(dim - 2)];
    result.to = math::convert<std::int64_t>(from * factor);
    result.scale = 1 / factor;
  } else {
    fail<ValueError>(interpolate_op, factors.size(), " scale factors do not fit shape ", shape);
  }
  if (result.from == 0 || result.to < 1)
    fail<ShapeError>(interpolate_op, "dimension ", dim, " of shape ", shape, " cannot be resampled to ", result.to);
  check_shape(interpolate_op, {result.from, result.to});
  if (result.from == result.to) {
    result.scale = 1;
  } else if (options.align_corners) {
    result.scale = result.to > 1 ? (from - 1) / static_cast<double>(result.to - 1) : 0;
  } else if (options.mode != InterpolateMode::nearest) {
    result.before = result.after = 0.5;
  }
  return result;
}

}  // namespace detail

/// Resamples the spatial dimensions of [batch, channels, ...]. Integers and bools take only the nearest modes.
template <Expression E>
auto interpolate(const E& e, const InterpolateOptions& options) {
  using namespace detail;
  constexpr const char* op = interpolate_op;
  constexpr bool is_floating = Floating<typename E::value_type>;
  const bool only_picks = filter_of(options, e.shape()) == Filter::nearest;
  if (!only_picks && !is_floating) fail<ValueError>(op, "this mode needs floating values: use cast<float>(x)");

  // Along the last dimension each element is a lookup of its own, so that one is resampled while the tensor is
  // smallest.
  Shape dims;
  for (const bool grows : {false, true}) {
    for (int k = 2; k < e.dim(); ++k) {
      const int d = grows ? e.dim() + 1 - k : k;
      const std::int64_t to = resampling_along(options, e.shape(), d).to;
      if (grows ? to > e.size(d) : to < e.size(d)) dims.push_back(d);
    }
  }
  if (dims.empty()) dims.push_back(2);

  const auto step = [&](const auto& x, std::int64_t number) {
    const auto d = static_cast<int>(dims[number]);
    const Resampling resampling = resampling_along(options, e.shape(), d);
    const auto picked = [&] { return staged(op, taps_of(op, x, d, resampling).squeeze(-1)); };
    if constexpr (is_floating) {
      return either(only_picks, picked, [&] { return filtered(op, x, d, resampling); });
    } else {
      return picked();
    }
  };

  // Nearest neighbours at a whole factor are copies side by side, which take one pass and no table.
  Repetition copies;
  bool are_copies = only_picks;
  for (int d = 0; d < e.dim() && are_copies; ++d) {
    const std::int64_t count = d < 2 ? 1 : resampling_along(options, e.shape(), d).copies();
    are_copies = count > 0;
    copies.add(op, e.size(d), count, true);
  }
  return either(are_copies, [&] { return copies.of(op, e); }, [&] { return iterated(e, dims.size(), step); });
}

}  // namespace tensorkit
