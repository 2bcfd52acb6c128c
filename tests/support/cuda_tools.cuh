#pragma once

// Streams, graphs and allocators, made with the CUDA runtime alone, as a user of the library would make them.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <cuda_runtime.h>

#include <tensorkit/tensorkit.hpp>

namespace testing {

inline void require_success(cudaError_t status) {
  if (status != cudaSuccess) FAIL(cudaGetErrorString(status));
}

/// Does not synchronise with the default stream.
class Stream {
 public:
  Stream() { require_success(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { cudaStreamDestroy(stream_); }

  operator cudaStream_t() const { return stream_; }
  void wait() const { require_success(cudaStreamSynchronize(stream_)); }

  bool is_busy() const {
    const cudaError_t status = cudaStreamQuery(stream_);
    cudaGetLastError();
    return status == cudaErrorNotReady;
  }

 private:
  cudaStream_t stream_ = nullptr;
};

/// What `work` queues, captured in the strictest mode. None of it runs until `replay`.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& work) : stream_(stream) {
    const tensorkit::StreamGuard guard{stream};
    require_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    try {
      work();
    } catch (...) {
      cudaStreamEndCapture(stream, &graph_);  // or every later test would fail
      throw;
    }
    require_success(cudaStreamEndCapture(stream, &graph_));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    if (executable_) cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  int kernels() const {
    std::size_t count = 0;
    require_success(cudaGraphGetNodes(graph_, nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count);
    if (count > 0) require_success(cudaGraphGetNodes(graph_, nodes.data(), &count));
    int found = 0;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type{};
      require_success(cudaGraphNodeGetType(node, &type));
      found += type == cudaGraphNodeTypeKernel;
    }
    return found;
  }

  /// Waits for it.
  void replay() {
    if (!executable_) require_success(cudaGraphInstantiate(&executable_, graph_, 0));
    require_success(cudaGraphLaunch(executable_, stream_));
    stream_.wait();
  }

 private:
  const Stream& stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

/// Lends the library memory from the device's default pool for as long as it lives, and counts it.
class CountingAllocator {
 public:
  struct Counts {
    std::size_t allocated = 0;
    std::size_t freed = 0;
    std::size_t peak = 0;
    cudaStream_t last_stream = nullptr;
  };

  /// Outlives the allocator, as blocks may.
  std::shared_ptr<const Counts> counts() const { return counts_; }
  std::size_t bytes() const { return counts_->allocated; }

 private:
  static tensorkit::CudaAllocator counting_into(const std::shared_ptr<Counts>& counts) {
    return {.allocate =
                [counts](std::size_t bytes, int /*device*/, cudaStream_t stream) {
                  void* data = nullptr;
                  require_success(cudaMallocAsync(&data, bytes, stream));
                  counts->allocated += bytes;
                  counts->peak = std::max(counts->peak, counts->allocated - counts->freed);
                  counts->last_stream = stream;
                  return data;
                },
            .deallocate =
                [counts](void* data, std::size_t bytes, int /*device*/, cudaStream_t stream) {
                  if (cudaFreeAsync(data, stream) == cudaSuccess) counts->freed += bytes;
                }};
  }

  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
  tensorkit::AllocatorGuard guard_{counting_into(counts_)};
};

}  // namespace testing
