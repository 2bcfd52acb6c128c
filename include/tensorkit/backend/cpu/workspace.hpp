#pragma once

// The memory for the temporaries of one evaluation on the CPU. A repeated evaluation gets the same memory again, so it
// pays for neither an allocation nor page faults.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/backend.hpp>

namespace tensorkit::detail::cpu {

class Workspace {
 public:
  [[gnu::noinline]] Workspace(const Cpu& /*cpu*/, std::size_t bytes) : used_(static_cast<std::int64_t>(bytes)) {
    if (bytes <= tuning::max_stacked_workspace_bytes) {
      if (bytes > 0) data_ = scratch_.take(static_cast<std::int64_t>(bytes));
      return;
    }
    block_.reset(spare().exchange(nullptr));
    if (block_ && block_->bytes < bytes) block_.reset();
    if (!block_) block_ = std::make_unique<Block>(bytes);
    data_ = block_->memory.data();
  }

  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[gnu::noinline]] ~Workspace() {
    if (!block_ || block_->bytes > tuning::max_spare_workspace_bytes) return;
#if defined(MADV_FREE)
    // The system takes these pages back if it runs short of memory, and otherwise leaves them mapped. That takes time
    // for each page, so it covers only what this evaluation has used.
    const std::int64_t marked = (used_ - tuning::unmarked_workspace_bytes) / tuning::huge_page_bytes;
    if (marked > 0) {
      madvise(static_cast<std::byte*>(data_) + tuning::unmarked_workspace_bytes,
              static_cast<std::size_t>(marked * tuning::huge_page_bytes), MADV_FREE);
    }
#endif
    delete spare().exchange(block_.release());
  }

  void* data() const { return data_; }

 private:
  struct Block {
    explicit Block(std::size_t size) : bytes(size), memory(size) {}
    std::size_t bytes;
    HostStorage memory;
  };

  /// The one block that the process keeps between evaluations.
  static std::atomic<Block*>& spare() {
    static std::atomic<Block*> block{nullptr};
    return block;
  }

  std::int64_t used_;
  Scratch scratch_;
  std::unique_ptr<Block> block_;
  void* data_ = nullptr;
};

}  // namespace tensorkit::detail::cpu
