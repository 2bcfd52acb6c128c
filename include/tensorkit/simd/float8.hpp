#pragma once

// Packs of float to and from the bits of an 8-bit float T, rounding as core/float8.hpp does.

#include <cstdint>

#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/float16.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail::simd {

template <class T, class A>
Pack<float, A> from_float8(const Pack<std::uint8_t, A>& narrow) {
  using Bits = Pack<std::uint16_t, A>;
  const Bits bits = Instructions<typename A::InstructionSetTag>::template resize<std::uint16_t>(narrow);
  if constexpr (T::has_infinity) {
    return from_half(bits << 8);
  } else {
    const Bits magnitude = bits & 0x7f;
    return from_half((bits ^ magnitude) << 8 | (magnitude == T::nan_bits).select(Bits(0x7e00), magnitude << 7)) * 256;
  }
}

/// The nearest value of T, as a float. One more than the greatest stands for infinity. Adding a large power of two
/// rounds away the digits that T lacks.
template <class T, class A>
Pack<float, A> nearest_float8(const Pack<float, A>& x) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  using Bits = Pack<std::int32_t, A>;
  const Bits bits = reinterpret<std::int32_t>(x);
  const auto magnitude =
      Ops::min(reinterpret<float>(Bits(T::ceiling)), reinterpret<float>(bits & 0x7fffffff));  // NaN stays.
  const Bits binade = Ops::max(reinterpret<std::int32_t>(magnitude) & 0x7f800000, Bits(T::least_normal));
  const auto rounder = reinterpret<float>(binade + ((23 - T::fraction_bits) << 23));
  auto sum = magnitude + rounder;
  Ops::hide(sum.data);
  return reinterpret<float>(reinterpret<std::int32_t>(sum - rounder) | (bits & ~0x7fffffff));
}

template <class T, class A>
Pack<float, A> round_to_float8(const Pack<float, A>& x) {
  // Only what stands for infinity overflows.
  return T::has_infinity ? nearest_float8<T>(x) * 0x1p112F * 0x1p-112F : nearest_float8<T>(x);
}

/// Once it is rounded, a value is a half with zeros in its last bits.
template <class T, class A>
Pack<std::uint8_t, A> to_float8(const Pack<float, A>& x) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  const auto bits = to_half(T::has_infinity ? nearest_float8<T>(x) : nearest_float8<T>(x) * 0x1p-8F);
  const auto magnitude = Ops::min((bits & 0x7fff) >> (10 - T::fraction_bits), Pack<std::uint16_t, A>(T::nan_bits));
  return Ops::template resize<std::uint8_t>(magnitude | ((bits >> 8) & 0x80));
}

}  // namespace tensorkit::detail::simd

#if defined(__clang__)
#pragma clang attribute pop
#endif
