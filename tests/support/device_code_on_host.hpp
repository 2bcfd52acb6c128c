#pragma once

// Lets a C++ compiler build the index arithmetic of the tile kernel: locating a tile, decoding a thread's coordinate,
// the loads and the inner loop. That code has no barrier and no shuffle, so it can run one thread after another.

// The kernels' pragmas and CUDA's reserved names would otherwise draw warnings.
#pragma GCC system_header

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }

namespace tensorkit::detail::cuda {

struct Dim1 {
  unsigned x = 0;
};

/// The caller sets these before it runs a thread.
inline Dim1 threadIdx, blockIdx, blockDim;
inline std::byte (*shared_memory_of_block)[] = nullptr;

struct [[gnu::may_alias]] int4 {
  int x, y, z, w;
};

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline std::size_t __cvta_generic_to_shared(const void* /*start*/) { return 0; }

/// Exact for the kernel's use, in which `c` is 2^23 and so the result is an integer.
inline float __fmaf_rd(float a, float b, float c) { return static_cast<float>(std::floor(double{a} * b) + c); }

}  // namespace tensorkit::detail::cuda

#define __device__
#define __forceinline__ inline
#define __shared__
#define __align__(bytes)
// This turns the declaration of the array into one of the pointer above, so that each block can have its own memory.
#define tensorkit_shared_memory (*shared_memory_of_block)

#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>

namespace tensorkit::detail::cuda {

inline void load_aligned(std::uint32_t* word, int address, int bytes) {
  if (address % bytes != 0) throw std::logic_error("a vector load is misaligned");
  std::memcpy(word, shared_memory() + address, bytes);
}

template <>
inline void load_vector<4>(std::uint32_t* word, int address) {
  load_aligned(word, address, 4);
}

template <>
inline void load_vector<8>(std::uint32_t* word, int address) {
  load_aligned(word, address, 8);
}

template <>
inline void load_vector<16>(std::uint32_t* word, int address) {
  load_aligned(word, address, 16);
}

}  // namespace tensorkit::detail::cuda

#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/inner_loop.cuh>
#include <tensorkit/backend/cuda/kernels/load.cuh>

#undef __device__
#undef __forceinline__
#undef __shared__
#undef __align__
#undef tensorkit_shared_memory
