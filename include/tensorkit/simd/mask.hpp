#pragma once

// Pack<bool>: the result of every comparison.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/avx2.hpp>
#include <tensorkit/simd/avx512.hpp>
#include <tensorkit/simd/baseline.hpp>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail {

/// One bit for each lane where the CPU has mask registers. Elsewhere a register of all-ones or
/// all-zeros lanes as wide as the widest type of the Abi, whose comparisons then need no conversion.
template <class A>
struct Pack<bool, A> {
  using value_type = bool;
  using Instructions = simd::Instructions<typename A::InstructionSetTag>;
  static constexpr int lanes = A::lanes;

 private:
  static constexpr bool bits = Instructions::has_bit_masks;
  static constexpr std::size_t count = lanes;
  static constexpr std::size_t lane_bytes = A::InstructionSetTag::register_bytes / count;
  using Lane = simd::Signed<lane_bytes>;
  using Bytes = Pack<std::uint8_t, A>;

 public:
  using Register = std::conditional_t<bits, simd::Unsigned<(count + 7) / 8>,
                                      simd::Vector<Lane, count * sizeof(Lane) < 16 ? 16 : count * sizeof(Lane)>>;

  alignas(sizeof(Register)) mutable Register data;  // For `mutable` and the copy, see Pack<T, A>.

  Pack() = default;
  Pack(const Pack& other) : data(other.data) {}
  Pack& operator=(const Pack&) = default;
  ~Pack() = default;

  template <class S>
    requires std::is_arithmetic_v<S>
  Pack(S value) {
    const int fill = value != S{} ? -1 : 0;
    if constexpr (bits) {
      data = static_cast<Register>(fill);
    } else {
      Instructions::broadcast(data, static_cast<Lane>(fill));
    }
  }

  /// One byte for each lane.
  static Pack load(const bool* source) { return Bytes::load(reinterpret_cast<const std::uint8_t*>(source)) != 0; }

  void store(bool* destination, bool bypass = false) const {
    ones<std::uint8_t>().store(reinterpret_cast<std::uint8_t*>(destination), bypass);
  }

  template <class F>
  static Pack generate(F&& lane) {
    return Bytes::generate([&](int i) { return static_cast<bool>(lane(i)); }) != 0;
  }

  static Pack iota() { return Bytes::iota() != 0; }

  bool operator[](int lane) const {
    if constexpr (bits) {
      return ((std::uint64_t{data} >> lane) & 1U) != 0;
    } else {
      return data[lane] != 0;
    }
  }

  template <simd::Comparison C, class T>
  static Pack compare(const Pack<T, A>& a, const Pack<T, A>& b) {
    if constexpr (bits) {
      return Instructions::template compare<C>(a, b);
    } else {
      Pack result;
      result.data = Instructions::template resize<Lane>(Instructions::template compare<C>(a, b)).data;
      Instructions::hide(result.data);  // GCC would turn logic on masks into slower blends.
      return result;
    }
  }

  /// `a` in the lanes that are set, `b` in the others.
  template <class T>
  [[nodiscard]] Pack<T, A> select(const Pack<T, A>& a, const Pack<T, A>& b) const {
    if constexpr (std::is_same_v<T, bool>) {
      return (*this && a) || (!*this && b);
    } else if constexpr (bits) {
      return Instructions::blend(*this, a, b);
    } else {
      return Instructions::blend(widened<T>(), a, b);
    }
  }

  /// 1 in the lanes that are set, 0 in the others.
  template <class T>
  [[nodiscard]] Pack<T, A> ones() const {
    if constexpr (bits) {
      return select(Pack<T, A>(1), Pack<T, A>(0));
    } else {
      return simd::reinterpret<T>(widened<T>() & simd::reinterpret<simd::Signed<sizeof(T)>>(Pack<T, A>(1)));
    }
  }

  [[nodiscard]] bool any() const {
    if constexpr (bits) {
      return (data & (~std::uint64_t{0} >> (64 - count))) != 0;
    } else {
      return Instructions::template any<count * sizeof(Lane)>(data);
    }
  }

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

  friend Pack operator!(const Pack& a) {
    Pack result;
    result.data = static_cast<Register>(~a.data);
    return result;
  }

  friend Pack operator&&(const Pack& a, const Pack& b) { return a & b; }
  friend Pack operator||(const Pack& a, const Pack& b) { return a | b; }
  friend Pack operator==(const Pack& a, const Pack& b) { return !(a ^ b); }
  friend Pack operator!=(const Pack& a, const Pack& b) { return a ^ b; }
  friend Pack operator<(const Pack& a, const Pack& b) { return !a && b; }
  friend Pack operator<=(const Pack& a, const Pack& b) { return !a || b; }
  friend Pack operator>(const Pack& a, const Pack& b) { return b < a; }
  friend Pack operator>=(const Pack& a, const Pack& b) { return b <= a; }

 private:
  template <class T>
  [[nodiscard]] Pack<simd::Signed<sizeof(T)>, A> widened() const {
    Pack<Lane, A> own;
    own.data = data;
    return Instructions::template resize<simd::Signed<sizeof(T)>>(own);
  }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
