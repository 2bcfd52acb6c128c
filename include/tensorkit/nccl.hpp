#pragma once

// Reductions over GPU tensors that are split among the ranks of an NCCL communicator, on the current stream.

#include <cstddef>
#include <cstdint>
#include <thread>
#include <type_traits>
#include <vector>

#include <nccl.h>

#include <tensorkit/distributed/gradients.hpp>
#include <tensorkit/distributed/reductions.hpp>
#include <tensorkit/tensorkit.hpp>

#if !defined(__CUDACC__)
#error "nccl.hpp takes nvcc: compile this file as CUDA"
#endif

namespace tensorkit {
namespace detail::cuda {

inline void check(ncclResult_t status, const char* action) {
  if (status != ncclSuccess) fail<DeviceError>("NCCL", action, " failed: ", ncclGetErrorString(status));
}

}  // namespace detail::cuda

/// Says that tensors are split along `dim` among the ranks of `communicator`, in rank order. It does not own that.
/// Calls wait for all ranks, so each rank needs its own thread or process, and a blocking communicator.
class NcclShards : detail::ShardsBase {
 public:
  explicit NcclShards(ncclComm_t communicator, detail::Extent dim = 0) : communicator_(communicator), dim_(dim.value) {
    if (!communicator) detail::fail<ValueError>("NcclShards", "the communicator is null");
    detail::cuda::check(ncclCommUserRank(communicator, &rank_), "asking for the rank");
    detail::cuda::check(ncclCommCount(communicator, &size_), "asking for the number of ranks");
    detail::cuda::check(ncclCommCuDevice(communicator, &gpu_.device), "asking for the device");
    reports_.resize(static_cast<std::size_t>(size_));
    reports_on_gpu_ = empty<std::uint8_t>({size_, sizeof(detail::RankReport)}, gpu_);
    synchronize(gpu_);
  }

  std::int64_t dim() const { return dim_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  friend struct detail::Collectives;

  template <class B>
  void require_reachable(const char* op, const B& backend) const {
    static_assert(std::is_same_v<B, Cuda>, "NCCL reaches only tensors on a GPU: use x.to(backend), or mpi.hpp");
    detail::require_same_backend(op, gpu_, backend);
  }

  const std::vector<detail::RankReport>& gather_reports(const detail::RankReport& own) const {
    const detail::cuda::DeviceScope scope(gpu_.device);
    if (detail::cuda::is_capturing(current_stream()))
      detail::fail<ValueError>("NcclShards", "a sharded op waits, so a graph cannot capture it");
    wait();  // or the upload could block behind an earlier collective
    backend_traits<Cuda>::upload(gpu_, detail::used(reports_on_gpu_[rank_]), &own, sizeof(own));
    gather_rows(reports_on_gpu_);
    backend_traits<Cuda>::download(gpu_, reports_.data(), detail::Internals::data(reports_on_gpu_),
                                   detail::bytes_of(reports_on_gpu_));
    wait();
    return reports_;
  }

  static Tensor<std::int64_t, Cuda> within_reach(const Tensor<std::int64_t, Cuda>& rows) { return rows; }

  template <class T>
  void gather_rows(const Tensor<T, Cuda>& rows) const {
    const detail::cuda::DeviceScope scope(gpu_.device);
    detail::cuda::check(ncclAllGather(detail::Internals::data(rows[rank_]), detail::used(rows),
                                      detail::bytes_of(rows[rank_]), ncclUint8, communicator_, current_stream()),
                        "gathering");
    wait();
  }

  template <class V>
  Tensor<V, Cuda> new_buffer(std::int64_t count) const {
    return empty<V>({count}, gpu_);
  }

  template <class V>
  void sum_in_place(const Tensor<V, Cuda>& buffer) const {
    const detail::cuda::DeviceScope scope(gpu_.device);
    V* const data = detail::used(buffer);
    detail::cuda::check(
        ncclAllReduce(data, data, static_cast<std::size_t>(buffer.numel()), sizeof(V) == 8 ? ncclDouble : ncclFloat,
                      ncclSum, communicator_, current_stream()),
        "summing");
  }

  /// Waits for the current stream. After a network fault a collective never ends, so this polls the communicator too.
  /// Unlike `synchronize`, it does not throw an earlier bad index, which only this rank would know of.
  void wait() const {
    while (true) {
      const cudaError_t status = cudaStreamQuery(current_stream());
      ncclResult_t fault = ncclSuccess;
      detail::cuda::check(ncclCommGetAsyncError(communicator_, &fault), "asking for errors");
      if (fault != ncclSuccess) {
        detail::fail<DeviceError>("NCCL", "the communicator failed: ", ncclGetErrorString(fault),
                                  "; end its work with ncclCommAbort");
      }
      if (status != cudaErrorNotReady) return detail::cuda::check(status, "waiting for the other ranks");
      std::this_thread::yield();
    }
  }

  ncclComm_t communicator_;
  std::int64_t dim_;
  int rank_ = 0;
  int size_ = 1;
  Cuda gpu_;
  /// Both are made beforehand, so that a rank that is out of memory can still say so.
  mutable std::vector<detail::RankReport> reports_;
  Tensor<std::uint8_t, Cuda> reports_on_gpu_;
};

}  // namespace tensorkit
