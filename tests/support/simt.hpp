#pragma once

// Runs the threads of a CUDA kernel on the host as coroutines, which switch only at barriers and shuffles. A thread
// therefore runs as far ahead of the others as the kernel allows, which shows a missing barrier as a wrong result.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include <ucontext.h>

namespace tensorkit::detail::cuda {

/// It stands in for the kernels' array of dynamic shared memory, which they declare in this namespace.
inline std::byte (*shared_memory_of_block)[] = nullptr;

}  // namespace tensorkit::detail::cuda

namespace testing::simt {

struct Dim1 {
  unsigned x = 0;
};

inline Dim1 threadIdx, blockIdx, blockDim;

class Cluster {
 public:
  static inline Cluster* current = nullptr;

  Cluster(int blocks, int threads, std::size_t shared_bytes)
      : threads_(threads), fibers_(static_cast<std::size_t>(blocks * threads)) {
    for (int b = 0; b < blocks; ++b) shared_.emplace_back(shared_bytes / sizeof(Chunk) + 1);
  }

  /// Runs the cluster whose first block has the index `first_block`.
  void run(std::int64_t first_block, const std::function<void()>& kernel) {
    current = this;
    kernel_ = &kernel;
    sent_.clear();
    // Shared memory starts as NaNs and bad indices, so that a read of what nobody wrote shows.
    for (std::vector<Chunk>& memory : shared_) memory.assign(memory.size(), Chunk{{~0ULL, ~0ULL}});
    for (Fiber& fiber : fibers_) start(fiber);
    for (bool is_done = false; !is_done;) {
      is_done = true;
      const std::int64_t before = arrivals_;
      for (self_ = 0; self_ < static_cast<int>(fibers_.size()); ++self_) {
        if (fiber(self_).is_done) continue;
        threadIdx.x = static_cast<unsigned>(self_ % threads_);
        blockIdx.x = static_cast<unsigned>(first_block + self_ / threads_);
        blockDim.x = static_cast<unsigned>(threads_);
        tensorkit::detail::cuda::shared_memory_of_block =
            reinterpret_cast<std::byte(*)[]>(shared_memory(self_ / threads_));
        swapcontext(&scheduler_, &fiber(self_).context);
        is_done &= fiber(self_).is_done;
      }
      if (!is_done && arrivals_ == before) throw std::logic_error("the threads of a kernel wait for each other");
    }
    for (const std::vector<Chunk>& memory : shared_) {
      if (memory.back().words[0] != ~0ULL) throw std::logic_error("a kernel wrote beyond its shared memory");
    }
  }

  void wait_for_warp() { wait(0, warp_size); }
  void wait_for_block() { wait(1, threads_); }
  void wait_for_cluster() { wait(2, static_cast<int>(fibers_.size())); }

  /// Returns the `word` of another lane, or this thread's own if there is no such lane.
  std::uint32_t shuffle(std::uint32_t word, int lane) {
    const std::int64_t turn = fiber(self_).waits[0] % 2;
    fiber(self_).words[turn] = word;
    wait_for_warp();
    return lane < warp_size ? fiber(self_ / warp_size * warp_size + lane).words[turn] : word;
  }

  /// Writes to the same place in the shared memory of every block.
  void send(int to, const void* from, int bytes) {
    for (std::size_t rank = 0; rank < shared_.size(); ++rank)
      std::memcpy(shared_memory(static_cast<int>(rank)) + to, from, static_cast<std::size_t>(bytes));
    sent_[fiber(self_).waits[2]] += bytes;
  }

  /// Waits for the cluster, which must have sent exactly `bytes`, or a GPU would go on too early or wait for ever.
  void receive(int bytes) {
    wait_for_cluster();
    if (sent_[fiber(self_).waits[2] - 1] != bytes) std::abort();
  }

 private:
  static constexpr int warp_size = 32;
  static constexpr std::size_t stack_bytes = 64 << 10;

  struct alignas(16) Chunk {
    std::uint64_t words[2];
  };

  struct Fiber {
    ucontext_t context{};
    std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
    /// How often the thread has waited for its warp, its block and its cluster.
    std::int64_t waits[3] = {};
    std::uint32_t words[2] = {};
    bool is_done = false;
  };

  Fiber& fiber(int index) { return fibers_[static_cast<std::size_t>(index)]; }
  std::byte* shared_memory(int rank) {
    return reinterpret_cast<std::byte*>(shared_[static_cast<std::size_t>(rank)].data());
  }

  [[gnu::noinline]] void start(Fiber& fiber) {
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack.get();
    fiber.context.uc_stack.ss_size = stack_bytes;
    fiber.context.uc_link = &scheduler_;
    fiber.waits[0] = fiber.waits[1] = fiber.waits[2] = 0;
    fiber.is_done = false;
    makecontext(
        &fiber.context,
        [] {
          (*current->kernel_)();
          current->fiber(current->self_).is_done = true;
        },
        0);
  }

  /// Waits for the group of `size` threads that this one is in.
  void wait(int level, int size) {
    const std::int64_t wanted = ++fiber(self_).waits[level];
    ++arrivals_;
    const int first = self_ / size * size;
    for (int other = first + size - 1; other >= first; --other) {
      while (fiber(other).waits[level] < wanted) swapcontext(&fiber(self_).context, &scheduler_);
    }
  }

  int threads_;
  std::vector<Fiber> fibers_;
  std::vector<std::vector<Chunk>> shared_;
  ucontext_t scheduler_{};
  const std::function<void()>* kernel_ = nullptr;
  /// The bytes that were sent before each of the cluster's barriers.
  std::map<std::int64_t, int> sent_;
  int self_ = 0;
  std::int64_t arrivals_ = 0;
};

inline void launch(std::int64_t blocks, int threads, int cluster, std::int64_t shared_bytes,
                   const std::function<void()>& kernel) {
  Cluster blocks_of_cluster(cluster, threads, static_cast<std::size_t>(shared_bytes));
  for (std::int64_t first = 0; first < blocks; first += cluster) blocks_of_cluster.run(first, kernel);
}

}  // namespace testing::simt
