#pragma once

// What calls of cuBLAS and cuDNN share. Handles are pooled, because they are slow to create. The workspace comes from
// tensorkit's allocator for each call, so any handle can serve any stream.

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>

namespace tensorkit::detail::cuda {

/// Borrows a handle for the current device, since a handle serves one thread at a time. Handles are never
/// destroyed: that would wait for the device, perhaps after the runtime has shut down.
template <class Handle, Handle (*Make)()>
class PooledHandle {
 public:
  explicit PooledHandle(int device) : device_(device) {
    const std::lock_guard lock(shelf().mutex);
    std::vector<Handle>& idle = shelf().idle[device];
    if (!idle.empty()) {
      handle_ = idle.back();
      idle.pop_back();
      return;
    }
    idle.reserve(++shelf().made);  // so that giving it back cannot throw
    const OutsideCapture outside;
    handle_ = Make();
  }
  PooledHandle(const PooledHandle&) = delete;
  PooledHandle& operator=(const PooledHandle&) = delete;
  ~PooledHandle() {
    const std::lock_guard lock(shelf().mutex);
    shelf().idle.find(device_)->second.push_back(handle_);
  }

  operator Handle() const { return handle_; }

 private:
  struct Shelf {
    std::mutex mutex;
    std::map<int, std::vector<Handle>> idle;
    std::size_t made = 0;
  };

  static Shelf& shelf() {
    static auto* const shelf = new Shelf;
    return *shelf;
  }

  int device_;
  Handle handle_ = nullptr;
};

/// A separate workspace for each call keeps streams apart, and lets a graph capture the call. NVIDIA's libraries demand
/// more alignment for it than a CudaAllocator has to give.
class LibraryWorkspace {
 public:
  LibraryWorkspace(int device, std::int64_t bytes) : bytes_(device, bytes + alignment) {}

  std::byte* data() const { return bytes_.data() + -reinterpret_cast<std::uintptr_t>(bytes_.data()) % alignment; }

 private:
  static constexpr int alignment = 256;
  DeviceArray<std::byte> bytes_;
};

}  // namespace tensorkit::detail::cuda
