#pragma once

// Tracks the CUDA graphs that tensorkit's work is captured into. A graph holds raw addresses and may be replayed at any
// time, so memory that it uses must outlive it. A CUDA user object that is attached to each graph tells when the graph
// and all its copies are gone.

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/core/error.hpp>

namespace tensorkit::detail::cuda {

/// Returns whether the current stream is capturing. Every use of a tensor asks this, so the usual answer takes at most
/// one call to the driver.
[[gnu::noinline]] inline bool is_current_stream_capturing(int device) {
  cudaStream_t stream = current_stream();
  if (stream == cudaStreamLegacy) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream == cudaStreamPerThread || driver().get_capture_status(stream, &status) != CUDA_SUCCESS) {
    const DeviceScope scope(device);
    check(driver().get_capture_status(stream, &status), "asking whether the stream is being captured");
  }
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Throws if the current stream is capturing, and leaves the capture intact.
inline void refuse_capture(int device, const char* action, const char* remedy = "") {
  if (is_current_stream_capturing(device)) fail<ValueError>("cuda", "a graph cannot capture ", action, remedy);
}

/// Stands for a captured graph, its clones and the executables made from them.
class CapturedGraph {
 public:
  /// Returns the graph that the current stream, which must be capturing, is captured into.
  [[gnu::cold, gnu::noinline]] static std::shared_ptr<CapturedGraph> current(int device) {
    const DeviceScope scope(device);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(current_stream(), &status, &id, &graph), "asking about the capture");
    if (status != cudaStreamCaptureStatusActive) check(cudaErrorStreamCaptureInvalidated, "capturing");

    static auto* const known = new Registry;
    const std::lock_guard lock(known->mutex);
    if (const auto found = known->graphs.find(id); found != known->graphs.end()) return found->second;
    std::erase_if(known->graphs, [](const auto& entry) { return !entry.second->can_run(); });
    return known->graphs[id] = attached_to(graph, id);
  }

  /// Returns the id of the capture, which is unique in the process.
  unsigned long long id() const { return id_; }

  /// Returns false once the graph, its clones and its executables have been destroyed and their last launch has
  /// finished.
  bool can_run() const { return can_run_; }

 private:
  struct Registry {
    std::mutex mutex;
    std::map<unsigned long long, std::shared_ptr<CapturedGraph>> graphs;
  };

  /// Attaches a user object to `graph`. CUDA calls its destructor on a thread that must not call CUDA, so the
  /// destructor only sets flags, and the memory is freed later.
  static std::shared_ptr<CapturedGraph> attached_to(cudaGraph_t graph, unsigned long long id) {
    using Reference = std::shared_ptr<CapturedGraph>;
    const auto release = [](void* erased) {
      const std::unique_ptr<Reference> reference(static_cast<Reference*>(erased));
      (*reference)->can_run_ = false;
      has_frees_to_retry = true;
    };
    Reference result = std::make_shared<CapturedGraph>();
    result->id_ = id;
    const OutsideCapture outside;
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, new Reference(result), release, 1, cudaUserObjectNoDestructorSync),
          "following the graph's lifetime");
    check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove), "following the graph's lifetime");
    return result;
  }

  unsigned long long id_ = 0;
  std::atomic<bool> can_run_ = true;
};

}  // namespace tensorkit::detail::cuda
