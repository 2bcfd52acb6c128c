#pragma once

// What a slot remembers of the slices that were taken of its formula. tensor/sliced_values.hpp says why.

#include <cstdint>

namespace tensorkit::detail {

/// One slice along one dimension. A step of 0 stands for none.
struct Slicing {
  std::int32_t start = 0;
  /// The dimension's extent before it was sliced.
  std::int32_t extent = 0;
  /// The cost of the formula that was sliced. One that costs more was built on the slice afterwards.
  std::int16_t cost = 0;
  std::int8_t dim = 0;
  std::int8_t step = 0;

  bool operator==(const Slicing&) const = default;
};

/// A stack that keeps the latest three, as a stencil of three dimensions has.
struct Slicings {
  Slicing latest;
  Slicing earlier[2];

  Slicings pushed(const Slicing& next) const { return {next, {latest, earlier[0]}}; }
  Slicings popped() const { return {earlier[0], {earlier[1], {}}}; }
};

}  // namespace tensorkit::detail
