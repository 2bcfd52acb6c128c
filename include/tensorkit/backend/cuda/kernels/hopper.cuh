#pragma once

// What compute capability 9.0 adds: clusters, the copy engine, and kernels that start before the one ahead of them has
// ended. For older cards these do nothing, and are not planned for.

#include <cstdint>

namespace tensorkit::detail::cuda {

/// The first half of a barrier across the cluster. A warp that `publishes` orders its earlier writes before it, which
/// is slow. The whole warp must call it.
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

/// Writes `value` to `cell` in each block of the cluster.
template <class State>
__device__ __forceinline__ void share_with_cluster([[maybe_unused]] State* partial, [[maybe_unused]] int blocks,
                                                   [[maybe_unused]] const State& value) {
#if __CUDA_ARCH__ >= 900
#pragma unroll 1
  for (int rank = 0; rank < blocks; ++rank) *static_cast<State*>(__cluster_map_shared_rank(partial, rank)) = value;
#endif
}

/// Sets up the barrier for bulk copies, which is at an address in shared memory. One thread calls it.
__device__ __forceinline__ void prepare_bulk_copies([[maybe_unused]] int barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(blockDim.x / 32) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// All three of `to`, `from` and `bytes` are multiples of 16.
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

/// Each warp calls it once for each tile, after it has started its copies.
__device__ __forceinline__ void end_bulk_copies([[maybe_unused]] int barrier) {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
#endif
}

__device__ __forceinline__ void wait_for_bulk_copies([[maybe_unused]] int barrier, [[maybe_unused]] int round) {
#if __CUDA_ARCH__ >= 900
  for (int done = 0; done == 0;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier), "r"(round & 1)
                 : "memory");
  }
#endif
}

/// Must come before a kernel touches global memory. It also lets the next kernel get as far as this.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace tensorkit::detail::cuda
