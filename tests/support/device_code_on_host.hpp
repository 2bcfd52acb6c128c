#pragma once

// Lets a C++ compiler build the kernels. The index arithmetic of the tile kernel has no barrier and no shuffle, so it
// can run one thread after another. The row kernel and the merge kernel run whole, under simt.hpp.

// The kernels' pragmas and CUDA's reserved names would otherwise draw warnings.
#pragma GCC system_header

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/plan/direct_program.hpp>
#include <tensorkit/backend/cuda/plan/list_program.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/backend/cuda/plan/window_plan.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>

#include "support/simt.hpp"

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }

namespace tensorkit::detail::cuda {

using testing::simt::blockDim;
using testing::simt::blockIdx;
using testing::simt::threadIdx;

struct [[gnu::may_alias]] int4 {
  int x, y, z, w;
};

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline std::size_t __cvta_generic_to_shared(const void* /*start*/) { return 0; }

inline void __syncwarp() { testing::simt::Cluster::current->wait_for_warp(); }
inline void __syncthreads() { testing::simt::Cluster::current->wait_for_block(); }

/// Right for the kernel's use, in which all threads agree.
inline bool __syncthreads_or(bool vote) { return __syncthreads(), vote; }

inline bool __all_sync(unsigned /*mask*/, bool vote) {
  for (unsigned bit = 1; bit < 32; bit *= 2)
    vote &= testing::simt::Cluster::current->shuffle(vote, (threadIdx.x % 32) ^ bit) != 0;
  return vote;
}

inline std::uint32_t __shfl_sync(unsigned /*mask*/, std::uint32_t word, int lane) {
  return testing::simt::Cluster::current->shuffle(word, lane);
}

inline std::uint32_t __shfl_down_sync(unsigned mask, std::uint32_t word, int delta) {
  return __shfl_sync(mask, word, static_cast<int>(threadIdx.x % 32) + delta);
}

inline void wait_for_cluster() { testing::simt::Cluster::current->wait_for_cluster(); }

inline void wait_for_messages(int /*mailbox*/, int bytes, int /*parity*/) {
  testing::simt::Cluster::current->receive(bytes);
}

template <int Words>
void send_to_cluster(int to, int /*mailbox*/, int /*blocks*/, const std::uint32_t (&words)[Words]) {
  testing::simt::Cluster::current->send(to, words, sizeof(words));
}

/// Exact for the kernel's use, in which `c` is 2^23 and so the result is an integer.
inline float __fmaf_rd(float a, float b, float c) { return static_cast<float>(std::floor(double{a} * b) + c); }

}  // namespace tensorkit::detail::cuda

#define __device__
#define __forceinline__ inline
#define __global__
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__
#define __align__(bytes)
// This turns the declaration of the array into one of the pointer above, so that each block can have its own memory.
#define tensorkit_shared_memory (*shared_memory_of_block)

#define store_vector store_vector_on_device
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#undef store_vector

// The library's own wrappers do nothing on the host, so they are compiled under other names.
#define wait_for_messages wait_for_messages_on_device
#define wait_for_cluster wait_for_cluster_on_device
#define send_to_cluster send_to_cluster_on_device
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#undef wait_for_messages
#undef wait_for_cluster
#undef send_to_cluster

// One block runs at a time in a kernel that has static shared memory.
#undef __shared__
#define __shared__ static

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

template <int Bytes>
void store_vector(const std::uint32_t* word, int address) {
  if (address % Bytes != 0) throw std::logic_error("a vector store is misaligned");
  std::memcpy(shared_memory() + address, word, Bytes);
}

}  // namespace tensorkit::detail::cuda

#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/direct_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/inner_loop.cuh>
#include <tensorkit/backend/cuda/kernels/list_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/load.cuh>
#include <tensorkit/backend/cuda/kernels/merge_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/row_kernel.cuh>
#include <tensorkit/backend/cuda/kernels/window_kernel.cuh>

#undef __device__
#undef __forceinline__
#undef __global__
#undef __noinline__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#undef __align__
#undef tensorkit_shared_memory
