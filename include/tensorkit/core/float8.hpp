#pragma once

// The two 8-bit floats of the Open Compute Project, with PyTorch's names and rounding.

#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/core/half.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// A storage type, like `half`. With 3 bits of fraction it has no infinities, and saturates.
template <unsigned FractionBits>
struct Float8 {
  static constexpr unsigned fraction_bits = FractionBits;
  static constexpr bool has_infinity = FractionBits == 2;
  static constexpr unsigned bias = (1U << (6 - FractionBits)) - 1;
  static constexpr unsigned nan_bits = 0x7f;
  /// These are the bits of floats: the one that all greater ones round as, the least that is normal here, and one whose
  /// neighbours are as far apart as the subnormals are here.
  static constexpr std::uint32_t ceiling = has_infinity ? 0x47800000U : 0x43e00000U;
  static constexpr std::uint32_t least_normal = (128 - bias) << 23U;
  static constexpr std::uint32_t subnormal_rounder = (151 - bias - FractionBits) << 23U;

  std::uint8_t bits;

  Float8() = default;

  /// Rounds once, to nearest with ties to even.
  template <class T>
    requires std::is_arithmetic_v<T>
  __attribute__((host, device)) constexpr Float8(T value) : bits(bits_of(round_to_odd_float(value))) {}

  template <class T>
    requires(std::is_class_v<T> && std::is_convertible_v<T, float>)
  __attribute__((host, device)) constexpr explicit Float8(T value) : Float8(static_cast<float>(value)) {}

  __attribute__((host, device)) static constexpr Float8 from_bits(std::uint8_t pattern) {
    Float8 result{};
    result.bits = pattern;
    return result;
  }

  /// Both formats are a half with fewer bits, but for the bias and the NaN of the one without infinities.
  __attribute__((host, device)) constexpr operator float() const {
    if constexpr (has_infinity) {
      return half_bits_to_float(static_cast<std::uint16_t>(bits << 8U));
    } else {
      const unsigned magnitude = bits & 0x7fU;
      const unsigned wide = (bits ^ magnitude) << 8U | (magnitude == nan_bits ? 0x7e00U : magnitude << 7U);
      return half_bits_to_float(static_cast<std::uint16_t>(wide)) * 256;
    }
  }

 private:
  __attribute__((host, device)) static constexpr std::uint8_t bits_of(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    if (!__builtin_is_constant_evaluated()) {
      std::uint16_t pair = 0;
      if constexpr (has_infinity) {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
        pair += fabsf(value) >= 61440 ? 1 : 0;  // The instruction stops at the number before infinity.
      } else {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
      }
      return static_cast<std::uint8_t>(pair);
    }
#endif
    constexpr unsigned dropped = 23 - FractionBits;
    const auto all = __builtin_bit_cast(std::uint32_t, value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    std::uint32_t result = nan_bits;
    if (magnitude < least_normal) {
      const float sum = __builtin_bit_cast(float, magnitude) + __builtin_bit_cast(float, subnormal_rounder);
      result = __builtin_bit_cast(std::uint32_t, sum) - subnormal_rounder;
    } else if (magnitude <= 0x7f800000U) {
      const std::uint32_t rebiased = (magnitude < ceiling ? magnitude : ceiling) - ((127 - bias) << 23U);
      result = (rebiased + ((1U << (dropped - 1)) - 1) + ((rebiased >> dropped) & 1U)) >> dropped;
    }
    return static_cast<std::uint8_t>(result | ((all >> 24U) & 0x80U));
  }
};

}  // namespace detail

// NOLINTBEGIN(readability-identifier-naming): element types are spelled like the built-in ones.

/// 4 bits of exponent and 3 of fraction, laid out as CUDA's `__nv_fp8_e4m3`. Anything beyond ±448 rounds to that.
using float8_e4m3fn = detail::Float8<3>;

/// The upper byte of a `half`, laid out as CUDA's `__nv_fp8_e5m2`.
using float8_e5m2 = detail::Float8<2>;

// NOLINTEND(readability-identifier-naming)

}  // namespace tensorkit

template <>
class std::numeric_limits<tensorkit::float8_e4m3fn>
    : public tensorkit::detail::NarrowLimits<tensorkit::float8_e4m3fn, 3, false> {};

template <>
class std::numeric_limits<tensorkit::float8_e5m2> : public tensorkit::detail::NarrowLimits<tensorkit::float8_e5m2, 2> {
};

#pragma GCC diagnostic pop
