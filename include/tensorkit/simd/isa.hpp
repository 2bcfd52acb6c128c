#pragma once

// Instruction sets, and the choice among them at run time.

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace tensorkit::detail {

/// What every CPU of the architecture has: SSE2 on x86-64, NEON on AArch64.
struct Baseline {
  static constexpr int register_bytes = 16;
};

/// AVX2 with FMA and F16C.
struct Avx2 {
  static constexpr int register_bytes = 32;
};

/// AVX-512 F, BW, DQ and VL.
struct Avx512 {
  static constexpr int register_bytes = 64;
};

enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

/// The best instruction set that this CPU and its operating system support.
inline InstructionSet supported_instruction_set() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  __builtin_cpu_init();  // A static initialiser may get here before the runtime's own has run.
  // Every CPU with these two has F16C, which older Clangs cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? InstructionSet::avx512 : InstructionSet::avx2;
  }
#endif
  return InstructionSet::baseline;
}

/// `best`, or the set called `name` if that is lower. A null or unknown name changes nothing.
inline InstructionSet lower_instruction_set(InstructionSet best, const char* name) {
  if (name != nullptr && std::strcmp(name, "baseline") == 0) {
    return InstructionSet::baseline;
  }
  if (name != nullptr && std::strcmp(name, "avx2") == 0 && best > InstructionSet::avx2) {
    return InstructionSet::avx2;
  }
  return best;
}

/// The instruction set in use: the best supported, lowered by the environment's TENSORKIT_ISA.
[[gnu::noinline]] inline InstructionSet instruction_set() {
  static const InstructionSet chosen = lower_instruction_set(supported_instruction_set(), std::getenv("TENSORKIT_ISA"));
  return chosen;
}

inline constexpr int max_register_bytes = Avx512::register_bytes;

/// The width of the instruction set in use.
inline int register_bytes() { return Baseline::register_bytes << static_cast<int>(instruction_set()); }

// Code between an entry and the instructions carries no target of its own, and is only fast once
// inlined into the entry. GCC's `flatten` does that all the way down, and `gnu::always_inline` would
// defeat it. Clang's reaches one call deep, so for Clang alone that code must be `always_inline`.

template <class Body, class... Args>
[[gnu::flatten]] void baseline_entry(Args... args) {
  Body::template run<Baseline>(static_cast<Args&&>(args)...);
}

#if defined(__x86_64__)
template <class Body, class... Args>
[[gnu::target("avx2,fma,f16c"), gnu::flatten]] void avx2_entry(Args... args) {
  Body::template run<Avx2>(static_cast<Args&&>(args)...);
}

template <class Body, class... Args>
[[gnu::target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void avx512_entry(Args... args) {
  Body::template run<Avx512>(static_cast<Args&&>(args)...);
}
#endif

/// `Body::run<Isa>` compiled for `set`, which this CPU must support.
template <class Body, class... Args>
auto compiled_for([[maybe_unused]] InstructionSet set) -> void (*)(Args...) {
#if defined(__CUDA_ARCH__)
  return nullptr;  // Device code has no vector types, so packs must not be instantiated in this pass.
#else
#if defined(__x86_64__)
  if (set == InstructionSet::avx512) {
    return &avx512_entry<Body, Args...>;
  }
  if (set == InstructionSet::avx2) {
    return &avx2_entry<Body, Args...>;
  }
#endif
  return &baseline_entry<Body, Args...>;
#endif
}

/// `Body::run<Isa>` compiled for the instruction set in use.
template <class Body, class... Args>
auto compiled_for_this_cpu() -> void (*)(Args...) {
  return compiled_for<Body, Args...>(instruction_set());
}

}  // namespace tensorkit::detail
