#pragma once

// Pack<T, Abi>: SIMD lanes that behave like T.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/half.hpp>
#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/float16.hpp>
#include <tensorkit/simd/float8.hpp>
#include <tensorkit/simd/mask.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

// nvcc does not know `#pragma GCC unroll`, but hands it on. Inside a template, a push and a pop can make it hang.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace tensorkit::detail {

/// `A::lanes` values of T in one register, or in the low part of a 16-byte one. Integers wrap.
/// Fast only when inlined into an entry of isa.hpp.
template <class T, class A>
struct Pack {
  using value_type = T;
  using Instructions = simd::Instructions<typename A::InstructionSetTag>;
  static constexpr int lanes = A::lanes;
  static constexpr std::size_t bytes = sizeof(T) * lanes;
  static_assert(bytes <= A::InstructionSetTag::register_bytes, "a pack must fit in one register");

  using Register = simd::Vector < T, bytes<16 ? 16 : bytes>;

  // `mutable` only because GCC will not keep a const struct of packs in registers otherwise.
  alignas(sizeof(Register)) mutable Register data;

  Pack() = default;
  // A trivial copy would let packs be passed in registers, on which functions of different targets
  // disagree wherever they are not inlined.
  Pack(const Pack& other) : data(other.data) {}
  Pack& operator=(const Pack&) = default;
  ~Pack() = default;

  template <class S>
    requires std::is_arithmetic_v<S>
  Pack(S value) {
    Instructions::broadcast(data, static_cast<T>(value));
  }

  /// Reads `lanes` elements at any alignment. A pack of float also reads narrower floating types.
  template <class S>
  static Pack load(const S* source) {
    static_assert(std::is_same_v<S, T> || is_storage<S>, "a pack loads its own type, or one that computes in it");
    if constexpr (std::is_same_v<S, T>) {
      Pack result;
      simd::read_bytes<bytes>(result.data, source);
      return result;
    } else if constexpr (OneOf<S, half, bfloat16>) {
      Pack<std::uint16_t, A> narrow;
      simd::read_bytes<bytes / 2>(narrow.data, source);
      if constexpr (std::is_same_v<S, half>) {
        return simd::from_half(narrow);
      } else {
        return simd::from_bfloat16(narrow);
      }
    } else if constexpr (OneOf<S, float8_e4m3fn, float8_e5m2>) {
      return simd::from_float8<S>(Pack<std::uint8_t, A>::load(reinterpret_cast<const std::uint8_t*>(source)));
    } else {
      return generate([&](int lane) { return source[lane]; });
    }
  }

  /// Writes `lanes` elements at any alignment. A pack of float also rounds to narrower floating types.
  /// With `bypass`, a pack of 16 bytes or more goes around the cache, and must be aligned to its size.
  template <class S>
  void store(S* destination, bool bypass = false) const {
    static_assert(std::is_same_v<S, T> || is_storage<S>, "a pack stores its own type, or one that computes in it");
    if constexpr (std::is_same_v<S, T>) {
      if constexpr (bytes >= 16) {
        if (bypass) return Instructions::write_around_cache(data, destination);
      }
      simd::write_bytes<bytes>(data, destination);
    } else if constexpr (std::is_same_v<S, half>) {
      simd::to_half(*this).store(reinterpret_cast<std::uint16_t*>(destination), bypass);
    } else if constexpr (std::is_same_v<S, bfloat16>) {
      simd::to_bfloat16(*this).store(reinterpret_cast<std::uint16_t*>(destination), bypass);
    } else if constexpr (OneOf<S, float8_e4m3fn, float8_e5m2>) {
      simd::to_float8<S>(*this).store(reinterpret_cast<std::uint8_t*>(destination), bypass);
    } else {
      for (int lane = 0; lane < lanes; ++lane) destination[lane] = static_cast<S>((*this)[lane]);
    }
  }

  /// The pack whose lane i is `lane(i)`, called in order.
  template <class F>
  static Pack generate(F&& lane) {
    T values[bytes / sizeof(T)];
    // Unrolled, the lanes meet in a register; reading them back from memory would stall.
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      values[i] = static_cast<T>(lane(i));
    }
    return load(&values[0]);
  }

  /// 0, 1, 2, ...
  static Pack iota() { return load(&counting.values[0]); }

  T operator[](int lane) const { return data[lane]; }

  /// A pack whose first `Count` lanes are this one's next `Count`. The others hold nothing of use.
  template <int Count>
  [[nodiscard]] Pack moved_down() const {
    constexpr int k = Count * int{sizeof(T)} / 8;
    auto words = reinterpret_cast<simd::Vector<std::uint64_t, sizeof(Register)>>(data);
    if constexpr (k == 0) {
      words = words >> (8 * Count * sizeof(T));
    } else if constexpr (sizeof(Register) == 16) {
      simd::shuffle<1, 0>(words, words, words);
    } else if constexpr (sizeof(Register) == 32) {
      simd::shuffle<k, 1 ^ k, 2 ^ k, 3 ^ k>(words, words, words);
    } else {
      simd::shuffle<k, 1 ^ k, 2 ^ k, 3 ^ k, 4 ^ k, 5 ^ k, 6 ^ k, 7 ^ k>(words, words, words);
    }
    Pack result;
    result.data = reinterpret_cast<Register>(words);
    return result;
  }

  friend Pack operator+(const Pack& a, const Pack& b) {
    Pack result;
    result.data = reinterpret_cast<Register>(reinterpret_cast<Wrapping>(a.data) + reinterpret_cast<Wrapping>(b.data));
    return result;
  }

  friend Pack operator-(const Pack& a, const Pack& b) {
    Pack result;
    result.data = reinterpret_cast<Register>(reinterpret_cast<Wrapping>(a.data) - reinterpret_cast<Wrapping>(b.data));
    return result;
  }

  friend Pack operator-(const Pack& a) {
    Pack result;
    result.data = reinterpret_cast<Register>(-reinterpret_cast<Wrapping>(a.data));
    return result;
  }

  /// Never contracted with a later sum, so that a product has one value wherever it appears.
  friend Pack operator*(const Pack& a, const Pack& b) {
    Pack result;
    result.data = reinterpret_cast<Register>(reinterpret_cast<Wrapping>(a.data) * reinterpret_cast<Wrapping>(b.data));
    if constexpr (std::is_floating_point_v<T>) {
      Instructions::hide(result.data);
    }
    return result;
  }

  /// For integers the divisor must not be 0, nor -1 under the lowest value.
  friend Pack operator/(const Pack& a, const Pack& b) {
    if constexpr (std::is_floating_point_v<T>) {
      Pack result;
      result.data = a.data / b.data;
      return result;
    } else {
      return generate([&](int i) { return a[i] / b[i]; });
    }
  }

  friend Pack operator%(const Pack& a, const Pack& b) { return a - (a / b * b); }

  friend Pack operator&(const Pack& a, const Pack& b) {
    Pack result;
    result.data = a.data & b.data;
    return result;
  }

  friend Pack operator|(const Pack& a, const Pack& b) {
    Pack result;
    result.data = a.data | b.data;
    return result;
  }

  friend Pack operator^(const Pack& a, const Pack& b) {
    Pack result;
    result.data = a.data ^ b.data;
    return result;
  }

  friend Pack operator~(const Pack& a) {
    Pack result;
    result.data = ~a.data;
    return result;
  }

  /// Counts must be less than the width of T.
  friend Pack operator<<(const Pack& a, const Pack& b) {
    Pack result;
    result.data = reinterpret_cast<Register>(reinterpret_cast<Wrapping>(a.data) << reinterpret_cast<Wrapping>(b.data));
    return result;
  }

  friend Pack operator>>(const Pack& a, const Pack& b) {
    Pack result;
    result.data = a.data >> b.data;
    return result;
  }

  friend Pack& operator+=(Pack& a, const Pack& b) { return a = a + b; }
  friend Pack& operator-=(Pack& a, const Pack& b) { return a = a - b; }
  friend Pack& operator*=(Pack& a, const Pack& b) { return a = a * b; }
  friend Pack& operator/=(Pack& a, const Pack& b) { return a = a / b; }

  friend Pack<bool, A> operator==(const Pack& a, const Pack& b) { return compare<simd::Comparison::equal>(a, b); }
  friend Pack<bool, A> operator!=(const Pack& a, const Pack& b) { return compare<simd::Comparison::not_equal>(a, b); }
  friend Pack<bool, A> operator<(const Pack& a, const Pack& b) { return compare<simd::Comparison::less>(a, b); }
  friend Pack<bool, A> operator<=(const Pack& a, const Pack& b) { return compare<simd::Comparison::less_equal>(a, b); }
  friend Pack<bool, A> operator>(const Pack& a, const Pack& b) { return b < a; }
  friend Pack<bool, A> operator>=(const Pack& a, const Pack& b) { return b <= a; }

 private:
  using Wrapping =
      simd::Vector<std::conditional_t<std::is_integral_v<T>, simd::Unsigned<sizeof(T)>, T>, sizeof(Register)>;

  template <class S>
  static constexpr bool is_storage = NarrowFloat<S> && std::is_same_v<T, Compute<S>>;

  static constexpr simd::Counting<T> counting{};

  template <simd::Comparison C>
  static Pack<bool, A> compare(const Pack& a, const Pack& b) {
    return Pack<bool, A>::template compare<C>(a, b);
  }
};

}  // namespace tensorkit::detail

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

#if defined(__clang__)
#pragma clang attribute pop
#endif
