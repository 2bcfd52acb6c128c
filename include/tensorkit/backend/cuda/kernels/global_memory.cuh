#pragma once

// Loads and stores at a global address that is held as an integer. They are written in PTX for two reasons. The
// compiler would split a vector in order to share code with narrower accesses. And with __cvta_global_to_generic,
// nvcc 13.0 can loop for ever as it infers address spaces.

#include <cstdint>
#include <cstring>

#include <tensorkit/core/element.hpp>

namespace tensorkit::detail::cuda {

template <int Bytes>
struct alignas(Bytes) AlignedBytes {
  unsigned char bytes[Bytes];
};

/// Loads 1, 2, 4, 8 or 16 aligned bytes.
template <int Bytes>
__device__ __forceinline__ void load_global(std::uint32_t* word, std::int64_t address) {
#if defined(__CUDA_ARCH__)
  if constexpr (Bytes == 1) {
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(word[0]) : "l"(address));
  } else if constexpr (Bytes == 2) {
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(word[0]) : "l"(address));
  } else if constexpr (Bytes == 4) {
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(word[0]) : "l"(address));
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(address));
  } else {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(address));
  }
#else
  word[0] = 0;
  std::memcpy(word, reinterpret_cast<const AlignedBytes<Bytes>*>(address)->bytes, Bytes);
#endif
}

template <int Bytes>
__device__ __forceinline__ void store_global(const std::uint32_t* word, std::int64_t address) {
#if defined(__CUDA_ARCH__)
  if constexpr (Bytes == 1) {
    asm volatile("st.global.u8 [%0], %1;" ::"l"(address), "r"(word[0]));
  } else if constexpr (Bytes == 2) {
    asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "r"(word[0]));
  } else if constexpr (Bytes == 4) {
    asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(word[0]));
  } else if constexpr (Bytes == 8) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(word[0]), "r"(word[1]));
  } else {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(word[0]), "r"(word[1]), "r"(word[2]),
                 "r"(word[3]));
  }
#else
  std::memcpy(reinterpret_cast<AlignedBytes<Bytes>*>(address)->bytes, word, Bytes);
#endif
}

template <class T>
__device__ __forceinline__ T load_element(std::int64_t address) {
  std::uint32_t words[2] = {};
  load_global<sizeof(T)>(words, address);
  using Bits = SignedOf<sizeof(T)>;
  return __builtin_bit_cast(T, static_cast<Bits>(words[0] | std::uint64_t{words[1]} << 32));
}

template <class T>
__device__ __forceinline__ void store_element(std::int64_t address, T value) {
  const auto bits = static_cast<std::uint64_t>(__builtin_bit_cast(SignedOf<sizeof(T)>, value));
  const std::uint32_t words[] = {static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32)};
  store_global<sizeof(T)>(words, address);
}

}  // namespace tensorkit::detail::cuda
