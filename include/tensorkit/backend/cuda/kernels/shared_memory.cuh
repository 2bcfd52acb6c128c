#pragma once

// Access to the tile kernel's dynamic shared memory, which holds the block's copy of the program and then its tiles.
// Places in it are 32-bit byte offsets, which take fewer registers and instructions than pointers.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/program.hpp>

namespace tensorkit::detail::cuda {

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ __align__(cache_line_bytes) std::byte tensorkit_shared_memory[];
  return tensorkit_shared_memory;
}

/// Returns the object at an offset. This avoids __cvta_shared_to_generic, with which nvcc 13.0 can loop for ever as it
/// infers address spaces.
template <class T>
__device__ __forceinline__ T& shared_at(int offset) {
  return *reinterpret_cast<T*>(shared_memory() + offset);
}

/// Converts an offset to an address in PTX's shared state space.
__device__ __forceinline__ int shared_address(int offset) {
  return static_cast<int>(__cvta_generic_to_shared(shared_memory())) + offset;
}

/// Returns a shared address that the compiler will hold in a register. It would otherwise compute it again at each use,
/// from a special register that is slow to read. The whole warp must call this.
__device__ __forceinline__ int held_address(int address) {
#if defined(__CUDA_ARCH__)
  return __shfl_xor_sync(~0U, address, 0);
#else
  return address;
#endif
}

/// Copies a program from the kernel's parameters to the start of shared memory.
__device__ __forceinline__ void fetch_program(const std::byte* program, int bytes) {
  const int4* from = reinterpret_cast<const int4*>(program);
#if defined(__CUDA_ARCH__)
  // Hiding that these are parameters makes the loads coalesce. Constant loads would serve one thread at a time.
  asm("" : "+l"(from));
#endif
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i * chunk_bytes < bytes; i += static_cast<int>(blockDim.x)) {
    reinterpret_cast<int4*>(shared_memory())[i] = from[i];
  }
}

/// Returns the block's own copy of the program.
__device__ __forceinline__ Program& current_program() { return *reinterpret_cast<Program*>(shared_memory()); }

__device__ __forceinline__ int bulk_barrier() { return shared_address(offsetof(Program, bulk_barrier)); }

/// Loads 4, 8 or 16 aligned bytes from a `shared_address`. It is written in PTX because the compiler would otherwise
/// split the load, in order to share code with the path that gathers elements one by one.
template <int Bytes>
__device__ __forceinline__ void load_vector(std::uint32_t* word, int address) {
  if constexpr (Bytes == 4) {
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(word[0]) : "r"(address));
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "r"(address));
  } else {
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "r"(address));
  }
}

/// Stores 1, 2, 4, 8 or 16 aligned bytes at a `shared_address`.
template <int Bytes>
__device__ __forceinline__ void store_vector(const std::uint32_t* word, int address) {
  if constexpr (Bytes == 1) {
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(address), "r"(word[0]));
  } else if constexpr (Bytes == 2) {
    asm volatile("st.shared.u16 [%0], %1;" ::"r"(address), "r"(word[0]));
  } else if constexpr (Bytes == 4) {
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(word[0]));
  } else if constexpr (Bytes == 8) {
    asm volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(address), "r"(word[0]), "r"(word[1]));
  } else {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(word[0]), "r"(word[1]), "r"(word[2]),
                 "r"(word[3]));
  }
}

}  // namespace tensorkit::detail::cuda
