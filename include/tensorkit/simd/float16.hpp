#pragma once

// Packs of float to and from the bits of half and bfloat16, rounding as core/half.hpp does.

#include <cstdint>

#include <tensorkit/simd/abi.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail::simd {

template <class A>
Pack<float, A> from_half(const Pack<std::uint16_t, A>& narrow) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  if constexpr (Ops::has_half) {
    return Ops::from_half(narrow);
  } else {
    using Bits = Pack<std::int32_t, A>;
    const Bits bits = Ops::template resize<std::int32_t>(narrow);
    const Bits magnitude = bits & 0x7fff;
    const Bits normal = (magnitude << 13) + (magnitude < 0x7c00).select(Bits(0x38000000), Bits(0x70000000));
    const Bits subnormal = reinterpret<std::int32_t>(reinterpret<float>(magnitude | 0x3f000000) - 0.5F);
    return reinterpret<float>((magnitude < 0x400).select(subnormal, normal) | ((bits ^ magnitude) << 16));
  }
}

template <class A>
Pack<std::uint16_t, A> to_half(const Pack<float, A>& x) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  if constexpr (Ops::has_half) {
    return Ops::to_half(x);
  } else {
    using Bits = Pack<std::int32_t, A>;
    const Bits bits = reinterpret<std::int32_t>(x);
    const Bits magnitude = bits & 0x7fffffff;
    const Bits normal = (magnitude - (0x38000000 - 0xfff) + ((magnitude >> 13) & 1)) >> 13;
    const Bits subnormal = reinterpret<std::int32_t>(reinterpret<float>(magnitude) + 0.5F) - 0x3f000000;
    const Bits finite = (magnitude < 0x38800000).select(subnormal, normal);
    const Bits beyond = (magnitude > 0x7f800000).select(Bits(0x7e00), Bits(0x7c00));
    return Ops::template resize<std::uint16_t>((magnitude < 0x47800000).select(finite, beyond) |
                                               ((bits ^ magnitude) >> 16));
  }
}

template <class A>
Pack<float, A> from_bfloat16(const Pack<std::uint16_t, A>& narrow) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  return reinterpret<float>(Ops::template resize<std::uint32_t>(narrow) << 16);
}

/// The nearest bfloat16 is in the upper half of each lane.
template <class A>
Pack<std::uint32_t, A> with_bfloat16_above(const Pack<float, A>& x) {
  const auto bits = reinterpret<std::uint32_t>(x);
  return (x != x).select(bits | 0x400000, bits + 0x7fff + ((bits >> 16) & 1));
}

template <class A>
Pack<std::uint16_t, A> to_bfloat16(const Pack<float, A>& x) {
  using Ops = Instructions<typename A::InstructionSetTag>;
  if constexpr (requires(Pack<std::uint16_t, A> result) { Ops::try_to_bfloat16(x, result); }) {
    if (Pack<std::uint16_t, A> result; Ops::try_to_bfloat16(x, result)) return result;
  }
  const auto halves = with_bfloat16_above(x) >> 16;
  if constexpr (requires { Ops::narrow_exactly(halves); }) {
    return Ops::narrow_exactly(halves);
  } else {
    return Ops::template resize<std::uint16_t>(halves);
  }
}

template <class A>
Pack<float, A> round_to_bfloat16(const Pack<float, A>& x) {
  return reinterpret<float>(with_bfloat16_above(x) & 0xffff0000U);
}

}  // namespace tensorkit::detail::simd

#if defined(__clang__)
#pragma clang attribute pop
#endif
