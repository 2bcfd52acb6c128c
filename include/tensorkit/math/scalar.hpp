#pragma once

// The math functions for single values, on the host and on the device. Those with a namesake in C
// call the platform's.

#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include <tensorkit/math/traits.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::math {
namespace detail {

/// The unsigned type in which arithmetic on T wraps; anything narrower would be promoted to int.
template <class T>
using Wrapping = simd::Unsigned<sizeof(T) < 4 ? 4 : sizeof(T)>;

template <class T>
inline constexpr T highest = std::numeric_limits<T>::max();

template <class T>
inline constexpr T lowest = std::numeric_limits<T>::lowest();

/// The power of two just above the integer type U; unlike U's maximum, it is exact in T.
template <class U, class T>
inline constexpr T above_range = static_cast<T>((highest<U> >> 1) + 1) * 2;

}  // namespace detail

/// `a` where `mask` is true, otherwise `b`.
template <class T>
  requires(!Packed<T>)
__attribute__((host, device)) T select(bool mask, T a, T b) {
  return mask ? a : b;
}

__attribute__((host, device)) inline bool any(bool mask) { return mask; }
__attribute__((host, device)) inline bool all(bool mask) { return mask; }

/// `static_cast`, except that a float saturates to an integer's range and NaN gives 0.
template <class U, class T>
  requires(!Packed<T>)
__attribute__((host, device)) U convert(T x) {
  if constexpr (std::is_same_v<U, bool>) {
    return x != T{};
#if defined(__CUDA_ARCH__)
  } else if constexpr (std::is_integral_v<U> && std::is_same_v<T, float> && sizeof(U) <= 4) {
    // The GPU's own conversions saturate, and take NaN to 0.
    if constexpr (std::is_unsigned_v<U>)
      return static_cast<U>(::min(__float2uint_rz(x), unsigned{detail::highest<U>}));
    else
      return static_cast<U>(::max(::min(__float2int_rz(x), int{detail::highest<U>}), int{detail::lowest<U>}));
#endif
  } else if constexpr (std::is_integral_v<U> && Real<T>) {
    if (x >= detail::above_range<U, T>) {
      return detail::highest<U>;
    }
    if (x > static_cast<T>(detail::lowest<U>)) {
      return static_cast<U>(x);
    }
    return std::isnan(x) ? U{} : detail::lowest<U>;
  } else if constexpr (std::is_integral_v<U> && !Number<T>) {
    return convert<U>(static_cast<float>(x));
  } else {
    return static_cast<U>(x);
  }
}

template <class U, class T>
  requires(!Packed<T>)
__attribute__((host, device)) U bit_cast(T x) {
  return __builtin_bit_cast(U, x);
}

/// A product that no compiler contracts with a later sum. Integers wrap.
template <Number T>
__attribute__((host, device)) T multiply(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<detail::Wrapping<T>>(a) * static_cast<detail::Wrapping<T>>(b));
  } else {
#if defined(__CUDA_ARCH__)
    if constexpr (std::is_same_v<T, float>) {
      return __fmul_rn(a, b);
    } else {
      return __dmul_rn(a, b);
    }
#else
    T product = a * b;
#if defined(__x86_64__)
    asm("" : "+x"(product));
#elif defined(__aarch64__)
    asm("" : "+w"(product));
#else
    asm("" : "+m"(product));
#endif
    return product;
#endif
  }
}

/// `a * b + c`, rounded once. Integers wrap.
template <Number T>
__attribute__((host, device)) T fma(T a, T b, T c) {
  if constexpr (Real<T>) {
    return std::fma(a, b, c);
  } else {
    return static_cast<T>(static_cast<detail::Wrapping<T>>(multiply(a, b)) + static_cast<detail::Wrapping<T>>(c));
  }
}

template <Number T>
__attribute__((host, device)) bool signbit([[maybe_unused]] T x) {
  if constexpr (std::is_signed_v<T>) {
    return __builtin_bit_cast(detail::simd::Signed<sizeof(T)>, x) < 0;
  } else {
    return false;
  }
}

/// The lowest signed integer wraps to itself.
template <Number T>
__attribute__((host, device)) T abs(T x) {
  if constexpr (Real<T>) {
    return std::fabs(x);
  } else {
    return signbit(x) ? static_cast<T>(0 - static_cast<detail::Wrapping<T>>(x)) : x;
  }
}

template <Number T>
__attribute__((host, device)) bool isnan([[maybe_unused]] T x) {
  if constexpr (Real<T>) {
    return x != x;  // NOLINT(misc-redundant-expression): std::isnan goes through an int on the device
  } else {
    return false;
  }
}

template <Number T>
__attribute__((host, device)) bool isinf([[maybe_unused]] T x) {
  if constexpr (Real<T>) {
    return std::isinf(x);
  } else {
    return false;
  }
}

template <Number T>
__attribute__((host, device)) bool isfinite([[maybe_unused]] T x) {
  if constexpr (Real<T>) {
    return std::isfinite(x);
  } else {
    return true;
  }
}

/// NaN if either is NaN.
template <Number T>
__attribute__((host, device)) T minimum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
  {
    return a < b || isnan(a) ? a : b;
  }
}

/// NaN if either is NaN.
template <Number T>
__attribute__((host, device)) T maximum(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
  {
    return a > b || isnan(a) ? a : b;
  }
}

template <Number T>
__attribute__((host, device)) T floor(T x) {
  if constexpr (Real<T>) {
    return std::floor(x);
  } else {
    return x;
  }
}

template <Number T>
__attribute__((host, device)) T ceil(T x) {
  if constexpr (Real<T>) {
    return std::ceil(x);
  } else {
    return x;
  }
}

template <Number T>
__attribute__((host, device)) T trunc(T x) {
  if constexpr (Real<T>) {
    return std::trunc(x);
  } else {
    return x;
  }
}

/// Ties go to the even neighbour.
template <Number T>
__attribute__((host, device)) T round(T x) {
  if constexpr (Real<T>) {
    return std::rint(x);
  } else {
    return x;
  }
}

template <Real T>
__attribute__((host, device)) T rsqrt(T x) {
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<T, float>) {
    return ::rsqrtf(x);
  } else {
    return ::rsqrt(x);
  }
#else
  return 1 / std::sqrt(x);
#endif
}

template <Real T>
__attribute__((host, device)) T lgamma(T x) {
#if defined(__CUDA_ARCH__)
  return std::lgamma(x);
#else
  int sign = 0;  // std::lgamma writes this to a global, on which threads would race.
  if constexpr (std::is_same_v<T, float>) {
    return ::lgammaf_r(x, &sign);
  } else {
    return ::lgamma_r(x, &sign);
  }
#endif
}

/// x * (1 + erf(sqrt(2) x)).
template <Real T>
__attribute__((host, device)) T times_one_plus_erf(T x) {
  return std::fma(x, std::erf(x * static_cast<T>(std::numbers::sqrt2)), x);
}

// clang-format off
template <Real T> __attribute__((host, device)) T sqrt(T x) { return std::sqrt(x); }
template <Real T> __attribute__((host, device)) T exp(T x) { return std::exp(x); }
template <Real T> __attribute__((host, device)) T exp2(T x) { return std::exp2(x); }
template <Real T> __attribute__((host, device)) T expm1(T x) { return std::expm1(x); }
template <Real T> __attribute__((host, device)) T log(T x) { return std::log(x); }
template <Real T> __attribute__((host, device)) T log2(T x) { return std::log2(x); }
template <Real T> __attribute__((host, device)) T log10(T x) { return std::log10(x); }
template <Real T> __attribute__((host, device)) T log1p(T x) { return std::log1p(x); }
template <Real T> __attribute__((host, device)) T sin(T x) { return std::sin(x); }
template <Real T> __attribute__((host, device)) T cos(T x) { return std::cos(x); }
template <Real T> __attribute__((host, device)) T tan(T x) { return std::tan(x); }
template <Real T> __attribute__((host, device)) T asin(T x) { return std::asin(x); }
template <Real T> __attribute__((host, device)) T acos(T x) { return std::acos(x); }
template <Real T> __attribute__((host, device)) T atan(T x) { return std::atan(x); }
template <Real T> __attribute__((host, device)) T sinh(T x) { return std::sinh(x); }
template <Real T> __attribute__((host, device)) T cosh(T x) { return std::cosh(x); }
template <Real T> __attribute__((host, device)) T tanh(T x) { return std::tanh(x); }
template <Real T> __attribute__((host, device)) T asinh(T x) { return std::asinh(x); }
template <Real T> __attribute__((host, device)) T acosh(T x) { return std::acosh(x); }
template <Real T> __attribute__((host, device)) T atanh(T x) { return std::atanh(x); }
template <Real T> __attribute__((host, device)) T erf(T x) { return std::erf(x); }
template <Real T> __attribute__((host, device)) T erfc(T x) { return std::erfc(x); }
template <Real T> __attribute__((host, device)) T copysign(T a, T b) { return std::copysign(a, b); }
template <Real T> __attribute__((host, device)) T atan2(T a, T b) { return std::atan2(a, b); }
template <Real T> __attribute__((host, device)) T pow(T a, T b) { return std::pow(a, b); }
template <Real T> __attribute__((host, device)) T hypot(T a, T b) { return std::hypot(a, b); }
template <Real T> __attribute__((host, device)) T fmod(T a, T b) { return std::fmod(a, b); }
// clang-format on

}  // namespace tensorkit::math

#pragma GCC diagnostic pop
