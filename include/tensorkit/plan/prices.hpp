#pragma once

// Rough costs, in instructions, by which the planner weighs computing a value again against storing it.

#include <bit>
#include <cstdint>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// About what a GPU, or a core with its vector lanes, runs in the time that it moves one byte.
inline constexpr double instructions_per_byte = 7;

/// A formula of this many instructions is stored rather than computed at other elements too.
inline constexpr int min_stored_cost = 40;

/// No value is stored by choice that has more elements than this many of the largest tensor. The pairs of an N-body sum
/// may well not fit in memory.
inline constexpr std::int64_t max_growth = 4;

/// The number of distinct elements that a view shows over `domain`, if it is not read at computed addresses.
inline std::int64_t elements_read(const Access& view, const Shape& domain) {
  return reduced_shape(domain, view.broadcast_dims(), true).numel();
}

/// The same for any view. A formula fetches one element within its reach for each of its own.
inline std::int64_t elements_reached(const Access& view, const Shape& domain) {
  const std::int64_t reach = (view.reach.inner.last + 1) * (view.reach.outer.last + 1);
  const std::int64_t elements = elements_read(view, domain);
  return elements <= domain.numel() / reach ? elements * reach : domain.numel();
}

/// Whether a formula is worth storing, rather than computing at other elements too. It is differentiated apart for each
/// tracked slot.
constexpr bool is_costly_to_move(const Outline& outline, std::uint32_t tracked) {
  return (outline.cost + 2 * outline.slots) * max(std::popcount(tracked), 1) >= min_stored_cost;
}

/// Whether an expression has far more elements than anything that it reads, as a table of pairs does.
[[gnu::noinline]] inline bool outgrows_its_slots(const FormulaData& data, int count) {
  std::int64_t largest = 0;
  for (const Binding* slot = data.slots; slot != data.slots + count; ++slot) {
    if (slot->source != Access::Source::position) largest = max(largest, elements_reached(*slot, data.shape));
  }
  return varying_shape(data.shape, data.slots, count).numel() / max_growth > largest;
}

inline double price_of_reading(const Access& view, const Shape& domain) {
  if (view.source == Access::Source::position) return 0;
  return instructions_per_byte * view.size * static_cast<double>(elements_reached(view, domain));
}

/// A temporary takes memory as well as time, so its write counts for half as much again.
inline double price_of_storing(std::int64_t bytes) { return 1.5 * instructions_per_byte * static_cast<double>(bytes); }

/// Besides its formula, a step takes a few instructions for each element, and more to read each slot or to fetch it.
inline double price_of_computing(const StageInfo& info, std::int64_t elements) {
  const double reading = 1.5 * info.outline.slots + 6 * std::popcount(info.structure.simply_indexed);
  return (info.cost + 3 + reading) * static_cast<double>(elements);
}

/// How many times as long the steps of a pass take for being many. Their values crowd the chip, so each step runs on
/// few elements at a time. A pass of a dozen steps reaches the limit, as measured on an H100.
inline double slowdown_of_steps(int count) { return count < 12 ? 1 + count / 6.0 : 3; }

}  // namespace tensorkit::detail
