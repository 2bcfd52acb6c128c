#pragma once

// The types that packs and instruction sets share.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail {

/// N lanes on one instruction set. All the packs of an expression share one, whatever their types.
template <class Isa, int N>
struct Abi {
  using InstructionSetTag = Isa;
  static constexpr int lanes = N;
};

template <class T, class A>
struct Pack;

namespace simd {

/// The operations that need more than the compiler's generic vectors; specialised for each set.
template <class Isa>
struct Instructions;

/// The values are x86's immediates.
enum class Comparison : std::uint8_t { equal = 0, less = 1, less_equal = 2, not_equal = 4 };
enum class Rounding : std::uint8_t { nearest = 8, down = 9, up = 10, toward_zero = 11 };

template <std::size_t Bytes>
using Signed = std::conditional_t<
    Bytes == 1, std::int8_t,
    std::conditional_t<Bytes == 2, std::int16_t, std::conditional_t<Bytes == 4, std::int32_t, std::int64_t>>>;

template <std::size_t Bytes>
using Unsigned = std::make_unsigned_t<Signed<Bytes>>;

template <class T, std::size_t Bytes>
struct VectorOf {
  using Type __attribute__((vector_size(Bytes))) = T;
};

template <class T, std::size_t Bytes>
using Vector = typename VectorOf<T, Bytes>::Type;

template <class V>
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

/// Picks the lanes of an integer vector from those of `a` followed by those of `b`. This avoids
/// `__builtin_shufflevector`, which older versions of nvcc do not know.
template <int... Lanes, class V>
void shuffle(V& result, const V& a, const V& b) {
#if defined(__clang__)
  constexpr int count = sizeof...(Lanes);
  result = V{(Lanes < count ? a : b)[Lanes % count]...};
#else
  result = __builtin_shuffle(a, b, V{Lanes...});
#endif
}

/// 0, 1, 2, ... for the longest pack of T.
template <class T>
struct Counting {
  T values[64 / sizeof(T)]{};

  constexpr Counting() {
    for (std::size_t i = 0; i < 64 / sizeof(T); ++i) {
      values[i] = static_cast<T>(i);
    }
  }
};

/// Fills the first `Bytes` of `vector` from memory, and the rest with zeros.
template <std::size_t Bytes, class V>
void read_bytes(V& vector, const void* source) {
  if constexpr (Bytes == sizeof(V)) {
    vector = static_cast<const Unaligned<V>*>(source)->value;
  } else {
    using Word = Unsigned<Bytes>;
    using Wide = Unsigned < Bytes<4 ? 4 : Bytes>;
    const Vector<Wide, sizeof(V)> words = {static_cast<const Unaligned<Word>*>(source)->value};
    vector = reinterpret_cast<V>(words);
  }
}

/// Writes the first `Bytes` of `vector` to memory.
template <std::size_t Bytes, class V>
void write_bytes(const V& vector, void* destination) {
  if constexpr (Bytes == sizeof(V)) {
    static_cast<Unaligned<V>*>(destination)->value = vector;
  } else {
    using Word = Unsigned<Bytes>;
    const auto words = reinterpret_cast<Vector<Word, sizeof(V)>>(vector);
    static_cast<Unaligned<Word>*>(destination)->value = words[0];
  }
}

/// The same bits as lanes of another type.
template <class U, class T, class A>
Pack<U, A> reinterpret(const Pack<T, A>& x) {
  static_assert(sizeof(U) == sizeof(T), "bit_cast needs element types of the same width");
  Pack<U, A> result;
  result.data = reinterpret_cast<typename Pack<U, A>::Register>(x.data);
  return result;
}

}  // namespace simd
}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
