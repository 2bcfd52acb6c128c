#pragma once

// The bad indices that kernels report on each stream.

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <tuple>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime.cuh>
#include <tensorkit/backend/cuda/stream.cuh>
#include <tensorkit/expr/reindex.hpp>

namespace tensorkit::detail {

/// One IndexFault for each stream that has run a kernel with checked indices. They are in host memory that kernels
/// write to directly, so looking at one waits for nothing. None is reused: a destroyed stream's kernels may yet run.
class FaultTable {
 public:
  [[gnu::visibility("default"), gnu::abi_tag("v1")]] static FaultTable& instance() {
    static auto* const table = new FaultTable;
    return *table;
  }

  IndexFault* for_current_stream(int device) {
    const Key key = exact_key(device);
    const std::lock_guard lock(mutex_);
    if (const auto found = faults_.find(key); found != faults_.end()) return found->second;
    constexpr std::size_t per_page = 256;
    const std::size_t place = faults_.size() % per_page;
    if (place == 0) {
      const OutsideCapture outside;
      check(cudaHostAlloc(&page_, per_page * sizeof(IndexFault), cudaHostAllocMapped | cudaHostAllocPortable),
            "allocating pinned memory");
    }
    return faults_[key] = new (page_ + place) IndexFault;
  }

  /// Throws the current stream's fault, if any, once.
  void throw_pending(int device) {
    const std::lock_guard lock(mutex_);
    if (faults_.empty()) return;
    IndexFault first;
    for (const Key& key : {exact_key(device), handle_key(device)}) {
      const auto found = faults_.find(key);
      if (found == faults_.end()) continue;
      volatile IndexFault* fault = found->second;
      if (fault->code == 0) continue;
      if (first.code == 0) first = {fault->culprit, fault->code};
      fault->code = 0;
    }
    first.throw_if_set();
  }

 private:
  /// The device, and either the stream's handle or its id.
  using Key = std::tuple<int, std::uintptr_t, unsigned long long>;

  static Key handle_key(int device) { return {device, reinterpret_cast<std::uintptr_t>(current_stream()), 0}; }

  /// A new stream may get a destroyed one's handle, but never its id. Asking for the id would break a capture, so
  /// graphs go by the handle.
  static Key exact_key(int device) {
    if (current_stream() == cudaStreamLegacy || is_capturing(current_stream())) return handle_key(device);
    const OutsideCapture outside;
    unsigned long long id = 0;
    check(cudaStreamGetId(current_stream(), &id), "identifying the stream");
    return {device, 0, id};
  }

  std::mutex mutex_;
  std::map<Key, IndexFault*> faults_;
  IndexFault* page_ = nullptr;
};

}  // namespace tensorkit::detail
