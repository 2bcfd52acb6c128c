#pragma once

// Wrappers for three features of compute capability 9.0: thread block clusters, bulk copies by the Tensor Memory
// Accelerator (TMA), and programmatic dependent launch. For older architectures the wrappers compile to nothing, and
// the host plans no launch that needs them, so the kernels have one source for all devices.

#include <cstdint>

namespace tensorkit::detail::cuda {

/// Arrives at the cluster's barrier. If `publishes` is set, the warp's earlier writes become visible to the other
/// blocks, which is slow. The whole warp must call it.
__device__ __forceinline__ void arrive_in_cluster([[maybe_unused]] bool publishes) {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  publishes ? __cluster_barrier_arrive() : __cluster_barrier_arrive_relaxed();
#endif
}

__device__ __forceinline__ void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  __cluster_barrier_wait();
#endif
}

/// Writes `value` to `partial` in every block of the cluster, through distributed shared memory.
template <class State>
__device__ __forceinline__ void share_with_cluster([[maybe_unused]] State* partial, [[maybe_unused]] int blocks,
                                                   [[maybe_unused]] const State& value) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (int rank = 0; rank < blocks; ++rank) *static_cast<State*>(__cluster_map_shared_rank(partial, rank)) = value;
#endif
}

/// Prepares a mailbox: an mbarrier at a shared address, which counts the bytes that `send_to_cluster` delivers. Unlike
/// the cluster's barrier, it does not wait for earlier stores to global memory, and leaves the L1 cache valid.
__device__ __forceinline__ void open_mailbox([[maybe_unused]] int mailbox) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(mailbox) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

/// Writes 1, 2 or 4 words to the shared address `to` in every block of the cluster, and tells each block's mailbox.
template <int Words>
__device__ __forceinline__ void send_to_cluster([[maybe_unused]] int to, [[maybe_unused]] int mailbox,
                                                [[maybe_unused]] int blocks,
                                                [[maybe_unused]] const std::uint32_t (&words)[Words]) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (int rank = 0; rank < blocks; ++rank) {
    int there = 0;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(to), "r"(rank));
    int theirs = 0;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(mailbox), "r"(rank));
    if constexpr (Words == 1) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(there),
                   "r"(theirs), "r"(words[0])
                   : "memory");
    } else if constexpr (Words == 2) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];" ::"r"(there),
                   "r"(theirs), "r"(words[0]), "r"(words[1])
                   : "memory");
    } else {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(there),
          "r"(theirs), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
          : "memory");
    }
  }
#endif
}

/// Waits until an mbarrier has completed the phase of the given parity.
__device__ __forceinline__ void wait_for_phase([[maybe_unused]] int barrier, [[maybe_unused]] int parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
#endif
}

/// Waits for `bytes` bytes to arrive at a mailbox. The whole block calls it, with a parity that alternates.
__device__ __forceinline__ void wait_for_messages([[maybe_unused]] int mailbox, [[maybe_unused]] int bytes,
                                                  int parity) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 0)
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(mailbox), "r"(bytes) : "memory");
#endif
  wait_for_phase(mailbox, parity);
}

/// Initialises the mbarrier at the shared address `barrier` to expect one arrival from each warp. One thread calls it.
__device__ __forceinline__ void prepare_bulk_copies([[maybe_unused]] int barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(blockDim.x / 32) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// Starts a bulk copy from global to shared memory. `to`, `from` and `bytes` must be multiples of 16.
__device__ __forceinline__ void copy_in_bulk([[maybe_unused]] int to, [[maybe_unused]] std::int64_t from,
                                             [[maybe_unused]] int bytes, [[maybe_unused]] int barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
#else
  // Older toolkits have only this form, which on sm_120 becomes a slow call into the driver.
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
#endif
#endif
}

/// Arrives at the mbarrier. Each warp calls it once for each tile, after it has started its copies.
__device__ __forceinline__ void end_bulk_copies([[maybe_unused]] int barrier) {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
#endif
}

/// Waits for the previous kernel of the stream, and lets the next one start. A kernel may be launched before its
/// predecessor ends, so it must call this before it touches global memory.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace tensorkit::detail::cuda
