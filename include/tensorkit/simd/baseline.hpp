#pragma once

// The instructions of 16-byte generic vectors: SSE2 on x86-64, NEON on AArch64.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/isa.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail::simd {

template <>
struct Instructions<Baseline> {
  static constexpr bool has_bit_masks = false;
  static constexpr bool has_rounding = false;
  static constexpr bool has_half = false;
#if defined(__aarch64__)
  static constexpr bool has_fma = true;
#else
  static constexpr bool has_fma = false;
#endif

  template <class V, class T>
  static void broadcast(V& result, T value) {
    result = value - V{};  // Adding zero would lose the sign of -0.
  }

  /// Hides where `x` came from, so that the compiler cannot fuse or reassociate across it.
  template <class V>
  static void hide(V& x) {
#if defined(__x86_64__)
    asm("" : "+x"(x));
#elif defined(__aarch64__)
    asm("" : "+w"(x));
#else
    asm("" : "+m"(x));
#endif
  }

  /// A non-temporal store to an aligned address. `finish_writes` must follow before another thread reads it.
  template <class V>
  static void write_around_cache(const V& x, void* destination) {
#if defined(__x86_64__)
    asm volatile("movntdq %1, %0" : "=m"(static_cast<Unaligned<V>*>(destination)->value) : "x"(x));
#else
    write_bytes<sizeof(V)>(x, destination);
#endif
  }

  static void finish_writes() {
#if defined(__x86_64__)
    asm volatile("sfence" ::: "memory");
#endif
  }

  template <class T, class A>
  static Pack<T, A> fma(const Pack<T, A>& a, const Pack<T, A>& b, const Pack<T, A>& c) {
#if defined(__aarch64__)
    Pack<T, A> result = c;
    if constexpr (sizeof(T) == 4) {
      asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(result.data) : "w"(a.data), "w"(b.data));
    } else {
      asm("fmla %0.2d, %1.2d, %2.2d" : "+w"(result.data) : "w"(a.data), "w"(b.data));
    }
    return result;
#else
    return (a * b) + c;
#endif
  }

  /// The whole products of the low 32 bits of each lane.
  template <class A>
  static Pack<std::uint64_t, A> multiply_low_halves(const Pack<std::uint64_t, A>& a, const Pack<std::uint64_t, A>& b) {
#if defined(__x86_64__)
    Pack<std::uint64_t, A> result = a;
    asm("pmuludq %1, %0" : "+x"(result.data) : "x"(b.data));
    return result;
#else
    return (a & 0xffffffffU) * (b & 0xffffffffU);
#endif
  }

  template <class T, class A>
  static Pack<T, A> sqrt(const Pack<T, A>& x) {
    Pack<T, A> result = x;
#if defined(__x86_64__)
    if constexpr (sizeof(T) == 4) {
      asm("sqrtps %0, %0" : "+x"(result.data));
    } else {
      asm("sqrtpd %0, %0" : "+x"(result.data));
    }
#elif defined(__aarch64__)
    if constexpr (sizeof(T) == 4) {
      asm("fsqrt %0.4s, %0.4s" : "+w"(result.data));
    } else {
      asm("fsqrt %0.2d, %0.2d" : "+w"(result.data));
    }
#else
    for (int i = 0; i < A::lanes; ++i) {
      result.data[i] = static_cast<T>(__builtin_sqrt(x[i]));
    }
#endif
    return result;
  }

  /// `a < b ? a : b`, so `b` if either is NaN.
  template <class T, class A>
  static Pack<T, A> min(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result = a;
#if defined(__x86_64__)
    if constexpr (std::is_same_v<T, float>) {
      asm("minps %1, %0" : "+x"(result.data) : "x"(b.data));
    } else if constexpr (std::is_same_v<T, double>) {
      asm("minpd %1, %0" : "+x"(result.data) : "x"(b.data));
    } else
#endif
    {
      result.data = a.data < b.data ? a.data : b.data;
    }
    return result;
  }

  /// `a > b ? a : b`, so `b` if either is NaN.
  template <class T, class A>
  static Pack<T, A> max(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result = a;
#if defined(__x86_64__)
    if constexpr (std::is_same_v<T, float>) {
      asm("maxps %1, %0" : "+x"(result.data) : "x"(b.data));
    } else if constexpr (std::is_same_v<T, double>) {
      asm("maxpd %1, %0" : "+x"(result.data) : "x"(b.data));
    } else
#endif
    {
      result.data = b.data < a.data ? a.data : b.data;
    }
    return result;
  }

  /// Lanes of all ones or all zeros, as wide as T.
  template <Comparison C, class T, class A>
  static Pack<Signed<sizeof(T)>, A> compare(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<Signed<sizeof(T)>, A> result;
    using Register = decltype(result.data);
    if constexpr (C == Comparison::equal) {
      result.data = reinterpret_cast<Register>(a.data == b.data);
    } else if constexpr (C == Comparison::less) {
      result.data = reinterpret_cast<Register>(a.data < b.data);
    } else if constexpr (C == Comparison::less_equal) {
      result.data = reinterpret_cast<Register>(a.data <= b.data);
    } else {
      result.data = reinterpret_cast<Register>(a.data != b.data);
    }
    return result;
  }

  template <class M, class T, class A>
  static Pack<T, A> blend(const Pack<M, A>& mask, const Pack<T, A>& a, const Pack<T, A>& b) {
    return reinterpret<T>((mask & reinterpret<M>(a)) | (~mask & reinterpret<M>(b)));
  }

  /// Whether any of the first `Bytes` of a mask is set.
  template <std::size_t Bytes, class V>
  static bool any(const V& mask) {
    const auto words = __builtin_bit_cast(Vector<std::uint64_t, 16>, mask);
    return (Bytes == 16 ? words[0] | words[1] : words[0]) != 0;
  }

  /// Integers of another width: extended by the sign of T, or truncated.
  template <class U, class T, class A>
  static Pack<U, A> resize(const Pack<T, A>& x) {
    if constexpr (sizeof(U) == sizeof(T)) {
      return reinterpret<U>(x);
    } else if constexpr (sizeof(U) > sizeof(T)) {
      using Wider = std::conditional_t<std::is_signed_v<T>, Signed<2 * sizeof(T)>, Unsigned<2 * sizeof(T)>>;
      decltype(x.data) upper = {};
      if constexpr (std::is_signed_v<T>) {
        upper = reinterpret_cast<decltype(upper)>(x.data < upper);
      }
      auto pairs = x.data;
      interleave<T>(pairs, upper);
      Pack<Wider, A> wider;
      wider.data = reinterpret_cast<decltype(wider.data)>(pairs);
      return resize<U>(wider);
    } else {
      return resize<U>(lower_halves<T, A>(x.data, x.data));
    }
  }

  /// The even lanes of `first`, then of `second`.
  template <class T, class V>
  static void even_lanes(V& result, const V& first, const V& second) {
    if constexpr (sizeof(T) == 1) {
      shuffle<0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30>(result, first, second);
    } else if constexpr (sizeof(T) == 2) {
      shuffle<0, 2, 4, 6, 8, 10, 12, 14>(result, first, second);
    } else {
      shuffle<0, 2, 4, 6>(result, first, second);
    }
  }

  /// The lower half of each lane of `first`, then of `second`.
  template <class T, class A, class V>
  static Pack<Unsigned<sizeof(T) / 2>, A> lower_halves(const V& first, const V& second) {
    Pack<Unsigned<sizeof(T) / 2>, A> result;
    using Register = decltype(result.data);
    even_lanes<Unsigned<sizeof(T) / 2>>(result.data, reinterpret_cast<Register>(first),
                                        reinterpret_cast<Register>(second));
    return result;
  }

  /// `static_cast` between 4-byte and 8-byte lanes, of which at least one is floating.
  template <class U, class T, class A>
  static Pack<U, A> cast(const Pack<T, A>& x) {
    Vector<T, A::lanes * sizeof(T)> source;
    write_bytes<sizeof(source)>(x.data, &source);
    const auto converted = __builtin_convertvector(source, Vector<U, A::lanes * sizeof(U)>);
    Pack<U, A> result;
    read_bytes<sizeof(converted)>(result.data, &converted);
    return result;
  }

 private:
  template <class T, class V>
  static void interleave(V& even, const V& odd) {
    if constexpr (sizeof(T) == 1) {
      shuffle<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(even, even, odd);
    } else if constexpr (sizeof(T) == 2) {
      shuffle<0, 8, 1, 9, 2, 10, 3, 11>(even, even, odd);
    } else {
      shuffle<0, 4, 1, 5>(even, even, odd);
    }
  }
};

}  // namespace tensorkit::detail::simd

#if defined(__clang__)
#pragma clang attribute pop
#endif
