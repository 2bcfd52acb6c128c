#pragma once

// The instructions of AVX2; baseline.hpp says what each one does. Assembly stands in for intrinsics
// because one statement serves every register width, and <immintrin.h> is slow to compile.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/baseline.hpp>
#include <tensorkit/simd/isa.hpp>

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)

namespace tensorkit::detail::simd {

template <>
struct Instructions<Avx2> {
  static constexpr bool has_bit_masks = false;
  static constexpr bool has_rounding = true;
  static constexpr bool has_half = true;
  static constexpr bool has_fma = true;

  template <class V, class T>
  [[gnu::target("avx2,fma")]] static void broadcast(V& result, T value) {
    result = value - V{};
  }

  template <class V>
  [[gnu::target("avx2,fma")]] static void hide(V& x) {
    asm("" : "+x"(x));
  }

  template <class V>
  [[gnu::target("avx2,fma")]] static void write_around_cache(const V& x, void* destination) {
    asm volatile("vmovntdq %1, %0" : "=m"(static_cast<Unaligned<V>*>(destination)->value) : "x"(x));
  }

  template <class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<T, A> fma(const Pack<T, A>& a, const Pack<T, A>& b, const Pack<T, A>& c) {
    // GCC keeps an asm that writes into a struct even if nothing reads it, as of the value that a gradient ignores.
    auto sum = a.data;
#if !defined(__clang__)  // which would put every addend in memory
    // There are too few registers for the coefficients of long formulas.
    if constexpr (sizeof(T) == 4) {
      asm("vfmadd213ps %2, %1, %0" : "+x"(sum) : "x"(b.data), "xm"(c.data));
    } else {
      asm("vfmadd213pd %2, %1, %0" : "+x"(sum) : "x"(b.data), "xm"(c.data));
    }
#else
    if constexpr (sizeof(T) == 4) {
      asm("vfmadd213ps %2, %1, %0" : "+x"(sum) : "x"(b.data), "x"(c.data));
    } else {
      asm("vfmadd213pd %2, %1, %0" : "+x"(sum) : "x"(b.data), "x"(c.data));
    }
#endif
    Pack<T, A> result;
    result.data = sum;
    return result;
  }

  template <class A>
  [[gnu::target("avx2,fma")]] static Pack<std::uint64_t, A> multiply_low_halves(const Pack<std::uint64_t, A>& a,
                                                                                const Pack<std::uint64_t, A>& b) {
    Pack<std::uint64_t, A> result;
    asm("vpmuludq %2, %1, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data));
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<T, A> sqrt(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vsqrtps %1, %0" : "=x"(result.data) : "x"(x.data));
    } else {
      asm("vsqrtpd %1, %0" : "=x"(result.data) : "x"(x.data));
    }
    return result;
  }

  template <Rounding R, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<T, A> round(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vroundps %2, %1, %0" : "=x"(result.data) : "x"(x.data), "n"(static_cast<int>(R)));
    } else {
      asm("vroundpd %2, %1, %0" : "=x"(result.data) : "x"(x.data), "n"(static_cast<int>(R)));
    }
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<T, A> min(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (std::is_integral_v<T>) {
      result.data = a.data < b.data ? a.data : b.data;
    } else if constexpr (sizeof(T) == 4) {
      asm("vminps %2, %1, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data));
    } else {
      asm("vminpd %2, %1, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data));
    }
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<T, A> max(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (std::is_integral_v<T>) {
      result.data = a.data > b.data ? a.data : b.data;
    } else if constexpr (sizeof(T) == 4) {
      asm("vmaxps %2, %1, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data));
    } else {
      asm("vmaxpd %2, %1, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data));
    }
    return result;
  }

  template <class A>
  [[gnu::target("avx2,f16c")]] static Pack<float, A> from_half(const Pack<std::uint16_t, A>& x) {
    Pack<float, A> result;
    asm("vcvtph2ps %1, %0" : "=x"(result.data) : "x"(x.data));
    return result;
  }

  template <class A>
  [[gnu::target("avx2,f16c")]] static Pack<std::uint16_t, A> to_half(const Pack<float, A>& x) {
    Pack<std::uint16_t, A> result;
    asm("vcvtps2ph $0, %1, %0" : "=x"(result.data) : "x"(x.data));
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<U, A> cast(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (std::is_same_v<T, float> && std::is_same_v<U, double>) {
      asm("vcvtps2pd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (std::is_same_v<T, double> && std::is_same_v<U, float>) {
      asm("vcvtpd2ps %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (std::is_same_v<T, std::int32_t> && std::is_same_v<U, double>) {
      asm("vcvtdq2pd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (std::is_same_v<T, double> && std::is_same_v<U, std::int32_t>) {
      asm("vcvttpd2dq %1, %0" : "=x"(result.data) : "x"(x.data));
    } else {
      result = Instructions<Baseline>::cast<U>(x);
    }
    return result;
  }

  template <Comparison C, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<Signed<sizeof(T)>, A> compare(const Pack<T, A>& a, const Pack<T, A>& b) {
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
  [[gnu::target("avx2,fma")]] static Pack<T, A> blend(const Pack<M, A>& mask, const Pack<T, A>& a,
                                                      const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (std::is_integral_v<T>) {
      asm("vpblendvb %3, %1, %2, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data), "x"(mask.data));
    } else {
      asm("vblendvps %3, %1, %2, %0" : "=x"(result.data) : "x"(a.data), "x"(b.data), "x"(mask.data));
    }
    return result;
  }

  template <std::size_t Bytes, class V>
  [[gnu::target("avx2,fma")]] static bool any(const V& mask) {
    std::uint32_t signs = 0;
    asm("vpmovmskb %1, %0" : "=r"(signs) : "x"(mask));
    return (signs << (32 - Bytes)) != 0;
  }

  template <class U, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<U, A> resize(const Pack<T, A>& x) {
    if constexpr (sizeof(U) > sizeof(T) && std::is_signed_v<T>) {
      return extend_sign<U>(x);
    } else if constexpr (sizeof(U) > sizeof(T)) {
      return extend_zero<U>(x);
    } else if constexpr (sizeof(U) < sizeof(T) && sizeof(x.data) == 32) {
      struct Halves {
        Vector<std::uint64_t, 16> first, second;
      };
      const auto [first, second] = __builtin_bit_cast(Halves, x.data);
      return Instructions<Baseline>::resize<U>(Instructions<Baseline>::lower_halves<T, A>(first, second));
    } else {
      return Instructions<Baseline>::resize<U>(x);
    }
  }

  /// `resize` of values that fit, which needs no masking.
  template <class A>
    requires(A::lanes == 8)
  [[gnu::target("avx2,fma")]] static Pack<std::uint16_t, A> narrow_exactly(const Pack<std::uint32_t, A>& x) {
    decltype(Pack<std::uint16_t, A>::data) packed;
    asm("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(packed) : "x"(x.data));
    Pack<std::uint16_t, A> result;
    result.data = packed;
    return result;
  }

 private:
  template <class U, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<U, A> extend_sign(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (sizeof(T) == 1 && sizeof(U) == 2) {
      asm("vpmovsxbw %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 4) {
      asm("vpmovsxbd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 8) {
      asm("vpmovsxbq %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 4) {
      asm("vpmovsxwd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 8) {
      asm("vpmovsxwq %1, %0" : "=x"(result.data) : "x"(x.data));
    } else {
      asm("vpmovsxdq %1, %0" : "=x"(result.data) : "x"(x.data));
    }
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx2,fma")]] static Pack<U, A> extend_zero(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (sizeof(T) == 1 && sizeof(U) == 2) {
      asm("vpmovzxbw %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 4) {
      asm("vpmovzxbd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 8) {
      asm("vpmovzxbq %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 4) {
      asm("vpmovzxwd %1, %0" : "=x"(result.data) : "x"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 8) {
      asm("vpmovzxwq %1, %0" : "=x"(result.data) : "x"(x.data));
    } else {
      asm("vpmovzxdq %1, %0" : "=x"(result.data) : "x"(x.data));
    }
    return result;
  }
};

}  // namespace tensorkit::detail::simd

#endif
