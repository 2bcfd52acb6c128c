#pragma once

// Reductions over GPU tensors that are split among the ranks of an NCCL communicator, on the current stream.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <nccl.h>

#include <tensorkit/shards/reductions.hpp>

#if !defined(__CUDACC__)
#error "nccl.hpp takes nvcc: compile this file as CUDA"
#endif

namespace tensorkit {
namespace detail {

inline void check(ncclResult_t status, const char* action) {
  if (status != ncclSuccess) fail<DeviceError>("NCCL", action, " failed: ", ncclGetErrorString(status));
}

}  // namespace detail

/// Says that tensors are split along `dim` among the ranks of `communicator`, in rank order. It does not own that.
/// Calls wait for all ranks, so each rank needs its own thread or process, and a blocking communicator.
class NcclShards : detail::ShardsBase {
 public:
  explicit NcclShards(ncclComm_t communicator, detail::Extent dim = 0) : communicator_(communicator), dim_(dim.value) {
    if (!communicator) detail::fail<ValueError>("NcclShards", "the communicator is null");
    detail::check(ncclCommUserRank(communicator, &rank_), "asking for the rank");
    detail::check(ncclCommCount(communicator, &size_), "asking for the number of ranks");
    detail::check(ncclCommCuDevice(communicator, &gpu_.device), "asking for the device");
    reports_ = empty<std::uint8_t>({size_, sizeof(detail::RankReport)}, gpu_);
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

  void gather_from_hosts(const void* own, void* all, int bytes) const {
    const detail::DeviceScope scope(gpu_.device);
    if (detail::is_capturing(current_stream()))
      detail::fail<ValueError>("NcclShards", "a sharded op waits, so a graph cannot capture it");
    backend_traits<Cuda>::upload(gpu_, detail::used(reports_[rank_]), own, static_cast<std::size_t>(bytes));
    gather_rows(reports_);
    backend_traits<Cuda>::download(gpu_, all, reports_.data(), detail::bytes_of(reports_));
    // Not `synchronize`, which may throw an earlier bad index on this rank alone.
    detail::check(cudaStreamSynchronize(current_stream()), "waiting for the other ranks");
  }

  template <class T>
  void gather_rows(const Tensor<T, Cuda>& rows) const {
    const detail::DeviceScope scope(gpu_.device);
    detail::check(ncclAllGather(rows[rank_].data(), detail::used(rows), detail::bytes_of(rows[rank_]), ncclUint8,
                                communicator_, current_stream()),
                  "gathering");
  }

  ncclComm_t communicator_;
  std::int64_t dim_;
  int rank_ = 0;
  int size_ = 1;
  Cuda gpu_;
  /// Made beforehand, so that a rank that is out of memory can still say so.
  Tensor<std::uint8_t, Cuda> reports_;
};

}  // namespace tensorkit
