#pragma once

// A fragment is the N elements that one thread evaluates at once, in registers. Working on several independent elements
// hides the latency of each instruction, amortises the loop's overhead, and allows 16-byte loads and stores.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>

namespace tensorkit::detail::cuda {

template <class T, int N>
struct Fragment {
  T element[N];
};

template <class Op>
concept HasVariants = requires { &Op::variant; };

/// The base of an evaluation context in which each value of a formula is a fragment. It applies ops element by element.
template <int N>
struct FragmentValues {
  using Lanes = FragmentValues;

  template <class T>
  using Value = Fragment<T, N>;

  template <class T>
  __device__ __forceinline__ static Value<T> splat(T value) {
    Value<T> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result.element[i] = value;
    return result;
  }

  template <class Op, class... Ts>
  __device__ __forceinline__ static auto apply(const Op& op, const Value<Ts>&... values) {
    Value<Compute<decltype(op(Ts{}...))>> result;
    // An op may have a fast form without branches, which gives the same bits unless it clears `holds`.
    [[maybe_unused]] bool holds = true;
    if constexpr (requires { Op::without_branches(holds, Ts{}...); }) {
#pragma unroll
      for (int i = 0; i < N; ++i) result.element[i] = Op::without_branches(holds, values.element[i]...);
      if (__builtin_expect(holds, true)) return result;
    }
    // An op may also share its work among neighbouring lanes, as random numbers do.
    if constexpr (N % 4 == 0 && requires { &Op::on_four_lanes; }) {
#pragma unroll
      for (int i = 0; i < N; i += 4) holds = holds && op.on_four_lanes(result.element + i, (values.element + i)...);
      if (holds) return result;
    }
    // Testing the op's run-time variant here lets the compiler remove that test from each element, in both loops.
    if constexpr (HasVariants<Op>) {
      if (op.variant()) {
#pragma unroll
        for (int i = 0; i < N; ++i) result.element[i] = op(values.element[i]...);
        return result;
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) result.element[i] = op(values.element[i]...);
    return result;
  }

  __device__ __forceinline__ static Value<bool> active() { return splat(true); }
};

template <int Size, int N>
inline constexpr int alignment_of = Size * N < chunk_bytes ? Size * N : chunk_bytes;

/// N elements of type T as they lie in memory, held in the 32-bit registers that vector loads and stores move.
template <class T, int N>
struct alignas(alignment_of<sizeof(T), N>) Packed {
  std::uint32_t words[sizeof(T) * N / 4];

  /// Loads the elements from an aligned address in the shared state space.
  __device__ __forceinline__ static Packed load(int address) {
    Packed result;
    constexpr int vector_bytes = alignment_of<sizeof(T), N>;
#pragma unroll
    for (int at = 0; at < static_cast<int>(sizeof(words)); at += vector_bytes)
      load_vector<vector_bytes>(result.words + at / 4, address + at);
    return result;
  }

  __device__ __forceinline__ Fragment<Compute<T>, N> unpack() const {
    Fragment<Compute<T>, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      constexpr int per_word = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
      if constexpr (std::is_same_v<T, bfloat16>) {
        result.element[i] = __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
      } else if constexpr (std::is_same_v<T, bool>) {
        result.element[i] = (words[i / 4] & 0xffU << (i % 4 * 8)) != 0;
      } else if constexpr (sizeof(T) == 8) {
        result.element[i] = math::bit_cast<Compute<T>>(words[2 * i] | std::uint64_t{words[2 * i + 1]} << 32);
      } else {
        using Bits = SignedOf<sizeof(T)>;
        result.element[i] = math::bit_cast<T>(static_cast<Bits>(words[i / per_word] >> (i % per_word * 8 * sizeof(T))));
      }
    }
    return result;
  }

  __device__ __forceinline__ static Packed pack(const Fragment<Compute<T>, N>& values) {
    Packed result{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (OneOf<T, half, bfloat16>) {
        if (i % 2 == 0) result.words[i / 2] = round_pair(values.element[i], values.element[i | 1]);
      } else {
        const auto bits = math::bit_cast<std::make_unsigned_t<SignedOf<sizeof(T)>>>(static_cast<T>(values.element[i]));
        result.words[i * sizeof(T) / 4] |= static_cast<std::uint32_t>(bits) << (i * sizeof(T) % 4 * 8);
        if constexpr (sizeof(T) == 8) result.words[2 * i + 1] = static_cast<std::uint32_t>(bits >> 32);
      }
    }
    return result;
  }

  /// Rounds two floats to 16 bits each, which is one instruction from Ampere on.
  __device__ __forceinline__ static std::uint32_t round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    std::uint32_t pair;
    if constexpr (std::is_same_v<T, half>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
#else
    return T(low).bits | std::uint32_t{T(high).bits} << 16;
#endif
  }
};

}  // namespace tensorkit::detail::cuda
