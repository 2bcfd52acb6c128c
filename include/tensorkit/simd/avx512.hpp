#pragma once

// The instructions of AVX-512; baseline.hpp says what each one does. They repeat those of AVX2 because
// a function's target cannot be a template argument. Comparisons give one bit for each lane.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/baseline.hpp>
#include <tensorkit/simd/isa.hpp>

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)

namespace tensorkit::detail::simd {

template <>
struct Instructions<Avx512> {
  static constexpr bool has_bit_masks = true;
  static constexpr bool has_rounding = true;
  static constexpr bool has_half = true;
  static constexpr bool has_fma = true;

  template <class V, class T>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void broadcast(V& result, T value) {
    result = value - V{};
  }

  template <class V>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void hide(V& x) {
    asm("" : "+v"(x));
  }

  template <class V>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static void write_around_cache(const V& x, void* destination) {
    asm volatile("vmovntdq %1, %0" : "=m"(static_cast<Unaligned<V>*>(destination)->value) : "v"(x));
  }

  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> fma(const Pack<T, A>& a, const Pack<T, A>& b,
                                                                      const Pack<T, A>& c) {
    // GCC keeps an asm that writes into a struct even if nothing reads it, as of the value that a gradient ignores.
    auto sum = a.data;
    if constexpr (sizeof(T) == 4) {
      asm("vfmadd213ps %2, %1, %0" : "+v"(sum) : "v"(b.data), "v"(c.data));
    } else {
      asm("vfmadd213pd %2, %1, %0" : "+v"(sum) : "v"(b.data), "v"(c.data));
    }
    Pack<T, A> result;
    result.data = sum;
    return result;
  }

  template <class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<std::uint64_t, A> multiply_low_halves(
      const Pack<std::uint64_t, A>& a, const Pack<std::uint64_t, A>& b) {
    Pack<std::uint64_t, A> result;
    asm("vpmuludq %2, %1, %0" : "=v"(result.data) : "v"(a.data), "v"(b.data));
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> sqrt(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vsqrtps %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vsqrtpd %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }

  template <Rounding R, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> round(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vrndscaleps %2, %1, %0" : "=v"(result.data) : "v"(x.data), "n"(static_cast<int>(R)));
    } else {
      asm("vrndscalepd %2, %1, %0" : "=v"(result.data) : "v"(x.data), "n"(static_cast<int>(R)));
    }
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> min(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (std::is_integral_v<T>) {
      result.data = a.data < b.data ? a.data : b.data;
    } else if constexpr (sizeof(T) == 4) {
      asm("vminps %2, %1, %0" : "=v"(result.data) : "v"(a.data), "v"(b.data));
    } else {
      asm("vminpd %2, %1, %0" : "=v"(result.data) : "v"(a.data), "v"(b.data));
    }
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> max(const Pack<T, A>& a, const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (std::is_integral_v<T>) {
      result.data = a.data > b.data ? a.data : b.data;
    } else if constexpr (sizeof(T) == 4) {
      asm("vmaxps %2, %1, %0" : "=v"(result.data) : "v"(a.data), "v"(b.data));
    } else {
      asm("vmaxpd %2, %1, %0" : "=v"(result.data) : "v"(a.data), "v"(b.data));
    }
    return result;
  }

  template <class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<float, A> from_half(const Pack<std::uint16_t, A>& x) {
    Pack<float, A> result;
    asm("vcvtph2ps %1, %0" : "=v"(result.data) : "v"(x.data));
    return result;
  }

  template <class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<std::uint16_t, A> to_half(const Pack<float, A>& x) {
    Pack<std::uint16_t, A> result;
    asm("vcvtps2ph $0, %1, %0" : "=v"(result.data) : "v"(x.data));
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<U, A> cast(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (std::is_same_v<T, float> && std::is_same_v<U, double>) {
      asm("vcvtps2pd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (std::is_same_v<T, double> && std::is_same_v<U, float>) {
      asm("vcvtpd2ps %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (std::is_same_v<T, std::int32_t> && std::is_same_v<U, double>) {
      asm("vcvtdq2pd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (std::is_same_v<T, double> && std::is_same_v<U, std::int32_t>) {
      asm("vcvttpd2dq %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      result = Instructions<Baseline>::cast<U>(x);
    }
    return result;
  }

  /// `x` times 2 to the power of `floor(exponent)`, rounded once.
  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> scale(const Pack<T, A>& x,
                                                                        const Pack<T, A>& exponent) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vscalefps %2, %1, %0" : "=v"(result.data) : "v"(x.data), "v"(exponent.data));
    } else {
      asm("vscalefpd %2, %1, %0" : "=v"(result.data) : "v"(x.data), "v"(exponent.data));
    }
    return result;
  }

  /// `x - floor(x)`, but below 1, and 0 for an infinity.
  template <class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<float, A> fraction(const Pack<float, A>& x) {
    Pack<float, A> result;
    asm("vreduceps $9, %1, %0" : "=v"(result.data) : "v"(x.data));
    return result;
  }

  /// `floor(log2(|x|))`, for subnormals, zero and infinity too.
  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> exponent(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vgetexpps %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vgetexppd %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }

  /// `x` scaled into [1, 2): 1 for zero and infinity, and NaN below zero.
  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> significand(const Pack<T, A>& x) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 4) {
      asm("vgetmantps $12, %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vgetmantpd $12, %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }

  /// The entries of a table of 128 bytes that the low bits of `index` choose.
  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> look_up(const T* table,
                                                                          const Pack<Unsigned<sizeof(T)>, A>& index) {
    constexpr std::size_t half_table = 64 / sizeof(T);
    Vector<T, 64> low;
    Vector<T, 64> high;
    read_bytes<64>(low, table);
    read_bytes<64>(high, table + half_table);
    Pack<T, A> result = reinterpret<T>(index);
    // "x" keeps to registers 0 to 15: Clang 19 misnames the others when %g widens a narrow pack.
    if constexpr (sizeof(T) == 4) {
      asm("vpermi2ps %2, %1, %g0" : "+x"(result.data) : "v"(low), "v"(high));
    } else {
      asm("vpermi2pd %2, %1, %g0" : "+x"(result.data) : "v"(low), "v"(high));
    }
    return result;
  }

  /// False on CPUs that lack the instruction, and if a lane is subnormal, which it would take for zero.
  template <class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static bool try_to_bfloat16(const Pack<float, A>& x,
                                                                            Pack<std::uint16_t, A>& result) {
    Unsigned<(A::lanes + 7) / 8> subnormal;
    asm("vfpclassps $32, %1, %0" : "=k"(subnormal) : "v"(x.data));
    if (__builtin_expect(!__builtin_cpu_supports("avx512bf16") || subnormal != 0, 0)) return false;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(result.data) : "v"(x.data));  // volatile stays behind the test
    return true;
  }

  template <Comparison C, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<bool, A> compare(const Pack<T, A>& a, const Pack<T, A>& b) {
    constexpr int predicate = static_cast<int>(C);
    Pack<bool, A> result;
    if constexpr (std::is_same_v<T, float>) {
      asm("vcmpps %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (std::is_same_v<T, double>) {
      asm("vcmppd %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (std::is_signed_v<T> && sizeof(T) == 1) {
      asm("vpcmpb %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (std::is_signed_v<T> && sizeof(T) == 2) {
      asm("vpcmpw %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (std::is_signed_v<T> && sizeof(T) == 4) {
      asm("vpcmpd %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (std::is_signed_v<T> && sizeof(T) == 8) {
      asm("vpcmpq %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (sizeof(T) == 1) {
      asm("vpcmpub %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (sizeof(T) == 2) {
      asm("vpcmpuw %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else if constexpr (sizeof(T) == 4) {
      asm("vpcmpud %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    } else {
      asm("vpcmpuq %3, %2, %1, %0" : "=k"(result.data) : "v"(a.data), "v"(b.data), "n"(predicate));
    }
    return result;
  }

  template <class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<T, A> blend(const Pack<bool, A>& mask, const Pack<T, A>& a,
                                                                        const Pack<T, A>& b) {
    Pack<T, A> result;
    if constexpr (sizeof(T) == 1) {
      asm("vpblendmb %1, %2, %0%{%3%}" : "=v"(result.data) : "v"(a.data), "v"(b.data), "Yk"(mask.data));
    } else if constexpr (sizeof(T) == 2) {
      asm("vpblendmw %1, %2, %0%{%3%}" : "=v"(result.data) : "v"(a.data), "v"(b.data), "Yk"(mask.data));
    } else if constexpr (sizeof(T) == 4) {
      asm("vpblendmd %1, %2, %0%{%3%}" : "=v"(result.data) : "v"(a.data), "v"(b.data), "Yk"(mask.data));
    } else {
      asm("vpblendmq %1, %2, %0%{%3%}" : "=v"(result.data) : "v"(a.data), "v"(b.data), "Yk"(mask.data));
    }
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<U, A> resize(const Pack<T, A>& x) {
    if constexpr (sizeof(U) == sizeof(T)) {
      return reinterpret<U>(x);
    } else if constexpr (sizeof(U) < sizeof(T)) {
      return truncate<U>(x);
    } else if constexpr (std::is_signed_v<T>) {
      return extend_sign<U>(x);
    } else {
      return extend_zero<U>(x);
    }
  }

 private:
  template <class U, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<U, A> extend_sign(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (sizeof(T) == 1 && sizeof(U) == 2) {
      asm("vpmovsxbw %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 4) {
      asm("vpmovsxbd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 8) {
      asm("vpmovsxbq %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 4) {
      asm("vpmovsxwd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 8) {
      asm("vpmovsxwq %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vpmovsxdq %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<U, A> extend_zero(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (sizeof(T) == 1 && sizeof(U) == 2) {
      asm("vpmovzxbw %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 4) {
      asm("vpmovzxbd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 1 && sizeof(U) == 8) {
      asm("vpmovzxbq %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 4) {
      asm("vpmovzxwd %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 2 && sizeof(U) == 8) {
      asm("vpmovzxwq %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vpmovzxdq %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }

  template <class U, class T, class A>
  [[gnu::target("avx512bw,avx512dq,avx512vl")]] static Pack<U, A> truncate(const Pack<T, A>& x) {
    Pack<U, A> result;
    if constexpr (sizeof(T) == 2 && sizeof(U) == 1) {
      asm("vpmovwb %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 4 && sizeof(U) == 1) {
      asm("vpmovdb %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 8 && sizeof(U) == 1) {
      asm("vpmovqb %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 4 && sizeof(U) == 2) {
      asm("vpmovdw %1, %0" : "=v"(result.data) : "v"(x.data));
    } else if constexpr (sizeof(T) == 8 && sizeof(U) == 2) {
      asm("vpmovqw %1, %0" : "=v"(result.data) : "v"(x.data));
    } else {
      asm("vpmovqd %1, %0" : "=v"(result.data) : "v"(x.data));
    }
    return result;
  }
};

}  // namespace tensorkit::detail::simd

#endif
