#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// A float that rounds to the same narrower value as `value` itself would. Rounding to nearest twice
/// can land on a false tie; rounding to odd first cannot.
template <class T>
__attribute__((host, device)) constexpr float round_to_odd_float(T value) {
  if constexpr (std::is_same_v<T, float> || sizeof(T) <= 2) {
    return static_cast<float>(value);
  } else if constexpr (std::is_integral_v<T>) {
    if constexpr (sizeof(T) == 8) {
      // Fold the bits that a double would drop into the last one that it keeps.
      const auto exact = static_cast<double>(value);
      if ((exact >= 0x1p53 || exact <= -0x1p53) && (value & T{0x7ff}) != 0) {
        value = (value & ~T{0x7ff}) | T{0x800};
      }
    }
    return round_to_odd_float(static_cast<double>(value));
  } else {
    const auto nearest = static_cast<float>(value);
    const bool above = static_cast<T>(nearest) > value;
    const bool below = static_cast<T>(nearest) < value;
    if (!above && !below) {
      return nearest;
    }
    const bool away_from_zero = value > 0 ? above : below;
    const std::uint32_t truncated = __builtin_bit_cast(std::uint32_t, nearest) - (away_from_zero ? 1U : 0U);
    return __builtin_bit_cast(float, truncated | 1U);
  }
}

__attribute__((host, device)) constexpr std::uint16_t float_to_half_bits(float value) {
#if defined(__CUDA_ARCH__)
  if (!__builtin_is_constant_evaluated()) {
    std::uint16_t result = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
  }
#endif
  const auto bits = __builtin_bit_cast(std::uint32_t, value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  std::uint32_t result = 0;
  if (magnitude > 0x7f800000U) {
    result = 0x7e00U | ((magnitude >> 13U) & 0x3ffU);
  } else if (magnitude >= 0x47800000U) {
    result = 0x7c00U;
  } else if (magnitude >= 0x38800000U) {
    result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
  } else {
    // Floats next to 0.5 are as far apart as subnormal halves, so the sum does the rounding.
    result = __builtin_bit_cast(std::uint32_t, __builtin_bit_cast(float, magnitude) + 0.5F) - 0x3f000000U;
  }
  return static_cast<std::uint16_t>(result | ((bits >> 16U) & 0x8000U));
}

__attribute__((host, device)) constexpr float half_bits_to_float(std::uint16_t bits) {
#if defined(__CUDA_ARCH__)
  if (!__builtin_is_constant_evaluated()) {
    float result = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
  }
#endif
  const std::uint32_t magnitude = bits & 0x7fffU;
  const std::uint32_t result = magnitude < 0x400U
                                   ? __builtin_bit_cast(std::uint32_t, static_cast<float>(magnitude) * 0x1p-24F)
                                   : (magnitude << 13U) + (magnitude < 0x7c00U ? 0x38000000U : 0x70000000U);
  return __builtin_bit_cast(float, result | ((bits & 0x8000U) << 16U));
}

__attribute__((host, device)) constexpr std::uint16_t float_to_bfloat16_bits(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if (!__builtin_is_constant_evaluated()) {
    // The conversion of a pair has four times the throughput of a single one.
    std::uint32_t pair = 0;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
    return static_cast<std::uint16_t>(pair);
  }
#endif
  const auto bits = __builtin_bit_cast(std::uint32_t, value);
  // Rounding could carry a NaN into an infinity or a zero.
  const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<std::uint16_t>((nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

}  // namespace detail

// NOLINTBEGIN(readability-identifier-naming): element types are spelled like the built-in ones.

struct bfloat16;

/// IEEE 754 binary16, laid out as CUDA's `__half`. A storage type: arithmetic happens in `float`.
struct half {
  std::uint16_t bits;

  half() = default;

  /// Rounds once, to nearest with ties to even.
  template <class T>
    requires std::is_arithmetic_v<T>
  __attribute__((host, device)) constexpr half(T value)
      : bits(detail::float_to_half_bits(detail::round_to_odd_float(value))) {}

  template <class T>
    requires std::is_same_v<T, bfloat16>
  __attribute__((host, device)) constexpr explicit half(T value) : half(static_cast<float>(value)) {}

  __attribute__((host, device)) static constexpr half from_bits(std::uint16_t pattern) {
    half result{};
    result.bits = pattern;
    return result;
  }

  __attribute__((host, device)) constexpr operator float() const { return detail::half_bits_to_float(bits); }
};

/// The upper half of a `float`, laid out as CUDA's `__nv_bfloat16`. A storage type, like `half`.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;

  /// Rounds once, to nearest with ties to even.
  template <class T>
    requires std::is_arithmetic_v<T>
  __attribute__((host, device)) constexpr bfloat16(T value)
      : bits(detail::float_to_bfloat16_bits(detail::round_to_odd_float(value))) {}

  template <class T>
    requires std::is_same_v<T, half>
  __attribute__((host, device)) constexpr explicit bfloat16(T value) : bfloat16(static_cast<float>(value)) {}

  __attribute__((host, device)) static constexpr bfloat16 from_bits(std::uint16_t pattern) {
    bfloat16 result{};
    result.bits = pattern;
    return result;
  }

  __attribute__((host, device)) constexpr operator float() const {
    return __builtin_bit_cast(float, static_cast<std::uint32_t>(bits) << 16U);
  }
};

namespace detail {

/// The limits that follow from the width of a narrow format's fraction. One without infinities has numbers in their
/// place, and a single NaN above those.
template <class T, unsigned FractionBits, bool HasInfinity = true>
class NarrowLimits {
  static constexpr unsigned sign = 1U << (8 * sizeof(T) - 1);
  static constexpr unsigned unit = 1U << FractionBits;
  static constexpr unsigned bias = sign / unit / 2 - 1;
  static constexpr unsigned beyond = HasInfinity ? sign - unit : sign - 1;

 public:
  static constexpr bool is_specialized = true;
  static constexpr bool is_signed = true;
  static constexpr bool is_integer = false;
  static constexpr bool is_exact = false;
  static constexpr bool is_bounded = true;
  static constexpr bool is_modulo = false;
  static constexpr bool is_iec559 = FractionBits == 10;
  static constexpr bool has_infinity = HasInfinity;
  static constexpr bool has_quiet_NaN = true;
  static constexpr bool has_signaling_NaN = HasInfinity;
  static constexpr auto has_denorm = std::numeric_limits<float>::has_denorm;
  static constexpr bool has_denorm_loss = false;
  static constexpr bool traps = false;
  static constexpr bool tinyness_before = false;
  static constexpr std::float_round_style round_style = std::round_to_nearest;
  static constexpr int radix = 2;
  static constexpr int digits = FractionBits + 1;
  static constexpr int min_exponent = 2 - static_cast<int>(bias);
  static constexpr int max_exponent = bias + (HasInfinity ? 1 : 2);
  // 301 / 1000 stands for log10(2).
  static constexpr int digits10 = (digits - 1) * 301 / 1000;
  static constexpr int max_digits10 = 2 + (digits * 301 / 1000);
  static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;
  static constexpr int max_exponent10 = max_exponent * 301 / 1000;

  __attribute__((host, device)) static constexpr T min() noexcept { return T::from_bits(unit); }
  __attribute__((host, device)) static constexpr T max() noexcept { return T::from_bits(beyond - 1); }
  __attribute__((host, device)) static constexpr T lowest() noexcept { return T::from_bits(sign + beyond - 1); }
  __attribute__((host, device)) static constexpr T denorm_min() noexcept { return T::from_bits(1); }
  __attribute__((host, device)) static constexpr T infinity() noexcept {
    return T::from_bits(HasInfinity ? beyond : 0);
  }
  __attribute__((host, device)) static constexpr T round_error() noexcept { return T::from_bits((bias - 1) * unit); }
  __attribute__((host, device)) static constexpr T epsilon() noexcept {
    return T::from_bits((bias - FractionBits) * unit);
  }
  __attribute__((host, device)) static constexpr T quiet_NaN() noexcept { return T::from_bits(beyond | (unit / 2)); }
  __attribute__((host, device)) static constexpr T signaling_NaN() noexcept {
    return T::from_bits(beyond | (unit / 4));
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace detail
}  // namespace tensorkit

template <>
class std::numeric_limits<tensorkit::half> : public tensorkit::detail::NarrowLimits<tensorkit::half, 10> {};

template <>
class std::numeric_limits<tensorkit::bfloat16> : public tensorkit::detail::NarrowLimits<tensorkit::bfloat16, 7> {};

#pragma GCC diagnostic pop
