#pragma once

// Reductions over tensors that are split among the ranks of an MPI communicator. States travel through host memory, so
// the MPI need know nothing of CUDA.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <mpi.h>

#include <tensorkit/distributed/gradients.hpp>
#include <tensorkit/distributed/reductions.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tensorkit {
namespace detail {

/// Matters only if the communicator's error handler returns.
inline void check_mpi(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail<DeviceError>("MPI", action, " failed: ", std::string(text));
}

/// MPI counts in `int`, so long rows go in pieces of `limit` words.
inline void gather_rows_on_host(MPI_Comm communicator, const Tensor<std::int64_t>& rows,
                                std::int64_t limit = std::int64_t{1} << 27) {
  const std::int64_t length = rows.numel() / rows.size(0);
  for (std::int64_t first = 0; first < length; first += limit) {
    MPI_Datatype piece = MPI_DATATYPE_NULL;
    MPI_Datatype spaced = MPI_DATATYPE_NULL;
    check_mpi(MPI_Type_contiguous(static_cast<int>(min(limit, length - first)), MPI_INT64_T, &piece),
              "describing states");
    check_mpi(MPI_Type_create_resized(piece, 0, length * 8, &spaced), "describing states");
    check_mpi(MPI_Type_commit(&spaced), "describing states");
    const int status =
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, Internals::data(rows) + first, 1, spaced, communicator);
    MPI_Type_free(&spaced);
    MPI_Type_free(&piece);
    check_mpi(status, "gathering states");
  }
}

}  // namespace detail

/// Says that tensors are split along `dim` among the ranks of `communicator`, in rank order. It does not own that.
class MpiShards : detail::ShardsBase {
 public:
  explicit MpiShards(MPI_Comm communicator, detail::Extent dim = 0) : communicator_(communicator), dim_(dim.value) {
    int is_running = 0;
    MPI_Initialized(&is_running);
    if (is_running == 0) detail::fail<ValueError>("MpiShards", "MPI_Init has not been called");
    if (communicator == MPI_COMM_NULL) detail::fail<ValueError>("MpiShards", "the communicator is null");
    detail::check_mpi(MPI_Comm_rank(communicator, &rank_), "asking for the rank");
    detail::check_mpi(MPI_Comm_size(communicator, &size_), "asking for the number of ranks");
    reports_.resize(static_cast<std::size_t>(size_));
  }

  std::int64_t dim() const { return dim_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  friend struct detail::Collectives;

  template <class B>
  void require_reachable(const char* /*op*/, const B& /*backend*/) const {}

  const std::vector<detail::RankReport>& gather_reports(const detail::RankReport& own) const {
    constexpr int bytes = sizeof(own);
    detail::check_mpi(MPI_Allgather(&own, bytes, MPI_BYTE, reports_.data(), bytes, MPI_BYTE, communicator_),
                      "gathering reports");
    return reports_;
  }

  template <class B>
  Tensor<std::int64_t> within_reach(const Tensor<std::int64_t, B>& rows) const {
    return rows.to(Cpu{});
  }

  void gather_rows(const Tensor<std::int64_t>& rows) const { detail::gather_rows_on_host(communicator_, rows); }

  template <class V>
  static Tensor<V> new_buffer(std::int64_t count) {
    return empty<V>({count});
  }

  template <class V>
  void sum_in_place(const Tensor<V>& buffer) const {
    detail::check_mpi(MPI_Allreduce(MPI_IN_PLACE, detail::used(buffer), static_cast<int>(buffer.numel()),
                                    sizeof(V) == 8 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, communicator_),
                      "summing");
  }

  MPI_Comm communicator_;
  std::int64_t dim_;
  int rank_ = 0;
  int size_ = 1;
  /// Made beforehand, so that a rank that is out of memory can still say so.
  mutable std::vector<detail::RankReport> reports_;
};

}  // namespace tensorkit
