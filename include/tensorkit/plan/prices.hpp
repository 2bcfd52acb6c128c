#pragma once

// Rough costs, in instructions, by which the planner weighs computing a value again against storing it.

#include <cstdint>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// About what a GPU, or a core with its vector lanes, runs in the time that it moves one byte.
inline constexpr double instructions_per_byte = 7;

/// The number of distinct elements that a view shows over `domain`, if it is not read at computed addresses.
inline std::int64_t elements_read(const Access& view, const Shape& domain) {
  return reduced_shape(domain, view.broadcast_dims(), true).numel();
}

inline double price_of_reading(const Access& view, const Shape& domain) {
  if (view.source == Access::Source::position) return 0;
  // A formula fetches one element within its reach for each of its own.
  const std::int64_t reach = (view.reach.inner.last + 1) * (view.reach.outer.last + 1);
  const double elements = static_cast<double>(elements_read(view, domain)) * static_cast<double>(reach);
  const auto most = static_cast<double>(domain.numel());
  return instructions_per_byte * view.size * (elements < most ? elements : most);
}

/// A temporary takes memory as well as time, so its write counts for half as much again.
inline double price_of_storing(std::int64_t bytes) { return 1.5 * instructions_per_byte * static_cast<double>(bytes); }

/// A step takes about three instructions for each element besides its formula.
inline double price_of_computing(const StageInfo& info, std::int64_t elements) {
  return (info.cost + 3) * static_cast<double>(elements);
}

}  // namespace tensorkit::detail
