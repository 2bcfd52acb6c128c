#pragma once

#include <cmath>
#include <cstdint>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// Makes a sum the same in any order: it keeps 84 bits below the largest term, in integers with room for 2^35 terms.
class FixedPoint {
 public:
  static constexpr int limbs = 3;

  struct Limbs {
    std::int64_t of[limbs];
  };

  /// `largest` is the greatest magnitude among the terms, and is finite.
  __attribute__((host, device)) explicit FixedPoint(double largest) { std::frexp(largest, &exponent_); }

  __attribute__((host, device)) Limbs split(double term) const {
    Limbs parts{};
    double rest = std::ldexp(term, -exponent_);
    for (std::int64_t& part : parts.of) {
      const double whole = std::trunc(rest * radix);
      part = static_cast<std::int64_t>(whole);
      rest = rest * radix - whole;
    }
    return parts;
  }

  __attribute__((host, device)) double join(const std::int64_t (&sums)[limbs]) const {
    double scaled = 0;
    for (const std::int64_t sum : sums) scaled = scaled * radix + static_cast<double>(sum);
    return std::ldexp(scaled, exponent_ - limbs * bits);
  }

 private:
  static constexpr int bits = 28;
  static constexpr double radix = 1 << bits;

  int exponent_ = 0;
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
