#pragma once

// Host memory: for tensors, and each thread's scratch space for tiles.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

#include <tensorkit/backend/cpu/block_cache.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// Aligns within a plain block. glibc's own aligned allocation trims each block, so that a freed one is too small for
/// the next request of the same size, and the heap of a loop that keeps small tensors grows without end.
class HostStorage : public Storage {
 public:
  explicit HostStorage(std::size_t bytes) : HostStorage(bytes, allocate(bytes)) {}

  ~HostStorage() override {
    tell_sanitizer(0);
    cpu::block_cache.free(block_);
  }

 private:
  static bool is_huge(std::size_t bytes) { return bytes >= 2 * cpu::tuning::huge_page_bytes; }

  static std::size_t alignment(std::size_t bytes) {
    return is_huge(bytes) ? cpu::tuning::huge_page_bytes : cpu::tuning::cache_line_bytes;
  }

  static cpu::HostBlock allocate(std::size_t bytes) {
    const cpu::HostBlock block = cpu::block_cache.allocate(bytes + alignment(bytes));
    if (!block.start) fail<DeviceError>("cpu", "out of memory while allocating ", bytes, " bytes");
    return block;
  }

  HostStorage(std::size_t bytes, cpu::HostBlock block)
      : Storage(static_cast<std::byte*>(block.start) +
                (-reinterpret_cast<std::uintptr_t>(block.start) & (alignment(bytes) - 1))),
        block_(block) {
    tell_sanitizer(bytes);
#if defined(__linux__)
    if (is_huge(bytes)) madvise(data(), bytes, MADV_HUGEPAGE);  // only a hint, so failure does not matter
#endif
  }

  /// AddressSanitizer would otherwise allow any access to the padding, or to a cached block.
  void tell_sanitizer([[maybe_unused]] std::size_t usable_bytes) const {
#if defined(__SANITIZE_ADDRESS__)
    __asan_poison_memory_region(block_.start, block_.bytes);
    __asan_unpoison_memory_region(data(), usable_bytes);
#endif
  }

  cpu::HostBlock block_;
};

/// Hands out buffers from a stack of blocks, by default this thread's, and takes them back when it goes out of
/// scope. The blocks are kept, so only a thread's first evaluations allocate.
class Scratch {
 public:
  struct Block {
    explicit Block(std::int64_t size) : bytes(size), memory(static_cast<std::size_t>(size)) {}
    std::int64_t bytes;
    HostStorage memory;
    Block* next = nullptr;
  };

  /// It has no destructor, so that a thread's own still serves the destructors of static objects.
  struct Stack {
    /// The least size of a block, and the size of all blocks together.
    std::int64_t block_bytes = std::int64_t{1} << 20;
    std::int64_t bytes = 0;
    Block* first = nullptr;
    Block* current = nullptr;
    std::int64_t used = 0;
  };

  /// Frees the blocks of `stack` from `chain` on.
  [[gnu::cold]] static void release(Stack& stack, Block*& chain) {
    while (chain) {
      stack.bytes -= chain->bytes;
      delete std::exchange(chain, chain->next);
    }
  }

  explicit Scratch(Stack& stack = thread_stack()) : stack_(stack), block_(stack.current), used_(stack.used) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    stack_.current = block_;
    stack_.used = used_;
  }

  [[gnu::noinline]] std::byte* take(std::int64_t bytes) {
    bytes = round_up(bytes, cpu::tuning::cache_line_bytes);
    if (!stack_.current || stack_.used + bytes > stack_.current->bytes) advance(bytes);
    return static_cast<std::byte*>(stack_.current->memory.data()) + std::exchange(stack_.used, stack_.used + bytes);
  }

 private:
  struct Reaper {
    ~Reaper() { release(thread_stack(), thread_stack().first); }
  };

  static Stack& thread_stack() {
    thread_local Stack stack;
    return stack;
  }

  [[gnu::noinline]] void advance(std::int64_t bytes) {
    [[maybe_unused]] thread_local const Reaper reaper;
    Block*& next = stack_.current ? stack_.current->next : stack_.first;
    if (next && next->bytes < bytes) release(stack_, next);
    if (!next) {
      next = new Block(max(bytes, stack_.block_bytes));
      stack_.bytes += next->bytes;
    }
    stack_.current = next;
    stack_.used = 0;
  }

  Stack& stack_;
  Block* block_;
  std::int64_t used_;
};

}  // namespace tensorkit::detail
